"""Finds probes that fail a healthy container because they use the wrong port or protocol, or come too soon."""

import re
from collections.abc import Iterator
from dataclasses import replace

from bulkhead.common.text.figures import roughly, some
from bulkhead.triage.kubernetes import rollouts
from bulkhead.triage.kubernetes.analysers.listening import Listener, listeners, mismatch
from bulkhead.triage.kubernetes.fault import Edit, Fault, Kind, in_pod, swap
from bulkhead.triage.kubernetes.graph import Graph
from bulkhead.triage.kubernetes.model import Container, Event, Pod, Probe, State, Workload
from bulkhead.triage.kubernetes.snapshot import RECENT, Snapshot
from bulkhead.triage.kubernetes.words import tidy

_OTHER_PROTOCOL = re.compile(
    r"malformed HTTP|HTTP response to HTTPS|first record does not look|server preface|frame too large"
    r"|Unimplemented|not implement the grpc|transport connection broken"
)
_NOT_SERVED = re.compile(r"statuscode: (40[0-5]|415|426)")
# A mesh that probes on the kubelet's behalf says 500 for whatever goes wrong.
_ANSWERED = re.compile(r"statuscode: (?!500)|unhealthy|NOT_SERVING")
# What a probe meets while the program has not begun to serve.
_NOT_YET = re.compile(r"refused|failed to connect|statuscode: 50[03]|deadline exceeded|timeout|EOF|reset by peer")
_TIMED_OUT = re.compile(r"deadline exceeded|timeout|timed out", re.I)
# Few programs start in fewer seconds than this.
_HASTY = 15


def kills(snapshot: Snapshot, pod: Pod, container: Container) -> list[Event]:
    said = f"Container {container.name} failed "
    return [e for e in snapshot.events(pod.ref, "Killing") if said in e.message and snapshot.age(e.last) < RECENT]


def oom_killed(snapshot: Snapshot, state: State) -> bool:
    return state.exit_reason == "OOMKilled" and (
        not (state.running or state.ready) or snapshot.age(state.ended) < RECENT
    )


def warming(snapshot: Snapshot, pod: Pod, container: Container, state: State) -> bool:
    """Return whether the container is still within the time that its startup probe allows."""
    probe = container.probes.get("startup")
    if not (probe and state.running) or state.ready or state.restarts or snapshot.age(state.started) > probe.patience:
        return False
    failures = (each for each in snapshot.events(pod.ref, "Unhealthy") if each.container in ("", container.name))
    return all(each.message.startswith("Startup") for each in failures)


def analyse(snapshot: Snapshot, graph: Graph) -> Iterator[Fault]:
    for pod in snapshot.unwell:
        for container, state in snapshot.containers(pod):
            faults = (_probe(snapshot, pod, container, state, role) for role in container.probes)
            excused = oom_killed(snapshot, state) or warming(snapshot, pod, container, state)
            if not excused and (fault := next(filter(None, faults), None)):
                yield fault


