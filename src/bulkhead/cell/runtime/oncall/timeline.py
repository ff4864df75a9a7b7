"""Reads the notes in an incident's own `timeline`. Each has a `time`, a word in `what`, and `by`. Pure."""

from bulkhead.common.types import Json

# The `by` of a resolution that was no person's. These are stored, so they must not change.
SENDER, SILENCE = "its sender", "silence"


def latest(incident: Json, what: str) -> Json:
    """Return the latest note of a kind, which is empty if there is none."""
    return next((each for each in reversed(incident["timeline"]) if each["what"] == what), {})
