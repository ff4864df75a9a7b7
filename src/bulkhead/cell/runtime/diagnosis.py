"""Follows what was concluded from turn to turn, and from thread to thread, to what stands now. Pure."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from bulkhead.cell.messages.events import EndEvent, Event, FindingEvent
from bulkhead.cell.runtime import answer, wording
from bulkhead.cell.runtime.answer import Section
from bulkhead.common.findings import SURE_ENOUGH
from bulkhead.common.types import Json

CALL = re.compile(r"\bc-[0-9a-f]{12}\b")
_CITATION = re.compile(r" ?[\[(](?:(?:[Cc]all )?c-[0-9a-f]{12}[, ]*)+[\])]")
# A later answer replaces these parts. The title is for what it replaced.
_REPLACED = {"impact": "Impact, as first assessed", "check": "An earlier check", "next_steps": "Earlier next steps"}


@dataclass(frozen=True)
class StoredTurn:
    # Its thread's position among those that are read, and its own in that thread's events.
    thread: int
    start: int
    events: list[Event]
    trigger: str
    person: str | None

    @property
    def end(self) -> EndEvent | None:
        return next((event for event in self.events if event["type"] == "end"), None)


@dataclass(frozen=True)
class Occasion:
    """What a thread was about. Only a cause that was given on the same occasion can be a revision of another."""

    # How often the incident had ended and come back by then.
    opening: int = 0
    # The member of the group that it was begun for, if it was not for the leader.
    member: str | None = None


@dataclass
class Cause:
    text: str
    by_model: bool
    # The event that first gave it: its thread's position, and its own in that thread.
    place: tuple[int, int]
    time: str | None
    claims: list[Json] = field(default_factory=list)
    findings: list[FindingEvent] = field(default_factory=list)
    # Why it no longer stands: "revised", "earlier_opening" or "merged".
    fate: str = "revised"

    @property
    def evidence(self) -> list[Json]:
        return [*self.claims, *map(as_evidence, self.findings)]


def turns_of(thread: int, events: list[Event]) -> Iterator[StoredTurn]:
    questions = [(at, event) for at, event in enumerate(events) if event["type"] == "question"]
    stops = [*(at for at, _ in questions[1:]), len(events)]
    for (start, question), stop in zip(questions, stops, strict=False):
        yield StoredTurn(thread, start, events[start:stop], question.get("trigger", "person"), question.get("person"))


def as_evidence(finding: FindingEvent) -> Json:
    text = f"{finding['object']}: {finding['cause']}"
    return {"text": text, "calls": [finding["call"]], "quotes": finding.get("evidence", [])}


def is_related(finding: FindingEvent) -> bool:
    """Triage looks at everything, and marks what it found that the alert is not about."""
    return not finding.get("unrelated")


def uncited(text: str) -> str:
    return _CITATION.sub("", text).strip()


class Diagnosis:
    """Give it each turn in order. `trigger` begins the investigation's own turns, and any other is a follow-up."""

    def __init__(self, trigger: str, calls: set[str], occasions: Sequence[Occasion]) -> None:
        self._trigger, self._calls, self._occasions = trigger, calls, occasions
        self.cause: Cause | None = None
        self.earlier: list[Cause] = []
        self.is_withdrawn = False
        self.has_answer = False
        self.ruled_out: list[Json] = []
        # The latest text of each part that is replaced, as an entry of `sections`.
        self._latest: dict[str, Json] = {}
        # All that the model wrote and that has no other place.
        self.sections: list[Json] = []
        # Those of each thread's latest triage that found something. After a fix, another may find nothing.
        self.findings: dict[int, list[FindingEvent]] = {}
        # What the model said of each call that it named as a check, and of each turn's check.
        self.said_of_check: dict[str, str] = {}

    def said(self, part: str) -> str:
        return str(self._latest[part]["text"]) if part in self._latest else ""

    def take(self, turn: StoredTurn) -> None:
        triaged, answered = None, False
        for at, event in enumerate(turn.events, turn.start):
            if event["type"] == "call" and event["tool"] == "triage":
                triaged = None
            elif event["type"] == "finding":
                if triaged is None:
                    triaged, self.findings[turn.thread] = at, []
                self.findings[turn.thread].append(event)
            elif sections := _statement(event):
                self._take_statement(turn, sections, (turn.thread, at), event.get("time"))
                answered = True
        best = next(filter(is_related, self.findings.get(turn.thread, [])), None)
        place = next((at for at, event in enumerate(turn.events, turn.start) if event is best), None)
        if best and place is not None and not (answered and self.cause) and self._may_rest_on(best, turn):
            self._replace(Cause(as_evidence(best)["text"], False, (turn.thread, place), best.get("time"), [], [best]))

    def _may_rest_on(self, finding: FindingEvent, turn: StoredTurn) -> bool:
        """Return whether a turn in which the model gave no cause makes its best finding the cause."""
        if not self.cause:
            return not self.is_withdrawn
        if turn.trigger != self._trigger:
            return False
        is_sure = finding["confidence"] >= SURE_ENOUGH
        if self.cause.by_model:
            return is_sure and turn.thread != self.cause.place[0] and bool(turn.end and turn.end.get("unaided"))
        return is_sure or self.cause.findings[0]["confidence"] < SURE_ENOUGH

    def _take_statement(
        self, turn: StoredTurn, sections: list[Section], place: tuple[int, int], time: str | None
    ) -> None:
        self.has_answer = True
        origin = {"time": time, "asked_by": turn.person if turn.trigger != self._trigger else None}
        parts = {
            part: "\n\n".join(each.text for each in sections if each.part == part)
            for part in {each.part for each in sections if each.part}
        }
        others = [each for each in sections if not each.part]
        ruled_out = [
            each for each in self._claims(parts.get("ruled_out", "")) if not wording.says_nothing(each["text"])
        ]

        text = parts.get("cause", "")
        if wording.says_unchanged(text) and self.cause:
            text = ""
        elif not text:
            text, others = self._implied_cause(turn, others, ruled_out)
        is_later_thread = self.cause and self.cause.place[0] != turn.thread
        if text and self.cause and is_later_thread and wording.names_no_cause(text):
            # The alert came back and nothing was found, which says nothing against the cause of the first time.
            others += [Section(None, "Cause, when it was investigated again", text)]
            others += [Section(None, "Evidence of that", parts.pop("evidence"))] if "evidence" in parts else []
        elif text:
            cited = [{"text": uncited(text), "calls": self._cited(text), "quotes": []}]
            claims = cited if cited[0]["calls"] and "evidence" not in parts else []
            cause = Cause(uncited(text), True, place, time, claims)
            self._rule_in(cause, origin)
            self._replace(cause)

        self.ruled_out += [each for each in ruled_out if each not in self.ruled_out]
        if self.cause:
            self.cause.claims += [e for e in self._claims(parts.get("evidence", "")) if e not in self.cause.claims]
            self._find_support(self.cause, turn.thread)
        elif "evidence" in parts:
            others.append(Section(None, "Evidence", parts["evidence"]))
        self.sections += [{"title": each.title, "text": each.text} | origin for each in others]
        for part in _REPLACED.keys() & parts.keys():
            if part != "check" or not (wording.says_nothing(parts[part]) and self.said(part)):
                self._retire(part, unless=parts[part])
                self._latest[part] = {"text": parts[part]} | origin
        self._note_check(turn, parts.get("check", ""))

    def _implied_cause(
        self, turn: StoredTurn, others: list[Section], ruled_out: list[Json]
    ) -> tuple[str, list[Section]]:
        """Find the cause in an answer that has no heading for it. Return it, and the sections that are left."""
        whole, standing = "\n".join(each.text for each in others), self.cause
        is_first = not (standing and standing.by_model and standing.place[0] == turn.thread) and not self.is_withdrawn
        if is_first and (turn.trigger == self._trigger or not standing):
            for at, section in enumerate(others):
                # The first paragraph ends at an empty line, or where a block of code begins.
                lines = section.text.partition("\n\n")[0].split("\n")
                first = "\n".join(lines[: min(answer.code_lines(lines), default=len(lines))])
                rest = section.text[len(first) :]
                if first and not first.endswith(":"):
                    left = [Section(None, section.title, rest.strip())] if rest.strip() or section.title else []
                    return first, [*others[:at], *left, *others[at + 1 :]]
        is_retracted = standing is not None and (
            wording.retracts(whole, standing.text)
            or any(wording.rules_out(e["text"], standing.text) for e in ruled_out)
        )
        stated = wording.stated_cause(whole, after_retraction=is_retracted)
        if standing and is_retracted and not stated:
            self.earlier.append(standing)
            self.cause, self.is_withdrawn = None, True
            self._retire("next_steps")
        return stated, others

    def _replace(self, cause: Cause) -> None:
        old, self.cause, self.is_withdrawn = self.cause, cause, False
        if not old:
            return
        then, now = self.occasion_of(old), self.occasion_of(cause)
        # A fault that comes back is diagnosed anew, even if the cause is the same.
        first_given = (old.place, old.time) if then.opening >= now.opening else (cause.place, cause.time)
        if wording.is_same(old.text, cause.text):
            if old.by_model and len(wording.words(old.text)) > len(wording.words(cause.text)):
                cause.text, cause.by_model = old.text, True
            cause.place, cause.time = first_given
            cause.claims = old.claims + [each for each in cause.claims if each not in old.claims]
            cause.findings = cause.findings or old.findings
        elif self._agree(old, cause):
            cause.place, cause.time, cause.findings = *first_given, cause.findings or old.findings
            if old.by_model:  # A finding that confirms what the model said does not take its place.
                cause.text, cause.by_model, cause.claims = old.text, True, old.claims
        else:
            if then.member and then.member != now.member:
                old.fate = "merged"
            elif then.opening < now.opening:
                old.fate = "earlier_opening"
            self.earlier.append(old)
            self._retire("next_steps")

    def occasion_of(self, cause: Cause) -> Occasion:
        return self._occasions[cause.place[0]]

    def _agree(self, one: Cause, other: Cause) -> bool:
        """Return whether one is a finding, and the other is the model's account of the same."""
        if one.by_model == other.by_model:
            return False
        said, found = (one, other) if one.by_model else (other, one)
        return wording.supports(found.findings[0]["object"], found.findings[0]["cause"], said.text)

    def _rule_in(self, cause: Cause, origin: Json) -> None:
        """What was ruled out at first may turn out to be the cause."""
        for each in [each for each in self.ruled_out if wording.rules_out(each["text"], cause.text)]:
            self.ruled_out.remove(each)
            self.sections.append({"title": "Ruled out at first", "text": each["text"]} | origin)

    def _find_support(self, cause: Cause, thread: int) -> None:
        if not cause.by_model:
            return
        found = {as_evidence(each)["text"]: each for each in [*cause.findings, *self.findings.get(thread, [])]}
        cause.findings = [
            each
            for text, each in found.items()
            if is_related(each)
            and wording.supports(each["object"], each["cause"], cause.text)
            and not any(wording.rules_out(item["text"], text) for item in self.ruled_out)
        ]

    def _retire(self, part: str, unless: str = "") -> None:
        old = self._latest.pop(part, None)
        if old and uncited(old["text"]) != uncited(unless) and not wording.says_nothing(old["text"]):
            self.sections.append(old | {"title": _REPLACED[part]})

    def _note_check(self, turn: StoredTurn, said: str) -> None:
        if said and not wording.says_nothing(said) and not CALL.search(said):
            own = (event["call"] for event in turn.events if event["type"] == "call" and event["tool"] == "check")
            self.said_of_check |= dict.fromkeys(own, said)
        self.said_of_check |= dict.fromkeys(CALL.findall(said), said)

    def _claims(self, section: str) -> list[Json]:
        return [{"text": uncited(each), "calls": self._cited(each), "quotes": []} for each in answer.items(section)]

    def _cited(self, text: str) -> list[str]:
        """A call that the model made up is left out."""
        return [id for id in dict.fromkeys(CALL.findall(text)) if id in self._calls]


def _statement(event: Event) -> list[Section]:
    """Return the sections of a model's final reply, or of what it said between calls if that gives a cause."""
    if event["type"] == "end" and not event.get("unaided"):
        return answer.sections(event.get("answer") or "")
    sections = answer.sections(event["text"]) if event["type"] == "note" else []
    return sections if any(each.part == "cause" for each in sections) else []
