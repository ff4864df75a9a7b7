"""What changed in the last hour, and what began to go wrong, in order."""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

from bulkhead.common.text.figures import some
from bulkhead.triage.finding import Ref
from bulkhead.triage.kubernetes import rollouts
from bulkhead.triage.kubernetes.edits import written
from bulkhead.triage.kubernetes.model import Autoscaler, Endpoints, Event, Lease, Node, Object, Pod, Revision, Workload
from bulkhead.triage.kubernetes.snapshot import Snapshot
from bulkhead.triage.kubernetes.words import tidy

_SECONDS = 3600
_MOST_SHIFTS, _MOST_NAMED = 10, 20
# Events that lie this few seconds apart belong to one step.
_TOGETHER = 5
_MADE_FOR_A_NAMESPACE = (("ConfigMap", "kube-root-ca.crt"), ("ServiceAccount", "default"))
_MADE_BY_THE_API_SERVER = ("kubernetes.io/bootstrapping", "kube-aggregator.kubernetes.io/automanaged")
_SCALED = re.compile(r"Scaled (up|down) replica set (\S+) (.*)")


class Entry(NamedTuple):
    when: datetime
    object: Ref
    what: str
    # Whether someone did it. Otherwise it is an effect.
    change: bool


def timeline(snapshot: Snapshot) -> list[Entry]:
    found = (*_changes(snapshot), *_effects(snapshot))
    return sorted(each for each in found if snapshot.age(each.when) <= _SECONDS)


def condensed(entries: list[Entry]) -> list[Entry]:
    """Make one entry of objects that were created together, as by an installation, so that they bury no edit."""
    batches: dict[str, list[list[Entry]]] = defaultdict(list)
    found = [each for each in entries if each.what != "created"]
    for entry in (each for each in entries if each.what == "created"):
        own = batches[entry.object.name if entry.object.kind == "Namespace" else entry.object.namespace]
        if not own or (entry.when - own[-1][0].when).total_seconds() > _TOGETHER:
            own.append([])
        own[-1].append(entry)
    for first, *others in (batch for own in batches.values() for batch in own):
        names = some([f"{each.object.kind} {each.object.name}" for each in others], _MOST_NAMED)
        found += [first._replace(what=f"created, together with {names}")] if others[1:] else [first, *others]
    return sorted(found)


def _changes(snapshot: Snapshot) -> Iterator[Entry]:
    rescaled: dict[Ref, list[datetime]] = defaultdict(list)
    for autoscaler in snapshot.of(Autoscaler):
        for event in snapshot.events(autoscaler.ref, "SuccessfulRescale"):
            when = event.last or snapshot.taken
            rescaled[autoscaler.target].append(when)
            yield Entry(when, autoscaler.ref, f"scaled {autoscaler.target}. {event.message}", True)
    for item in snapshot.objects.values():
        # What a controller makes for an owner is an effect of the change to that owner.
        is_derived = (
            item.owner
            or isinstance(item, Event | Lease | Endpoints)
            or (item.ref.kind, item.ref.name) in _MADE_FOR_A_NAMESPACE
            or not item.labels.keys().isdisjoint(_MADE_BY_THE_API_SERVER)
        )
        if item.ref in snapshot.workloads or not is_derived:
            yield from _of_object(snapshot, item, rescaled.get(item.ref, []))
    yield from _drains(snapshot)


def _of_object(snapshot: Snapshot, item: Object, automatic: list[datetime]) -> Iterator[Entry]:
    if item.created:
        yield Entry(item.created, item.ref, "created", True)
    if item.deleted:
        yield Entry(min(item.deleted, snapshot.taken), item.ref, "deleted, and not yet gone", True)
    releases = list(_rollouts(snapshot, item)) if isinstance(item, Workload) else []
    yield from releases
    scalings = list(_scalings(snapshot, item, releases, automatic)) if isinstance(item, Workload) else []
    yield from scalings
    for edit in written(item):
        is_told = any(abs((each.when - edit.when).total_seconds()) <= _TOGETHER for each in (*releases, *scalings))
        if not is_told and edit.fields != ("spec.unschedulable",):
            yield Entry(edit.when, item.ref, f"{edit.what} ({edit.client})", True)


def _rollouts(snapshot: Snapshot, workload: Workload) -> Iterator[Entry]:
    """A rollback reuses a ReplicaSet, so that stands for several revisions. Only its first and its last have a time."""
    found: list[tuple[int, Workload | Revision, datetime | None]] = []
    for each in rollouts.revisions(snapshot, workload):
        found += ((number, each, each.created if number == each.earlier[0] else None) for number in each.earlier)
        found.append((each.revision, each, rollouts.began(snapshot, each)))
    found += ((e.revision, e, e.changed or e.created) for e in snapshot.owned_by(Revision, workload.ref))
    for (_, old, _), (number, new, when) in pairwise(sorted(found, key=lambda each: each[0])):
        if when and snapshot.age(when) <= _SECONDS:
            former = [each for each in new.earlier if each < number] if isinstance(new, Workload) else []
            back = f", a rollback to revision {former[-1]}" if former else ""
            what = "; ".join(rollouts.changes(old, new)[:3]) or "a restart"
            yield Entry(when, workload.ref, f"rolled out revision {number}{back}: {what}", True)


