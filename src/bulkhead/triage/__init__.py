"""The analysers that shipped skills run inside the sandbox. They use the standard library alone."""
