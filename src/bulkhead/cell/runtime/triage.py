"""Runs the skills' triage scripts, read-only, and collects their findings."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from pydantic import ValidationError

from bulkhead.cell.messages.events import FindingEvent
from bulkhead.cell.messages.supervisor_runtime import Skill
from bulkhead.cell.runtime import asked
from bulkhead.cell.runtime.excerpt import readable
from bulkhead.cell.runtime.turn import Turn, outlasting_the_sandbox
from bulkhead.common.findings import Finding, TimelineEntry, folded
from bulkhead.common.sandbox_paths import SKILLS_DIR
from bulkhead.common.text.safe import one_line
from bulkhead.common.types import Json

MAX_FINDINGS = 50
_MAX_LINES = 5000
_LOOK_AT_EVERYTHING = ("kubernetes", "aws", "postgres", "mysql", "redis")
UNTIED = "Nothing ties this finding to the alert, so it may be a separate fault."


@dataclass
class Triage:
    ran: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    # Oldest first. It is asked for only when a model will read it, or the question is about it.
    timeline: list[TimelineEntry] = field(default_factory=list)
    # What a script could not look at. It must never pass for healthy.
    gaps: list[str] = field(default_factory=list)
    broken: bool = False
    # By a finding's identity: the call that printed it.
    calls: dict[int, str] = field(default_factory=dict)
    # The identities of the findings that the turn's alerts, or its question, are not about. Those come last.
    unrelated: set[int] = field(default_factory=set)
    # The identities of those from a script that looks at a whole cluster or database, whatever it is asked.
    of_cluster: set[int] = field(default_factory=set)
    # Whether the first is taken as the cause only because the alerts or the question name nothing that rules it out.
    untied: bool = False
    # What set the turn off, for the sentences that say what a finding is not about.
    occasion: str = "alert"
    # Whether the question asks what changed.
    lists_changes: bool = False
    # What in the question rules out a fix, if anything does.
    wants_no_fix: str | None = None

    @property
    def related(self) -> list[Finding]:
        return [each for each in self.findings if id(each) not in self.unrelated]

    @property
    def caveat(self) -> str:
        return UNTIED.replace("alert", self.occasion)

    def trim(self) -> None:
        del self.findings[MAX_FINDINGS:]

    @property
    def failed(self) -> bool:
        return self.broken and not self.findings


async def run(turn: Turn, skills: list[Skill], question: str) -> Triage:
    """Run the scripts. The caller may rank the findings anew, and then calls `record`."""
    triage = Triage([skill["name"] for skill in skills if skill["triage"]])
    if turn.question.trigger != "alert":
        # The subject of a thread is its first question, which a later turn need not ask again.
        triage.occasion, text = "question", turn.question.text
        triage.lists_changes = asked.asks_what_changed(text)
        if asked.asks_only_what_changed(text):
            triage.wants_no_fix = "the question asks only what changed"
        elif asked.forbids_a_fix(text):
            triage.wants_no_fix = "the question says to change nothing"
    async with asyncio.TaskGroup() as scripts:
        for name in triage.ran:
            scripts.create_task(_script(turn, name, question, triage))
    triage.findings = folded((triage.calls[id(each)], each) for each in triage.findings)
    triage.findings.sort(key=lambda finding: (-finding.confidence, finding.object))
    triage.timeline.sort(key=lambda entry: entry.when)
    if turn.question.trigger != "alert":
        _set_aside(triage, question)
    return triage


def _set_aside(triage: Triage, question: str) -> None:
    """Put last the findings that a question is not about, and note if nothing ties the first to it."""
    triage.findings.sort(key=lambda finding: finding.elsewhere)
    triage.unrelated = {id(each) for each in triage.findings if each.elsewhere}
    for best in triage.related[:1]:
        triage.untied = id(best) in triage.of_cluster and not (triage.wants_no_fix or asked.is_tied(question, best))


async def record(turn: Turn, triage: Triage) -> None:
    triage.trim()
    for finding in triage.findings:
        event = FindingEvent(
            type="finding",
            object=finding.object,
            cause=finding.cause,
            confidence=finding.confidence,
            fix=finding.fix,
            check=finding.check,
            call=triage.calls[id(finding)],
        )
        if finding.advice:
            event["advice"] = finding.advice
        if id(finding) in triage.unrelated:
            event["unrelated"] = True
        is_cause = turn.question.trigger == "alert" and finding is triage.findings[0] and "unrelated" not in event
        changes = {"untied": triage.untied} if is_cause else {}
        await turn.thread.add(event, raw={"evidence": finding.evidence}, changes=changes)


def rests_on_untied(summary: Json, report: Json) -> bool:
    """Return whether a thread's cause is a finding that nothing ties to its alert."""
    return bool(summary.get("untied") and report["cause"] and not report["cause_by_model"])


def listed_cause(cause: str, *, untied: bool) -> str:
    """Return a cause as lists show it. A verdict quotes this, so it is the same during and after a turn."""
    return f"{one_line(cause, 260)} (nothing ties this to the alert)" if untied else one_line(cause, 300)


async def _script(turn: Turn, name: str, question: str, triage: Triage) -> None:
    env = {"BULKHEAD_QUESTION": question[:8000].replace("\0", "")}
    if turn.config.model or triage.lists_changes:
        env["BULKHEAD_TIMELINE"] = "1"
    path = f"{SKILLS_DIR}/{name}/triage"
    outcome = await outlasting_the_sandbox(partial(turn.call, "triage", [path], shown=path, mode="read-only", env=env))
    result = outcome.result
    malformed = []
    for number, line in enumerate(result.stdout.split(b"\n", _MAX_LINES)[:_MAX_LINES], 1):
        try:
            if line.strip():
                triage.findings.append(finding := Finding.model_validate_json(line))
                triage.calls[id(finding)] = outcome.call
                if name in _LOOK_AT_EVERYTHING:
                    triage.of_cluster.add(id(finding))
        except ValidationError as error:
            with suppress(ValidationError):
                triage.timeline.append(TimelineEntry.model_validate_json(line))
                continue
            first = error.errors()[0]
            malformed.append(f"line {number} is not a finding ({' '.join(map(str, first['loc']))}: {first['msg']})")
    gaps = [*malformed[:1], *readable(result.stderr[-4000:]).strip().splitlines()[-8:], *filter(None, [result.problem])]
    if result.exit_code or malformed:
        triage.broken = True
        gaps = gaps or [f"its script ended with status {result.exit_code}"]
    triage.gaps += (f"{name}: {one_line(gap, 600)}" for gap in gaps)
