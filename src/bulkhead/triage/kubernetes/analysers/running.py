"""Finds pods that do not get ready for no known reason, and workloads that someone has stopped."""

import re
from collections.abc import Iterator
from dataclasses import replace

from bulkhead.common.text.figures import roughly, some
from bulkhead.triage.finding import Ref
from bulkhead.triage.kubernetes import rollouts
from bulkhead.triage.kubernetes.analysers.crashes import at_limit, called, crashing, last_lines, last_words, where
from bulkhead.triage.kubernetes.analysers.probes import warming
from bulkhead.triage.kubernetes.fault import Edit, Fault, Kind, in_pod, target
from bulkhead.triage.kubernetes.graph import Graph
from bulkhead.triage.kubernetes.model import Autoscaler, Other, Pod, Workload
from bulkhead.triage.kubernetes.snapshot import RECENT, Snapshot
from bulkhead.triage.kubernetes.words import is_warning, short, tidy

# A pod that is merely slow to start is a lead after the first of these seconds, and a fault after the second.
_NOTABLE, _PATIENCE = 60, 300
_SIDECAR = re.compile("proxy|sidecar|envoy|agent|fluent|daprd")


def analyse(snapshot: Snapshot, graph: Graph) -> Iterator[Fault]:
    for pod in snapshot.unwell:
        if not any(crashing(snapshot, state) for state in pod.states.values()):
            yield from _unready(snapshot, pod)
    scaled = {each.target for each in snapshot.of(Autoscaler)}
    scaled.update(ref for each in snapshot.of(Other) if each.ref.kind.startswith("Scaled") for ref in each.refers)
    for workload in snapshot.of(Workload):
        if workload.ref.kind in ("Deployment", "StatefulSet") and not workload.wanted:
            yield from _no_replicas(snapshot, graph, workload, workload.ref in scaled or bool(workload.owner))
        elif workload.paused:
            yield from _paused(snapshot, workload)


def _unready(snapshot: Snapshot, pod: Pod) -> Iterator[Fault]:
    containers, ready = list(snapshot.containers(pod)), pod.condition("Ready")
    if pod.ready or not (ready.status or pod.states) or any(warming(snapshot, pod, *each) for each in containers):
        return
    if any(container.init and state.running for container, state in containers):
        return
    is_done = any(state.exit_code == 0 and not (state.running or each.init) for each, state in containers)
    if is_done and snapshot.workload_of(pod).kind in ("Job", "CronJob"):
        yield from _held_open(snapshot, pod)
        return
    for container, state in containers:
        # With the restart policy Never, a sidecar keeps the pod Running after its main container has failed.
        if (
            state.exit_code
            and not (state.running or state.waiting or state.restarts)
            and snapshot.age(state.ended) > 30
        ):
            words = last_words(last_lines(snapshot, pod, container, state), state.exit_code)
            how = f"was OOMKilled {at_limit(container)}" if state.exit_reason == "OOMKilled" else f"has failed{words}"
            yield in_pod(snapshot, pod, Kind.CRASH, f"{called(container)} {how}", [where(pod, container, state)], 0.75)
            return
    age = min((snapshot.age(each) for each in (ready.since, pod.created) if each), default=0)
    warnings = [each for each in snapshot.events(pod.ref) if snapshot.age(each.last) < RECENT]
    delay = max((probe.delay for container, _ in containers for probe in container.probes.values()), default=0)
    # A program refuses its probe until it listens.
    telling = sum(each.count for each in warnings if each.reason != "Unhealthy" or "refused" not in each.message)
    others_serve = any(each.ready for each in snapshot.pods_of(snapshot.workload_of(pod)))
    notable = delay + (2 * _NOTABLE if others_serve and not telling else _NOTABLE)
    if (pod.created and age <= notable and telling <= 10) or pod.condition("PodScheduled").status == "False":
        return
    errors = [line for name in pod.states for log in snapshot.logs_of(pod.ref, name) for line in log.alarms[-3:]]
    errors = [line for line in errors if snapshot.age(line.when) < RECENT / 3 and not is_warning(line.text)]
    cause, evidence = _why_unready(snapshot, pod, age), [f"pod {pod.ref.name} is not Ready"]
    if errors:
        cause += f", and it logs: {short(errors[-1].text)}"
        evidence.append(f"log: {errors[-1].text}")
    if rollouts.has_time_left(snapshot, pod) and others_serve and len(errors) < 3:
        evidence.append("the rollout is within its deadline, and the former revision still serves")
        confidence = 0.5 if telling else 0.35
    elif telling or len(errors) >= 3 or age > delay + _PATIENCE or not pod.created:
        confidence = 0.6
    else:
        confidence = 0.45
    yield in_pod(snapshot, pod, Kind.UNREADY, cause, evidence, confidence)


