"""Routes for threads, and the stream of their events."""

import asyncio
import base64
import json
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Header, Query, Response
from fastapi.sse import EventSourceResponse, format_sse_event
from pydantic import BaseModel, ConfigDict, Field, field_validator

from bulkhead.cell.gateway.access import Admin, Caller, Reader, User
from bulkhead.cell.gateway.asked import Asked
from bulkhead.cell.gateway.paging import LARGEST_POSITION, Limit, Position
from bulkhead.cell.messages.gateway_runtime.base import Text
from bulkhead.cell.messages.gateway_runtime.memory import COMMAND
from bulkhead.cell.messages.gateway_runtime.threads import (
    AskQuestion,
    CancelThread,
    DeleteThread,
    EventBatch,
    FollowThread,
    ListThreads,
    Page,
    ReadFile,
    ReadLog,
    SearchThreads,
    ShowThread,
    Summary,
    Thread,
)
from bulkhead.cell.messages.shared import Authorize
from bulkhead.common.errors import BulkheadError
from bulkhead.common.limits import MAX_ATTACHMENT, MAX_THREAD_FILE, MIB, file_name
from bulkhead.common.types import Mode

router = APIRouter(prefix="/threads", tags=["threads"])
_HEARTBEAT_SECONDS = 15
_DRAFT_SECONDS = 0.1
_BYTES = "application/octet-stream"
_asked = Asked()

Key = Annotated[str | None, Query(max_length=64, description="A random name, by which to find the reply again.")]


def _decoded_size(data: str) -> int:
    """Check base64, which may be wrapped in lines, a piece at a time. Raise ValueError if it is malformed."""
    size, rest = 0, ""
    for start in range(0, len(data), MIB):
        rest += "".join(data[start : start + MIB].split())
        # The last group of four may be padded, so it waits for the end.
        whole = max(len(rest) - 1, 0) // 4 * 4
        if "=" in rest[:whole]:
            raise ValueError("base64 has its padding only at the end")
        size, rest = size + len(base64.b64decode(rest[:whole], validate=True)), rest[whole:]
    return size + len(base64.b64decode(rest, validate=True))


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: Text = Field(max_length=100_000, pattern=r"\S")
    attachment: Text | None = Field(None, max_length=MAX_ATTACHMENT, description="A log or other input, as data.")
    mode: Mode | None = Field(None, description="It can lower the agent's mode, and never raise it.")
    connectors: list[Text] | None = Field(
        None,
        description="The only connectors that its calls may use. The thread keeps this list until it gets another.",
    )
    files: dict[str, str] = Field(
        {}, description="Uploads, which appear in /scratch: each name, and its bytes in base64."
    )

    @field_validator("files")
    @classmethod
    def _within_limits(cls, files: dict[str, str]) -> dict[str, str]:
        sizes = map(_decoded_size, files.values())
        if sum(sizes) > MAX_THREAD_FILE:
            raise BulkheadError(f"A question's files may have {MAX_THREAD_FILE // MIB} MiB in all.", "too_large")
        return {file_name(name): data for name, data in files.items()}


@router.post("", status_code=201)
async def ask(question: Question, caller: User, key: Key = None) -> Summary:
    """Start an investigation. It goes on in the background."""
    return await _asked.remember(caller.name, key, _ask(caller, question, None))


@router.get("/asked/{key}")
async def asked(key: str, caller: User) -> Summary:
    """Get the reply to a question that you sent with this `key`. The latest 1,000 are kept until a restart."""
    return await _asked.recall(caller.name, key)


@router.post("/{id}/messages", status_code=202)
async def follow_up(id: str, question: Question, caller: User, key: Key = None) -> Summary:
    """Start another turn, or send a message to the turn that is running, which the model gets at its next step.

    A message can narrow a running turn's mode and connectors. One that would widen them, or has files, gets 409.
    """
    return await _asked.remember(caller.name, key, _ask(caller, question, id))


async def _ask(caller: Caller, question: Question, thread: str | None) -> Summary:
    await _record_command(caller, question, thread)
    return await caller.ask_runtime(AskQuestion(thread, caller.name, **question.model_dump()))


