"""Finds workloads whose pods the kubelet has evicted or refused."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from bulkhead.triage.finding import Ref
from bulkhead.triage.kubernetes.fault import Fault, Kind
from bulkhead.triage.kubernetes.graph import Graph
from bulkhead.triage.kubernetes.model import Event, Pod, Workload
from bulkhead.triage.kubernetes.snapshot import RECENT, Snapshot
from bulkhead.triage.kubernetes.words import tidy

# A node that shuts down ends its pods with these, which is no fault of theirs.
_SHUTDOWN = ("Terminated", "NodeShutdown", "Shutdown", "NodeLost")


class _Eviction(NamedTuple):
    when: datetime | None
    pod: str
    reason: str
    message: str
    node: str


def analyse(snapshot: Snapshot, graph: Graph) -> Iterator[Fault]:
    for workload, found in _evictions(snapshot).items():
        found.sort(key=lambda each: snapshot.age(each.when))
        recent = [each for each in found if snapshot.age(each.when) < 4 * RECENT]
        declared = snapshot.get(Workload, workload)
        is_down = not snapshot.pods_of(workload) and bool(declared.wanted and not declared.ready if declared else True)
        is_old = not recent
        if is_old and is_down:
            recent = found[:1]
        if not recent or workload.kind in ("Job", "CronJob"):
            continue
        last = recent[0]
        verb = "evicted" if last.reason == "Evicted" else f"refused by the node ({last.reason})"
        subject = f"{len(recent)} of its pods were" if recent[1:] else "a pod was"
        cause = f"{'it was' if workload.kind == 'Pod' else subject} {verb}: {tidy(last.message)}"
        evidence = [f"pod {each.pod}: {each.reason}: {each.message}" for each in recent[:3]]
        # One eviction is how a node looks after itself. It is a fault if it repeats, or if nothing took over.
        goes_on = len(recent) > 1 and snapshot.age(last.when) < RECENT
        confidence = 0.84 if goes_on or is_down else 0.45
        if is_old:
            confidence = 0.55
        by_node = "node" in last.message.lower() and bool(last.node)
        suspects = (Ref("Node", "", last.node),) if by_node else ()
        yield Fault(
            workload,
            cause,
            evidence,
            confidence,
            kind=Kind.EVICTED,
            symptom=by_node,
            suspects=suspects,
            since=recent[-1].when,
        )


def _evictions(snapshot: Snapshot) -> dict[Ref, list[_Eviction]]:
    """A pod that was evicted may be gone, or may not say so itself, so events count too."""
    found: dict[Ref, dict[str, _Eviction]] = defaultdict(dict)
    for workload, pods in snapshot.failed.items():
        for pod in pods:
            if pod.reason and pod.reason not in _SHUTDOWN and (workload.kind != "Pod" or pod.reason == "Evicted"):
                when = pod.condition("Ready").since or pod.created
                found[workload][pod.uid or pod.ref.name] = _Eviction(
                    when, pod.ref.name, pod.reason, pod.message, pod.node
                )
    for event in snapshot.of(Event):
        is_eviction = event.reason == "Evicted" and event.warning and event.about.kind == "Pod"
        if is_eviction and (owner := _owner(snapshot, event.about)):
            eviction = _Eviction(event.last, event.about.name, event.reason, event.message, event.host)
            found[owner].setdefault(event.about_uid or event.about.name, eviction)
    return {workload: list(each.values()) for workload, each in found.items()}


def _owner(snapshot: Snapshot, pod: Ref) -> Ref | None:
    if there := snapshot.get(Pod, pod):
        return snapshot.workload_of(there)
    found = (snapshot.namesake(pod.namespace, pod.name.rsplit("-", suffixes)[0]) for suffixes in (1, 2))
    return next((each.ref for each in found if each), None)
