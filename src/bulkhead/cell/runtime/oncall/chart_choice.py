"""Chooses what an incident's chart shows: which query, over what time, and with what marked on it. Pure."""

import math
from datetime import datetime

from bulkhead.cell.messages.events import Event, FindingEvent
from bulkhead.cell.runtime.oncall.timeline import SENDER
from bulkhead.cell.runtime.time_text import unix_time
from bulkhead.common.text.safe import one_line
from bulkhead.common.times import timestamp
from bulkhead.common.types import TAKEN, Json
from bulkhead.triage import promql

MOST_POINTS = 240
_SHORTEST_STEP = 5
_LEAD_SECONDS, _TAIL_SECONDS, _LONGEST_SECONDS = 900, 600, 86_400
_MOST_QUERIES = 3
_CHOICE = ("query", "title", "condition", "threshold")


def queries(alert: Json, events: list[Event], drawn: Json | None) -> list[Json]:
    """Return the queries to try, best first. A chart that has been drawn stays with its own."""
    from bulkhead.triage.kubernetes import recollect  # It loads triage's model of a cluster, which a start need not.

    if drawn:
        return [{name: drawn[name] for name in _CHOICE}]
    own = [each._asdict() | {"title": None} for each in promql.graphs(alert.get("query") or "")]
    seen = {
        query: {"query": query, "title": title, "condition": None, "threshold": None}
        for finding in _best_findings(events)
        for title, query in recollect.shifted(finding["object"], finding.get("evidence", []))
    }
    return [*own[:_MOST_QUERIES], *list(seen.values())[:_MOST_QUERIES]]


def rollout(events: list[Event]) -> Json | None:
    """Return the last rollout of the object that the first triage blamed. A later triage would see the agent's fix."""
    from bulkhead.triage.kubernetes import recollect

    for finding in _best_findings(events)[:1]:
        found = recollect.rollouts(finding.get("evidence", []), datetime.fromisoformat(finding["time"]))
        if latest := max(found, default=None):
            return {"time": timestamp(latest[0].timestamp()), "kind": "rollout", "text": one_line(latest[1])}
    return None


def _best_findings(events: list[Event]) -> list[FindingEvent]:
    """Return the best finding of each triage. Its findings are stored together, best first."""
    return [
        event
        for before, event in zip([None, *events], events, strict=False)
        if event["type"] == "finding" and not event.get("unrelated") and not (before and before["type"] == "finding")
    ]


def window(family: list[Json], alert: Json, rollout: Json | None, now: float) -> Json:
    """Choose the times of a group's points, and the moments at which to look for the series of one of its alerts."""
    fired, opened = unix_time(_fired(alert)), unix_time(alert["opened"])
    ends = [each["resolved"] for each in family]
    end = min(now, unix_time(max(ends)) + _TAIL_SECONDS) if all(ends) else now
    first = min(unix_time(_fired(family[0])), unix_time(rollout["time"]) if rollout else fired, fired, end)
    seconds = min(end - first + _LEAD_SECONDS, _LONGEST_SECONDS)
    step = max(math.ceil(seconds / (MOST_POINTS - 1)), _SHORTEST_STEP)
    count = math.ceil(seconds / step) + 1
    moments = list(dict.fromkeys(round(each, 3) for each in (opened, fired, end)))
    return {"start": math.floor(end) - step * (count - 1), "step": step, "count": count, "moments": moments}


def marks(incident: Json, rollout: Json | None, done: list[Json]) -> list[Json]:
    """List the rollout, the alert's own moments, and each change that was sent, as the ledger has it now."""
    said = "The alert began to fire." if incident.get("started") else "The alert arrived."
    found = [*filter(None, [rollout]), {"time": _fired(incident), "kind": "fired", "text": said}]
    for write in done:
        if write["changed"] and write["sent"]:
            kind = "undo" if write["undoes"] else "change"
            doubt = "" if write["state"] in TAKEN else f" {write['what_was_sent']}"
            text = f"The agent's {kind}: {one_line(write['summary']).rstrip('.')}.{doubt}"
            found.append({"time": write["sent"], "kind": kind, "text": text})
    for entry in incident["timeline"]:
        if entry["what"] == "reopened":
            found.append({"time": entry["time"], "kind": "fired", "text": "The alert fired again."})
        elif entry["what"] == "resolved":
            # A person's word, or silence, does not show that the metric recovered.
            text = "The alert resolved." if entry["by"] == SENDER else f"The incident was closed by {entry['by']}."
            found.append({"time": entry["time"], "kind": "resolved", "text": text})
    return sorted(found, key=lambda mark: mark["time"])


def _fired(incident: Json) -> str:
    """A sender's clock may be ahead, and no alert began after it arrived."""
    return str(min(incident.get("started") or incident["opened"], incident["opened"]))
