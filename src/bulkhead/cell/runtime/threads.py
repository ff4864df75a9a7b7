"""Runs the threads' turns: begins one, narrows it, ends it or cancels it. A thread can go only when none runs."""

import asyncio
import base64
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial

from bulkhead.cell.messages.events import EndEvent, Event, QuestionEvent
from bulkhead.cell.messages.gateway_runtime.threads import AskQuestion
from bulkhead.cell.messages.runtime_proxy import (
    ListOpenApprovals,
    ReleaseScratch,
    Resolution,
    VoidApprovals,
    VoidForIncidents,
)
from bulkhead.cell.runtime import late_yes, steering, writes
from bulkhead.cell.runtime.budget import Budget
from bulkhead.cell.runtime.investigator import Investigator
from bulkhead.cell.runtime.limits import Limits
from bulkhead.cell.runtime.question import Question
from bulkhead.cell.runtime.thread import Thread
from bulkhead.cell.runtime.thread_store import ThreadStore
from bulkhead.cell.runtime.turn import INTERRUPTED, Ending, Turn
from bulkhead.common.errors import BulkheadError
from bulkhead.common.ids import new_id
from bulkhead.common.ipc import rpc
from bulkhead.common.ipc.message import plain
from bulkhead.common.tasks import Clock, Tasks, race
from bulkhead.common.telemetry import meters, trace
from bulkhead.common.text.safe import one_line
from bulkhead.common.types import PLAN, Json, lowest
from bulkhead.config.agent import Agent
from bulkhead.config.base import nearest
from bulkhead.store import outage
from bulkhead.store.blobs import Blobs
from bulkhead.store.documents import Documents

MAX_RUNNING = 100


