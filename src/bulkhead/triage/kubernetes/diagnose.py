"""Runs the analysers over a snapshot, and puts each cause above its victims."""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import timedelta

from bulkhead.common.text.figures import some
from bulkhead.common.text.redact import redact_text
from bulkhead.triage.finding import Ref
from bulkhead.triage.kubernetes import culprits, rollouts
from bulkhead.triage.kubernetes.analysers import (
    addresses,
    admission,
    batch,
    controls,
    crashes,
    databases,
    dns,
    errors,
    evictions,
    gateways,
    general,
    images,
    nodes,
    paths,
    performance,
    permissions,
    policies,
    probes,
    running,
    scheduling,
    services,
    startup,
    volumes,
    webhooks,
)
from bulkhead.triage.kubernetes.fault import CAUSE, VAGUE, Fault, Kind
from bulkhead.triage.kubernetes.gitops.remedy import made_to_last
from bulkhead.triage.kubernetes.graph import Graph, reachable
from bulkhead.triage.kubernetes.model import Workload
from bulkhead.triage.kubernetes.snapshot import Snapshot
from bulkhead.triage.kubernetes.timeline import Entry, timeline

ANALYSERS = (
    *(nodes, admission, webhooks, scheduling, volumes, images, startup, crashes, running, probes),
    *(batch, evictions, controls, permissions),
    *(services, addresses, gateways, dns, policies, paths, databases, performance, errors, general),
)
# This many of the best get the changes and new log lines that bear on them.
_EXPLAINED = 10


@dataclass
class Diagnosis:
    faults: list[Fault]
    timeline: list[Entry]
    gaps: list[str]
    graph: Graph


def diagnose(snapshot: Snapshot, namespace: str = "") -> Diagnosis:
    """Run every analyser, and rank the faults. With a namespace, keep only those in it or affecting something in it."""
    graph, found, gaps = Graph(snapshot), list[Fault](), list(snapshot.gaps)
    for analyser in ANALYSERS:
        try:
            found += analyser.analyse(snapshot, graph)
        except Exception as error:  # One odd object must not hide what the other analysers find.
            gaps.append(f"the {analyser.__name__.rpartition('.')[2]} analyser failed: {error!r:.200}")
    faults = [_after_a_change(snapshot, each) for each in _merged(_unexplained(found))]
    faults = _demoted(graph, _merged(faults))
    entries = timeline(snapshot)
    if namespace:
        faults = [each for each in faults if _bears_on(each, namespace)]
        entries = [each for each in entries if _namespace_of(each.object) in ("", namespace)]
    faults.sort(key=lambda each: (-each.confidence, each.object, each.kind.value))
    faults[:_EXPLAINED] = (_with_context(snapshot, graph, each, entries) for each in faults[:_EXPLAINED])
    return Diagnosis([_for_display(_managed(snapshot, each, gaps)) for each in faults], entries, gaps, graph)


def _managed(snapshot: Snapshot, fault: Fault, gaps: list[str]) -> Fault:
    try:
        return made_to_last(snapshot, fault)
    except Exception as error:  # One odd custom resource must not hide the findings.
        gaps.append(f"what manages {fault.object}: {error!r:.200}")
        advice = "No fix is offered, because triage failed to work out what manages this object."
        return replace(fault, fix=None, check=None, advice=(advice,))


def _for_display(fault: Fault) -> Fault:
    """Prepare a fault for display. Secrets are redacted, since programs often log their settings as they fail."""
    cause, *evidence = (redact_text(each) for each in (fault.cause, *fault.evidence))
    if fault.confidence < CAUSE:
        fault = replace(fault, fix=None, check=None)
    return replace(fault, cause=cause[0].upper() + cause[1:], evidence=evidence)


def _is_global(fault: Fault) -> bool:
    return fault.object.kind in ("Node", "Lease")


def _namespace_of(ref: Ref) -> str:
    return ref.name if ref.kind == "Namespace" else ref.namespace


def _bears_on(fault: Fault, namespace: str) -> bool:
    namespaces = {_namespace_of(ref) for ref in (*fault.reach, *fault.concerns)} - {""}
    return namespace in namespaces or not namespaces or _is_global(fault)


def _unexplained(found: list[Fault]) -> list[Fault]:
    """Drop what the general layer says of an object that another analyser has accounted for."""
    general_kinds = (Kind.CONDITION, Kind.WARNING)
    explained = {
        ref
        for each in found
        if each.kind not in general_kinds and each.confidence >= CAUSE
        for ref in each.reach
        if ref == each.object or each.object.kind != "Node"
    }
    return [each for each in found if each.kind not in general_kinds or each.object not in explained]


def _after_a_change(snapshot: Snapshot, fault: Fault) -> Fault:
    """A ConfigMap whose key the workload quotes comes before a rollout, and that before one tied only by its time."""
    settings = culprits.to_settings(snapshot, fault)
    if settings.object != fault.object and settings.confidence >= 0.8:
        return settings
    blamed = rollouts.blame(snapshot, fault)
    return culprits.to_node(snapshot, settings) if blamed is fault else blamed


