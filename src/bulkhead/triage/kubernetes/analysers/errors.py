"""Finds errors that are new in a workload's log or metrics, or that fill its log. They are only leads."""

from collections.abc import Iterator
from datetime import UTC, datetime

from bulkhead.triage.kubernetes.fault import Fault, Kind
from bulkhead.triage.kubernetes.graph import Graph
from bulkhead.triage.kubernetes.model import Pod
from bulkhead.triage.kubernetes.snapshot import RECENT, Log, Signal, Snapshot
from bulkhead.triage.kubernetes.words import is_warning, short
from bulkhead.triage.patterns import Pattern, Patterns

_FEWEST = 5


def new_errors(snapshot: Snapshot, log: Log, since: datetime | None = None) -> list[Pattern]:
    """Return the errors that are still being logged and are new, the earliest first.

    An error is new if it began at `since` or later or, without times, after the log's first quarter.
    """
    if not log.alarms:
        return []
    found = Patterns(log.lines)
    return [
        each
        for each in found.ranked(since)
        if each.alarming and found.is_new(each, since) and snapshot.age(each.last) < RECENT / 3
    ]


def told(pattern: Pattern) -> str:
    since = f" since {pattern.first:%H:%M:%S} UTC" if pattern.first else ""
    return f"new in the log, {pattern.count} times{since}: {pattern.example[:500]}"


def analyse(snapshot: Snapshot, graph: Graph) -> Iterator[Fault]:
    for log in snapshot.logs:
        pod = snapshot.get(Pod, log.pod)
        if pod and pod.live and not log.previous and len(log.alarms) >= _FEWEST:
            yield from _in_log(snapshot, pod, log)
    for (ref, signal), shift in snapshot.shifts.items():
        if signal is Signal.ERRORS and shift.rise > 0.05:
            cause, since = f"it fails {shift.after:.0%} of its requests", datetime.fromtimestamp(shift.began, UTC)
            yield Fault(ref, cause, [f"{signal} {shift}"], 0.5, kind=Kind.ERRORS, symptom=True, since=since)


def _in_log(snapshot: Snapshot, pod: Pod, log: Log) -> Iterator[Fault]:
    workload = snapshot.workload_of(pod)
    errors = [line for line in log.alarms if not is_warning(line.text) and snapshot.age(line.when) < RECENT / 3]
    if len(errors) < _FEWEST or not snapshot.goes_on(workload, errors):
        return
    found = Patterns(log.lines)
    patterns = [each for each in found.ranked() if each.alarming and not is_warning(each.example)]
    patterns = [each for each in patterns if each.count >= _FEWEST and snapshot.age(each.last) < RECENT / 3]
    if new := [each for each in patterns if found.is_new(each)]:
        cause = f"it has begun to log errors: {short(new[0].example)}"
        evidence = [*map(told, new[:3])]
        since = new[0].first
    # A busy program fills the part of its log that is read within seconds, and then nothing in it is new.
    elif patterns and len(errors) >= 0.3 * sum(snapshot.age(line.when) < RECENT / 3 for line in log.lines):
        cause, since = f"its log is full of errors: {short(patterns[0].example)}", patterns[0].first
        evidence = [f"{len(log.alarms)} of the last {len(log.lines)} lines in the log are errors"]
        evidence += (f"in the log, {each.count} times: {each.example[:500]}" for each in patterns[:3])
    else:
        return
    owners = frozenset([snapshot.revision_of(pod)])
    yield Fault(workload, cause, evidence, 0.45, kind=Kind.ERRORS, symptom=True, since=since, owners=owners)
