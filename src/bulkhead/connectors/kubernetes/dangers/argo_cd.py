"""Whether and when Argo CD will revert a write."""

import json
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from urllib.parse import urlencode

from bulkhead.common.types import Json
from bulkhead.connectors.kubernetes.dangers import fields
from bulkhead.connectors.kubernetes.dangers.fields import Field
from bulkhead.connectors.kubernetes.dangers.reverting import changed_fields, read_resource, reversion
from bulkhead.connectors.kubernetes.dangers.write import Danger, Rank, Write, controller, mapping, mappings, text, texts
from bulkhead.connectors.kubernetes.payload import at

GROUP = "argoproj.io"
_VERSION = "v1alpha1"
_MANAGERS = ("argocd-controller", "argocd-application-controller")


def tracked(write: Write) -> list[Danger] | None:
    """Return None if Argo CD does not manage the object."""
    name, certain = _instance(write)
    changes = changed_fields(write)
    verdicts = [_sets(write.before, field) for field in changes]
    if not name or not reversion(write, verdicts):
        return [] if certain else None
    if not (application := _application(write, name, certain)):
        unread = (
            f"Argo CD manages {write.thing} (Application {name.replace('_', '/')}). The Application could not be read. "
            "If it has automated self-heal, Argo CD will soon revert this change. Otherwise its next sync will."
        )
        return [(Rank.REVERTED, unread)] if certain else None
    rules = [each for each in mappings(application, "spec", "ignoreDifferences") if _applies(each, write)]
    where = f"{text(application, 'metadata', 'namespace')}/{text(application, 'metadata', 'name')}"
    head = f"Argo CD manages {write.thing} (Application {where})"
    compared = [False if _ignored(field, rules) else verdict for field, verdict in zip(changes, verdicts, strict=True)]
    if not (does := reversion(write, compared)):
        if "RespectIgnoreDifferences=true" in texts(application, "spec", "syncPolicy", "syncOptions"):
            return []
        return [(Rank.NOTE, f"{head}. It ignores this difference, but its next sync can still overwrite it.")]
    automated = at(application, "spec", "syncPolicy", "automated")
    if at(application, "metadata", "annotations", f"argocd.{GROUP}/skip-reconcile") == "true":
        return [
            (Rank.NOTE, f"{head}. Its reconciliation is paused, so this change lasts until it is resumed and synced.")
        ]
    if not isinstance(automated, dict) or automated.get("enabled") is False:
        return [
            (Rank.NOTE, f"{head}. Automated sync is off, so this change lasts until the Application is next synced.")
        ]
    if automated.get("selfHeal") is not True:
        return [
            (
                Rank.REVERTED,
                f"{head}. Self-heal is off, so this change lasts until the next sync, which a new commit starts.",
            )
        ]
    unsure = ", unless its ignoreDifferences cover it" if not write.deletes and any(map(_may_ignore, rules)) else ""
    return [
        (
            Rank.REVERTED,
            f"{head} with self-heal, and will {does.action}, usually within seconds{does.condition or unsure}.",
        )
    ]


def _instance(write: Write) -> tuple[str, bool]:
    """Return the Application's name as the object gives it, and whether only Argo CD can have put it there."""
    metadata = mapping(write.before, "metadata")
    if tracking := text(metadata, "annotations", f"argocd.{GROUP}/tracking-id"):
        name, _, rest = tracking.partition(":")
        kind, _, place = rest.partition(":")
        namespace, _, own_name = place.partition("/")
        # Argo CD ignores a copy of the annotation on another object.
        own = (kind, own_name) == (f"{write.about.group}/{text(write.before, 'kind')}", write.name)
        return (
            (name, True)
            if own and (write.about.namespace in ("", namespace) or write.on("", "namespaces"))
            else ("", False)
        )
    if name := text(metadata, "labels", f"argocd.{GROUP}/instance"):
        return name, True
    # Helm charts set this label too.
    name = text(metadata, "labels", "app.kubernetes.io/instance")
    return name, bool(name) and any(each.get("manager") in _MANAGERS for each in mappings(metadata, "managedFields"))


