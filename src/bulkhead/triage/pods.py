"""Why a pod is not serving: it cannot be scheduled, cannot start, keeps crashing, or never gets ready."""

import re
from dataclasses import dataclass
from typing import Literal

from bulkhead.triage.snapshot import Snapshot, condition, dig, ref
from bulkhead.wire.words import Json

_PULL = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_CONFIG = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_ALARMING = re.compile(r"error|fatal|panic|exception|refused|denied|cannot|failed", re.IGNORECASE)
# A pod that is merely slow to start is not a finding.
_PATIENCE_SECONDS = 300


@dataclass(frozen=True)
class Trouble:
    kind: Literal["scheduling", "image", "configuration", "memory", "crash", "unready", "creation"]
    cause: str
    evidence: list[str]
    container: str = ""


def trouble(pod: Json, snapshot: Snapshot) -> Trouble | None:
    if dig(pod, "status", "phase") in ("Succeeded", "Failed"):
        return None
    name = f"pod {pod['metadata']['name']}"
    if (scheduled := condition(pod, "PodScheduled")).get("reason") == "Unschedulable":
        why = scheduled.get("message", "no node fits").partition(" preemption:")[0]
        return Trouble(
            "scheduling", f"its pods cannot be scheduled: {why}", [f"{name} is Pending, Unschedulable: {why}"]
        )
    for key in ("initContainerStatuses", "containerStatuses"):
        for status in dig(pod, "status", key) or ():
            if not status.get("ready") and (found := _container(pod, status, snapshot)):
                return found
    if condition(pod, "Ready").get("status") == "False":
        warnings = snapshot.warnings(ref("Pod", pod))
        if warnings or snapshot.age(pod) > _PATIENCE_SECONDS:
            why = f": {warnings[-1].partition(': ')[2]}" if warnings else ""
            return Trouble("unready", f"its pods do not get ready{why}", [f"{name} is not Ready"])
    return None


def _container(pod: Json, status: Json, snapshot: Snapshot) -> Trouble | None:
    name, waiting = status["name"], dig(status, "state", "waiting") or {}
    spec: Json = next(
        (c for c in (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]) if c["name"] == name), {}
    )
    where = f"pod {pod['metadata']['name']}, container {name}"
    said = f"{where}: {waiting.get('reason')}: {waiting.get('message', '')}".rstrip(": ")
    if waiting.get("reason") in _PULL:
        return Trouble("image", f"the image {spec.get('image')} cannot be pulled", [said], name)
    if waiting.get("reason") in _CONFIG:
        return Trouble("configuration", f"container {name} cannot start: {waiting.get('message')}", [said], name)

    ended = dig(status, "state", "terminated") or dig(status, "lastState", "terminated") or {}
    restarts = status.get("restartCount", 0)
    if waiting.get("reason") != "CrashLoopBackOff" and not (ended.get("exitCode") and restarts > 1):
        return None
    evidence = [
        f"{where}: CrashLoopBackOff, {restarts} restarts, last exit {ended.get('exitCode')} ({ended.get('reason')})"
    ]
    if ended.get("reason") == "OOMKilled":
        limit = dig(spec, "resources", "limits", "memory") or "the node's memory"
        return Trouble(
            "memory", f"container {name} is OOMKilled at its limit of {limit}, in a crash loop", evidence, name
        )
    lines = snapshot.logs.get((ref("Pod", pod), name)) or ended.get("message", "").strip().splitlines()
    telling = [line for line in lines if _ALARMING.search(line)][-3:] or lines[-3:]
    why = f": {telling[-1][:300]}" if telling else f", exiting with status {ended.get('exitCode')}"
    return Trouble(
        "crash", f"container {name} is in a crash loop{why}", evidence + [f"log: {line}" for line in telling], name
    )
