"""Finds NetworkPolicies that do not admit a call which a workload makes."""

import re
from collections.abc import Iterator

from bulkhead.common.text.figures import some
from bulkhead.triage.finding import Ref
from bulkhead.triage.kubernetes.fault import Fault, Kind
from bulkhead.triage.kubernetes.graph import Graph
from bulkhead.triage.kubernetes.model import Labels, NetworkPolicy, Peer, PolicyRule, Port, Service, Spec
from bulkhead.triage.kubernetes.snapshot import RECENT, Snapshot

# A call that a policy stops gets no answer. An answer with a status shows that it got through.
_UNANSWERED = re.compile(
    r"timed? ?out|deadline|refused|unreachable|no route|connect|unavailable|no (answer|response)", re.I
)
_ANSWERED = re.compile(r"HTTP/[\d.]+ \d{3}|HTTP Error \d{3}|status(?: code)?[ =:]+[45]\d\d")
_UNRESOLVED = re.compile(r"bad address|resol[uv]|lookup|no such host|UnknownHost|EAI_AGAIN|not known|no servers", re.I)


def analyse(snapshot: Snapshot, graph: Graph) -> Iterator[Fault]:
    if not snapshot.of(NetworkPolicy):
        return
    for caller in sorted(snapshot.complaints.keys() & snapshot.workloads.keys()):
        yield from _dns(snapshot, caller)
    explained = set()
    for service in snapshot.of(Service):
        for caller in sorted({*graph.askers.get(service.ref, ()), *graph.failing.get(service.ref, ())}):
            for fault in _call(snapshot, graph, caller, service):
                explained.add(fault.object)
                yield fault
    for policy in snapshot.of(NetworkPolicy):
        if policy.ref not in explained and _is_new(snapshot, policy):
            yield from _shut_off(snapshot, policy)


def _is_new(snapshot: Snapshot, policy: NetworkPolicy) -> bool:
    return snapshot.age(policy.changed or policy.created) < 4 * RECENT


def _selecting(snapshot: Snapshot, workload: Ref, direction: str) -> list[NetworkPolicy]:
    return [each for each in snapshot.policies_of(workload) if direction in each.rules]


def _admits_peer(snapshot: Snapshot, policy: NetworkPolicy, peer: Peer, other: Ref, labels: Labels) -> bool:
    """Where that cannot be told, as for a range of addresses, the peer counts as admitted."""
    if peer.by_address:
        return True
    if peer.namespaces is None:
        in_reach = other.namespace == policy.ref.namespace
    else:
        namespace = snapshot.objects.get(Ref("Namespace", "", other.namespace))
        known = {"kubernetes.io/metadata.name": other.namespace} | (namespace.labels if namespace else {})
        in_reach = all(each.holds(known) for each in peer.namespaces if namespace or each.key in known)
    return in_reach and all(each.holds(labels) for each in peer.pods)


def _admits_port(rule: PolicyRule, port: Port) -> bool:
    for each in rule.ports:
        in_range = isinstance(each.first, int) and each.first <= port.number <= (each.last or each.first)
        if each.protocol == port.protocol and (in_range or each.first in (None, port.name)):
            return True
    return not rule.ports


def _blocking(snapshot: Snapshot, own: Ref, direction: str, other: Ref, port: Port) -> tuple[NetworkPolicy, str] | None:
    """Return the policy that comes nearest to admitting the call, and what it lacks, unless some policy admits it."""
    nearest = []
    for policy in _selecting(snapshot, own, direction):
        lacks, rank = f"it has no {direction.lower()} rule", 0
        for rule in policy.rules[direction]:
            labels = snapshot.workloads[other].labels
            peer_fits = not rule.peers or any(
                _admits_peer(snapshot, policy, each, other, labels) for each in rule.peers
            )
            if peer_fits and _admits_port(rule, port):
                return None
            if peer_fits and not all(each.first == 53 for each in rule.ports):
                lacks, rank = f"it allows only port {some([str(each.first) for each in rule.ports])}", 3
            elif rank < 3:
                lacks, rank = f"no rule matches the labels of {other.name}", max(rank, 1 + _admits_port(rule, port))
        nearest.append((rank, -snapshot.age(policy.changed or policy.created), policy, lacks))
    return max(nearest, key=lambda each: each[:2])[2:] if nearest else None


