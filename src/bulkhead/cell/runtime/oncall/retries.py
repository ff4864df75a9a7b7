"""Queues an incident to be investigated again: when a person asks, or when the model that it lacked comes back."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from bulkhead.cell.messages.events import Event
from bulkhead.cell.messages.supervisor_runtime import ModelCheck
from bulkhead.cell.runtime.oncall.incident_store import enqueue
from bulkhead.cell.runtime.oncall.incidents import Incidents
from bulkhead.cell.runtime.oncall.plans import work_of
from bulkhead.cell.runtime.threads import Threads
from bulkhead.cell.runtime.turn import Turn
from bulkhead.common.backoff import Backoff
from bulkhead.common.errors import BulkheadError
from bulkhead.common.types import Json
from bulkhead.config.oncall import Plan

# A model that answers a tiny request, and fails each real one, must not be tried for ever.
_MOST_RETRIES = 3
_FIRST_WAIT, _LONGEST_WAIT = 2, 30

log = logging.getLogger(__name__)


class Retries:
    def __init__(self, threads: Threads, incidents: Incidents) -> None:
        self._threads, self._incidents = threads, incidents
        self._model_failed = asyncio.Event()
        threads.listeners.append(self._hear)

    def _hear(self, turn: Turn, event: Event) -> None:
        if event["type"] == "end" and turn.thread.summary.get("awaits_model"):
            self._model_failed.set()

    async def ask(self, incident: Json, person: str) -> None:
        """Queue the investigation of an incident's group again."""
        id, incident = incident["id"], self._incidents.leader(incident)
        latest = incident["threads"][-1:]
        if not self._incidents.is_live(id):
            follow_up = f" To ask about it: bulkhead ask --thread {latest[0]} …" if latest else ""
            raise BulkheadError(f"Incident {id} is resolved, so there is nothing to retry.{follow_up}", "conflict")
        if latest and (running := self._threads.running.get(latest[0])):
            advice = f"Wait for that, or end it: bulkhead threads cancel {latest[0]}"
            if running.turn.clock.stopped:
                advice = "That is waiting for an approval, so decide it first: bulkhead approvals list"
            raise BulkheadError(f"Incident {id} is being investigated. {advice}", "conflict")
        if not incident["queued"]:
            incident["retried"] = 0
            await self._queue(incident, person)
            await self._incidents.save()

    async def awaits_model(self, incident: Json) -> bool:
        incident = self._incidents.leader(incident)
        if not self._is_idle(incident) or incident.get("held") or incident.get("retried", 0) >= _MOST_RETRIES:
            return False
        if not incident["threads"] or (thread := incident["threads"][-1]) in self._threads.running:
            return False
        return bool((await self._threads.summary(thread) or {}).get("awaits_model"))

    async def watch(self, check_model: Callable[[], Awaitable[ModelCheck]]) -> None:
        """The model is asked only while an incident is waiting for it."""
        backoff = Backoff(_FIRST_WAIT, _LONGEST_WAIT)
        while True:
            self._model_failed.clear()
            try:
                if not await self._waiting():
                    await self._model_failed.wait()
                    backoff.reset()
                    continue
                await asyncio.sleep(backoff.next())
                if await self._waiting() and (await check_model())["answers"]:
                    for incident in await self._waiting():
                        incident["retried"] = incident.get("retried", 0) + 1
                        await self._queue(incident, "Bulkhead, since the model answers again")
                    await self._incidents.save()
            except BulkheadError as error:
                log.warning("Incidents that lack the model cannot be queued yet. %s", error)
                await asyncio.sleep(_LONGEST_WAIT)

    async def _waiting(self) -> list[Json]:
        return [each for each in self._incidents.leaders() if await self.awaits_model(each)]

    def _is_idle(self, leader: Json) -> bool:
        return leader["id"] in self._incidents.live and not leader["queued"]

    async def _queue(self, incident: Json, by: str) -> None:
        """It goes on in its thread if it still has one, so that its report covers all that was done."""
        summary = await self._threads.summary(incident["threads"][-1]) if incident["threads"] else None
        if not self._is_idle(incident):  # That changed while the store was being read.
            return
        if not incident["plan"]:
            incident["work"] = work_of(Plan())
        # A thread that it only shared is another incident's.
        enqueue(incident, summary["id"] if summary and summary.get("incident") == incident["id"] else None)
        self._incidents.note(incident, "queued again", by)
