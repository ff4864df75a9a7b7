"""Fetches the metric that shifted in an incident, in the background, and keeps it with the incident's thread.

A series is a tool's result. So it goes when its thread does, and with strict residency it is only ever in memory.
"""

import asyncio
import json
import logging
import time
from typing import Annotated, Any
from weakref import WeakKeyDictionary

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from bulkhead.cell import call_client
from bulkhead.cell.messages.calls import ThreadCall
from bulkhead.cell.messages.events import Event
from bulkhead.cell.runtime.limits import Limits
from bulkhead.cell.runtime.oncall import chart_choice
from bulkhead.cell.runtime.oncall.incidents import Incidents
from bulkhead.cell.runtime.oncall.reviews import leader_of
from bulkhead.cell.runtime.oncall.tallies import partition_of
from bulkhead.cell.runtime.thread import Thread
from bulkhead.cell.runtime.threads import Threads
from bulkhead.cell.runtime.turn import CALLS, Turn
from bulkhead.common.errors import BulkheadError
from bulkhead.common.ids import new_id
from bulkhead.common.tasks import Tasks, race
from bulkhead.common.text.redact import redact_text
from bulkhead.common.text.safe import one_line
from bulkhead.common.types import Json
from bulkhead.config.agent import Agent
from bulkhead.store.documents import Document, Documents

_COMMAND = ["python3", "-Pm", "bulkhead.triage.series"]
_CALL_SECONDS = 20
# The first fetch shows the recovery, and the second shows whether it held.
_AFTER_RESOLVING = (2, 180)
_ROOM_SECONDS = 0.1
_MOST_LABELS = 20
_NOT_KEPT = "The metric is no longer here. With strict residency it is kept only until its thread goes idle."
_NOT_FETCHED = "The metric could not be fetched."

log = logging.getLogger(__name__)


class Fetched(BaseModel):
    """What triage/series.py prints. Nothing from the sandbox is trusted to have that shape."""

    choice: int = Field(ge=0)
    connector: str
    labels: dict[str, str]
    fitting: int = Field(ge=1)
    values: list[Annotated[float, Field(gt=-1e100, lt=1e100)] | None]


