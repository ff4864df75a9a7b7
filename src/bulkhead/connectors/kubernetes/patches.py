"""What an object would look like after a patch, and how two objects differ. The server has the last word."""

import json
from collections.abc import Iterator
from typing import Any

import jsonpatch

# The lists that a strategic merge joins by a key. It replaces any other.
_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "ephemeralContainers", "env", "volumes"), ("name",)),
    **dict.fromkeys(("imagePullSecrets", "secrets", "webhooks", "schedulingGates"), ("name",)),
    "ports": ("containerPort", "port"),
    "volumeMounts": ("mountPath",),
    "conditions": ("type",),
    "ownerReferences": ("uid",),
    "hostAliases": ("ip",),
}
_REMOVALS = "$deleteFromPrimitiveList/"
# Each `copy` can double a document.
_MOST_COPIES = 4


def patched(live: Any, patch: Any, content_type: str) -> Any:
    if "json-patch" not in content_type:
        return _merged(live, patch, "" if "merge-patch" in content_type and "strategic" not in content_type else "/")
    if sum(step["op"] == "copy" for step in patch) > _MOST_COPIES:
        raise ValueError("the patch copies too much")
    return jsonpatch.apply_patch(live, patch)


def _merged(live: Any, patch: Any, field: str) -> Any:
    """`field` is empty in a plain merge patch. In a strategic one, it names what is being merged."""
    if field and isinstance(patch, list) and isinstance(live, list):
        return _joined(live, patch, field)
    if not isinstance(patch, dict):
        return patch
    directives = patch if field else {}
    if directives.get("$patch") == "delete":
        return {}
    result = dict(live) if isinstance(live, dict) and directives.get("$patch") != "replace" else {}
    result = {key: value for key, value in result.items() if key in directives.get("$retainKeys", result)}
    for key, value in patch.items():
        if field and key.startswith(_REMOVALS):
            name = key.removeprefix(_REMOVALS)
            result[name] = [each for each in result.get(name, ()) if each not in value]
        elif value is None:
            result.pop(key, None)
        elif not (field and key.startswith("$")):
            result[key] = _merged(result.get(key), value, field and key)
    return result


def _joined(live: list[Any], patch: list[Any], field: str) -> list[Any]:
    if field == "finalizers":
        return list(dict.fromkeys([*patch, *live]))
    if not (key := _key(field, [*live, *patch])):
        return [each for each in patch if each != {"$patch": "replace"}]
    joined = {each[key]: each for each in live}
    for each in patch:
        if each.get("$patch") == "delete":
            joined.pop(each[key], None)
        else:
            joined[each[key]] = _merged(joined.get(each[key]), each, field)
    return list(joined.values())


def _key(field: str, items: list[Any]) -> str | None:
    return next(
        (key for key in _KEYS.get(field, ()) if all(isinstance(each, dict) and key in each for each in items)), None
    )


def differences(old: Any, new: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each field that differs, with both of its values."""
    if isinstance(old, dict | None) and isinstance(new, dict) and (old is not None or new):
        for key in sorted({*(old or {}), *new}):
            yield from differences((old or {}).get(key), new.get(key), f"{path}.{key}" if path else key)
    elif isinstance(old, list) and isinstance(new, list) and (key := _key(path.rpartition(".")[2], [*old, *new])):
        before, after = ({str(each[key]): each for each in items} for items in (old, new))
        if len(before) + len(after) < len(old) + len(new):  # By key, a repeated entry would hide another.
            yield from [(path, old, new)] if old != new else ()
            return
        for name in dict.fromkeys([*before, *after]):
            if name in before and name in after:
                yield from differences(before[name], after[name], f"{path}[{name}]")
            else:
                yield f"{path}[{name}]", before.get(name), after.get(name)
    elif json.dumps(old, sort_keys=True) != json.dumps(new, sort_keys=True):
        yield path, old, new
