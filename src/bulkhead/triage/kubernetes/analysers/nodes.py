"""Finds nodes that are down or short of a resource, and parts of the control plane that have stopped."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from bulkhead.common.text.figures import some
from bulkhead.triage.finding import Ref
from bulkhead.triage.kubernetes.fault import Fault, Kind
from bulkhead.triage.kubernetes.graph import Graph
from bulkhead.triage.kubernetes.model import Lease, Node, Pod
from bulkhead.triage.kubernetes.snapshot import Snapshot
from bulkhead.triage.kubernetes.words import tidy

_RUNTIMES = ("containerd", "crio", "docker")
# The kubelet's own conditions, and those that node-problem-detector and the clouds add, are true when all is not well.
_TROUBLE = re.compile(r"Pressure|Unavailable|Deadlock|Read[Oo]nly|Corrupt|Frequent|Problem|Unhealthy|Fail|Error")
_LEAVING = {"ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"}
# A scheduler that runs places or refuses a pod in far fewer seconds.
_UNTOUCHED = 30
_JOINING, _DAY = 300, 86_400


def analyse(snapshot: Snapshot, graph: Graph) -> Iterator[Fault]:
    hosted: dict[str, list[Pod]] = defaultdict(list)
    for pod in snapshot.of(Pod):
        hosted[pod.node].append(pod)
    # If a system service runs on no node at all, this cluster does not use it.
    used = {unit for (_, unit), running in snapshot.units.items() if running}
    for node in snapshot.of(Node):
        pods = hosted[node.ref.name]
        stopped = [unit for unit in sorted(used) if snapshot.units.get((node.ref.name, unit)) is False]
        # A node is not ready for a while as it joins, and as an autoscaler takes it away.
        passing = (node.created and snapshot.age(node.created) < _JOINING) or _LEAVING & {t.key for t in node.taints}
        has_left = node.condition("Ready").reason == "NodeStatusUnknown" and not _LEAVING & {t.key for t in node.taints}
        if passing and not has_left and node.condition("Ready").status in ("False", "Unknown"):
            continue
        if found := _down(node, stopped) or _proxy(snapshot, node, stopped, pods) or _short(node):
            affects = tuple(sorted({snapshot.workload_of(pod) for pod in pods}))
            evidence = [*found.evidence, *map(str, snapshot.events(node.ref)[-2:])]
            if affects:
                evidence.append(f"it runs pods of {some([each.name for each in affects])}")
            idle = snapshot.age(found.since) > _DAY and all(each.kind == "DaemonSet" for each in affects)
            yield replace(found, evidence=evidence, affects=affects, confidence=0.4 if idle else found.confidence)
    yield from _control_plane(snapshot, hosted[""])


def _down(node: Node, stopped: list[str]) -> Fault | None:
    ready = node.condition("Ready")
    down = ready.status in ("False", "Unknown")
    evidence = [f"Ready is {ready.status}: {ready.reason}: {ready.message}"] if down else []
    evidence += (f"the system service {unit} is not running" for unit in stopped)
    runtime = next((unit for unit in stopped if unit in _RUNTIMES), None)
    if (runtime and (down or runtime != "docker")) or (
        down and re.search("runtime is down|PLEG|runtime status", ready.message)
    ):
        kind, cause = Kind.CONTAINER_RUNTIME, f"its container runtime{f', {runtime},' if runtime else ''} is down"
    elif "kubelet" in stopped:
        kind, cause = Kind.KUBELET, "its kubelet is not running"
    elif ready.status == "Unknown":
        kind, cause = Kind.KUBELET, "its kubelet has stopped reporting: it is down, or the node is off or cut off"
    elif down:
        kind, cause = Kind.NODE, f"it is not ready: {tidy(ready.message) or ready.reason}".removesuffix(": ")
    else:
        return None
    return Fault(node.ref, cause, evidence, 0.92, kind=kind, since=ready.since if down else None)


def _proxy(snapshot: Snapshot, node: Node, stopped: list[str], pods: list[Pod]) -> Fault | None:
    evidence = ["the system service kube-proxy is not running"] if "kube-proxy" in stopped else []
    evidence += (
        f"pod {pod.ref.name} is not Ready"
        for pod in pods
        if "kube-proxy" in (pod.labels.get("k8s-app"), pod.labels.get("component"))
        if pod.live and not pod.ready and snapshot.age(pod.created) > 60
    )
    cause = "its kube-proxy is down, so its pods cannot reach Services that have changed since"
    return Fault(node.ref, cause, evidence, 0.9, kind=Kind.KUBE_PROXY) if evidence else None


def _short(node: Node) -> Fault | None:
    found = {name: each for name, each in node.conditions.items() if each.status == "True" and _TROUBLE.search(name)}
    if not found:
        return None
    told = " and ".join(
        f"{name} ({tidy(each.message) or each.reason})".removesuffix(" ()") for name, each in found.items()
    )
    evidence = [f"{name} is True: {each.reason}: {each.message}".rstrip(": ") for name, each in found.items()]
    since = min(filter(None, (each.since for each in found.values())), default=None)
    return Fault(node.ref, f"it reports {told}", evidence, 0.8, kind=Kind.NODE, since=since)


def _control_plane(snapshot: Snapshot, unplaced: list[Pod]) -> Iterator[Fault]:
    waiting = [
        pod
        for pod in unplaced
        if pod.live and pod.phase == "Pending" and pod.spec.scheduler == "default-scheduler"
        if not (pod.conditions or pod.states or pod.spec.gates or snapshot.events(pod.ref))
        and snapshot.age(pod.created) > _UNTOUCHED
    ]
    signs = [f"pod {pod.ref.name} has been neither placed nor refused" for pod in waiting[:3]]
    where, evidence = _stopped(snapshot, "kube-scheduler")
    if evidence or waiting:
        affects = tuple(sorted({snapshot.workload_of(pod) for pod in waiting}))
        cause, confidence = "the scheduler is not running, so new pods get no node", 0.92 if evidence else 0.8
        yield Fault(where, cause, [*evidence, *signs], confidence, kind=Kind.SCHEDULER, affects=affects)
    where, evidence = _stopped(snapshot, "kube-controller-manager")
    if evidence:
        cause = "the controller manager is not running, so workloads, endpoints and claims are no longer looked after"
        yield Fault(where, cause, evidence, 0.9, kind=Kind.CONTROLLER_MANAGER)


def _stopped(snapshot: Snapshot, name: str) -> tuple[Ref, list[str]]:
    """Return where a part of the control plane runs, and any evidence that it has stopped."""
    ref = Ref("Lease", "kube-system", name)
    lease, evidence = snapshot.get(Lease, ref), []
    units = {node: running for (node, unit), running in snapshot.units.items() if unit == name}
    # The margin allows for clocks that differ, and for saved files that were not all written at once.
    expired = lease and snapshot.age(lease.renewed) > lease.seconds + 120
    if lease and expired:
        evidence.append(f"its lease was last renewed {snapshot.age(lease.renewed):.0f} s ago, by {lease.holder}")
    if units and not any(units.values()):
        evidence += (f"the system service {name} is not running on {node}" for node in units)
    roles = [node.ref.name for node in snapshot.of(Node) if re.search("control-plane|master", str(node.labels))]
    names = (lease.holder.rpartition("_")[0] if lease else "", *units, *(roles if len(roles) == 1 else ()))
    nodes = (Ref("Node", "", each) for each in names)
    return next((each for each in nodes if each in snapshot.objects), ref), evidence
