"""One turn of a thread: what it runs with, and how it makes a call and records it."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from msgspec import structs

from bulkhead.cell import call_client
from bulkhead.cell.messages import sockets
from bulkhead.cell.messages.calls import ThreadCall
from bulkhead.cell.messages.events import ApprovalEvent, CallEvent, EndEvent, Event, RawFields, ResultEvent
from bulkhead.cell.messages.runtime_proxy import Resolution
from bulkhead.cell.messages.shared import ApprovalUpdate
from bulkhead.cell.messages.supervisor_runtime import Skill
from bulkhead.cell.runtime import scratch
from bulkhead.cell.runtime.budget import Budget
from bulkhead.cell.runtime.excerpt import LARGEST_RESULT, excerpt
from bulkhead.cell.runtime.files import Files
from bulkhead.cell.runtime.limits import Limits
from bulkhead.cell.runtime.question import Question
from bulkhead.cell.runtime.thread import Thread
from bulkhead.cell.runtime.usage import Tokens
from bulkhead.common.errors import BulkheadError
from bulkhead.common.ids import new_id
from bulkhead.common.ipc.frames import FAILED, SANDBOX_STOPPED
from bulkhead.common.ipc.message import plain
from bulkhead.common.tasks import Clock, aside, race
from bulkhead.common.telemetry import trace
from bulkhead.common.text.redact import redact
from bulkhead.common.types import Json, Mode, lowest
from bulkhead.config.agent import Agent

CALLS = sockets.path("runtime", "proxy", "calls")
# Reports recognise a turn that a restart cut off by this stored error, so its words must not change.
INTERRUPTED = "The cell stopped during this turn. No call was run again."
_TRIED_AGAIN = "The sandbox stopped during the call. Nothing was changed, so Bulkhead tries again."
# A call that kills the sandbox must not do so for ever.
_MOST_REPEATS = 2
_STORED_EXCERPT = 4000
_PARTING_SECONDS = 2

# Talks to a call over its streams. Returns whether that worked, and what stands for the call's output.
Talk = Callable[[call_client.Pipe], Awaitable[tuple[bool, str]]]


@dataclass(frozen=True)
class Outcome:
    call: str
    result: call_client.Result
    # The last event of each approval that the call raised.
    approvals: list[Json]

    @cached_property
    def output(self) -> bytes:
        return self.result.output

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.output).hexdigest()

    @property
    def stamp(self) -> str:
        """The line that strict residency stores in place of the result."""
        return f"[exit {self.result.exit_code}; {len(self.output)} bytes, not stored; sha256 {self.sha256}]"


@dataclass
class Ending:
    """How a turn has ended. `Threads` adds the turn's writes and tokens to the event, and stores it."""

    event: EndEvent
    raw: RawFields | None = None
    # Whether an alert should be investigated again once the model answers.
    awaits_model: bool = False


