"""Finds containers that never start because of their settings, a mount, their sandbox, a hook or an init container."""

import re
from collections.abc import Iterator
from dataclasses import replace

from bulkhead.common.text.figures import roughly, some
from bulkhead.triage.kubernetes.fault import Fault, Kind, in_pod
from bulkhead.triage.kubernetes.graph import Graph
from bulkhead.triage.kubernetes.model import Container, Pod, State
from bulkhead.triage.kubernetes.snapshot import RECENT, Snapshot
from bulkhead.triage.kubernetes.words import short, tidy
from bulkhead.triage.patterns import Patterns

_WAITS = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_NEVER_RAN = ("StartError", "ContainerCannotRun")
_ABSENT = re.compile(
    r'(?P<kind>secret|configmap) "(?P<name>[^"]+)" not found|key (?P<key>\S+) in (?P<holder>Secret|ConfigMap)'
    r"|non-existent (?P<sort>secret|config) key: (?P<entry>\S+)"
)
_FINAL_MOUNT_ERROR = re.compile(r"hostPath type check failed|does not exist|not found in the list of registered")
_WAITING = re.compile(
    r"\bwait|retry|trying|not (yet |up|ready)|bad address|can't (find|resolve)|NXDOMAIN|no response", re.I
)
# After this many seconds an init container, or a pod that nothing places, is worth a word, and then stuck.
_NOTABLE, _STUCK = 45, 900


def analyse(snapshot: Snapshot, graph: Graph) -> Iterator[Fault]:
    for pod in snapshot.unwell:
        if pod.ready:
            continue
        for container, state in snapshot.containers(pod):
            found = _refused(snapshot, pod, container, state) or _hook(snapshot, pod, container, state)
            if found := found or _init(snapshot, pod, container, state):
                yield found
        if not (pod.node or pod.states):
            yield from _held_back(snapshot, pod)
        elif not _is_set_up(snapshot, pod):
            yield from _mounts(snapshot, pod)
            yield from _sandbox(snapshot, pod)


