"""Counts, durations, shares and costs in words, so that approvals, findings and reports all spell them alike."""

from collections.abc import Sequence

from bulkhead.common.types import Json


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Sequence[str], most: int = 5) -> str:
    """Name the first few and count the rest, as in "a, b and 9 more"."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def duration(seconds: float) -> str:
    """Give the two largest units, as in "4 min 12 s". Clocks differ, so less than nothing counts as nothing."""
    if round(seconds, 1) < 10:
        return f"{max(0, round(seconds, 1)):g} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return _units((minutes, "min"), (rest, "s"))
    hours, rest = divmod(round(seconds / 60), 60)
    if hours < 48:
        return _units((hours, "h"), (rest, "min"))
    days, rest = divmod(round(seconds / 3600), 24)
    return _units((days, "d"), (rest, "h"))


def _units(*amounts: tuple[int, str]) -> str:
    return " ".join(f"{amount} {unit}" for amount, unit in amounts if amount)


def roughly(seconds: float) -> str:
    """Give one unit, as in "4 minutes", so that a finding which is made again differs only in its digits."""
    for size, unit in ((86_400, "days"), (3600, "hours"), (60, "minutes")):
        if seconds >= 2 * size - size / 60:
            return f"{round(seconds / size)} {unit}"
    return f"{max(seconds, 0):.0f} s"


def percent(share: float) -> str:
    """Only all is 100%, and only none is 0%."""
    return f"{min(max(share, 0.01), 0.99) if 0 < share < 1 else share:.0%}"


def accuracy(figures: Json) -> str:
    if not figures["judged"]:
        return "none judged"
    return f"{percent(figures['accuracy'])} ({figures['right']:,} of {figures['judged']:,})"


def cost(use: Json) -> str:
    if use["cost"] is None:
        return "unknown" if use["tokens"] else "none"
    amount = f"${use['cost']:,.2f}" if use["cost"] >= 0.1 else f"${use['cost']:.4f}"
    return f"at least {amount}" if use["unpriced_tokens"] else amount