@dataclass
class Running:
    turn: Turn
    cancel: asyncio.Event = field(default_factory=asyncio.Event)
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class Threads(ThreadStore):
    def __init__(
        self,
        config: Agent,
        store: Documents,
        blobs: Blobs,
        proxy: rpc.Peer,
        investigator: Investigator,
        budget: Budget,
        incident_limits: Callable[[str], Awaitable[Limits]],
        incident_resolution: Callable[[str], Awaitable[Resolution | None]],
    ) -> None:
        super().__init__(config, store, blobs, proxy)
        self._investigator, self._budget, self._incident_limits = investigator, budget, incident_limits
        self._incident_resolution = incident_resolution
        self._tasks = Tasks()
        self.running: dict[str, Running] = {}
        # Each hears of every change in an approval, and of every turn's end.
        self.listeners: list[Callable[[Turn, Event], None]] = []

    async def start(self) -> None:
        for entry in await self._store.latest("running", limit=10 * MAX_RUNNING):
            thread = await self.thread(entry["id"])
            if thread.summary["status"] == "running":
                if how := await self._resolution(thread):  # Its call may have asked just as the incident ended.
                    await self._void(thread, how)
                await self._end(thread, Ending(EndEvent(type="end", status="failed", error=INTERRUPTED)), None)
            await self._store.remove(thread.id, "running")
        self._tasks.start(self._drop_idle())

    async def ask(self, asked: AskQuestion) -> Json:
        """Begin a turn for a person's question, or send it to the turn that is running. Return the thread's summary."""
        if asked.thread:
            thread = await self.thread(asked.thread)
        else:
            thread = self.new(new_id("t"), asked.text, asked.person, {"trigger": "person"})
        self._check_connectors(thread, asked.connectors)
        uploads = {name: base64.b64decode(data) for name, data in asked.files.items()}
        question = Question(
            asked.text,
            asked.person,
            asked.mode,
            attachment=asked.attachment,
            uploads=uploads,
            connectors=asked.connectors,
        )
        if await self._send(thread.id, question, None):
            return thread.summary | {"steered": True}
        return await self.begin(thread, question)

    async def steer(self, thread_id: str, text: str, person: str, *, data: str | None = None) -> bool:
        """Send a message to a running turn, or return False if there is none. The model gets `data` as untrusted."""
        return await self._send(thread_id, Question(text, person), data)

    async def _send(self, id: str, question: Question, data: str | None) -> bool:
        while running := self.running.get(id):
            async with running.turn.messaging:
                if running.turn.listening and not running.cancel.is_set():
                    await steering.deliver(running.turn, question, data, self._proxy)
                    return True
            await running.ended.wait()
        return False

    def _check_connectors(self, thread: Thread, asked: list[str] | None) -> None:
        known = list(self.config.connectors)
        for name in thread.summary.get("connectors", ()) if asked is None else asked:
            if name in known:
                continue
            shown = one_line(name, 60)
            if asked is None:
                raise BulkheadError(f"This thread is limited to `{shown}`, which is gone. Name its connectors anew.")
            raise BulkheadError(f"There is no connector `{shown}`. {nearest(shown, known)}".strip())

    async def begin(self, thread: Thread, question: Question) -> Json:
        """Start a turn, and return the thread's summary. The question is on the disk by then."""
        question = _within(question, thread, await self._limits(thread, question))
        if len(self.running) >= MAX_RUNNING:
            raise BulkheadError(f"{MAX_RUNNING} threads are running already. Try again shortly.", "unavailable")
        if thread.id in self.running:
            raise BulkheadError(f"Thread {thread.id} is running. Wait for it, or cancel it.", "conflict")
        # A thread keeps the mode that it was given, until it is given another.
        asked = question.mode or thread.summary["mode"]
        turn = Turn(
            config=self.config,
            thread=thread,
            files=self.files(thread),
            question=question,
            mode=lowest(self.config.mode, asked or self.config.mode),
            connectors=self._connectors_for(thread, question),
            clock=Clock(self.config.limits.seconds),
            daily_tokens=None if question.trigger == "person" else self._budget.share_of(thread.summary),
            tell=self._tell,
            writes=partial(self.writes, thread.id),
            void=partial(self._void, thread),
        )
        # These are read now, since a stricter plan can narrow the turn while its question is being stored.
        mode, connectors = turn.mode, turn.connectors
        self.running[thread.id] = running = Running(turn)
        await turn.messaging.acquire()  # No message may be stored before the question is.
        try:
            if turn.unattended and (how := await self._resolution(thread)):
                turn.resolved = how
            changes = {"status": "running", "turns": thread.summary["turns"] + 1, "interrupted": False}
            changes |= thread.mode_changes(asked, self.config.mode) if question.trigger == "person" else {"mode": asked}
            changes["turn_start"] = thread.summary["events"] + 1
            if question.connectors is not None:
                changes["connectors"] = connectors
            event = QuestionEvent(
                type="question",
                files=[],
                text=question.text,
                person=question.person,
                mode=mode,
                trigger=question.trigger,
                attached_bytes=len((question.attachment or "").encode()),
            )
            turn.renamed = await turn.files.add(question.uploads, event, changes)
        except BaseException:
            turn.listening = False
            self.running.pop(thread.id).ended.set()
            raise
        finally:
            turn.messaging.release()
        self._in_memory[thread.id] = thread
        self._tasks.start(self._run_turn(running))
        return thread.summary

    async def _limits(self, thread: Thread, question: Question) -> Limits:
        """Return what the plan or schedule allows now. It does not bind work that a person asked for."""
        summary = thread.summary
        if question.trigger == "person" or question.person != summary["person"]:
            return Limits()
        if schedule := self.config.schedules.get(summary.get("schedule", "")):
            return Limits(schedule.mode, schedule.connectors)
        return await self._incident_limits(summary["incident"]) if summary.get("incident") else Limits()

    async def _resolution(self, thread: Thread) -> Resolution | None:
        incident = thread.summary.get("incident")
        return await self._incident_resolution(incident) if incident else None

    async def _void(self, thread: Thread, how: Resolution) -> None:
        await self._proxy.ask(VoidForIncidents([thread.id], how))

    async def apply_limits(self) -> None:
        """Hold each running investigation to the plan that its alert has now."""
        restricted = []
        for turn in [each.turn for each in self.running.values()]:
            connectors = turn.connectors
            if turn.restrict(await self._limits(turn.thread, turn.question)):
                restricted.append((turn, turn.mode == "read-only" or turn.connectors != connectors))
        for turn, void in restricted:
            if void:
                await self._proxy.ask(VoidApprovals(turn.thread.id, "Its alert now has a stricter plan."))
            changes: Json = {"mode": turn.mode}
            if turn.connectors != list(self.config.connectors):
                changes["connectors"] = turn.connectors
            text = f"The alert has changed, and has a stricter plan. {turn.limits_text}"
            await turn.thread.add_notice(text, changes=changes)

    def _connectors_for(self, thread: Thread, question: Question) -> list[str]:
        """A thread keeps its list until it is given another. A name that has since left agent.toml is dropped."""
        named = thread.summary.get("connectors") if question.connectors is None else question.connectors
        return [name for name in self.config.connectors if named is None or name in named]

    async def _run_turn(self, running: Running) -> None:
        turn, thread = running.turn, running.turn.thread
        began = time.monotonic()
        trace.adopt(turn.span.context)
        outage.patient.set(True)
        try:
            if turn.question.alert:
                await thread.keep_alert(turn.question.alert)
            for text in turn.renamed:
                await thread.add_notice(text)
            ending = await race(self._investigator.run(turn), running.cancel.wait())
            async with turn.messaging:
                turn.listening = False
            if running.cancel.is_set():
                ending = Ending(EndEvent(type="end", status="cancelled"))
                await self._proxy.ask(VoidApprovals(thread.id))
            await self._end(thread, ending, turn)
        finally:
            turn.listening = False
            self.running.pop(thread.id).ended.set()
            if thread.summary["status"] == "running":  # The store is failing. Nobody is left waiting for an end.
                thread.summary["status"] = "failed"
                thread.wake()
            status = thread.summary["status"]
            self._tell(turn, EndEvent(type="end", status=status))
            meters.observe("turn_seconds", time.monotonic() - began, trigger=turn.question.trigger, status=status)
            trace.event("bulkhead.turn", {"thread": thread.id, "status": status, "tokens": turn.tokens})
            turn.span.attributes |= {"bulkhead.status": status, "bulkhead.tokens": turn.tokens}
            turn.span.end()
            trace.adopt(None)
        await self.wake_if_approved(thread.id)

    async def _end(self, thread: Thread, ending: Ending, turn: Turn | None) -> None:
        """Store a turn's end. `turn` is None for one that was cut off when the cell stopped."""
        end = ending.event
        if turn:
            await turn.note_resolution()
        await steering.note_unanswered(thread, has_model=bool(self.config.model))
        ledger = await self.writes(thread.id)
        end["writes"] = writes.of_turn(ledger, await thread.events(), thread.summary["turn_start"])
        end["tokens"] = turn.tokens if turn else 0
        changes = {"status": end["status"], "tokens": thread.summary["tokens"] + end["tokens"]}
        changes |= {"interrupted": not turn}
        if turn:
            if turn.question.trigger == "alert":
                changes["awaits_model"] = ending.awaits_model
            changes |= await self._investigator.conclude(turn, end, ledger)
            await thread.note_use(turn.used, turn.question.trigger, turn.question.person, turn=True)
        await thread.add(end, raw=ending.raw, changes=changes)

    def _tell(self, turn: Turn, event: Event) -> None:
        for listener in self.listeners:
            listener(turn, event)

    async def wake_if_approved(self, id: str) -> None:
        """Wake a thread for a yes that came after its request had gone. A running one is woken when its turn ends."""
        thread = await self.thread(id)
        told = thread.summary["told"]
        unused = [each for each in plain(await self._proxy.ask(ListOpenApprovals(id))) if each["state"] == "approved"]
        # The gateway runs an undo by itself.
        late = [each for each in unused if not (each["held"] or each["undoes"] or each["approval"] in told)]
        if not late or id in self.running:
            return
        thread.summary["told"] = [each["approval"] for each in unused]
        has_plan = any(each["kind"] == PLAN for each in late)
        text = late_yes.message(late, await thread.events() if has_plan else [])
        trigger = thread.summary.get("trigger", "person")
        await self.begin(thread, Question(text, late[0]["person"], trigger=trigger))

    async def cancel(self, id: str) -> Json:
        thread = await self.thread(id)
        while running := self.running.get(id):
            running.cancel.set()
            await running.ended.wait()
        await self._proxy.ask(VoidApprovals(id))
        return thread.summary

    async def delete(self, id: str) -> None:
        await self.cancel(id)
        await self._erase(await self.thread(id))

    async def is_busy(self, id: str) -> bool:
        """Return whether a thread has an open approval or is running."""
        return bool(await self._proxy.ask(ListOpenApprovals(id))) or id in self.running

    async def delete_if_idle(self, id: str, is_needed: Callable[[Json], bool]) -> bool:
        """Delete a thread unless it is busy, or its summary shows that it is needed. Return whether it was deleted."""
        thread = await self.thread(id)
        if await self.is_busy(id) or is_needed(thread.summary):
            return False
        await self._erase(thread)
        return True

    async def _erase(self, thread: Thread) -> None:
        thread.deleted = True
        await self.files(thread).remove()
        await self._store.remove(thread.id)
        await self.close(thread.id)

    async def close(self, id: str) -> None:
        """Drop a thread's raw results, both from memory and from its /scratch. The thread can still be continued."""
        if id not in self.running and id in self._in_memory:
            del self._in_memory[id]
            await self._proxy.ask(ReleaseScratch(id))

    async def _drop_idle(self) -> None:
        seconds = self.config.limits.idle_seconds
        while True:
            await asyncio.sleep(min(seconds / 2, 60))
            for id, thread in list(self._in_memory.items()):
                if time.monotonic() - thread.used >= seconds:
                    await self.close(id)


def _within(question: Question, thread: Thread, limits: Limits) -> Question:
    """Narrow the mode and the connectors that a question would get, whether they are its own or its thread's."""
    connectors = thread.summary.get("connectors") if question.connectors is None else question.connectors
    both = Limits(question.mode or thread.summary["mode"], connectors).within(limits)
    return question if limits == Limits() else replace(question, mode=both.mode, connectors=both.connectors)
