"""All that can be said of an incident from its record: the report, the timeline, and how long things took. Pure."""

import shlex

from bulkhead.cell.runtime import writes
from bulkhead.cell.runtime.oncall.chronology import Chronology
from bulkhead.cell.runtime.oncall.clock_jumps import Reading
from bulkhead.cell.runtime.oncall.incident_record import IncidentRecord, ThreadRecord
from bulkhead.cell.runtime.oncall.timeline import SENDER, SILENCE
from bulkhead.cell.runtime.report import Investigation
from bulkhead.cell.runtime.time_text import duration
from bulkhead.cell.runtime.triage import UNTIED
from bulkhead.cell.runtime.turn import INTERRUPTED
from bulkhead.common.text.safe import one_line
from bulkhead.common.types import Json


def account(record: IncidentRecord) -> Json:
    chronology = Chronology(record)
    investigation, returned = chronology.investigation, chronology.returned
    recovered = _recovered(record, chronology)
    # A change that was sent after the alert had resolved did not fix it.
    fixes = [chronology.sent[each["id"]] for each in investigation.done if investigation.stands(each)]
    fixes = [at for at in fixes if not recovered or at <= recovered]
    # A fault that came back is measured from its return, and an earlier fix was not for it.
    fixed = max((at for at in fixes if not returned or at >= returned), default=None)
    since, opened = returned or chronology.started, returned or chronology.opened
    ends = {"opened": opened, "diagnosis": chronology.diagnosed, "fix": fixed, "recovery": recovered}
    durations: Json = {name: at.since(since) if at else None for name, at in ends.items()}
    if returned:
        durations["first_began"] = chronology.started.time
    # These are known even while no turn has ended, and once the threads are deleted.
    so_far: Json = investigation.report() | {"outcome": _outcome(record, chronology, investigation)}
    so_far["next_steps"] += _after_denial(record, chronology)
    if (cause := investigation.known_cause) and not cause.by_model and record.threads[cause.place[0]].untied:
        so_far["caveat"] = UNTIED
    return {
        "report": so_far if investigation.ends else None,
        "so_far": so_far,
        "changes": investigation.done,
        "chronology": chronology.entries(),
        "durations": {"since": since.time, **durations},
        "calls": [call for thread in record.threads for call in _calls(thread)],
    }


def _after_denial(record: IncidentRecord, chronology: Chronology) -> list[Json]:
    """A fix that was denied leaves the fault to people, unless another was asked for since."""
    last = next((each for each in reversed(chronology.investigation.done) if not each.get("undoes")), None)
    if not last or last["state"] != "denied" or all(each["status"] != "open" for each in record.family):
        return []
    text = "The incident is still open. Fix it another way, or have it investigated again, since this was denied: "
    approval = last["id"] if last.get("kind") else None
    return [{"text": text + one_line(last["summary"], 300), "source": "approval", "approval": approval}]


def _resolutions(incident: Json, chronology: Chronology) -> list[tuple[str | None, Reading]]:
    return [(note["by"], at) for note, at in chronology.notes[incident["id"]] if note["what"] == "resolved"]


def _recovered(record: IncidentRecord, chronology: Chronology) -> Reading | None:
    """Return when the last alert resolved. To close an incident says nothing of when the service recovered."""
    ends = []
    for incident in record.family:
        resolutions = _resolutions(incident, chronology)
        if incident["status"] != "resolved" or not resolutions or resolutions[-1][0] != SENDER:
            return None
        ends.append(resolutions[-1][1])
    return max(ends)


def _outcome(record: IncidentRecord, chronology: Chronology, investigation: Investigation) -> Json:
    """Say whether the alert resolved, and how long after the last change."""
    changes = [each for each in investigation.done if writes.changed(each)]
    last = max(changes, key=lambda each: chronology.sent[each["id"]], default=None)
    sent = chronology.sent[last["id"]] if last else None
    change = f"the {'undo' if last and last.get('undoes') else 'last change' if changes[1:] else 'change'} was sent"
    alert = f"The last of the {len(record.family):,} alerts" if record.members else "The alert"
    recovered, seconds = _recovered(record, chronology), None
    if not recovered:
        text = _why_not_resolved(record, chronology)
    elif not sent:
        text = f"{alert} resolved without any change by Bulkhead."
    elif recovered < sent:
        text = f"{alert} had already resolved when {change}."
    else:
        seconds = recovered.since(sent)
        text = f"{alert} resolved {'' if seconds is None else f'{duration(seconds)} '}after {change}."
    notes = chronology.notes[record.incident["id"]]
    if sent and (again := sum(note["what"] == "reopened" and at > sent for note, at in notes)):
        cleared = sum(at > sent for _, at in _resolutions(record.incident, chronology)) - bool(recovered)
        what = "cleared and fired" if cleared >= again else "fired"
        text += f" It had {what} again {'once' if again == 1 else f'{again} times'} since {change}."
    return {"resolved": bool(recovered), "seconds_after_change": seconds, "text": text}


def _why_not_resolved(record: IncidentRecord, chronology: Chronology) -> str:
    firing = sum(each["status"] == "open" for each in record.family)
    if record.members and firing == len(record.family):
        return "Neither alert has resolved." if firing == 2 else f"None of the {firing:,} alerts has resolved."
    if firing and record.members:
        return f"{firing:,} of the {len(record.family):,} alerts {'has' if firing == 1 else 'have'} not resolved."
    if firing:
        return "The alert has not resolved."
    closers = [by for each in record.family for by, _ in _resolutions(each, chronology)[-1:] if by != SENDER]
    alert = "not every alert was" if record.members else "the alert was not"
    if not closers or closers[0] == SILENCE:
        return f"The incident was closed after a long silence, and {alert} reported as resolved."
    return f"The incident was closed by {closers[0]}, and {alert} reported as resolved."


def _calls(thread: ThreadRecord) -> list[Json]:
    """List a thread's calls. One has no exit code if it is still running, or if its turn ended before it did."""
    calls: dict[str, Json] = {}
    for event in thread.events:
        if event["type"] == "call":
            # Earlier releases stored a list for a `python` call with no code.
            command = event["command"] if isinstance(event["command"], str) else shlex.join(event["command"])
            call = {"id": event["call"], "thread": thread.id, "time": event["time"], "command": command}
            calls[event["call"]] = call | {"exit_code": None, "state": "running", "changes": []}
        elif event["type"] == "result":
            calls[event["call"]] |= {"exit_code": event["exit_code"], "state": "ended"}
        elif event["type"] == "end":
            ending = "interrupted" if event.get("error") == INTERRUPTED else "stopped"
            for unfinished in (each for each in calls.values() if each["state"] == "running"):
                unfinished["state"] = ending
    # After a restart or a late yes, a later call takes over the approval that an earlier one asked for.
    held = {(event["approval"], event["call"]) for event in thread.events if event["type"] == "approval"}
    for write in writes.of_thread(thread.events, thread.writes):
        for id in {write["call"], *(call for approval, call in held if approval == write["id"])} & calls.keys():
            calls[id]["changes"].append(write["id"])
    return list(calls.values())
