"""Looks at each cluster, prints findings, and says on standard error what was not seen."""

import json
import os
import re
import sys

from bulkhead.common.text.redact import redact_text
from bulkhead.triage.finding import Ref, connectors, setting
from bulkhead.triage.garbage import uncollected
from bulkhead.triage.kubernetes.api import clusters
from bulkhead.triage.kubernetes.collect import collect
from bulkhead.triage.kubernetes.diagnose import diagnose
from bulkhead.triage.kubernetes.fault import Fault
from bulkhead.triage.kubernetes.graph import Graph, reachable
from bulkhead.triage.kubernetes.model import Service
from bulkhead.triage.kubernetes.prometheus import measure
from bulkhead.triage.kubernetes.question import weighed, words_of
from bulkhead.triage.kubernetes.snapshot import Snapshot
from bulkhead.triage.kubernetes.timeline import condensed
from bulkhead.triage.times import stamp

NAMESPACE = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_MOST_FINDINGS, _MOST_ENTRIES = 1000, 500
_MOST_WITH_REACH, _MOST_REACHED = 50, 200


def report(snapshots: list[Snapshot], question: str, namespace: str, timeline: bool) -> tuple[list[str], list[str]]:
    """Diagnose the snapshots. Return the JSON lines to print, and a list of what was not seen."""
    diagnosed = [(each, diagnose(each, namespace)) for each in snapshots]
    faults, several = weighed(diagnosed, question), len(snapshots) > 1
    lines = [fault.line(snapshot.context if several else None) for snapshot, fault in faults[:_MOST_FINDINGS]]
    if question:  # With these fields, the runtime can tell which alerts a finding explains.
        graphs = {id(snapshot): diagnosis.graph for snapshot, diagnosis in diagnosed}
        for at, (snapshot, fault) in enumerate(faults[:_MOST_WITH_REACH]):
            lines[at] = json.dumps(json.loads(lines[at]) | reach(snapshot, graphs[id(snapshot)], fault))
        for at, (_, fault) in enumerate(faults[:_MOST_FINDINGS]):
            if fault.is_elsewhere:
                lines[at] = json.dumps(json.loads(lines[at]) | {"elsewhere": True})
    gaps = [gap for _, diagnosis in diagnosed for gap in diagnosis.gaps]
    for snapshot, diagnosis in diagnosed if timeline else ():
        where = f" in {snapshot.context}" if several else ""
        entries = condensed(diagnosis.timeline)
        for each in sorted(sorted(entries, key=lambda each: each.change)[-_MOST_ENTRIES:]):
            entry = {"when": stamp(each.when), "object": f"{each.object}{where}", "what": redact_text(each.what)}
            lines.append(json.dumps(entry | {"change": each.change}))
        if (more := len(entries) - _MOST_ENTRIES) > 0:
            gaps.append(f"{more:,} entries of the timeline{where}, first effects and then the oldest changes")
    if len(faults) > _MOST_FINDINGS:
        gaps.append(f"{len(faults) - _MOST_FINDINGS:,} weaker findings")
    return lines, gaps


def reach(snapshot: Snapshot, graph: Graph, fault: Fault) -> dict[str, list[str]]:
    """Return what a fault stops and what calls that, even indirectly, each with the Services in front of it."""

    def with_services(refs: set[Ref]) -> list[str]:
        namespaces = {ref.namespace for ref in refs}
        services = (each for namespace in namespaces if namespace for each in snapshot.of(Service, namespace))
        in_front = {each.ref for each in services if refs.intersection(snapshot.behind(each))}
        return sorted(map(str, refs | in_front))[:_MOST_REACHED]

    stopped = {*fault.reach, *fault.concerns}
    if service := snapshot.get(Service, fault.object):
        stopped.update(snapshot.behind(service))
    callers = set(graph.askers.get(fault.object, ()))
    callers |= reachable(graph.callers, stopped | callers)
    return {"affects": with_services(stopped), "callers": with_services(callers - stopped)}


@uncollected()
def main() -> int:
    question, namespace = os.environ.get("BULKHEAD_QUESTION", ""), os.environ.get("BULKHEAD_NAMESPACE", "")
    if namespace and not re.fullmatch(NAMESPACE, namespace):
        sys.exit("BULKHEAD_NAMESPACE holds no namespace's name.")
    snapshots = [collect(each, namespace, words_of(question)) for each in clusters()]
    reached = any(kind == "Pod" for each in snapshots for kind, _ in each.seen)
    sources = connectors("prometheus") if reached else []
    gaps = [gap for name in sources for gap in measure(snapshots, name, setting(name, "URL").rstrip("/"), namespace)]
    lines, unseen = report(snapshots, question, namespace, bool(os.environ.get("BULKHEAD_TIMELINE")))
    sys.stdout.writelines(f"{line}\n" for line in lines)
    sys.stderr.writelines(f"{gap}\n" for gap in (*unseen, *gaps))
    return int(not reached)
