"""Finds database faults in the logs of the clients, whose settings are mostly in Secrets that triage cannot read.

If several clients fail, the database is blamed. If only one fails, that client is blamed, unless the error describes
the database's own state: often only one client is writing, or opening connections, at the time.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from bulkhead.common.text.figures import some
from bulkhead.triage.finding import Ref
from bulkhead.triage.kubernetes.analysers.dns import own_settings, unresolved
from bulkhead.triage.kubernetes.fault import Fault, Kind
from bulkhead.triage.kubernetes.graph import Graph, reachable
from bulkhead.triage.kubernetes.model import ConfigMap, Pod, Spec, Workload
from bulkhead.triage.kubernetes.snapshot import Snapshot

# The first that fits counts, since a refusal by the server is also logged as a failure to connect.
_SIGNS = {
    Kind.DATABASE_CREDENTIALS: r"access denied for user|password authentication failed|login failed for user|WRONGPASS"
    r"|NOAUTH|ER_ACCESS_DENIED|mongo.{0,80}auth\w* failed|public key retrieval is not allowed",
    Kind.DATABASE_CONNECTIONS: r"too many (connections|clients)|max_(user_)?connections|connection slots are reserved"
    r"|max number of clients|ER_CON_COUNT",
    Kind.DATABASE_READ_ONLY: r"--(super-)?read-only option|read[- ]only (transaction|replica|mode)"
    r"|connection is read-only|NotWritablePrimary|ER_OPTION_PREVENTS|(insert|update) command denied",
    Kind.DATABASE_PORT: r"communications link failure|can.t connect to (mysql|server)|could not connect to server"
    r"|connection to (server at )?\S+.{0,60}refused|(mysql|postgres|jdbc|mongo|redis).{0,200}(refused|timed? ?out)",
}
_SEARCHES = {kind: re.compile(words, re.I) for kind, words in _SIGNS.items()}
_POOL_EMPTY = re.compile(r"connection is not available, request timed out|QueuePool limit|pool (is )?exhausted", re.I)
_FULL = re.compile(r"too many (connections(?! for)|clients)|connection slots are reserved|max number of clients", re.I)
_REPLICA = re.compile(r"replica|follower|slave|secondary|standby|\b(ro|read|reader|readonly)\b")
_UNREACHED = re.compile(r"refused|timed? ?out", re.I)
_UNSET = re.compile(r"resolve placeholder|KeyError|Failed to configure a DataSource")
_ENGINES = {"mysql": 3306, "mariadb": 3306, "postgres": 5432, "mongo": 27017, "redis": 6379, "mssql": 1433}
_CLIENT = re.compile(r"jdbc|Hikari|[Mm]y[Ss][Qq][Ll]|psycopg|[Pp]ostgres|[Mm]ongo")
_SETTING = re.compile(r"(^|_)(DB|PG\w*|\w*SQL|DATABASE|DATASOURCE|POSTGRES\w*|MONGO\w*|REDIS|JDBC)(_|$)", re.I)
_URL = re.compile(r"\bjdbc:|\b(mysql|mariadb|postgres(ql)?|mongodb(\+srv)?|rediss?)://")
_SAYS = {
    Kind.DATABASE_CREDENTIALS: ("the database refuses its user or password", "it refuses the credentials of"),
    Kind.DATABASE_CONNECTIONS: ("it gets no more connections to its database", "it has no connections left for"),
    Kind.DATABASE_READ_ONLY: ("the database refuses its writes", "it is read-only, and refuses the writes of"),
    Kind.DATABASE_PORT: (
        "it cannot connect to its database, which is up and which no other client fails to reach",
        "it takes no connections from",
    ),
}

# What a client's log says is wrong, and the lines that say so.
Sign = tuple[Kind, list[str]]


def analyse(snapshot: Snapshot, graph: Graph) -> Iterator[Fault]:
    servers = {ref: port for ref, spec in snapshot.workloads.items() if (port := _engine(spec))}
    clients: dict[str, set[Ref]] = defaultdict(set)
    for log in snapshot.logs:
        pod = snapshot.get(Pod, log.pod)
        if pod and snapshot.workload_of(pod) not in servers and _CLIENT.search(log.text):
            clients[pod.ref.namespace].add(snapshot.workload_of(pod))
    # Some drivers say only which address they tried.
    dialled = {
        client: (Kind.DATABASE_PORT, [line])
        for server in servers
        for service in snapshot.services_of(server)
        for client, line in graph.blamed.get(service.ref, {}).items()
        if _UNREACHED.search(line) and not any(pod.ready for pod in snapshot.pods_of(client))
    }
    failing: dict[tuple[str, Kind], dict[Ref, list[str]]] = defaultdict(dict)
    signs = {
        workload: _sign(snapshot, workload) or dialled.get(workload)
        for workload in sorted(snapshot.complaints.keys() & snapshot.workloads.keys() - servers.keys())
    }
    for workload, sign in signs.items():
        if sign and _quotes(snapshot, graph, workload, signs):
            continue
        if unbound := _unbound(snapshot, graph, workload, clients[workload.namespace], sign):
            yield unbound
        elif sign and sign[0] is Kind.DATABASE_PORT and (names := unresolved(snapshot, workload)):
            yield from _outside(graph, workload, names, sign[1])
        elif sign:
            failing[workload.namespace, sign[0]][workload] = sign[1]
    for (_, kind), by in failing.items():
        likely = _likely(snapshot, graph, servers, by)
        if likely and (len(by) > 1 or _is_database_at_fault(snapshot, graph, kind, *next(iter(by.items())))):
            cause = f"{_SAYS[kind][1]} {some([each.name for each in by])}"
            evidence = [f"log of {client}: {lines[-1]}" for client, lines in by.items()][:5]
            symptom = kind is Kind.DATABASE_PORT
            fault = Fault(likely[0], cause, evidence, 0.7 if symptom else 0.85, kind=kind, symptom=symptom)
            yield _if_over(snapshot, replace(fault, affects=tuple(by)), by)
        else:
            for client, lines in by.items():
                yield _if_over(snapshot, _client(snapshot, client, kind, lines, likely), {client: lines})
    for server in servers:
        if len(lines := [line.text for line in snapshot.complaints.get(server, ()) if _FULL.search(line.text)]) > 2:
            yield Fault(
                server, "it has no connections left", [f"log: {lines[-1]}"], 0.8, kind=Kind.DATABASE_CONNECTIONS
            )


def _if_over(snapshot: Snapshot, fault: Fault, said: dict[Ref, list[str]]) -> Fault:
    """Make a lead of a fault whose errors have stopped, so that it does not outrank present trouble."""
    for client, texts in said.items():
        wanted = set(texts)
        if snapshot.goes_on(client, [line for line in snapshot.complaints[client] if line.text in wanted]):
            return fault
    cause = f"errors that have since stopped said that {fault.cause}"
    return replace(fault, cause=cause, confidence=min(fault.confidence, 0.56))


def _quotes(snapshot: Snapshot, graph: Graph, workload: Ref, signs: dict[Ref, Sign | None]) -> bool:
    """Return whether a workload with no database settings only repeats the errors of a client that it calls."""
    if _secrets(snapshot.workloads[workload]) or _configured(snapshot, graph, workload):
        return False
    behind = reachable(graph.callees, [workload]) - {workload}
    return all(pod.ready for pod in snapshot.pods_of(workload)) and any(signs.get(each) for each in behind)


def _outside(graph: Graph, client: Ref, names: dict[str, str], lines: list[str]) -> Iterator[Fault]:
    """Report a host outside the cluster that does not resolve. The analyser `dns` reports those inside it."""
    if not any(graph.meant(client.namespace, host) for host in names):
        cause = f"it cannot connect to its database, and cannot resolve {some(sorted(names))}"
        evidence = [f"log: {line}" for line in (*[*names.values()][:3], lines[-1])]
        yield Fault(client, cause, evidence, 0.75, kind=Kind.DNS, symptom=True)


def _is_database_at_fault(snapshot: Snapshot, graph: Graph, kind: Kind, client: Ref, lines: list[str]) -> bool:
    """Return whether an error that only one client got is the database's fault."""
    if kind is not Kind.DATABASE_READ_ONLY:
        return bool(_FULL.search(lines[-1]))
    # A client that was given a replica's address, or a user that may only read, often fails as it starts.
    misled = "command denied" in lines[-1] or any(_REPLICA.search(each.host) for each in graph.addresses[client])
    return not misled and all(pod.ready for pod in snapshot.pods_of(client))


