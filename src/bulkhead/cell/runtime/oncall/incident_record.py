"""Gathers all that is on record about an incident: its group, its threads, and what the ledger has for them."""

from dataclasses import dataclass, field

from bulkhead.cell.messages.events import Event
from bulkhead.cell.runtime.oncall import clock_jumps
from bulkhead.cell.runtime.oncall.incidents import Incidents
from bulkhead.cell.runtime.threads import Threads
from bulkhead.common.types import Json
from bulkhead.store.documents import Documents


@dataclass(frozen=True)
class ThreadRecord:
    id: str
    # A thread that was deleted has no events and no order. The ledger still has its writes.
    events: list[Event]
    writes: list[Json]
    order: int | None = None
    # The incident that it was begun for.
    incident: str | None = None
    # Whether nothing ties its best finding to the alert.
    untied: bool = False


@dataclass(frozen=True)
class IncidentRecord:
    # The leader, if it is a group.
    incident: Json
    threads: list[ThreadRecord]
    members: list[Json] = field(default_factory=list)
    jumps: list[Json] = field(default_factory=list)

    @property
    def family(self) -> list[Json]:
        return [self.incident, *self.members]


async def read(incident: Json, incidents: Incidents, threads: Threads, store: Documents) -> IncidentRecord:
    """For a member of a group, read the whole group."""
    leader, *members = await incidents.family(incident)
    own = list(leader["threads"])
    earlier = dict.fromkeys(id for each in members for id in each["threads"] if id not in own)
    records = [await _thread(id, threads) for id in (*earlier, *own)]
    return IncidentRecord(leader, records, members, await clock_jumps.recorded(store))


async def _thread(id: str, threads: Threads) -> ThreadRecord:
    about = await threads.summary(id) or {}
    # The events are read first, so that the ledger is never older than they are.
    events = await threads.events(id)
    ledger = await threads.writes(id)
    return ThreadRecord(id, events, ledger, about.get("order"), about.get("incident"), bool(about.get("untied")))