def _is_set_up(snapshot: Snapshot, pod: Pod) -> bool:
    """The kubelet turns to a pod's images only once it has its volumes and its sandbox."""
    if any(state.running or state.exit_code is not None or "Image" in state.waiting for state in pod.states.values()):
        return True
    steps = snapshot.events(pod.ref, "Pulling", "FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
    return bool(steps) and steps[-1].reason == "Pulling"


def never_ran(state: State) -> bool:
    return state.exit_reason in _NEVER_RAN and not state.running


def _lacking(message: str) -> tuple[Kind, str] | None:
    """Return the kind of fault and the missing name, if the message says that a Secret, ConfigMap or key is missing."""
    if not (found := _ABSENT.search(message)):
        return None
    is_secret = (found["kind"] or found["holder"] or found["sort"]).lower() == "secret"
    return Kind.SECRET if is_secret else Kind.CONFIGURATION, found["name"] or found["key"] or found["entry"]


def _refused(snapshot: Snapshot, pod: Pod, container: Container, state: State) -> Fault | None:
    if state.waiting not in _WAITS and not never_ran(state):
        return None
    failures = [each.message for each in snapshot.events(pod.ref, "Failed") if each.container in ("", container.name)]
    messages = (state.message if state.waiting in _WAITS else state.exit_message, *reversed(failures), state.waiting)
    said = next(filter(None, messages), state.exit_reason)
    if "OOM-killed" in said:
        return None  # That is a matter of its memory limit.
    evidence = [f"pod {pod.ref.name}, container {container.name}: {state.waiting or state.exit_reason}: {said}"]
    cause = f"container {container.name} cannot start: {tidy(said)}"
    if lacking := _lacking(said):
        return replace(in_pod(snapshot, pod, lacking[0], cause, evidence, 0.84), bears_on=re.escape(lacking[1]))
    return in_pod(snapshot, pod, Kind.CANNOT_RUN, cause, evidence, 0.84)


def _hook(snapshot: Snapshot, pod: Pod, container: Container, state: State) -> Fault | None:
    failures = [
        each
        for each in snapshot.events(pod.ref, "FailedPostStartHook")
        if each.container in ("", container.name) and snapshot.age(each.last) < RECENT
    ]
    if state.ready or not (failures or state.waiting == "PostStartHookError"):
        return None
    said = state.message if state.waiting == "PostStartHookError" else failures[-1].message
    detail = "" if said in ("PostStartHook failed", "") else f": {tidy(said)}"
    cause = f"container {container.name} is killed as it starts, because its postStart hook fails{detail}"
    return in_pod(snapshot, pod, Kind.HOOK, cause, [f"pod {pod.ref.name}: {state.restarts} restarts"], 0.84)


def _init(snapshot: Snapshot, pod: Pod, container: Container, state: State) -> Fault | None:
    if not (container.init and state.running) or state.restarts > 1:
        return None
    age = snapshot.age(state.started)
    lines = [line for log in snapshot.logs_of(pod.ref, container.name) if not log.previous for line in log.lines[-30:]]
    troubled = Patterns(line for line in lines if line.alarming or _WAITING.search(line.text)).all
    repeated = [each for each in troubled if each.count >= 3]
    if age < (20 if repeated else _NOTABLE):
        return None
    cause = f"its init container {container.name} has not finished after {roughly(age)}"
    if repeated:
        cause += f", and keeps logging: {short(' / '.join(each.example for each in repeated[:2]))}"
    elif lines:
        cause += f", and its log ends with: {short(lines[-1].text)}"
    evidence = [f"pod {pod.ref.name} waits for it", *(f"log: {line.text}" for line in lines[-3:])]
    if repeated:
        confidence = 0.8 if age >= _NOTABLE else 0.58
    elif age > _STUCK:
        confidence = 0.65
    else:
        confidence = 0.45
    return replace(in_pod(snapshot, pod, Kind.INIT_WAITS, cause, evidence, confidence), symptom=True)


def _held_back(snapshot: Snapshot, pod: Pod) -> Iterator[Fault]:
    age, evidence = snapshot.age(pod.created), [f"pod {pod.ref.name} is Pending, and has no node"]
    if age < _NOTABLE:
        return
    if pod.spec.gates:
        cause = f"its pods have been held for {roughly(age)} by the scheduling gate {some(pod.spec.gates)}"
        # A queue such as Kueue holds batch work on purpose.
        is_queued = snapshot.workload_of(pod).kind in ("Job", "CronJob")
        yield in_pod(snapshot, pod, Kind.HELD_BACK, cause, evidence, 0.5 if is_queued else 0.8)
    elif pod.spec.scheduler != "default-scheduler" and not (pod.conditions or snapshot.events(pod.ref)):
        cause = f"its pods ask for the scheduler {pod.spec.scheduler}, which has not answered in {roughly(age)}"
        yield in_pod(snapshot, pod, Kind.HELD_BACK, cause, evidence, 0.78)


def _mounts(snapshot: Snapshot, pod: Pod) -> Iterator[Fault]:
    events = snapshot.events(pod.ref, "FailedMount", "FailedAttachVolume")
    # The kubelet's summary of a time-out says less than any other message.
    for event in [each for each in events if "timed out waiting for the condition" not in each.message] or events:
        kind, name = _lacking(event.message) or (Kind.MOUNT, "volume")
        if kind is Kind.MOUNT and "denied" in event.message.lower():
            kind = Kind.MOUNT_PERMISSION
        is_final = kind is not Kind.MOUNT or _FINAL_MOUNT_ERROR.search(event.message)
        # A first attempt often fails while the kubelet's caches fill, or a disk moves between nodes.
        if is_final or snapshot.age(event.first) > 120 or event.count > 6:
            cause = f"a volume cannot be mounted: {tidy(event.message)}"
            fault = in_pod(
                snapshot, pod, kind, cause, [f"pod {pod.ref.name} has not started"], 0.84 if is_final else 0.75
            )
            yield replace(fault, bears_on=re.escape(name))


def _sandbox(snapshot: Snapshot, pod: Pod) -> Iterator[Fault]:
    events = snapshot.events(pod.ref, "FailedCreatePodSandBox", "NetworkNotReady")
    if sum(each.count for each in events) >= 3 and snapshot.age(events[-1].last) < RECENT / 3:
        cause = f"{f'node {pod.node}' if pod.node else 'the node'} cannot set its pods up: {tidy(events[-1].message)}"
        yield replace(
            in_pod(snapshot, pod, Kind.SANDBOX, cause, [f"pod {pod.ref.name} has not started"], 0.8), symptom=True
        )