def _engine(spec: Spec) -> int | None:
    ports = {port.number for container in spec.containers for port in container.ports}
    return next((port for port in _ENGINES.values() if port in ports), None)


def _sign(snapshot: Snapshot, workload: Ref) -> Sign | None:
    lines = [line.text for line in snapshot.complaints[workload][-1000:]]
    fewest = 2 if all(pod.ready for pod in snapshot.pods_of(workload)) else 1
    for kind, words in (*_SEARCHES.items(), (Kind.DATABASE_CONNECTIONS, _POOL_EMPTY)):
        if len(found := [*filter(words.search, lines)]) >= fewest:
            return kind, found
    return None


def _client(snapshot: Snapshot, client: Ref, kind: Kind, lines: list[str], servers: list[Ref]) -> Fault:
    evidence = [f"log: {line}" for line in dict.fromkeys(lines[-2:])]
    fault = Fault(client, _SAYS[kind][0], evidence, 0.84, kind=kind)
    if _POOL_EMPTY.search(lines[-1]):
        return replace(fault, cause="its own pool of database connections is used up", confidence=0.65, symptom=True)
    if kind is not Kind.DATABASE_PORT:
        return fault
    pods = snapshot.pods_of(servers[0]) if servers else []
    if not pods or not all(pod.ready for pod in pods):
        fault = replace(fault, cause="it cannot connect to its database")
    ready = all(pod.ready for pod in snapshot.pods_of(client))
    return replace(fault, confidence=0.55 if ready else 0.75, symptom=True, suspects=tuple(servers[:1]))


