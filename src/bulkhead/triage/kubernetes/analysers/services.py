"""Finds Services that reach no pod because of their selector, their target port or their protocol."""

import re
from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher

from bulkhead.common.text.figures import some
from bulkhead.triage.finding import Ref
from bulkhead.triage.kubernetes.analysers.listening import listeners
from bulkhead.triage.kubernetes.analysers.probes import warming
from bulkhead.triage.kubernetes.fault import Edit, Fault, Kind, spell, swap, target, until
from bulkhead.triage.kubernetes.graph import Graph
from bulkhead.triage.kubernetes.model import Container, Endpoints, Labels, Pod, Route, Service, ServicePort, Workload
from bulkhead.triage.kubernetes.snapshot import RECENT, Snapshot

# Seconds in which the pods of a new Service may not be ready yet.
_PATIENCE = 60
_SIDE_DOOR = re.compile("metric|prom|health|probe|admin|debug|pprof")
_NO_ANSWER = re.compile(
    r"refused|timed? ?out|deadline|unavailable|unreachable|no route|connect|upstream|no answer", re.I
)
_OVER_TCP = re.compile("http|grpc|tcp|web")


def analyse(snapshot: Snapshot, graph: Graph) -> Iterator[Fault]:
    served = {(each.ref.namespace, each.service) for each in snapshot.of(Endpoints) if each.ready}
    routed = {backend.service for route in snapshot.of(Route) for backend in route.backends}
    for service in snapshot.of(Service):
        namespace = service.ref.namespace
        blamed = {caller: lines[-1].text for caller, lines in graph.failing.get(service.ref, {}).items()}
        if service.external:
            continue
        if service.selector:
            found = _selector(snapshot, service) or _ports(snapshot, graph, service) or _no_endpoints(snapshot, service)
        elif blamed and snapshot.saw("EndpointSlice", namespace) and (namespace, service.ref.name) not in served:
            cause = "it has no endpoints: it has no selector, and nobody has given it addresses"
            found = Fault(service.ref, cause, [], 0.7, kind=Kind.SERVICE_SELECTOR)
        else:
            continue
        # Charts and operators leave Services that nothing stands behind, and that nobody calls.
        wanted = blamed or service.ref in routed or service.ref in graph.askers
        idle = not wanted and snapshot.age(service.changed or service.created) > 4 * RECENT
        if found and not (idle and found.confidence < 0.4):
            evidence = [*found.evidence, *(f"log of {by}: {line}" for by, line in sorted(blamed.items())[:2])]
            confidence = (
                min(max(found.confidence + 0.05, 0.7), 0.85) if blamed and not found.symptom else found.confidence
            )
            affects = found.affects or tuple(snapshot.behind(service))
            yield replace(found, evidence=evidence, confidence=confidence, affects=affects, since=service.changed)


def _selector(snapshot: Snapshot, service: Service) -> Fault | None:
    name, selector = service.ref, service.selector
    chosen, namesake = snapshot.selected(name.namespace, selector), snapshot.namesake(name.namespace, name.name)
    if chosen:
        containers = [container for each in chosen for container in each.spec.containers]
        strangers = sorted({snapshot.workload_of(each) for each in chosen})
        if not namesake or namesake.ref in strangers or any(_serves(containers, port) for port in service.ports):
            return None
        cause = f"its selector {spell(selector)} picks the pods of {strangers[0]}, which do not serve its ports"
        fault = Fault(name, cause, [], 0.6, kind=Kind.SERVICE_SELECTOR)
    elif snapshot.saw("Pod", name.namespace):
        cause = f"it has no endpoints, because its selector {spell(selector)} matches no pod"
        fault = Fault(
            name, cause, [f"no pod or template in {name.namespace} matches"], 0.35, kind=Kind.SERVICE_SELECTOR
        )
    else:
        return None
    if not (meant := _meant(snapshot, service, namesake)):
        return fault
    workload, labels = meant
    fault = replace(
        fault, evidence=[*fault.evidence, f"the pods of {workload} have {spell(labels)}"], affects=(workload,)
    )
    # A label that its pods get one by one, such as a leader's role, must stay. An operator would put its own back.
    if service.owner or (workload.kind == "StatefulSet" and selector.keys() - labels.keys()):
        return replace(fault, confidence=0.7)
    slices = ("get", "endpointslices", "-l", f"kubernetes.io/service-name={name.name}")
    ready = snapshot.kubectl(name.namespace, *slices, "-o", "jsonpath={.items[*].endpoints[*].conditions.ready}")
    return replace(
        fault,
        confidence=0.8,
        fix=snapshot.kubectl(name.namespace, *swap(name, "/spec/selector", selector, labels)),
        check=until(ready, "true", f"{name} has ready endpoints"),
        edit=Edit(name),
    )


