"""Finds containers that start and then end, and says why they did."""

import re
from collections.abc import Iterator
from dataclasses import replace

from bulkhead.common.limits import MIB
from bulkhead.common.text.figures import roughly, some
from bulkhead.triage.kubernetes.analysers.probes import kills, oom_killed
from bulkhead.triage.kubernetes.analysers.startup import never_ran
from bulkhead.triage.kubernetes.fault import Fault, Kind, in_pod
from bulkhead.triage.kubernetes.graph import Graph
from bulkhead.triage.kubernetes.model import Container, Pod, State
from bulkhead.triage.kubernetes.parse import quantity
from bulkhead.triage.kubernetes.snapshot import RECENT, Snapshot
from bulkhead.triage.kubernetes.words import is_warning, short, tidy
from bulkhead.triage.patterns import Line

_NO_MEMORY = re.compile(
    r"OOM-?killed|cannot allocate memory|(?<!On)OutOfMemoryError|out of memory|memory limit too low", re.I
)
_IN_USE = re.compile(r"address (already )?in use|EADDRINUSE|port \d+ (was|is) already in use|PortInUse", re.I)
_LISTENS = re.compile(r"(?:listen|http\.server|httpd|\bnc(?:at)? +-\w*l)\D{0,20}(?:0\.0\.0\.0\D)?(\d+)", re.I)
_NO_ACCESS = re.compile(r"permission denied|EACCES|operation not permitted|read-only file system|AccessDeniedExc", re.I)
_NOT_A_FILE = re.compile(
    r"SQLSTATE|denied (for|to|on) |publickey|\bbind|\blisten|socket|rpc error|\b403\b|s3|arn:", re.I
)
_A_FILE = re.compile(r"/\w|open|file|director|mkdir|chown|chmod|writ|creat|read|path", re.I)
_ORDINARY = re.compile(
    r"\b(INFO|DEBUG|info|debug)\b|^(start|listen|load|read|connect|initiali[sz]|runn|serv)ing\b", re.I
)
# Less than this does not hold the container runtime's own start-up.
_TOO_LITTLE = 12 * MIB
# A run of more seconds than this was no part of a crash loop. The kubelet forgets its back-off then, too.
_LONG_RUN = 600


def analyse(snapshot: Snapshot, graph: Graph) -> Iterator[Fault]:
    for pod in snapshot.unwell:
        for container, state in snapshot.containers(pod):
            if found := _memory(snapshot, pod, container, state) or _crash(snapshot, pod, container, state):
                yield found
    for ref, lines in snapshot.complaints.items():
        if len(found_in := [line.text for line in lines if "java.lang.OutOfMemoryError" in line.text]) > 1:
            yield Fault(ref, "it runs out of memory", [f"log: {found_in[-1]}"], 0.7, kind=Kind.MEMORY_KILL)


def crashing(snapshot: Snapshot, state: State) -> bool:
    if state.waiting == "CrashLoopBackOff":
        return True
    # The runtime has no reason for a container that ended with its node.
    if (state.ran or 0) > _LONG_RUN or state.exit_reason == "Unknown":
        return False
    if not state.running:
        return not state.ready and state.restarts > (0 if state.exit_code else 1) and state.exit_code is not None
    lasted = snapshot.age(state.started if state.ran is not None else state.ended)
    if state.ready:
        recovered = RECENT / 3 if state.ran is None else max(3 * state.ran, 20)
        return state.restarts > 2 and state.exit_code is not None and lasted <= recovered
    return state.restarts > 1 and bool(state.exit_code) and snapshot.age(state.ended) <= RECENT


def where(pod: Pod, container: Container, state: State) -> str:
    ended = f", last exit {state.exit_code} ({state.exit_reason})" if state.exit_code is not None else ""
    now = state.waiting or ("running" if state.running else "ended")
    return f"pod {pod.ref.name}, container {container.name}: {now}, {state.restarts} restarts{ended}"


def called(container: Container) -> str:
    return f"{'init ' if container.init else ''}container {container.name}"


