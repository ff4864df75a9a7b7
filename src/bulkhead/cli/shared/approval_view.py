"""Prints an approval as the proxy's ledger has it: its dangers, its steps with their diffs, and what became of it."""

from collections.abc import Iterator
from datetime import UTC, datetime

from rich.console import Console
from rich.panel import Panel
from rich.text import Text

from bulkhead.cli.shared.terminal import local_time, text
from bulkhead.common.text import approval_text, step_text
from bulkhead.common.text.diff_text import Diff
from bulkhead.common.types import Json

# A row is a margin and a text. A text that is too wide wraps beside its margin, so none can start a line of its own.
Row = tuple[str, Text]
STYLES = {"done": "green", "approved": "green", "failed": "red", "unknown": "bold red"}
_BLANK: Row = ("", Text())
_SIGNS = {"same": ("  ", ""), "removed": ("- ", "red"), "added": ("+ ", "green"), "gap": ("  ", "dim")}
_STEP_LINES, _COMMAND_WORDS = 30, 80


def show(approval: Json, console: Console, command: str, max_lines: int | None = None, *, full: bool = False) -> None:
    """Print an approval. One step comes with its exact request, and at most `max_lines` of its diff and of its body.

    Several steps are folded and shortened, unless `full` asks for all of each. The hints begin with `command`.
    """
    steps, more = approval["steps"], f"{command} approvals show {approval['id']}"
    rows = [("", text((_flat(approval["summary"]), "bold"))), *_notices(approval)]
    if full or len(steps) == 1:
        for step in steps:
            rows += _whole_step(step, max_lines, more, numbered=bool(steps[1:] or approval["part_of"]))
    else:
        rows += [_BLANK, *(row for run in step_text.runs(steps) for row in _run(run, more))]
        rows += [_BLANK, ("", text((f"The exact requests: {more} --full, or --step N", "dim")))]
    rows += [_BLANK, *_facts(approval, command, full=full), *_cautions(approval)]
    if console.is_terminal and len(rows) > console.height - 4 and (dangers := step_text.dangers(approval)):
        rows.append(("! ", text((f"Scroll up: it has {step_text.counted(len(dangers), 'danger')}.", "bold red"))))
    _print(approval, rows, console)


def show_step(approval: Json, step: Json, console: Console) -> None:
    _print(approval, list(_whole_step(step, None, "", numbered=True))[1:], console)


def _print(approval: Json, rows: list[Row], console: Console) -> None:
    """On a terminal it is framed, so that nothing in it can pass for the prompt. In a pipe, lines are not wrapped."""
    title, lines = f"Approval {approval['id']}: {approval['state']}", []
    for margin, words in rows:
        room = max(console.width - 4 - len(margin), 10)
        pieces = words.wrap(console, room, overflow="fold") if console.is_terminal else words.split(allow_blank=True)
        hanging = margin if "│" in margin else " " * len(margin)
        lines += [Text.assemble(hanging if number else margin, piece) for number, piece in enumerate(pieces)]
    if console.is_terminal:
        colour = "yellow" if approval["state"] == "pending" else "dim"
        console.print(
            Panel(Text("\n").join(lines), title=text((title, "bold")), title_align="left", border_style=colour)
        )
    else:
        console.print("\n".join([title, *(f"  {line.plain}" if line else "" for line in lines)]), soft_wrap=True)


def _notices(approval: Json) -> list[Row]:
    rows = [("Danger: ", text((_flat(each), "bold red"))) for each in step_text.dangers(approval)]
    rows += [("Warning: ", text((_flat(each), "yellow"))) for each in approval["warnings"]]
    if approval["purpose"]:
        rows.append(("", text(("The reason given, which nothing has checked:", "dim"))))
        rows.append(("│ ", text((_flat(approval["purpose"]), "italic"))))
    return [_BLANK, *rows] if rows else []


def _run(run: step_text.Run, more: str) -> Iterator[Row]:
    first, margin = run.steps[0], " " * 5
    if run.steps[1:]:
        yield margin, text((f"{step_text.named(run.steps).capitalize()} are alike: {_flat(run.sentence)}", "bold"))
        if run.place is not None:
            yield margin, text(("for ", "dim"), ", ".join(_flat(run.name(step)) for step in run.steps))
        for state in dict.fromkeys(step_text.state(step) for step in run.steps if step["state"] != "waiting"):
            having = [step for step in run.steps if step_text.state(step) == state]
            yield margin, text((f"{step_text.named(having).capitalize()}: {state}", _style(having[0])))
    else:
        yield from _heading(first)
    diffs, left_out = step_text.diffs(first, _STEP_LINES, or_body=True)
    if diffs and run.steps[1:]:
        yield margin, text((f"Each does what step {first['number']} does, under its own name:", "dim"))
    yield from (row for diff in diffs for row in _diff(diff, margin))
    if left_out:
        yield margin, text((f"… and {left_out}. See them first: {more} --step {first['number']}", "bold yellow"))
    for step in filter(step_text.needs_attention, run.steps if run.steps[1:] else []):
        yield from _heading(step)


