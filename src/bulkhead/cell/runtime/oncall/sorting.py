"""Uses what an investigation finds to decide which alerts belong together. The investigator calls it in a turn."""

import hashlib
import re
from dataclasses import dataclass, field

from bulkhead.cell.messages.events import EndEvent
from bulkhead.cell.runtime import relevance, writes
from bulkhead.cell.runtime.limits import Limits
from bulkhead.cell.runtime.oncall import briefing, denials, flapping, groups
from bulkhead.cell.runtime.oncall.incident_store import enqueue, leader_id
from bulkhead.cell.runtime.oncall.incidents import Incidents
from bulkhead.cell.runtime.relevance import Subject, Target, Tie
from bulkhead.cell.runtime.threads import Threads
from bulkhead.cell.runtime.triage import Triage
from bulkhead.cell.runtime.turn import Turn
from bulkhead.common.ipc import rpc
from bulkhead.common.text.safe import one_line
from bulkhead.common.times import timestamp
from bulkhead.common.types import Json
from bulkhead.config.oncall import Incidents as Settings


@dataclass
class Sorted:
    # If the turn must stop here, why. Its thread has only run triage, and is deleted.
    discarded: str | None = None
    # The open incidents that it investigates, its own first.
    alerts: list[Json] = field(default_factory=list)
    # Why a fix must not be tried without a model.
    no_fix_because: str | None = None


