"""An approval's steps as text for a person: what each would do, which are alike, and what to know before a yes."""

import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from urllib.parse import parse_qsl, urlsplit

from bulkhead.common.text import approval_text, diff_text
from bulkhead.common.text.diff_text import Diff, Line
from bulkhead.common.text.figures import counted as counted
from bulkhead.common.text.json_text import strict_json
from bulkhead.common.types import ON_BEHALF, Json

# Fewer like steps than this are shown one by one.
_FOLDED = 4
# A limit on lines counts a long line once for each of these characters.
_LINE = 200
_STATES = {"done": "applied", "skipped": "not sent", "unknown": "outcome unknown"}


@dataclass
class Run:
    """Neighbouring steps that differ only in one word of their sentence, such as a pod's name."""

    steps: list[Json] = field(default_factory=list)
    # Which word that is, or None if their sentences are the same.
    place: int | None = None

    @property
    def sentence(self) -> str:
        words = self.steps[0]["summary"].split(" ")
        return " ".join("…" if number == self.place else word for number, word in enumerate(words))

    def name(self, step: Json) -> str:
        return f"step {step['number']}" if self.place is None else str(step["summary"].split(" ")[self.place])


def runs(steps: list[Json]) -> list[Run]:
    """Split steps into runs that can be folded. A step that has a danger, or too few like it, is a run by itself."""
    found: list[Run] = []
    for step in steps:
        if not found or not _join(found[-1], step):
            found.append(Run([step]))
    return [part for run in found for part in ([run] if len(run.steps) >= _FOLDED else [Run([s]) for s in run.steps])]


def _join(run: Run, step: Json) -> bool:
    """Add a step to a run if the run's first step and the step's own name say all that it does."""
    first = run.steps[0]
    same = ("connector", "method", "headers", "no_undo", "checked")
    if first["dangers"] or step["dangers"] or any(first[name] != step[name] for name in same):
        return False
    ours, theirs = first["summary"].split(" "), step["summary"].split(" ")
    if len(ours) != len(theirs):
        return False
    places = {number for number, word in enumerate(ours) if word != theirs[number]}
    if run.place is not None:
        places.add(run.place)
    if len(places) > 1:
        return False
    place, wanted, given = min(places, default=None), _substance(first), _substance(step)
    if place is not None and given != wanted:
        our_name, their_name = (words[place].rpartition("/")[2] for words in (ours, theirs))
        given = given.replace(their_name, our_name) if their_name else given
    if given != wanted:
        return False
    run.steps.append(step)
    run.place = place
    return True


def _substance(step: Json) -> str:
    content = step.get("changes") or (step.get("body_base64") and approval_text.body(step))
    return json.dumps([urlsplit(step["url"]).query, content], ensure_ascii=False)


def diffs(step: Json, max_lines: int | None = None, *, or_body: bool = False) -> tuple[list[Diff], str | None]:
    """Return a step's diff, and what the limit left out of it. With `or_body`, its body stands in for none."""
    changes = step.get("changes") or []
    found: Iterable[Diff] = map(diff_text.of, changes)
    count = len(changes)
    if or_body and not changes:
        found = _what_it_sends(step)
        count = len(found)
    if max_lines is None:
        return list(found), None
    shown, room = [], max_lines
    for number, diff in enumerate(found, 1):
        lines = []
        room -= 1 + len(diff.field) // _LINE
        for line in diff.lines:
            room -= 1 + len(line.text) // _LINE
            if room < 0:
                break
            lines.append(line)
        shown.append(diff._replace(lines=[*lines, Line("gap", "…")] if len(lines) < len(diff.lines) else lines))
        if room <= 0:
            left = {"more line": len(diff.lines) - len(lines), "more field": count - number}
            return shown, " and ".join(counted(many, what) for what, many in left.items() if many) or None
    return shown, None


def _what_it_sends(step: Json) -> list[Diff]:
    pairs = parse_qsl(urlsplit(step["url"]).query, keep_blank_values=True)
    lines = [Line("same", " = ".join(json.dumps(each, ensure_ascii=False) for each in pair)) for pair in pairs]
    found = [Diff("parameters", lines=lines)] if lines else []
    # An eviction's body only names the pod again, unless it has options. The exact request still shows it.
    is_plain_eviction = step["url"].endswith("/eviction") and _names_only_its_pod(step)
    if step["body_bytes"] and step.get("body_base64") is not None and not is_plain_eviction:
        found.append(Diff("body", lines=[Line("same", text) for text in _body_lines(step)]))
    return found


