"""Follows a failing call from its name to the Service, its endpoints and the process, where the pods look healthy."""

import re
from collections.abc import Iterator
from dataclasses import replace

from bulkhead.common.text.figures import roughly, some
from bulkhead.triage.finding import Ref
from bulkhead.triage.kubernetes.analysers.listening import listeners, mismatch
from bulkhead.triage.kubernetes.fault import Fault, Kind
from bulkhead.triage.kubernetes.graph import Graph
from bulkhead.triage.kubernetes.model import Pod, Route, Service
from bulkhead.triage.kubernetes.snapshot import RECENT, Signal, Snapshot
from bulkhead.triage.kubernetes.words import short, tidy
from bulkhead.triage.patterns import Line

_REFUSED = re.compile(r"refused", re.I)
_TIMED_OUT = re.compile(r"timed? ?out|deadline ?exceeded|no (answer|response)", re.I)
_SERVER_ERROR = re.compile(
    r"(?:HTTP/[\d.]+\"?|HTTP(?: Error)?|status(?:[ _]?code)?\W{0,3}|returned|answered|got) ?(5\d\d)\b", re.I
)
_NOT_LET_IN = re.compile(r"\b(401)\W{1,3}Unauthori[sz]ed", re.I)
_NO_SUCH_PATH = re.compile(r"\b404\W{1,3}Not Found", re.I)
_CERTIFICATES = (
    (re.compile(r"certificate (has |is )?expired|CERT_HAS_EXPIRED|CertificateExpired|NotAfter:", re.I), "has expired"),
    (
        re.compile(r"certificate is valid for|hostname mismatch|doesn't match|ALTNAME_INVALID", re.I),
        "is for another name",
    ),
    (re.compile(r"unknown authority|self.signed cert|local issuer cert|PKIX path building", re.I), "is not trusted"),
)
_FEWEST = 2


def analyse(snapshot: Snapshot, graph: Graph) -> Iterator[Fault]:
    placed: set[Ref] = set()
    for ref, failing in graph.failing.items():
        if service := snapshot.get(Service, ref):
            # A caller that asks for a port which the Service lacks never gets as far as its pods.
            callers = {each: its for each, its in failing.items() if _asks_its_port(graph, each, service)}
            for fault in _path(snapshot, service, callers) if callers else ():
                placed.update(callers if fault.kind is Kind.CERTIFICATE else ())
                yield fault
    for workload, lines in snapshot.complaints.items():
        if workload not in placed and (found := _certificate(lines)) and snapshot.goes_on(workload, found[1]):
            cause = f"its calls fail, because a TLS certificate {found[0]}: {short(found[1][-1].text)}"
            yield Fault(
                workload, cause, [f"log: {found[1][-1].text}"], 0.81, kind=Kind.CERTIFICATE, since=found[1][0].when
            )
    for service in snapshot.of(Service):
        if service.awaits_address:
            yield from _no_address(snapshot, service)
    for route in snapshot.of(Route):
        if route.awaited_class and snapshot.lacks(Ref("IngressClass", "", route.awaited_class)):
            cause = f"it has no address, and its ingress class {route.awaited_class} does not exist"
            yield Fault(route.ref, cause, ["its status has no address"], 0.62, kind=Kind.NO_ADDRESS)


def _asks_its_port(graph: Graph, caller: Ref, service: Service) -> bool:
    own = (each for each in graph.addresses.get(caller, ()) if graph.service(caller.namespace, each.host) is service)
    asked = {each.port for each in own} - {None}
    return not (asked and service.ports) or service.headless or any(each.number in asked for each in service.ports)


def _certificate(lines: list[Line]) -> tuple[str, list[Line]] | None:
    for words, how in _CERTIFICATES:
        found = [
            line for line in lines[-300:] if words.search(line.text) and re.search("cert|x509|PKIX", line.text, re.I)
        ]
        if len(found) >= _FEWEST:
            return how, found
    return None


def _path(snapshot: Snapshot, service: Service, callers: dict[Ref, list[Line]]) -> Iterator[Fault]:
    lines = [line for each in callers.values() for line in each]
    last, names = lines[-1].text, some(sorted(each.name for each in callers))
    evidence = [f"log of {caller}: {its[-1].text}" for caller, its in sorted(callers.items())[:3]]
    since = min(filter(None, (line.when for line in lines)), default=None)
    if len(lines) < _FEWEST:
        return
    if service.external:
        cause = f"it is an ExternalName for {service.external}, and the calls of {names} to it fail: {short(last)}"
        yield Fault(service.ref, cause, evidence, 0.8, kind=Kind.CALLS_FAIL, affects=tuple(callers), since=since)
        return
    pods = [each for each in snapshot.selected(service.ref.namespace, service.selector) if isinstance(each, Pod)]
    pods = sorted((pod for pod in pods if pod.ready), key=lambda pod: snapshot.age(pod.created))
    pod = next((each for each in pods if any(snapshot.logs_of(each.ref, name) for name in each.states)), None)
    if not (pod := pod or next(iter(pods), None)):
        return  # Whatever keeps its pods from being ready has its own finding.
    callee = snapshot.workload_of(pod)
    if _has_recovered(snapshot, callee, pods, lines):
        return
    evidence.append(f"{service.ref} has {len(pods)} ready endpoints")
    owners = frozenset(map(snapshot.revision_of, pods))
    fault = Fault(callee, "", evidence, 0.5, kind=Kind.CALLS_FAIL, symptom=True, since=since, owners=owners)
    if certificate := _certificate(lines):
        cause = f"its TLS certificate {certificate[0]}, so the calls of {names} fail"
        yield replace(fault, cause=cause, confidence=0.84, kind=Kind.CERTIFICATE, symptom=False)
    elif status := _SERVER_ERROR.search(last):
        own = snapshot.complaints.get(callee, [])
        cause = f"it answers {names} with status {status[1]}{f', and logs: {short(own[-1].text)}' if own else ''}"
        evidence += (f"log: {line.text}" for line in own[-2:])
        yield replace(
            fault, cause=cause, confidence=0.65 if len(lines) >= 5 and not _has_slowed(snapshot, callee) else 0.48
        )
    elif status := _NOT_LET_IN.search(last):
        yield from (_turned_away(snapshot, service, each, its, status[1]) for each, its in callers.items())
    elif _NO_SUCH_PATH.search(last):
        yield from _not_found(service, callers)
    elif _REFUSED.search(last):
        yield _refusing(snapshot, service, pod, fault, names)
    elif _TIMED_OUT.search(last):
        yield replace(fault, cause=f"the calls of {names} to it time out, although its pods are ready", confidence=0.48)