class Sorting:
    def __init__(self, settings: Settings, incidents: Incidents, threads: Threads, proxy: rpc.Peer) -> None:
        self._settings, self._incidents, self._threads, self._proxy = settings, incidents, threads, proxy
        # The threads that are to be deleted once they have ended.
        self.discarded: set[str] = set()
        # By the ID of its thread: the members that a triage is checking.
        self.checks: dict[str, list[Json]] = {}

    def _leader(self, turn: Turn) -> Json | None:
        """Return the leader of the live group whose present investigation this turn is part of."""
        leader = self._incidents.at_hand(turn.thread.summary.get("incident") or "")
        current = leader and leader["id"] in self._incidents.live and leader.get("next_thread") == turn.thread.id
        return leader if current else None

    def alerts(self, turn: Turn) -> list[Json]:
        """Return the alerts that a turn is about. The first is its subject."""
        if turn.thread.id in self.checks:
            return self.checks[turn.thread.id]
        if leader := self._leader(turn):
            return self._incidents.firing(leader)
        return [turn.question.alert] if turn.question.alert else []

    async def situation(self, turn: Turn, alerts: list[Json]) -> str:
        return await briefing.situation(turn, alerts, self._incidents, self._threads, self._proxy)

    async def denial(self, turn: Turn, triage: Triage) -> str | None:
        """Return a sentence if a person has lately denied the best finding's fix."""
        fix = next((each.fix for each in triage.related), None)
        return await denials.latest(turn, fix, self._threads, self._proxy) if fix else None

    async def after_triage(self, turn: Turn, triage: Triage, *, may_discard: bool) -> Sorted:
        """Rank the findings for the turn's alerts, split off those with another cause, and join any with the same."""
        id, summary = turn.thread.id, turn.thread.summary
        # A thread that has done more than triage is a record of what was done, and stays.
        # So does one to which a person has sent a message.
        limits = await self._incidents.limits(summary.get("incident") or "")
        only_from_bulkhead = all(each["with_data"] for each in await turn.thread.unread())
        may_discard = may_discard and summary["turns"] == 1 and only_from_bulkhead
        # Nothing waits from here until the group is settled. So of two that reach one object, the later sees the other.
        alerts = self.alerts(turn)
        cause, targets = _rank(triage, alerts)
        result, split_off = Sorted(alerts=alerts), []
        own = self._incidents.at_hand(summary.get("incident") or "")
        if id in self.checks:
            self._check(self.checks.pop(id), targets)
            result.discarded = "It only checked the alerts that had joined an investigation."
        elif leader := self._leader(turn):
            split_off = self._split(alerts[1:], cause, targets)
            result = self._settle(turn, leader, cause, targets, may_discard)
        elif own and own.get("parent") and may_discard and id not in own["threads"]:
            result.discarded = f"Its alert has joined incident {own['parent']}."
        if split_off and may_discard and not result.discarded:
            result.discarded = await self._begin_again_if_freer(turn, limits)
        if result.discarded:
            self.discarded.add(id)
        await self._incidents.save()
        await self._threads.apply_limits()
        if split_off and not result.discarded:
            await _say_split(turn, split_off, "Triage does not put these down to the same cause")
        return result

    def _split(self, members: list[Json], cause: Target | None, targets: list[Target]) -> list[Json]:
        """Split off the members that `cause` does not explain, in one new group for each object that they point to."""
        verdicts: dict[Subject, tuple[bool, str]] = {}
        leaving: dict[str, list[Json]] = {}
        for member in members:
            if member.get("pinned") or not member.get("parent"):
                continue
            if (subject := Subject.of(member)) not in verdicts:
                own = relevance.pointed_to(subject, targets)
                verdicts[subject] = (relevance.belongs(subject, cause, targets), own.object if own else "")
            stays, its_object = verdicts[subject]
            if not stays:
                leaving.setdefault(its_object, []).append(member)
        for its_object, together in leaving.items():
            why = f"triage points to {one_line(its_object)}" if its_object else "the group's cause does not explain it"
            groups.split(self._incidents, together, "Bulkhead", why)
        return [member for together in leaving.values() for member in together]

    def _settle(self, turn: Turn, leader: Json, cause: Target | None, targets: list[Target], may_join: bool) -> Sorted:
        incidents = self._incidents
        alerts = incidents.firing(leader)
        subjects = [Subject.of(each) for each in alerts]
        # After its fix, triage finds nothing, and the earlier finding still says what the group is about.
        if cause:
            leader["finding"] = _kept(cause, max(map(cause.tie, set(subjects))), targets)
        same = self._others_at(leader, subjects[0]) if cause and cause.sure else []
        if may_join and not leader.get("alone") and self._is_clear(leader, subjects[0], targets):
            for other in same:
                if _may_join(alerts, other):
                    self._join(turn, leader, other)
                    return Sorted(discarded=f"Its alert has joined incident {other['id']}, which has the same cause.")
        leader["before_triage"] = False
        for each in alerts:
            if each.get("stage"):
                incidents.changed(each)["stage"] = None
            if each["threads"][-1:] != [turn.thread.id]:
                groups.add_thread(incidents.changed(each), turn.thread.id)
        incidents.announce(leader, "triaged")
        busy = next((each["id"] for each in same if each["next_thread"] in self._threads.running), None)
        return Sorted(alerts=alerts, no_fix_because=busy and f"incident {busy} is dealing with the same object")

    def _others_at(self, leader: Json, subject: Subject) -> list[Json]:
        """Return the leaders of the other live groups that triage has put down to the same object."""
        others = (each for each in self._incidents.leaders() if each["id"] != leader["id"])
        return [
            each
            for each in others
            if (found := each.get("finding"))
            and found["object"] == leader["finding"]["object"]
            and found["sure"]
            and not subject.is_elsewhere(Subject.of(each))
        ]

    def _is_clear(self, leader: Json, subject: Subject, targets: list[Target]) -> bool:
        """Return whether a group's alerts point to its finding clearly enough to give up their own investigation."""
        tie = (leader.get("finding") or {}).get("tie", Tie.NONE)
        if tie >= Tie.CALLER:
            return True
        # A title is prose, so a word in it is not enough.
        if tie < Tie.NAMESPACE or not (subject.namespace or subject.names):
            return False
        # An alert that names only a namespace could be about any fault there, so each must have someone looking at it.
        watched = {each["finding"]["object"] for each in self._incidents.leaders() if each.get("finding")}
        return all(each.object in watched for each in targets if each.sure and each.tie(subject) >= Tie.NAMESPACE)

    def _join(self, turn: Turn, leader: Json, other: Json) -> None:
        found, alerts = leader["finding"], self._incidents.firing(leader)
        self._drop_thread(leader, turn.thread.id)
        groups.join(self._incidents, leader, other, "untold")
        why = f"{other['id']}, since triage put both down to {one_line(found['object'])}"
        for each in alerts:
            each["differs"] = found["digest"] != other["finding"]["digest"]
            self._incidents.note(each, "joined", why)
        self._incidents.note(other, "grouped", groups.counted(alerts))

    def _drop_thread(self, leader: Json, id: str) -> None:
        for each in (leader, *self._incidents.members(leader)):
            each["threads"] = [thread for thread in each["threads"] if thread != id]
            self._incidents.changed(each)

    async def _begin_again_if_freer(self, turn: Turn, before: Limits) -> str | None:
        """A turn's limits never widen, so one that was held back by an alert that has left is replaced."""
        now = await self._incidents.limits(turn.thread.summary["incident"])
        if now == before or not (leader := self._leader(turn)):
            return None
        self._drop_thread(leader, turn.thread.id)
        enqueue(leader)
        leader["place"] = leader["order"]
        return "It begins again, without the limits of the alerts that were split off."

    def _check(self, members: list[Json], targets: list[Target]) -> None:
        """Compare members that joined late with a fresh triage, since their fault may be newer than the leader's."""
        by_group: dict[str, list[Json]] = {}
        for member in members:
            if member.get("stage") == "unchecked" and member.get("parent"):
                self._incidents.changed(member)["stage"] = "untold"
                by_group.setdefault(leader_id(member), []).append(member)
        for unchecked in by_group.values():
            leader = self._incidents.leader(unchecked[0])
            kept = groups.cause(leader)
            cause = next((each for each in targets if kept and each.object == kept.object), kept)
            self._split(unchecked, cause, targets)
            # An alert that names nothing follows its sender's group, unless something new has broken.
            seen = (leader.get("finding") or {}).get("seen", ())
            new = [each for each in targets if each.sure and each.object not in seen]
            vague = [each for each in unchecked if each.get("parent") == leader["id"] and not each.get("pinned")]
            vague = [each for each in vague if _may_be_about(Subject.of(each), new, targets)]
            if vague:
                groups.split(self._incidents, vague, "Bulkhead", "triage has found a new fault")

    async def after_answer(self, turn: Turn, answer: str) -> None:
        """Split off the members that the model says its cause does not explain."""
        if not (leader := self._leader(turn)):
            return
        named = briefing.not_explained(answer)
        members = [each for each in self._incidents.firing(leader)[1:] if each["id"] in named]
        if members := [each for each in members if not each.get("pinned")]:
            groups.split(self._incidents, members, "Bulkhead", "the model says that its cause does not explain it")
            await self._incidents.save()
            await _say_split(turn, members, "The model says that its cause does not explain these")

    async def conclude(self, turn: Turn, end: EndEvent, ledger: list[Json]) -> bool:
        """Record how a group's turn has ended. Return False if its thread is to be discarded."""
        if turn.thread.id in self.discarded or turn.thread.summary.get("discarded"):
            return False
        ids = {each["id"] for each in end.get("writes", ())}
        fixed_now = writes.any_sent([each for each in ledger if each["id"] in ids])
        if fixed_now:  # Its alerts may have resolved already.
            await self._incidents.update_group(turn.thread.summary.get("incident") or "", flapping.count_fix)
        if leader := self._leader(turn):
            leader["concluded"] = {"time": timestamp(), "status": end["status"], "changed": writes.any_sent(ledger)}
            leader["before_triage"] = bool(leader["queued"])
            if leader.get("recheck") or (fixed_now and leader.get("member_ids")):
                leader["recheck"] = None
                groups.recheck_in(leader, self._settings.recheck_seconds)
            self._incidents.changed(leader)
        return True


