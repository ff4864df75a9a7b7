"""Routes for memory."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, Field

from bulkhead.cell.gateway.access import Caller, Reader, User
from bulkhead.cell.gateway.paging import Limit, Position
from bulkhead.cell.messages.gateway_runtime.base import Text
from bulkhead.cell.messages.gateway_runtime.memory import (
    AddEntries,
    DescribeEntry,
    EditEntry,
    Entry,
    EntryWithText,
    ForgetEntry,
    ListMemory,
    NewEntry,
    ReadEntry,
    SearchMemory,
)
from bulkhead.common.errors import BulkheadError
from bulkhead.common.text.safe import one_line
from bulkhead.common.types import MemoryKind, check_role

router = APIRouter(prefix="/memory", tags=["memory"])
Version = Annotated[str, Field(pattern=r"^[0-9a-f]{1,64}$")]


class Edit(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: Text
    version: Version | None = Field(
        None,
        description="The version that this text is meant to replace. If the entry has another by now, the answer is "
        "409. Without it, the text that is replaced is kept as an earlier version.",
    )


class New(Edit):
    kind: MemoryKind = "note"
    name: Text | None = Field(
        None, pattern=r"^[^\p{C}]+$", max_length=200, description="It replaces the entry of that kind and name."
    )
    source: Text | None = Field(None, max_length=1000, description="Where it is from. Who added it is recorded too.")
    replace: bool = Field(True, description="If false, a different entry of that kind and name gives 409.")
    origin: Text | None = Field(
        None,
        max_length=200,
        description="Identifies the file. An unedited entry of the same origin is refreshed, even without `replace`.",
    )


class Batch(BaseModel):
    model_config = ConfigDict(extra="forbid")

    entries: list[New] = Field(min_length=1, max_length=1000)


@router.get("")
async def entries(
    caller: Reader,
    q: Annotated[Text | None, Query(max_length=10_000)] = None,
    limit: Limit = 100,
    before: Position = None,
) -> list[Entry]:
    """List the latest entries, or with `q` those that fit it best."""
    if q is None:
        return await caller.ask_runtime(ListMemory(before, limit))
    return await caller.ask_runtime(SearchMemory(q, limit))


@router.post("", status_code=201)
async def add(new: New, caller: User) -> Entry:
    return (await add_all(Batch(entries=[new]), caller))[0]


@router.post("/batch", status_code=201)
async def add_all(batch: Batch, caller: User) -> list[Entry]:
    """Add all of the entries, or none."""
    entries = []
    for new in batch.entries:
        _check_may_change(caller, new.kind)
        if not new.name and new.kind not in ("note", "overview"):
            raise BulkheadError(f"name: a {new.kind} entry needs one.")
        source = f"{caller.name}, from {one_line(new.source, 300)}" if new.source else caller.name
        entries.append(NewEntry(new.kind, new.name, new.text, source, new.origin, new.version, new.replace))
    # A change is recorded before it is made, and the dry run keeps one that would be refused out of the log.
    for each in await caller.ask_runtime(AddEntries(entries, dry_run=True)):
        if each.outcome != "unchanged":
            await caller.record("add_memory" if each.outcome == "added" else "edit_memory", _named(each))
    return await caller.ask_runtime(AddEntries(entries))


@router.get("/{id}")
async def entry(id: str, caller: Reader, version: Version | None = None) -> EntryWithText:
    """Get an entry with its text, or with that of an earlier `version`."""
    return await caller.ask_runtime(ReadEntry(id, version))


@router.put("/{id}")
async def edit(id: str, change: Edit, caller: User) -> Entry:
    found = await caller.ask_runtime(DescribeEntry(id))
    _check_may_change(caller, found.kind)
    edited = await caller.ask_runtime(EditEntry(id, change.text, caller.name, change.version, dry_run=True))
    if edited.version == found.version:
        return edited
    await caller.record("edit_memory", _named(found))
    return await caller.ask_runtime(EditEntry(id, change.text, caller.name, change.version))


@router.delete("/{id}", status_code=204)
async def forget(id: str, caller: User) -> None:
    found = await caller.ask_runtime(DescribeEntry(id))
    _check_may_change(caller, found.kind)
    await caller.record("forget_memory", _named(found))
    await caller.ask_runtime(ForgetEntry(id))


def _named(entry: Entry) -> str:
    return f"{entry.kind} {entry.id} {entry.name}"


def _check_may_change(caller: Caller, kind: MemoryKind) -> None:
    """Only an admin may change the overview, which is part of every prompt just as agent.toml's `instructions` is."""
    check_role(caller.name, caller.role, "admin" if kind == "overview" else "user")
