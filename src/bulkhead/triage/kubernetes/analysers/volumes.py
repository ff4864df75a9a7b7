"""Finds pods that wait for a claim, because the claim does not exist or no volume fits it."""

from collections.abc import Iterator
from dataclasses import replace

from bulkhead.common.text.figures import some
from bulkhead.triage.finding import Ref
from bulkhead.triage.kubernetes.analysers.admission import kind_of, usage
from bulkhead.triage.kubernetes.analysers.scheduling import quoted, refusal
from bulkhead.triage.kubernetes.fault import Fault, Kind, in_pod, spell
from bulkhead.triage.kubernetes.graph import Graph
from bulkhead.triage.kubernetes.model import Claim, Quota, StorageClass, Volume
from bulkhead.triage.kubernetes.parse import quantity
from bulkhead.triage.kubernetes.snapshot import Snapshot

# Few provisioners make a smaller volume than this, in bytes.
_SMALLEST = 2**30
# Seconds for which a change to a quota counts as recent.
_LATELY = 3600


def analyse(snapshot: Snapshot, graph: Graph) -> Iterator[Fault]:
    for pod in snapshot.unwell:
        said = refusal(snapshot, pod)
        if "persistentvolumeclaim" not in said.lower() and "persistent volumes to bind" not in said:
            continue
        cause = "its pods cannot be scheduled, because they have no volume for a claim"
        evidence = [f"pod {pod.ref.name} is Pending", *quoted(snapshot, pod, said)]
        waiting = in_pod(snapshot, pod, Kind.CLAIM_UNBOUND, cause, evidence, 0.8)
        claims = (
            snapshot.get(Claim, Ref("PersistentVolumeClaim", pod.ref.namespace, name)) for name in pod.spec.claims
        )
        if pod.spec.claims and all(claim and _on_its_way(snapshot, claim) for claim in claims):
            continue
        found = []
        for name in pod.spec.claims:
            ref = Ref("PersistentVolumeClaim", pod.ref.namespace, name)
            if claim := snapshot.get(Claim, ref):
                if claim.phase != "Bound":
                    found.append(_unbound(snapshot, waiting, claim))
            elif f'"{name}" not found' in said or snapshot.lacks(ref):
                found.append(_missing(snapshot, waiting, ref))
        yield from found or [waiting]


def _on_its_way(snapshot: Snapshot, claim: Claim) -> bool:
    """Return whether the claim is new, and its storage class provisions volumes and has reported no failure."""
    found = snapshot.get(StorageClass, Ref("StorageClass", "", claim.storage_class))
    new = claim.created and snapshot.age(claim.created) < 60 and not (claim.selector or snapshot.events(claim.ref))
    return bool(found and found.provisions and new and (claim.phase == "Bound" or not claim.volume))


def _missing(snapshot: Snapshot, waiting: Fault, claim: Ref) -> Fault:
    """A refused claim leaves no record, so a quota is blamed only if it is full, nearly so, or has just been set."""
    for quota in snapshot.of(Quota, claim.namespace):
        for resource, hard in quota.hard.items():
            if kind_of(resource) is not Kind.STORAGE_QUOTA:
                continue
            room = quantity(hard) - quantity(quota.used.get(resource, ""))
            written, sized = quota.changed or quota.created, resource.endswith("storage")
            if room <= 0:
                confidence, state = 0.78, f"has no {resource} left"
            elif sized and room <= _SMALLEST:
                confidence, state = 0.7, f"has little {resource} left"
            elif sized and written and snapshot.age(written) < _LATELY:
                confidence, state = 0.7, f"has lately limited {resource} to {hard}"
            else:
                waiting = replace(waiting, evidence=[*waiting.evidence, usage(quota, resource)])
                continue
            cause = f"the claim {claim.name} does not exist, and this quota {state}"
            fault = replace(waiting, object=quota.ref, cause=cause, confidence=confidence)
            evidence = [usage(quota, resource), *waiting.evidence]
            return replace(fault, evidence=evidence, kind=Kind.STORAGE_QUOTA, affects=(waiting.object,))
    cause = f"its pods cannot be scheduled, because the claim {claim.name} does not exist"
    return replace(waiting, cause=cause, confidence=0.85, kind=Kind.CLAIM_MISSING)


