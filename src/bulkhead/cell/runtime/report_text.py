"""The parts of a report as Markdown, for the terminal and for the post-mortem. Each function yields blocks. Pure.

Text from an alert, a model or a person is escaped, so that a wiki that shows the page cannot be made to load an image.
"""

import re
from collections.abc import Iterable, Iterator

from bulkhead.cell.runtime import change_text
from bulkhead.cell.runtime.prose import literal, paragraphs, prose
from bulkhead.cell.runtime.time_text import utc
from bulkhead.common.text.markdown import block
from bulkhead.common.text.safe import visible
from bulkhead.common.types import Json

_CHECKS = {"passed": "It passed", "failed": "**It failed**", "none": "None is on record"}
_UNFINISHED = {
    "running": "still running",
    "interrupted": "interrupted by a restart",
    "stopped": "stopped when its turn ended",
}
_OTHER_FINDINGS = 5
_LONGEST_COMMAND = 2000


def section(title: str, blocks: Iterable[str]) -> list[str]:
    """Put a heading over some blocks, or leave it out if there are none."""
    found = list(filter(None, blocks))
    return [f"## {title}", *found] if found else []


def doubts(report: Json) -> Iterator[str]:
    if report["thin"]:
        lead = "**The evidence is thin.** " if report["evidence_is_thin"] else ""
        yield lead + literal(" ".join(report["thin"]))
    if caveat := report.get("caveat"):
        yield literal(caveat)


def cause(report: Json) -> str:
    return paragraphs(report["cause"]) if report["cause_by_model"] else prose(report["cause"])


def earlier_causes(report: Json) -> Iterator[str]:
    for each in report["earlier_causes"]:
        when = f", at {utc(each['time'])}" if each["time"] else ""
        if each.get("fate") == "merged":
            yield f"**The cause that was found for {each['incident']}{when}, which is now part of this incident:**"
        elif each.get("fate") == "earlier_opening":
            yield f"**The cause of an earlier time that the alert fired, as found{when.removeprefix(',') or ' then'}:**"
        else:
            yield f"**Thought earlier{when}, and since revised:**"
        yield paragraphs(each["cause"])
        yield from evidence([item for item in each["evidence"] if item["text"] != each["cause"]])


def evidence(items: list[Json]) -> Iterator[str]:
    for each in items:
        first, *more = paragraphs(each["text"]).split("\n")
        source = f"({', '.join(each['calls']) or 'no call shows this'})"
        if more:
            yield _bullet("\n".join([first, *more, "", source]))
        else:
            yield f"- {first} {source}"
        if each["quotes"]:
            yield _indented(block(visible("\n".join(each["quotes"]))))


def other_findings(report: Json) -> Iterator[str]:
    found = report["other_findings"]
    if found:
        yield "The automatic checks also found these. They are not offered as evidence for the cause."
    given = {each["text"] for each in report["next_steps"]}
    for each in found[:_OTHER_FINDINGS]:
        yield from evidence([each | {"quotes": []}])
        for advice in report["advice"]:
            if advice["text"] not in given and each["text"].startswith(f"{advice['object']}: "):
                given.add(advice["text"])
                yield f"  - {prose(advice['text'])}"
    if found[_OTHER_FINDINGS:]:
        yield f"{len(found) - _OTHER_FINDINGS:,} more are in the investigation's thread."


def changes(done: list[Json]) -> Iterator[str]:
    yield "\n".join(_listed(each) for each in done if each["changed"]) or "Nothing was changed."
    if others := [each for each in done if not each["changed"]]:
        yield "These were asked for, and changed nothing:"
        yield "\n".join(map(_listed, others))


def _listed(write: Json) -> str:
    steps = change_text.steps(write) if write["sent"] and write.get("steps", [])[1:] else []
    when = f"Sent at {utc(write['sent'])}" if write["sent"] else f"Asked for at {utc(write['asked'])}"
    line = f"{write['summary']}: {write['state']}. {when}. {change_text.fate(write)} ({write['id']})"
    return "\n".join([f"- {literal(line)}", *(f"  - {literal(step)}" for step in steps)])


def check(report: Json) -> Iterator[str]:
    """The model's own words are added where they say more than the verdict does."""
    result, call = report["check"]["result"], report["check"]["call"]
    if any(each["changed"] and not each.get("undoes") for each in report["done"]):
        undone = " That was before the undo." if call and report.get("check_is_of_undone") else ""
        yield f"{_CHECKS[result]}{f' ({call})' if call else ''}.{undone}"
    if re.sub(rf"(?i)c-[0-9a-f]{{12}}|\b(?:{result}|none)\b|\W", "", report["check_text"]):
        yield "In the investigation's own words:"
        yield _quoted(paragraphs(report["check_text"]))


def next_steps(steps: list[Json]) -> str:
    return "\n".join(_bullet(paragraphs(e["text"]) if e["source"] == "model" else _own_step(e)) for e in steps)


def _own_step(step: Json) -> str:
    if step["source"] == "finding":
        return prose(step["text"])
    return literal(step["text"] + (f" (approval {step['approval']})" if step["approval"] else ""))


def notes(report: Json) -> Iterator[str]:
    """Yield whatever else the model wrote."""
    answering = None
    for each in report["sections"]:
        if each["asked_by"] and answering != (each["asked_by"], each["time"]):
            when = f", at {utc(each['time'])}" if each["time"] else ""
            yield f"### In answer to {literal(each['asked_by'])}{when}"
        elif answering and not each["asked_by"] and not each["title"]:
            yield "### From the investigation"
        answering = (each["asked_by"], each["time"]) if each["asked_by"] else None
        if each["title"]:
            yield f"{'####' if answering else '###'} {prose(each['title'])}"
        yield paragraphs(each["text"])


def recalled(report: Json) -> str:
    return "\n".join(f"- {literal(e['title'])} ({e['id']}, from {literal(e['source'])})" for e in report["recalled"])


def cited_calls(report: Json, calls: list[Json]) -> Iterator[str]:
    """Yield the commands of the calls that a report refers to. For an unfinished call, add what the ledger has."""
    earlier = [item for each in report["earlier_causes"] for item in each["evidence"]]
    items = [*report["evidence"], *report["ruled_out"], *report["other_findings"][:_OTHER_FINDINGS], *earlier]
    cited = {id for each in items for id in each["calls"]}
    cited |= {each["call"] for each in (report["check"], *report["done"])}
    written = " ".join([report["check_text"], *(each["text"] for each in report["sections"])])
    for call in calls:
        if call["id"] in cited or call["id"] in written or call.get("changes"):
            cut = f", its first {_LONGEST_COMMAND:,} characters" if call["command"][_LONGEST_COMMAND:] else ""
            yield f"{call['id']}, {_ending(call)}{cut}:"
            yield block(call["command"][:_LONGEST_COMMAND])
            if call["exit_code"] is None:
                yield from (_state_now(each) for each in report["done"] if each["id"] in call.get("changes", ()))


def _ending(call: Json) -> str:
    if call["exit_code"] is not None:
        return f"exit status {call['exit_code']}"
    return _UNFINISHED.get(call.get("state", ""), "no result")  # An agent of an earlier release gives no state.


def _state_now(write: Json) -> str:
    return literal(f"Its change {write['id']} is now {write['state']}. {change_text.fate(write)}")


def _bullet(markdown: str) -> str:
    return f"- {_indented(markdown)[2:]}"


def _indented(markdown: str) -> str:
    return re.sub(r"(?m)^(?=.)", "  ", markdown)


def _quoted(markdown: str) -> str:
    return "\n".join(f"> {line}".rstrip() for line in markdown.split("\n"))