def _meant(snapshot: Snapshot, service: Service, namesake: Workload | None) -> tuple[Ref, Labels] | None:
    """Return the workload that the Service was probably meant to select.

    That is the one with the Service's name, or the only one whose labels differ from the selector by a typo.
    """
    selector, found = service.selector, {}
    if namesake and namesake.selector and snapshot.pods_of(namesake.ref):
        return namesake.ref, namesake.selector
    for pod in snapshot.of(Pod, service.ref.namespace)[:2000]:
        wrong = [key for key, value in selector.items() if pod.labels.get(key) != value]
        if pod.live and pod.ready and len(wrong) == 1 and (has := pod.labels.get(wrong[0])):
            alike = SequenceMatcher(None, selector[wrong[0]], has)
            # A label that differs in a number means another replica or release, and is no typo.
            sibling = re.sub(r"\d+", "0", has) == re.sub(r"\d+", "0", selector[wrong[0]])
            if service.ref.name == has or (not sibling and alike.quick_ratio() >= 0.85 and alike.ratio() >= 0.85):
                found[snapshot.workload_of(pod)] = {key: pod.labels[key] for key in selector}
    return next(iter(found.items())) if len(found) == 1 else None


def _serves(containers: list[Container], port: ServicePort) -> bool:
    """Return whether a container seems to listen on the target port.

    Declaring `containerPort` is optional, so a probe, an argument or a variable with that number counts too.
    """
    if any(each.port(port.target) for each in containers):
        return True
    if isinstance(port.target, str):
        return False
    return not any(each.ports for each in containers) or any(
        any(probe.port == port.target for probe in each.probes.values())
        or re.search(rf"(?<![a-z.]:)\b{port.target}\b", " ".join((each.command, *each.env.values())))
        for each in containers
    )


def _ports(snapshot: Snapshot, graph: Graph, service: Service) -> Fault | None:
    chosen = {each.owner or each.ref: each for each in snapshot.selected(service.ref.namespace, service.selector)}
    containers = [container for each in chosen.values() for container in each.spec.containers if not container.init]
    own = [each for each in containers if each.name not in ("istio-proxy", "linkerd-proxy")]
    declared = sorted({(port.number, port.protocol) for each in own for port in each.ports})
    offered = f"its pods declare {some([f'{number}/{protocol}' for number, protocol in declared]) or 'no ports'}"
    served = [_serves(own, port) or any(each.port(port.target) for each in containers) for port in service.ports]
    # A declared port is only informational, while a probe shows that something listens there over TCP.
    probed = {found.number for c in own for probe in c.probes.values() if (found := c.port(probe.port))}
    main = {each.number for c in own for each in c.ports if not _SIDE_DOOR.search(each.name)}
    # A caller that gets an answer, even an error, has got through.
    lines = (its[-1].text for its in graph.failing.get(service.ref, {}).values())
    is_harmed = any(_NO_ANSWER.search(line) for line in lines)
    pods = (each for each in chosen.values() if isinstance(each, Pod))
    heard = {each.port for pod in pods for container in own for each in listeners(snapshot, pod, container)}
    for index, port in enumerate(service.ports if containers else ()):
        there = [each for c in containers for each in c.ports if port.target in (each.number, each.name)]
        paired = any(other.target == port.target and other.protocol != port.protocol for other in service.ports)
        if there and not paired and all(each.protocol != port.protocol for each in there):
            cause = f"its port {port.number} forwards {port.protocol}, while its pods listen for {there[0].protocol}"
            fault = Fault(service.ref, cause, [offered], 0.8, kind=Kind.SERVICE_PROTOCOL)
            # TCP is the default, so a port that is declared as TCP may just have left the protocol out.
            if there[0].protocol == "TCP" and not (is_harmed or _OVER_TCP.search(port.name)):
                return replace(fault, confidence=0.58 if there[0].number in probed else 0.55)
            return _changed(snapshot, fault, index, "protocol", port.protocol, there[0].protocol)
        # Where another port works, one that is not declared is usually secondary, such as for metrics.
        if not (any(served) or service.headless or port.target in heard) and (main or isinstance(port.target, str)):
            cause = f"its port {port.number} forwards to {port.target}, which none of its pods declares"
            fault = Fault(service.ref, cause, [offered], 0.8, kind=Kind.SERVICE_PORT)
            # A name that no pod declares leads nowhere. A number may well be served, since declaring it is optional.
            if isinstance(port.target, int) and not is_harmed:
                return replace(fault, confidence=_without_harm(snapshot, graph, service, own, port.number in main))
            is_known = bool(main & {*probed, *heard, port.number}) or isinstance(port.target, str)
            if is_known and len(declared) == len(service.ports) == len(main) == 1:
                return _changed(snapshot, fault, index, "targetPort", port.target, declared[0][0])
            return fault
    return None


