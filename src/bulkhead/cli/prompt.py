"""Shows an approval as the proxy's ledger has it, and takes a person's decision."""

import base64
import json
import os
import select
import sys
import termios
from contextlib import suppress
from typing import NoReturn
from urllib.parse import parse_qsl, urlsplit

from rich.console import Group
from rich.panel import Panel
from rich.table import Table

from bulkhead.cli.session import Session
from bulkhead.cli.terminal import err, local_time, say, text
from bulkhead.wire.errors import BulkheadError
from bulkhead.wire.text import one_line
from bulkhead.wire.words import Json

_PROMPT_LINES = 60


def panel(approval: Json, most_lines: int | None = None) -> Panel:
    request = [text((f"{approval['method']} {approval['url']}", "bold"))]
    if "%" in (query := urlsplit(approval["url"]).query) or "+" in query:
        pairs = parse_qsl(query, keep_blank_values=True)
        request += (text((f"  {name} = {json.dumps(value, ensure_ascii=False)}", "cyan")) for name, value in pairs)
    request += (text((f"{name}: {value}", "dim")) for name, value in approval["headers"])
    if approval["body_bytes"]:
        lines = _body(approval).split("\n")
        request.append(text("\n", "\n".join(lines[:most_lines])))
        if most_lines and len(lines) > most_lines:
            more = (
                f"… and {len(lines) - most_lines} more lines. See them first: bulkhead approvals show {approval['id']}"
            )
            request.append(text((more, "bold yellow")))

    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="dim", no_wrap=True)
    facts.add_column(overflow="fold")
    thread = f", in thread {approval['thread']}" if approval["thread"] else ""
    rows = {
        "Connector": approval["connector"],
        "Asked by": approval["person"] + thread,
        "Command": one_line(approval["command"], 400),
        "Held as": approval["reason"],
        "Expires": local_time(approval["expires"]) if approval["state"] in ("pending", "approved") else None,
        "Decided by": approval["decided_by"],
        "Outcome": approval["outcome"],
    }
    for name, value in rows.items():
        if value:
            facts.add_row(name, text(value))
    title = text((f"Approval {approval['id']}: {approval['state']}", "bold"))
    colour = "yellow" if approval["state"] == "pending" else "dim"
    return Panel(Group(*request, "", facts), title=title, title_align="left", border_style=colour)


def _body(approval: Json) -> str:
    if approval["body_base64"] is None:
        return f"(a body of {approval['body_bytes']:,} bytes, erased when the approval ended)"
    body = base64.b64decode(approval["body_base64"])
    shown = body.decode(errors="backslashreplace")
    if len(body) < approval["body_bytes"]:
        return f"(ONLY THE FIRST {len(body):,} OF {approval['body_bytes']:,} BYTES CAN BE SHOWN)\n{shown}"
    # JSON is laid out only where that hides nothing, as a repeated key or a rounded number would.
    with suppress(ValueError, RecursionError):
        parsed = json.loads(shown, object_pairs_hook=_without_repeats, parse_float=_exact)
        return json.dumps(parsed, indent=2, ensure_ascii=False)
    return shown


def _without_repeats(pairs: list[tuple[str, object]]) -> Json:
    return dict(pairs) if len(dict(pairs)) == len(pairs) else _inexact()


def _exact(number: str) -> float:
    return float(number) if repr(float(number)) == number else _inexact()


def _inexact() -> NoReturn:
    raise ValueError


class Approver:
    """Prompts where there is a terminal. Otherwise it says how to decide from elsewhere."""

    def __init__(self, session: Session, keyboard: int | None = None) -> None:
        self._session = session
        self._keyboard = _keyboard() if keyboard is None else keyboard
        self._seen: set[str] = set()

    def attend(self, id: str) -> None:
        approval = self._session.get("/approvals/{}", id)
        if id in self._seen or approval["state"] != "pending":
            return
        self._seen.add(id)
        err.print(panel(approval, _PROMPT_LINES))
        if self._keyboard is None:
            say(f"Waiting for a decision: {self._session.command} approvals approve {id}   (or deny)")
            return
        if (answer := self.answer(id)) is None:
            return
        word, _, reason = answer.strip().partition(" ")
        try:
            if answer.strip().lower() in ("y", "yes"):
                self._session.post("/approvals/{}/approve", id, digest=approval["digest"])
            else:
                reason = reason if word.lower().rstrip(",:.") in ("n", "no") else answer
                self._session.post("/approvals/{}/deny", id, reason=reason.strip()[:1000] or None)
        except BulkheadError as error:
            say((str(error), "yellow"))

    def answer(self, id: str) -> str | None:
        """What the person typed, or None if the approval was settled elsewhere meanwhile."""
        assert self._keyboard is not None
        if os.isatty(self._keyboard):
            termios.tcflush(self._keyboard, termios.TCIFLUSH)  # What was typed before the request was shown is no yes.
        err.print(text(("Send this request?", "bold"), " [y/N, or a reason to say no] "), end="")
        while not select.select([self._keyboard], [], [], 0.5)[0]:
            if self._session.get("/approvals/{}", id)["state"] != "pending":
                say()
                return None
        typed = os.read(self._keyboard, 4096).decode(errors="replace")
        if not os.isatty(self._keyboard) or not typed.endswith("\n"):
            say()
        return typed.partition("\n")[0]


def _keyboard() -> int | None:
    if not sys.stderr.isatty():
        return None
    with suppress(OSError):
        return 0 if os.isatty(0) else os.open("/dev/tty", os.O_RDONLY)
    return None
