"""An incident's own message, and the findings, answers and report that go in a Slack thread."""

from bulkhead.cell.gateway.slack.blocks import Message, line, quoted
from bulkhead.cell.gateway.slack.markdown import formatted
from bulkhead.cell.messages.events import EndEvent
from bulkhead.cell.messages.gateway_runtime.reports import IncidentInFull, Report
from bulkhead.cell.messages.gateway_runtime.threads import Thread
from bulkhead.common.findings import band
from bulkhead.common.text.safe import one_line
from bulkhead.common.text.step_text import counted

_FINDINGS = 5
_CHECKS = {"passed": "The check afterwards passed.", "failed": "The check afterwards failed.", "none": ""}
_STATES = {
    "unplanned": "It matches no response plan, so it was not investigated.",
    "queued": "It is waiting to be investigated.",
    "skipped": "It was resolved before its turn came.",
    "running": "Bulkhead is investigating.",
    "waiting": "A change is waiting for approval.",
    "done": "The investigation has ended.",
    "failed": "The investigation failed.",
    "cancelled": "The investigation was stopped.",
    "deleted": "Its investigation was deleted.",
    "flapping": "Its alert is flapping, so it is not investigated each time.",
}


def headline(incident: IncidentInFull, home: str) -> Message:
    word = "Open" if incident.status == "open" or incident.members.open else "Resolved"
    title = f"{word} ({incident.members.severity or incident.severity}): {one_line(incident.title, 300)}"
    url = f"{home}/incidents/{incident.id}"
    if incident.parent:
        return Message(title, url, [line(f"It is now part of incident {incident.parent}.")])
    state = _STATES[incident.investigation]
    if incident.report and (changed := _what_changed(incident.report)):
        state += f" {changed}"
    if incident.waits_for:
        state += f" Nothing can start while {one_line(incident.waits_for)}."
    if incident.members.count:
        state += f" It has {counted(incident.members.count, 'related alert')}."
    parts = [line(state)]
    if incident.cause:
        caveat = incident.report.caveat if incident.report else None
        parts += [line("Cause:"), *quoted(f"{incident.cause}\n{caveat or ''}", 1000)]
    return Message(title, url, parts)


def _what_changed(made: Report) -> str:
    """Say what became of the latest change that reached a service. A report has its changes from the ledger."""
    last = max((each for each in made.done if each.changed), key=lambda each: each.time, default=None)
    if not last:
        return ""
    if last.state != "done" or any(step.state == "accepted" for step in last.steps):
        return f"{'An undo' if last.undoes else 'A fix'} was sent. {last.what_was_sent}"
    return "A fix was undone." if last.undoes else f"A fix was applied. {_CHECKS[made.check.result]}".strip()


def findings(thread: Thread, home: str) -> Message:
    unrelated = {each["object"] for each in thread.log if each["type"] == "finding" and each.get("unrelated")}
    shown = []
    for each in thread.findings[:_FINDINGS]:
        weight = "not about this alert" if each.object in unrelated else f"{band(each.confidence)} confidence"
        shown.append(f"• {one_line(f'{each.object}: {each.cause}', 500)} ({weight})")
    parts = quoted("\n".join(shown))
    if more := len(thread.findings) - len(shown):
        parts.append(line(f"The console has {more} more."))
    return Message("Findings", f"{home}/threads/{thread.id}", parts)


def report(made: Report, url: str) -> Message:
    undone = " That was before the undo." if made.check.call and made.check_is_of_undone else ""
    sections = {
        "Cause": [made.cause or "Not known.", made.caveat or ""],
        "Evidence": [f"• {each.text}" for each in made.evidence],
        "Reasons for doubt": [f"• {each}" for each in made.thin],
        "What was done": [
            *(f"• {each.summary}: {each.what_was_sent} {each.who_decided}" for each in made.done),
            f"{_CHECKS[made.check.result]}{undone} {made.outcome.text}",
        ],
        "Next steps": [f"• {each.text}" for each in made.next_steps],
    }
    parts = []
    for heading, lines in sections.items():
        if words := quoted("\n".join(lines), 1200):
            parts += [line(f"{heading}:"), *words]
    if not made.by_model:
        parts.append(line("This comes from the skills' triage scripts alone, and not from a model."))
    return Message("Report", url, parts)


def answer(end: EndEvent, url: str, *, strict: bool) -> Message:
    title = {"done": "Answer", "failed": "The turn failed", "cancelled": "The turn was stopped"}[end["status"]]
    if strict:
        return Message(title, url, [line("Residency is strict, so it is only in the console.")], final=True)
    return Message(title, url, formatted(end.get("answer") or "") or quoted(end.get("error") or ""), final=True)
