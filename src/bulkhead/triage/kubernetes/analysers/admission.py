"""Finds what the API server refuses to create: over a quota, without its service account, or against a policy."""

import re
from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches

from bulkhead.common.text.figures import some
from bulkhead.triage.finding import Ref
from bulkhead.triage.kubernetes.analysers.dns import unresolved
from bulkhead.triage.kubernetes.fault import Edit, Fault, Kind, target
from bulkhead.triage.kubernetes.graph import Graph
from bulkhead.triage.kubernetes.model import Job, Object, Other, Quota, Workload
from bulkhead.triage.kubernetes.parse import quantity
from bulkhead.triage.kubernetes.snapshot import Snapshot
from bulkhead.triage.kubernetes.words import tidy

_QUOTA = re.compile(r"(?:exceeded|failed) quota: ([\w.-]+)(?:, requested: |: must specify )([^\s=,]+)")
_ACCOUNT = re.compile(r'serviceaccount "([^"]+)" not found')
# Words in a refusal, and the fields of a pod template that they are about.
_SUBJECTS = (
    (r"PodSecurity|privileged|securityContext|runAs", "securityContext|host(Path|Network|PID|IPC|Port)"),
    (r"usage per|\blimits?\b|\brequests\b", "resources"),
    (r"PriorityClass", "priorityClassName"),
    (r"RuntimeClass", "runtimeClassName"),
    (r"\bimage|\btag\b|registr", "image"),
)
_RESOURCES = {
    "cpu": Kind.CPU_QUOTA,
    "memory": Kind.MEMORY_QUOTA,
    "pods": Kind.POD_QUOTA,
    "services": Kind.SERVICE_QUOTA,
    "storage": Kind.STORAGE_QUOTA,
    "persistentvolumeclaims": Kind.STORAGE_QUOTA,
}


def kind_of(resource: str) -> Kind:
    """Return the kind of fault for a quota's key, such as requests.cpu, services.nodeports or count/pods."""
    words = reversed(re.split("[./]", resource))
    return next((_RESOURCES[word] for word in words if word in _RESOURCES), Kind.OTHER_QUOTA)


def usage(quota: Quota, resource: str) -> str:
    return f"{quota.ref}: {resource} is at {quota.used.get(resource, 0)} of {quota.hard.get(resource)}"


def analyse(snapshot: Snapshot, graph: Graph) -> Iterator[Fault]:
    for owner, said in refusals(snapshot):
        if "failed calling webhook" not in said:
            yield _refused(snapshot, owner, said)
    for quota in snapshot.of(Quota):
        for resource, hard in quota.hard.items():
            if kind_of(resource) is Kind.SERVICE_QUOTA and quantity(quota.used.get(resource, "")) >= quantity(hard):
                yield from _no_room_for_services(snapshot, graph, quota, resource)


def refusals(snapshot: Snapshot) -> Iterator[tuple[Workload | Job, str]]:
    """Yield each maker of pods that lacks some, with the API server's latest reason for refusing them."""
    short: list[Workload | Job] = [
        e for e in snapshot.of(Workload) if e.ref.kind != "Deployment" and e.existing < e.wanted
    ]
    short += (
        each for each in snapshot.of(Job) if not (each.active or each.failed or each.conditions or each.suspended)
    )
    for owner in short:
        # The condition keeps the first refusal, and events have the latest.
        events = snapshot.events(owner.ref, "FailedCreate")
        messages = filter(None, [owner.condition("ReplicaFailure").message, *(each.message for each in events)])
        current = [each for each in messages if _account(owner, each) not in snapshot.objects]
        if current:
            yield owner, current[-1].removeprefix("Error creating: ")


def _account(owner: Object, said: str) -> Ref | None:
    found = _ACCOUNT.search(said)
    return Ref("ServiceAccount", owner.ref.namespace, found[1]) if found else None


