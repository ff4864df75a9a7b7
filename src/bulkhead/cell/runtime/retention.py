"""Deletes threads and resolved incidents that are past their age, one at a time."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial

from bulkhead.cell.runtime.oncall import amendments
from bulkhead.cell.runtime.oncall.incidents import Incidents
from bulkhead.cell.runtime.oncall.reviews import Reviews
from bulkhead.cell.runtime.threads import Threads
from bulkhead.cell.runtime.time_text import unix_time
from bulkhead.common.errors import BulkheadError
from bulkhead.common.times import timestamp
from bulkhead.common.types import Json
from bulkhead.config import agent
from bulkhead.store.documents import Document, Documents, newest_first

_HOUR, _DAY = 3600, 86_400
_PAGE = 100
_PAUSE_SECONDS = 0.005
_CLOCK = ("oncall", "retention", "clock")
# It marks an incident that is being deleted, so that a crash leaves nothing behind that people wrote about it.
_DELETING = ("oncall", "deleting")

log = logging.getLogger(__name__)


class CautiousClock:
    """The time for deleting by. If the system's clock jumps by over an hour, it is believed only a day later.

    Until then this clock goes on from where it was. A long stop of the cell looks like such a jump.
    """

    def __init__(self, store: Documents) -> None:
        self._store, self._read_at = store, time.monotonic()

    async def now(self) -> float:
        kept = await self._store.get(*_CLOCK)
        system, read_at = time.time(), time.monotonic()
        passed, self._read_at = read_at - self._read_at, read_at
        state = {"time": system, "system": system, "doubted": 0.0}
        if kept and abs(system - kept["time"] - passed) > _HOUR:
            jumped_again = abs(system - kept["system"] - passed) > _HOUR
            doubted = 0 if jumped_again else kept["doubted"] + passed
            if doubted < _DAY:
                state |= {"time": kept["time"] + passed, "doubted": doubted}
            if jumped_again:
                log.warning(
                    "The clock has jumped, or the cell was stopped for long. For a day, retention counts on from %s.",
                    timestamp(state["time"]),
                )
        await self._store.put(_CLOCK[0], [Document(*_CLOCK[1:], 0, state)])
        return min(state["time"], system)


class Retention:
    def __init__(
        self, settings: agent.Retention, store: Documents, threads: Threads, incidents: Incidents, reviews: Reviews
    ) -> None:
        self._settings, self._store, self._threads, self._incidents = settings, store, threads, incidents
        self._reviews, self._clock = reviews, CautiousClock(store)

    async def run(self) -> None:
        shortest = min(filter(None, (self._settings.threads_days, self._settings.incidents_days))) * _DAY
        while True:
            try:
                await self.sweep(await self._clock.now())
            except BulkheadError as error:
                log.warning("Retention will try again later. %s", error)
            await asyncio.sleep(min(max(shortest / 10, 1), _HOUR))

    async def sweep(self, now: float) -> None:
        for mark in await self._store.scan(*_DELETING):
            await self._finish_deleting(mark)
        await self._sweep("thread", "updated", self._settings.threads_days, now, self._delete_thread)
        delete_group = partial(self._delete_group, now=now)
        await self._sweep("incident", "resolved", self._settings.incidents_days, now, delete_group)

    async def _sweep(
        self, kind: str, since: str, days: float | None, now: float, delete: Callable[[Json], Awaitable[int]]
    ) -> None:
        """Delete the records of a kind whose time in the field `since` is more than `days` ago."""
        if days is None:
            return
        deleted = 0
        try:
            async for record in newest_first(self._store, kind, _PAGE, _PAUSE_SECONDS):
                if not record[since] or now - _last_active(record, since) <= days * _DAY:
                    continue
                try:
                    deleted += await delete(record)
                except BulkheadError as error:
                    if error.code == "unavailable":
                        raise
                    log.warning("Retention could not delete the %s %s. %s", kind, record["id"], error)
                await asyncio.sleep(_PAUSE_SECONDS)
        finally:
            if deleted:
                log.warning("Retention deleted %d %s(s) past retention.%ss_days = %g.", deleted, kind, kind, days)

    async def _delete_thread(self, summary: Json) -> bool:
        def is_needed(now: Json) -> bool:
            return now["events"] != summary["events"] or self._incidents.is_live(now.get("incident") or "")

        return not is_needed(summary) and await self._threads.delete_if_idle(summary["id"], is_needed)

    async def _delete_group(self, incident: Json, now: float) -> int:
        """A group has one post-mortem, so it goes as a whole, once its last alert is old. Return how many went."""
        if incident.get("parent") and await self._incidents.find(incident["parent"]):
            return 0
        members = (await self._incidents.family(incident))[1:]
        age = (self._settings.incidents_days or 0) * _DAY
        if any(not each["resolved"] or now - _last_active(each, "resolved") <= age for each in members):
            return 0
        for id in {id for each in (incident, *members) for id in each["threads"]}:
            if await self._threads.is_busy(id):
                return 0
        deleted = 0
        for each in (*members, incident):
            mark = {"id": each["id"], "threads": each["threads"]}
            await self._store.put(_DELETING[0], [Document(_DELETING[1], each["id"], 0, mark)])
            is_deleted = await self._incidents.delete_if_unchanged(each)
            await self._finish_deleting(mark)
            if not is_deleted:
                break
            deleted += 1
            await asyncio.sleep(_PAUSE_SECONDS)
        return deleted

    async def _finish_deleting(self, mark: Json) -> None:
        id = mark["id"]
        if not await self._incidents.find(id):
            await amendments.erase(self._store, id)
            await self._reviews.forget(id)
            for thread in mark["threads"]:
                if (await self._threads.summary(thread) or {}).get("incident") == id:
                    await self._threads.detach(thread)
        await self._store.remove(*_DELETING, id)


def _last_active(record: Json, field: str) -> float:
    """A record that was made while the clock was behind has too early a time, but its `order` never goes back."""
    stamped, made = unix_time(record[field]), record["order"] / 1e6
    return float(max(stamped, made)) if made <= time.time() + 1 else stamped