def _unbound(snapshot: Snapshot, graph: Graph, workload: Ref, clients: set[Ref], sign: Sign | None) -> Fault | None:
    """Find a failing client with no database settings, although its peers or its last revision have a Secret."""
    spec, down = snapshot.workloads[workload], not all(pod.ready for pod in snapshot.pods_of(workload))
    if not (sign or (down and workload in clients)) or _secrets(spec):
        return None
    names = unresolved(snapshot, workload)
    # A workload that cannot resolve names fails whether or not it has a Secret.
    if own_settings(graph, workload, spec) or any(graph.service(workload.namespace, host) for host in names):
        return None
    if _configured(snapshot, graph, workload):
        return None
    lines = sign[1] if sign else [line for host, line in names.items() if _CLIENT.search(host)]
    lines = lines or [line.text for line in snapshot.complaints[workload] if _UNSET.search(line.text)]
    before = [name for each in snapshot.owned_by(Workload, workload) for name in _secrets(each.spec)]
    peers = sorted(each.name for each in clients if each in snapshot.workloads and _secrets(snapshot.workloads[each]))
    if not before and len(peers) < max(2, len(clients) / 2):
        return None
    evidence = [f"an earlier revision had the Secret {before[0]}" if before else f"{some(peers)} each have a Secret"]
    evidence += (f"log: {line}" for line in lines[-2:])
    cause = f"no Secret is bound to it, unlike {'an earlier revision' if before else 'the other database clients'}"
    if not (lines and (down or before)):
        # A workload that serves may have no database at all, and only repeat what it was told.
        return Fault(workload, cause, evidence, 0.62 if before else 0.59, kind=Kind.SECRET, symptom=True)
    return Fault(workload, f"{cause}, and it fails to use its database", evidence, 0.78, kind=Kind.SECRET)


def _configured(snapshot: Snapshot, graph: Graph, workload: Ref) -> bool:
    """Return whether the workload's variables, arguments or ConfigMaps say where its database is."""
    spec, texts = snapshot.workloads[workload], list[str]()
    for container in spec.containers:
        variables = graph.variables(workload.namespace, container)
        if any(map(_SETTING.search, variables)):
            return True
        texts += (container.command, *(value for value, _ in variables.values()))
    for name in spec.config_maps:
        if config_map := snapshot.get(ConfigMap, Ref("ConfigMap", workload.namespace, name)):
            texts += config_map.data.values()
    hosts = unresolved(snapshot, workload)
    return any(_URL.search(text) or any(host in text.lower() for host in hosts) for text in texts)


def _secrets(spec: Spec) -> list[str]:
    return [*spec.secrets, *(name for container in spec.containers for name in container.secrets)]


def _likely(snapshot: Snapshot, graph: Graph, servers: dict[Ref, int], failing: dict[Ref, list[str]]) -> list[Ref]:
    """Return the databases that these clients may be using, the likeliest first."""
    namespace, said = next(iter(failing)).namespace, " ".join(lines[-1] for lines in failing.values()).lower()
    called = {callee for client in failing for callee in graph.callees.get(client, ())}
    ports = {port for name, port in _ENGINES.items() if name in said}
    near = [ref for ref, port in servers.items() if ref in called or ref.namespace == namespace]
    near = [ref for ref in near if not ports or servers[ref] in ports]
    involved = {*failing, *near}
    others = [each.ref.name for each in snapshot.of(Workload, namespace) if each.ref not in involved]

    def order(server: Ref) -> tuple[bool, bool, bool]:
        named = any(client.name in server.name for client in failing)
        return server not in called, not named, any(server.name.startswith(name) for name in others)

    return sorted(near, key=order)
