"""Several notifications as one summary. Pure. Each is either named or counted, and the urgent ones are named first."""

from collections import Counter

from bulkhead.cell.runtime.oncall.pacing import NAMED, is_urgent
from bulkhead.common.text.safe import one_line
from bulkhead.common.types import Json

# Beyond the urgent ones and approvals, a few examples are all that anybody reads.
_EXAMPLES = 10
_WORDS = {
    "approval": ("approval", "approvals"),
    "opened": ("incident opened", "incidents opened"),
    "escalated": ("incident escalated", "incidents escalated"),
    "ended": ("investigation or task ended", "investigations or tasks ended"),
    "resolved": ("incident resolved", "incidents resolved"),
    "budget": ("notice about tokens", "notices about tokens"),
}
# These must not be mistaken for routine, so they are counted even when they are not named.
_MARKS = {"changed": "came with a change", "failed": "did not finish"}


def summary(several: list[Json], home: str) -> Json:
    """`several` are notifications as they would be sent one by one, and `home` is the console's address."""
    first, events = several[0], Counter("escalated" if each.get("escalated") else each["event"] for each in several)
    counts = [f"{count:,} {_WORDS[event][0 if count == 1 else 1]}" for event, count in events.items()]
    ranked = sorted(several, key=_rank)
    shown = min(max(sum(_rank(each) < 2 for each in several), _EXAMPLES), NAMED)
    lines = [_line(each) for each in ranked[:shown]]
    if rest := ranked[shown:]:
        lines.append(_count_of(rest))
    if "approval" in events:
        lines.append("Read each one's steps and dangers before you decide: bulkhead approvals show ID")
    title = f"Summary: {', '.join(counts)}"
    if critical := sum(each.get("severity") == "critical" for each in several):
        title += f" ({critical:,} critical)"
    news = dict.fromkeys(("incident", "schedule", "thread", "approval"))
    news |= {"event": first["event"], "agent": first["agent"], "time": max(each["time"] for each in several)}
    return news | {
        "title": title,
        "text": "\n".join(lines),
        "url": f"{home}/",
        "count": len(several),
        "incidents": list(dict.fromkeys(each["incident"] for each in several if each["incident"])),
        "threads": list(dict.fromkeys(each["thread"] for each in several if each["thread"])),
    }


def _rank(news: Json) -> int:
    if news["event"] == "budget":
        return -1
    if is_urgent(news) or news["event"] == "approval":
        return 0
    return 1 if any(news.get(mark) for mark in _MARKS) else 2


def _line(news: Json) -> str:
    id = news["approval"] or news["incident"] or news["thread"]
    name = f"{one_line(news['title'], 110)}{f' [{id}]' if id else ''}"
    gist = news["text"].partition("\n")[0]
    marks = [f"It {words}." for mark, words in _MARKS.items() if news.get(mark)]
    said = " ".join([one_line(gist, 400 if news["event"] == "budget" else 120), *marks]).strip()
    return f"{name}: {said}" if said else name


def _count_of(rest: list[Json]) -> str:
    severities = Counter(each["severity"] for each in rest if each.get("severity"))
    parts = [f"{count:,} {severity}" for severity, count in severities.items()]
    for mark, words in _MARKS.items():
        if count := sum(bool(each.get(mark)) for each in rest):
            parts.append(f"{count:,} {words}")
    return f"The console has {len(rest):,} more{': ' if parts else ''}{', '.join(parts)}."
