"""What a rollout changed, and whether it is to blame for a fault."""

import re
from dataclasses import replace
from datetime import datetime

from bulkhead.triage.kubernetes.differences import differences
from bulkhead.triage.kubernetes.fault import CAUSE, Edit, Fault, Kind, target
from bulkhead.triage.kubernetes.model import Pod, Revision, Workload
from bulkhead.triage.kubernetes.snapshot import Snapshot

_RECENT_SECONDS = 3600
# A revision that served for longer than this before a fault began is not shown to have caused it.
_PROVEN_SECONDS = 300
_PLACEMENT = "resources|nodeSelector|affinity|tolerations|topologySpread|volumes|hostPort"
_PROGRAM = r"^(?!terminationGrace|tolerations|nodeSelector|affinity|topologySpread|priority)"
# A rollout is to blame for a fault only if it changed something that bears on that kind of fault.
_BEARS_ON = {
    Kind.IMAGE_NAME: "image|[cC]ontainers[.\\w-]* was unset",
    **dict.fromkeys((Kind.CORDON, Kind.TAINT, Kind.NODE_SELECTOR, Kind.NODE_AFFINITY, Kind.POD_AFFINITY), _PLACEMENT),
    **dict.fromkeys((Kind.CPU_CAPACITY, Kind.MEMORY_CAPACITY, Kind.UNSCHEDULABLE), _PLACEMENT),
    **dict.fromkeys((Kind.CLAIM_MISSING, Kind.CLAIM_UNBOUND), "volume"),
    Kind.SERVICE_ACCOUNT: "serviceAccount",
    Kind.HELD_BACK: "schedul",
    **dict.fromkeys((Kind.CRASH, Kind.UNREADY, Kind.MEMORY_KILL, Kind.PORT_CLASH, Kind.MOUNT_PERMISSION), _PROGRAM),
    **dict.fromkeys((Kind.CANNOT_RUN, Kind.HOOK, Kind.NOT_LISTENING, Kind.CALLS_FAIL), _PROGRAM),
    **dict.fromkeys((Kind.LIVENESS_PORT, Kind.LIVENESS_PROTOCOL, Kind.LIVENESS_TIMING, Kind.LIVENESS_FAILS), _PROGRAM),
    **dict.fromkeys((Kind.READINESS_PORT, Kind.READINESS_PROTOCOL), _PROGRAM),
    Kind.INIT_WAITS: "^initContainers",
}


def revisions(snapshot: Snapshot, deployment: Workload) -> list[Workload]:
    return sorted(snapshot.owned_by(Workload, deployment.ref), key=lambda each: each.revision)


def changes(old: Workload | Revision, new: Workload | Revision) -> list[str]:
    return list(differences(old.template, new.template))


def has_time_left(snapshot: Snapshot, pod: Pod) -> bool:
    """Return whether the pod is part of a Deployment's rollout that has not passed its deadline."""
    deployment = snapshot.get(Workload, snapshot.workload_of(pod))
    return bool(deployment and deployment.condition("Progressing").reason == "ReplicaSetUpdated")


def blame(snapshot: Snapshot, fault: Fault) -> Fault:
    """If only the newest revision shows the fault, return the fault with a rollback as its fix."""
    workload, bears_on = snapshot.get(Workload, fault.object), fault.bears_on or _BEARS_ON.get(fault.kind)
    if not (workload and bears_on) or fault.confidence < CAUSE:
        return fault
    if workload.ref.kind == "Deployment":
        return _of_deployment(snapshot, fault, workload, bears_on)
    return _of_revisions(snapshot, fault, workload, bears_on)


def _of_deployment(snapshot: Snapshot, fault: Fault, deployment: Workload, bears_on: str) -> Fault:
    # A paused Deployment refuses a rollback.
    if deployment.paused or len(found := revisions(snapshot, deployment)) < 2:
        return fault
    *older, new = found
    # The way back is to a revision that still serves, if one does. The last but one may be just as broken.
    old = next((each for each in reversed(older) if each.ready), older[-1])
    finished = deployment.condition("Progressing").reason == "NewReplicaSetAvailable"
    if new.ref not in fault.owners or old.ref in fault.owners:
        return fault
    since, changed = began(snapshot, new), changes(old, new)
    if finished and snapshot.age(since) > _RECENT_SECONDS:
        return fault
    # A lower limit may take a while to be reached, and a template that was rolled back has failed before.
    is_likely = was_rolled_back(new, older) or (fault.kind is Kind.MEMORY_KILL and "memory" in " ".join(changed))
    if finished and not is_likely and snapshot.age(since) - snapshot.age(fault.since) > _PROVEN_SECONDS:
        return fault
    if not any(re.search(bears_on, each) for each in changed):
        return fault
    confidence = max(fault.confidence, 0.75) if finished or fault.kind is Kind.UNREADY else 0.9
    # While the revision before it still serves, nothing that both depend on can be the cause.
    blamed = replace(_blamed(fault, old, new), confidence=confidence, symptom=fault.symptom and not old.ready)
    undo = ("rollout", "undo", target(fault.object), f"--to-revision={old.revision}")
    return blamed.fixed_by(snapshot, Edit(fault.object, back_to=old.ref), *undo)


