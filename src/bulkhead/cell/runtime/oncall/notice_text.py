"""The words of a notification, from the state that things have when it is sent, and not when it was queued. Pure."""

import re

from bulkhead.cell.runtime import writes
from bulkhead.cell.runtime.change_text import fate
from bulkhead.cell.runtime.oncall import timeline
from bulkhead.cell.runtime.oncall.groups import worst_severity
from bulkhead.cell.runtime.time_text import unix_time
from bulkhead.common.alerts import rank
from bulkhead.common.text.approval_text import dangers
from bulkhead.common.text.safe import one_line
from bulkhead.common.types import Json

_CHECKS = {
    "passed": "The check afterwards passed.",
    "failed": "The check afterwards FAILED.",
    "none": "It was not checked.",
}
_LISTED = 5
_LONGEST_STEP = 360
_INVESTIGATION = {
    "running": "Bulkhead is investigating.",
    "waiting": "Bulkhead has proposed a change, which is waiting for approval.",
    "queued": "It is queued, and its investigation has not begun.",
    "unplanned": "It matches no plan, so it is only listed.",
    "skipped": "It was not investigated.",
    "flapping": "It is flapping, so it is not being investigated.",
    "done": "Its investigation has ended.",
    "failed": "Its investigation failed.",
    "cancelled": "Its investigation was cancelled.",
}
_FLAPPING = "It keeps firing and resolving. While it does, that is neither announced nor investigated each time."
# These are for choosing and summarising, and no channel gets them.
_PRIVATE = ("changed", "failed", "flapping", "escalated")


def joined(lines: list[str]) -> str:
    return "\n".join(one_line(line, 400) for line in lines)


def title(word: str, severity: str, alert: str) -> str:
    return one_line(f"{word} ({severity}): {alert}", 300)


def lost(channel: str, count: int, why: str) -> str:
    what = "1 notification" if count == 1 else f"{count:,} notifications"
    return f"Bulkhead gave up on {what} to the channel {channel}: {why}. The console has every incident and approval."


def for_channel(news: Json, problem: str | None) -> Json:
    public = {"severity": None} | {name: value for name, value in news.items() if name not in _PRIVATE}
    return public | {"text": "\n".join(filter(None, [news["text"], problem]))}


def opened(news: Json, incident: Json, firing: list[Json], *, out_of_tokens: bool) -> Json:
    """`incident` is as the API gives it, and `firing` are the open incidents of its group."""
    state = incident["investigation"]
    if news.get("flapping"):
        lines = [_FLAPPING, f"It is {'firing' if firing else 'resolved'} at present."]
    elif state == "running" and not firing:
        lines = ["The investigation that had begun has not ended yet."]
    elif state == "running" and out_of_tokens:
        lines = ["No tokens are left for it today, so Bulkhead is running triage alone, without the model."]
    elif state == "queued" and incident["waits_for"]:
        lines = [f"It is queued, and its investigation has not begun: {incident['waits_for']}."]
    else:
        lines = [_INVESTIGATION.get(state, "It is not being investigated.")]
    if not firing and not news.get("flapping"):
        lines.insert(0, "It has been resolved since.")
    if news.get("escalated"):
        lines.insert(0, "It has become critical.")
    others = sorted((each for each in firing if each["id"] != incident["id"]), key=lambda each: rank(each["severity"]))
    if others:
        lines.append(f"{len(others):,} related alert{' is' if len(others) == 1 else 's are'} firing too:")
        lines += (f"- {each['severity']}: {one_line(each['title'], 150)}" for each in others[:_LISTED])
    if rest := others[_LISTED:]:
        critical = sum(each["severity"] == "critical" for each in rest)
        lines.append(f"- and {len(rest):,} more{f', of which {critical:,} critical' if critical else ''}")
    severity = worst_severity(firing or [incident])
    word = news["title"].partition(" ")[0]
    return news | {"title": title(word, severity, incident["title"]), "text": joined(lines), "severity": severity}