def at_limit(container: Container) -> str:
    limit = container.limits.get("memory")
    return f"at its memory limit of {limit}" if limit else "with no memory limit of its own"


def last_lines(snapshot: Snapshot, pod: Pod, container: Container, state: State) -> list[Line]:
    """Return the end of what the container wrote in the run that ended."""
    logs = [log for log in snapshot.logs_of(pod.ref, container.name) if log.lines]
    return logs[0].lines[-25:] if logs else [Line(None, each) for each in state.exit_message.strip().splitlines()[-25:]]


def last_words(lines: list[Line], exit_code: int | None) -> str:
    """Return the end of a sentence about a run's end. An ordinary line is never given as its reason."""
    if alarms := [line.text for line in lines if line.alarming and not is_warning(line.text)]:
        return f": {short(alarms[-1])}"
    status = "" if exit_code is None else f", with exit status {exit_code}"
    if lines and not _ORDINARY.search(lines[-1].text[:80]):
        return f"{status}, and its log ends with: {short(lines[-1].text)}"
    return f"{status}, and its log has no error" if lines else status


def _memory(snapshot: Snapshot, pod: Pod, container: Container, state: State) -> Fault | None:
    evidence = [where(pod, container, state)]
    if oom_killed(snapshot, state):
        looping = crashing(snapshot, state)
        cause = f"{called(container)} {'is' if looping else 'was'} OOMKilled {at_limit(container)}"
        cause += ", in a crash loop" if looping else ""
        return in_pod(snapshot, pod, Kind.MEMORY_KILL, cause, evidence, 0.72 if state.ready and not looping else 0.86)
    if state.running or state.ready:
        return None
    refusals = [each.message for each in snapshot.events(pod.ref, "Failed", "FailedCreatePodSandBox")]
    smallest = min(pod.spec.containers, key=lambda each: quantity(each.limits.get("memory", "1Ei")))
    if container.name == smallest.name:
        limit = quantity(container.limits.get("memory", ""))
        tiny = 0 < limit < _TOO_LITTLE and (refusals or (state.exit_code or 0) >= 128) and "Image" not in state.waiting
        if tiny or any(map(_NO_MEMORY.search, (*refusals, state.message, state.exit_message))):
            cause = f"{called(container)} is killed as it starts, {at_limit(container)}"
            return in_pod(snapshot, pod, Kind.MEMORY_KILL, cause, evidence, 0.86)
    return None


