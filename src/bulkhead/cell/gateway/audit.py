"""Routes for the audit log."""

from datetime import UTC
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from bulkhead.cell.gateway.access import Reader
from bulkhead.cell.gateway.paging import Position
from bulkhead.cell.messages import gateway_proxy
from bulkhead.common.time_range import time_range
from bulkhead.common.types import Json

router = APIRouter(prefix="/audit", tags=["audit"])
_TIME = "An ISO 8601 date or time, in UTC unless it names a zone."


class Verdict(BaseModel):
    ok: bool
    entries: int = Field(description="How many are sound.")
    head: str = Field(description="Note it somewhere else, and pass it to a later check.")
    problem: str | None


@router.get("", response_model=list[Json])
async def entries(
    caller: Reader,
    after: Position = None,
    limit: Annotated[int, Query(ge=1, le=5000)] = 100,
    person: str | None = None,
    thread: str | None = None,
    event: str | None = None,
    before: Position = None,
    approval: str | None = None,
    connector: str | None = None,
    url: Annotated[str | None, Query(max_length=2000, description="Any part of the URL, in any case.")] = None,
    since: Annotated[str | None, Query(description=_TIME)] = None,
    until: Annotated[str | None, Query(description=f"{_TIME} A date includes its whole day.")] = None,
) -> Any:
    """List entries, oldest first: those whose `seq` follows `after`, or without it the latest below `before`."""
    filters = (person, thread, event, approval, connector, url, *time_range(since, until, UTC))
    return await caller.cell.proxy.ask(gateway_proxy.ListAudit(caller.token, limit, after, before, *filters))


@router.get("/verify", response_model=Verdict)
async def verify(caller: Reader, head: Annotated[str | None, Query(pattern=r"^\d+:[0-9a-f]{64}$")] = None) -> Any:
    return await caller.cell.proxy.ask(gateway_proxy.VerifyAudit(caller.token, head))