def resolved(news: Json, family: list[Json], ledger: list[Json]) -> Json:
    """`family` is the group that has ended, with its leader first, and `ledger` has the writes of all its threads."""
    leader, last = family[0], max(family, key=lambda each: each["resolved"] or "")
    # A leader that reopens while its group is live keeps its `since`.
    reopened = timeline.latest(leader, "reopened")
    since = leader.get("since", reopened["time"]) if reopened else ""
    sent = sorted((each for each in ledger if writes.changed(each)), key=lambda each: each["time"])
    earlier = [each for each in sent if each["time"] < since]
    after = [each for each in sent if each["time"] > last["resolved"]]
    before = [each for each in sent if each not in earlier and each not in after]
    if before:
        lines = [f"That was {_span(before[-1]['time'], last['resolved'])} after Bulkhead's last change."]
        lines += _write_lines(before)
    elif earlier:
        lines = ["Bulkhead made a change before it last reopened, and none between then and its end."]
    elif any(timeline.latest(each, "reopened") or each.get("left") for each in family):
        # What was changed for an earlier opening, or in another group, may be in threads that the leader does not have.
        lines = ["Its latest investigation made no change before that."]
    else:
        lines = ["No change by Bulkhead came before that."]
    if after:
        lines += ["Bulkhead sent a change after that:", *_write_lines(after)]
    first = f"{_how_it_ended(last, len(family))} {lines[0]}"
    severity = worst_severity(family)
    news = news | {"title": title("Resolved", severity, leader["title"]), "severity": severity}
    return news | {"text": joined([first, *lines[1:]]), "changed": bool(before or after)}


def _how_it_ended(last: Json, alerts: int) -> str:
    by = timeline.latest(last, "resolved").get("by")
    subject = f"The last of its {alerts:,} alerts" if alerts > 1 else "It"
    if by == timeline.SENDER:
        return f"{subject} was resolved by its sender."
    if by == timeline.SILENCE:
        return f"{subject} was silent for too long, so it may not be fixed."
    return f"{subject} was closed by {by or 'a person'}."


def _span(start: str, end: str) -> str:
    seconds = unix_time(end) - unix_time(start)
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


def _write_lines(done: list[Json]) -> list[str]:
    lines = [
        f"{each['state'].capitalize()}: {one_line(each['summary'], 150)}. {fate(each)}" for each in done[-_LISTED:]
    ]
    if len(done) > _LISTED:
        lines.append(f"{len(done) - _LISTED:,} more are in the report.")
    return lines


def next_step(steps: list[Json]) -> list[str]:
    """Return a line with a report's first next step. Those from the ledger are left to the lines about the writes."""
    text = next((each["text"] for each in steps if each["source"] in ("finding", "model")), None)
    if not text:
        return []
    text = one_line(text, len(text) + 1)
    if len(text) <= _LONGEST_STEP:
        return [f"Next: {text}"]
    # A command that is cut short may do something else, so only whole sentences are kept.
    beginnings = [text[: end.start() + 1] for end in re.finditer(r"\. ", text[:_LONGEST_STEP])]
    whole = [each for each in beginnings if each.count("`") % 2 == 0]
    return [f"Next: {whole[-1]} The report has the rest." if whole else "The report has next steps."]


def needs_ledger(news: Json) -> bool:
    return bool(news.get("thread") and (news["event"] == "approval" or "parts" in news))


def current(news: Json, ledger: list[Json], *, changed_before: bool = False) -> Json:
    """Return a queued notification as it should read now, given its thread's writes."""
    if news["event"] == "approval":
        return _of_approval(news, next((each for each in ledger if each["id"] == news["approval"]), None))
    news = dict(news)
    parts = news.pop("parts")
    done = [each for each in ledger if not each["part_of"]]
    changed = writes.any_sent(done)
    nothing = (
        "This investigation changed nothing, but another of this incident did."
        if changed_before
        else "Nothing was changed."
    )
    lines = [*_write_lines(done), _CHECKS[parts["check"]] if changed else nothing]
    return news | {"text": joined([*parts["before"], *lines, *parts["after"]]), "changed": changed}


def _of_approval(news: Json, write: Json | None) -> Json:
    subject, *_, how_to_see = news["text"].splitlines()
    if not write:
        title, lines = f"No longer waiting: approval {news['approval']}", ["The ledger no longer has it."]
    elif write["state"] != "pending":
        title, lines = f"No longer waiting ({write['state']}): {write['summary']}", [fate(write)]
    else:
        title, found = f"Needs approval: {write['summary']}", dangers(write)
        lines = [f"Danger: {each}" for each in found[:_LISTED]]
        if len(found) > _LISTED:
            lines.append(f"{len(found) - _LISTED:,} more dangers are in the approval.")
        if write["kind"] == "plan":
            count = len(write["steps"])
            lines.append(f"It has {count:,} step{'' if count == 1 else 's'}. {write['what_was_sent']}")
        if write["purpose"]:
            lines.append(f"The reason given: {write['purpose']}")
    return news | {"title": one_line(title, 300), "text": joined([subject, *lines, how_to_see])}
