"""Whether and when Flux will revert a write."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from bulkhead.common.types import Json
from bulkhead.connectors.kubernetes.dangers import fields
from bulkhead.connectors.kubernetes.dangers.fields import Field
from bulkhead.connectors.kubernetes.dangers.reverting import changed_fields, read_resource, reversion
from bulkhead.connectors.kubernetes.dangers.write import Danger, Rank, Write, mappings, text, texts
from bulkhead.connectors.kubernetes.payload import at

_KUSTOMIZE, _HELM = "kustomize.toolkit.fluxcd.io", "helm.toolkit.fluxcd.io"
_RESTART = "/spec/template/metadata/annotations/kubectl.kubernetes.io~1restartedAt"
# A target's patterns are regular expressions. Only these simple ones are evaluated, since others can take for ever.
_SIMPLE = re.compile(r"(?:[\w|-]|\.\*?)*")


def kustomization(write: Write) -> list[Danger] | None:
    """Return None if no Kustomization manages the object."""
    if not (place := _origin(write, _KUSTOMIZE)):
        return None
    item = write.after or write.before
    policy = _marks(item, f"{_KUSTOMIZE}/ssa")
    exempt = "disabled" in _marks(item, f"{_KUSTOMIZE}/reconcile") or "ifnotpresent" in policy
    # A mark on the live object goes when the object does.
    if "ignore" in policy or (exempt and not write.deletes):
        return []
    changes = changed_fields(write)
    verdicts = [_reverts(write, field, "merge" in policy) for field in changes]
    if not (does := reversion(write, verdicts)):
        return []
    action = does.action
    if changes and all(field.under(_RESTART) for field in changes):
        action = "remove the restart's annotation, which restarts the pods again,"
    head = f"Flux manages {write.thing} (Kustomization {'/'.join(place)})"
    found = read_resource(write, _KUSTOMIZE, ("v1", "v1beta2"), "kustomizations", place)
    if not found:
        return [
            (
                Rank.REVERTED,
                f"{head}, which could not be read. Unless it is suspended, "
                f"Flux will {action} when it next reconciles{does.condition}.",
            )
        ]
    if at(found, "spec", "suspend") is True:
        own = write.on(_KUSTOMIZE, "kustomizations") and (write.about.namespace, write.name) == place
        return [] if own else [(Rank.NOTE, f"{head}. It is suspended, so this change lasts until it is resumed.")]
    return [(Rank.REVERTED, f"{head}, and will {action} {_when(found)}{does.condition}.")]


def _reverts(write: Write, field: Field, merges: bool) -> bool | None:
    """Besides applying its manifest, kustomize-controller removes every field that kubectl added."""
    sets = fields.is_set_by(write.before, field, ("kustomize-controller",))
    manager = write.query.get("fieldManager")
    by_kubectl = manager is not None and manager.startswith("kubectl")
    if sets or merges or write.about.subresource:
        return sets
    if by_kubectl and field.new is not None:
        return True
    # No manifest has a restart's annotation.
    return False if field.under(_RESTART) else sets


def helm_release(write: Write) -> list[Danger] | None:
    """Return None if no HelmRelease manages the object."""
    if not (place := _origin(write, _HELM)):
        return None
    changes = changed_fields(write)
    verdicts = [fields.is_set_by(write.before, field, ("helm-controller",)) for field in changes]
    if not reversion(write, verdicts):
        return []
    head = f"Flux manages {write.thing} (HelmRelease {'/'.join(place)})"
    found = read_resource(write, _HELM, ("v2", "v2beta2"), "helmreleases", place)
    if not found:
        return [
            (
                Rank.REVERTED,
                f"{head}, which could not be read. If it corrects drift, "
                "Flux will revert this change when it next reconciles. Otherwise the release's next upgrade will.",
            )
        ]
    if at(found, "spec", "suspend") is True:
        return [(Rank.NOTE, f"{head}. It is suspended, so this change lasts at least until it is resumed.")]
    rules = [
        (rule, _targets(rule.get("target"), write)) for rule in mappings(found, "spec", "driftDetection", "ignore")
    ]
    ignored = [path for rule, targets in rules if targets for path in texts(rule, "paths")]
    compared = [
        False if any(map(field.under, ignored)) else verdict for field, verdict in zip(changes, verdicts, strict=True)
    ]
    exempt = "" in ignored or "disabled" in _marks(write.after or write.before, f"{_HELM}/driftDetection")
    if exempt or at(found, "spec", "driftDetection", "mode") != "enabled" or not (does := reversion(write, compared)):
        return [
            (
                Rank.REVERTED,
                f"{head}. It does not correct this drift, "
                "so the change lasts until the release's next upgrade or rollback.",
            )
        ]
    unsure = ", unless one of its ignore rules covers it" if any(targets is None for _, targets in rules) else ""
    return [
        (
            Rank.REVERTED,
            f"{head} with drift correction, and will {does.action} {_when(found)}{does.condition or unsure}.",
        )
    ]


def _targets(target: Json | None, write: Write) -> bool | None:
    """Return None if it cannot be told whether an ignore rule is for this object."""
    own = {
        "group": write.about.group,
        "version": text(write.before, "apiVersion").rpartition("/")[2],
        "kind": text(write.before, "kind"),
        "name": write.name,
        "namespace": write.about.namespace,
    }
    verdict: bool | None = True
    for key in target or {}:
        pattern = text(target, key).removeprefix("(").removesuffix(")")
        if key not in own or not _SIMPLE.fullmatch(pattern):
            verdict = None
        elif pattern and not any(fnmatchcase(own[key], each) for each in pattern.replace(".*", "*").split("|")):
            return False
    return verdict


def _origin(write: Write, group: str) -> tuple[str, str] | None:
    namespace, name = (text(write.before, "metadata", "labels", f"{group}/{key}") for key in ("namespace", "name"))
    return (namespace, name) if namespace and name else None


def _marks(item: Json, key: str) -> set[str]:
    return {text(item, "metadata", part, key).lower() for part in ("labels", "annotations")}


def _when(resource: Json) -> str:
    interval = text(resource, "spec", "interval")
    return f"when it next reconciles, which it does every {interval}" if interval else "when it next reconciles"


def deleted(write: Write) -> Iterator[Danger]:
    spec = write.before.get("spec")
    if not spec or at(spec, "suspend") is True:
        return
    if write.on(_HELM, "helmreleases"):
        yield Rank.DATA, f"Flux will also uninstall the release of {write.thing}, and delete what it deployed."
    elif write.on(_KUSTOMIZE, "kustomizations"):
        policy = text(spec, "deletionPolicy") or "MirrorPrune"
        if policy in ("Delete", "WaitForTermination") or (policy == "MirrorPrune" and at(spec, "prune") is True):
            yield Rank.DATA, f"Flux will also delete everything that {write.thing} deployed."
