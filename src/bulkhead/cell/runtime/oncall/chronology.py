"""An incident's timeline, from its own record, its threads and the ledger. Pure.

Each of those is in its true order, whatever the clock did. `Clock` places their times on one scale, to merge them.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from bulkhead.cell.messages.events import Event
from bulkhead.cell.runtime import writes
from bulkhead.cell.runtime.diagnosis import Cause, Occasion
from bulkhead.cell.runtime.oncall.clock_jumps import Clock, Reading
from bulkhead.cell.runtime.oncall.incident_record import IncidentRecord
from bulkhead.cell.runtime.oncall.timeline import SENDER, SILENCE
from bulkhead.cell.runtime.report import Investigation
from bulkhead.cell.runtime.time_text import duration, utc
from bulkhead.common.text.safe import one_line
from bulkhead.common.times import timestamp
from bulkhead.common.types import BY_SETTINGS, Json

_LISTED_MEMBERS = 10
_LISTED_NOTES = 100
# Some senders write the year 1 or 1970 for a start that they do not know.
_EARLIEST_START = "2000"
_NOTES = {
    "opened": "Bulkhead received the alert and opened the incident.",
    "reopened": "The alert fired again, and the incident was reopened.",
    "investigating": "An investigation began.",
    "resumed": "The investigation was resumed after Bulkhead had restarted.",
    "queued again": "Another investigation was requested by {by}.",
    "replanned": "The alert changed, and came under {by}, which is stricter.",
    "restricted": "The investigation was held to the limits of {by}.",
    "flapping": "The incident was marked as flapping, since {by}.",
    "joined": "The incident joined the group of {by}.",
}
# The `by` of a merge or a split reads like "ann, from i-0123456789ab", and may go on with ", since" and a reason.
_MOVE = re.compile(r"(?P<who>.*?), (?P<way>into|from|of) (?P<other>[^,]*)(?P<why>.*)", re.DOTALL)
_MOVES = {
    ("merged", "into"): "{who} merged this incident into {other}{why}.",
    ("merged", "from"): "{who} merged {other} into this incident{why}.",
    ("split", "from"): "{who} split this incident off from {other}{why}.",
    ("split", "of"): "{who} split {other} off from this incident{why}.",
}
_NOTE_KINDS = {"opened": "opened", "reopened": "reopened", "investigating": "investigating", "resumed": "investigating"}
_EARLIER_CAUSES = {
    "revised": "A diagnosis that was later revised",
    "earlier_opening": "Bulkhead's diagnosis of this firing",
    "merged": "Bulkhead's diagnosis of {}",
}
_UNSENT = {"expired": "expired unused", "cancelled": "was withdrawn", "failed": "could not be used"}


@dataclass(frozen=True)
class Moment:
    at: Reading
    kind: str
    text: str
    by: str | None = None
    write: str | None = None
    incident: str | None = None


class Chronology:
    def __init__(self, record: IncidentRecord) -> None:
        self._record, self._clock = record, Clock(record.jumps)
        # By incident: each entry of its own timeline, with its reading.
        self.notes = {each["id"]: self._read_notes(each) for each in record.family}
        self.opened = min(self._opening(each) for each in record.family)
        self.started = min(self._start(each) for each in record.family)
        self._events = [self._read_events(each.events, each.order) for each in record.threads]
        returns, members = self._returns(), {each["id"] for each in record.members}
        occasions = [
            Occasion(bisect_right(returns, at[0]) if at else 0, each.incident if each.incident in members else None)
            for each, at in zip(record.threads, self._events, strict=True)
        ]
        investigation = Investigation([(each.events, each.writes) for each in record.threads], "alert", occasions)
        self.investigation = investigation
        # By write: when it was asked for, and when it was sent.
        self._asked: dict[str, Reading] = {}
        self.sent: dict[str, Reading] = {}
        self._of_writes = [
            moment for at, done in enumerate(investigation.writes) for each in done for moment in self._write(at, each)
        ]
        cause = investigation.known_cause
        self.diagnosed = self._when_diagnosed(cause) if cause else None
        # When the incident came back, if the cause that stands is of a later opening than the first.
        opening = investigation.diagnosis.occasion_of(cause).opening if cause else 0
        self.returned = returns[opening - 1] if opening else None

    def _returns(self) -> list[Reading]:
        """Return each time that an alert fired again after all of the group's had ended."""
        firing: set[str] = set()
        found = []
        notes = [(at, id, note["what"]) for id, own in self.notes.items() for note, at in own]
        for at, id, what in sorted(notes, key=lambda each: each[0]):
            if what == "reopened" and not firing:
                found.append(at)
            if what in ("opened", "reopened"):
                firing.add(id)
            elif what == "resolved":
                firing.discard(id)
        return found

    def entries(self) -> list[Json]:
        # Of two that have the same time, the one that is listed first here comes first.
        moments = [*self._of_incident(), *self._of_members(), *self._of_causes(), *self._of_writes, *self._of_threads()]
        moments.sort(key=lambda each: (each.at.setbacks, each.at.steady))
        found: list[Json] = []
        seconds, previous, era = 0.0, moments[0].at, self.opened.era
        for moment in moments:
            seconds += moment.at.since(previous) or 0
            entry = {"time": moment.at.time, "seconds": round(seconds, 3), "by": None, "write": None, "incident": None}
            jumps = [_jump_text(each) for each in self._record.jumps[era : moment.at.era]]
            if moment.at.setbacks > previous.setbacks:
                jumps.append("Bulkhead's clock had been set back by now, by an amount that is not known.")
            found += (entry | {"kind": "clock", "text": text} for text in jumps)
            found.append(entry | {name: getattr(moment, name) for name in ("kind", "text", "by", "write", "incident")})
            previous, era = moment.at, max(era, moment.at.era)
        return found

    def _opening(self, incident: Json) -> Reading:
        return self._clock.first(incident["opened"], incident.get("order"))

    def _start(self, incident: Json) -> Reading:
        """The sender has a clock of its own. An alert cannot have begun after it arrived."""
        opened, started = self._opening(incident), incident.get("started")
        return _before(opened, started) if started and _EARLIEST_START < started < incident["opened"] else opened

    def _read_notes(self, incident: Json) -> list[tuple[Json, Reading]]:
        at, found = self._opening(incident), []
        for note in incident["timeline"]:
            at = self._clock.after(at, note["time"])
            found.append((note, at))
        return found

    def _read_events(self, events: list[Event], order: int | None) -> list[Reading]:
        at, found = self.opened, []
        if events and order is not None:
            own = self._clock.first(events[0]["time"], order)
            # A thread that was shared with another group can be older than the incident, with no jump of the clock.
            if own.era > at.era or all(order < each.get("order", order) for each in self._record.family):
                at = own
        for event in events:
            at = self._clock.after(at, event["time"])
            found.append(at)
        return found

    def _of_incident(self) -> Iterator[Moment]:
        leader = self._record.incident
        if self.started != self.opened:
            alert = "The first alert" if self._record.members else "The alert"
            yield Moment(self.started, "started", f"{alert} began to fire.")
        notes = self.notes[leader["id"]]
        for number, (note, at) in enumerate(notes):
            what, by = note["what"], note["by"]
            if number == 1 and len(notes) > _LISTED_NOTES:
                yield Moment(at, "note", f"Only the alert's latest {_LISTED_NOTES} changes of state are kept.")
            if what == "resolved":
                alert = f'The alert "{one_line(leader["title"], 150)}"' if self._record.members else "The alert"
                yield Moment(at, what, _resolved_text(alert, by), by)
            elif what != "grouped" or not self._record.members:  # Each member says when it joined.
                yield Moment(at, _NOTE_KINDS.get(what, "note"), _note_text(what, by or ""), by)

    def _of_members(self) -> Iterator[Moment]:
        members = self._record.members
        for member in members[:_LISTED_MEMBERS]:
            id, alert = member["id"], f'The alert "{one_line(member["title"], 150)}"'
            joined = self._joined(member)
            yield Moment(joined, "joined", f"{alert} joined the incident.", incident=id)
            for note, at in self.notes[id]:
                if note["what"] == "resolved":
                    yield Moment(at, "resolved", _resolved_text(alert, note["by"]), note["by"], incident=id)
                elif note["what"] == "reopened":
                    yield Moment(at, "reopened", f"{alert} fired again.", incident=id)
        if not (rest := members[_LISTED_MEMBERS:]):
            return
        more = f"{len(rest):,} more alert{'s' if rest[1:] else ''}"
        yield Moment(max(map(self._joined, rest)), "joined", f"{more} had joined the incident by now.")
        if all(each["status"] == "resolved" for each in rest):
            yield Moment(max(self.notes[each["id"]][-1][1] for each in rest), "resolved", f"{more} had ended by now.")

    def _joined(self, member: Json) -> Reading:
        joins = (at for note, at in reversed(self.notes[member["id"]]) if note["what"] in ("joined", "merged"))
        return next(joins, self._opening(member))

    def _of_causes(self) -> Iterator[Moment]:
        for cause in self.investigation.diagnosis.earlier:
            lead = _EARLIER_CAUSES[cause.fate].format(self.investigation.diagnosis.occasion_of(cause).member)
            yield Moment(self._when_diagnosed(cause), "note", f"{lead}: {_gist(cause.text)}")
        if self.diagnosed and (standing := self.investigation.known_cause):
            yield Moment(self.diagnosed, "diagnosed", f"Bulkhead's diagnosis: {_gist(standing.text)}")

    def _when_diagnosed(self, cause: Cause) -> Reading:
        """A model names the cause in its last reply, after its fix. It knew the cause when it asked for that fix."""
        thread, position = cause.place
        given = self._events[thread][position]
        if not cause.by_model:
            return given
        earlier = [e for e in self.investigation.diagnosis.earlier if e.place < cause.place and e.fate != "merged"]
        since = max((self._events[each.place[0]][each.place[1]] for each in earlier), default=self.opened)
        asked = [
            self._asked[each["id"]]
            for each in self.investigation.writes[thread]
            if not each.get("undoes") and each["id"] not in self.investigation.failed_checks and _writes(each)
        ]
        return min([given, *(at for at in asked if at >= since)])

    def _of_threads(self) -> Iterator[Moment]:
        for at, thread in enumerate(self._record.threads):
            checks = {each.call: each for each in self.investigation.checks[at]}
            subject = "The investigation"
            for event, reading in zip(thread.events, self._events[at], strict=True):
                if event["type"] == "question" and event.get("trigger") == "person":
                    subject = "The follow-up"
                    yield Moment(reading, "note", f"{event['person']} asked a follow-up question.", event["person"])
                elif event["type"] == "question":
                    subject = "The investigation"
                elif event["type"] == "message" and not event["with_data"]:
                    text = f"{event['person']} sent a message: {_sentence(one_line(event['text'], 300))}"
                    yield Moment(reading, "note", text, event["person"])
                elif event["type"] == "result" and (check := checks.get(event["call"])):
                    yield Moment(reading, "checked", f"The check of the change {check.result}.", write=check.writes[-1])
                elif event["type"] == "end" and event["status"] == "cancelled":
                    yield Moment(reading, "note", f"{subject} was cancelled.")
                elif event["type"] == "end" and event["status"] == "failed":
                    why = one_line(event.get("error", ""), 300)
                    yield Moment(reading, "failed", f"{subject} did not finish. {why}")

    def _write(self, thread: int, write: Json) -> list[Moment]:
        id, state, by = write["id"], write["state"], write.get("decided_by")
        summary, thing = _sentence(one_line(write["summary"], 200)), _thing(write)
        events = list(zip(self._record.threads[thread].events, self._events[thread], strict=True))
        call = next((at for event, at in events if event["type"] == "call" and event["call"] == write["call"]), None)
        if not call and write["asked"] < self.opened.time and any(each.get("left") for each in self._record.family):
            call = _before(self.opened, write["asked"])  # It was asked for in a group that the incident joined later.
        at = self._asked[id] = self._clock.after(call or self.opened, write["asked"])
        # The ledger is asked first. The thread heard of a change of state only while a call was waiting for it.
        heard = {e["state"]: e["time"] for e, _ in reversed(events) if e["type"] == "approval" and e["approval"] == id}
        found: list[Moment] = []

        def add(stamp: str | None, kind: str, text: str, untimed: str, who: str | None = None) -> None:
            nonlocal at
            if stamp:
                at = self._clock.after(at, stamp)
                found.append(Moment(at, kind, text, who, id))
            elif found:  # What has no time on record gets none made up.
                found[-1] = replace(found[-1], text=f"{found[-1].text} {untimed}")

        needs_a_person = write.get("kind") and by != BY_SETTINGS
        was_sent = write["sent"] or writes.changed(write)
        if needs_a_person or not was_sent:
            asked = "was put up for approval" if needs_a_person else "was prepared"
            found.append(Moment(at, "asked", f"{_a(thing)} {asked}: {summary}", write=id))
        if by and needs_a_person:
            verdict: Literal["denied", "approved"] = "denied" if state == "denied" else "approved"
            reason = f" The reason: {_sentence(write['outcome'])}" if state == "denied" and write["outcome"] else ""
            text, untimed = f"{by} {verdict} the {thing}: {summary}{reason}", f"{by} later {verdict} it.{reason}"
            add(write.get("decided") or heard.get(verdict), verdict, text, untimed, by)
        if was_sent:
            kind = "undone" if write.get("undoes") else "sent"
            unasked = "" if needs_a_person else " It needed no approval."
            text = f"{_a(thing)} was sent: {summary} {write['what_was_sent']}{unasked}"
            if not write["sent"] and state == "unknown":
                text = f"{_a(thing)} may have been sent: {summary} {write['what_was_sent']}"
            if not writes.changed(write):
                kind = "failed" if state == "failed" else "note"
            add(write["sent"] or heard.get("sending") or at.time, kind, text, "")
            self.sent[id] = at
        elif state in _UNSENT:
            why = f" {_sentence(write['outcome'])}" if write["outcome"] else ""
            text = f"The approval {_UNSENT[state]}, and nothing was sent: {summary}{why}"
            untimed = f"The approval {_UNSENT[state]} later, and nothing was sent.{why}"
            add(write.get("ended") or heard.get(state), state, text, untimed, write.get("ended_by"))
        return found