def _held_open(snapshot: Snapshot, pod: Pod) -> Iterator[Fault]:
    """Report a run whose work is done, and whose sidecar does not stop."""
    left = [name for name, state in pod.states.items() if state.running]
    age = min(snapshot.age(state.ended) for state in pod.states.values() if not state.running)
    if left and all(map(_SIDECAR.search, left)) and age > _PATIENCE:
        cause = f"its work ended {roughly(age)} ago, but it cannot complete while container {some(left)} keeps running"
        yield in_pod(snapshot, pod, Kind.UNREADY, cause, [f"pod {pod.ref.name} is still Running"], 0.75)


def _why_unready(snapshot: Snapshot, pod: Pod, age: float) -> str:
    cause = f"a pod has not been ready for {roughly(age)}" if age else "a pod is not ready"
    gates = [name for name, each in pod.conditions.items() if "/" in name and each.status != "True"]
    if pod.condition("Ready").reason == "ReadinessGatesNotReady":
        return f"{cause}, held by a readiness gate: {some(gates) or tidy(pod.condition('Ready').message)}"
    if warnings := snapshot.events(pod.ref):
        return f"{cause}: {tidy(warnings[-1].message).rstrip(':')}"
    pulling = snapshot.events(pod.ref, "Pulling", "Pulled")
    return f"{cause}: its image is still being pulled" if pulling and pulling[-1].reason == "Pulling" else cause


def _paused(snapshot: Snapshot, workload: Workload) -> Iterator[Fault]:
    *_, newest = rollouts.revisions(snapshot, workload) or [workload]
    waiting = rollouts.changes(newest, workload)
    if waiting or sum(bool(each.wanted) for each in rollouts.revisions(snapshot, workload)) > 1:
        cause = "its rollout is paused, so its latest change has not reached all of its pods"
        yield Fault(workload.ref, cause, ["spec.paused is true", *waiting[:3]], 0.55, kind=Kind.PAUSED)


def _no_replicas(snapshot: Snapshot, graph: Graph, workload: Workload, has_autoscaler: bool) -> Iterator[Fault]:
    """Report a workload that is scaled to zero. That is often deliberate, so it is a cause only if callers fail."""
    services = snapshot.services_of(workload.ref)
    if any(snapshot.pods_of(each) for service in services for each in snapshot.behind(service) if each != workload.ref):
        return
    scaled = snapshot.events(workload.ref, "ScalingReplicaSet")[-1:]
    since = scaled[0].last if scaled else workload.changed or workload.created
    missed = [(by, lines[-1].text) for each in services for by, lines in graph.failing.get(each.ref, {}).items()]
    calling = [each for each in graph.callers.get(workload.ref, ()) if snapshot.pods_of(each)]
    complaining = any(map(snapshot.complaints.get, calling))
    is_automatic = has_autoscaler or snapshot.events(
        Ref("ScaledObject", *workload.ref[1:]), "KEDAScaleTargetDeactivated"
    )
    if not missed and (is_automatic or not (complaining or (services and snapshot.age(since) < 4 * RECENT))):
        return
    evidence = [*(f"{service.ref} has no endpoints" for service in services[:1]), *map(str, scaled)]
    if calling:
        evidence.append(f"it is called by {some(sorted(each.name for each in calling))}")
    evidence += (f"log of {by}: {line}" for by, line in missed[:2])
    if missed:
        confidence = 0.86
    elif complaining:
        confidence = 0.7
    else:
        confidence = 0.58 if calling else 0.55
    cause = "it is scaled to zero replicas" + (f", and calls from {missed[0][0].name} fail" if missed else "")
    fault = Fault(workload.ref, cause, evidence, confidence, kind=Kind.ZERO_REPLICAS, since=since)
    # Someone chose zero. It is undone only where callers are seen to fail, and the former number is known.
    if missed and scaled and not is_automatic and (former := re.search(r"from ([1-9]\d*)", scaled[0].message)):
        scale = ("scale", target(workload.ref), "--current-replicas=0", f"--replicas={former[1]}")
        fault = fault.fixed_by(snapshot, Edit(workload.ref, "replicas"), *scale)
    yield replace(fault, concerns=tuple(calling))
