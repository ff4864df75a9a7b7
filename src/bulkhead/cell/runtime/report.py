"""An investigation's report, made from the events of its threads and from the ledger. Pure.

The model's words are taken for impact, cause, what was ruled out and what to do next. Which calls exist, what was
changed and how the check ended are taken from the record, so a model cannot make them up.
"""

from collections.abc import Iterator, Sequence

from bulkhead.cell.messages.events import EndEvent, Event, FindingEvent
from bulkhead.cell.runtime import answer, wording, writes
from bulkhead.cell.runtime.checks import Check, checks
from bulkhead.cell.runtime.diagnosis import Cause, Diagnosis, Occasion, as_evidence, turns_of, uncited
from bulkhead.common.findings import SURE_ENOUGH
from bulkhead.common.text.safe import one_line
from bulkhead.common.types import TAKEN, Json

FORM = """\
Write your final reply under the headings ## Impact, ## Cause, ## Evidence, ## Ruled out, ## Check and ## Next steps. \
Under Evidence, give one bullet for each fact that supports the cause, with the ID of the call that showed it, as in \
[c-0123456789ab]. Do the same under Ruled out, for other causes that you looked into. Under Check, write "passed" or \
"failed" with the ID of the call that checked your fix, or "none". Under Next steps, list what people should still do. \
In any later reply, write ## Cause again only if the cause has changed."""

_ADVISED_FINDINGS = 5


def latest_findings(events: list[Event]) -> list[FindingEvent]:
    """Return the findings of the latest triage."""
    triaged = max(
        (event["seq"] for event in events if event["type"] == "call" and event["tool"] == "triage"), default=0
    )
    return [event for event in events[triaged:] if event["type"] == "finding"]


def report(events: list[Event], trigger: str, ledger: list[Json]) -> Json | None:
    """Report on one thread, or return None if no turn that `trigger` began has ended."""
    investigation = Investigation([(events, ledger)], trigger)
    return investigation.report() if investigation.ends else None


