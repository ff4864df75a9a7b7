"""Which fields a write changes, and whether the tool that deployed the object sets them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bulkhead.common.types import Json
from bulkhead.connectors.kubernetes.dangers.write import mapping, mappings, text
from bulkhead.connectors.kubernetes.payload import at

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
# kubectl and the Deployment controller keep these, and no manifest has them.
_BOOKKEEPING = (LAST_APPLIED, "deployment.kubernetes.io/revision")


@dataclass(frozen=True)
class Entry:
    """One of a list's entries, each of which has its own name."""

    position: int
    value: Json


@dataclass(frozen=True)
class Field:
    path: tuple[str | Entry, ...]
    old: Any
    new: Any

    def under(self, pointer: str) -> bool:
        """Whether a JSON pointer leads to this field, or to something that holds it."""
        steps = (
            each.replace("~", "~0").replace("/", "~1") if isinstance(each, str) else each.position for each in self.path
        )
        return "".join(f"/{step}" for step in (*steps, "")).startswith(f"{pointer}/")


def changed(before: Json, after: Json) -> list[Field]:
    return list(_changed(_declarable(before), _declarable(after), ()))


def _declarable(item: Json) -> Json:
    notes = {key: value for key, value in mapping(item, "metadata", "annotations").items() if key not in _BOOKKEEPING}
    metadata = {"labels": mapping(item, "metadata", "labels"), "annotations": notes}
    return item | {"apiVersion": None, "kind": None, "status": None, "metadata": metadata}


def _changed(old: Any, new: Any, path: tuple[str | Entry, ...]) -> Iterator[Field]:
    if old == new:
        return
    if isinstance(old, dict | None) and isinstance(new, dict):
        for key in {**(old or {}), **new}:
            yield from _changed(at(old, key), new.get(key), (*path, key))
    elif (before := _by_name(old)) is not None and (after := _by_name(new)) is not None:
        for position, name in enumerate(before | after):
            step = Entry(position, before.get(name) or after[name])
            if name in before and name in after:
                yield from _changed(before[name], after[name], (*path, step))
            else:
                yield Field((*path, step), before.get(name), after.get(name))
    else:
        yield Field(path, old, new)


def _by_name(entries: Any) -> dict[str, Json] | None:
    if not isinstance(entries, list):
        return None
    named = {name: each for each in entries if (name := text(each, "name"))}
    return named if len(named) == len(entries) else None


def managers(item: Json, field: Field) -> list[Json]:
    """Return the entries of managedFields that own the field."""
    return [each for each in mappings(item, "metadata", "managedFields") if _owns(mapping(each, "fieldsV1"), field)]


def _owns(owned: Json, field: Field) -> bool:
    for depth, step in enumerate(field.path):
        if depth and not owned:
            # A list or a map is owned as a whole here, or else it was empty when it was set.
            return field.old is not None or isinstance(step, Entry)
        if isinstance(step, str):
            key = f"f:{step}"
        else:
            key = next((each for each in owned if each.startswith("k:") and _identifies(each, step.value)), "")
        if key not in owned:
            return False
        owned = mapping(owned, key)
    return True


def _identifies(key: str, entry: Json) -> bool:
    return all(entry.get(name) == value for name, value in json.loads(key.removeprefix("k:")).items())


def is_set_by(item: Json, field: Field, names: tuple[str, ...]) -> bool | None:
    """Whether the manifest of the tool with one of these field managers sets the field. None if that is not known."""
    owners = managers(item, field)
    if any(each.get("manager") in names for each in owners):
        return True
    if field.old is None:
        return False
    # An earlier direct change takes a field over from the tool. One that nobody owns is a default.
    recorded = any(each.get("manager") in names for each in mappings(item, "metadata", "managedFields"))
    return False if recorded and not owners else None


def is_in(manifest: Json, field: Field) -> bool:
    value: Any = manifest
    for step in field.path:
        value = at(value, step) if isinstance(step, str) else (_by_name(value) or {}).get(step.value["name"])
    return value is not None
