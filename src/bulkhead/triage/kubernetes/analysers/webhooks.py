"""Finds admission webhooks that cannot be called, and so refuse everything that they are asked about."""

import re
from collections.abc import Iterator

from bulkhead.common.text.figures import some
from bulkhead.triage.finding import Ref
from bulkhead.triage.kubernetes.analysers.admission import refusals
from bulkhead.triage.kubernetes.fault import Fault, Kind
from bulkhead.triage.kubernetes.graph import Graph
from bulkhead.triage.kubernetes.model import Service, Webhooks
from bulkhead.triage.kubernetes.snapshot import Snapshot
from bulkhead.triage.kubernetes.words import tidy

_FAILED = re.compile(r'failed calling webhook "([^"]+)": (?:failed to call webhook: )?(?:Post "([^"]*)": )?(.*)')
_SERVICE = re.compile(r"https://([a-z0-9-]+)\.([a-z0-9-]+)\.svc\b")


def analyse(snapshot: Snapshot, graph: Graph) -> Iterator[Fault]:
    configured = {hook.name: (each.ref, hook) for each in snapshot.of(Webhooks) for hook in each.hooks}
    blocked: dict[str, list[tuple[Ref, re.Match[str]]]] = {}
    for owner, said in refusals(snapshot):
        if found := _FAILED.search(said):
            blocked.setdefault(found[1], []).append((snapshot.workload_of(owner), found))
    for name, victims in blocked.items():
        found, workloads = victims[0][1], tuple(dict.fromkeys(each for each, _ in victims))
        configuration, hook = configured.get(name, (None, None))
        address = _SERVICE.match(found[2] or "")
        service = hook.service if hook else address and Ref("Service", address[2], address[1])
        why = (service and _unserved(snapshot, service)) or tidy(found[3])
        stopped = some([str(each) for each in workloads])
        cause = f"the admission webhook {name} cannot be called ({why}), so the pods of {stopped} cannot be created"
        yield _fault(snapshot, configuration or workloads[0], cause, [found[0]], 0.85, service, workloads)
    for name, (configuration, hook) in configured.items():
        if name not in blocked and hook.fails_closed and hook.service and (gap := _unserved(snapshot, hook.service)):
            cause = f"the admission webhook {name} cannot be called ({gap}), so it refuses every request that it covers"
            yield _fault(snapshot, configuration, cause, ["its failurePolicy is Fail"], 0.7, hook.service, ())


def _unserved(snapshot: Snapshot, ref: Ref) -> str | None:
    if snapshot.lacks(ref):
        return f"its {ref} does not exist"
    service = snapshot.get(Service, ref)
    if not (service and service.selector and snapshot.saw("Pod", ref.namespace)):
        return None
    is_served = any(pod.ready for each in snapshot.behind(service) for pod in snapshot.pods_of(each))
    return None if is_served else f"its {ref} has no endpoints"


def _fault(
    snapshot: Snapshot,
    about: Ref,
    cause: str,
    evidence: list[str],
    confidence: float,
    called: Ref | None,
    victims: tuple[Ref, ...],
) -> Fault:
    """Whatever is wrong with the webhook's own pods comes first."""
    service = snapshot.get(Service, called)
    suspects = (service.ref, *snapshot.behind(service)) if service else ()
    affects = tuple(each for each in victims if each != about)
    return Fault(
        about, cause, evidence, confidence, kind=Kind.WEBHOOK, affects=affects, symptom=True, suspects=suspects
    )
