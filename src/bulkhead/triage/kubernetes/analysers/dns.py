"""Finds names that do not resolve: in one workload, for one Service, or everywhere."""

import re
from collections import defaultdict
from collections.abc import Iterator

from bulkhead.common.text.figures import some
from bulkhead.triage.finding import Ref
from bulkhead.triage.kubernetes.analysers.addresses import missing_service
from bulkhead.triage.kubernetes.fault import Fault, Kind
from bulkhead.triage.kubernetes.graph import Graph
from bulkhead.triage.kubernetes.model import Service, Spec
from bulkhead.triage.kubernetes.snapshot import Snapshot

_HOST = r"['\"]?([a-z][\w.-]*\w)"
_UNRESOLVED = re.compile(
    rf"UnknownHostException: (?:[Ff]ailed to resolve )?{_HOST}"
    rf"|lookup {_HOST}(?: on \S+)?: (?:no such|server mis|.*timeout)"
    rf"|(?:ENOTFOUND|EAI_AGAIN) {_HOST}"
    rf"|(?:[Uu]nable to|[Ff]ailed to|not) (?:resolve|translate)(?: host(?: name)?:?)? (?!placeholder){_HOST}"
    rf"|bad address {_HOST}|can't (?:find|resolve) {_HOST}"
    rf"|https?://{_HOST}.{{0,200}}(?:failure in name resolution|Name or service not known|Name does not resolve)"
    rf"|DNS resolution failed for {_HOST}|host not found in upstream {_HOST}|Unknown (?:MySQL )?server host {_HOST}"
    rf"|(?:host=|server on ){_HOST}.{{0,200}}(?:name resolution|not known|does not resolve)"
)
# What a client says of a name that its service registry does not have.
_UNREGISTERED = re.compile(rf"(?:No servers available for service:|[Uu]nable to find instance for) {_HOST}")
_DISCONNECTED = re.compile(r"connect|unavailable|resol[uv]", re.I)


def unresolved(snapshot: Snapshot, workload: Ref, words: re.Pattern[str] = _UNRESOLVED) -> dict[str, str]:
    """Return each host that the workload's logs say it cannot resolve, with a line that says so."""
    lines = (line.text for line in snapshot.complaints.get(workload, ()))
    return {found[found.lastindex or 0].lower(): line for line in lines if (found := words.search(line))}


def analyse(snapshot: Snapshot, graph: Graph) -> Iterator[Fault]:
    unwell = {snapshot.workload_of(pod) for pod in snapshot.unwell if not pod.ready}
    # The cluster's resolvers, the first being the address of NodeLocal DNSCache.
    usual = {"169.254.20.10", *(each.address for each in snapshot.of(Service, "kube-system"))}
    failing: dict[Ref, dict[Ref, str]] = defaultdict(dict)
    for workload, spec in snapshot.workloads.items():
        names = unresolved(snapshot, workload)
        services = {host: service for host in names if (service := graph.service(workload.namespace, host))}
        lines = [f"log: {line}" for line in names.values()][:3]
        own = own_settings(graph, workload, spec)
        calls_inside = any(graph.service(workload.namespace, each.host) for each in graph.addresses[workload])
        calls_inside = calls_inside or any(graph.meant(workload.namespace, host) for host in names)
        cut_off = sum(bool(_DISCONNECTED.search(line.text)) for line in snapshot.complaints.get(workload, ())) > 2
        suspect = calls_inside and (workload in unwell or cut_off) and usual.isdisjoint(spec.nameservers[:1])
        if own and (services or suspect):
            cause = f"it cannot resolve the cluster's names, because {own}"
            yield Fault(workload, cause, [own, *lines], 0.88 if services else 0.7, kind=Kind.DNS)
            continue
        for host, service in services.items():
            if _has_records(snapshot, service) and _lasting(snapshot, workload, names[host], service):
                failing[service.ref][workload] = names[host]
        yield from _unknown_names(snapshot, graph, workload, names.keys() - services.keys(), names)
    yield from _spread(snapshot, graph, failing)


def own_settings(graph: Graph, workload: Ref, spec: Spec) -> str | None:
    """Say how the workload's own settings keep it from the cluster's DNS, if they do."""
    if spec.dns_policy in ("None", "Default"):
        servers = f", with {some(spec.nameservers)}" if spec.nameservers else ""
        return f"its dnsPolicy in effect is {spec.dns_policy}{servers}"
    pinned = [f"{host} to {to}" for host, to in spec.host_aliases.items() if graph.service(workload.namespace, host)]
    return f"its hostAliases pin {some(pinned)}" if pinned else None


