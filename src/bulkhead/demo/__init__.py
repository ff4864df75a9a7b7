"""The demo: a small real shop, the faults that it can be given, and the skill that investigates it."""
