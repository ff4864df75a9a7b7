"""Ties a symptom to the change that came before it, in something that the workload uses or calls."""

import re
from dataclasses import replace

from bulkhead.triage.finding import Ref
from bulkhead.triage.kubernetes.edits import Written, written
from bulkhead.triage.kubernetes.fault import Fault, Kind
from bulkhead.triage.kubernetes.graph import Graph
from bulkhead.triage.kubernetes.model import ConfigMap, Other, Spec
from bulkhead.triage.kubernetes.snapshot import RECENT, Snapshot

# A program's settings can bring these about.
_BY_SETTINGS = {
    *(Kind.CRASH, Kind.UNREADY, Kind.ERRORS, Kind.CALLS_FAIL, Kind.LIVENESS_FAILS, Kind.INIT_WAITS, Kind.RUN_FAILED),
    *(Kind.ADDRESS, Kind.NOT_LISTENING, Kind.DATABASE_PORT, Kind.DATABASE_CREDENTIALS),
}
# The kubelet takes up to this many seconds to bring a change to a mounted file.
_SOON = 150


def settings_of(workload: Ref, spec: Spec) -> list[Ref]:
    names = (*spec.config_maps, *(source for each in spec.containers for _, source, _ in each.env_from))
    return [Ref("ConfigMap", workload.namespace, name) for name in dict.fromkeys(names) if name != "kube-root-ca.crt"]


def surroundings(snapshot: Snapshot, graph: Graph, fault: Fault) -> set[Ref]:
    """Return the objects whose changes may bear on a fault: its own, and those that its workloads use or call."""
    found = {*fault.reach, *fault.suspects, *fault.concerns}
    for workload in [each for each in fault.reach[:3] if each in snapshot.workloads and fault.object.namespace]:
        spec, namespace = snapshot.workloads[workload], workload.namespace
        called = graph.callees.get(workload, set())
        found |= {*settings_of(workload, spec), *called, Ref("ServiceAccount", namespace, spec.service_account)}
        found.update(Ref("PersistentVolumeClaim", namespace, name) for name in spec.claims)
        found.update(service.ref for each in (workload, *called) for service in snapshot.services_of(each))
        if fault.symptom:
            found.update(each.ref for each in snapshot.policies_of(workload))
    kinds = {Kind.FORBIDDEN: ("Role", "RoleBinding"), Kind.NOT_ADMITTED: ("LimitRange",)}.get(fault.kind, ())
    found.update(each.ref for each in snapshot.of(Other, fault.object.namespace) if each.ref.kind in kinds)
    return found


def to_settings(snapshot: Snapshot, fault: Fault) -> Fault:
    """If a ConfigMap that the workload uses was changed just before, return the fault as that ConfigMap's."""
    spec = snapshot.workloads.get(fault.object)
    if not spec or fault.kind not in _BY_SETTINGS or (fault.kind is Kind.UNREADY and fault.confidence < 0.5):
        return fault
    tied = []
    for ref in settings_of(fault.object, spec):
        if config_map := snapshot.get(ConfigMap, ref):
            for edit in written(config_map):
                if confidence := _tie(snapshot, fault, spec, config_map, edit):
                    tied.append((confidence, edit.when, config_map, edit))
    if not tied:
        return fault
    confidence, _, config_map, edit = max(tied, key=lambda each: each[:2])
    keys = _quoted(fault, spec, config_map, edit)
    what = f"data.{keys[0]} changed" if len(keys) == 1 and edit.what.startswith("one or more") else edit.what
    return replace(
        fault,
        object=config_map.ref,
        cause=f"its {what} at {edit.when:%H:%M:%S} UTC, and since then {fault.object} fails: {fault.cause}",
        evidence=[f"{edit.client} wrote it, and {fault.object} uses it", *fault.evidence],
        confidence=confidence,
        affects=(fault.object,),
        # Timing alone does not outrank a fault in something that the workload calls.
        symptom=fault.symptom and not keys,
        suspects=(*fault.suspects, *(ref for ref in [fault.object] if not keys)),
        owners=frozenset(),
        fix=None,
        check=None,
    )


def to_node(snapshot: Snapshot, fault: Fault) -> Fault:
    """If the only node that would take a workload has just been cordoned or tainted, return the fault as the node's."""
    if fault.kind not in (Kind.CORDON, Kind.TAINT) or fault.symptom or len(fault.suspects) != 1:
        return fault
    if not (node := snapshot.objects.get(fault.suspects[0])):
        return fault
    field, verb = ("spec.unschedulable", "cordoned") if fault.kind is Kind.CORDON else ("spec.taints", "tainted")
    for edit in written(node):
        if field in edit.fields and snapshot.age(edit.when) < 4 * RECENT:
            effect = fault.cause.replace("its pods", f"the pods of {fault.object}", 1)
            cause = f"it was {verb} at {edit.when:%H:%M:%S} UTC, and {effect}"
            if fault.kind is Kind.CORDON:
                cause = cause.partition(", because")[0]
            return replace(
                fault, object=node.ref, cause=cause, affects=(fault.object,), suspects=(), owners=frozenset()
            )
    return fault


def _tie(snapshot: Snapshot, fault: Fault, spec: Spec, config_map: ConfigMap, edit: Written) -> float:
    """Return how sure it is that the edit caused the fault, or 0."""
    if not any(each.startswith("data.") for each in edit.fields) or snapshot.age(edit.when) > 96 * RECENT:
        return 0
    if fault.since and (edit.when - fault.since).total_seconds() > 5:
        return 0
    if _quoted(fault, spec, config_map, edit):
        return max(fault.confidence, 0.82)
    is_soon = fault.since and (fault.since - edit.when).total_seconds() < _SOON
    pods = snapshot.pods_of(fault.object)
    # Pods that started before the edit and still serve show that the template itself is sound.
    is_split = any(pod.ready for pod in pods) and all(
        pod.ready == bool(pod.created and pod.created < edit.when) for pod in pods
    )
    is_recent = snapshot.age(edit.when) < 4 * RECENT
    return min(max(fault.confidence, 0.6), 0.75) if is_recent and (is_soon or is_split) and not fault.fix else 0


def _quoted(fault: Fault, spec: Spec, config_map: ConfigMap, edit: Written) -> list[str]:
    """Return the changed keys whose name, variable or value appears in what the workload says."""
    said = " ".join((fault.cause, *(line for line in fault.evidence if "log" in line[:20]))).lower()
    sources = [source for each in spec.containers for source in each.env_from]
    found = []
    for key in (each.removeprefix("data.") for each in edit.fields if each.startswith("data.")):
        variables = [name for name, source, its in sources if (source, its) == (config_map.ref.name, key)]
        words = (key, *variables, config_map.data.get(key, "").strip())
        if any(
            len(word) >= 3 and re.search(rf"(?<![\w-]){re.escape(word.lower()[:200])}(?![\w-])", said) for word in words
        ):
            found.append(key)
    return found
