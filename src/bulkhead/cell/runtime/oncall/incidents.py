"""What each alert does to its incident. Nothing here investigates."""

import asyncio
import hashlib
import logging
import time

from bulkhead.cell.messages.runtime_proxy import Resolution
from bulkhead.cell.runtime.limits import Limits
from bulkhead.cell.runtime.oncall import flapping, groups, timeline
from bulkhead.cell.runtime.oncall.incident_store import IncidentStore, enqueue, leader_id
from bulkhead.cell.runtime.oncall.plans import Choice, Plans, tighten
from bulkhead.cell.runtime.order import ORDER
from bulkhead.cell.runtime.time_text import unix_time
from bulkhead.common.alerts import Alert
from bulkhead.common.errors import BulkheadError
from bulkhead.common.ids import new_id
from bulkhead.common.text.redact import redact_text
from bulkhead.common.text.safe import one_line
from bulkhead.common.times import timestamp
from bulkhead.common.types import Json
from bulkhead.config.agent import Agent
from bulkhead.store.documents import Documents

MAX_OPEN = 10_000
# A flood of lesser alerts must not keep a critical one out, so those have room of their own.
MAX_OPEN_WITH_CRITICAL = 20_000
_REMEMBERED_EVENTS = 20
_REMEMBERED_ENDS = 10_000
# A sender that has resolved an alert by mistake goes on firing it with the same start, so a duplicate is not for ever.
_DUPLICATE_SECONDS = 3600
# Any other name is a person's.
_RESOLUTIONS: dict[str, Resolution] = {
    timeline.SENDER: "Its incident was resolved by the alert's sender.",
    timeline.SILENCE: "Its incident was resolved, since its alert had been silent for too long.",
}

log = logging.getLogger(__name__)


def seconds_since(moment: str) -> float:
    return time.time() - unix_time(moment)


