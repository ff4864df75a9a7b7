"""Threads as readers see them: listed, searched, whole, a page at a time, or followed while they run."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from bulkhead.cell.messages.events import Event
from bulkhead.cell.messages.gateway_runtime.threads import EventBatch
from bulkhead.cell.runtime import writes
from bulkhead.cell.runtime.report import latest_findings
from bulkhead.cell.runtime.thread import Thread
from bulkhead.cell.runtime.threads import Threads
from bulkhead.common.tasks import race
from bulkhead.common.types import Json, lowest
from bulkhead.store.documents import Documents

_MAX_SEARCHED, _SEARCHED_AT_ONCE = 50_000, 2500
_MAX_BATCH = 500
_SEARCHED = ("id", "title", "subject", "cause", "person", "incident", "schedule")


@dataclass(frozen=True)
class Browse:
    threads: Threads
    store: Documents

    def shown(self, summary: Json) -> Json:
        """Return a summary for a reader, with the mode that the thread has now, and the one for leaving read-only."""
        most, running = self.threads.config.mode, self.threads.running.get(summary["id"])
        mode = running.turn.mode if running else lowest(most, summary["mode"] or most)
        writable = lowest(most, summary.get("writable", "review")) if mode == "read-only" else mode
        return summary | {"mode": mode, "mode_if_writable": writable}

    async def listing(self, before: int | None, limit: int) -> list[Json]:
        return [self.shown(each) for each in await self.store.latest("thread", before=before, limit=limit)]

    async def search(self, query: str, before: int | None, limit: int) -> list[Json]:
        """Return the threads that have every word of the query, whole or as part of a longer one, newest first."""
        words, found = query.casefold().split(), list[Json]()
        for _ in range(_MAX_SEARCHED // _SEARCHED_AT_ONCE):
            page = await self.store.latest("thread", before=before, limit=_SEARCHED_AT_ONCE)
            for summary in page:
                text = " ".join([summary.get(key) or "" for key in _SEARCHED]).casefold()
                if all(word in text for word in words):
                    found.append(self.shown(summary))
            if not page or len(found) >= limit:
                break
            before = page[-1]["order"]
            await asyncio.sleep(0)
        return found[:limit]

    async def show(self, id: str) -> Json:
        thread = await self.threads.thread(id)
        summary, events = self.shown(thread.summary), await shown_events(self.threads, thread)
        latest: Json = {"answer": None, "error": None, "findings": latest_findings(events)}
        latest["writes"] = writes.of_thread(events, await self.threads.writes(id))
        for event in events[summary["turn_start"] :]:
            if event["type"] == "end":
                latest |= {"answer": event.get("answer"), "error": event.get("error")}
                break
        return summary | latest | {"files": list(self.threads.files(thread).by_name.values()), "log": events}

    async def log(self, id: str, after: int | None, call: str | None, limit: int, wait: float) -> Json:
        """Return a thread with the events after `after`, or else those around `call`, or else the latest."""
        thread = await self.threads.thread(id)
        if after is None:
            after = max(thread.summary["events"] - limit, 0)
            if call:
                seq = next((each["seq"] for each in await thread.events() if each.get("call") == call), after + limit)
                after = min(after, max(seq - limit // 2, 0))
        elif wait:
            with suppress(TimeoutError):
                await asyncio.wait_for(thread.wait_for_events(after, even_if_idle=True), wait)
        summary = self.shown(thread.summary)
        log = await shown_events(self.threads, thread, after, limit)
        return summary | {"files": list(summary.get("files", {}).values()), "log": log}

    async def follow(self, id: str, after: int, wait: float, draft: str | None) -> EventBatch:
        thread = await self.threads.thread(id)
        with suppress(TimeoutError):
            news = thread.wait_for_events(after)
            await asyncio.wait_for(news if draft is None else race(news, thread.wait_for_draft(draft)), wait)
        summary = thread.summary
        events = await shown_events(self.threads, thread, after, _MAX_BATCH)
        last = events[-1]["seq"] if events else after
        ended = summary["status"] != "running" and last >= summary["events"]
        # The gateway validates the events.
        return EventBatch.model_construct(events=events, ended=ended, draft="" if draft is None else thread.draft)

    async def file(self, id: str, name: str) -> bytes:
        return await self.threads.files(await self.threads.thread(id)).read(name)


async def shown_events(threads: Threads, thread: Thread, after: int = 0, limit: int | None = None) -> list[Event]:
    """Return events for a reader, with each approval and write as the ledger has it now."""
    # A call that ends during the reads below adds its last event, which must not repeat one that was updated here.
    calls = _open_calls(threads, thread)
    events = threads.files(thread).as_named_now(await thread.events(after, limit))
    if not writes.mentioned_in(events):
        return events
    calls |= _open_calls(threads, thread)
    ledger, last = await threads.ledger(thread.id), events[-1]["seq"]
    later = await thread.events(last) if thread.summary["events"] > last else []
    return writes.up_to_date(events, later, ledger, calls)


def _open_calls(threads: Threads, thread: Thread) -> set[str]:
    running = threads.running.get(thread.id)
    return set(running.turn.open_calls) if running else set()
