"""Incidents as people see them, joined with their groups and threads."""

from dataclasses import dataclass

from bulkhead.cell.runtime.oncall.groups import worst_severity
from bulkhead.cell.runtime.oncall.incidents import Incidents
from bulkhead.cell.runtime.oncall.merging import Merging
from bulkhead.cell.runtime.oncall.present_cause import present_cause
from bulkhead.cell.runtime.oncall.queue import Queue
from bulkhead.cell.runtime.oncall.retries import Retries
from bulkhead.cell.runtime.oncall.schedules import Schedules
from bulkhead.cell.runtime.threads import Threads
from bulkhead.common.alerts import Alert
from bulkhead.common.types import Json

_LISTED_MEMBERS = 100


@dataclass(frozen=True)
class IncidentApi:
    incidents: Incidents
    schedules: Schedules
    queue: Queue
    threads: Threads
    retries: Retries
    temporary: bool

    async def deliver(self, alerts: list[Alert]) -> list[Json]:
        try:
            return await self.incidents.deliver(alerts)
        finally:  # A stricter plan holds even if the store could not record it.
            await self.threads.apply_limits()

    async def list_incidents(
        self, only_open: bool, before: int | None, limit: int, leaders: bool = False, group: str | None = None
    ) -> list[Json]:
        if group:
            family = await self.incidents.family(await self.incidents.get(group))
            return [await self.joined(each) for each in family[:limit]]
        return [await self.joined(each) for each in await self.incidents.listing(only_open, before, limit, leaders)]

    async def close_incident(self, id: str, person: str, group: bool = False) -> Json:
        incident = await self.incidents.get(id)
        for each in self.incidents.firing(incident) if group else [incident]:
            if each["status"] == "open":
                self.incidents.resolve(each, person)
        await self.incidents.save()  # If an earlier try failed here, its approvals may still be open.
        return await self.joined(incident)

    async def retry_incident(self, id: str, person: str) -> Json:
        incident = await self.incidents.get(id)
        await self.retries.ask(incident, person)
        return await self.joined(incident)

    async def merge_incident(self, id: str, into: str, person: str) -> Json:
        return await self.joined(await Merging(self.incidents, self.threads).merge(id, into, person))

    async def split_incident(self, id: str, person: str) -> Json:
        return await self.joined(await Merging(self.incidents, self.threads).split(id, person))

    async def joined(self, incident: Json) -> Json:
        leader = self.incidents.leader(incident) if incident["status"] == "open" else incident
        thread = leader["threads"][-1] if leader["threads"] else None
        summary = (thread and await self.threads.summary(thread)) or {}
        running, waits_for = self.threads.running.get(thread or ""), None
        if running:
            state = "waiting" if running.turn.clock.stopped else "running"
        elif leader["queued"]:
            state = "queued"
            waits_for = "`bulkhead up` is not running" if self.temporary else self.queue.obstacle(leader)
        elif thread:
            state = summary.get("status", "deleted")
        elif leader.get("held"):
            state = "flapping"
        else:
            state = "skipped" if incident["plan"] else "unplanned"
        cause = await present_cause(self.threads, thread) if thread and state == "waiting" else summary.get("cause")
        joined = {"investigation": state, "waits_for": waits_for, "thread": thread, "cause": cause}
        joined["awaits_model"] = await self.retries.awaits_model(leader)
        # A shared thread's tokens are counted once, for the incident that it was begun for.
        tokens = summary.get("tokens", 0) if summary.get("incident") == incident["id"] else 0
        return incident | joined | {"tokens": tokens, "members": await self._members(incident)}

    async def _members(self, incident: Json) -> Json:
        ids, firing = incident.get("member_ids", []), self.incidents.live.get(incident["id"], {})
        members = {"count": len(ids), "open": len(firing) - (incident["id"] in firing), "ids": ids[:_LISTED_MEMBERS]}
        if ids:
            alerts = list(firing.values()) or await self.incidents.family(incident)
            members["severity"] = worst_severity(alerts)
        return members
