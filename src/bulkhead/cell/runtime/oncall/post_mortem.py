"""An incident's post-mortem as Markdown. Pure.

People's text takes the place of the generated text in five sections. Everything else is made anew from the record each
time, so an amendment never freezes the timeline or the state of a change.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from bulkhead.cell.runtime import report_text, wording
from bulkhead.cell.runtime.oncall.groups import worst_severity
from bulkhead.cell.runtime.prose import literal, paragraphs, prose
from bulkhead.cell.runtime.report_text import section
from bulkhead.cell.runtime.time_text import duration, utc
from bulkhead.common.text.markdown import block
from bulkhead.common.text.safe import one_line, visible
from bulkhead.common.types import Json

TITLES = {
    "summary": "Summary",
    "impact": "Impact",
    "cause": "Cause",
    "lessons": "Lessons",
    "next_steps": "Next steps",
}
_DURATIONS = {
    "diagnosis": ("Time to diagnosis", "until the cause was first named or acted on"),
    "fix": ("Time to fix", "until the last change that stayed in place was sent"),
    "recovery": ("Time to recovery", "until the monitoring system reported the end of the alert"),
}
_NO_INVESTIGATION = {
    "unplanned": "It matched no response plan, so it was not investigated.",
    "skipped": "It ended before an investigation could begin.",
    "flapping": "The alert is flapping, so it is not investigated each time.",
    "queued": "An investigation is waiting to begin.",
}
_LISTED_ALERTS = 20


@dataclass
class PostMortem:
    # The leader as the API shows it, with its account.
    incident: Json
    members: list[Json] = field(default_factory=list)
    verdict: Json | None = None
    amendments: Json = field(default_factory=lambda: {"version": 0, "sections": {}, "history": []})
    # Those of members that had a post-mortem of their own before they joined.
    merged: list[Json] = field(default_factory=list)
    deleted_threads: int = 0

    @property
    def _report(self) -> Json:
        report: Json = self.incident["so_far"]
        return report

    @cached_property
    def sections(self) -> dict[str, Json]:
        """Return the `generated` text of each section that people can amend, and a `digest` of the facts behind it."""
        report = self._report
        steps = [each for each in report["next_steps"] if each["source"] in ("model", "finding")]
        texts = {
            "summary": self._summary(),
            "impact": paragraphs(report["impact"])
            or "The effect on users was not assessed beyond what the alert says.",
            "cause": self._cause(),
            "lessons": "",
            "next_steps": report_text.next_steps(steps),
        }
        return {
            name: {"generated": text, "digest": hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]}
            for name, text in texts.items()
        }

    def markdown(self) -> str:
        incident, report = self.incident, self._report
        whose = " for Bulkhead's diagnosis" if self._is_wrong or "cause" in self.amendments["sections"] else ""
        decisions = [each for each in report["next_steps"] if each["source"] in ("approval", "undo")]
        blocks = [
            f"# Post-mortem: {literal(incident['title'])}",
            "\n".join(f"- **{name}:** {value}" for name, value in self._facts()),
            *section("Summary", self._amendable("summary")),
            *section("Impact", self._amendable("impact")),
            *section("Cause", [*self._amendable("cause"), *self._about_cause()]),
            *section(f"Evidence{whose}", report_text.evidence(report["evidence"])),
            *section("Ruled out", report_text.evidence(report["ruled_out"])),
            *section("What was done", [*report_text.changes(report["done"]), literal(report["outcome"]["text"])]),
            *section("The check afterwards", report_text.check(report)),
            *section(
                "Timeline", ["\n".join(f"- {utc(e['time'])}: {literal(e['text'])}" for e in incident["chronology"])]
            ),
            *section("Lessons", self._amendable("lessons")),
            *section("Next steps", self._next_steps(decisions)),
            *section("Notes from the investigation", report_text.notes(report)),
            *section("Notes from merged incidents", self._merged()),
            *section("Other findings", report_text.other_findings(report)),
            *section("The alerts" if self.members else "The alert", self._alerts()),
            *section("Earlier knowledge that was consulted", [report_text.recalled(report)]),
            *section("Commands", self._commands()),
            *section("About this document", self._about()),
        ]
        return visible("\n\n".join(blocks)) + "\n"

    @property
    def _is_wrong(self) -> bool:
        """Whether a person has judged the cause that Bulkhead gives now to be wrong."""
        return bool(self._verdict and not self._verdict["right"] and not self._verdict["outdated"])

    @property
    def _verdict(self) -> Json | None:
        """A verdict on an earlier opening says nothing of this one's cause."""
        return None if not self.verdict or self.verdict.get("of_earlier_opening") else self.verdict

    @property
    def _real_cause(self) -> str:
        return str(self._verdict["cause"]) if self._verdict and not self._verdict["right"] else ""

    @property
    def _has_cause(self) -> bool:
        return not wording.names_no_cause(self._report["cause"])

    def _facts(self) -> Iterator[tuple[str, str]]:
        incident, times, family = self.incident, self.incident["durations"], [self.incident, *self.members]
        ends = [each["time"] for each in incident["chronology"] if each["kind"] == "resolved"]
        yield "Incident", incident["id"]
        yield "Severity", worst_severity(family)
        yield "Began", utc(times.get("first_began") or times["since"])
        if times.get("first_began"):
            yield "Fired again", f"{utc(times['since'])}, from which the durations are measured"
        if any(each["status"] == "open" for each in family):
            yield "Status", "still open"
        elif ends:
            yield "Resolved" if self._report["outcome"]["resolved"] else "Closed", utc(ends[-1])
        for name, (title, _) in _DURATIONS.items():
            if times[name] is not None and not (name == "diagnosis" and self._is_wrong):
                yield title, duration(times[name])

    def _summary(self) -> str:
        incident, report = self.incident, self._report
        related = f", with {len(self.members):,} related alert{'s' if self.members[1:] else ''}" if self.members else ""
        since, first = incident["durations"]["since"], incident["durations"].get("first_began")
        sentences = [f'The alert "{literal(incident["title"])}" fired at {utc(first or since)}{related}.']
        if first:
            sentences.append(f"It ended, fired again at {utc(since)}, and was investigated anew.")
        if incident.get("flapping") and incident["investigation"] != "flapping":
            sentences.append("It was flapping: it cleared and fired again repeatedly.")
        cause = self._real_cause or (report["cause"] if self._has_cause and not self._is_wrong else "")
        if gist := one_line(cause.strip().partition("\n\n")[0], 400):
            lead = "The likely cause" if report["evidence_is_thin"] and not self._verdict else "The cause"
            sentences.append(f"{lead}: {prose(gist)}{'' if gist[-1] in '.!?…' else '.'}")
        elif not (report["progress"] or incident["investigation"] in _NO_INVESTIGATION or self.deleted_threads):
            sentences.append("The cause was not established.")
        sentences += (report["progress"], _NO_INVESTIGATION.get(incident["investigation"], ""))
        sentences += (_changes_in_short(report["done"]), literal(report["outcome"]["text"]))
        return " ".join(filter(None, sentences))

    def _cause(self) -> str:
        if self._real_cause:
            return paragraphs(self._real_cause)
        if self._report["cause"] and not self._is_wrong:
            return report_text.cause(self._report)
        if self.deleted_threads and not self._report["cause"]:
            return "The investigation's record was deleted, and its conclusion with it."
        return (
            "The cause has not been established yet." if self._report["progress"] else "The cause was not established."
        )

    def _about_cause(self) -> Iterator[str]:
        report, verdict = self._report, self.verdict
        if verdict:
            who = f"{literal(verdict['person'])}, at {utc(verdict['time'])},"
            which = "an earlier diagnosis by Bulkhead" if verdict["outdated"] else "Bulkhead's diagnosis"
            if is_earlier := verdict.get("of_earlier_opening"):
                which = "Bulkhead's diagnosis from before the alert came back"
            gave = ", and gave the real cause" if self._real_cause else ""
            yield f"{who} judged {which} to be {'right' if verdict['right'] else 'wrong'}{gave}."
            if verdict["cause"] and (verdict["right"] or is_earlier or "cause" in self.amendments["sections"]):
                yield f"In their words: {prose(verdict['cause'])}"
            if verdict["outdated"] or is_earlier:
                yield f"That diagnosis was: {prose(verdict['judged'])}"
        if report["cause"] and (self._is_wrong or self._real_cause or "cause" in self.amendments["sections"]):
            yield "**Bulkhead's diagnosis:**"
            yield report_text.cause(report)
        if self.incident["report"] and self._has_cause:
            yield from report_text.doubts(report)
        elif self.incident["report"]:  # The section has said already that there is no cause.
            yield literal(" ".join(each for each in report["thin"] if each != "No cause was found."))
        yield from report_text.earlier_causes(report)

    def _amendable(self, name: str) -> Iterator[str]:
        own, generated = self.amendments["sections"].get(name), self.sections[name]
        if not own:
            yield generated["generated"]
            return
        yield paragraphs(own["text"])
        yield f"*Written by {literal(own['person'])} at {utc(own['time'])}.*"
        # The cause's section always shows Bulkhead's own diagnosis.
        if own["digest"] != generated["digest"] and generated["generated"] and name != "cause":
            yield "**The record has changed since, and now gives this:**"
            yield generated["generated"]

    def _next_steps(self, decisions: list[Json]) -> Iterator[str]:
        if (
            self._is_wrong
            and self.sections["next_steps"]["generated"]
            and "next_steps" not in self.amendments["sections"]
        ):
            yield "These were proposed on the strength of the diagnosis that was judged wrong."
        yield from self._amendable("next_steps")
        if decisions:
            yield "Still to be decided:"
            yield report_text.next_steps(decisions)

    def _merged(self) -> Iterator[str]:
        for kept in self.merged:
            for name, own in kept["sections"].items():
                yield f"### {TITLES[name]} of {kept['id']}"
                yield paragraphs(own["text"])
                yield f"*Written by {literal(own['person'])} at {utc(own['time'])}.*"

    def _alerts(self) -> Iterator[str]:
        incident = self.incident
        times = "once" if incident["count"] == 1 else f"{incident['count']:,} times"
        source = "a webhook" if incident["source"] == "generic" else incident["source"]
        yield f"{'The first' if self.members else 'It'} came from {source}, {times}."
        labels = (f"{name}={value}" for name, value in incident["labels"].items())
        yield block("\n".join([incident["title"], *labels, incident["details"]]))
        if self.members:
            yield "These were handled with it:"
            listed = self.members[:_LISTED_ALERTS]
            yield "\n".join(f"- {literal(e['title'])} ({e['severity']}, {e['status']}, {e['id']})" for e in listed)
        if self.members[_LISTED_ALERTS:]:
            yield f"{len(self.members) - _LISTED_ALERTS:,} more are not listed."

    def _commands(self) -> Iterator[str]:
        if blocks := list(report_text.cited_calls(self._report, self.incident["calls"])):
            yield 'A reference that begins with "c-" is to one of these calls, which Bulkhead ran.'
            yield from blocks

    def _about(self) -> Iterator[str]:
        report, times = self._report, self.incident["durations"]
        sentences = ["Bulkhead, an SRE agent, wrote this from its records."]
        if report["by_model"]:
            sentences.append("The investigation's conclusions are a language model's. The changes and times are not.")
        elif report["cause"]:
            sentences.append("No language model had a part in the diagnosis, which comes from automatic checks.")
        if self.deleted_threads:
            sentences.append("The record of an investigation was deleted, so only its changes are given.")
        if any(each["kind"] == "clock" for each in self.incident["chronology"]):
            sentences.append(
                "Times are as Bulkhead's clock gave them. Durations leave its jumps out, or are not given."
            )
        yield " ".join(sentences)
        start = "the start of the alert" if times["opened"] else "the alert's arrival"
        if times.get("first_began"):
            start = "the alert's return"
        yield "\n".join(
            f"- {title}: from {start} {meaning}."
            for name, (title, meaning) in _DURATIONS.items()
            if times[name] is not None and not (name == "diagnosis" and self._is_wrong)
        )
        if history := self.amendments["history"]:
            yield f"This is version {self.amendments['version']}. It was amended:"
            yield "\n".join(
                f"- by {literal(e['person'])} at {utc(e['time'])}: {', '.join(TITLES[name] for name in e['sections'])}"
                for e in history
            )


def _changes_in_short(done: list[Json]) -> str:
    changes = [each for each in done if each["changed"] and not each.get("undoes")]
    if len(changes) == 1:
        return literal(f"One change was sent: {one_line(changes[0]['summary'])}. {_result(changes[0])}")
    if changes:
        return literal(
            f"{len(changes):,} changes were sent. The last: {one_line(changes[-1]['summary'])}. {_result(changes[-1])}"
        )
    if any(each["state"] == "pending" for each in done):
        return "A change is waiting for approval."
    return "The change that was proposed was not made." if len(done) == 1 else ""


def _result(write: Json) -> str:
    return " ".join(filter(None, [write["who_decided"], write["what_was_sent"], write.get("undo_text")]))
