"""The threads: start a turn, send it a message, follow it, cancel it, delete it."""

import asyncio
import base64
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from bulkhead.cell.messages.events import EndEvent, Event, MessageEvent, NoticeEvent, QuestionEvent, RawFields
from bulkhead.cell.messages.gateway_runtime.threads import AskQuestion, EventBatch
from bulkhead.cell.messages.runtime_proxy import (
    ListOpenApprovals,
    ListUndos,
    ListWrites,
    ReleaseScratch,
    Resolution,
    VoidApprovals,
    VoidForIncidents,
)
from bulkhead.cell.runtime import late_yes, steering, writes
from bulkhead.cell.runtime.budget import Budget
from bulkhead.cell.runtime.files import Files
from bulkhead.cell.runtime.investigator import Investigator
from bulkhead.cell.runtime.limits import Limits
from bulkhead.cell.runtime.order import ORDER
from bulkhead.cell.runtime.question import Question
from bulkhead.cell.runtime.report import latest_findings, report
from bulkhead.cell.runtime.thread import Thread
from bulkhead.cell.runtime.turn import INTERRUPTED, Ending, Turn
from bulkhead.common.errors import BulkheadError
from bulkhead.common.ids import new_id
from bulkhead.common.ipc import rpc
from bulkhead.common.ipc.message import plain
from bulkhead.common.tasks import Clock, Tasks, race
from bulkhead.common.telemetry import meters, trace
from bulkhead.common.text.redact import redact_text
from bulkhead.common.text.safe import one_line, well_formed
from bulkhead.common.times import timestamp
from bulkhead.common.types import PLAN, Json, Mode, lowest
from bulkhead.config.agent import Agent
from bulkhead.config.base import nearest
from bulkhead.store import outage
from bulkhead.store.blobs import Blobs
from bulkhead.store.documents import Documents

MAX_RUNNING = 100
_PAGE = 500


