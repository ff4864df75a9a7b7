"""Starts the investigations and tasks that wait, worst first, within the cap on how many run."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from bulkhead.cell.messages.events import Event
from bulkhead.cell.runtime.budget import Budget
from bulkhead.cell.runtime.oncall import flapping, groups, questions, quiet
from bulkhead.cell.runtime.oncall.follow_up import FollowUp
from bulkhead.cell.runtime.oncall.incidents import Incidents
from bulkhead.cell.runtime.oncall.places import Places, Work, kind_of
from bulkhead.cell.runtime.oncall.schedules import Schedules
from bulkhead.cell.runtime.question import Question
from bulkhead.cell.runtime.threads import Threads
from bulkhead.cell.runtime.turn import Turn
from bulkhead.common.alerts import rank
from bulkhead.common.errors import BulkheadError
from bulkhead.common.ids import new_id
from bulkhead.common.types import Json
from bulkhead.config.agent import Agent
from bulkhead.store import outage

_TICK_SECONDS = 0.5
# An investigation that kills the cell must not do so for ever.
_MOST_RESUMES = 3

log = logging.getLogger(__name__)


class Queue:
    def __init__(
        self,
        config: Agent,
        threads: Threads,
        incidents: Incidents,
        schedules: Schedules,
        budget: Budget,
        follow_up: FollowUp,
    ) -> None:
        self._config, self._threads, self._budget = config, threads, budget
        self._incidents, self._schedules, self._follow_up = incidents, schedules, follow_up
        self._changed = asyncio.Event()
        self._queued_critical = 0
        threads.listeners.append(self._hear)
        incidents.listeners.append(self._hear_incident)

    def _hear(self, turn: Turn, event: Event) -> None:
        self._changed.set()

    def _hear_incident(self, incident: Json, what: str) -> None:
        if what != "changed" or incident["queued"]:
            self._changed.set()

    def _work(self, leader: Json | None, *, waiting: bool = False) -> Work:
        if not leader:
            return Work(waiting=waiting)
        return Work(self._incidents.is_critical(leader["id"]), kind_of(leader), waiting)

    def _places(self) -> Places:
        begun = [
            self._work(self._incidents.at_hand(turn.thread.summary.get("incident") or ""), waiting=turn.clock.stopped)
            for turn in (each.turn for each in self._threads.running.values())
            if turn.question.trigger != "person" and not turn.thread.summary.get("discarded")
        ]
        return Places(self._config.incidents.concurrent, self._config.sandbox.calls, begun, self._queued_critical)

    def obstacle(self, leader: Json) -> str | None:
        """Return why a queued investigation cannot start now."""
        return self._places().obstacle(self._work(leader))

    async def _queue_interrupted(self) -> None:
        """Queue again each investigation that the cell's stop cut off."""
        for leader in self._incidents.leaders():
            summary = await self._threads.summary(leader["threads"][-1]) if leader["threads"] else None
            if summary and summary["interrupted"] and summary.get("incident") == leader["id"]:
                is_idle = not (leader["queued"] or leader.get("held"))
                if is_idle and leader["resumed"] < _MOST_RESUMES:
                    leader |= {"queued": leader["opened"], "place": leader["order"], "next_thread": summary["id"]}
            leader["before_triage"] = bool(leader["queued"])

    async def run(self) -> None:
        outage.patient.set(True)
        await self._queue_interrupted()
        # From here on, a wait for the store would hold a lock that a delivery needs in order to be refused.
        outage.patient.set(False)
        while True:
            self._changed.clear()
            try:
                await self._step()
            except BulkheadError as error:
                log.warning("The queue is waiting. %s", error)
                await asyncio.sleep(10 * _TICK_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _TICK_SECONDS)

    async def _step(self) -> None:
        self._incidents.expire()
        self._incidents.release()
        await self._incidents.save()
        await self._budget.save()
        await self._schedules.tick(self._threads.running.__contains__)
        while start := self._next():
            await start()
        await self._follow_up.step()
        await self._incidents.save()

    def _next(self) -> Callable[[], Awaitable[None]] | None:
        """A group ranks with its worst alert, and a scheduled task with a warning.

        Among equals, a kind of alert that is not yet being investigated goes first, so that a storm cannot bury it.
        """
        waiting: list[tuple[int, int, Work, Callable[[], Awaitable[None]]]] = []
        for leader in self._incidents.leaders():
            if leader["queued"] and not any(id in self._threads.running for id in leader["threads"][-1:]):
                worst = groups.worst_rank(self._incidents.live[leader["id"]].values())
                work = Work(worst == rank("critical"), kind_of(leader))
                place: int = leader.get("place") or leader["order"]
                waiting.append((worst, place, work, partial(self._investigate, leader)))
        waiting += (
            (rank("warning"), state.get("place", 0), Work(kind=f"schedule {name}"), partial(self._run_task, name))
            for name, state in self._schedules.states.items()
            if state["queued"]
        )
        self._queued_critical = sum(work.critical for _, _, work, _ in waiting)
        if not waiting:
            return None
        places = self._places()
        _, _, work, start = min(waiting, key=lambda each: (each[0], places.has_begun(each[2]), each[1]))
        return None if places.obstacle(work) else start

    async def _investigate(self, leader: Json) -> None:
        """Its thread's ID is on the disk before the thread is, so a crash between the two begins no second one."""
        id, alerts = leader["next_thread"], self._incidents.firing(leader)
        await self._incidents.save()
        summary = await self._threads.summary(id)
        resumes = bool(summary and summary["interrupted"])
        if not summary:
            await self._threads.begin(*questions.first(self._threads, leader, alerts))
        elif resumes or leader.get("again"):
            thread, ask = await self._threads.thread(id), questions.resumed if resumes else questions.again
            leader["resumed"] += resumes
            await self._threads.begin(thread, await ask(self._threads, thread, leader, alerts))
        if leader.get("parent"):  # It was merged in the meantime, which the turn will see after its triage.
            return
        if leader["next_thread"] != id:  # It was reopened in the meantime, and stays queued for that.
            groups.add_thread(self._incidents.changed(leader), id)
            return
        leader |= {"queued": None, "again": False, "before_triage": id in self._threads.running}
        since = leader.get("since", "")
        for each in (leader, *self._incidents.members(leader)):
            if each is leader or (each["resolved"] or since) >= since:
                groups.add_thread(self._incidents.changed(each), id)
                flapping.count_investigation(each)
        self._incidents.note(leader, "resumed" if resumes else "investigating")
        await self._incidents.save()

    async def _run_task(self, name: str) -> None:
        """It is marked as run first: after a crash, a run that is lost is better than one that is made twice."""
        schedule, person = self._schedules.settings[name], f"schedule:{name}"
        id = new_id("t")
        self._schedules.states[name] |= {"queued": None, "thread": id}
        await self._schedules.save(name)
        about = {"trigger": "schedule", "schedule": name, "skills": schedule.skills}
        text = f"{schedule.task}\n\n{quiet.INSTRUCTION}"
        question = Question(text, person, schedule.mode, "schedule", connectors=schedule.connectors)
        await self._threads.begin(self._threads.new(id, schedule.task, person, about), question)
