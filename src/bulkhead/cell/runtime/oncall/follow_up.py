"""Sees that no alert is forgotten in a group: one that joins late, and one that goes on firing when it should not."""

from bulkhead.cell.runtime.limits import Limits
from bulkhead.cell.runtime.oncall import briefing, groups
from bulkhead.cell.runtime.oncall.incident_store import enqueue, leader_id
from bulkhead.cell.runtime.oncall.incidents import Incidents, seconds_since
from bulkhead.cell.runtime.oncall.questions import check_of
from bulkhead.cell.runtime.oncall.sorting import Sorting
from bulkhead.cell.runtime.relevance import Subject, Tie
from bulkhead.cell.runtime.threads import Threads
from bulkhead.cell.runtime.turn import Turn
from bulkhead.common.errors import BulkheadError
from bulkhead.common.times import timestamp
from bulkhead.common.types import Json
from bulkhead.config.agent import Agent


class FollowUp:
    def __init__(
        self, config: Agent, incidents: Incidents, threads: Threads, sorting: Sorting, *, has_triage: bool
    ) -> None:
        self._config, self._incidents, self._threads = config, incidents, threads
        self._sorting, self._has_triage = sorting, has_triage

    async def step(self) -> None:
        await self._tidy()
        late: dict[str, list[Json]] = {}
        for incident in self._incidents.open.values():
            if incident.get("stage"):
                late.setdefault(leader_id(incident), []).append(incident)
        for id, members in late.items():
            await self._check(id, [each for each in members if each["stage"] == "unchecked"])
            await self._tell(id, members)
        now = timestamp()
        for leader in self._incidents.leaders():
            if leader.get("recheck") and leader["recheck"] <= now:
                await self._recheck(leader)

    async def _tidy(self) -> None:
        sorting = self._sorting
        for id in [id for id in sorting.checks if id not in self._threads.running]:
            # Its triage did not finish, so nothing shows that they have the group's cause.
            sorting.discarded.add(id)
            for member in sorting.checks.pop(id):
                if member["stage"] == "unchecked" and member.get("parent"):
                    groups.split(self._incidents, [member], "Bulkhead", "its triage did not finish")
        for id in [id for id in sorting.discarded if id not in self._threads.running]:
            if await self._threads.summary(id):
                await self._threads.delete(id)
            sorting.discarded.remove(id)

    async def _check(self, id: str, members: list[Json]) -> None:
        """Begin a triage for members that joined after their leader's. It takes no place in the queue."""
        checks = self._sorting.checks
        if not self._has_triage:
            for each in members:
                self._incidents.changed(each)["stage"] = "untold"
            return
        begun = any(leader_id(each[0]) == id for each in checks.values())
        if not members or begun or len(checks) >= self._config.incidents.concurrent:
            return
        thread, question = check_of(self._threads, id, members)
        checks[thread.id] = members
        try:
            await self._threads.begin(thread, question)
        except BulkheadError:
            del checks[thread.id]
            raise

    async def _tell(self, id: str, members: list[Json]) -> None:
        leader = self._incidents.at_hand(id)
        if not leader or leader.get("before_triage") or leader["queued"]:
            return  # Its triage is about to see them.
        thread = leader.get("next_thread", "")
        untold, told = (
            [each for each in members if each["stage"] == stage and leader_id(each) == id]
            for stage in ("untold", "told")
        )
        if running := self._threads.running.get(thread):
            can_hear = self._config.model and running.turn.unattended
            if untold and can_hear and await self._steer(running.turn, leader, untold):
                self._move(untold, "untold", "told")
            return
        if told and not (await self._threads.summary(thread) and await (await self._threads.thread(thread)).unread()):
            self._move(told, "told", None)
        unheard = self._move(untold, "untold", None) + self._move(told, "told", None)
        if unheard := [each for each in unheard if leader_id(each) == id]:
            await self._after_the_end(leader, unheard)

    def _move(self, members: list[Json], stage: str, to: str | None) -> list[Json]:
        """Move on those that are still at a stage, since a delivery may have come in between."""
        moved = [each for each in members if each["stage"] == stage]
        for each in moved:
            self._incidents.changed(each)["stage"] = to
        return moved

    async def _steer(self, turn: Turn, leader: Json, members: list[Json]) -> bool:
        text = f"More alerts have joined this investigation: {groups.counted(members)}. {briefing.NOT_EXPLAINED}"
        if (instructions := briefing.instructions(members)) != briefing.instructions([leader]):
            text = f"{text}\n\n{instructions}".strip()
        data = briefing.in_brief(members, turn.budget // 2)
        return await self._threads.steer(turn.thread.id, text, f"alert:{leader['source']}", data=data)

    async def _after_the_end(self, leader: Json, members: list[Json]) -> None:
        """Decide whether an investigation that is over can speak for members that it never saw."""
        ended = leader.get("concluded") or {"status": "failed"}  # A crash leaves no record of the end.
        cause, new = groups.cause(leader), {each["id"] for each in members}
        ties = [cause.tie(Subject.of(each)) if cause else Tie.NONE for each in members]
        unexplained = [each for each, tie in zip(members, ties, strict=True) if tie < Tie.NAMESPACE]
        earlier = [each for each in (leader, *self._incidents.members(leader)) if each["id"] not in new] or [leader]
        is_worse = groups.worst_rank(unexplained) < groups.worst_rank(earlier)
        is_news = is_worse or groups.owners(unexplained) - groups.owners(earlier)
        # With no model, their own triage has already done all that another turn could.
        if ended["status"] == "failed" or (self._config.model and is_news):
            await self._again(leader, "an alert has joined that its investigation did not see")
            return
        doubtful = ended["changed"] or ended["status"] != "done" or any(each.get("differs") for each in members)
        if doubtful or (self._config.model and min(ties) < Tie.AFFECTED):
            wait = self._config.incidents.recheck_seconds - seconds_since(ended["time"])
            groups.recheck_in(self._incidents.changed(leader), wait)

    async def _recheck(self, leader: Json) -> None:
        thread = leader.get("next_thread", "")
        if leader["queued"] or thread in self._threads.running:
            return
        if await self._threads.is_busy(thread):  # Its fix is still waiting for a person.
            leader["recheck"] = None
            groups.recheck_in(self._incidents.changed(leader), self._config.incidents.recheck_seconds)
        elif leader["status"] == "open":
            await self._again(leader, "alerts of its group are still firing")
        elif leader["id"] in self._incidents.live:
            # Their cause may be another, which must not replace the leader's in its report.
            why = "it is still firing after its leader resolved"
            changed = (leader.get("concluded") or {}).get("changed")
            new = groups.split(self._incidents, self._incidents.firing(leader), "Bulkhead", why, keep_thread=True)
            if changed:  # A second change on top of the first needs a person, whatever the mode.
                new["work"] = new["work"] | {"mode": Limits.of(new["work"]).within(Limits("review")).mode}
            self._incidents.review_group(leader)

    async def _again(self, leader: Json, why: str) -> None:
        summary = await self._threads.summary(leader.get("next_thread", ""))
        if leader["id"] in self._incidents.live and not leader["queued"] and leader.get("work"):
            enqueue(leader, summary["id"] if summary else None)
            leader["rechecking"] = True
            self._incidents.note(leader, "queued again", f"Bulkhead, since {why}")
