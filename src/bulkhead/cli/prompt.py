"""Shows an approval as the proxy's ledger has it, and takes a person's decision."""

import base64
import json
import os
import select
import sys
import termios
from contextlib import suppress
from urllib.parse import parse_qsl, urlsplit

from rich.console import Group
from rich.panel import Panel
from rich.table import Table

from bulkhead.cli import own_credential
from bulkhead.cli.session import Session
from bulkhead.cli.terminal import err, local_time, say, text
from bulkhead.wire.errors import BulkheadError
from bulkhead.wire.text import one_line, strict_json
from bulkhead.wire.words import Json

_PROMPT_LINES = 60
ON_BEHALF = "on-behalf-of"


def panel(approval: Json, most_lines: int | None = None) -> Panel:
    request = [text((approval["summary"], "bold"))]
    for change in (changes := approval["changes"] or [])[:most_lines]:
        old, new = (one_line(json.dumps(change[key], ensure_ascii=False), 300) for key in ("old", "new"))
        values: tuple[str | tuple[str, str], ...]
        values = (" removed, was ", (old, "red")) if change["new"] is None else (" ", (new, "green"))
        values = values if None in (change["old"], change["new"]) else (" ", (old, "red"), " → ", (new, "green"))
        request.append(text(f"  {one_line(change['field'])}:", *values))
    if most_lines and len(changes) > most_lines:
        request.append(text((f"  … and {len(changes) - most_lines} more changes", "bold yellow")))
    request += (text(""), text((f"{approval['method']} {approval['url']}", "cyan")))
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
        "Sent as": "the approver, with their own credential, once" if approval["kind"] == ON_BEHALF else "the agent",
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
    if approval["body_decoded"]:
        return f"(protobuf, decoded)\n{approval['body_decoded']}"
    body = base64.b64decode(approval["body_base64"])
    shown = body.decode(errors="backslashreplace")
    if len(body) < approval["body_bytes"]:
        return f"(ONLY THE FIRST {len(body):,} OF {approval['body_bytes']:,} BYTES CAN BE SHOWN)\n{shown}"
    with suppress(ValueError, RecursionError):
        return json.dumps(strict_json(shown), indent=2, ensure_ascii=False)
    return shown


def how_to_approve(session: Session, approval: Json) -> str:
    own = " --credential-file FILE" if approval["kind"] == ON_BEHALF else ""
    return f"{session.command} approvals approve {approval['id']}{own}"


class Approver:
    """Prompts where there is a terminal. Otherwise it says how to decide from elsewhere."""

    def __init__(self, session: Session, keyboard: int | None = None) -> None:
        self._session = session
        self._keyboard = find_keyboard() if keyboard is None else keyboard
        self._seen: set[str] = set()

    def attend(self, id: str) -> None:
        approval = self._session.get("/approvals/{}", id)
        if id in self._seen or approval["state"] != "pending":
            return
        self._seen.add(id)
        err.print(panel(approval, _PROMPT_LINES))
        if self._keyboard is None:
            say(f"Waiting for a decision: {how_to_approve(self._session, approval)}   (or deny)")
            return
        while (answer := self.answer(id)) is not None and not self._decide(approval, answer):
            pass

    def _decide(self, approval: Json, answer: str) -> bool:
        """False if it is worth asking again, as after a credential that could not be used."""
        assert self._keyboard is not None
        id, personal = approval["id"], approval["kind"] == ON_BEHALF and os.isatty(self._keyboard)
        word, _, reason = answer.strip().partition(" ")
        try:
            if answer.strip().lower() in ("y", "yes"):
                own = own_credential.by_prompt(self._session, approval, self._keyboard) if personal else None
                self._session.post("/approvals/{}/approve", id, digest=approval["digest"], credential=own)
            else:
                reason = reason if word.lower().rstrip(",:.") in ("n", "no") else answer
                self._session.post("/approvals/{}/deny", id, reason=reason.strip()[:1000] or None)
        except BulkheadError as error:
            say((str(error), "yellow"))
            return not personal or error.code != "invalid"
        return True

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


def find_keyboard() -> int | None:
    if not sys.stderr.isatty():
        return None
    with suppress(OSError):
        return 0 if os.isatty(0) else os.open("/dev/tty", os.O_RDONLY)
    return None
