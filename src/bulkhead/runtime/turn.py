"""One turn of a thread: what it runs with, and how it makes a call and records it."""

import asyncio
import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from bulkhead.config.agent import Agent
from bulkhead.runtime.excerpt import excerpt, fits
from bulkhead.runtime.redact import redact
from bulkhead.runtime.thread import Thread
from bulkhead.wire import calls, sockets
from bulkhead.wire.errors import BulkheadError
from bulkhead.wire.frames import FAILED
from bulkhead.wire.tasks import Clock
from bulkhead.wire.words import KIB, Json, Mode, new_id

CALLS = sockets.path("runtime", "proxy", "calls")
_LISTED_REQUESTS = 100
_STORED_EXCERPT = 4000
_LARGEST_RESULT = 24_000

T = TypeVar("T")


@dataclass(frozen=True)
class Outcome:
    call: str
    result: calls.Result
    # The last event of each approval that the call raised.
    approvals: list[Json]

    @cached_property
    def output(self) -> bytes:
        stdout, stderr = self.result.stdout, self.result.stderr
        return stdout + (b"\n" if stdout and stderr and not stdout.endswith(b"\n") else b"") + stderr

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.output).hexdigest()

    @property
    def stamp(self) -> str:
        """All that strict residency keeps of a result."""
        return f"[exit {self.result.exit_code}; {len(self.output)} bytes, not stored; sha256 {self.sha256}]"


@dataclass
class Turn:
    config: Agent
    thread: Thread
    person: str
    mode: Mode
    clock: Clock
    id: str = field(default_factory=lambda: new_id("u"))
    tokens: int = 0

    @property
    def budget(self) -> int:
        """How many characters of one result the model gets: about a tenth of its context."""
        return min(_LARGEST_RESULT, self.config.model.context_tokens // 3) if self.config.model else _LARGEST_RESULT

    async def call(
        self,
        tool: str,
        command: str | list[str],
        *,
        shown: str | None = None,
        mode: Mode | None = None,
        env: dict[str, str] | None = None,
        timeout: float | None = None,
        escalate: bool = False,
    ) -> Outcome:
        call, began = new_id("c"), time.monotonic()
        requests: list[Json] = []
        approvals: dict[str, Json] = {}
        count = 0

        async def on_event(event: Json) -> None:
            nonlocal count
            if event["type"] == "request":
                count += 1
                if len(requests) < _LISTED_REQUESTS:
                    requests.append({key: value for key, value in event.items() if key != "type"})
            elif approvals.get(event["approval"]) != event:
                approvals[event["approval"]] = event
                waiting = event["state"] == "pending" and event["held"]
                (self.clock.stop if waiting else self.clock.resume)((call, event["approval"]))
                await self.thread.add(**event, call=call)

        await self.thread.add("call", call=call, tool=tool, command=shown or command)
        request = self._request(command) | {"id": call, "mode": mode or self.mode, "env": env or {}, "timeout": timeout}
        try:
            result = await calls.run(CALLS, request | {"escalate": escalate}, on_event=on_event)
            result = replace(
                result, stdout=await _aside(redact, result.stdout), stderr=await _aside(redact, result.stderr)
            )
        except BulkheadError as error:
            if error.code == "unavailable":
                raise
            result = calls.Result(FAILED, b"", b"", str(error))
        finally:
            for approval in approvals:
                self.clock.resume((call, approval))
        outcome = Outcome(call, result, list(approvals.values()))
        await self.thread.add(
            "result",
            call=call,
            exit_code=result.exit_code,
            problem=result.problem,
            seconds=round(time.monotonic() - began, 3),
            bytes=len(outcome.output),
            sha256=outcome.sha256,
            requests=requests,
            request_count=count,
            raw={"excerpt": await _aside(excerpt, outcome.output, _STORED_EXCERPT)},
        )
        return outcome

    async def present(self, data: bytes, name: str, *, always_keep: bool = False) -> str:
        """`data` as the model gets it. If that is not all of it, the whole is left in /scratch."""
        text = await _aside(excerpt, data, self.budget)
        if fits(data, self.budget) and not always_keep:
            return text
        # By a call, because nothing outside the sandbox may follow a path that the sandbox could have written.
        keep = [
            "sh",
            "-c",
            'mkdir -p "${1%/*}" && cat > "$1" || { rm -f "$1"; exit 1; }',
            "keep",
            path := f"/scratch/{name}",
        ]
        if (await calls.run(CALLS, self._request(keep) | {"mode": "read-only"}, data)).exit_code:
            return f"{text}\n[The whole could not be saved: /scratch is full.]"
        return f"{text}\n[The whole is in {path}. Search it with grep or python.]"

    def _request(self, command: str | list[str]) -> Json:
        return {"command": command, "thread": self.thread.id, "turn": self.id, "person": self.person}


async def _aside(work: Callable[..., T], data: bytes, *more: Any) -> T:
    """Work on a big result leaves the loop free for other threads."""
    return work(data, *more) if len(data) < 256 * KIB else await asyncio.to_thread(work, data, *more)