def _names_only_its_pod(step: Json) -> bool:
    with suppress(ValueError, RecursionError, AttributeError):
        body = strict_json(step.get("body_decoded") or approval_text.body(step))
        return not any(value for name, value in body.items() if name not in ("apiVersion", "kind", "metadata"))
    return False


def _body_lines(step: Json) -> list[str]:
    """Write a JSON body, such as an object to create, as an indented block. Any other is left as it is."""
    text = approval_text.body(step)
    with suppress(ValueError, RecursionError):
        return diff_text.block(strict_json(step["body_decoded"] or text))
    return text.split("\n")


def dangers(approval: Json) -> list[str]:
    """Return each danger once. Among several steps, it says which have it."""
    steps = approval["steps"]
    found = _by_text((danger, step) for step in steps for danger in step["dangers"])
    return [f"{danger} ({named(having)})" if steps[1:] else danger for danger, having in found.items()]


def cannot_be_undone(approval: Json) -> list[str]:
    steps = approval["steps"]
    found = _by_text((step["no_undo"], step) for step in steps if step["no_undo"] and step["writes"])
    return [f"{_subject(having, steps).capitalize()} cannot be undone. {why}" for why, having in found.items()]


def not_checked(approval: Json) -> str | None:
    """Say which steps may be stale without Bulkhead's knowing. Whoever shows this adds the approval's age."""
    steps = approval["steps"]
    unchecked = [step for step in steps if step["writes"] and not step["checked"]]
    if not unchecked:
        return None
    verb, changes = ("are", "they change") if unchecked[1:] else ("is", "it changes")
    return (
        f"Bulkhead cannot tell whether {_subject(unchecked, steps)} {verb} stale, since it cannot read what {changes}."
    )


def state(step: Json) -> str:
    if step["state"] == "waiting" and step["sent"]:
        return "refused for now"
    if step["state"] == "done" and not step["writes"]:
        return "answered"
    return _STATES.get(step["state"]) or str(step["state"])


def needs_attention(step: Json) -> bool:
    """Whether a step is under way or went wrong, and so must be seen even if it is folded."""
    return bool(step["sent"]) and step["state"] not in ("done", "accepted")


def sent_as(approval: Json) -> str:
    if approval["part_of"]:
        return (
            f"The approver, with their own credential. It is lent for {named(approval['steps'])} of approval "
            f"{approval['part_of']} only, and is dropped when the call ends."
        )
    if approval["kind"] == ON_BEHALF:
        return "The approver, with their own credential, once"
    steps = approval["steps"]
    senders = _by_text((step["sent_as"], step) for step in steps if step["sent_as"])
    if senders.keys() - {"agent"}:
        names = {name: "the agent" if name == "agent" else f"{name}, with their own credential" for name in senders}
        return "; ".join(f"{named(sent).capitalize()}: {names[name]}" for name, sent in senders.items())
    connectors = dict.fromkeys(step["connector"] for step in steps) or [approval["connector"]]
    return f"The agent, with its credential for {', '.join(connectors)}"


def named(steps: list[Json]) -> str:
    """Name steps as in "steps 1 to 3, 7"."""
    pieces = []
    for _, pairs in groupby(enumerate(step["number"] for step in steps), lambda pair: pair[1] - pair[0]):
        numbers = [str(number) for _, number in pairs]
        pieces += [f"{numbers[0]} to {numbers[-1]}"] if numbers[2:] else numbers
    return f"{'steps' if steps[1:] else 'step'} {', '.join(pieces)}"


def _subject(some: list[Json], steps: list[Json]) -> str:
    return named(some) if steps[1:] else "this request"


def _by_text(pairs: Iterable[tuple[str, Json]]) -> dict[str, list[Json]]:
    found: defaultdict[str, list[Json]] = defaultdict(list)
    for text, step in pairs:
        if step not in found[text][-1:]:
            found[text].append(step)
    return found
