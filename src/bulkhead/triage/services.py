"""A Service with no endpoints: its selector matches no pod, or none that is ready."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterator
from difflib import SequenceMatcher

from bulkhead.triage.finding import Finding, Ref
from bulkhead.triage.snapshot import WORKLOADS, Snapshot, condition, dig, ref
from bulkhead.wire.words import Json

Labels = dict[str, str]


def analyse(snapshot: Snapshot) -> Iterator[Finding]:
    if "Pod" not in snapshot.items:
        return
    live: dict[str, list[Json]] = defaultdict(list)
    for pod in snapshot.of("Pod"):
        if dig(pod, "status", "phase") not in ("Succeeded", "Failed"):
            live[pod["metadata"]["namespace"]].append(pod)
    for service in snapshot.of("Service"):
        name, selector = ref("Service", service), dig(service, "spec", "selector")
        if not selector or dig(service, "spec", "type") == "ExternalName":
            continue
        if not (chosen := [pod for pod in live[name.namespace] if _selects(selector, pod)]):
            yield _selects_nothing(snapshot, name, selector, live[name.namespace])
        elif not any(map(_ready, chosen)) and not dig(service, "spec", "publishNotReadyAddresses"):
            # A victim: whatever ails those pods has its own finding, which ranks above this one.
            cause = f"It has no endpoints, because no pod of {snapshot.workload_of(chosen[0])} is ready"
            yield Finding(name, cause, [f"its selector {_spell(selector)} matches {len(chosen)} pods, none Ready"], 0.4)


def _selects_nothing(snapshot: Snapshot, name: Ref, selector: Labels, pods: list[Json]) -> Finding:
    evidence = [f"its selector {_spell(selector)} matches no pod in {name.namespace}"]
    for kind in WORKLOADS:
        for workload in snapshot.of(kind):
            if ref(kind, workload).namespace == name.namespace and _selects(
                selector, dig(workload, "spec", "template")
            ):
                idle = dig(workload, "spec", "replicas") == 0
                why = f"{ref(kind, workload)} {'is scaled to zero' if idle else 'has no pods'}"
                return Finding(name, f"It has no endpoints, because {why}", evidence, 0.55)

    cause = f"It has no endpoints, because its selector {_spell(selector)} matches no pod"
    meant = {snapshot.workload_of(pod): pod for pod in pods if _ready(pod) and _nearly(name, selector, pod, snapshot)}
    if len(meant) != 1:
        return Finding(name, cause, evidence, 0.6)
    ((owner, pod),) = meant.items()
    labels = _labels(pod)
    patch = json.dumps({"spec": {"selector": {key: labels[key] for key in selector}}})
    slices = ("get", "endpointslices", "-l", f"kubernetes.io/service-name={name.name}")
    ready = snapshot.kubectl(name.namespace, *slices, "-o", "jsonpath={.items[*].endpoints[*].conditions.ready}")
    return Finding(
        name,
        cause,
        [*evidence, f"the ready pods of {owner} have {_spell({key: labels[key] for key in selector})}"],
        0.8,
        fix=snapshot.kubectl(name.namespace, "patch", "service", name.name, "-p", patch),
        check=f"for try in $(seq 30); do {ready} | grep -q true && echo {shlex.quote(f'{name} has ready endpoints')} "
        "&& exit; sleep 1; done; exit 1",
    )


def _nearly(name: Ref, selector: Labels, pod: Json, snapshot: Snapshot) -> bool:
    """One value is off, and the pod is the Service's namesake or the value looks like a slip of the hand."""
    labels = _labels(pod)
    wrong = [key for key, value in selector.items() if labels.get(key) != value]
    if len(wrong) != 1 or wrong[0] not in labels:
        return False
    alike = SequenceMatcher(None, selector[wrong[0]], labels[wrong[0]]).ratio() >= 0.85
    return alike or name.name in (snapshot.workload_of(pod).name, labels[wrong[0]])


def _labels(item: Json | None) -> Labels:
    return dig(item, "metadata", "labels") or {}


def _selects(selector: Labels, item: Json | None) -> bool:
    return selector.items() <= _labels(item).items()


def _ready(pod: Json) -> bool:
    return condition(pod, "Ready").get("status") == "True"


def _spell(labels: Labels) -> str:
    return ",".join(f"{key}={value}" for key, value in labels.items())
