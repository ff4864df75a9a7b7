"""Why no node takes a pod.

The scheduler counts each node under the first test that it fails, which hides the cause: a pod that is pinned to a
cordoned node reads as a selector that most nodes do not match. So the nodes are sifted again, the pod's wishes first.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from bulkhead.common.text.figures import some
from bulkhead.triage.finding import Ref
from bulkhead.triage.kubernetes.fault import Fault, Kind, in_pod, spell
from bulkhead.triage.kubernetes.graph import Graph
from bulkhead.triage.kubernetes.model import Node, Pod, Spec, Taint
from bulkhead.triage.kubernetes.parse import quantity
from bulkhead.triage.kubernetes.snapshot import RECENT, Snapshot

# The last test first: a node that failed it had passed all the others.
_LATE_TESTS = (
    (r"anti-affinity", Kind.POD_AFFINITY, "anti-affinity to other pods rules out every node that is left"),
    (r"pod affinity", Kind.POD_AFFINITY, "its affinity to other pods rules out every node that is left"),
    (
        r"topology spread constraints \(missing required label",
        Kind.UNSCHEDULABLE,
        "the nodes that are left lack the label that its topology spread constraints name",
    ),
    (r"topology spread", Kind.UNSCHEDULABLE, "its topology spread constraints rule out every node that is left"),
    (
        r"volume node affinity|PersistentVolume's node affinity|volume zone",
        Kind.UNSCHEDULABLE,
        "its volume is tied to a node or zone where it cannot run",
    ),
    (r"max volume count", Kind.UNSCHEDULABLE, "the nodes that are left can attach no more volumes"),
)
# The test for resources comes between these two tables.
_EARLY_TESTS = (
    (r"free ports", Kind.UNSCHEDULABLE, "a host port that it asks for is taken on every node that is left"),
    (r"node affinity/selector|node selector", Kind.NODE_AFFINITY, "no open node matches its node affinity"),
    (r"taint", Kind.TAINT, "it does not tolerate the nodes' taints"),
    (r"were unschedulable", Kind.CORDON, "the nodes are cordoned"),
)
_SHORT = re.compile(r"(?:(\d+) )?(?:Insufficient|Too many) ([\w./-]*\w)")
_CAPACITY = {"cpu": (Kind.CPU_CAPACITY, "CPU"), "memory": (Kind.MEMORY_CAPACITY, "memory")}
_CONTROL_PLANE = ("master", "control-plane")
# Seconds for which a change to a node counts as recent.
_LATELY = 3600
# Seconds in which an autoscaler that has promised a node should bring it.
_NEW_NODE = 300
_NODE_DOWN = re.compile(r"node\.kubernetes\.io/(not-ready|unreachable|\w+-pressure|network-unavailable)")


@dataclass(frozen=True)
class _Obstacle:
    kind: Kind
    why: str
    facts: list[str] = field(default_factory=list)
    # The nodes whose cordon or new taint it is.
    nodes: tuple[Ref, ...] = ()


def refusal(snapshot: Snapshot, pod: Pod) -> str:
    """Return the scheduler's reason for refusing this pod, or an empty string if it has not refused it."""
    scheduled, events = pod.condition("PodScheduled"), snapshot.events(pod.ref, "FailedScheduling")
    if pod.node or not (events or scheduled.reason == "Unschedulable"):
        return ""
    return (scheduled.message or (events[-1].message if events else "no node fits")).partition(" preemption:")[0]


def analyse(snapshot: Snapshot, graph: Graph) -> Iterator[Fault]:
    for pod in snapshot.unwell:
        said = refusal(snapshot, pod)
        if not said or re.search("persistentvolumeclaim|persistent volumes to bind", said, re.I):
            continue
        if snapshot.events(pod.ref, "TriggeredScaleUp", "Nominated") and snapshot.age(pod.created) < _NEW_NODE:
            continue
        found = _sift(snapshot, pod.spec, said) or _as_said(snapshot, pod.spec, said)
        evidence = [f"pod {pod.ref.name} is Pending", *found.facts, *quoted(snapshot, pod, said)]
        fault = in_pod(snapshot, pod, found.kind, f"its pods cannot be scheduled, because {found.why}", evidence, 0.85)
        if _NODE_DOWN.search(f"{said} {found.facts}"):
            down = [node.ref for node in snapshot.of(Node) if any(_NODE_DOWN.match(t.key) for t in node.taints)]
            yield replace(fault, symptom=True, suspects=tuple(dict.fromkeys((*found.nodes, *down))))
        else:
            yield replace(fault, suspects=found.nodes)


def quoted(snapshot: Snapshot, pod: Pod, said: str) -> list[str]:
    """Return the scheduler's message as evidence, unless one of the events that `in_pod` adds has it."""
    shown = any(said in each.message for each in snapshot.events(pod.ref)[-3:])
    return [] if shown else [f"the scheduler says: {said}"]


