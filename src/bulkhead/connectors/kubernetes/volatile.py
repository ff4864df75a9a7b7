"""The parts of an object that differ between two runs of one command, or that controllers keep for themselves."""

import copy
import hashlib
import re
from typing import Any

from bulkhead.common.types import Json
from bulkhead.connectors.kubernetes import protobuf
from bulkhead.connectors.kubernetes.payload import at
from bulkhead.connectors.kubernetes.target import Target
from bulkhead.connectors.shared import facts

REVISION = "deployment.kubernetes.io/revision"
_RESTARTED = "kubectl.kubernetes.io/restartedAt"
# The annotations that a client sets to the present time, only so that something changes.
_STAMPS = (
    ("spec", "template", "metadata", "annotations", _RESTARTED),
    ("metadata", "annotations", "reconcile.fluxcd.io/requestedAt"),
)
_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:.]{8,18}(Z|[-+][0-9:]{4,5})|[0-9]{10,19}")
_COUNTERS = (REVISION, "deprecated.daemonset.template.generation")
# The node controller keeps this taint in step with `spec.unschedulable`.
_CORDONED = "node.kubernetes.io/unschedulable"
# The server sets these fields of the metadata, whatever a write says. Each has its number in protobuf.
BOOKKEEPING = {"uid": 5, "resourceVersion": 6, "generation": 7, "creationTimestamp": 8, "managedFields": 17}
_STATUS_IS_FIELD_3 = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Scale", "Pod", "Node", "Service", "Job")


def digest(value: Any) -> str:
    return facts.digest(value)[:32]


def stamps(item: Any) -> dict[str, Any]:
    return {".".join(path): at(item, *path) for path in _STAMPS}


def without_stamps(item: Json) -> Json:
    """Return a copy without the times of restarts, and without the annotations in which controllers count."""
    item = copy.deepcopy(item)
    for *path, name in (*_STAMPS, *(("metadata", "annotations", counter) for counter in _COUNTERS)):
        if isinstance(annotations := at(item, *path), dict):
            annotations.pop(name, None)
            if not annotations:
                del at(item, *path[:-1])["annotations"]
    return item


def steady(about: Target, item: Json) -> Json:
    """Return a copy with only what stays the same unless somebody edits it."""
    item = without_stamps(item)
    _drop_from_taints(about, item)
    if about.resource == "nodes" and at(item, "spec", "taints") == []:
        del item["spec"]["taints"]
    if about.resource == "pods" and isinstance(item.get("spec"), dict):
        item["spec"].pop("nodeName", None)
    return item


def content(about: Target, item: Json) -> Json:
    """Return what a delete would destroy, such as `spec` or `data`."""
    apart = ("apiVersion", "kind", "metadata", "status")
    return {key: value for key, value in steady(about, item).items() if key not in apart}


def fingerprint(about: Target, item: Json) -> str:
    """Return a digest of the content that is the same whether the object came as JSON or as protobuf."""
    return digest(_without_zeros(content(about, item)))


def same_as(about: Target, body: Any, *, ignores_status: bool) -> list[str]:
    """Return the one form that a JSON or YAML body shares with those that mean the same."""
    form = copy.deepcopy(body)
    if isinstance(form, list):
        for step in form:
            _blank_step(step)
    elif isinstance(form, dict):
        _blank(about, form)
        if about.verb == "update" and ignores_status:
            form.pop("status", None)
    return [digest(form)]


def same_as_protobuf(about: Target, raw: bytes, body: Json) -> list[str]:
    """This works on the bytes, because two different bodies might be shown alike in fields that have no name."""
    if about.verb != "update":
        return []
    for name, number in BOOKKEEPING.items():
        is_a_condition = name in ("uid", "resourceVersion") and at(body, "metadata", name)
        raw = protobuf.with_field(raw, (1, number), b"any" if is_a_condition else None)
    if about.subresource != "status" and body.get("kind") in _STATUS_IS_FIELD_3:
        raw = protobuf.with_field(raw, (3,), None)
    return [hashlib.sha256(raw).hexdigest()]


def _blank(about: Target, form: Json) -> None:
    """A field that the server acts on stays, with a blank value. A body that lacks it is another request."""
    for *path, name in _STAMPS:
        if isinstance(value := at(form, *path, name), str) and _TIME.fullmatch(value):
            at(form, *path)[name] = ["a time"]
    for holder in (at(form, "preconditions"), at(form, "deleteOptions", "preconditions"), at(form, "metadata")):
        for name in ("uid", "resourceVersion"):
            if at(holder, name):
                holder[name] = ["any"]
    if about.verb == "update" and isinstance(metadata := form.get("metadata"), dict):
        for name in ("generation", "creationTimestamp", "managedFields"):
            metadata.pop(name, None)
        _drop_counters(metadata.get("annotations"))
        if not metadata.get("annotations"):
            metadata.pop("annotations", None)
    _drop_from_taints(about, form)


def _blank_step(step: Any) -> None:
    match step:
        case {"op": "test" | "add" | "replace", "path": "/metadata/resourceVersion", "value": str(value)} if value:
            step["value"] = ["any"]
        case {"op": "replace", "path": "/metadata/annotations", "value": annotations}:  # As `rollout undo` has.
            _drop_counters(annotations)
        case {"op": "add" | "replace", "path": str(path), "value": str(value)} if _TIME.fullmatch(value):
            if path in ("".join(f"/{key.replace('/', '~1')}" for key in each) for each in _STAMPS):
                step["value"] = ["a time"]


def _drop_counters(annotations: Any) -> None:
    for name in _COUNTERS if isinstance(annotations, dict) else ():
        annotations.pop(name, None)


def _drop_from_taints(about: Target, item: Json) -> None:
    if about.resource == "nodes" and isinstance(taints := at(item, "spec", "taints"), list):
        taints[:] = [each for each in taints if (at(each, "key"), at(each, "effect")) != (_CORDONED, "NoSchedule")]
        for taint in taints:
            if isinstance(taint, dict):
                taint.pop("timeAdded", None)


def _without_zeros(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: inner for key, each in value.items() if (inner := _without_zeros(each))}
    return list(map(_without_zeros, value)) if isinstance(value, list) else value
