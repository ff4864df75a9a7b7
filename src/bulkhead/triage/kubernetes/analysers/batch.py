"""Finds Jobs and single pods that have failed, and CronJobs that start no runs."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from bulkhead.common.text.figures import roughly
from bulkhead.triage.finding import Ref
from bulkhead.triage.kubernetes.analysers.crashes import at_limit, called, last_lines, last_words, where
from bulkhead.triage.kubernetes.analysers.startup import never_ran
from bulkhead.triage.kubernetes.fault import Fault, Kind
from bulkhead.triage.kubernetes.graph import Graph
from bulkhead.triage.kubernetes.model import CronJob, Job, Pod
from bulkhead.triage.kubernetes.snapshot import RECENT, Snapshot
from bulkhead.triage.kubernetes.words import tidy

_DAY = 86_400
_REPLACE_THEIR_PODS = ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "CronJob", "ReplicationController")
_NAMED_SCHEDULES = {"@hourly": 3600, "@daily": _DAY, "@midnight": _DAY}


def analyse(snapshot: Snapshot, graph: Graph) -> Iterator[Fault]:
    for runs in _runs(snapshot).values():
        failures = (_job(snapshot, job) for job in runs)
        if found := sorted(filter(None, failures), key=lambda each: -each.confidence):
            yield found[0]
    for workload, pods in snapshot.failed.items():
        if _is_alone(snapshot, workload, pods[0]) and pods[0].reason != "Evicted" and not pods[0].deleted:
            why, evidence = _ending(snapshot, pods[0])
            ended = max(filter(None, (each.ended for each in pods[0].states.values())), default=pods[0].created)
            yield _aged(
                snapshot, Fault(workload, f"it has failed: {why}", evidence, 0.82, kind=Kind.RUN_FAILED, since=ended)
            )
    for cron_job in snapshot.of(CronJob):
        yield from _skipped(snapshot, cron_job)


def _is_alone(snapshot: Snapshot, workload: Ref, pod: Pod) -> bool:
    """Return whether only this failed pod tells of its workload: it has no owner, or the owner was not seen."""
    if workload.kind == "Pod":
        return True
    if workload in snapshot.objects or workload.kind in _REPLACE_THEIR_PODS:
        return False
    later = (
        each for each in snapshot.owned_by(Pod, workload) if snapshot.age(each.created) <= snapshot.age(pod.created)
    )
    return not any(each.phase == "Succeeded" for each in later)


def _runs(snapshot: Snapshot) -> dict[Ref, list[Job]]:
    """Return each workload's Jobs since its last success, the newest first."""
    found: dict[Ref, list[Job]] = defaultdict(list)
    recovered = set()
    for job in sorted(snapshot.of(Job), key=lambda each: snapshot.age(each.created)):
        workload = snapshot.workload_of(job)
        cron_job = snapshot.get(CronJob, workload)
        last_success = cron_job.last_success if cron_job else None
        if job.succeeded or (last_success and job.created and last_success > job.created):
            recovered.add(workload)
        if workload not in recovered:
            found[workload].append(job)
    return found


def _job(snapshot: Snapshot, job: Job) -> Fault | None:
    failure = next(
        (each for name in ("Failed", "FailureTarget") if (each := job.condition(name)).status == "True"), None
    )
    workload = snapshot.workload_of(job)
    pods = [each for each in snapshot.owned_by(Pod, job.ref) if each.phase == "Failed"]
    pods.sort(key=lambda each: snapshot.age(each.created))
    if not (failure or pods):
        return None
    run = "it" if workload == job.ref else f"its run {job.ref.name}"
    why, evidence = _ending(snapshot, pods[0]) if pods else ("", [])
    if not failure:
        cause = f"{run} is being retried, after {len(pods)} failed {'tries' if pods[1:] else 'try'}: {why}"
        return Fault(workload, cause, evidence, 0.8 if pods[1:] else 0.55, kind=Kind.RUN_FAILED, symptom=True)
    evidence.insert(0, f"{job.ref} is Failed: {failure.reason}: {failure.message}".rstrip(": "))
    if failure.reason == "DeadlineExceeded":
        limit = f" of {job.deadline} s" if job.deadline else ""
        cause = f"{run} was stopped, because it ran past its deadline{limit} (activeDeadlineSeconds)"
    elif why:
        cause = f"{run} has failed: {why}"
    else:
        cause = f"{run} has failed ({tidy(failure.message) or failure.reason}), and its pods are gone with their logs"
    confidence = 0.82 if why or failure.reason == "DeadlineExceeded" else 0.72
    since = failure.since or job.created
    fault = Fault(workload, cause, evidence, confidence, kind=Kind.RUN_FAILED, since=since, concerns=(job.ref,))
    return _aged(snapshot, replace(fault, symptom="OOMKilled" not in cause))


