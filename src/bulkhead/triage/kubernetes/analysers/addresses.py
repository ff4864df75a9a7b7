"""Finds an address in a variable that names no Service, the wrong one, or a port that the Service does not have.

Unused variables are common, so an address that names nothing is reported only if the logs complain about it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from bulkhead.common.text.figures import some
from bulkhead.triage.finding import Ref
from bulkhead.triage.kubernetes.fault import Edit, Fault, Kind, target
from bulkhead.triage.kubernetes.graph import Address, Graph
from bulkhead.triage.kubernetes.model import Service, Workload
from bulkhead.triage.kubernetes.snapshot import Snapshot

_CANNOT_CONNECT = re.compile(r"refused|unavailable|timed? ?out|deadline|resolv|no such host|unknownhost|connect", re.I)
# A fix is shown, so it must hold nothing that may be a password or a token.
_PRIVATE = re.compile(r"[@?;#]|\w/[\w-]{16}")
_SQL_PORTS = {1433, 3306, 5432}


def analyse(snapshot: Snapshot, graph: Graph) -> Iterator[Fault]:
    asked: dict[Ref, dict[int, set[Ref]]] = defaultdict(lambda: defaultdict(set))
    for workload, addresses in graph.addresses.items():
        for address in addresses:
            if address.port and (service := graph.service(workload.namespace, address.host)):
                asked[service.ref][address.port].add(workload)
    for workload, addresses in graph.addresses.items():
        for address in addresses:
            if service := graph.service(workload.namespace, address.host):
                found = _port(snapshot, graph, workload, address, service, asked[service.ref])
                found = found or _other_service(snapshot, graph, workload, address, service)
            else:
                found = _no_service(snapshot, graph, workload, address)
            if found:
                misroute = found.kind is Kind.ADDRESS and graph.is_gateway(workload) and not address.port
                yield replace(found, kind=Kind.MISROUTE) if misroute else found


def missing_service(fault: Fault, service: Ref, behind: Ref, caller: Ref) -> Fault:
    """Make this the fault of a Service that does not exist. A quota that refused it would rank above."""
    cause = f"it does not exist, so {behind} has no Service, though {caller} calls it by that name"
    kind, affects = Kind.SERVICE_MISSING, (behind, caller)
    return replace(fault, object=service, cause=cause, kind=kind, affects=affects, symptom=True, suspects=(behind,))


def _complaints(snapshot: Snapshot, graph: Graph, workload: Ref, address: Address) -> tuple[list[str], list[str]]:
    """Return the logged errors that name the host, and those that report any failed connection."""
    own = snapshot.complaints.get(workload, [])[-300:]
    lines = [line.text for line in own] if snapshot.goes_on(workload, own) else []
    # A caller's log often quotes the errors of what it calls, by address.
    above = (line.text for each in graph.callers.get(workload, ()) for line in snapshot.complaints.get(each, ())[-300:])
    lines += (line for line in above if address.port and f":{address.port}" in line)
    if not lines:
        return [], []
    naming = re.compile(rf"(?<![\w.-]){re.escape(address.host)}(?![\w-])")
    return [*filter(naming.search, lines)][-2:], [*filter(_CANNOT_CONNECT.search, lines)][-2:]


def _fault(
    snapshot: Snapshot, graph: Graph, workload: Ref, address: Address, why: str, right: tuple[str, str] | None
) -> Fault:
    naming, failing = _complaints(snapshot, graph, workload, address)
    evidence = [
        f"{address.source}: {address.name or 'the command'} has {address}",
        *(f"log: {line}" for line in naming or failing),
    ]
    down = any(not pod.ready and any(s.restarts for s in pod.states.values()) for pod in snapshot.pods_of(workload))
    if naming:
        confidence = 0.85
    elif failing or down:
        confidence = 0.78
    else:
        confidence = 0.58
    origin = f" (from ConfigMap {address.config_map})" if address.config_map else ""
    setting = f"its variable {address.name}{origin} has" if address.name else "its command calls"
    fault = Fault(workload, f"{setting} {address}, {why}", evidence, confidence, kind=Kind.ADDRESS)
    declared = snapshot.get(Workload, workload)
    if not (naming or failing or down) or workload.kind == "ReplicaSet":
        return fault
    if not (declared and right and address.container and address.name):
        owners = frozenset(map(snapshot.revision_of, snapshot.pods_of(workload)[:50]))
        return replace(fault, owners=owners, bears_on=re.escape(address.name or address.host))
    value = next(each for each in declared.spec.containers if each.name == address.container).env[address.name]
    if value.count(right[0]) != 1 or _PRIVATE.search(value):
        return fault
    setting = f"{address.name}={value.replace(*right)}"
    edit = Edit(workload, f"env.{address.name}")
    return fault.fixed_by(snapshot, edit, "set", "env", target(workload), "-c", address.container, setting)


def _port(
    snapshot: Snapshot, graph: Graph, workload: Ref, address: Address, service: Service, asked: dict[int, set[Ref]]
) -> Fault | None:
    ports = [each.number for each in service.ports]
    if not (address.port and ports) or address.port in ports or service.headless or service.external:
        return None
    has = some([*map(str, ports)])
    if len(asked) == 1 and len(callers := asked[address.port]) > 1:
        cause = f"it has port {has}, while all that call it use {address.port}"
        evidence = [f"{each} calls {address}" for each in sorted(callers)[:5]]
        return Fault(
            service.ref, cause, evidence, 0.75, kind=Kind.SERVICE_PORT, affects=tuple(snapshot.behind(service))
        )
    right = (f":{address.port}", f":{ports[0]}") if len(ports) == 1 else None
    fault = _fault(snapshot, graph, workload, address, f"but {service.ref} has only port {has}", right)
    return replace(fault, kind=Kind.DATABASE_PORT) if _SQL_PORTS.intersection(ports) else fault


def _other_service(snapshot: Snapshot, graph: Graph, workload: Ref, address: Address, service: Service) -> Fault | None:
    named = graph.named(workload.namespace, address.name.upper())
    if len(named) != 1 or named[0].ref.name in service.ref.name or workload in snapshot.behind(named[0]):
        return None
    if set(snapshot.behind(service)) & set(snapshot.behind(named[0])):
        return None
    # It may well be a proxy for that Service, unless something fails.
    if not (snapshot.complaints.get(workload) or graph.is_gateway(workload)):
        return None
    fault = _fault(snapshot, graph, workload, address, f"though it is named after {named[0].ref}", None)
    return replace(fault, confidence=min(fault.confidence, 0.7))


def _no_service(snapshot: Snapshot, graph: Graph, workload: Ref, address: Address) -> Fault | None:
    wanted = graph.meant(workload.namespace, address.host)
    naming, failing = _complaints(snapshot, graph, workload, address)
    named = graph.named(workload.namespace, address.name.upper())
    if address.host in snapshot.workloads[workload].host_aliases or any(workload in snapshot.behind(s) for s in named):
        return None
    if not (wanted and snapshot.lacks(wanted)):
        why = f"which fails, though it is named after {named[0].ref}" if named else ""
        # A name outside the cluster is often meant. A fixed IP address is doubted even where no log names it.
        down = (
            failing
            and address.host.replace(".", "").isdecimal()
            and not any(pod.ready for pod in snapshot.pods_of(workload))
        )
        if not (named and (naming or down)):
            return None
        return replace(_fault(snapshot, graph, workload, address, why, None), symptom=not naming)
    if bare := snapshot.unserved(wanted):
        fault = _fault(snapshot, graph, workload, address, "", None)
        return missing_service(replace(fault, owners=frozenset()), wanted, bare, workload)
    elsewhere = [each.ref for each in graph.namesakes(wanted.name)] if "." not in address.host else []
    if len(elsewhere) == 1 and (naming or failing):
        why = f"and there is no such Service here; there is one in the namespace {elsewhere[0].namespace}"
        return _fault(snapshot, graph, workload, address, why, (wanted.name, f"{wanted.name}.{elsewhere[0].namespace}"))
    meant = named[0] if len(named) == 1 else graph.near(wanted)
    if not (meant or naming):
        return None
    why = f"and there is no such Service{f'; there is {meant.ref.name}' if meant else ''}"
    right = (wanted.name, meant.ref.name) if meant and meant.ref.namespace == wanted.namespace else None
    return _fault(snapshot, graph, workload, address, why, right)