def _before(later: Reading, stamp: str) -> Reading:
    lead = datetime.fromisoformat(later.time) - datetime.fromisoformat(stamp)
    return replace(later, time=stamp, steady=later.steady - lead.total_seconds())


def _writes(write: Json) -> bool:
    """Some reads need approval too."""
    return any(step["writes"] for step in write["steps"]) if write.get("steps") else True


def _thing(write: Json) -> str:
    if write.get("undoes"):
        return "undo"
    return "change" if _writes(write) else "read"


def _a(thing: str) -> str:
    return f"An {thing}" if thing == "undo" else f"A {thing}"


def _note_text(what: str, by: str) -> str:
    move = _MOVE.fullmatch(by)
    if move and (what, move["way"]) in _MOVES:
        return _MOVES[what, move["way"]].format(**move.groupdict())
    if what in _NOTES:
        return _NOTES[what].format(by=by.replace("`", '"'))
    return f"{what.capitalize()}: {by}." if by else f"{what.capitalize()}."


def _resolved_text(alert: str, by: str | None) -> str:
    if by == SENDER:
        return f"{alert} resolved."
    if by == SILENCE:
        return f"{alert} had been silent for too long, so its incident was closed."
    return f"{alert} was closed by {by or 'a person'}."


def _jump_text(jump: Json) -> str:
    way = "ahead" if jump["seconds"] > 0 else "back"
    at = utc(timestamp(jump["before"]))
    return f"Bulkhead's clock had been set {way} by {duration(abs(jump['seconds']))}, when it read about {at}."


def _gist(markdown: str) -> str:
    return _sentence(one_line(re.sub(r"\*\*|`", "", markdown.partition("\n\n")[0]), 200))


def _sentence(text: str) -> str:
    return text if text.endswith((".", "!", "?", "…")) else f"{text}."
