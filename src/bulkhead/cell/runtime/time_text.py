"""Reads stored times, and writes times and lengths of time for a report, whose units are spelled out."""

from datetime import datetime

_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))


def unix_time(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def utc(timestamp: str) -> str:
    return f"{timestamp[:19].replace('T', ' ')} UTC"


def duration(seconds: float) -> str:
    """Write a length of time in its largest unit and the next, as in "2 hours 5 minutes"."""
    if seconds < 1:
        return "less than a second"
    first = next(at for at, (_, size) in enumerate(_UNITS) if round(seconds) >= size)
    smallest = _UNITS[min(first + 1, len(_UNITS) - 1)][1]
    left, parts = round(seconds / smallest) * smallest, []
    for name, size in _UNITS:
        count, left = divmod(left, size)
        if count:
            parts.append(f"{count:,} {name}{'' if count == 1 else 's'}")
    return " ".join(parts)