async def _record_command(caller: Caller, question: Question, thread: str | None) -> None:
    """Record a `#remember` or a `#forget`. Its words stay out of the log, which outlives both thread and entry."""
    if (found := COMMAND.fullmatch(question.text)) and (command := found[1].lower()) != "retrieve":
        if thread:
            await caller.ask_runtime(ReadLog(thread, None, None, 1, 0))  # It raises if there is no such thread.
        entry = re.fullmatch(r"m-[0-9a-f]{12}", found[2].strip())
        await caller.record(f"ask_to_{command}", entry[0] if entry else "a note", thread=thread)


@router.get("")
async def threads(
    caller: Reader, limit: Limit = 100, before: Position = None, q: Annotated[Text, Query(max_length=1000)] = ""
) -> list[Summary]:
    """List threads, newest first. With `q`, list only those whose title, cause or person has each of its words."""
    if q:
        return await caller.ask_runtime(SearchThreads(q, before, limit))
    return await caller.ask_runtime(ListThreads(before, limit))


@router.get("/{id}")
async def thread(id: str, caller: Reader) -> Thread:
    return await caller.ask_runtime(ShowThread(id))


@router.get("/{id}/log")
async def log(
    id: str,
    caller: Reader,
    after: Position = None,
    call: str | None = None,
    limit: Limit = 100,
    wait: Annotated[float, Query(ge=0, le=60)] = 0,
) -> Page:
    """Get the events after `after`, waiting up to `wait` seconds; or else those around `call`; or else the latest."""
    return await caller.ask_runtime(ReadLog(id, after, call, limit, wait))


@router.get("/{id}/files/{name}", response_class=Response, responses={200: {"content": {_BYTES: {}}}})
async def file(id: str, name: str, caller: Reader) -> Response:
    """Download a thread's file. The model may have written it, so the headers keep a browser from running it."""
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='', errors='replace')}",
        "Content-Security-Policy": "sandbox; default-src 'none'",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    return Response(await caller.ask_runtime(ReadFile(id, name)), 200, headers, _BYTES)


@router.post("/{id}/cancel")
async def cancel(id: str, caller: User) -> Summary:
    """End the running turn and its calls, and void the thread's open approvals."""
    return await caller.ask_runtime(CancelThread(id))


@router.delete("/{id}", status_code=204)
async def delete(id: str, caller: Admin) -> None:
    await caller.ask_runtime(ReadLog(id, None, None, 1, 0))  # It raises if there is no such thread.
    await caller.record("delete_thread", id, thread=id)
    await caller.ask_runtime(DeleteThread(id))


@router.get("/{id}/events", responses={200: {"content": {"text/event-stream": {}}}})
async def events(
    id: str,
    caller: Reader,
    after: Annotated[int, Query(ge=0, le=LARGEST_POSITION)] = 0,
    last_event_id: Annotated[int | None, Header(ge=0, le=LARGEST_POSITION)] = None,
    drafts: Annotated[bool, Query(description="Also send the end of the reply that the model is writing.")] = False,
) -> EventSourceResponse:
    """Stream events until the running turn ends. To resume, send the last `id` as Last-Event-ID or as `after`."""
    after = after if last_event_id is None else last_event_id
    first = await caller.ask_runtime(FollowThread(id, after, wait=0))
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return EventSourceResponse(_follow(caller, id, after, first, "" if drafts else None), headers=headers)


async def _follow(caller: Caller, id: str, after: int, batch: EventBatch, draft: str | None) -> AsyncIterator[bytes]:
    with suppress(BulkheadError):  # The stream ends, and a client that resumes it is told why.
        while True:
            frames = [format_sse_event(data_str=json.dumps(each), id=str(each["seq"])) for each in batch.events]
            if draft is not None and (batch.draft != draft or (draft and frames)):
                draft = batch.draft
                frames.append(format_sse_event(data_str=json.dumps({"type": "draft", "text": draft})))
            yield b"".join(frames) or format_sse_event(comment="waiting")
            if batch.ended:
                return
            after = batch.events[-1]["seq"] if batch.events else after
            if draft:
                await asyncio.sleep(_DRAFT_SECONDS)  # One frame then carries many of the model's tokens.
            batch = await caller.ask_runtime(FollowThread(id, after, _HEARTBEAT_SECONDS, draft))
            await caller.cell.identity.ask(Authorize(caller.token, "reader"))