@dataclass
class Turn:
    config: Agent
    thread: Thread
    files: Files
    question: Question
    mode: Mode
    # The connectors that its calls may use, in the order of agent.toml.
    connectors: list[str]
    clock: Clock
    # The day's tokens, which it shares with other turns. A person's turn does not draw on them.
    daily_tokens: Budget | None
    # The turn calls this with each change in one of its approvals.
    tell: Callable[["Turn", Event], None]
    # Reads from the ledger what the thread has changed, or asked to change.
    writes: Callable[[], Awaitable[list[Json]]]
    # Voids the thread's open approvals, because its incident has ended.
    void: Callable[[Resolution], Awaitable[object]]
    id: str = field(default_factory=lambda: new_id("u"))
    # How its incident ended, if it has. From then on only a change can write, since its approval can say so.
    resolved: Resolution | None = None
    # What became of each undo that it offered after a failed check.
    undo_offers: list[str] = field(default_factory=list)
    # A sentence for each earlier file that gave up its name to one of the question's uploads.
    renamed: list[str] = field(default_factory=list)
    steps: int = 0
    # The tokens that the model's loop and the hooks have used.
    used: Tokens = field(default_factory=Tokens)
    # The model's window, where its server has shown that it is smaller than agent.toml says.
    context_tokens: int | None = None
    # Whether it still takes messages. `messaging` is held to store one, and to stop taking them.
    listening: bool = field(init=False, default=True)
    messaging: asyncio.Lock = field(init=False, default_factory=asyncio.Lock)
    span: trace.Span = field(init=False)
    _why_restricted: str = field(init=False, default="")
    # The calls that are running, each with the event that stops it.
    _calls: dict[asyncio.Event, ThreadCall] = field(init=False, default_factory=dict)
    _told_resolved: bool = field(init=False, default=False)
    # The IDs of the calls that may still add an event about an approval.
    open_calls: set[str] = field(init=False, default_factory=set)

    def __post_init__(self) -> None:
        incident, question = self.thread.summary.get("incident"), self.question
        about = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": self.config.name,
            "gen_ai.conversation.id": self.thread.id,
            "enduser.id": question.person,
            "bulkhead.trigger": question.trigger,
            "bulkhead.mode": self.mode,
            "bulkhead.incident": incident,
        }
        root = trace.of(incident) if incident else None
        self.span = trace.Span(f"invoke_agent {self.config.name}", attributes=about, parent=root, begins=True)

    @property
    def unattended(self) -> bool:
        """Whether it is the work of an alert or a schedule, and not something that a person asked for."""
        return self.question.trigger != "person" and self.question.person == self.thread.summary["person"]

    @property
    def tokens(self) -> int:
        return self.used.total

    @property
    def budget(self) -> int:
        """How many characters of one result the model gets: about a tenth of its context."""
        if not self.config.model:
            return LARGEST_RESULT
        return min(LARGEST_RESULT, (self.context_tokens or self.config.model.context_tokens) // 3)

    def usable(self, skills: list[Skill]) -> list[Skill]:
        """Leave out a kind's own skill, which is named after it, if the turn may use no connector of that kind."""
        configured = {each.kind for each in self.config.connectors.values()}
        granted = {self.config.connectors[name].kind for name in self.connectors}
        return [skill for skill in skills if skill["name"] in granted or skill["name"] not in configured]

    def restrict(self, limits: Limits, why: str = "the alert now has a stricter plan") -> bool:
        """Keep to these limits too, and stop each call that was granted more. Return whether anything changed."""
        mode = lowest(self.mode, limits.mode or self.mode)
        connectors = [name for name in self.connectors if limits.connectors is None or name in limits.connectors]
        if (mode, connectors) == (self.mode, self.connectors):
            return False
        self.mode, self.connectors, self._why_restricted = mode, connectors, why
        for stop, call in self._calls.items():
            if call.connectors != connectors or lowest(mode, call.mode or mode) != call.mode:
                stop.set()
        return True

    @property
    def limits_text(self) -> str:
        return f"The mode is now {self.mode}, and the connectors are: {', '.join(self.connectors) or 'none'}."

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
        stdin: bytes | Talk = b"",
        plan: Literal["by-mode", "offer"] | None = None,
        purpose: str | None = None,
        undo: str | None = None,
        will_repeat: bool = False,
    ) -> Outcome:
        call, began, began_resolved = new_id("c"), time.monotonic(), self.resolved
        approvals: dict[str, Json] = {}

        async def on_event(update: ApprovalUpdate) -> None:
            fields = plain(update)
            if approvals.get(update.approval) == fields:
                return
            approvals[update.approval] = fields
            if update.state == "pending" and self.resolved and not began_resolved:
                await self.void(self.resolved)  # The call began too early to say that the incident is over.
            if update.state == "pending" and update.held:  # A wait for a person does not count towards the time limit.
                self.clock.stop((call, update.approval))
            else:
                self.clock.resume((call, update.approval))
            event: ApprovalEvent = fields | {"call": call}
            await self.thread.add(event)
            self.tell(self, event)

        await self.note_resolution()
        await self.thread.add(CallEvent(type="call", call=call, tool=tool, command=command if shown is None else shown))
        if began_resolved and not plan:
            mode = "read-only"
        request = self._request(command, mode or self.mode, timeout)
        request = structs.replace(
            request, id=call, env=env or {}, escalate=escalate, plan=plan, purpose=purpose, undo=undo
        )
        about = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool, "gen_ai.tool.call.id": call}
        self.open_calls.add(call)
        try:
            with trace.Span(f"execute_tool {tool}", attributes=about):
                result = await self._run(request, stdin, on_event)
            result = replace(
                result, stdout=await aside(redact, result.stdout), stderr=await aside(redact, result.stderr)
            )
        except BulkheadError as error:
            if error.code == "unavailable":
                raise
            result = call_client.Result(FAILED, b"", b"", str(error))
        finally:
            self.open_calls.remove(call)
            for approval in approvals:
                self.clock.resume((call, approval))
        if will_repeat and SANDBOX_STOPPED in (result.problem or "") and not (result.approval or approvals):
            result = replace(result, problem=_TRIED_AGAIN)
        outcome = Outcome(call, result, list(approvals.values()))
        event = ResultEvent(
            type="result",
            call=call,
            exit_code=result.exit_code,
            problem=result.problem,
            seconds=round(time.monotonic() - began, 3),
            bytes=len(outcome.output),
            sha256=outcome.sha256,
            requests=plain(result.requests),
            request_count=result.request_count,
        )
        await self.thread.add(event, raw={"excerpt": await aside(excerpt, outcome.output, _STORED_EXCERPT)})
        await self.note_resolution()
        return outcome

    async def note_resolution(self) -> None:
        """Say once in the thread that its incident has ended, if it has."""
        if self.resolved and not self._told_resolved:
            self._told_resolved = True
            text = f"{self.resolved} Any approval of this investigation that was open then was voided."
            await self.thread.add_notice(text)

    async def _run(
        self, request: ThreadCall, stdin: bytes | Talk, on_event: call_client.Listener
    ) -> call_client.Result:
        stop = asyncio.Event()

        async def stopped() -> call_client.Result:
            await stop.wait()
            problem = f"The call was stopped, because {self._why_restricted}. {self.limits_text}"
            return call_client.Result(FAILED, b"", b"", problem)

        if isinstance(stdin, bytes):
            work = call_client.run(CALLS, request, stdin, on_event)
        else:
            work = _converse(request, stdin, on_event)
        self._calls[stop] = request
        try:
            result: call_client.Result = await race(work, stopped())
        finally:
            del self._calls[stop]
        return result

    async def present(self, data: bytes, name: str, *, always_keep: bool = False) -> str:
        return await scratch.present(self.call_quietly, data, name, self.budget, always_keep=always_keep)

    async def place_files(self) -> str:
        """Put new uploads in /scratch, and any earlier file that is missing there. Return what to tell the model."""
        uploads = self.question.uploads
        earlier = {file["path"]: name for name, file in self.files.by_name.items() if name not in uploads}
        lost = await scratch.missing(self.call_quietly, list(earlier)) if earlier else []
        lines = []
        for path, name in (*((name, name) for name in uploads), *((path, earlier[path]) for path in lost)):
            data = await self.files.read(name)
            if problem := await scratch.put(self.call_quietly, path, data):
                lines.append(f"The file {name} could not be put in /scratch: {problem}")
            elif name in uploads:
                lines.append(f"Uploaded, as data: /scratch/{name} ({len(data):,} bytes)")
        return "\n".join([*lines, *self.renamed])

    async def call_quietly(
        self, command: list[str], stdin: bytes = b"", timeout: float | None = None
    ) -> call_client.Result:
        """Make a read-only call that appears in the audit log, but not in the thread."""
        return await call_client.run(CALLS, self._request(command, "read-only", timeout), stdin)

    def _request(self, command: str | list[str], mode: Mode, timeout: float | None) -> ThreadCall:
        return ThreadCall(
            command=command,
            mode=mode,
            timeout=timeout,
            thread=self.thread.id,
            turn=self.id,
            person=self.question.person,
            connectors=self.connectors,
        )


async def outlasting_the_sandbox(call: Callable[..., Awaitable[Outcome]]) -> Outcome:
    """Make a call again if the sandbox stops before it has an approval. It must be unable to write without one."""
    for _ in range(_MOST_REPEATS):
        outcome = await call(will_repeat=True)
        if outcome.result.problem != _TRIED_AGAIN:
            return outcome
    return await call()


async def _converse(request: ThreadCall, talk: Talk, on_event: call_client.Listener) -> call_client.Result:
    pipe = call_client.Pipe()
    running = asyncio.create_task(call_client.run(CALLS, request, pipe, on_event))
    running.add_done_callback(lambda _: pipe.stdout.feed_eof())
    try:
        worked, said = await talk(pipe)
        pipe.close()
        await asyncio.wait([running], timeout=_PARTING_SECONDS)
        ended = running.result() if running.done() else call_client.Result(0, b"", b"", None)
    finally:
        running.cancel()
    if worked:
        return replace(ended, exit_code=0, stdout=said.encode(errors="replace"), stderr=b"", problem=None)
    return replace(ended, exit_code=ended.exit_code or 1, stdout=said.encode(errors="replace"))