def _has_recovered(snapshot: Snapshot, callee: Ref, ready: list[Pod], failures: list[Line]) -> bool:
    """A caller that logs only its failures falls silent when they end, so the callee must tell."""
    silence = min(snapshot.age(line.when) for line in failures)
    came_back = all(0 < snapshot.age(pod.condition("Ready").since) <= silence + 2 for pod in ready)
    own = snapshot.complaints.get(callee, [])
    return silence > 5 and (came_back or (bool(own) and not snapshot.goes_on(callee, own)))


def _has_slowed(snapshot: Snapshot, workload: Ref) -> bool:
    """Errors that come with a delay are usually its effect, and the delay has its own finding."""
    shifts = (snapshot.shifts.get((workload, signal)) for signal in (Signal.LATENCY, Signal.SLOWEST))
    return any(each and each.rise > 100 for each in shifts)


def _turned_away(snapshot: Snapshot, service: Service, caller: Ref, lines: list[Line], status: str) -> Fault:
    cause = f"{service.ref} refuses its credentials, with status {status}"
    spec = snapshot.workloads[caller]
    if secrets := [*spec.secrets, *(name for each in spec.containers for name in each.secrets)]:
        cause += f"; it uses the Secret {some(list(dict.fromkeys(secrets)))}, whose changes triage cannot see"
    confidence = 0.62 if len(lines) >= 5 else 0.5
    return Fault(
        caller, cause, [f"log: {lines[-1].text}"], confidence, kind=Kind.CALLS_FAIL, symptom=True, since=lines[0].when
    )


def _not_found(service: Service, callers: dict[Ref, list[Line]]) -> Iterator[Fault]:
    """Many a 404 is an ordinary answer, and either side may be the one to change, so this is only a lead."""
    for caller, lines in callers.items():
        if len(missed := [line for line in lines if _NO_SUCH_PATH.search(line.text)]) >= 5:
            cause = f"it reaches {service.ref}, which does not have what it asks for (status 404)"
            evidence = [f"log: {missed[-1].text}"]
            yield Fault(caller, cause, evidence, 0.46, kind=Kind.CALLS_FAIL, symptom=True, since=missed[0].when)


def _refusing(snapshot: Snapshot, service: Service, pod: Pod, fault: Fault, names: str) -> Fault:
    containers = [each for each in pod.spec.containers if not each.init]
    heard = [each for container in containers for each in listeners(snapshot, pod, container)]
    targets = [
        next((found.number for c in containers if (found := c.port(each.target))), None) for each in service.ports
    ]
    # A target that no container declares is the Service's fault, which has its own finding.
    if not any(container.ports for container in containers):
        targets = [each.target for each in service.ports if isinstance(each.target, int)]
    misses = [mismatch(heard, target) for target in targets if target]
    if misses and all(misses) and misses[0]:
        cause = f"its program {misses[0][0]}, so the connections of {names} are refused"
        evidence = [
            misses[0][1],
            *fault.evidence,
            f"{service.ref} forwards to port {some([str(e) for e in targets if e])}",
        ]
        return replace(fault, cause=cause, evidence=evidence, confidence=0.84, kind=Kind.NOT_LISTENING, symptom=False)
    ports = some([str(each.target) for each in service.ports])
    cause = (
        f"the connections of {names} through {service.ref} to its port {ports} are refused, although its pods are ready"
    )
    return replace(fault, cause=cause, confidence=0.48)


def _no_address(snapshot: Snapshot, service: Service) -> Iterator[Fault]:
    age = snapshot.age(service.changed or service.created)
    failures = [each for each in snapshot.events(service.ref) if snapshot.age(each.last) < RECENT]
    cause = f"it is a LoadBalancer, and its external address is still pending after {roughly(age)}"
    if failures:
        cause, evidence = f"{cause}: {tidy(failures[-1].message)}", [str(failures[-1])]
        yield Fault(service.ref, cause, evidence, 0.82, kind=Kind.NO_ADDRESS, since=failures[0].first)
    elif age > (600 if snapshot.events(service.ref, "EnsuringLoadBalancer") else 20):
        # A cluster with no load balancers often has such a Service for good, and is reached in another way.
        confidence = 0.61 if 45 < age < 4 * RECENT else 0.4
        yield Fault(service.ref, cause, ["no controller has reported a failure"], confidence, kind=Kind.NO_ADDRESS)
