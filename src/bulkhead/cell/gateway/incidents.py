"""Routes for incidents."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, Field

from bulkhead.cell.gateway.access import Admin, Reader, User
from bulkhead.cell.gateway.paging import Limit, Position
from bulkhead.cell.messages.gateway_runtime.incidents import (
    CloseIncident,
    Incident,
    ListIncidents,
    MergeIncident,
    RetryIncident,
    SplitIncident,
)

router = APIRouter(tags=["incidents"])
# The length is limited apart from this, because pydantic compiles `\w{1,100}` into nearly 10 MiB.
_ID = r"^[\w-]+$"


class Merge(BaseModel):
    model_config = ConfigDict(extra="forbid")

    into: str = Field(pattern=_ID, max_length=100, description="The ID of any incident of the group to join.")


@router.get("/incidents")
async def incidents(
    caller: Reader,
    status: Annotated[Literal["open"] | None, Query()] = None,
    limit: Limit = 100,
    before: Position = None,
    leaders: bool = False,
    group: Annotated[str | None, Query(pattern=_ID, max_length=100)] = None,
) -> list[Incident]:
    """List incidents, newest first. With `leaders`, list each group once: it is open while any of its alerts is.

    With `group`, list only the group of that incident, its leader first. Only `limit` then applies.
    """
    return await caller.ask_runtime(ListIncidents(status == "open", before, limit, leaders, group))


@router.post("/incidents/{id}/close")
async def close(id: str, caller: User, group: bool = False) -> Incident:
    """Close an incident whose sender will not resolve it, or with `group` every incident of its group.

    Once none of the group is open, its open approvals are voided. Its investigation goes on.
    """
    return await caller.ask_runtime(CloseIncident(id, caller.name, group))


@router.post("/incidents/{id}/retry")
async def retry(id: str, caller: User) -> Incident:
    """Queue an open incident to be investigated again."""
    return await caller.ask_runtime(RetryIncident(id, caller.name))


@router.post("/incidents/{id}/merge")
async def merge(id: str, body: Merge, caller: Admin) -> Incident:
    """Put an incident and its members in another's group. Its own investigation and open approvals are cancelled."""
    return await caller.ask_runtime(MergeIncident(id, body.into, caller.name))


@router.post("/incidents/{id}/split")
async def split(id: str, caller: Admin) -> Incident:
    """Take an incident out of its group, and queue an investigation of its own."""
    return await caller.ask_runtime(SplitIncident(id, caller.name))