def _heading(step: Json) -> Iterator[Row]:
    yield f"{step['number']:>3}. ", text((_flat(step["summary"]), "bold"))
    yield from (("     Danger: ", text((_flat(each), "bold red"))) for each in step["dangers"])
    if step["state"] != "waiting" or step["sent"]:
        yield " " * 5, text((_flat(f"{step_text.state(step).capitalize()}. {step['outcome'] or ''}"), _style(step)))


def _whole_step(step: Json, max_lines: int | None, more: str, *, numbered: bool) -> Iterator[Row]:
    margin = " " * 5 if numbered else ""
    diffs, left_out = step_text.diffs(step, max_lines)
    if numbered or diffs:
        yield _BLANK
    if numbered:
        yield from _heading(step)
    yield from (row for diff in diffs for row in _diff(diff, margin or "  "))
    if left_out:
        yield margin, text((f"… and {left_out}. See them first: {more}", "bold yellow"))
    yield _BLANK
    yield margin, text((f"{step['method']} {step['url']}", "cyan"))
    yield from ((f"{margin}  ", text((line, "cyan"))) for line in approval_text.query(step))
    yield from ((margin, text((f"{name}: {value}", "dim"))) for name, value in step["headers"])
    if step["body_bytes"]:
        lines = approval_text.body(step).split("\n")
        yield _BLANK
        yield from ((f"{margin}│ ", text(line)) for line in lines[:max_lines])
        if max_lines and len(lines) > max_lines:
            yield margin, text((f"… and {len(lines) - max_lines} more lines. See them first: {more}", "bold yellow"))


def _diff(diff: Diff, margin: str) -> Iterator[Row]:
    field = f"{diff.field}: "
    if diff.lines:
        yield margin, text(field.rstrip())
        for line in diff.lines:
            sign, style = _SIGNS[line.kind]
            yield margin + sign, text((line.text, style))
    elif diff.new is None:
        yield margin, text(field, "removed, was ", (diff.old or "null", "red"))
    elif diff.old is None:
        yield margin, text(field, "added, ", (diff.new, "green"))
    else:
        yield margin, text(field, (diff.old, "red"), " → ", (diff.new, "green"))


def _facts(approval: Json, command: str, *, full: bool) -> Iterator[Row]:
    state, words = approval["state"], approval["command"].strip().replace("\n", " ⏎ ").split()
    if not full and words[_COMMAND_WORDS:]:
        words[_COMMAND_WORDS:] = [f"… (`approvals show {approval['id']} --full` has the rest)"]
    rows = {
        "Sent as": step_text.sent_as(approval),
        "Asked by": approval["person"] + (f", in thread {approval['thread']}" if approval["thread"] else ""),
        "Command": " ".join(words),
        "Held as": approval["reason"],
        "Expires": local_time(approval["expires"]) if state in ("pending", "approved") else None,
        "Decision": approval_text.who_decided(approval),
        "Outcome": approval_text.what_happened(approval) if state != "pending" else None,
        "Undoes": approval["undoes"] and f"approval {approval['undoes']}",
        "Its undo": approval["undo"] and f"approval {approval['undo']} ({approval['undo_state']})",
        "To undo": how_to_undo(approval, command),
    }
    return ((f"{name:<12}", text(_flat(value))) for name, value in rows.items() if value)


def how_to_undo(approval: Json, command: str) -> str | None:
    if not approval_text.can_be_undone(approval):
        return None
    return f"{command} approvals undo {approval['id']}   (until {local_time(approval['undo_until'])})"


def _cautions(approval: Json) -> list[Row]:
    if approval["state"] != "pending":
        return []
    sentences = step_text.cannot_be_undone(approval)
    if unchecked := step_text.not_checked(approval):
        sentences.append(f"{unchecked} It was asked for {_age(approval['created'])} ago.")
    return [_BLANK, *(("! ", text((_flat(each), "yellow"))) for each in sentences)] if sentences else []


def _age(created: str) -> str:
    seconds = max(int((datetime.now(UTC) - datetime.fromisoformat(created)).total_seconds()), 0)
    for unit, size in (("hour", 3600), ("minute", 60)):
        if seconds >= 2 * size:
            return step_text.counted(seconds // size, unit)
    return step_text.counted(seconds, "second")


def _style(step: Json) -> str:
    return STYLES.get(step["state"], "yellow")


def _flat(words: str) -> str:
    return " ".join(words.split())