def _of_revisions(snapshot: Snapshot, fault: Fault, workload: Workload, bears_on: str) -> Fault:
    """A StatefulSet or DaemonSet is blamed only while no pod of its newest revision is ready."""
    if len(found := sorted(snapshot.owned_by(Revision, workload.ref), key=lambda each: each.revision)) < 2:
        return fault
    old, new = found[-2:]
    pods = [pod for pod in snapshot.pods_of(workload.ref) if snapshot.revision_of(pod) == new.ref]
    rolled_out = new.changed or new.created
    if (
        fault.owners != {new.ref}
        or any(pod.ready for pod in pods)
        or not any(re.search(bears_on, e) for e in changes(old, new))
    ):
        return fault
    if snapshot.age(rolled_out) - snapshot.age(fault.since) > _PROVEN_SECONDS:
        return fault
    undo = ("rollout", "undo", target(fault.object), f"--to-revision={old.revision}")
    fixed = _blamed(fault, old, new).fixed_by(snapshot, Edit(fault.object), *undo)
    if workload.ref.kind != "StatefulSet":
        return fixed
    # A StatefulSet waits for a broken pod to get ready before it replaces it, even after a rollback.
    delete = snapshot.kubectl(
        workload.ref.namespace, "delete", "pod", "--ignore-not-found", *(pod.ref.name for pod in pods)
    )
    return replace(fixed, fix=f"{fixed.fix} && {delete}")


def _blamed(fault: Fault, old: Workload | Revision, new: Workload | Revision) -> Fault:
    told = (f"revision {old.revision} → {new.revision}: {each}" for each in changes(old, new)[:6])
    cause = f"the rollout of revision {new.revision} is bad: {fault.cause}"
    return replace(fault, cause=cause, evidence=[*fault.evidence, *told])


def was_rolled_back(replica_set: Workload, others: list[Workload]) -> bool:
    """Whether this template, when it was last in use, gave way to one that had been in use before."""
    if not replica_set.earlier:
        return False
    following = replica_set.earlier[-1] + 1
    return any(following in [*each.earlier, each.revision][1:] for each in others)


def began(snapshot: Snapshot, replica_set: Workload) -> datetime | None:
    """Return when a ReplicaSet last became the newest revision."""
    if not replica_set.earlier:
        return replica_set.created
    started, stopped = _scaled(snapshot, replica_set, "up", "from"), ended(snapshot, replica_set)
    others = snapshot.owned_by(Workload, replica_set.owner) if replica_set.owner else []
    if any(each.revision > replica_set.revision for each in others):
        return _began_before_its_successor(snapshot, replica_set, others, started)
    # Events expire. The controller's last write to the ReplicaSet is the next best, although scaling moves it too.
    return started if started and stopped and started >= stopped else replica_set.changed


def _began_before_its_successor(
    snapshot: Snapshot, replica_set: Workload, others: list[Workload], started: datetime | None
) -> datetime | None:
    """The next rollout scales a ReplicaSet down, so a write to it from then on says nothing of when it came back."""
    following, next_began = replica_set.revision + 1, None
    for each in others:
        if each.revision == following:
            next_began = began(snapshot, each)
        elif following in each.earlier[:1]:
            next_began = each.created
    # With one earlier use, a start after the revisions in between were made cannot belong to that use.
    made = [each.created for each in others if each.created and min([*each.earlier, each.revision]) < following]
    if started and len(replica_set.earlier) == 1 and all(started > each for each in made):
        return started
    return replica_set.changed if replica_set.changed and next_began and replica_set.changed < next_began else None


def ended(snapshot: Snapshot, replica_set: Workload) -> datetime | None:
    """Return when a ReplicaSet was last scaled to zero, if an event still says so."""
    return _scaled(snapshot, replica_set, "down", "to")


def _scaled(snapshot: Snapshot, replica_set: Workload, direction: str, side: str) -> datetime | None:
    said = re.compile(rf"Scaled {direction} replica set {re.escape(replica_set.ref.name)} .*\b{side} 0\b")
    events = snapshot.events(replica_set.owner or replica_set.ref, "ScalingReplicaSet")
    return next((each.last for each in reversed(events) if said.search(each.message)), None)


def author(deployment: Workload, when: datetime | None) -> str | None:
    """Return the client that wrote the pod template at that time or later.

    It is empty if no single client did, and None if the object has no managedFields, as in most saved files.
    """
    writes = [each for each in deployment.writes if each.template]
    if not writes:
        return None
    latest = max(each.when for each in writes)
    clients = {each.client for each in writes if each.when == latest}
    # Removing a field leaves no entry, so an older entry says nothing about who made this rollout.
    return clients.pop() if len(clients) == 1 and when and (when - latest).total_seconds() <= 5 else ""