def _sift(snapshot: Snapshot, spec: Spec, said: str) -> _Obstacle | None:
    if not (nodes := snapshot.of(Node)):
        return None
    # A control plane that is kept cordoned is no place for pods, so a wish that only it meets is as good as unmet.
    usable = {node.ref for node in nodes if not _reserved(snapshot, node)} or {node.ref for node in nodes}
    selected = [node for node in nodes if spec.node_selector.items() <= node.labels.items()]
    if not any(node.ref in usable for node in selected):
        why = f"{_only(selected)} has the labels of its node selector, {spell(spec.node_selector)}"
        return _Obstacle(Kind.NODE_SELECTOR, why, _values(nodes, list(spec.node_selector)))
    wanted = [node for node in selected if _wanted(spec, node)]
    if not (left := [node for node in wanted if node.ref in usable]):
        terms = " or ".join(" and ".join(map(str, term)) for term in spec.affinity)
        keys = [each.key for term in spec.affinity for each in term]
        why = f"{_only(wanted)} matches its node affinity, {terms}"
        return _Obstacle(Kind.NODE_AFFINITY, why, _values(nodes, keys))
    tainted = {node.ref.name: _untolerated(spec, node) for node in left}
    open_ones = [node for node in left if not node.cordoned]
    if any(not tainted[node.ref.name] for node in open_ones):
        return None
    cordoned = [node for node in left if node.cordoned and not tainted[node.ref.name]]
    # The control plane keeps pods off by design, so its taint is the cause only where nothing else is.
    taints = {str(taint) for node in open_ones for taint in tainted[node.ref.name]}
    ordinary = {each for each in taints if not each.startswith("node-role.kubernetes.io/")}
    if cordoned and not ordinary and "unschedulable" in said:
        why = f"the nodes that it could use are cordoned ({_names(cordoned)})"
        return _Obstacle(Kind.CORDON, why, nodes=tuple(node.ref for node in cordoned))
    if not (taints := ordinary or taints):
        return None
    bearers = [node for node in open_ones if taints & {*map(str, tainted[node.ref.name])}]
    # Nothing records when a taint was added, so the node's last change stands in for that.
    recent = tuple(node.ref for node in bearers if node.changed and snapshot.age(node.changed) < _LATELY)
    facts = [f"node {name} has the taint {found[0]}" for name, found in tainted.items() if found][:5]
    return _Obstacle(Kind.TAINT, f"it does not tolerate {some(sorted(taints))} on {_names(bearers)}", facts, recent)


def _reserved(snapshot: Snapshot, node: Node) -> bool:
    """Return whether this is a control-plane node that has been cordoned for some time, as some installers leave it."""
    roles = {key.removeprefix("node-role.kubernetes.io/") for key in node.labels if key.startswith("node-role.")}
    if not node.cordoned or {*roles, node.labels.get("kubernetes.io/role")}.isdisjoint(_CONTROL_PLANE):
        return False
    return all(snapshot.age(each.last) > RECENT for each in snapshot.events(node.ref, "NodeNotSchedulable"))


def _names(nodes: list[Node]) -> str:
    return some([node.ref.name for node in nodes])


def _only(reserved: list[Node]) -> str:
    return f"only the cordoned control plane ({_names(reserved)})" if reserved else "no node"


def _as_said(snapshot: Snapshot, spec: Spec, said: str) -> _Obstacle:
    nodes = snapshot.of(Node)
    found = _failed(_LATE_TESTS, said) or _shortage(spec, nodes, said) or _failed(_EARLY_TESTS, said)
    if not found:
        return _Obstacle(Kind.UNSCHEDULABLE, f"the scheduler says: {said}")
    if found.kind is Kind.NODE_AFFINITY and spec.node_selector and not spec.affinity:
        why = f"no open node has the labels of its node selector, {spell(spec.node_selector)}"
        return _Obstacle(Kind.NODE_SELECTOR, why)
    # The scheduler tests a cordoned node no further, so the pod might have fitted there.
    closed = [node for node in nodes if node.cordoned and not _reserved(snapshot, node)]
    return replace(found, facts=[*found.facts, f"cordoned: {_names(closed)}"]) if closed else found


def _failed(tests: tuple[tuple[str, Kind, str], ...], said: str) -> _Obstacle | None:
    return next((_Obstacle(kind, why) for words, kind, why in tests if re.search(words, said)), None)


def _shortage(spec: Spec, nodes: list[Node], said: str) -> _Obstacle | None:
    if not (short := {name: int(count or 1) for count, name in _SHORT.findall(said)}):
        return None
    # Several can be short. The one that most nodes lack is the obstacle, and of equals, the rarer kind.
    resource = max(short, key=lambda name: (short[name], name not in _CAPACITY))
    if resource == "pods":
        return _Obstacle(Kind.UNSCHEDULABLE, "every node that is left already runs as many pods as it may")
    kind, word = _CAPACITY.get(resource, (Kind.UNSCHEDULABLE, resource))
    asking = [each for each in spec.containers if resource in each.requests]
    facts = [f"container {each.name} requests {each.requests[resource]} of {word}" for each in asking]
    if offered := [node.allocatable[resource] for node in nodes if resource in node.allocatable]:
        facts.append(f"the largest node has {max(offered, key=quantity)} for all of its pods")
    elif nodes:
        facts.append(f"no node offers {resource}")
    return _Obstacle(kind, f"no node has the {word} that it requests", facts)


def _wanted(spec: Spec, node: Node) -> bool:
    labels = node.labels | {"metadata.name": node.ref.name}
    return not spec.affinity or any(all(each.holds(labels) for each in term) for term in spec.affinity)


def _untolerated(spec: Spec, node: Node) -> list[Taint]:
    return [
        taint
        for taint in node.taints
        if taint.effect != "PreferNoSchedule" and taint.key != "node.kubernetes.io/unschedulable"
        if not any(each.covers(taint) for each in spec.tolerations)
    ]


def _values(nodes: list[Node], keys: list[str]) -> list[str]:
    found = {key: sorted({node.labels[key] for node in nodes if key in node.labels}) for key in keys}
    return [f"nodes have {key}: {some(values)}" if values else f"no node has {key}" for key, values in found.items()]
