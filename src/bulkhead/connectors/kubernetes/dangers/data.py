"""What a write deletes for good, now or through a controller."""

from collections.abc import Iterator

from bulkhead.common.text.figures import counted
from bulkhead.connectors.kubernetes.dangers.write import (
    Danger,
    Rank,
    Write,
    controller,
    listed,
    mapping,
    mappings,
    text,
    texts,
)
from bulkhead.connectors.kubernetes.payload import at

_RECLAIM = ("spec", "persistentVolumeReclaimPolicy")
_RETENTION = ("spec", "persistentVolumeClaimRetentionPolicy")
_HELD_IN = {
    "secrets": "its values",
    "configmaps": "its values",
    "volumesnapshots": "the snapshot too, unless its deletion policy is Retain",
    "volumesnapshotcontents": "the snapshot too, unless its deletion policy is Retain",
}


def check(write: Write) -> Iterator[Danger]:
    if write.about.verb == "deletecollection":
        yield _collection(write)
    elif write.evicts or (write.deletes and write.on("", "pods")):
        yield from _pod(write)
    elif write.deletes:
        yield from _deleted(write)
    elif write.edits:
        yield from _finalizers(write)
        yield from _policies(write)


def _collection(write: Write) -> Danger:
    about = write.about
    selectors = listed(value for key in ("labelSelector", "fieldSelector") if (value := write.query.get(key)))
    matching = f" that match {selectors}" if selectors else ""
    which = matching if write.query else " that the request selects"
    where = f"namespace {about.namespace}" if about.namespace else "the cluster"
    return Rank.DATA, f"This deletes all {about.resource} in {where}{which}, including any made after this was shown."


def _pod(write: Write) -> Iterator[Danger]:
    if not write.before:
        return
    volumes = mappings(write.before, "spec", "volumes")
    if names := [text(each, "name") for each in volumes if "emptyDir" in each or "ephemeral" in each]:
        kinds = listed(kind for kind in ("emptyDir", "ephemeral") if any(kind in each for each in volumes))
        yield (
            Rank.DATA,
            f"The data in the {kinds} volume{'s' if names[1:] else ''} {listed(names)} of {write.thing} will be lost.",
        )
    finished = at(write.before, "status", "phase") in ("Succeeded", "Failed")
    if not controller(write.before) and not finished:
        yield Rank.DATA, f"No controller owns {write.thing}, so Kubernetes will not create it again."
    grace = (
        write.body.get("gracePeriodSeconds") if isinstance(write.body, dict) else write.query.get("gracePeriodSeconds")
    )
    if grace in (0, "0") and not finished and controller(write.before).get("kind") == "StatefulSet":
        yield (
            Rank.DATA,
            f"This removes {write.thing} without waiting for it to stop. Its StatefulSet may then run two pods with "
            "the same identity, which can corrupt their data.",
        )


def _deleted(write: Write) -> Iterator[Danger]:
    if write.on("", "persistentvolumeclaims"):
        yield from _claim(write)
    elif write.on("", "persistentvolumes"):
        if at(write.before, *_RECLAIM) == "Retain":
            yield (
                Rank.OUTAGE,
                f"This removes {write.thing} from the cluster. Its storage is kept (reclaim policy Retain).",
            )
        else:
            yield Rank.DATA, f"This deletes {write.thing}, and can delete the storage behind it with all its data."
    elif write.on("", "namespaces"):
        claims = mappings(write.read("/api/v1", write.name, "persistentvolumeclaims"), "items")
        names = listed(text(each, "metadata", "name") for each in claims)
        including = f", including {counted(len(claims), 'volume claim')} ({names})" if claims else ""
        yield Rank.DATA, f"This deletes {write.thing} and everything in it{including}."
    elif write.on("apiextensions.k8s.io", "customresourcedefinitions"):
        kind = text(write.before, "spec", "names", "kind") or "object of that kind"
        yield Rank.DATA, f"This deletes the definition {write.name}, and with it every {kind} in the cluster."
    elif write.on("apps", "statefulsets"):
        if at(write.before, *_RETENTION, "whenDeleted") == "Delete" and _has_claims(write) and not write.orphans:
            yield (
                Rank.DATA,
                f"This also deletes the volume claims of {write.thing} (whenDeleted is Delete), "
                "and can delete their data.",
            )
    elif write.about.resource in _HELD_IN and write.about.group in ("", "snapshot.storage.k8s.io"):
        yield Rank.DATA, f"Deleting {write.thing} deletes {_HELD_IN[write.about.resource]}."


def _claim(write: Write) -> Iterator[Danger]:
    name = text(write.before, "spec", "volumeName")
    if write.before and not name:
        return
    match at(write.read("/api/v1", "", "persistentvolumes", name) if name else None, *_RECLAIM):
        case "Retain":
            yield (
                Rank.OUTAGE,
                f"This releases volume {name}. Its data is kept (reclaim policy Retain), "
                "but a new claim will not get it by itself.",
            )
        case "Delete" | "Recycle" as policy:
            yield (
                Rank.DATA,
                f"This deletes the data of {write.thing} for good: its volume {name} has the reclaim policy {policy}.",
            )
        case _:
            yield (
                Rank.DATA,
                f"This deletes the data of {write.thing} for good, unless its volume has the reclaim policy Retain.",
            )


def _has_claims(write: Write) -> bool:
    return bool(mappings(write.before, "spec", "volumeClaimTemplates"))


def _finalizers(write: Write) -> Iterator[Danger]:
    # The finalizers in a namespace's spec can be changed only through this subresource.
    part = "spec" if write.about.subresource == "finalize" else "metadata"
    kept = set(texts(write.after, part, "finalizers"))
    if removed := [each for each in texts(write.before, part, "finalizers") if each not in kept]:
        going = at(write.before, "metadata", "deletionTimestamp") and not kept
        result = "It is being deleted, so it goes at once" if going else "It can then be deleted"
        yield (
            Rank.DATA,
            f"This removes the finalizer{'s' if removed[1:] else ''} {listed(removed)} from {write.thing}. "
            f"{result}, without the protection or clean-up that a finalizer gives.",
        )


def _policies(write: Write) -> Iterator[Danger]:
    if write.on("", "persistentvolumes"):
        old, new = at(write.before, *_RECLAIM), at(write.after, *_RECLAIM)
        if old == "Retain" and new in ("Delete", "Recycle"):
            when = (
                "at once, since it has been released"
                if at(write.before, "status", "phase") == "Released"
                else "when its claim is deleted"
            )
            yield Rank.DATA, f"The data of {write.thing} will be deleted {when}."
    elif (write.about.group, write.about.resource) == ("apps", "statefulsets") and _has_claims(write):
        before, after = mapping(write.before, *_RETENTION), mapping(write.after, *_RETENTION)
        if (
            after.get("whenScaled") == "Delete"
            and write.replicas
            and (fewer := write.replicas[0] - write.replicas[1]) > 0
        ):
            yield (
                Rank.DATA,
                f"This also deletes the volume claims of {counted(fewer, 'pod')} of {write.thing} "
                "(whenScaled is Delete), and can delete their data.",
            )
        for key, event in (("whenDeleted", "deleted"), ("whenScaled", "scaled down")):
            if after.get(key) == "Delete" and before.get(key) != "Delete":
                yield Rank.DATA, f"From now on, the volume claims of {write.thing} are deleted when it is {event}."
