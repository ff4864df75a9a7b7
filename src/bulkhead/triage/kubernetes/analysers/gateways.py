"""Finds routes that lead to no Service or the wrong one: in an Ingress, an HTTPRoute, or a gateway's settings.

The finding is on the gateway, since that is what must change. It affects the workloads that the route should reach.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from bulkhead.common.text.figures import some
from bulkhead.triage.finding import Ref
from bulkhead.triage.kubernetes.fault import Fault, Kind
from bulkhead.triage.kubernetes.graph import Address, Graph
from bulkhead.triage.kubernetes.model import Pod, Route, Service
from bulkhead.triage.kubernetes.snapshot import RECENT, Snapshot

# A line of an access log, in the common format. Beyond three segments, a path is mostly identifiers.
_REQUEST = re.compile(r'"[A-Z]+ ((?:/[^/\s?"]*+){1,3}+)\S*+ HTTP/[\d.]+" (\d{3}) ')
# What a gateway answers when it has no route, or the route has no server.
_UNROUTED = {404, 503}
# What a server answers to a request that was meant for another.
_FOREIGN = {401, 403, 404, 405}
_FEWEST = 3

# By the workload that logged them and by path: how often each status was the answer.
Answers = dict[tuple[Ref, str], Counter[int]]


def analyse(snapshot: Snapshot, graph: Graph) -> Iterator[Fault]:
    for route in snapshot.of(Route):
        yield from _backends(snapshot, graph, route)
    gateways = [each for each in snapshot.workloads if graph.is_gateway(each)]
    answers = _answers(snapshot) if gateways else {}
    for gateway, routes in graph.routes.items():
        kept = [
            graph.service(gateway.namespace, each.host) in named
            for each in routes
            if (named := _named(graph, gateway.namespace, each.name))
        ]
        # Whether this gateway's paths are, as a rule, named after the Services that they lead to.
        orderly = sum(kept) >= max(_FEWEST, 0.75 * len(kept))
        yield from filter(None, (_route(snapshot, graph, gateway, each, answers, orderly) for each in routes))
    served = {path.rpartition("/")[0] for (_, path), statuses in answers.items() if 200 in statuses}
    for (logger, path), statuses in answers.items():
        near = [each for each in gateways if each in graph.callees.get(logger, ())]
        if not near and logger in gateways:
            near = [logger]
        if near and statuses.total() >= _FEWEST and statuses.keys() <= _UNROUTED:
            yield from _lost(snapshot, graph, near[0], path, statuses, served)


def _backends(snapshot: Snapshot, graph: Graph, route: Route) -> Iterator[Fault]:
    for backend in route.backends:
        service = snapshot.get(Service, backend.service)
        near = None if service else graph.near(backend.service)
        if snapshot.lacks(backend.service):
            why = f"which does not exist{f'; there is {near.ref.name}' if near else ''}"
        elif service and service.ports and backend.port:
            if any(backend.port in (each.number, each.name) for each in service.ports):
                continue
            why = f"on port {backend.port}, but that has only {some([str(each.number) for each in service.ports])}"
        else:
            continue
        cause, evidence = f"it routes {backend.path} to {backend.service}, {why}", [f"{route.ref}: {backend.path}"]
        affects = _behind(snapshot, [each for each in (service, near) if each])
        yield Fault(route.ref, cause, evidence, 0.78, kind=Kind.MISROUTE, affects=affects, since=route.changed)


def _behind(snapshot: Snapshot, services: list[Service]) -> tuple[Ref, ...]:
    return tuple(snapshot.behind(services[0])) if services else ()


def _answers(snapshot: Snapshot) -> Answers:
    found: Answers = defaultdict(Counter)
    for log in snapshot.logs:
        if not log.previous and " HTTP/" in log.text and (pod := snapshot.get(Pod, log.pod)):
            for line in log.lines:
                if snapshot.age(line.when) < RECENT / 3 and (request := _REQUEST.search(line.text)):
                    found[snapshot.workload_of(pod), request[1]][int(request[2])] += 1
    return found


def _subject(path: str) -> str:
    """Return the first segment of a path that says what it is about. For /api/v1/orders/7, that is `orders`."""
    return next((each for each in path.split("/") if not re.fullmatch(r"|api|v\d+", each)), "")


def _named(graph: Graph, namespace: str, path: str) -> list[Service]:
    return graph.named(namespace, _subject(path))


def _intended(graph: Graph, gateway: Ref, route: Address, statuses: Counter[int]) -> list[Service]:
    """Return the Services that a route is named after, by its ID, its variable or its path."""
    namespace = gateway.namespace
    by_path = _named(graph, namespace, route.name)
    if by_path and statuses.keys() & _FOREIGN:
        reached = [graph.service(namespace, each.host) for each in graph.routes[gateway]]
        if not any(each in reached for each in by_path):
            return by_path
    for title in route.titles:
        if found := graph.named(namespace, title):
            return found
    # An ID such as `auth-users` names the Service first, and then which of its paths this is.
    owner, _, part = route.titles[0].rpartition("-") if route.titles else ("", "", "")
    if by_path and graph.named(namespace, part) == by_path:
        return graph.named(namespace, owner) or by_path
    return by_path


def _takes(route: Address, path: str) -> bool:
    """Compare three segments, as many as are kept of a path. A route for /api/v1/user/ does not take /api/v1/users."""
    segments = route.name.split("/")
    return f"{path}/".startswith("/".join([*segments[:4], ""]) if len(segments) > 4 else route.name)


def _told(statuses: Counter[int]) -> str:
    return ", ".join(f"{status} {count} times" for status, count in statuses.most_common(3))


def _route(
    snapshot: Snapshot, graph: Graph, gateway: Ref, route: Address, answers: Answers, orderly: bool
) -> Fault | None:
    statuses: Counter[int] = Counter()
    for (logger, path), counted in answers.items():
        if logger.namespace == gateway.namespace and _takes(route, path):
            statuses += counted
    failing = sum(count for status, count in statuses.items() if status >= 400) > statuses.total() / 2
    if statuses and not failing:
        return None
    wanted, named = graph.meant(gateway.namespace, route.host), _intended(graph, gateway, route, statuses)
    service = snapshot.get(Service, wanted)
    ports = [each.number for each in service.ports] if service and not service.headless else []
    confidence = 0.85
    if wanted and snapshot.lacks(wanted) and (named or failing):
        named = named or graph.resembling(gateway.namespace, _subject(route.name))
        why = f"which is no Service{f'; there is {named[0].ref.name}' if named else ''}"
    elif service and route.port and ports and route.port not in ports:
        named, why = [service], f"but that Service has only port {some([*map(str, ports)])}"
    elif service and named and service not in named and (orderly or statuses.keys() & _FOREIGN):
        confidence, why = 0.78, f"though the route is named after {named[0].ref.name}"
    else:
        return None
    evidence = [f"{route.source}: {route.name} goes to {route}"]
    if failing:
        evidence.append(f"requests for {route.name} were answered {_told(statuses)}")
    cause = f"it routes {route.name} to {route}, {why}"
    affects = _behind(snapshot, named)
    return Fault(gateway, cause, evidence, confidence if failing else 0.58, kind=Kind.MISROUTE, affects=affects)


def _lost(
    snapshot: Snapshot, graph: Graph, gateway: Ref, path: str, statuses: Counter[int], served: set[str]
) -> Iterator[Fault]:
    routes, evidence = graph.routes.get(gateway, []), [f"requests for {path} were answered {_told(statuses)}"]
    # Scanners ask for all sorts of paths, but not for one that looks like the gateway's own.
    alike = path.count("/") > 1 and any(each.name.startswith(f"{path.rpartition('/')[0]}/") for each in routes)
    taken = next((each for each in routes if _takes(each, path)), None)
    named = _intended(graph, gateway, taken, statuses) if taken else _named(graph, gateway.namespace, path)
    behind = _behind(snapshot, named or graph.resembling(gateway.namespace, _subject(path)))
    lead = Fault(gateway, f"every request for {path} fails", evidence, 0.5, kind=Kind.MISROUTE, symptom=True)
    if alike and not taken:
        cause = f"it has no route for {path}, which is being asked for"
        yield Fault(gateway, cause, evidence, 0.7, kind=Kind.MISROUTE, affects=behind)
    # With no routes to read, the paths that are served show what its own look like.
    if not (routes or named) and path.count("/") > 2 and path.rpartition("/")[0] in served:
        yield replace(lead, affects=behind, suspects=behind)
    if named and any(pod.ready for workload in behind for pod in snapshot.pods_of(workload)):
        cause = f"{lead.cause}, though {named[0].ref} has ready pods"
        yield replace(lead, cause=cause, confidence=0.59, affects=behind, suspects=behind)