def _probe(snapshot: Snapshot, pod: Pod, container: Container, state: State, role: str) -> Fault | None:
    probe, readiness = container.probes[role], role == "readiness"
    failures = [
        each
        for each in snapshot.events(pod.ref, "Unhealthy")
        if each.message.lower().startswith(role) and each.container in ("", container.name)
        if snapshot.age(each.last) < RECENT
    ]
    killed = [each for each in kills(snapshot, pod, container) if role in each.message]
    if readiness:
        overdue = snapshot.age(state.started) > probe.patience
        failing = state.running and not state.ready and (overdue or sum(each.count for each in failures) > 2)
    else:
        enough = sum(each.count for each in failures) >= probe.failures
        failing = bool(killed or (enough and state.restarts and state.exit_code in (0, 137, 143)))
    if not failing:
        return None
    said = " ".join(each.message for each in failures)
    name, effect = f"the {role} probe of container {container.name}", "is never ready" if readiness else "is killed"
    evidence = [f"pod {pod.ref.name}: {name} is {probe}; {state.restarts} restarts", *map(str, killed[-1:])]

    def fault(kind: Kind, why: str, confidence: float) -> Fault:
        return in_pod(snapshot, pod, kind, f"{name} {why}, so it {effect}", evidence, confidence)

    others = [each for other, each in container.probes.items() if other != role]
    last = tidy(failures[-1].message.partition("probe failed:")[2]) if failures else ""
    if role == "liveness" and _had_passed(pod, probe, state, said) and not _OTHER_PROTOCOL.search(said):
        failure = "timed out" if _TIMED_OUT.search(last) else f"began to fail{f' ({last})' if last else ''}"
        cause = f"{name} {failure} after it had run for {roughly(state.ran or 0)}, so it was killed and restarted"
        found = in_pod(snapshot, pod, Kind.LIVENESS_FAILS, cause, evidence, 0.7 if state.restarts > 1 else 0.62)
        return replace(found, since=failures[0].first if failures else state.ended)
    is_listening = _shows_a_listener(pod, probe, said)
    if _stray(snapshot, pod, container, probe) and not is_listening:
        ports = some([str(each.number) for each in container.ports])
        why = f"asks port {probe.port}, while the container serves on {ports}"
        # Declaring a port is optional, so a port that two probes share is probably correct.
        sure = not any(each.port == probe.port for each in others)
        found = fault(Kind.READINESS_PORT if readiness else Kind.LIVENESS_PORT, why, 0.84 if sure else 0.55)
        return _repointed(snapshot, found, container, role) if sure else found
    asked = port.number if (port := container.port(probe.port)) else probe.port
    if "refused" in last and isinstance(asked, int) and len(pod.spec.containers) == 1:
        # A program may open a second port before the probe's, so it gets a minute.
        heard, has_had_time = listeners(snapshot, pod, container), state.restarts or snapshot.age(state.started) > 45
        if has_had_time and (missed := mismatch(heard, asked)):
            evidence.append(missed[1])
            return fault(Kind.NOT_LISTENING, f"is refused, because its program {missed[0]}", 0.83)
    if how := _misspoken(snapshot, pod, container, probe, said):
        found = fault(Kind.READINESS_PROTOCOL if readiness else Kind.LIVENESS_PROTOCOL, how, 0.83)
        # A program may answer 404 while it warms up, and the same probe passes in the revision before.
        is_early = readiness and _NOT_SERVED.search(said) and rollouts.has_time_left(snapshot, pod)
        return replace(found, confidence=0.55) if is_early and _passes_elsewhere(snapshot, pod, probe) else found
    if readiness:
        return None
    times = max(sum(each.count for each in killed), state.restarts)
    expected = max((each.delay for each in others), default=0)
    guarded = role == "liveness" and "startup" in container.probes
    if not guarded and (not last or _NOT_YET.search(said)) and (probe.patience <= _HASTY or probe.patience < expected):
        # A container that has since got through its start was only unlucky.
        has_started = state.ready and snapshot.age(state.started) > probe.patience + pod.spec.grace + 60
        found = fault(
            Kind.LIVENESS_TIMING,
            f"gives it only {probe.patience} s to start, which is too short",
            0.55 if has_started else 0.82,
        )
        return (
            found
            if probe.speaks != "exec"
            else replace(found, cause=f"{name} keeps failing within {probe.patience} s of its start, so it {effect}")
        )
    if times < 2:
        return None
    if not guarded and (
        re.search("refused|failed to connect", said) or ("statuscode: 500" in said and not is_listening)
    ):
        found = fault(Kind.LIVENESS_TIMING, f"gives it {probe.patience} s, in which it does not begin to listen", 0.65)
        return replace(found, symptom=True)
    return fault(Kind.LIVENESS_FAILS, f"keeps failing ({last or probe})", 0.65)


