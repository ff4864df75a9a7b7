"""Finds containers whose image cannot be pulled, and gives the reason that the node gave."""

import re
from collections.abc import Iterator
from dataclasses import replace

from bulkhead.common.text.figures import some
from bulkhead.triage.kubernetes.fault import Fault, Kind, in_pod
from bulkhead.triage.kubernetes.graph import Graph
from bulkhead.triage.kubernetes.model import Container, Pod, State
from bulkhead.triage.kubernetes.snapshot import Snapshot
from bulkhead.triage.kubernetes.words import tidy

_WAITS = (
    *("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError"),
    *("RegistryUnavailable", "SignatureValidationFailed"),
)
_NO_NAME = r"no such host|server misbehaving|name resolution|lookup \S+.{0,80}(timeout|refused|try again)"
# The first that matches counts.
_REASONS = (
    (r"too ?many ?requests|rate limit", Kind.IMAGE_PULL, "the registry's rate limit has been reached"),
    (r"no space left", Kind.IMAGE_PULL, "the node has no space left on its disk"),
    (r"HTTP response to HTTPS client", Kind.REGISTRY, "its registry speaks plain HTTP, while the node expects HTTPS"),
    (r"x509: certificate has expired", Kind.REGISTRY, "its registry's certificate has expired"),
    (r"x509|tls:", Kind.REGISTRY, "the node does not accept its registry's certificate"),
    (r"no match for platform|no matching manifest", Kind.IMAGE_NAME, "it has no build for the node's platform"),
    (_NO_NAME, Kind.REGISTRY, "the node cannot resolve its registry's name"),
    (r"invalid reference format|couldn't parse image", Kind.IMAGE_NAME, "its name is not valid"),
    (r"pull policy of Never", Kind.IMAGE_NAME, "the node does not have it, and its pull policy is Never"),
    # These are the node's own troubles, in words like a registry's. They are quoted.
    (r"executable file not found|content digest \S+ not found|failed to (extract|register) layer", Kind.IMAGE_PULL, ""),
)
_NO_ANSWER = re.compile(r"i/o timeout|connection (refused|reset)|no route|unreachable")
# The runtime says "failed to authorize" whatever keeps it from getting a token.
_NO_RIGHT = re.compile(r"\b40[13] |unauthorized|forbidden|denied|authoriz(?!e: )|authentication|no basic auth", re.I)
_SERVER_ERROR = re.compile(r"\b(50[0234]) [A-Z]")
_NOT_THERE = re.compile(r"not ?found|(manifest|name)[ _]unknown|\b404 ", re.I)
_SAYS_NOTHING = re.compile(r"^(Back-off pulling image \"[^\"]*\"(: ErrImagePull)?:? ?|Error: \w+$)")


def analyse(snapshot: Snapshot, graph: Graph) -> Iterator[Fault]:
    # The images that are pulled with no secret, by namespace and folder.
    public = {
        (pod.ref.namespace, container.image.rpartition("/")[0])
        for workload in snapshot.workloads
        for pod in snapshot.pods_of(workload)[:1]
        if pod.ready and not pod.spec.pull_secrets
        for container in pod.spec.containers
    }
    for pod in snapshot.unwell:
        for container, state in snapshot.containers(pod):
            if state.waiting in _WAITS:
                is_public = (pod.ref.namespace, container.image.rpartition("/")[0]) in public
                yield _image(snapshot, pod, container, state, is_public)


def _image(snapshot: Snapshot, pod: Pod, container: Container, state: State, is_public: bool) -> Fault:
    image = container.image
    events = snapshot.events(pod.ref, "Failed", "InspectFailed", "ErrImageNeverPull")
    messages = (*(each.message for each in events if image in each.message), state.message)
    told = [rest for each in messages if (rest := _SAYS_NOTHING.sub("", each))]
    kind, why = _reason(snapshot, pod, container, " ".join(told).replace(image, ""), is_public)
    if state.waiting == "InvalidImageName":
        kind, why = Kind.IMAGE_NAME, "its name is not valid"
    elif told and not why:
        why = tidy(told[-1].replace(f' "{image}"', ""))
    cause = f"the image {image} cannot be pulled{f': {why}' if why else ', and the cluster no longer says why'}"
    waits = f"pod {pod.ref.name}, container {container.name}: {state.waiting}: {state.message}".rstrip(": ")
    fault = in_pod(snapshot, pod, kind, cause, [waits, *told[:1]], 0.85 if why else 0.7)
    if kind is Kind.IMAGE_NAME:
        return fault
    # A new tag does not make a registry fail, so a rollout is to blame only if it changed where or how to pull.
    repository = re.escape(re.sub(r"[:@][^/]*$", "", image))
    elsewhere = rf"imagePullSecrets|image was (?!{repository}[:@,])"
    return replace(fault, bears_on=elsewhere) if kind is not Kind.IMAGE_PULL else fault


def _reason(snapshot: Snapshot, pod: Pod, container: Container, said: str, is_public: bool) -> tuple[Kind, str]:
    for words, kind, why in _REASONS:
        if re.search(words, said, re.I):
            return kind, why
    secrets = some(pod.spec.pull_secrets)
    is_otherwise = any(each.search(said) for each in (_NO_ANSWER, _SERVER_ERROR)) and not _NO_RIGHT.search(said)
    if snapshot.events(pod.ref, "FailedToRetrieveImagePullSecret") and not (is_otherwise or _NOT_THERE.search(said)):
        return Kind.PULL_SECRET, f"its pull secret ({secrets or 'see the event'}) is missing"
    if _NO_RIGHT.search(said):
        # A registry denies a repository that does not exist as it does a private one.
        name = re.split("[:@]", container.image.rpartition("/")[2])[0]
        if is_public and not secrets and name not in (container.name, snapshot.workload_of(pod).name):
            return Kind.IMAGE_NAME, "the registry serves its neighbours and denies this name or tag"
        doubt = ", or the repository does not exist" if "does not exist" in said else ""
        return Kind.PULL_SECRET, f"the registry refuses {secrets or 'a pod that has no pull secret'}{doubt}"
    if status := _SERVER_ERROR.search(said):
        return Kind.REGISTRY, f"its registry answers with status {status[1]}"
    if _NO_ANSWER.search(said):
        return Kind.REGISTRY, "the node cannot connect to its registry"
    if _NOT_THERE.search(said):
        return Kind.IMAGE_NAME, "its name or tag is wrong: the registry answers that it is not found"
    return Kind.IMAGE_PULL, ""
