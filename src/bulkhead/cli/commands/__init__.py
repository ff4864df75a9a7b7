"""The commands and their options. What each does is in the module of its name, one level up."""