def _has_records(snapshot: Snapshot, service: Service) -> bool:
    """Return whether the Service should resolve. A headless one has no records for pods that are not ready."""
    if service.external:
        return False  # It has whatever records the name that it stands for has.
    return not service.headless or all(pod.ready for each in snapshot.behind(service) for pod in snapshot.pods_of(each))


def _lasting(snapshot: Snapshot, workload: Ref, text: str, service: Service) -> bool:
    """Return whether a failure to resolve persists.

    A client that started before the Service existed caches the failure for a while, and that does not count.
    """
    ages = [snapshot.age(line.when) for line in snapshot.complaints[workload] if line.text == text]
    age, down = min(ages), not any(pod.ready for pod in snapshot.pods_of(workload))
    return (down or age < 90 or len(ages) > 2) and (not service.created or snapshot.age(service.created) - age > 90)


def _unknown_names(
    snapshot: Snapshot, graph: Graph, workload: Ref, hosts: set[str], said: dict[str, str]
) -> Iterator[Fault]:
    """Report unresolved names that match no Service, and appear in no variable that triage can read."""
    unregistered = unresolved(snapshot, workload, _UNREGISTERED)
    said = said | unregistered
    # A caller's log often quotes the errors of what it calls.
    asking = (workload, *graph.callees.get(workload, ()))
    known = {each.host for ref in asking for each in graph.addresses.get(ref, ())}
    for host in sorted({*hosts, *unregistered} - known):
        if (wanted := graph.meant(workload.namespace, host)) and snapshot.lacks(wanted):
            if bare := snapshot.unserved(wanted):
                yield missing_service(
                    Fault(workload, "", [f"log: {said[host]}"], 0.82, kind=Kind.DNS), wanted, bare, workload
                )
                continue
            near, gateway = graph.near(wanted), graph.is_gateway(workload)
            cause = f"it calls {host}, and there is no such Service{f'; there is {near.ref.name}' if near else ''}"
            if gateway:
                kind = Kind.MISROUTE
            elif host in unregistered:
                kind = Kind.ADDRESS
            else:
                kind = Kind.DNS
            ready = all(pod.ready for pod in snapshot.pods_of(workload))
            confidence = 0.75 if near or gateway or not ready else 0.55
            affects = tuple(snapshot.behind(near)) if near and gateway else ()
            yield Fault(workload, cause, [f"log: {said[host]}"], confidence, kind=kind, affects=affects)


def _sole_caller(snapshot: Snapshot, graph: Graph, client: Ref, name: Ref) -> bool:
    """Return whether the client has a ready pod, and is the only workload whose settings name this Service."""
    ready = any(pod.ready for pod in snapshot.pods_of(client))
    return ready and graph.askers.get(name) == {client}


def _spread(snapshot: Snapshot, graph: Graph, failing: dict[Ref, dict[Ref, str]]) -> Iterator[Fault]:
    """Explain failures to resolve Services that exist, by what those failures have in common."""
    clients = sorted({client for by in failing.values() for client in by})
    evidence = [f"log of {client}: {line}" for by in failing.values() for client, line in by.items()][:5]
    names = some(sorted(each.name for each in failing))
    resolvers = tuple(ref for ref, spec in snapshot.workloads.items() if spec.labels.get("k8s-app") == "kube-dns")
    if len(clients) > 1 and len(failing) > 1:
        resolver = resolvers[0] if resolvers else Ref("Service", "kube-system", "kube-dns")
        cause = f"the cluster's DNS fails: {len(clients)} workloads cannot resolve {names}"
        yield Fault(resolver, cause, evidence, 0.75, kind=Kind.DNS, affects=tuple(clients))
    elif len(failing) > 1 or (len(clients) == 1 and not _sole_caller(snapshot, graph, clients[0], *failing)):
        cause = f"it cannot resolve {names}, though the cluster has that name and no other workload complains"
        yield Fault(clients[0], cause, evidence, 0.75, kind=Kind.DNS, symptom=True, suspects=resolvers)
    elif failing and (service := snapshot.get(Service, next(iter(failing)))):
        cause = f"its name does not resolve for {some([each.name for each in clients])}"
        yield Fault(
            service.ref,
            cause,
            evidence,
            0.75,
            kind=Kind.DNS,
            affects=(*snapshot.behind(service), *clients),
            symptom=len(clients) == 1,
            suspects=tuple(clients[:1]) if len(clients) == 1 else (),
        )
