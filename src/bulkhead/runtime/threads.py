"""The threads, as the gateway sees them: start a turn, follow it, cancel it, delete it."""

import asyncio
import base64
import time
from contextlib import suppress

from bulkhead.config.agent import Agent
from bulkhead.runtime.files import Files
from bulkhead.runtime.investigator import Investigator
from bulkhead.runtime.thread import Thread
from bulkhead.runtime.turn import Turn
from bulkhead.store.blobs import Blobs
from bulkhead.store.documents import Documents
from bulkhead.wire import rpc
from bulkhead.wire.errors import BulkheadError
from bulkhead.wire.tasks import Clock, Tasks, race
from bulkhead.wire.text import one_line
from bulkhead.wire.words import IDLE_SECONDS, Json, Mode, lowest, new_id, timestamp

MAX_RUNNING = 100
_PAGE = 500
_INTERRUPTED = "The cell stopped during this turn. No call was run again."


class Threads:
    def __init__(
        self, config: Agent, store: Documents, blobs: Blobs, proxy: rpc.Peer, investigator: Investigator
    ) -> None:
        self._blobs = blobs
        self._config, self._store, self._proxy, self._investigator = config, store, proxy, investigator
        self._warm: dict[str, Thread] = {}
        self._cancel: dict[str, asyncio.Event] = {}
        self._turns: dict[str, asyncio.Task[None]] = {}
        self._tasks = Tasks()

    def methods(self) -> rpc.Methods:
        offered = rpc.by_name(
            self.ask, self.listing, self.show, self.events, self.file, self.cancel, self.delete, self.approved
        )
        return offered | {"health": lambda: {"running": len(self._cancel)}}

    async def start(self) -> None:
        for entry in await self._store.latest("running", limit=10 * MAX_RUNNING):
            thread = await self._thread(entry["id"])
            if thread.summary["status"] == "running":
                await _end(thread, {"status": "failed", "error": _INTERRUPTED})
            await self._store.remove(thread.id, "running")
        self._tasks.start(self._drop_idle())

    async def ask(
        self, id: str | None, text: str, attachment: str | None, mode: Mode | None, person: str, files: Json
    ) -> Json:
        """Begin a turn, in a new thread if `id` is None. The question is on the disk when this returns."""
        uploads = {name: base64.b64decode(data) for name, data in files.items()}
        if len(self._cancel) >= MAX_RUNNING:
            raise BulkheadError(f"{MAX_RUNNING} threads are running already. Try again shortly.", "unavailable")
        thread = await self._thread(id) if id else self._new(text, person)
        if thread.id in self._cancel:
            raise BulkheadError(f"Thread {thread.id} is running. Wait for it, or cancel it.", "conflict")
        # A thread keeps the mode that it was given, until it is given another.
        asked = mode or thread.summary["mode"]
        mode = lowest(self._config.mode, asked or self._config.mode)
        self._cancel[thread.id] = asyncio.Event()
        try:
            changes = {"status": "running", "mode": asked, "turns": thread.summary["turns"] + 1}
            changes["turn_start"] = thread.summary["events"] + 1
            size = len(attachment.encode()) if attachment else 0
            question = {"text": text, "person": person, "mode": mode, "attached_bytes": size}
            await (own := Files(self._blobs, thread)).add(uploads, "upload", "question", changes, **question)
        except BaseException:
            del self._cancel[thread.id]
            raise
        self._warm[thread.id] = thread
        turn = Turn(self._config, thread, own, person, mode, Clock(self._config.limits.seconds))
        self._turns[thread.id] = self._tasks.start(self._take(turn, text, attachment, list(uploads)))
        return thread.summary

    async def _take(self, turn: Turn, text: str, attachment: str | None, uploads: list[str]) -> None:
        thread, cancelled = turn.thread, self._cancel[turn.thread.id]
        try:
            end = await race(self._investigator.run(turn, text, attachment, uploads), cancelled.wait())
            if cancelled.is_set():
                end = {"status": "cancelled"}
                await self._proxy.call("void", thread=thread.id)
            await _end(thread, end, turn.tokens)
        finally:
            del self._cancel[thread.id], self._turns[thread.id]
            if thread.summary["status"] == "running":  # The store is failing. Nobody is left waiting for an end.
                thread.summary["status"] = "failed"
                thread.wake()
        await self.approved(thread.id)

    async def approved(self, id: str) -> None:
        """Wake a thread for a yes that came after its request had gone. A running one is woken when its turn ends."""
        thread = await self._thread(id)
        told = thread.summary["told"]
        unused = [each for each in await self._proxy.call("open", thread=id) if each["state"] == "approved"]
        late = [each for each in unused if not each["held"] and each["approval"] not in told]
        if not late or id in self._cancel:
            return
        thread.summary["told"] = [each["approval"] for each in unused]
        lines = [f"Approval {each['approval']} was given: {each['method']} {each['url']}" for each in late]
        advice = (
            "It has not been sent. If it is still needed, send exactly the same request again, and check the result."
        )
        await self.ask(id, "\n".join([*lines, advice]), None, None, late[0]["person"], {})

    async def listing(self, before: int | None, limit: int) -> list[Json]:
        return await self._store.latest("thread", before=before, limit=limit)

    async def show(self, id: str) -> Json:
        thread = await self._thread(id)
        summary, events = thread.summary, await thread.events()
        end = next((event for event in events[summary["turn_start"] :] if event["type"] == "end"), {})
        triaged = max((event["seq"] for event in events if event.get("tool") == "triage"), default=0)
        findings = [event for event in events[triaged:] if event["type"] == "finding"]
        latest = {"answer": end.get("answer"), "error": end.get("error"), "findings": findings}
        return summary | latest | {"files": list(Files(self._blobs, thread).by_name.values()), "log": events}

    async def file(self, id: str, name: str) -> str:
        return base64.b64encode(await Files(self._blobs, await self._thread(id)).read(name)).decode()

    async def events(self, id: str, after: int, wait: float) -> Json:
        thread = await self._thread(id)
        with suppress(TimeoutError):
            await asyncio.wait_for(thread.growth(after), wait)
        summary = thread.summary
        events = await thread.events(after, _PAGE)
        last = events[-1]["seq"] if events else after
        return {"events": events, "ended": summary["status"] != "running" and last >= summary["events"]}

    async def cancel(self, id: str) -> Json:
        thread = await self._thread(id)
        if task := self._turns.get(id):
            self._cancel[id].set()
            await asyncio.wait([task])
        await self._proxy.call("void", thread=id)
        return thread.summary

    async def delete(self, id: str) -> None:
        await self.cancel(id)
        await Files(self._blobs, await self._thread(id)).remove()
        self._warm.pop(id, None)
        await self._store.remove(id)
        await self._proxy.call("release", thread=id)

    def _new(self, text: str, person: str) -> Thread:
        summary: Json = {"id": new_id("t"), "title": one_line(text), "person": person, "created": timestamp()}
        summary |= {"order": time.time_ns() // 1000, "events": 0, "turns": 0, "tokens": 0, "mode": None, "told": []}
        return Thread(self._store, summary, self._config.residency == "strict")

    async def _thread(self, id: str) -> Thread:
        if id not in self._warm:
            if not (summary := await self._store.get(id, "thread", id)):
                raise BulkheadError(f"There is no thread {id}. `bulkhead threads list` shows them.", "not_found")
            self._warm.setdefault(id, Thread(self._store, summary, self._config.residency == "strict"))
        return self._warm[id]

    async def _drop_idle(self) -> None:
        while True:
            await asyncio.sleep(60)
            await self.drop_idle(IDLE_SECONDS)

    async def drop_idle(self, seconds: float) -> None:
        """An idle thread's raw results go: those in memory, and its /scratch."""
        for id, thread in list(self._warm.items()):
            if id not in self._cancel and time.monotonic() - thread.used >= seconds:
                self._warm.pop(id, None)
                await self._proxy.call("release", thread=id)


async def _end(thread: Thread, end: Json, tokens: int = 0) -> None:
    changes = {"status": end["status"], "tokens": thread.summary["tokens"] + tokens}
    await thread.add("end", tokens=tokens, changes=changes, **end)
