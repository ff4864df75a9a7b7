"""What an approval depends on: which object it is for, and the values that its diff shows or its delete destroys."""

from bulkhead.common.text.figures import counted
from bulkhead.common.types import Json
from bulkhead.connectors.base.kind import Fact, Facts
from bulkhead.connectors.kubernetes import sentences, volatile
from bulkhead.connectors.kubernetes.payload import at
from bulkhead.connectors.kubernetes.volatile import digest
from bulkhead.connectors.kubernetes.writes import Write
from bulkhead.connectors.shared import patches


def of(write: Write) -> Facts | None:
    about, found, thing = write.about, write.found, sentences.thing(write.about)
    if write.creates and not about.name and write.after:
        return {}  # The server picks a name that is free.
    if not found.exact or not (found.item or found.missing):
        return None
    if about.verb == "deletecollection":
        items = at(found.item, "items") or []
        taken = sorted(digest([at(each, "metadata", "uid"), volatile.content(about, each)]) for each in items)
        return {f"the selection of {thing}": Fact(digest(taken), counted(len(items), "object"))}
    uid = at(found.item, "metadata", "uid")
    facts = {f"the uid of {thing}": Fact(digest(uid), str(uid)[:8] if found.item else "none (there is no such object)")}
    before = write.before or found.item
    if not before or write.creates or about.subresource == "exec":
        return facts
    if write.after:
        return _of_diff(write, before, write.after, facts)
    if write.refused and write.edits:
        facts[f"whether the patch applies to {thing}"] = Fact("no", "no")
    parts = volatile.content(about, before)
    if write.edits:  # There is no telling what it changes, so it depends on everything.
        metadata = volatile.steady(about, before).get("metadata", {})
        parts["metadata"] = {key: value for key, value in metadata.items() if key not in volatile.BOOKKEEPING}
    return facts | {f"{key} of {thing}": Fact(digest(value)) for key, value in parts.items()}


def _of_diff(write: Write, before: Json, after: Json, facts: Facts) -> Facts | None:
    about, thing = write.about, sentences.thing(write.about)
    changes = list(patches.differences(volatile.steady(about, before), volatile.steady(about, after)))
    for field, old, new in changes:
        name = f"{field} of {thing}"
        # Two fields can have one name, since a key may have a dot in it.
        earlier = facts[name].digest if name in facts else ""
        facts[name] = Fact(digest([earlier, old, new]), sentences.public_value(field, old))
    new_stamps = volatile.stamps(after)
    for field, old in volatile.stamps(before).items():
        if old == new_stamps[field]:
            continue
        if not changes and write.found.stamped:
            return None  # This restart follows one of the same change, whose time will be another in the real run.
        # A restart alone is stale once somebody else has restarted the pods. Beside other changes, its time is noise.
        facts[f"{field} of {thing}"] = Fact(digest(None if changes else old))
    return facts