class Incidents(IncidentStore):
    def __init__(self, config: Agent, store: Documents) -> None:
        super().__init__(store)
        self._settings = config.incidents
        self.plans = Plans(list(config.plans))
        # When each open one last had an alert, by the monotonic clock.
        self._last_heard: dict[str, float] = {}
        # By an alert's key, the time of a resolution that found no open incident. Its firing may still be on the way.
        self._ended_early: dict[str, str] = {}
        # By the ID of a thread that is being cancelled for a merge: who merges it, and into which incident.
        self.merging: dict[str, tuple[str, str]] = {}

    async def start(self) -> None:
        await super().start()
        for id, incident in self.open.items():
            self._last_heard[id] = time.monotonic() - max(seconds_since(incident["last_seen"]), 0)

    async def deliver(self, alerts: list[Alert]) -> list[Json]:
        """Take alerts, and return what became of each. Everything is on the disk by then."""
        choices = []
        for alert in alerts:
            choices.append(None if alert.resolved else self.plans.choose(alert))
            await asyncio.sleep(0)
        keys = [hashlib.sha256(f"{alert.source} {alert.key}".encode()).hexdigest()[:32] for alert in alerts]
        async with self._taking:
            known = await self._read(keys, alerts)
            # Nothing waits or reads the store from here on, so a delivery cannot be applied or saved in part.
            queued: list[Json] = []
            # Former members come last, since each can reopen only once its leader has.
            order = sorted(range(len(alerts)), key=lambda at: self._is_of_ended_group(known[keys[at]]))
            outcomes = {
                at: self._take(alerts[at], keys[at], self._latest.get(keys[at]) or known[keys[at]], choices[at], queued)
                for at in order
            }
            taken = [outcomes[at] for at in range(len(alerts))]
            groups.gather(self, queued)
        if slow := {name for choice in choices if choice for name in choice.undecided}:
            log.warning("A pattern took too long, so its plan's limits were applied. Simplify: %s", ", ".join(slow))
        if refused := sum(outcome == "refused" for _, outcome in taken):
            why = (
                f"{len(self.open):,} incidents are open. Until some end, only critical alerts open one beyond "
                f"{MAX_OPEN:,}, and none beyond {MAX_OPEN_WITH_CRITICAL:,}."
            )
            log.warning("%d of a delivery's %d alerts were refused. %s", refused, len(alerts), why)
            if refused == len(alerts):
                raise BulkheadError(f"No alert of this delivery was taken. {why}", "unavailable")
        await self.save()
        return [{"incident": incident and incident["id"], "outcome": outcome} for incident, outcome in taken]

    async def _read(self, keys: list[str], alerts: list[Alert]) -> dict[str, Json | None]:
        """Return each alert's latest incident. One that may reopen is brought into memory, with its group."""
        known = {key: await self._by_key(key) for key in keys}
        returning = (known[key] for key, alert in zip(keys, alerts, strict=True) if not alert.resolved)
        resolved = [each for each in returning if each and each["status"] != "open"]
        for id in dict.fromkeys(id for each in resolved for id in (leader_id(each), each["id"])):
            await self._load_group(id)
        return {key: each and (self.at_hand(each["id"]) or each) for key, each in known.items()}

    def _take(
        self, alert: Alert, key: str, incident: Json | None, choice: Choice | None, queued: list[Json]
    ) -> tuple[Json | None, str]:
        """Apply one alert. If that queues its incident, the incident is added to `queued`."""
        if alert.resolved and alert.ends_group and (ended := self._end_senders_group(alert)):
            return ended, "resolved"
        if incident and _is_stale(alert, incident):
            return incident, "ignored"
        if alert.resolved:
            if not incident or incident["status"] != "open":
                self._remember_end(key, alert)
                return incident, "ignored"
            _heard(incident, alert)
            return self.resolve(incident, timeline.SENDER), "resolved"
        if alert.event and alert.at and alert.at < self._ended_early.get(key, ""):
            return incident, "ignored"
        earlier = incident
        if incident and incident["status"] == "open":
            outcome = "repeated"
        elif len(self.open) >= (MAX_OPEN_WITH_CRITICAL if alert.severity == "critical" else MAX_OPEN):
            return None, "refused"
        elif incident and self._may_reopen(incident):
            outcome = "reopened"
        else:
            outcome, incident = "opened", _new(key, alert)
        incident |= _about(alert) | {"count": incident["count"] + 1, "last_seen": timestamp()}
        _heard(incident, alert)
        self._latest[key], self._last_heard[incident["id"]] = incident, time.monotonic()
        if outcome != "repeated":
            self._open(incident, earlier, outcome)
        if self._apply(incident, choice):
            queued.append(incident)
        return self.changed(incident), outcome

    def _remember_end(self, key: str, alert: Alert) -> None:
        if alert.event and alert.at:
            self._ended_early[key] = max(self._ended_early.pop(key, ""), min(alert.at, timestamp()))
            if len(self._ended_early) > _REMEMBERED_ENDS:
                del self._ended_early[next(iter(self._ended_early))]

    def _is_of_ended_group(self, incident: Json | None) -> bool:
        return bool(incident and incident.get("parent") and incident["parent"] not in self.live)

    def _may_reopen(self, incident: Json) -> bool:
        """A member of a group that has ended stays in that group's record, so its alert opens a new incident."""
        is_recent = abs(seconds_since(incident["resolved"])) < self._settings.cooldown_seconds
        return is_recent and not self._is_of_ended_group(incident)

    def _end_senders_group(self, alert: Alert) -> Json | None:
        ended = [each for each in self.open.values() if alert.group and each.get("group") == alert.group]
        for incident in ended:
            _heard(incident, alert)
            self.resolve(incident, timeline.SENDER)
        return ended[0] if ended else None

    def _open(self, incident: Json, earlier: Json | None, outcome: str) -> None:
        was_flapping, rejoins = bool(earlier and earlier.get("flapping")), self.is_live(incident["id"])
        flapping.count_opening(incident, earlier, self._settings)
        if not rejoins:
            incident |= groups.FRESH | {"plan": None, "since": timestamp(), "held": False, "alone": False, "apart": []}
            incident["was_critical"] = incident["severity"] == "critical"
        self.unindex(incident)
        incident |= {"status": "open", "resolved": None, "ended": None}
        self.index(incident)
        self.note(incident, outcome)
        if incident["flapping"] and not was_flapping:
            count, minutes = self._settings.flap_count, self._settings.flap_seconds / 60
            self.note(incident, "flapping", f"its alert has fired {count} times within {minutes:,.0f} minutes")
        if rejoins:
            self._rejoin(incident)

    def _rejoin(self, incident: Json) -> None:
        """An alert that comes back while its group is live has an investigation already."""
        leader = self.leader(incident)
        if leader is not incident and leader["threads"]:
            groups.add_thread(incident, leader["threads"][-1])
        if not flapping.is_damped(incident) and not leader.get("before_triage"):
            incident["stage"] = "untold" if leader is incident else "unchecked"

    def _apply(self, incident: Json, choice: Choice | None) -> bool:
        """Give an incident its plan, and return whether that queued it.

        A repeat can differ from its first alert, and so match a plan that the first did not.
        """
        incident["plans_version"] = self.plans.version
        if not choice:
            return False
        planned = incident["plan"] is None
        if planned:
            incident |= {"plan": choice.name, "work": choice.work, "retried": 0}
        elif replanned := tighten(incident, choice):
            self.note(incident, "replanned", f"the plan `{choice.name}`")
        if choice.undecided and (planned or replanned):
            self.note(incident, "restricted", f"`{'`, `'.join(choice.undecided)}`, whose pattern took too long")
        if incident.get("parent") or not (planned or incident.get("held")):
            return False
        if not flapping.is_damped(incident):
            enqueue(incident)
        elif planned:
            flapping.hold(incident, self._settings)
        return bool(incident["queued"])

    async def limits(self, id: str) -> Limits:
        """Return the limits that an incident's investigations must keep to now: the strictest in its group."""
        if not (own := await self.find(id)):
            return Limits()
        leader = self.leader(own)
        since = leader.get("since", "")
        members = [each for each in self.members(leader) if (each["resolved"] or since) >= since]
        # An alert may have come back as a new incident.
        latest = [await self._by_key(own["key"]), *(self._latest.get(each["key"]) for each in members)]
        limits = Limits()
        for incident in {each["id"]: each for each in (own, leader, *members, *latest) if each}.values():
            limits = limits.within(self._own_limits(incident))
        return limits

    def _own_limits(self, incident: Json) -> Limits:
        limits = Limits.of(incident.get("work", {}))
        if incident.get("plans_version") != self.plans.version:
            about = {name: incident[name] for name in ("source", "key", "title", "severity", "labels", "details")}
            if choice := self.plans.choose(Alert(resolved=False, **about)):
                return limits.within(Limits.of(choice.work))
        return limits

    def is_critical(self, id: str) -> bool:
        """Return whether an incident, or an open one of its group, is critical."""
        if not (incident := self.at_hand(id)):
            return False
        return groups.worst_rank([incident, *self.live.get(leader_id(incident), {}).values()]) == 0

    def resolve(self, incident: Json, by: str) -> Json:
        self.unindex(incident)
        incident |= {"status": "resolved", "resolved": timestamp(), "stage": None}
        self.index(incident)
        self._last_heard.pop(incident["id"], None)
        self.note(incident, "resolved", by)
        self.review_group(self.leader(incident), by)
        return incident

    def review_group(self, leader: Json, by: str | None = None) -> None:
        """End a group that has lost its last open incident. If some are left behind, they are due another look."""
        if firing := self.live.get(leader["id"]):
            most_resolved = 2 * len(firing) <= len(leader.get("member_ids", ())) + 1
            if leader["status"] != "open" or (most_resolved and not leader.get("outlasted")):
                leader["outlasted"] = True
                groups.recheck_in(self.changed(leader), self._settings.recheck_seconds)
            return
        leader |= {"queued": None, "recheck": None, "before_triage": False, "ended_by": by or _resolver(leader)}
        # A thread that it once shared may still serve the group that it left.
        left = (self.at_hand(id) for id in leader.get("left", ()) if id in self.live)
        in_use = {id for each in left if each for id in each["threads"]}
        # A thread that is just beginning is not yet in `threads`.
        threads = filter(None, [*leader["threads"], leader.get("next_thread")])
        self._resolved_threads |= {id: _resolution(leader) for id in threads if id not in in_use}
        self.announce(leader, "group resolved")

    async def resolution(self, id: str) -> Resolution | None:
        """Return how an incident's group ended, or None if it is live."""
        incident = await self.find(id)
        if not incident or leader_id(incident) in self.live:
            return None
        return _resolution(incident)

    def expire(self) -> None:
        """Some senders never resolve, and next month's alert must not vanish into this month's incident."""
        limit = time.monotonic() - self._settings.expire_seconds
        for id in [id for id, heard in self._last_heard.items() if heard < limit]:
            self.resolve(self.open[id], timeline.SILENCE)

    def release(self) -> None:
        """Queue each flapping alert that has now stayed firing for long enough."""
        now = timestamp()
        due = [each for each in self.open.values() if each.get("held") and each["held_until"] <= now]
        for incident in due:
            enqueue(incident)
            self.note(incident, "queued again", "Bulkhead, since its flapping alert has stayed firing")
        groups.gather(self, due)