def _refused(snapshot: Snapshot, owner: Workload | Job, why: str) -> Fault:
    workload = snapshot.workload_of(owner)
    count = f"{owner.existing} of {owner.wanted} pods" if isinstance(owner, Workload) else "no pod"
    evidence = [f"{owner.ref} has {count}: {why}"]
    since = owner.condition("ReplicaFailure").since or owner.created
    if over := _QUOTA.search(why):
        name, resource = Ref("ResourceQuota", workload.namespace, over[1]), over[2]
        if quota := snapshot.get(Quota, name):
            evidence.append(usage(quota, resource))
        rule = f"has no {resource} left" if "exceeded quota" in why else f"demands that every container sets {resource}"
        cause = f"the quota {rule}, so pods cannot be created"
        return Fault(name, cause, evidence, 0.9, kind=kind_of(resource), affects=(workload,), since=since)
    fault = Fault(
        workload, f"its pods cannot be created: {tidy(why)}", evidence, 0.82, kind=Kind.NOT_ADMITTED, since=since
    )
    fault = replace(fault, owners=frozenset([owner.ref]))
    if account := _account(owner, why):
        return _without_account(snapshot, fault, account)
    # A policy may be newer than the rollout, so the rollout is to blame only if it changed what the refusal is about.
    return replace(fault, bears_on="|".join(field for words, field in _SUBJECTS if re.search(words, why, re.I)) or None)


def _without_account(snapshot: Snapshot, fault: Fault, account: Ref) -> Fault:
    cause = f"its pods cannot be created, because their service account {account.name} does not exist"
    fault = replace(fault, cause=cause, confidence=0.87, kind=Kind.SERVICE_ACCOUNT)
    if not snapshot.lacks(account) or fault.object.kind not in ("Deployment", "StatefulSet", "DaemonSet"):
        return fault
    others = [each.ref.name for each in snapshot.of(Other, account.namespace) if each.ref.kind == account.kind]
    if meant := get_close_matches(account.name, others, 1, 0.85):
        fault = replace(fault, evidence=[*fault.evidence, f"there is a service account named {meant[0]}"])
        edit = Edit(fault.object, "serviceAccount")
        return fault.fixed_by(snapshot, edit, "set", "serviceaccount", target(fault.object), meant[0])
    return fault.fixed_by(snapshot, Edit(account), "create", "serviceaccount", account.name)


def _no_room_for_services(snapshot: Snapshot, graph: Graph, quota: Quota, resource: str) -> Iterator[Fault]:
    """A refused Service leaves no trace in the cluster, so look for one that should be there."""
    namespace = quota.ref.namespace
    if not quantity(quota.hard[resource]) and resource.startswith("services."):
        return  # A quota of zero load balancers or node ports is deliberate.
    workloads = [each for each in snapshot.of(Workload, namespace) if each.ref in snapshot.workloads]
    wanted = {graph.meant(namespace, to.host) for each in workloads for to in graph.addresses[each.ref]}
    wanted |= {graph.meant(namespace, host) for each in workloads for host in unresolved(snapshot, each.ref)}
    missing = sorted(ref.name for ref in wanted if ref and ref.namespace == namespace and snapshot.lacks(ref))
    bare = [
        each.ref
        for each in workloads
        if snapshot.saw("Service", namespace) and not snapshot.services_of(each.ref)
        if any(container.ports for container in each.spec.containers)
    ]
    if not (missing or bare):
        return
    evidence = [usage(quota, resource), *(f"{each} has ports, and no Service" for each in bare[:5])]
    if missing:
        evidence.append(f"Services are called that do not exist: {some(missing)}")
    confidence = 0.88 if any(each.name in missing for each in bare) else 0.58
    cause = f"the quota has no {resource} left, and a Service that is needed does not exist"
    yield Fault(quota.ref, cause, evidence, confidence, kind=Kind.SERVICE_QUOTA, affects=tuple(bare))
