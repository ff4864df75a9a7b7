"""An incident in full, with its report and its post-mortem."""

from typing import Literal

from pydantic import Field

from bulkhead.cell.messages.gateway_runtime.base import Answer, ForPerson
from bulkhead.cell.messages.gateway_runtime.incidents import Incident
from bulkhead.cell.messages.gateway_runtime.threads import Cited, Write

SectionName = Literal["summary", "impact", "cause", "lessons", "next_steps"]


class Evidence(Answer):
    text: str
    calls: list[str] = Field(description="Those that showed it. A call that the model made up is left out.")
    quotes: list[str]


class Advice(Answer):
    object: str
    text: str = Field(description="Plain text for a person, with commands in backticks.")


class Check(Answer):
    result: Literal["passed", "failed", "none"]
    call: str | None


class EarlierCause(Answer):
    cause: str
    time: str | None
    evidence: list[Evidence]
    fate: Literal["revised", "earlier_opening", "merged"] = Field(description="Only a `revised` one was taken back.")
    incident: str | None = Field(description="The member of the group that it was found for, if not for the leader.")


class Section(Answer):
    title: str = Field(description="It is empty for text that had no heading.")
    text: str
    time: str | None
    asked_by: str | None = Field(description="The person whose follow-up question it answers, if it answers one.")


class NextStep(Answer):
    text: str
    source: Literal["model", "finding", "approval", "undo"]
    approval: str | None


class Outcome(Answer):
    resolved: bool = Field(description="Whether the sender has reported every alert as resolved.")
    seconds_after_change: float | None = Field(description="How long after the last change was sent.")
    text: str


class Report(Answer):
    progress: str | None = Field(description="Says that a turn is under way, or is waiting for approval.")
    impact: str
    cause: str = Field(description="The latest. It is empty if none was found, or if it was taken back.")
    cause_by_model: bool = Field(description="If so, the cause is Markdown.")
    earlier_causes: list[EarlierCause] = Field(description="What was thought before, oldest first.")
    evidence: list[Evidence] = Field(description="What supports the cause.")
    ruled_out: list[Evidence]
    other_findings: list[Evidence] = Field(description="Triage's findings that are not about the cause.")
    done: list[Write] = Field(description="From the proxy's ledger, with what was denied or failed.")
    check: Check
    check_is_of_undone: bool = Field(default=False, description="Whether an undo of the checked change was sent.")
    check_text: str = Field(description="What the model wrote about its check.")
    outcome: Outcome
    next_steps: list[NextStep]
    sections: list[Section] = Field(description="All else that the model wrote in its answers.")
    advice: list[Advice] = Field(description="What the findings say that a person should know or do.")
    thin: list[str] = Field(description="Each reason to doubt it.")
    caveat: str | None = Field(default=None, description="Says that nothing ties the cause to the alert, if so.")
    evidence_is_thin: bool = Field(description="Whether the cause is missing or lacks support.")
    not_seen: int = Field(description="How many things the latest triage could not look at.")
    recalled: list[Cited]
    answer: str | None
    by_model: bool
    model_error: str | None = Field(description="Why the model failed in the latest investigation, if it did.")


class Moment(Answer):
    time: str
    what: str
    by: str | None


class Happening(Answer):
    time: str = Field(description="As the clock gave it. The clock may have jumped, so do not sort by this.")
    seconds: float = Field(description="Since the first entry, leaving out jumps of the clock.")
    kind: str
    text: str
    by: str | None
    write: str | None = Field(description="The ID of the change that it is about.")
    incident: str | None = Field(description="The other incident of the group that it is about.")


class Durations(Answer):
    """Seconds from `since`. One is null if that has not happened, or if the clock leaves it unknown."""

    since: str = Field(description="The alert's own start, or else when its incident opened or was reopened.")
    first_began: str | None = Field(default=None, description="The first start, if `since` is that of a reopening.")
    opened: float | None
    diagnosis: float | None = Field(description="Until the cause that stands was first named or acted on.")
    fix: float | None = Field(description="Until the last change that stayed in place was sent.")
    recovery: float | None = Field(description="Until the sender reported the last alert as resolved.")


class Step(Answer):
    id: str
    thread: str
    time: str
    command: str
    exit_code: int | None
    state: Literal["running", "ended", "interrupted", "stopped"] = Field(
        description="`interrupted` is by a restart. `stopped` is with its turn, which failed or was cancelled."
    )
    changes: list[str] = Field(description="The IDs of the changes that it asked for or sent.")


class IncidentInFull(Incident):
    details: str
    timeline: list[Moment]
    chronology: list[Happening] = Field(description="All that happened, to its whole group, in its true order.")
    durations: Durations
    changes: list[Write] = Field(description="The report's `done`. It is there even when the report is not.")
    report: Report | None = Field(description="It is null until a turn has ended, and once every thread is deleted.")
    interim_report: Report | None = Field(description="Stands in for `report` once a first turn has a cause.")
    calls: list[Step]


class PostMortemSection(Answer):
    name: SectionName
    title: str
    text: str = Field(description="A person's, or else the generated one.")
    generated: str
    amended_by: str | None
    amended: str | None


class Amendment(Answer):
    version: int
    person: str
    time: str
    sections: list[SectionName]


class PostMortem(Answer):
    incident: str = Field(description="For a member of a group, its leader.")
    version: int
    markdown: str
    sections: list[PostMortemSection]
    history: list[Amendment]


class ShowIncident(ForPerson[IncidentInFull]):
    role = "reader"
    id: str


class ShowPostMortem(ForPerson[PostMortem]):
    role = "reader"
    id: str


class AmendPostMortem(ForPerson[PostMortem]):
    role = "user"
    id: str
    version: int
    sections: dict[SectionName, str | None]
    person: str