class Investigation:
    """All the turns of some threads, each thread given as its events and its writes in the ledger, oldest first.

    The turns that `trigger` began say whether the work was finished. Any turn, such as a person's follow-up, may add
    to the report or change its cause.
    """

    def __init__(
        self, threads: Sequence[tuple[list[Event], list[Json]]], trigger: str, occasions: Sequence[Occasion] = ()
    ) -> None:
        self._events = [event for events, _ in threads for event in events]
        self._turns = [turn for at, (events, _) in enumerate(threads) for turn in turns_of(at, events)]
        self._own = [turn for turn in self._turns if turn.trigger == trigger]
        self.ends = [turn.end for turn in self._own if turn.end]
        calls = {event["call"] for event in self._events if event["type"] == "result"}
        self.diagnosis = Diagnosis(trigger, calls, occasions or [Occasion()] * len(threads))
        for turn in self._turns:
            self.diagnosis.take(turn)
        # These two have a list for each thread.
        self.writes = [writes.of_thread(events, ledger) for events, ledger in threads]
        self.checks = [
            checks(events, done, self.diagnosis.said_of_check)
            for (events, _), done in zip(threads, self.writes, strict=True)
        ]
        self.done = [write for done in self.writes for write in done]
        self.failed_checks = [
            id for some in self.checks for each in some if each.result == "failed" for id in each.writes
        ]

    @property
    def known_cause(self) -> Cause | None:
        """The cause that stands, unless all that it says is that the cause is not known."""
        cause = self.diagnosis.cause
        return cause if cause and not wording.names_no_cause(cause.text) else None

    def stands(self, write: Json) -> bool:
        """Return whether a write was applied, and has neither failed its check nor been undone."""
        if write.get("undoes") or write["state"] not in TAKEN or write["id"] in self.failed_checks:
            return False
        return writes.changed(write) and not self._is_undone(write)

    def _is_undone(self, write: Json) -> bool:
        return any(each.get("undoes") == write["id"] and writes.changed(each) for each in self.done)

    def report(self) -> Json:
        diagnosis, cause = self.diagnosis, self.diagnosis.cause
        is_running = bool(self._own) and not self._own[-1].end
        # While a later turn is under way, how the one before it ended is no longer news.
        last: EndEvent | None = self.ends[-1] if self.ends and not is_running else None
        weaknesses = [] if is_running and not cause else self._weaknesses()
        check = next((some[-1] for some in reversed(self.checks) if some), Check([]))
        findings = [each for some in reversed(diagnosis.findings.values()) for each in some]
        latest = next(reversed(diagnosis.findings.values()), [])[:_ADVISED_FINDINGS]
        recalled = {e["id"]: e for event in self._events if event["type"] == "recall" for e in event["entries"]}
        not_seen = self.ends[-1].get("gaps", 0) if self.ends else 0
        doubts = [*self._failures(last), *weaknesses]
        claims = cause.claims if cause else []
        if len({bool(claim["calls"]) for claim in claims}) == 2:
            doubts.append("Some of the evidence points to no call.")
        # What triage missed matters only while the cause is in doubt. Most clusters lack some metric or other.
        if weaknesses and not_seen:
            doubts.append("Triage could not see everything.")
        is_half_uncited = bool(claims) and 2 * sum(bool(claim["calls"]) for claim in claims) <= len(claims)
        return {
            "progress": self._progress(),
            "impact": uncited(diagnosis.said("impact")),
            "cause": cause.text if cause else "",
            "cause_by_model": bool(cause and cause.by_model),
            "earlier_causes": [
                {"cause": each.text, "time": each.time, "evidence": each.evidence, "fate": each.fate}
                | {"incident": diagnosis.occasion_of(each).member}
                for each in diagnosis.earlier
            ],
            "evidence": cause.evidence if cause else [],
            "ruled_out": diagnosis.ruled_out,
            "other_findings": self._other_findings(findings),
            "done": self.done,
            "check": {"result": check.result, "call": check.call},
            "check_is_of_undone": any(each["id"] in check.writes and self._is_undone(each) for each in self.done),
            "check_text": diagnosis.said("check"),
            # The IDs of the writes whose own check failed. Memory needs them, and the API leaves them out.
            "failed_checks": self.failed_checks,
            "advice": [{"object": each["object"], "text": text} for each in latest for text in each.get("advice", ())],
            "next_steps": [*self.open_decisions(), *self._next_steps()],
            "sections": diagnosis.sections,
            "thin": doubts,
            "evidence_is_thin": bool(weaknesses) or (is_half_uncited and not self._has_sure_finding()),
            "not_seen": not_seen,
            "recalled": list(recalled.values()),
            "answer": self.ends[-1].get("answer") if self.ends else None,
            "by_model": diagnosis.has_answer,
            "model_error": last.get("model_error") if last else None,
        }

    def _progress(self) -> str | None:
        running = [turn for turn in self._turns if not turn.end]
        if not running:
            return None
        subject = "The investigation" if running[-1] in self._own[-1:] else "The answer to a follow-up question"
        if any(each["state"] == "pending" and each.get("held") for each in self.writes[running[-1].thread]):
            return f"{subject} is waiting for approval."
        return f"{subject} is under way."

    def _failures(self, last: EndEvent | None) -> list[str]:
        cause = self.known_cause
        if not last or (cause and cause.by_model and cause.place > (self._own[-1].thread, self._end_of_own())):
            return []  # A follow-up has found the cause since.
        if last["status"] != "done":
            return [f"The investigation did not finish: {last.get('error') or 'it was cancelled.'}"]
        if not (error := last.get("model_error")):
            return []
        # A model that was not asked, for lack of tokens, has not failed.
        return [error if error.startswith("Today's tokens") else f"The model failed: {error}"]

    def _end_of_own(self) -> int:
        return self._own[-1].start + len(self._own[-1].events) - 1

    def _weaknesses(self) -> list[str]:
        cause = self.known_cause
        if not cause and self.diagnosis.is_withdrawn:
            return ["A later answer took back the cause, and named no other."]
        if not cause:
            return ["No cause was found."]
        if self._has_sure_finding() or any(claim["calls"] for claim in cause.claims):
            return []
        return ["The cause points to no call that showed it." if cause.by_model else "The best finding is a guess."]

    def _has_sure_finding(self) -> bool:
        cause = self.diagnosis.cause
        return bool(cause and any(each["confidence"] >= SURE_ENOUGH for each in cause.findings))

    def _other_findings(self, findings: list[FindingEvent]) -> list[Json]:
        causes = filter(None, [self.diagnosis.cause, *self.diagnosis.earlier])
        listed = {each["text"] for cause in causes for each in cause.evidence}
        others: dict[str, Json] = {}
        for each in map(as_evidence, findings):
            if each["text"] not in listed:
                others.setdefault(each["text"], each)
        return list(others.values())

    def open_decisions(self) -> Iterator[Json]:
        """Yield the next steps that the ledger calls for."""
        for write in self.done:
            id, summary = write["id"], one_line(write.get("summary", ""), 300)
            source = "undo" if write.get("undoes") else "approval"
            if write["state"] == "pending":
                text = f"Approve or deny the {'undo' if write.get('undoes') else 'change'} that is waiting: {summary}"
            elif write["state"] == "approved" and not write.get("held"):
                text = f"This was approved and has not been sent. Have it sent, or take the approval back: {summary}"
            elif write["state"] == "unknown":
                text = f"Find out from the service whether this was applied: {summary}"
            elif write.get("undoes") or self._is_undone(write) or write.get("undo_state") in ("pending", "approved"):
                continue
            elif id in self.failed_checks:
                source, text = "undo", f"Decide whether to keep this change, whose check failed: {summary}"
            elif write["state"] == "failed" and writes.changed(write):
                source, text = "undo", f"Finish or undo this change, which was applied only in part: {summary}"
            else:
                continue
            yield {"text": text, "source": source, "approval": id if write.get("kind") else None}

    def _next_steps(self) -> Iterator[Json]:
        for text in answer.items(self.diagnosis.said("next_steps")):
            if not wording.says_nothing(text):
                yield {"text": uncited(text), "source": "model", "approval": None}
        findings = self.diagnosis.cause.findings if self.diagnosis.cause else []
        for text in dict.fromkeys(text for each in findings for text in each.get("advice", ())):
            yield {"text": text, "source": "finding", "approval": None}