def _application(write: Write, instance: str, certain: bool) -> Json | None:
    """An Application outside Argo CD's own namespace is called NAMESPACE_NAME. That own namespace may have any name."""
    namespace, _, name = instance.rpartition("_")

    def read(namespace: str) -> Json | None:
        found = read_resource(write, GROUP, (_VERSION,), "applications", (namespace, name))
        return found if found and _deploys(found, write, certain) else None

    if namespace:
        return read(namespace)
    if certain and (usual := read("argocd")):
        return usual
    named = write.read(
        f"/apis/{GROUP}/{_VERSION}", "", "applications", query=urlencode({"fieldSelector": f"metadata.name={name}"})
    )
    # It is read again by its name, which shows what the earlier steps of a plan do to it.
    found = next((each for each in mappings(named, "items") if _deploys(each, write, certain)), None)
    return read(text(found, "metadata", "namespace")) if found else None


def _deploys(application: Json, write: Write, certain: bool) -> bool:
    namespace = text(write.before, "metadata", "namespace")
    if resources := mappings(application, "status", "resources"):
        own = [write.about.group, text(write.before, "kind"), namespace, write.name]
        return any([text(each, key) for key in ("group", "kind", "namespace", "name")] == own for each in resources)
    return certain or at(application, "spec", "destination", "namespace") == namespace


def _sets(item: Json, field: Field) -> bool | None:
    """Argo CD applies as kubectl does, which records the manifest, unless it is told to apply on the server."""
    entries = mappings(item, "metadata", "managedFields")
    if not any(each.get("manager") in _MANAGERS and each.get("operation") == "Apply" for each in entries):
        with suppress(ValueError):
            return fields.is_in(json.loads(text(item, "metadata", "annotations", fields.LAST_APPLIED)), field)
    return fields.is_set_by(item, field, _MANAGERS)


def _applies(rule: Json, write: Write) -> bool:
    return (
        fnmatchcase(write.about.group, text(rule, "group"))
        and fnmatchcase(text(write.before, "kind"), text(rule, "kind"))
        and text(rule, "name") in ("", write.name)
        and text(rule, "namespace") in ("", write.about.namespace)
    )


def _may_ignore(rule: Json) -> bool:
    """Whether a rule that is not evaluated here could cover a change that kubectl makes."""
    by_manager = any(each.startswith("kubectl") for each in texts(rule, "managedFieldsManagers"))
    return by_manager or bool(rule.get("jqPathExpressions"))


def _ignored(field: Field, rules: list[Json]) -> bool:
    return any(field.under(pointer) for rule in rules for pointer in texts(rule, "jsonPointers"))


def generated(write: Write) -> Iterator[Danger]:
    """An ApplicationSet puts back the Applications that it generates, which undoes a pause."""
    name = text(controller(write.before), "name")
    owner = read_resource(write, GROUP, (_VERSION,), "applicationsets", (write.about.namespace, name))
    rules = [
        each
        for each in mappings(owner, "spec", "ignoreApplicationDifferences")
        if text(each, "name") in ("", write.name)
    ]
    changes = [each for each in changed_fields(write) if each.under("/spec") and not _ignored(each, rules)]
    head = f"The ApplicationSet {name} generates {write.thing}"
    if write.deletes:
        yield Rank.REVERTED, f"{head}, and will create it again."
    elif changes:
        policy = text(owner, "spec", "syncPolicy", "applicationsSync")
        unsure = (
            not owner
            or policy in ("create-only", "create-delete")
            or any(each.get("jqPathExpressions") for each in rules)
        )
        yield (
            Rank.REVERTED,
            f"{head}, and {'may' if unsure else 'will'} revert this change. Change the ApplicationSet instead.",
        )


def deleted(write: Write) -> Iterator[Danger]:
    cascades = any(
        each.startswith(f"resources-finalizer.argocd.{GROUP}") for each in texts(write.before, "metadata", "finalizers")
    )
    if write.on(GROUP, "applications") and cascades:
        yield Rank.DATA, f"Argo CD will also delete everything that {write.thing} deployed."
    elif write.on(GROUP, "applicationsets") and not write.orphans:
        kept = at(write.before, "spec", "syncPolicy", "preserveResourcesOnDeletion") is True
        yield (
            Rank.DATA,
            f"This also deletes the Applications of "
            f"{write.thing}{'' if kept else ', and everything that they deployed'}.",
        )
