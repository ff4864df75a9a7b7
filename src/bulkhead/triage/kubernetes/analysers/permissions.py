"""Finds workloads whose requests the cluster's own API server refuses."""

import re
from collections.abc import Iterator
from dataclasses import replace

from bulkhead.triage.finding import Ref
from bulkhead.triage.kubernetes.edits import written
from bulkhead.triage.kubernetes.fault import Fault, Kind
from bulkhead.triage.kubernetes.graph import Graph
from bulkhead.triage.kubernetes.model import Other, Pod
from bulkhead.triage.kubernetes.snapshot import RECENT, Snapshot

# A program may print the server's message inside JSON, with any number of backslashes before each quote.
_REFUSED = re.compile(
    r'User \\*"system:serviceaccount:([\w.-]+):([\w.-]+)\\*" cannot (\w+) resource \\*"([\w./-]+)\\*"'
    r'(?:.{0,80}?(in the namespace \\*"[\w-]+|at the cluster scope))?'
)
_API_SERVER = re.compile(r"kubernetes\.default|KUBERNETES_SERVICE_HOST|/apis?/[\w./-]*v1/(namespaces|pods|nodes)")


def analyse(snapshot: Snapshot, graph: Graph) -> Iterator[Fault]:
    for log in snapshot.logs:
        pod = snapshot.get(Pod, log.pod)
        if not pod or "orbidden" not in log.text or (log.previous and pod.ready) or pod.phase == "Succeeded":
            continue
        workload = snapshot.workload_of(pod)
        account = Ref("ServiceAccount", pod.ref.namespace, pod.spec.service_account)
        lines = [
            each
            for each in log.lines
            if "orbidden" in each.text and (not pod.ready or snapshot.age(each.when) < RECENT / 3)
        ]
        if pod.ready and not (len(lines) > 1 and snapshot.goes_on(workload, lines)):
            continue
        stated = [(found, line) for line in lines if (found := _REFUSED.search(line.text))]
        commands = " ".join(each.command for each in pod.spec.containers)
        # A controller also logs the refusals of other accounts, on whose behalf it acts.
        if own := [(found, line) for found, line in stated if (found[1], found[2]) == account[1:]]:
            found, line = own[-1]
            scope = re.sub(r'\\*"', "", found[5] or "")
            cause = f"RBAC forbids its service account {account.name} to {found[3]} {found[4]} {scope}".strip()
            confidence = 0.85
        elif lines and not stated and "403" in lines[-1].text and _API_SERVER.search(f"{lines[-1].text} {commands}"):
            cause = f"the API server answers its service account {account.name} with 403 Forbidden"
            line, confidence = lines[-1], 0.75
        else:
            continue
        evidence = [f"log: {line.text}"]
        since = lines[0].when
        fault = Fault(workload, cause, evidence, confidence, kind=Kind.FORBIDDEN, concerns=(account,), since=since)
        yield _after_an_edit(snapshot, fault, account)


def _after_an_edit(snapshot: Snapshot, fault: Fault, account: Ref) -> Fault:
    """If a role that is bound to the account has just been edited, return the fault as that role's."""
    bindings = (each for each in snapshot.of(Other) if each.ref.kind.endswith("RoleBinding") and account in each.refers)
    roles = (snapshot.objects.get(ref) for each in bindings for ref in each.refers if ref.kind.endswith("Role"))
    for role in filter(None, roles):
        for edit in written(role):
            if "rules" in edit.fields and snapshot.age(edit.when) < 4 * RECENT:
                cause = f"its rules changed at {edit.when:%H:%M:%S} UTC, and now, for {fault.object}, {fault.cause}"
                return replace(fault, object=role.ref, cause=cause, affects=(fault.object,))
    return fault
