"""Finds autoscalers that cannot scale, disruption budgets that block a drain, and deletions that do not finish."""

from collections import defaultdict
from collections.abc import Iterator

from bulkhead.common.text.figures import roughly, some
from bulkhead.triage.finding import Ref
from bulkhead.triage.kubernetes.fault import Fault, Kind
from bulkhead.triage.kubernetes.graph import Graph
from bulkhead.triage.kubernetes.kinds import LISTS
from bulkhead.triage.kubernetes.model import Autoscaler, Budget, Node, Object, Pod
from bulkhead.triage.kubernetes.snapshot import RECENT, Snapshot
from bulkhead.triage.kubernetes.words import tidy

# The seconds that a deletion may run over before it is a lead, and before it is a fault.
_SLOW, _STUCK = 15, 45
_IN_A_CLOUD = ("Node", "Service", "Ingress", "PersistentVolume")
_METRICS = Ref("APIService", "", "v1beta1.metrics.k8s.io")


def analyse(snapshot: Snapshot, graph: Graph) -> Iterator[Fault]:
    for autoscaler in snapshot.of(Autoscaler):
        yield from _autoscaler(snapshot, autoscaler)
    cordoned = {node.ref.name for node in snapshot.of(Node) if node.cordoned}
    for budget in snapshot.of(Budget):
        if budget.expected and not budget.allowed:
            yield from _budget(snapshot, budget, cordoned)
    yield from _deletions(snapshot)


def _autoscaler(snapshot: Snapshot, autoscaler: Autoscaler) -> Iterator[Fault]:
    ref, scaled = autoscaler.ref, autoscaler.target
    warnings = [each for each in snapshot.events(ref) if snapshot.age(each.last) < RECENT]
    for name in ("AbleToScale", "ScalingActive"):
        found = autoscaler.condition(name)
        if found.status != "False" or found.reason == "ScalingDisabled" or found.reason.startswith("Backoff"):
            continue
        said = found.message or next((each.message for each in warnings if each.reason == found.reason), found.reason)
        why = tidy(said.removeprefix("the HPA was unable to compute the replica count: "))
        if snapshot.lacks(scaled) or (name == "AbleToScale" and "not found" in said):
            why = "that does not exist"
        elif "could not find the requested resource (get pods.metrics" in said:
            why = "it gets no metrics, since the cluster serves no metrics API (metrics.k8s.io)"
        # New pods have no metrics for their first minute or two.
        is_passing = (
            snapshot.age(found.since) < 180 and found.since and ("did not receive" in said or "no metrics ret" in said)
        )
        evidence = [f"{name} is False: {found.reason}: {said}", *map(str, warnings[-1:])]
        yield Fault(
            ref,
            f"it cannot scale {scaled}: {why}",
            evidence,
            0.4 if is_passing else 0.78,
            kind=Kind.AUTOSCALER,
            symptom=name == "ScalingActive" and "missing request" not in said,
            suspects=(_METRICS, *([scaled] if "unready" in said or "no metrics ret" in said else ())),
            concerns=(scaled,),
            since=found.since,
        )
        return
    if (limited := autoscaler.condition("ScalingLimited")).status == "True" and limited.reason == "TooManyReplicas":
        cause = f"it holds {scaled} at its maximum of {autoscaler.most} replicas, although the load asks for more"
        evidence = [f"ScalingLimited is True: {limited.message}"]
        yield Fault(ref, cause, evidence, 0.6, kind=Kind.AUTOSCALER, concerns=(scaled,), since=limited.since)


def _budget(snapshot: Snapshot, budget: Budget, cordoned: set[str]) -> Iterator[Fault]:
    is_new = snapshot.age(budget.changed or budget.created) < 4 * RECENT
    if not (cordoned or is_new):
        return
    pods = [each for each in snapshot.matching(budget.ref.namespace, budget.selector) if isinstance(each, Pod)]
    workloads = tuple(sorted({snapshot.workload_of(pod) for pod in pods}))
    nodes = sorted({pod.node for pod in pods} & cordoned)
    by_design = budget.healthy >= budget.expected
    cause = f"it allows no disruption ({budget.rule}, with {budget.healthy} of {budget.expected} pods healthy)"
    evidence = [f"it covers {some([str(each) for each in workloads])}"]
    if nodes:
        cause += f", which blocks the eviction of its pods from the cordoned node {some(nodes)}"
        concerns = (*workloads, *(Ref("Node", "", each) for each in nodes))
        # In an ordinary drain, a budget is used up for as long as the last evicted pod takes to come back.
        confidence = 0.82 if by_design else 0.5
        yield Fault(budget.ref, cause, evidence, confidence, kind=Kind.DISRUPTION_BUDGET, concerns=concerns)
    elif by_design and is_new:
        cause += ", so it would block an eviction or a drain"
        yield Fault(budget.ref, cause, evidence, 0.35, kind=Kind.DISRUPTION_BUDGET, concerns=workloads)


def _deletions(snapshot: Snapshot) -> Iterator[Fault]:
    held = sorted(
        (e for e in snapshot.objects.values() if e.deleted and snapshot.age(e.deleted) > _SLOW), key=lambda e: e.ref
    )
    inside: dict[str, list[Object]] = defaultdict(list)
    for item in held:
        inside[item.ref.namespace].append(item)
    for item in held:
        age = snapshot.age(item.deleted)
        evidence, suspects = [f"it should have been gone at {item.deleted:%Y-%m-%d %H:%M:%S} UTC"], list[Ref]()
        confidence = 0.82 if age > _STUCK else 0.5
        if item.ref.kind == "Namespace":
            told = [each.message for each in item.conditions.values() if each.status == "True"]
            why, suspects = tidy(told[-1]) if told else "it is not empty yet", [e.ref for e in inside[item.ref.name]]
            evidence += told
            # An ordinary namespace takes a while to empty.
            confidence = confidence if suspects or age > RECENT / 3 else 0.5
        elif users := _users(snapshot, item):
            why = f"the finalizer {some(list(item.finalizers))} holds it while pod {some(users)} still uses it"
        elif item.finalizers:
            why = f"the finalizer {some(list(item.finalizers))} holds it"
            # A cloud takes minutes to remove a machine, a disk, a load balancer or what a custom resource stands for.
            is_slow = (
                item.ref.kind in _IN_A_CLOUD or item.ref.kind not in LISTS or "foregroundDeletion" in item.finalizers
            )
            confidence = 0.5 if is_slow and age < RECENT else confidence
        elif isinstance(item, Pod):
            why, suspects = f"node {item.node} has not confirmed that it has stopped", [Ref("Node", "", item.node)]
            confidence = 0.7 if age > 2 * _STUCK else 0.4
        else:
            continue
        owner = (snapshot.workload_of(item),) if isinstance(item, Pod) and item.owner else ()
        # A StatefulSet cannot replace a pod until the name is free.
        affects = tuple(each for each in owner if each.kind == "StatefulSet")
        cause = f"it has been stuck terminating for {roughly(age)}: {why}"
        yield Fault(
            item.ref,
            cause,
            evidence,
            confidence,
            kind=Kind.FINALIZER,
            affects=affects,
            concerns=owner,
            symptom=bool(suspects),
            suspects=tuple(suspects),
            since=item.deleted,
        )


def _users(snapshot: Snapshot, claim: Object) -> list[str]:
    if claim.ref.kind != "PersistentVolumeClaim":
        return []
    return [pod.ref.name for pod in snapshot.of(Pod, claim.ref.namespace) if claim.ref.name in pod.spec.claims]