def _is_stale(alert: Alert, incident: Json) -> bool:
    """Return whether the alert was delivered before, or a later one has overtaken it."""
    if alert.event and [alert.event, alert.resolved] in incident["events"]:
        return True
    if (alert.resolved or alert.event) and alert.at and alert.at < (incident["at"] or ""):
        return True
    if incident["status"] == "open" or _resolver(incident) != timeline.SENDER:
        return False
    same_firing = alert.started and alert.started <= incident.get("last_started", "")
    return bool(same_firing) and abs(seconds_since(incident["resolved"])) < _DUPLICATE_SECONDS


def _heard(incident: Json, alert: Alert) -> None:
    incident["at"] = alert.at
    if alert.event:
        incident["events"] = [*incident["events"], [alert.event, alert.resolved]][-_REMEMBERED_EVENTS:]
    if alert.started:
        incident["started"] = incident.get("started") or alert.started
        incident["last_started"] = max(incident.get("last_started", ""), alert.started)
    if alert.resolved:
        incident["ended"] = alert.at


def _resolver(incident: Json) -> str:
    return str(timeline.latest(incident, "resolved").get("by", ""))


def _resolution(incident: Json) -> Resolution:
    by = incident.get("ended_by") or _resolver(incident)
    return _RESOLUTIONS.get(by, "Its incident was closed by a person.")


def _new(key: str, alert: Alert) -> Json:
    fresh: Json = {"id": new_id("i"), "key": key, "source": alert.source, "opened": timestamp(), "count": 0}
    fresh |= {"order": ORDER.next(), "timeline": [], "untold": [], "events": [], "threads": [], "queued": None}
    return fresh | {"parent": None, "group": None, "started": None, "query": None}


def _about(alert: Alert) -> Json:
    labels = {name: redact_text(f"{name}={value}").removeprefix(f"{name}=") for name, value in alert.labels.items()}
    about: Json = {"title": one_line(redact_text(alert.title)), "details": redact_text(alert.details)}
    given = {"group": alert.group, "query": alert.query and redact_text(alert.query)}
    return about | {"severity": alert.severity, "labels": labels} | {name: v for name, v in given.items() if v}