def _rank(triage: Triage, alerts: list[Json]) -> tuple[Target | None, list[Target]]:
    """Put first the findings that the alerts are about, and mark the others. Return the group's cause, and them all."""
    targets = [Target(each, is_of_cluster=id(each) in triage.of_cluster) for each in triage.findings]
    if not alerts:
        return None, targets
    subjects = [Subject.of(each) for each in alerts]
    cause = relevance.cause_of(subjects, targets)
    related = dict.fromkeys(filter(None, [cause, *(each for each, _ in relevance.about(subjects[0], targets))]))
    others = [each for each in targets if each not in related]
    triage.findings = [each.finding for each in (*related, *others)]
    triage.unrelated = {id(each.finding) for each in others}
    triage.untied = cause is not None and max(map(cause.tie, set(subjects))) <= Tie.POSSIBLE
    triage.trim()
    return cause, [*related, *others][: len(triage.findings)]


def _kept(cause: Target, tie: Tie, targets: list[Target]) -> Json:
    """Return what a leader's record keeps of its finding. It has no text from a tool, which may not be stored."""
    finding = cause.finding
    digest = hashlib.sha256(re.sub(r"\d+", "", finding.cause).encode(errors="replace")).hexdigest()[:16]
    kept = {name: getattr(finding, name) for name in ("object", "confidence", "affects", "callers")}
    return kept | {"sure": cause.sure, "tie": int(tie), "digest": digest, "seen": [each.object for each in targets]}


def _may_join(alerts: list[Json], leader: Json) -> bool:
    """An investigation whose own alerts name nothing has only guessed at its finding, so nothing joins it for that."""
    if leader["finding"]["tie"] < Tie.NAMESPACE or not groups.has_room(leader):
        return False
    return not any(leader["id"] in each.get("apart", ()) for each in alerts)


def _may_be_about(subject: Subject, new: list[Target], targets: list[Target]) -> bool:
    return not relevance.pointed_to(subject, targets) and any(each.tie(subject) for each in new)


async def _say_split(turn: Turn, members: list[Json], why: str) -> None:
    more = f" and {len(members) - 10:,} more" if members[10:] else ""
    listed = ", ".join(each["id"] for each in members[:10])
    await turn.thread.add_notice(f"{why}, so they are investigated apart: {listed}{more}.")