def _aged(snapshot: Snapshot, fault: Fault) -> Fault:
    """A failure stays in the cluster until someone deletes it. An old one must not outrank today's trouble."""
    age = snapshot.age(fault.since)
    if age <= 4 * RECENT:
        return fault
    confidence = 0.62 if age < 2 * _DAY or fault.object.kind == "CronJob" else 0.4
    return replace(fault, evidence=[*fault.evidence, f"that was {roughly(age)} ago"], confidence=confidence)


def _ending(snapshot: Snapshot, pod: Pod) -> tuple[str, list[str]]:
    """Say why a pod failed."""
    if pod.reason and pod.message:
        return f"{pod.reason}: {tidy(pod.message)}", [f"pod {pod.ref.name}: {pod.reason}: {pod.message}"]
    failed = [(container, state) for container, state in snapshot.containers(pod) if state.exit_code]
    # The first to end has usually brought down the others.
    for container, state in sorted(failed, key=lambda each: -snapshot.age(each[1].ended))[:1]:
        ending = last_lines(snapshot, pod, container, state)
        evidence = [where(pod, container, state), *(f"log: {line.text}" for line in ending[-3:])]
        if state.exit_reason == "OOMKilled":
            return f"{called(container)} was OOMKilled {at_limit(container)}", evidence
        if never_ran(state):
            return f"{called(container)} could not start: {tidy(state.exit_message)}", evidence
        words = last_words(ending, state.exit_code)
        status = f" with exit status {state.exit_code}" if words.startswith(":") else ""
        return f"{called(container)} ended{status}{words.removeprefix(',')}", evidence
    return "the cluster does not say why", [f"pod {pod.ref.name} is Failed"]


def _skipped(snapshot: Snapshot, cron_job: CronJob) -> Iterator[Fault]:
    evidence = [f"its schedule is {cron_job.schedule}"]
    if cron_job.last_success:
        evidence.append(f"its last success was {roughly(snapshot.age(cron_job.last_success))} ago")
    if cron_job.suspended:
        # Someone chose that, so it is only a lead.
        confidence = 0.55 if snapshot.age(cron_job.changed or cron_job.created) < 7 * _DAY else 0.3
        yield Fault(cron_job.ref, "it is suspended, so it starts no runs", evidence, confidence, kind=Kind.RUNS_SKIPPED)
        return
    running = [each for each in snapshot.owned_by(Job, cron_job.ref) if each.active and cron_job.forbids_overlap]
    skipped, interval = snapshot.events(cron_job.ref, "JobAlreadyActive"), _interval(cron_job.schedule)
    for job in running[:1]:
        age = snapshot.age(job.created)
        missed = int(age // interval) if interval else 0
        if missed or any(snapshot.age(each.last) < age for each in skipped):
            cause = f"its run {job.ref.name} is still active after {roughly(age)}, and Forbid lets no other start"
            evidence += map(str, skipped[-1:])
            confidence, concerns = 0.75 if missed > 1 else 0.55, (Ref("Job", *job.ref[1:]),)
            yield Fault(cron_job.ref, cause, evidence, confidence, kind=Kind.RUNS_SKIPPED, concerns=concerns)


def _interval(schedule: str) -> int | None:
    """Return the seconds between runs, for a schedule that is the same every day and evenly spaced."""
    if not (found := re.fullmatch(r"(\*|\d+)(?:/(\d+))? (\*|\d+)(?:/(\d+))? \* \* \*", schedule.strip())):
        return _NAMED_SCHEDULES.get(schedule.strip())
    if found[1] == "*" or found[2]:
        return 60 * int(found[2] or 1) if found[3] == "*" and not found[4] else None
    return 3600 * int(found[4] or 1) if found[3] == "*" else _DAY