@dataclass
class Running:
    turn: Turn
    cancel: asyncio.Event = field(default_factory=asyncio.Event)
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class Threads:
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
        self._config, self._store, self._blobs, self._proxy = config, store, blobs, proxy
        self._investigator, self._budget, self._incident_limits = investigator, budget, incident_limits
        self._incident_resolution = incident_resolution
        self._warm: dict[str, Thread] = {}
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
            return self.shown(thread.summary) | {"steered": True}
        return self.shown(await self.begin(thread, question))

    async def steer(self, thread_id: str, text: str, person: str, *, data: str | None = None) -> bool:
        """Send a message to a running turn, or return False if there is none. The model gets `data` as untrusted."""
        return await self._send(thread_id, Question(text, person), data)

    async def _send(self, id: str, question: Question, data: str | None) -> bool:
        while running := self.running.get(id):
            async with running.turn.messaging:
                if running.turn.listening and not running.cancel.is_set():
                    await self._store_message(running.turn, question, data)
                    return True
            await running.ended.wait()
        return False

    async def _store_message(self, turn: Turn, question: Question, data: str | None) -> None:
        steering.check(turn, question)
        thread, connectors, changes = turn.thread, turn.connectors, dict[str, object]()
        event = MessageEvent(
            type="message",
            text=question.text,
            person=question.person,
            mode=turn.mode,
            after_approval=turn.clock.stopped,
            with_data=data is not None,
        )
        void = False
        if turn.restrict(Limits(question.mode, question.connectors), f"{question.person} narrowed the turn"):
            void = turn.mode == "read-only" or turn.connectors != connectors
            event |= {
                "mode": turn.mode,
                "narrowed": turn.limits_text,
                "after_approval": turn.clock.stopped and not void,
            }
            changes = self._mode_changes(thread, turn.mode)
        if question.connectors is not None:
            changes["connectors"] = turn.connectors
        if void:
            await self._proxy.ask(VoidApprovals(thread.id, "A person narrowed its turn."))
        raw = None if data is None else RawFields(data=redact_text(well_formed(data)))
        await thread.add(event, raw=raw, changes=changes)
        if "narrowed" in event:
            await thread.add(NoticeEvent(type="notice", text=event["narrowed"]))
        if event["after_approval"] and self._config.model and data is None:
            await thread.add(NoticeEvent(type="notice", text=steering.AFTER_APPROVAL))

    def _mode_changes(self, thread: Thread, mode: Mode | None) -> Json:
        """Give a thread a mode. If a person makes it read-only, the mode that it had is kept, to go back to."""
        had = thread.summary["mode"] or self._config.mode
        if mode == "read-only" and had != "read-only" and thread.summary["turns"]:
            return {"mode": mode, "writable": had}
        return {"mode": mode}

    def shown(self, summary: Json) -> Json:
        """Return a summary for a reader, with the mode that the thread has now, and the one for leaving read-only."""
        most, running = self._config.mode, self.running.get(summary["id"])
        mode = running.turn.mode if running else lowest(most, summary["mode"] or most)
        writable = lowest(most, summary.get("writable", "review")) if mode == "read-only" else mode
        return summary | {"mode": mode, "mode_if_writable": writable}

    def _check_connectors(self, thread: Thread, asked: list[str] | None) -> None:
        known = list(self._config.connectors)
        for name in thread.summary.get("connectors", ()) if asked is None else asked:
            if name in known:
                continue
            shown = one_line(name, 60)
            if asked is None:
                raise BulkheadError(f"This thread is limited to `{shown}`, which is gone. Name its connectors anew.")
            raise BulkheadError(f"There is no connector `{shown}`. {nearest(shown, known)}".strip())

    def new(self, id: str, title: str, person: str, about: Json) -> Thread:
        """Make a thread. It is not stored until its first question is."""
        summary: Json = {"id": id, "title": one_line(title), "person": person, "created": timestamp(), **about}
        summary |= {"order": ORDER.next(), "events": 0, "turns": 0, "tokens": 0, "mode": None, "told": []}
        return Thread(self._store, summary, self._config.residency == "strict")

    async def begin(self, thread: Thread, question: Question) -> Json:
        """Start a turn, and return the thread's summary. The question is on the disk by then."""
        question = _within(question, thread, await self._limits(thread, question))
        if len(self.running) >= MAX_RUNNING:
            raise BulkheadError(f"{MAX_RUNNING} threads are running already. Try again shortly.", "unavailable")
        if thread.id in self.running:
            raise BulkheadError(f"Thread {thread.id} is running. Wait for it, or cancel it.", "conflict")
        # A thread keeps the mode that it was given, until it is given another.
        asked, limits = question.mode or thread.summary["mode"], self._config.limits
        mode, files = lowest(self._config.mode, asked or self._config.mode), Files(self._blobs, thread)
        budget = None if question.trigger == "person" else self._budget.share_of(thread.summary, question)
        clock, read, void = Clock(limits.seconds), partial(self.writes, thread), partial(self._void, thread)
        connectors = self._connectors_for(thread, question)
        turn = Turn(self._config, thread, files, question, mode, connectors, clock, budget, self._tell, read, void)
        self.running[thread.id] = running = Running(turn)
        await turn.messaging.acquire()  # No message may be stored before the question is.
        try:
            if turn.unattended and (how := await self._resolution(thread)):
                turn.resolved = how
            changes = {"status": "running", "turns": thread.summary["turns"] + 1, "interrupted": False}
            changes |= self._mode_changes(thread, asked) if question.trigger == "person" else {"mode": asked}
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
            turn.renamed = await files.add(question.uploads, event, changes)
        except BaseException:
            turn.listening = False
            self.running.pop(thread.id).ended.set()
            raise
        finally:
            turn.messaging.release()
        self._warm[thread.id] = thread
        self._tasks.start(self._run_turn(running))
        return thread.summary

    async def _limits(self, thread: Thread, question: Question) -> Limits:
        """Return what the plan or schedule allows now. It does not bind work that a person asked for."""
        summary = thread.summary
        if question.trigger == "person" or question.person != summary["person"]:
            return Limits()
        if schedule := self._config.schedules.get(summary.get("schedule", "")):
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
            if turn.connectors != list(self._config.connectors):
                changes["connectors"] = turn.connectors
            text = f"The alert has changed, and has a stricter plan. {turn.limits_text}"
            await turn.thread.add(NoticeEvent(type="notice", text=text), changes=changes)

    def _connectors_for(self, thread: Thread, question: Question) -> list[str]:
        """A thread keeps its list until it is given another. A name that has since left agent.toml is dropped."""
        named = thread.summary.get("connectors") if question.connectors is None else question.connectors
        return [name for name in self._config.connectors if named is None or name in named]

    async def _run_turn(self, running: Running) -> None:
        turn, thread = running.turn, running.turn.thread
        began = time.monotonic()
        trace.adopt(turn.span.context)
        outage.patient.set(True)
        try:
            if turn.question.alert:
                await thread.keep_alert(turn.question.alert)
            for text in turn.renamed:
                await thread.add(NoticeEvent(type="notice", text=text))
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
        await steering.note_unanswered(thread, has_model=bool(self._config.model))
        ledger = await self.writes(thread)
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

    async def writes(self, thread: Thread) -> list[Json]:
        """Return all that a thread has changed or asked to change, in the state that the ledger has now."""
        return await self.writes_of(thread.id)

    async def writes_of(self, id: str) -> list[Json]:
        """Return the same by the thread's ID. The ledger outlives a thread, so this works for a deleted one too."""
        return [each for each in await self._ledger(id) if not each["part_of"]]

    async def undos(self) -> dict[str, str]:
        """Return the thread of each of the latest undos that sent something, by the undo's ID."""
        return await self._proxy.ask(ListUndos())

    async def _ledger(self, id: str) -> list[Json]:
        return writes.described(plain(await self._proxy.ask(ListWrites(id))))

    async def report(self, thread: Thread, trigger: str) -> Json | None:
        return report(await thread.events(), trigger, await self.writes(thread))

    async def shown_events(self, thread: Thread, after: int = 0, limit: int | None = None) -> list[Event]:
        """Return events for a reader, with each approval and write as the ledger has it now."""
        # A call that ends during the reads below adds its last event, which must not repeat one that was updated here.
        calls = self._open_calls(thread)
        events = Files(self._blobs, thread).as_named_now(await thread.events(after, limit))
        if not writes.mentioned_in(events):
            return events
        calls |= self._open_calls(thread)
        ledger, last = await self._ledger(thread.id), events[-1]["seq"]
        later = await thread.events(last) if thread.summary["events"] > last else []
        return writes.up_to_date(events, later, ledger, calls)

    def _open_calls(self, thread: Thread) -> set[str]:
        return set(running.turn.open_calls) if (running := self.running.get(thread.id)) else set()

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

    async def listing(self, before: int | None, limit: int) -> list[Json]:
        return [self.shown(each) for each in await self._store.latest("thread", before=before, limit=limit)]

    async def show(self, id: str) -> Json:
        thread = await self.thread(id)
        summary, events = self.shown(thread.summary), await self.shown_events(thread)
        latest: Json = {"answer": None, "error": None, "findings": latest_findings(events)}
        latest["writes"] = writes.of_thread(events, await self.writes(thread))
        for event in events[summary["turn_start"] :]:
            if event["type"] == "end":
                latest |= {"answer": event.get("answer"), "error": event.get("error")}
                break
        return summary | latest | {"files": list(Files(self._blobs, thread).by_name.values()), "log": events}

    async def file(self, id: str, name: str) -> bytes:
        return await Files(self._blobs, await self.thread(id)).read(name)

    async def follow(self, id: str, after: int, wait: float, draft: str | None = None) -> EventBatch:
        thread = await self.thread(id)
        with suppress(TimeoutError):
            news = thread.wait_for_events(after)
            await asyncio.wait_for(news if draft is None else race(news, thread.wait_for_draft(draft)), wait)
        summary = thread.summary
        events = await self.shown_events(thread, after, _PAGE)
        last = events[-1]["seq"] if events else after
        ended = summary["status"] != "running" and last >= summary["events"]
        # The gateway validates the events.
        return EventBatch.model_construct(events=events, ended=ended, draft="" if draft is None else thread.draft)

    async def cancel(self, id: str) -> Json:
        thread = await self.thread(id)
        while running := self.running.get(id):
            running.cancel.set()
            await running.ended.wait()
        await self._proxy.ask(VoidApprovals(id))
        return self.shown(thread.summary)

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
        await Files(self._blobs, thread).remove()
        await self._store.remove(thread.id)
        await self.close(thread.id)

    async def detach(self, id: str) -> None:
        """Make a thread forget its incident, if the thread still exists."""
        if await self.summary(id):
            await (await self.thread(id)).detach()

    async def summary(self, id: str) -> Json | None:
        return self._warm[id].summary if id in self._warm else await self._store.get(id, "thread", id)

    async def thread(self, id: str) -> Thread:
        if id not in self._warm:
            if not (summary := await self.summary(id)):
                raise BulkheadError(f"There is no thread {id}. `bulkhead threads list` shows them.", "not_found")
            self._warm.setdefault(id, Thread(self._store, summary, self._config.residency == "strict"))
        return self._warm[id]

    async def close(self, id: str) -> None:
        """Drop a thread's raw results, both from memory and from its /scratch. The thread can still be continued."""
        if id not in self.running and id in self._warm:
            del self._warm[id]
            await self._proxy.ask(ReleaseScratch(id))

    async def _drop_idle(self) -> None:
        seconds = self._config.limits.idle_seconds
        while True:
            await asyncio.sleep(min(seconds / 2, 60))
            for id, thread in list(self._warm.items()):
                if time.monotonic() - thread.used >= seconds:
                    await self.close(id)


def _within(question: Question, thread: Thread, limits: Limits) -> Question:
    """Narrow the mode and the connectors that a question would get, whether they are its own or its thread's."""
    connectors = thread.summary.get("connectors") if question.connectors is None else question.connectors
    both = Limits(question.mode or thread.summary["mode"], connectors).within(limits)
    return question if limits == Limits() else replace(question, mode=both.mode, connectors=both.connectors)
