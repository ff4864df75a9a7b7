"""What a pod may do to its node, and whose identity it has. Pod templates are found wherever they are in an object."""

import posixpath
from collections.abc import Iterator
from typing import Any

from bulkhead.common.types import Json
from bulkhead.connectors.kubernetes.dangers.write import Danger, Rank, Write, listed, mapping, mappings, text, texts
from bulkhead.connectors.kubernetes.payload import at

_CONTAINERS = ("containers", "initContainers", "ephemeralContainers")
_SHARED = {"hostPID": "processes (hostPID)", "hostNetwork": "network (hostNetwork)", "hostIPC": "IPC (hostIPC)"}
# A template in a custom resource may leave its containers to the operator.
_SIGNS = {*_CONTAINERS, *_SHARED, "volumes", "serviceAccountName"}
_RUNTIME_SOCKETS = ("docker.sock", "containerd.sock", "crio.sock", "cri-dockerd.sock")
_ESCAPES = {"ALL", "SYS_ADMIN", "SYS_MODULE", "SYS_RAWIO", "DAC_READ_SEARCH"}
_DEEPEST = 16


def check(write: Write) -> Iterator[Danger]:
    if write.about.subresource in ("", "ephemeralcontainers"):
        yield from _templates(write)
    elif (write.about.resource, write.about.subresource) == ("pods", "exec"):
        yield from _exec(write)


def _templates(write: Write) -> Iterator[Danger]:
    # A CRD's schema has the names of these fields as its keys.
    if write.about.resource == "customresourcedefinitions":
        return
    # If the result of a patch is not known, the patch itself still shows what it asks for.
    before, after = (write.before, write.after) if write.after else ({}, write.body)
    earlier = dict(_specs(before))
    for place, spec in _specs(after):
        old = earlier.get(place, {})
        yield from _privileges(write, old, spec)
        yield from _host_paths(write, old, spec)
        if shared := [words for key, words in _SHARED.items() if spec.get(key) is True and old.get(key) is not True]:
            yield Rank.ACCESS, f"This lets {write.thing} share the node's {listed(shared)}."
        yield from _account(write, old, spec)
        known = {text(each, "name") for each in mappings(old, "ephemeralContainers")}
        for each in mappings(spec, "ephemeralContainers"):
            if (name := text(each, "name")) not in known:
                target = text(each, "targetContainerName")
                sees = f" and can see the processes of container {target}" if target else ""
                yield (
                    Rank.ACCESS,
                    f"This adds the ephemeral container {name} ({text(each, 'image')}) to {write.thing}. "
                    f"It shares the pod's network{sees}. It cannot be removed while the pod exists.",
                )


def _specs(value: Any, place: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Json]]:
    """Yield everything that looks like a pod's spec, with its place in the object."""
    if len(place) > _DEEPEST or place in (("metadata",), ("status",)):
        return
    if isinstance(value, dict):
        if not _SIGNS.isdisjoint(value) or mapping(value, "securityContext"):
            yield place, value
        for key, inner in value.items():
            if key not in _CONTAINERS:
                yield from _specs(inner, (*place, key))
    elif isinstance(value, list):
        names = [text(each, "name") for each in value]
        unique = len(set(names)) == len(names)
        for index, each in enumerate(value):
            yield from _specs(each, (*place, names[index] if unique else str(index)))


def _containers(spec: Json) -> list[Json]:
    """Some custom resources put a container's fields straight into the spec, so the spec counts as one too."""
    return [*(each for key in _CONTAINERS for each in mappings(spec, key)), spec]


def _privileged(spec: Json) -> list[str]:
    def asks(each: Json, *path: str) -> bool:
        return at(each, "securityContext", *path) is True

    found = (
        each for each in _containers(spec) if asks(each, "privileged") or asks(each, "windowsOptions", "hostProcess")
    )
    return [text(each, "name") for each in found]


def _capabilities(spec: Json) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for each in _containers(spec):
        added = texts(each, "securityContext", "capabilities", "add")
        found.setdefault(text(each, "name"), set()).update(name.upper().removeprefix("CAP_") for name in added)
    return found