def _without_harm(
    snapshot: Snapshot, graph: Graph, service: Service, containers: list[Container], was_meant: bool
) -> float:
    """Return the confidence that an undeclared target port is wrong, when no caller is seen to fail on it.

    `was_meant` says that the pods declare the Service's own port, which is then probably the one that was meant.
    """
    if not all(each.ports for each in containers):
        return 0.3  # The container that declares no port, such as a login proxy, probably has this one.
    was_edited = any(
        "spec.ports.targetPort" in each.fields and snapshot.age(each.when) < 4 * RECENT for each in service.writes
    )
    callers = (caller for each in snapshot.behind(service) for caller in graph.callers.get(each, ()))
    return 0.72 if was_meant or was_edited or any(map(snapshot.complaints.get, callers)) else 0.58


def _changed(snapshot: Snapshot, fault: Fault, index: int, field: str, old: object, new: object) -> Fault:
    name, shown = fault.object, "port" if field == "targetPort" else field
    slices = ("get", "endpointslices", "-l", f"kubernetes.io/service-name={name.name}")
    ports = snapshot.kubectl(name.namespace, *slices, "-o", f"jsonpath={{.items[*].ports[*].{shown}}}")
    fix = snapshot.kubectl(name.namespace, *swap(name, f"/spec/ports/{index}/{field}", old, new))
    check = until(ports, rf"\b{new}\b", f"the endpoints of {target(name)} have {new}")
    return replace(fault, fix=fix, check=check, edit=Edit(name))


def _no_endpoints(snapshot: Snapshot, service: Service) -> Fault | None:
    """Report a Service with no ready pod. This is a symptom: whatever is wrong with the pods has its own finding."""
    pods = [each for each in snapshot.selected(service.ref.namespace, service.selector) if isinstance(each, Pod)]
    if not pods or service.publishes_unready or any(pod.ready for pod in pods):
        return None
    starting = all(
        not any(s.restarts or s.waiting not in ("", "ContainerCreating") for s in p.states.values()) for p in pods
    )
    if starting and all(pod.created and snapshot.age(pod.created) < _PATIENCE for pod in pods):
        return None
    if all(any(warming(snapshot, pod, *each) for each in snapshot.containers(pod)) for pod in pods):
        return None
    cause = f"it has no endpoints, because no pod of {snapshot.workload_of(pods[0])} is ready"
    evidence = [f"its selector {spell(service.selector)} matches {len(pods)} pods, none Ready"]
    return Fault(service.ref, cause, evidence, 0.4, kind=Kind.NO_ENDPOINTS, symptom=True)
