"""The kubernetes skill's triage: look at each cluster, print findings, and say on standard error what was not seen."""

import os
import re
import sys
from dataclasses import replace

from bulkhead.triage import services, workloads
from bulkhead.triage.collect import collect
from bulkhead.triage.finding import Finding, connectors
from bulkhead.triage.snapshot import WORKLOADS, Snapshot, ref


def analyse(snapshots: list[Snapshot], question: str) -> list[tuple[Snapshot, Finding]]:
    """Where the question names workloads, Services, namespaces or clusters, findings elsewhere count for half.

    That keeps an unrelated fault in view, and below what is fixed without a model.
    """
    words = set(re.findall(r"[a-z0-9](?:[a-z0-9.-]*[a-z0-9])?", question.lower()))
    known = [ref(kind, item) for each in snapshots for kind in (*WORKLOADS, "Service") for item in each.of(kind)]
    names = words & {each.name for each in known} - {"kubernetes"}
    namespaces = words & {each.namespace for each in known} - names
    clusters = words & {each.context.lower() for each in snapshots} - {"cluster"}
    found = []
    for snapshot in snapshots:
        for finding in (*workloads.analyse(snapshot), *services.analyse(snapshot)):
            about = (
                (finding.object.name, names),
                (finding.object.namespace, namespaces),
                (snapshot.context.lower(), clusters),
            )
            if any(asked and value not in asked for value, asked in about):
                finding = replace(finding, confidence=finding.confidence / 2)
            found.append((snapshot, finding))
    return sorted(found, key=lambda pair: (-pair[1].confidence, pair[1].object))


def main() -> int:
    collected = [collect(name) for name in connectors("kubernetes")]
    snapshots = [snapshot for snapshot, _ in collected]
    for snapshot, finding in analyse(snapshots, os.environ.get("BULKHEAD_QUESTION", "")):
        print(finding.line(snapshot.context if len(snapshots) > 1 else None))
    for _, gaps in collected:
        for gap in gaps:
            print(gap, file=sys.stderr)
    return 0 if any("Pod" in snapshot.items for snapshot in snapshots) else 1