def _scalings(
    snapshot: Snapshot, workload: Workload, releases: list[Entry], automatic: list[datetime]
) -> Iterator[Entry]:
    """Yield the changes to the number of replicas. Those of a rollout, and those at `automatic`, are left out."""
    events = [
        (e.last, found)
        for e in snapshot.events(workload.ref, "ScalingReplicaSet")
        if e.last and (found := _SCALED.match(e.message))
    ]
    replica_sets = rollouts.revisions(snapshot, workload)
    made = {each.ref.name: each.created for each in replica_sets}
    uses = [(rollouts.began(snapshot, each), each.ref.name) for each in replica_sets]
    starts = [each.when for each in releases] + ([workload.created] if workload.created else [])
    for when, found in events:
        others = [other for other, its in events if its[2] != found[2]]
        is_step = any(abs((when - each).total_seconds()) <= _TOGETHER for each in (*starts, *others, *automatic))
        born = made.get(found[2])
        is_first = born and (when - born).total_seconds() <= _TOGETHER
        _, newest = max(((began, name) for began, name in uses if began and began <= when), default=(None, found[2]))
        if newest == found[2] and not (is_step or is_first):
            yield Entry(when, workload.ref, f"scaled {found[1]} {found[3]}", True)
    for event in snapshot.events(workload.ref, "SuccessfulDelete") if workload.ref.kind == "StatefulSet" else ():
        ordinal = re.search(r"[Pp]od (\S+-(\d+)) in", event.message)
        if event.last and ordinal and int(ordinal[2]) >= workload.wanted:
            yield Entry(event.last, workload.ref, f"scaled down, which removed pod {ordinal[1]}", True)


def _drains(snapshot: Snapshot) -> Iterator[Entry]:
    """An eviction leaves no record of its own, so a drain shows as a cordon after which the node's pods stopped."""
    stops: dict[str, list[Event]] = defaultdict(list)
    for event in snapshot.of(Event):
        if event.reason == "Killing" and event.message.startswith("Stopping container"):
            stops[event.host].append(event)
    for node in snapshot.of(Node):
        opened = [each.last for each in snapshot.events(node.ref, "NodeSchedulable") if each.last]
        yield from (Entry(when, node.ref, "uncordoned", True) for when in opened)
        written_at = [each.when for each in node.writes if "spec.unschedulable" in each.fields and node.cordoned]
        noticed = [each.last for each in snapshot.events(node.ref, "NodeNotSchedulable") if each.last]
        for when in (written_at or noticed)[-1:]:
            yield Entry(when, node.ref, "cordoned", True)
            # The kubelet notices a cordon up to ten seconds late.
            end = min((each for each in opened if each > when), default=snapshot.taken)
            stopped = [
                e for e in stops[node.ref.name] if e.last and e.last <= end and (e.last - when).total_seconds() > -15
            ]
            if pods := sorted({f"{each.about.namespace}/{each.about.name}" for each in stopped}):
                first = max(when, min(each.last or when for each in stopped))
                yield Entry(
                    first, node.ref, f"probably drained: after the cordon, these pods were stopped: {some(pods)}", True
                )


def _effects(snapshot: Snapshot) -> Iterator[Entry]:
    for node in snapshot.of(Node):
        for name, each in node.conditions.items():
            if each.since and (name == "Ready" or each.status == "True"):
                yield Entry(each.since, node.ref, f"{name} became {each.status}", False)
        for event in snapshot.events(node.ref, "Rebooted"):
            yield Entry(event.last or snapshot.taken, node.ref, "rebooted", True)
    first: dict[tuple[Ref, str], Entry] = {}
    unwell = {snapshot.workload_of(pod) for pod in snapshot.unwell}
    for event in snapshot.of(Event):
        about = snapshot.objects.get(event.about)
        short = isinstance(about, Workload) and about.existing < about.wanted
        ref = snapshot.workload_of(about) if isinstance(about, Pod | Workload) else event.about
        if event.warning and event.first and (short or (isinstance(about, Pod) and ref in unwell)):
            entry = Entry(event.first, ref, f"{event.reason}: {tidy(event.message)[:200]}", False)
            first[ref, event.reason] = min(entry, first.get((ref, event.reason), entry))
    yield from first.values()
    for (ref, signal), shift in list(snapshot.shifts.items())[:_MOST_SHIFTS]:
        yield Entry(datetime.fromtimestamp(shift.began, UTC), ref, f"{signal} {shift}", False)