def _shows_a_listener(pod: Pod, probe: Probe, said: str) -> bool:
    """Return whether a probe's failures show that its port is open. A closed port refuses at once."""
    if _ANSWERED.search(said) or _OTHER_PROTOCOL.search(said):
        return True
    paths = [each.path for container in pod.spec.containers for each in container.probes.values()]
    is_meshed = len(pod.spec.containers) > 1 or any(each.startswith("/app-health/") for each in paths)
    if is_meshed or probe.speaks == "grpc" or "refused" in said:
        return False
    return "statuscode: 500" in said or bool(_TIMED_OUT.search(said))


def _had_passed(pod: Pod, probe: Probe, state: State, said: str) -> bool:
    """Return whether the last run outlived a probe that had failed from the start."""
    killed_by = probe.patience + probe.failures * probe.timeout + pod.spec.grace
    return (state.ran or 0) > killed_by + (30 if re.search("refused|statuscode: 500", said) else 8)


def _passes_elsewhere(snapshot: Snapshot, pod: Pod, probe: Probe) -> bool:
    others = (each for each in snapshot.pods_of(snapshot.workload_of(pod))[:20] if each.ready and each is not pod)
    return any(c.probes.get("readiness") == probe for each in others for c, _ in snapshot.containers(each))


def _stray(snapshot: Snapshot, pod: Pod, container: Container, probe: Probe) -> bool:
    """Return whether the probe's port appears nowhere else, which suggests that nothing listens on it."""
    if not (probe.port and container.ports) or any(each.port(probe.port) for each in pod.spec.containers):
        return False
    # Where the same probe passes in another pod, something listens there.
    if _passes_elsewhere(snapshot, pod, probe) or any(each.port == probe.port for each in _heard(snapshot, pod)):
        return False
    targets = [port.target for service in snapshot.services_of(snapshot.workload_of(pod)) for port in service.ports]
    settings = " ".join((container.command, *(value for value in container.env.values() if len(value) < 100)))
    own = re.findall(r"(?<![a-z.]:)\b\d+\b", settings)  # Not the port in another host's address.
    return probe.port not in targets and str(probe.port) not in own


def _heard(snapshot: Snapshot, pod: Pod) -> list[Listener]:
    return [each for container in pod.spec.containers for each in listeners(snapshot, pod, container)]


def _misspoken(snapshot: Snapshot, pod: Pod, container: Container, probe: Probe, said: str) -> str | None:
    if probe.speaks in ("tcp", "exec"):
        return None
    if _OTHER_PROTOCOL.search(said):
        return f"speaks {probe.speaks} to port {probe.port}, which answers in another protocol"
    if refused := _NOT_SERVED.search(said):
        return f"asks for {probe}, which is not served there (status {refused[1]})"
    port = container.port(probe.port)
    names = [port.name] if port else []
    for service in snapshot.services_of(snapshot.workload_of(pod)):
        same = (each for each in service.ports if each.target == probe.port or container.port(each.target) is port)
        names += (each.application or each.name for each in same if port)
    spoken = {name.partition("-")[0] for name in names}
    spoken |= {each.speaks for each in container.probes.values() if each.port == probe.port and each is not probe}
    spoken &= {"http", "https", "grpc", "redis", "mysql", "mongo"}
    unexplained = not _ANSWERED.search(said) and "refused" not in said.rpartition("probe failed")[2]
    if spoken and probe.speaks not in spoken and unexplained:
        return f"speaks {probe.speaks} to port {probe.port}, which is declared as {some(sorted(spoken))}"
    return None


def _repointed(snapshot: Snapshot, fault: Fault, container: Container, role: str) -> Fault:
    workload, probe = snapshot.get(Workload, fault.object), container.probes[role]
    names = [each.get("name") for each in workload.template.get("containers", ())] if workload else []
    if len(container.ports) != 1 or container.name not in names or fault.object.kind == "ReplicaSet":
        return fault
    path = f"/spec/template/spec/containers/{names.index(container.name)}/{role}Probe/{probe.handler}/port"
    return fault.fixed_by(
        snapshot, Edit(fault.object, "Probe"), *swap(fault.object, path, probe.port, container.ports[0].number)
    )