def _privileges(write: Write, old: Json, spec: Json) -> Iterator[Danger]:
    if names := sorted(set(_privileged(spec)) - set(_privileged(old))):
        one = f"container {names[0]}" if names[0] else "a container"
        who = f"containers {listed(names)}" if len(names) > 1 else one
        what = f"{who} of {write.thing} will be privileged"
        if spec.get("hostUsers") is False:
            yield Rank.ACCESS, f"Within a user namespace, {what}."
        else:
            yield Rank.ROOT, f"This gives root on {_nodes(write, spec)}: {what}."
    had = _capabilities(old)
    for name, capabilities in _capabilities(spec).items():
        if added := sorted(capabilities - had.get(name, set())):
            escapes = bool(_ESCAPES.intersection(added))
            yield (
                Rank.ACCESS if escapes else Rank.NOTE,
                f"This gives {f'container {name} of ' if name else ''}{write.thing} the Linux "
                f"{'capabilities' if added[1:] else 'capability'} {listed(added, 12)}"
                f"{', which can be used to take over the node' if escapes else ''}.",
            )


def _nodes(write: Write, spec: Json) -> str:
    if node := text(spec, "nodeName"):
        return f"node {node}"
    return "the pod's node" if write.about.resource == "pods" else "every node where its pods run"


def _mounted(spec: Json) -> dict[str, bool]:
    """Return each path of the node that the pod has as a volume, and whether it may be written to."""
    modes: dict[str, set[bool]] = {}
    for container in _containers(spec):
        for mount in mappings(container, "volumeMounts"):
            modes.setdefault(text(mount, "name"), set()).add(mount.get("readOnly") is not True)
    found: dict[str, bool] = {}
    for volume in mappings(spec, "volumes"):
        if path := text(volume, "hostPath", "path"):
            path = posixpath.normpath("/" + path.lstrip("/"))
            found[path] = found.get(path, False) or modes.get(text(volume, "name")) != {False}
    return found


def _host_paths(write: Write, old: Json, spec: Json) -> Iterator[Danger]:
    had = _mounted(old)
    for path, writable in _mounted(spec).items():
        if path in had and (had[path] or not writable):
            continue
        how = "" if writable else ", read-only"
        if path == "/":
            amounts = f" With write access, root in the pod is root on {_nodes(write, spec)}." if writable else ""
            yield Rank.ROOT, f"This mounts the node's whole file system in {write.thing} (hostPath /{how}).{amounts}"
        elif path.endswith(_RUNTIME_SOCKETS):
            yield (
                Rank.ROOT,
                f"This mounts the container runtime's socket in {write.thing} (hostPath {path}). "
                f"Whoever can use it has root on {_nodes(write, spec)}.",
            )
        else:
            yield Rank.ACCESS, f"This mounts the node's {path} in {write.thing} (hostPath{how})."


def _account(write: Write, old: Json, spec: Json) -> Iterator[Danger]:
    was, now = (text(each, "serviceAccountName") or text(each, "serviceAccount") or "default" for each in (old, spec))
    if was != now:
        instead = f" instead of {was}" if old else ""
        yield (
            Rank.ACCESS if old else Rank.NOTE,
            f"This runs {write.thing} as the service account {now}{instead}, with all that account's permissions.",
        )


def _exec(write: Write) -> Iterator[Danger]:
    spec = write.before.get("spec")
    if not isinstance(spec, dict):
        return
    # An init container has usually finished, and nothing can be run in it then.
    lasting = [each for each in mappings(spec, "initContainers") if each.get("restartPolicy") == "Always"]
    spec = spec | {"initContainers": lasting}
    if chosen := write.query.get("container"):
        spec |= {key: [each for each in mappings(spec, key) if each.get("name") == chosen] for key in _CONTAINERS}
    node = _nodes(write, spec)
    if (names := _privileged(spec)) and spec.get("hostUsers") is not False:
        yield (
            Rank.ROOT,
            f"A command in container {' or '.join(names)} of {write.thing} is privileged, which gives root on {node}.",
        )
    elif "/" in _mounted(spec):
        yield Rank.ROOT, f"The command runs in {write.thing}, which has the whole file system of {node} as a volume."