def _merged(found: list[Fault]) -> list[Fault]:
    """Keep one fault for each object and kind. A fault that gives a cause absorbs those that give none."""
    by_object: dict[Ref, list[Fault]] = defaultdict(list)
    for fault in sorted(found, key=lambda each: (each.kind in VAGUE or each.confidence < CAUSE, -each.confidence)):
        kept = by_object[fault.object]
        same = next((index for index, each in enumerate(kept) if each.kind is fault.kind), None)
        if same is None and not (kept and fault.kind in VAGUE and kept[0].confidence >= min(fault.confidence, CAUSE)):
            kept.append(fault)
            continue
        best = kept[same or 0]
        kept[same or 0] = replace(
            best,
            evidence=[*dict.fromkeys([*best.evidence, *fault.evidence[: 1 if same is not None else 4]])][:12],
            confidence=max(best.confidence, fault.confidence),
            affects=tuple(dict.fromkeys((*best.affects, *fault.affects))) if fault.affects else best.affects,
            owners=best.owners | fault.owners,
            since=min(filter(None, (best.since, fault.since)), default=None),
        )
    return [fault for kept in by_object.values() for fault in kept]


def _demoted(graph: Graph, faults: list[Fault]) -> list[Fault]:
    """Cap a symptom's confidence at half that of a fault in anything that it runs on or calls, even indirectly."""
    callers = defaultdict(set, {callee: set(found) for callee, found in graph.callers.items()})
    for fault in faults:
        for suspect in fault.suspects:
            callers[suspect].add(fault.object)
    causes: dict[Ref, Fault] = {}
    visited: set[Ref] = set()
    for fault in sorted(faults, key=lambda each: (each.confidence < CAUSE, each.symptom, -each.confidence)):
        if fault.symptom and fault.object in causes:
            continue  # In a cycle, each would otherwise be the other's victim.
        # Among mere leads, the graph still tells which is nearer to the cause.
        own = fault.reach if fault.confidence >= CAUSE and not fault.symptom else ()
        for ref in (*own, *reachable(callers, fault.reach, visited) - {fault.object}):
            causes.setdefault(ref, fault)

    def cause_of(fault: Fault) -> Fault | None:
        cause = causes.get(fault.object)
        is_victim = fault.symptom and cause and cause is not fault and cause.confidence >= min(fault.confidence, CAUSE)
        # That calls to something fail explains no more than other errors.
        return cause if cause and is_victim and (cause.kind is not Kind.CALLS_FAIL or fault.kind in VAGUE) else None

    # The graph knows a fault's callers. These are its other victims, such as what a broken webhook refuses.
    victims: dict[int, list[Ref]] = defaultdict(list)
    for fault in faults:
        if fault.suspects and (cause := cause_of(fault)):
            victims[id(cause)] += fault.reach

    def demoted(fault: Fault) -> Fault:
        if not (cause := cause_of(fault)):
            return replace(fault, concerns=(*fault.concerns, *victims[id(fault)]))
        evidence = [*fault.evidence, f"this is probably an effect of the fault in {cause.object}"]
        confidence = min(fault.confidence, cause.confidence / 2)
        return replace(fault, evidence=evidence, confidence=confidence, fix=None, check=None)

    return [*map(demoted, faults)]


def _changes_before(snapshot: Snapshot, graph: Graph, fault: Fault, entries: list[Entry]) -> list[Entry]:
    """Return the changes to a fault's own objects, and the earlier changes to what those use or call."""
    related = culprits.surroundings(snapshot, graph, fault)
    workloads = (snapshot.objects.get(ref) for ref in fault.reach if ref in snapshot.workloads)
    born = max((each.created for each in workloads if each and each.created), default=None)
    found = []
    for each in entries:
        # What was made together with the workload is no change to it.
        is_news = each.what != "created" or (born and each.when > born + timedelta(seconds=10))
        came_first = not fault.since or each.when <= fault.since + timedelta(seconds=5)
        if each.change and each.object in related and is_news and (each.object in fault.reach or came_first):
            found.append(each)
    return found


def _with_context(snapshot: Snapshot, graph: Graph, fault: Fault, entries: list[Entry]) -> Fault:
    evidence, since = list(fault.evidence), fault.since
    if workload := snapshot.get(Workload, fault.object):
        evidence.append(f"{workload.ref} has {workload.ready} of {workload.wanted} replicas ready")
    elif fault.affects and not _is_global(fault):
        evidence.append(f"it affects {some([str(each) for each in fault.affects])}")
    changes = _changes_before(snapshot, graph, fault, entries)
    evidence += (f"at {each.when:%H:%M:%S} UTC, {each.object}: {each.what}" for each in changes[-3:])
    for pod in snapshot.pods_of(fault.object)[:3] if since else ():
        for log in (log for name in pod.states for log in snapshot.logs_of(pod.ref, name) if not log.previous):
            new = errors.new_errors(snapshot, log, since and since - timedelta(seconds=30))
            evidence += (errors.told(each) for each in new[:2] if not any(each.example[:200] in e for e in evidence))
    return replace(fault, evidence=[each[:1000] for each in dict.fromkeys(evidence)][:20])