class Charts:
    def __init__(self, config: Agent, store: Documents, incidents: Incidents, threads: Threads) -> None:
        self._config, self._store, self._incidents, self._threads = config, store, incidents, threads
        self._sources = [name for name, each in config.connectors.items() if each.kind == "prometheus"]
        # The incidents whose metric is to be fetched, in order, each once however often it is asked for.
        self._due: dict[str, None] = {}
        self._tasks = Tasks()
        self._fetching: asyncio.Task[None] | None = None
        # What strict residency may not store. An idle thread's object is dropped, and its entry here with it.
        self._unstored = WeakKeyDictionary[Thread, Json]()
        if self._sources:
            threads.listeners.append(self._hear_turn)
            incidents.listeners.append(self._hear_incident)

    async def metric(self, incident_id: str) -> Json | None:
        incident = await leader_of(self._incidents, incident_id)
        if not (thread := await self._latest_thread(incident)) or not (kept := await self._kept(thread)):
            return None
        marks = []
        if kept["series"]:
            done = [write for id in incident["threads"] for write in await self._threads.writes(id)]
            marks = chart_choice.marks(incident, kept["rollout"], done)
        return {"series": kept["series"], "problem": kept["problem"], "marks": marks}

    def _hear_turn(self, turn: Turn, event: Event) -> None:
        raised = event["type"] == "approval" and event["state"] == "pending"
        summary = turn.thread.summary
        if (raised or event["type"] == "end") and (id := summary.get("incident")) and not summary.get("discarded"):
            self._want(id)

    def _hear_incident(self, incident: Json, what: str) -> None:
        if what == "group resolved" and incident["threads"]:
            for seconds in _AFTER_RESOLVING:
                asyncio.get_running_loop().call_later(seconds, self._want, incident["id"])

    def _want(self, id: str) -> None:
        self._due[id] = None
        if not self._fetching or self._fetching.done():
            self._fetching = self._tasks.start(self._work())

    async def _work(self) -> None:
        """Fetch one at a time. A fetch gives up its place in the sandbox as soon as investigations may need it."""
        while self._due:
            await self._until(crowded=False)
            id = next(iter(self._due))
            del self._due[id]
            try:
                await self._refresh(id)
            except BulkheadError as error:
                log.warning("The metric of incident %s was not fetched. %s", id, error)

    async def _until(self, *, crowded: bool) -> None:
        while self._is_crowded() != crowded:
            await asyncio.sleep(_ROOM_SECONDS)

    def _is_crowded(self) -> bool:
        running = self._threads.running.values()
        calls = sum(max(len(each.turn.open_calls), 1) for each in running)
        return bool(running) and calls + 1 > self._config.sandbox.calls * 3 // 4

    async def _refresh(self, id: str) -> None:
        incident = await self._incidents.find(id)
        if not incident or incident.get("parent") or not (thread := await self._latest_thread(incident)):
            return
        summary = thread.summary
        limits = (await self._incidents.limits(id)).within(Limits(None, summary.get("connectors")))
        if not (connectors := limits.within(Limits(None, self._sources)).connectors):
            return
        family = await self._incidents.family(incident)
        alert = next((each for each in family if each.get("query")), incident)
        events, before = await thread.events(), await self._kept(thread) or {}
        series, rollout = before.get("series"), before.get("rollout") or chart_choice.rollout(events)
        if not (choices := chart_choice.queries(alert, events, series)):
            return
        wanted = chart_choice.window(family, alert, rollout, time.time())
        wanted |= {"queries": [each["query"] for each in choices], "labels": alert["labels"]}
        call = ThreadCall(
            command=_COMMAND,
            mode="read-only",
            connectors=list(connectors),
            timeout=_CALL_SECONDS,
            thread=thread.id,
            turn=new_id("u"),
            person=summary["person"],
        )
        try:
            result = await race(call_client.run(CALLS, call, json.dumps(wanted).encode()), self._until(crowded=True))
            if not result:
                self._due[id] = None
                return
            series, problem = _series(result, choices, wanted) or series, None
        except BulkheadError as error:
            failed = "The metric could not be brought up to date." if series else _NOT_FETCHED
            problem = f"{failed} {one_line(redact_text(str(error)), 400)}"
        if series or problem or before:
            await self._keep(id, thread, {"series": series, "rollout": rollout, "problem": problem})

    async def _latest_thread(self, incident: Json) -> Thread | None:
        exists = incident["threads"] and await self._threads.summary(incident["threads"][-1])
        return await self._threads.thread(exists["id"]) if exists else None

    async def _kept(self, thread: Thread) -> Json | None:
        return self._unstored.get(thread) or await self._store.get(thread.id, "metric", "metric")

    async def _keep(self, incident_id: str, thread: Thread, metric: Json) -> None:
        if self._config.residency == "strict":
            self._unstored[thread] = metric
            # The server's error is a result too.
            problem = _NOT_KEPT if metric["series"] else _NOT_FETCHED if metric["problem"] else None
            metric = {"series": None, "rollout": None, "problem": problem}
        # This tells `Reviews.forget` where to look, once the incident's own record is gone.
        await self._store.put(partition_of(incident_id), [Document("charted", thread.id, 0, {"thread": thread.id})])
        await self._store.put(thread.id, [Document("metric", "metric", 0, metric)])
        # Either may have been deleted during the fetch.
        incident = await self._incidents.find(incident_id)
        if not incident or not await self._threads.summary(thread.id) or thread.deleted:
            await self._store.remove(thread.id, "metric")
        if not incident:
            await self._store.remove(partition_of(incident_id))


def _series(result: call_client.Result, choices: list[Json], wanted: Json) -> Json | None:
    """Return the series that a call printed, or None if there is no such metric."""
    if result.exit_code:
        said = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise BulkheadError(result.problem or said or f"Its call ended with status {result.exit_code}.")
    unreadable = BulkheadError("What came back is no series that can be drawn.")
    try:
        found: Fetched | None = TypeAdapter[Any](Fetched | None).validate_json(result.stdout)
    except ValidationError:
        raise unreadable from None
    if not found:
        return None
    if found.choice >= len(choices) or len(found.values) != wanted["count"] or set(found.values) == {None}:
        raise unreadable
    labels = {
        one_line(name, 100): one_line(redact_text(f"{name}={value}").removeprefix(f"{name}="))
        for name, value in list(found.labels.items())[:_MOST_LABELS]
    }
    about = {"connector": one_line(found.connector), "labels": labels, "fitting": found.fitting}
    return choices[found.choice] | about | {"start": wanted["start"], "step": wanted["step"], "values": found.values}
