"""One finding for each workload in trouble, which blames its latest rollout where the evidence does."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from bulkhead.triage import pods
from bulkhead.triage.finding import Finding, Ref
from bulkhead.triage.pods import Trouble
from bulkhead.triage.snapshot import Snapshot, condition, dig, ref
from bulkhead.wire.words import Json

_RECENT_SECONDS = 3600
# For these, a rollout is to blame only if it changed something that bears on them.
_BEARS_ON = {
    "image": ("image",),
    "scheduling": ("resources", "nodeSelector", "affinity", "tolerations", "topologySpread", "volumes", "hostPort"),
}


def analyse(snapshot: Snapshot) -> Iterator[Finding]:
    troubled: dict[Ref, list[tuple[Json, Trouble]]] = defaultdict(list)
    for pod in snapshot.of("Pod"):
        if trouble := pods.trouble(pod, snapshot):
            troubled[snapshot.workload_of(pod)].append((pod, trouble))
    for replica_set in snapshot.of("ReplicaSet"):
        if (failure := condition(replica_set, "ReplicaFailure")).get("status") == "True":
            why = failure.get("message", "")
            trouble = Trouble(
                "creation", f"its pods cannot be created: {why}", [f"{ref('ReplicaSet', replica_set)}: {why}"]
            )
            troubled[snapshot.workload_of(replica_set)].append((replica_set, trouble))

    for workload, cases in troubled.items():
        item, trouble = min(cases, key=lambda case: (case[1].kind == "unready", snapshot.age(case[0])))
        evidence = [*trouble.evidence, *snapshot.warnings(ref("Pod", item))]
        if len(cases) > 1:
            evidence.append(f"{len(cases)} of its pods are in trouble")
        cause = trouble.cause[0].upper() + trouble.cause[1:]
        finding = Finding(workload, cause, evidence, 0.6 if trouble.kind == "unready" else 0.8)
        if workload.kind == "Deployment" and (deployment := snapshot.get(workload)):
            ready, wanted = dig(deployment, "status", "readyReplicas") or 0, dig(deployment, "spec", "replicas")
            evidence.append(f"{workload} has {ready} of {wanted} replicas ready")
            finding = _blame_rollout(snapshot, deployment, finding, trouble, [case[0] for case in cases]) or finding
        yield finding


def _blame_rollout(
    snapshot: Snapshot, deployment: Json, finding: Finding, trouble: Trouble, troubled: list[Json]
) -> Finding | None:
    workload = finding.object
    revisions = sorted(snapshot.owned_by(workload), key=_revision)
    if len(revisions) < 2:
        return None
    *older, new = revisions
    # The way back is to a revision that still serves, if one does. The last but one may be just as broken.
    old = next((each for each in reversed(older) if dig(each, "status", "readyReplicas")), older[-1])
    failing = {id(item) for item in troubled}

    def fails(replica_set: Json) -> bool:
        return any(id(item) in failing for item in (replica_set, *snapshot.owned_by(ref("ReplicaSet", replica_set))))

    finished = condition(deployment, "Progressing").get("reason") == "NewReplicaSetAvailable"
    if not fails(new) or fails(old) or (finished and snapshot.age(new) > _RECENT_SECONDS):
        return None
    changes = list(_differences(dig(old, "spec", "template", "spec"), dig(new, "spec", "template", "spec"), ""))
    if not any(word in change for change in changes for word in _BEARS_ON.get(trouble.kind, ("",))):
        return None
    name = f"deployment/{workload.name}"
    return replace(
        finding,
        cause=f"The rollout of revision {_revision(new)} is bad: {trouble.cause}",
        evidence=[
            *finding.evidence,
            *(f"revision {_revision(old)} → {_revision(new)}: {each}" for each in changes[:6]),
        ],
        confidence=0.75 if finished or trouble.kind == "unready" else 0.9,
        fix=snapshot.kubectl(workload.namespace, "rollout", "undo", name, f"--to-revision={_revision(old)}"),
        check=snapshot.kubectl(workload.namespace, "rollout", "status", name, "--timeout=120s"),
    )


def _revision(replica_set: Json) -> int:
    text = dig(replica_set, "metadata", "annotations", "deployment.kubernetes.io/revision") or ""
    return int(text) if text.isdecimal() else 0


def _differences(old: object, new: object, path: str) -> Iterator[str]:
    old, new = _by_name(old), _by_name(new)
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted({*old, *new}):
            yield from _differences(old.get(key), new.get(key), f"{path}.{key}".lstrip("."))
    elif old != new:
        yield f"{path} was {_brief(old)}, is {_brief(new)}"


def _by_name(value: object) -> object:
    if isinstance(value, list) and all(isinstance(each, dict) and "name" in each for each in value):
        return {each["name"]: each for each in value}
    return value


def _brief(value: object) -> str:
    return "unset" if value is None else str(value)[:200]