def _crash(snapshot: Snapshot, pod: Pod, container: Container, state: State) -> Fault | None:
    looping = crashing(snapshot, state)
    has_finished = state.exit_code == 0 and not state.waiting and (container.init or _is_batch(snapshot, pod))
    if not (looping or state.restarts) or has_finished or never_ran(state):
        return None
    ending, name = last_lines(snapshot, pod, container, state), called(container)
    texts = [line.text for line in ending]

    def fault(kind: Kind, cause: str, lines: list[str], confidence: float) -> Fault:
        evidence = [where(pod, container, state), *(f"log: {line}" for line in lines[-3:])]
        return in_pod(snapshot, pod, kind, cause, evidence, confidence)

    alarms = [line.text for log in snapshot.logs_of(pod.ref, container.name) for line in log.alarms[-25:]]
    lines, rivals = [*filter(_IN_USE.search, alarms or texts)], _rivals(pod, container)
    if (lines and (looping or not state.ready)) or (rivals and looping):
        others = [each.name for each in pod.spec.containers if each.name != container.name and not each.init]
        holder = f"container {some(rivals)} of the same pod" if rivals else "another process"
        if others and not rivals:
            holder += f", perhaps in container {some(others)} of the same pod"
        cause = f"{name} cannot listen, since its port is already in use by {holder}"
        return fault(Kind.PORT_CLASH, cause, lines, 0.86 if lines else 0.7)
    killed = kills(snapshot, pod, container)
    if (killed and container.probes.keys() - {"readiness"}) or snapshot.events(pod.ref, "FailedPostStartHook"):
        return None
    if killed and looping:
        return fault(Kind.LIVENESS_FAILS, f"{name} is in a crash loop: {tidy(killed[-1].message)}", [], 0.7)
    if not looping:
        return _once(snapshot, pod, container, state, ending)
    # A program that only warns of something has got past it.
    grave = [each for each in texts if not is_warning(each)]
    if denied := _denied(container, grave):
        kind, why, lines = denied
        return fault(kind, f"{name} is in a crash loop, {why}: {short(lines[-1])}", lines, 0.84)
    if lines := [*filter(_NO_MEMORY.search, grave)]:
        return fault(Kind.MEMORY_KILL, f"{name} runs out of memory, in a crash loop: {short(lines[-1])}", lines, 0.84)
    # The runtime says OOMKilled only for the container's first process, and not always then.
    if state.exit_code == 137 and "memory" in container.limits and not container.probes.keys() - {"readiness"}:
        cause = f"{name} is killed again and again, probably {at_limit(container)}"
        return fault(Kind.MEMORY_KILL, cause, [], 0.72)
    alarms = [line.text for line in ending if line.alarming]
    if state.exit_code == 0 and not alarms:
        cause = f"{name} is in a crash loop: its command finishes with exit status 0, and so it is restarted"
        return fault(Kind.CRASH, cause, texts[-1:], 0.8)
    failures = [each.message for each in snapshot.events(pod.ref, "Failed") if each.container in ("", container.name)]
    if failures and not alarms and snapshot.age(snapshot.events(pod.ref, "Failed")[-1].last) < RECENT / 3:
        return fault(Kind.CRASH, f"{name} is in a crash loop: {tidy(failures[-1])}", [], 0.8)
    cause = f"{name} is in a crash loop{last_words(ending, state.exit_code)}"
    return fault(Kind.CRASH, cause, alarms or texts, 0.7 if state.ready and state.restarts < 4 else 0.8)


def _is_batch(snapshot: Snapshot, pod: Pod) -> bool:
    return snapshot.workload_of(pod).kind in ("Job", "CronJob")


def _once(snapshot: Snapshot, pod: Pod, container: Container, state: State, ending: list[Line]) -> Fault | None:
    """A container that failed after a long run, and is back, is a lead. One that was stopped from outside is none."""
    is_own_failure = state.exit_code not in (0, None, 137, 143) and state.exit_reason != "Unknown"
    if not is_own_failure or (state.ran or 0) <= _LONG_RUN or snapshot.age(state.ended) > RECENT:
        return None
    cause = f"{called(container)} crashed once after {roughly(state.ran or 0)}{last_words(ending, state.exit_code)}"
    return replace(in_pod(snapshot, pod, Kind.CRASH, cause, [where(pod, container, state)], 0.45), since=state.ended)


def _denied(container: Container, ending: list[str]) -> tuple[Kind, str, list[str]] | None:
    lines = [line for line in ending if _NO_ACCESS.search(line) and not _NOT_A_FILE.search(line)]
    if not lines:
        return None
    mounts = [path for path in container.mounts.values() if "/run/secrets/" not in path]
    if named := [path for path in mounts if any(re.search(rf"(?<![\w/]){re.escape(path)}\b", line) for line in lines)]:
        return Kind.MOUNT_PERMISSION, f"denied access to its volume at {some(named)}", lines
    if container.read_only_root and "read-only" in lines[-1].lower():
        return Kind.CANNOT_RUN, "because it writes to its root file system, which is set to be read-only", lines
    return (
        (Kind.MOUNT_PERMISSION, "denied access to a file", lines)
        if mounts and any(map(_A_FILE.search, lines))
        else None
    )


def _rivals(pod: Pod, container: Container) -> list[str]:
    """Return the pod's other containers that declare one of this container's ports, or whose command listens on it."""

    def takes(one: Container, other: Container) -> bool:
        listens = _LISTENS.findall(other.command)
        declared = [(each.number, each.protocol) for each in other.ports]
        return any((port.number, port.protocol) in declared or str(port.number) in listens for port in one.ports)

    others = (each for each in pod.spec.containers if each.name != container.name and not each.init)
    return [each.name for each in others if takes(container, each) or takes(each, container)]
