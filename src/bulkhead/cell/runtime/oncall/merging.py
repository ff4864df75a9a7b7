"""An admin's own merge or split. Bulkhead does not undo either by itself."""

from dataclasses import dataclass

from bulkhead.cell.runtime.oncall import groups
from bulkhead.cell.runtime.oncall.incidents import Incidents
from bulkhead.cell.runtime.oncall.plans import work_of
from bulkhead.cell.runtime.threads import Threads
from bulkhead.common.errors import BulkheadError
from bulkhead.common.types import Json
from bulkhead.config.oncall import Plan


@dataclass(frozen=True)
class Merging:
    incidents: Incidents
    threads: Threads

    async def merge(self, id: str, into: str, person: str) -> Json:
        """Move an incident into another's group. A leader brings its members, and its investigation is cancelled."""
        incident, leader = await self._pair(id, into)
        if not incident.get("parent") and (thread := incident.get("next_thread")):
            if any(each["state"] == "sending" for each in await self.threads.writes(thread)):
                raise BulkheadError(f"Incident {id} is sending a change. Merge it when that has ended.", "conflict")
            if await self.threads.summary(thread):
                self.incidents.merging[thread] = (person, leader["id"])
                try:
                    await self.threads.cancel(thread)
                finally:
                    self.incidents.merging.pop(thread, None)
        incident, leader = await self._pair(id, into)  # Either may have changed while the turn was ending.
        self._move(incident, leader, person)
        try:
            await self.incidents.save()
        finally:
            await self.threads.apply_limits()
        return incident

    async def _pair(self, id: str, into: str) -> tuple[Json, Json]:
        """Return the incident and its new leader, or raise if they cannot be merged."""
        for each in (id, into):
            await self.incidents.get(each)
        incident, target = self._live(id), self._live(into)
        leader = self.incidents.leader(target)
        if self.incidents.leader(incident) is leader:
            raise BulkheadError(f"Incidents {id} and {into} are in one group already.", "conflict")
        if incident.get("parent") and incident["status"] != "open":
            raise BulkheadError(f"Incident {id} is resolved, so it cannot be merged.", "conflict")
        if leader.get("held") or not (leader["threads"] or leader["queued"]):
            advice = f"Merge the other way, or first run: bulkhead incidents retry {leader['id']}"
            raise BulkheadError(f"Incident {leader['id']} has no investigation to share. {advice}", "conflict")
        if len(leader.get("member_ids", ())) + len(incident.get("member_ids", ())) >= groups.MAX_MEMBERS:
            raise BulkheadError(f"A group can have at most {groups.MAX_MEMBERS:,} members.", "conflict")
        return incident, leader

    def _live(self, id: str) -> Json:
        if not (incident := self.incidents.at_hand(id)) or not self.incidents.is_live(id):
            raise BulkheadError(f"Incident {id} is resolved, so it cannot be merged.", "conflict")
        return incident

    def _move(self, incident: Json, leader: Json, person: str) -> None:
        old = self.incidents.leader(incident)
        if old is incident:
            # The leader's report must have what these threads changed.
            earlier = [each for each in incident["threads"] if each not in leader["threads"]]
            leader["threads"] = [*earlier, *leader["threads"]]
            leader["left"] = [*leader.get("left", ()), *incident.get("left", ())]
        else:
            self.incidents.note(old, "split", f"{person}, of {incident['id']}")
            groups.leave(self.incidents, [incident])
        moved = [incident, *self.incidents.members(incident)]
        groups.join(self.incidents, incident, leader, "untold")
        for each in moved:
            each["pinned"] = True
            self.incidents.note(each, "merged", f"{person}, into {leader['id']}")
        self.incidents.note(leader, "merged", f"{person}, from {incident['id']}")
        # Triage must not move the group on either, with what a person has put in it.
        leader["alone"] = True
        if old is not incident:
            self._end_if_empty(old)

    async def split(self, id: str, person: str) -> Json:
        """Give a member an investigation of its own."""
        incident = await self.incidents.get(id)
        if not incident.get("parent"):
            members = ", ".join(incident.get("member_ids", ())[:5])
            why = f"leads its group. Split off a member, such as {members}" if members else "is in no group"
            raise BulkheadError(f"Incident {id} {why}.", "conflict")
        if incident["status"] != "open":
            raise BulkheadError(f"Incident {id} is resolved, so there is nothing to investigate.", "conflict")
        old = self.incidents.leader(incident)
        incident.setdefault("work", work_of(Plan()))
        groups.split(self.incidents, [incident], person)
        incident["alone"] = True
        self._end_if_empty(old)
        await self.incidents.save()
        return incident

    def _end_if_empty(self, leader: Json) -> None:
        if leader["id"] not in self.incidents.live:
            self.incidents.review_group(leader)
