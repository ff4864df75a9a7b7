"""Puts incidents into groups and takes them out. Nothing here waits, so no group is ever seen half changed.

A leader's record holds its group's state: `finding` is what triage put it down to, `concluded` is how its latest turn
ended, and `recheck` is when it is due another look. A member that joins after the leader's triage has a `stage`:

    unchecked   a triage of its own has yet to show that it has no other cause
    untold      the investigation has yet to hear of it
    told        the running turn was sent a message about it
"""

import time
from collections.abc import Iterable

from bulkhead.cell.runtime.oncall import flapping
from bulkhead.cell.runtime.oncall.incident_store import IncidentStore, enqueue, leader_id
from bulkhead.cell.runtime.relevance import Subject, Target, Tie
from bulkhead.common.alerts import rank
from bulkhead.common.findings import Finding
from bulkhead.common.times import timestamp
from bulkhead.common.types import Json

# A sender's group may never empty, and its leader's record must not grow for ever.
MAX_MEMBERS = 5000
_MOST_THREADS = 100
FRESH: Json = {"finding": None, "concluded": None, "recheck": None, "outlasted": False, "stage": None}


def worst_rank(incidents: Iterable[Json]) -> int:
    """Return the rank of the most severe."""
    return min((rank(each["severity"]) for each in incidents), default=rank("info"))


def worst_severity(incidents: Iterable[Json]) -> str:
    return str(min((each["severity"] for each in incidents), key=rank))


def cause(leader: Json) -> Target | None:
    """Return the finding that a group is about, without its text."""
    if not (found := leader.get("finding")):
        return None
    kept = {name: found[name] for name in ("object", "confidence", "affects", "callers")}
    return Target(Finding(cause="-", **kept))


def has_room(leader: Json) -> bool:
    return len(leader.get("member_ids", ())) < MAX_MEMBERS


def add_thread(incident: Json, thread: str) -> None:
    incident["threads"] = [*(each for each in incident["threads"] if each != thread), thread][-_MOST_THREADS:]


def recheck_in(leader: Json, seconds: float) -> None:
    """Make a group due another look, unless it is due one sooner."""
    due = timestamp(time.time() + seconds)
    leader["recheck"] = min(leader.get("recheck") or due, due)


def counted(incidents: list[Json]) -> str:
    return incidents[0]["id"] if len(incidents) == 1 else f"{len(incidents):,} alerts"


def gather(store: IncidentStore, arrivals: list[Json]) -> None:
    """Put incidents that have just been queued with the others that their sender has grouped them with."""
    arrivals = [each for each in arrivals if each.get("group") and each["queued"] and not each.get("parent")]
    if not arrivals:
        return
    new = {each["id"]: each for each in arrivals}
    leaders: dict[str, dict[str, _Candidate]] = {each["group"]: {} for each in arrivals}
    for each in store.open.values():
        if each.get("group") in leaders and each["id"] not in new and leader_id(each) not in leaders[each["group"]]:
            leader = store.leader(each)
            if leader.get("work") and leader["plan"] and not leader.get("held"):
                leaders[each["group"]][leader["id"]] = _Candidate(store, leader)
    joined: dict[str, list[Json]] = {}
    for incident in sorted(new.values(), key=lambda each: rank(each["severity"])):
        candidates = leaders[incident["group"]]
        if chosen := _choose(incident, [each for each in candidates.values() if has_room(each.leader)]):
            join(store, incident, chosen, "unchecked")
            store.note(incident, "joined", f"{chosen['id']}, since its sender grouped them")
            joined.setdefault(chosen["id"], []).append(incident)
        else:
            candidates[incident["id"]] = _Candidate(store, incident)
    for members in joined.values():
        store.note(store.leader(members[0]), "grouped", counted(members))


class _Candidate:
    """A group that an alert may join, as it was before the delivery."""

    def __init__(self, store: IncidentStore, leader: Json) -> None:
        firing = store.firing(leader)
        self.leader, self.cause, self.worst = leader, cause(leader), worst_rank(firing)
        self._firing = firing
        self._owners: set[str] | None = None

    def names(self, subject: Subject) -> bool:
        if self._owners is None:
            self._owners = owners(self._firing)
        return subject.owners <= self._owners


def owners(incidents: Iterable[Json]) -> set[str]:
    return {name for each in incidents for name in Subject.of(each).owners}


def _choose(incident: Json, candidates: list[_Candidate]) -> Json | None:
    """One sender's group can have been split over several causes."""
    subject = Subject.of(incident)
    for each in candidates:
        if each.cause and each.cause.tie(subject) >= Tie.AFFECTED:
            return each.leader
    for each in sorted(candidates, key=lambda each: not each.leader.get("before_triage")):
        # A worse alert about something new must not wait for a lesser investigation to notice it.
        if each.leader.get("before_triage") or rank(incident["severity"]) >= each.worst or each.names(subject):
            return each.leader
        if each.cause and each.cause.tie(subject) >= Tie.CALLER:
            return each.leader
    return None


def join(store: IncidentStore, incident: Json, leader: Json, stage: str) -> None:
    """Move a leader into another group, with its members. `stage` is theirs if that group's triage is over."""
    moving = [incident, *store.members(incident)]
    incident |= FRESH | {"member_ids": [], "queued": None, "before_triage": False, "held": False}
    for each in moving:
        _set_parent(store, each, leader)
        if each["status"] == "open":
            each["stage"] = None if leader.get("before_triage") else stage
            if leader["threads"] and (not leader["queued"] or leader["next_thread"] in leader["threads"]):
                add_thread(each, leader["threads"][-1])
                flapping.count_investigation(each)


def _set_parent(store: IncidentStore, incident: Json, leader: Json | None) -> None:
    store.unindex(incident)
    incident["parent"] = leader and leader["id"]
    store.index(store.changed(incident))
    if leader:
        # The list is replaced, because a save that is under way may be reading it.
        leader["member_ids"] = [*leader.get("member_ids", ()), incident["id"]]
        store.changed(leader)


def leave(store: IncidentStore, members: list[Json]) -> None:
    """Take members of one group out of it."""
    if leader := store.at_hand(members[0]["parent"]):
        gone = {each["id"] for each in members}
        leader["member_ids"] = [id for id in leader.get("member_ids", ()) if id not in gone]
        store.changed(leader)
    for each in members:
        each["left"] = [*each.get("left", ()), each["parent"]][-20:]
        _set_parent(store, each, None)
        each |= FRESH | {"pinned": False}


def split(store: IncidentStore, members: list[Json], by: str, why: str = "", *, keep_thread: bool = False) -> Json:
    """Make a new group of some open members of one, and queue it. Return its leader."""
    old, since = store.leader(members[0]), f", since {why}" if why else ""
    store.note(old, "split", f"{by}, of {counted(members)}{since}")
    leave(store, members)
    for each in members:
        each["apart"] = [*each.get("apart", ()), old["id"]][-20:]
        if not keep_thread and each["threads"][-1:] == old["threads"][-1:]:
            each["threads"] = each["threads"][:-1]
        store.note(each, "split", f"{by}, from {old['id']}{since}")
    leader, *rest = sorted(members, key=lambda each: (rank(each["severity"]), each["order"]))
    enqueue(leader)
    # It has waited since it opened, and does not go to the back of the queue.
    leader |= {"place": leader["order"], "retried": 0}
    for each in rest:
        _set_parent(store, each, leader)
    if rest:
        store.note(leader, "grouped", counted(rest))
    return leader