def _unbound(snapshot: Snapshot, waiting: Fault, claim: Claim) -> Fault:
    events = snapshot.events(claim.ref, "ProvisioningFailed", "FailedBinding", "VolumeMismatch", "ExternalProvisioning")
    failed = any(each.reason == "ProvisioningFailed" for each in events)
    otherwise = "provisioning its volume failed" if failed else "no volume has been bound to it"
    kind, why = _why(snapshot, claim) or (Kind.CLAIM_UNBOUND, otherwise)
    cause = f"the pods of {waiting.object} wait for this claim, and {why}"
    evidence = [*map(str, events[-2:]), *waiting.evidence]
    fault = replace(waiting, object=claim.ref, cause=cause, evidence=evidence, confidence=0.86)
    return replace(fault, kind=kind, affects=(waiting.object,))


def _why(snapshot: Snapshot, claim: Claim) -> tuple[Kind, str] | None:
    name = Ref("StorageClass", "", claim.storage_class)
    volumes = [each for each in snapshot.of(Volume) if claim.volume in ("", each.ref.name)]
    unknown = snapshot.lacks(name) or any(f'"{name.name}" not found' in e.message for e in snapshot.events(claim.ref))
    if claim.storage_class and unknown and not any(each.storage_class == name.name for each in volumes):
        offered = {each.ref.name for each in snapshot.of(StorageClass)} | {each.storage_class for each in volumes}
        hint = f"; there is {some(sorted(offered - {''}))}" if offered - {""} else ""
        return Kind.CLAIM_CLASS, f"its storage class {claim.storage_class} does not exist{hint}"
    if (found := snapshot.get(StorageClass, name)) and found.provisions and not (claim.volume or claim.selector):
        return None

    def distance(volume: Volume) -> tuple[int, int, bool]:
        shared = set(volume.ref.name.split("-")) & set(claim.ref.name.split("-")) - {"pv", "pvc"}
        return len(_misfits(claim, volume)), -len(shared), bool(volume.claim)

    closest = min(volumes, key=distance, default=None)
    if not closest or not (misfits := _misfits(claim, closest)):
        return None
    return misfits[0][0], f"the closest volume, {closest.ref.name}, {' and '.join(why for _, why in misfits)}"


def _misfits(claim: Claim, volume: Volume) -> list[tuple[Kind, str]]:
    selector, labels = " and ".join(map(str, claim.selector)), spell(volume.labels) or "no labels"
    tests = (
        (volume.claim in (None, claim.ref), Kind.VOLUME_TAKEN, f"is held by {volume.claim} ({volume.phase})"),
        (
            volume.storage_class == claim.storage_class,
            Kind.CLAIM_CLASS,
            f"has the class {volume.storage_class!r}, not {claim.storage_class!r}",
        ),
        (
            set(claim.modes) <= set(volume.modes),
            Kind.CLAIM_MODE,
            f"offers {some(volume.modes)}, not {some(claim.modes)}",
        ),
        (volume.volume_mode == claim.volume_mode, Kind.CLAIM_MODE, f"is {volume.volume_mode}, not {claim.volume_mode}"),
        (quantity(volume.size) >= quantity(claim.size), Kind.CLAIM_SIZE, f"holds {volume.size}, not {claim.size}"),
        (
            all(each.holds(volume.labels) for each in claim.selector),
            Kind.CLAIM_SELECTOR,
            f"has {labels}, not {selector}",
        ),
    )
    return [(kind, why) for fits, kind, why in tests if not fits]
