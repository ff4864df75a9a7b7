"""Reports whatever the cluster itself calls unhealthy, on any kind of object, in the cluster's own words.

This is the layer beneath the other analysers. It knows no mechanism, so `diagnose` drops what it finds about an object
that another fault explains.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from bulkhead.common.text.figures import roughly
from bulkhead.triage.finding import Ref
from bulkhead.triage.kubernetes.fault import Fault, Kind
from bulkhead.triage.kubernetes.graph import Graph
from bulkhead.triage.kubernetes.model import (
    Autoscaler,
    Budget,
    Condition,
    Event,
    Job,
    Node,
    Object,
    Other,
    Pod,
    Storage,
    Workload,
)
from bulkhead.triage.kubernetes.snapshot import RECENT, Snapshot
from bulkhead.triage.kubernetes.words import tidy

_GOOD = re.compile(
    r"(?:Ready|Available|Healthy|Synced|Reconciled|Succeeded|Successful|Success|Programmed|Accepted|Admitted"
    r"|ResolvedRefs|Established|Released|Valid|Deployed|Installed|Bound|Initialized)$"
)
_BAD = re.compile(
    r"^(?!No[A-Z])\w*(?:Fail(?!over)|Error|Degraded|Stalled|Problem|Unhealthy|Unavailable|Invalid|Denied|Pressure|Deadlock"
    r"|Readonly|ReadOnly|Corrupt|Frequent|Conflict|Expired|NotReady|Exceeded)"
)
_FAILURE = re.compile(
    r"fail|error|denied|invalid|unable|cannot|could not|not ?found|missing|refus|forbidden|exceed|expired|timed? ?out",
    re.I,
)
_BAD_PHASE = re.compile(r"fail|error|degraded|unhealthy|^lost$|^red$|^invalid$|crash|broken", re.I)
_NOT_WANTED = re.compile(
    r"disabled|suspend|paused|not ?(applicable|configured|required|enabled)|ScaledObjectPaused|NoTraffic", re.I
)
_AT_REST = re.compile(r"Completed?$|Succeeded|Finished|Stopped|Hibernat|Scaled(ToZero|Down)|Idle")
# Other analysers know all that these kinds' conditions say.
_KNOWN = (Pod, Job, Autoscaler, Budget, Event)
# For this many seconds, a condition that names no failure is taken for work in progress.
_SETTLING = 600
_DAY, _REPEATS, _MOST_OWNERS = 86_400, 3, 5

# A cause, its evidence, its confidence, and when it began.
_Found = tuple[str, list[str], float, datetime | None]


def analyse(snapshot: Snapshot, graph: Graph) -> Iterator[Fault]:
    owned: dict[Ref, list[Ref]] = defaultdict(list)
    for item in snapshot.objects.values():
        if item.owner and isinstance(item, Other | Workload):
            owned[item.owner].append(item.ref)
    for ref in sorted(ref for ref, item in snapshot.objects.items() if not isinstance(item, _KNOWN)):
        item = snapshot.objects[ref]
        if item.deleted or (isinstance(item, Other) and item.suspended) or ref.kind in ("ReplicaSet", "Namespace"):
            continue
        if found := _state(snapshot, item) or (isinstance(item, Workload) and _without_pods(snapshot, item)):
            cause, evidence, confidence, since = found
            suspects = (
                *owned.get(ref, ()),
                *(item.refers if isinstance(item, Other) else ()),
                *_mentioned(snapshot, ref, cause),
            )
            evidence += map(str, snapshot.events(ref)[-2:])
            fault = Fault(ref, cause, evidence, confidence, kind=Kind.CONDITION, symptom=True, since=since)
            yield _at_its_owner(snapshot, item, replace(fault, suspects=suspects))
    yield from _warnings(snapshot)


def _at_its_owner(snapshot: Snapshot, item: Object, fault: Fault) -> Fault:
    """A controller puts the reason on an object that it made, while the one to change is the one that a person made."""
    top = item
    for _ in range(_MOST_OWNERS):
        if (owner := snapshot.get(Other, top.owner)) and _state(snapshot, owner):
            top = owner
    if top is item or not isinstance(item, Other):
        return fault
    cause = f"in its {item.ref.kind} {item.ref.name}, {fault.cause.replace('its ', 'the ', 1)}"
    # The owner's own condition is vaguer, so this must come before it.
    return replace(fault, object=top.ref, cause=cause, confidence=fault.confidence + 0.01, concerns=(item.ref,))


def _state(snapshot: Snapshot, item: Object) -> _Found | None:
    bad = [(name, each) for name, each in item.conditions.items() if _is_bad(snapshot, item, name, each)]
    evidence = [f"{name} is {each.status}: {each.reason}: {each.message}".rstrip(": ") for name, each in bad]
    if bad:
        name, worst = max(bad, key=lambda pair: (_names_a_failure(pair[1]), len(pair[1].message)))
        reason = f" ({worst.reason})" if worst.reason else ""
        cause = f"its condition {name} is {worst.status}{reason}{f': {tidy(worst.message)}' if worst.message else ''}"
        is_stated = worst.status == "True" or _names_a_failure(worst)
        if not is_stated and worst.since and snapshot.age(worst.since) < _SETTLING:
            return cause, evidence, 0.45, worst.since
        return cause, evidence, 0.7 if snapshot.age(worst.since) < _DAY else 0.6, worst.since
    if isinstance(item, Other | Storage) and _BAD_PHASE.search(item.phase):
        said = item.message if isinstance(item, Other) else ""
        # A run that failed long ago, such as a backup or a build, stays in the cluster.
        confidence = 0.7 if snapshot.age(item.changed or item.created) < _DAY else 0.55
        cause = f"its status is {item.phase}{f': {tidy(said)}' if said else ''}"
        return cause, [f"status: {item.phase}: {said}".rstrip(": ")], confidence, None
    return None


def _names_a_failure(condition: Condition) -> bool:
    return bool(_FAILURE.search(f"{condition.reason} {condition.message}"))


def _is_bad(snapshot: Snapshot, item: Object, name: str, condition: Condition) -> bool:
    said, age = f"{condition.reason} {condition.message}", snapshot.age(condition.since or item.created)
    if isinstance(item, Workload):
        is_stuck = name == "Progressing" or (age > _SETTLING and item.ready < item.wanted)
        return condition.status == "False" and name != "ReplicaFailure" and bool(item.wanted) and is_stuck
    if isinstance(item, Node) and name == "Ready":
        return False
    if _BAD.search(name) and ("Not" in name or not _GOOD.search(name)):
        return condition.status == "True"
    if condition.status == "True" or _NOT_WANTED.search(said):
        return False
    if condition.status == "False" and _FAILURE.search(said):
        # Of a condition that is not known to be good, only the reason tells. "NoErrors" is no failure.
        return bool(_GOOD.search(name) or _BAD.search(condition.reason))
    if _AT_REST.search(condition.reason):
        return False
    return bool(_GOOD.search(name)) and age > (_SETTLING if condition.status == "Unknown" else 45)


def _without_pods(snapshot: Snapshot, workload: Workload) -> _Found | None:
    age = snapshot.age(workload.changed or workload.created)
    is_empty = workload.wanted and not workload.ready and not snapshot.pods_of(workload.ref)
    if not (is_empty and snapshot.saw("Pod", workload.ref.namespace) and age > 120):
        return None
    return f"it has none of its {workload.wanted} pods, and the cluster does not say why", [], 0.55, None


def _mentioned(snapshot: Snapshot, ref: Ref, said: str) -> Iterator[Ref]:
    """Flux and Helm name what they waited for as Kind/namespace/name."""
    for kind, namespace, name in re.findall(r"\b([A-Z]\w+)/([a-z0-9-]+)/([a-z0-9.-]*[a-z0-9])", said):
        if (named := Ref(kind, namespace, name)) in snapshot.objects and named != ref:
            yield named


def _warnings(snapshot: Snapshot) -> Iterator[Fault]:
    repeats: dict[tuple[Ref, str], list[Event]] = defaultdict(list)
    for event in snapshot.of(Event):
        if event.warning and snapshot.age(event.last) < RECENT / 3:
            repeats[event.about, event.reason].append(event)
    for (about, reason), events in repeats.items():
        count, last = sum(each.count for each in events), min(events, key=lambda each: snapshot.age(each.last))
        first = max((snapshot.age(each.first) for each in events), default=0)
        pace = (first - snapshot.age(last.last)) / max(count - 1, 1)
        item = snapshot.objects.get(about)
        is_gone = snapshot.lacks(about) or (isinstance(item, Pod) and last.about_uid not in ("", item.uid))
        if count < _REPEATS or first < 30 or is_gone or _has_recovered(snapshot, item, last, pace):
            continue
        cause = f"it has had the warning {reason} {count} times in {roughly(first)}: {tidy(last.message)}"
        is_serving = isinstance(item, Pod | Node) and item.condition("Ready").status == "True"
        ref = snapshot.workload_of(item) if item else about
        yield Fault(
            ref,
            cause,
            [f"{about}: {last}"],
            0.44 if is_serving else 0.6,
            kind=Kind.WARNING,
            symptom=True,
            since=last.first,
        )


def _has_recovered(snapshot: Snapshot, item: Object | None, last: Event, pace: float) -> bool:
    if isinstance(item, Pod):
        # What keeps a pod from being ready has its own finding, and the warnings of its start are over once it is.
        since = item.condition("Ready").since
        return not (item.live and item.ready) or snapshot.age(last.last) > min(
            max(2 * pace, 20), snapshot.age(since) if since else 1e9
        )
    if isinstance(item, Workload):
        return item.existing >= item.wanted
    if isinstance(item, Job):
        return item.succeeded or bool(item.active)
    if isinstance(item, Storage):
        return item.phase == "Bound" and last.reason in ("ProvisioningFailed", "FailedBinding")
    if isinstance(item, Autoscaler):
        return bool(item.conditions)
    ready = item.condition("Ready") if item else None
    return bool(ready and ready.status == "True" and ready.since and last.last and ready.since >= last.last)