def _targets(service: Service, spec: Spec) -> list[Port]:
    found = []
    for each in service.ports:
        declared = next((port for container in spec.containers if (port := container.port(each.target))), None)
        if declared or isinstance(each.target, int):
            found.append(declared or Port("", int(each.target), each.protocol))
    return found


def _call(snapshot: Snapshot, graph: Graph, caller: Ref, service: Service) -> Iterator[Fault]:
    callees = [each for each in snapshot.behind(service) if each in snapshot.workloads and each != caller]
    if not (callees and snapshot.pods_of(caller)) or caller not in snapshot.workloads:
        return
    callee, lines = callees[0], graph.failing.get(service.ref, {}).get(caller, [])
    if lines and _ANSWERED.search(lines[-1].text):
        return
    ports = _targets(service, snapshot.workloads[callee])
    for own, direction, other in ((callee, "Ingress", caller), (caller, "Egress", callee)):
        verdicts = [_blocking(snapshot, own, direction, other, port) for port in ports]
        if not (verdicts and all(verdicts) and verdicts[0]):
            continue
        policy, lacks = verdicts[0]
        harmed = [line for line in lines if _UNANSWERED.search(line.text)]
        if not (harmed or _is_new(snapshot, policy)):
            continue  # Many a variable is unused, and many a cluster enforces no policy.
        verb = "blocks" if harmed else "does not allow"
        traffic = f"{direction.lower()} traffic from {caller.name} to {callee.name} on port {ports[0].number}"
        cause = f"it {verb} {traffic}: {lacks}"
        evidence = [f"it selects the pods of {own}", f"{caller} calls {service.ref}"]
        evidence += (f"log of {caller}: {line.text}" for line in harmed[-1:])
        since, confidence = harmed[0].when if harmed else None, 0.85 if harmed else 0.55
        affects = (caller, service.ref) if harmed else ()
        yield Fault(
            policy.ref,
            cause,
            evidence,
            confidence,
            kind=Kind.NETWORK_POLICY,
            affects=affects,
            concerns=(caller, callee),
            since=since,
        )


def _may_be_dns(error: str) -> bool:
    """A call that was answered or refused had found its host."""
    has_arrived = _ANSWERED.search(error) or "refused" in error.lower()
    return bool(_UNRESOLVED.search(error) or (_UNANSWERED.search(error) and not has_arrived))


def _dns(snapshot: Snapshot, caller: Ref) -> Iterator[Fault]:
    policies = _selecting(snapshot, caller, "Egress")
    rules = [(policy, rule) for policy in policies for rule in policy.rules["Egress"]]
    for policy, rule in rules:
        stays_home = rule.peers and all(each.namespaces is None and not each.by_address for each in rule.peers)
        if _admits_port(rule, Port("dns", 53, "UDP")) and (not stays_home or policy.ref.namespace == "kube-system"):
            return
    errors = [each for each in snapshot.complaints[caller] if _may_be_dns(each.text)]
    if policies and snapshot.goes_on(caller, errors):
        policy = min(policies, key=lambda each: snapshot.age(each.changed or each.created))
        cause = f"it blocks the egress traffic of {caller.name} to DNS: no rule allows UDP port 53, so no name resolves"
        evidence = [f"it selects the pods of {caller}", f"log of {caller}: {errors[-1].text}"]
        confidence = 0.89 if _UNRESOLVED.search(errors[-1].text) else 0.86
        yield Fault(
            policy.ref, cause, evidence, confidence, kind=Kind.NETWORK_POLICY, affects=(caller,), since=errors[0].when
        )


def _shut_off(snapshot: Snapshot, policy: NetworkPolicy) -> Iterator[Fault]:
    """A new policy that leaves a Service with no way in is a lead, even if no caller is known."""
    if policy.rules.get("Ingress") != []:
        return
    selected = {snapshot.workload_of(each) for each in snapshot.matching(policy.ref.namespace, policy.selector)}
    shut = [
        workload
        for workload in sorted(selected)
        if snapshot.services_of(workload) and not any(e.rules.get("Ingress") for e in snapshot.policies_of(workload))
    ]
    if shut:
        cause = (
            f"it denies all ingress traffic to {some([each.name for each in shut])}, though no caller is seen to fail"
        )
        yield Fault(
            policy.ref,
            cause,
            ["no policy has an ingress rule for these pods"],
            0.35,
            kind=Kind.NETWORK_POLICY,
            concerns=tuple(shut),
        )
