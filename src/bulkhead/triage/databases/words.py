"""Puts sessions, statements and amounts into words."""

import re
from collections import Counter
from collections.abc import Iterable

from bulkhead.common.text.figures import roughly
from bulkhead.triage.databases.model import Session, State
from bulkhead.triage.finding import plain

_LEADING_COMMENTS = re.compile(r"\A(?:\s|/\*(?:(?!/\*).)*?\*/|--[^\n]*\n)*", re.S)
_LITERAL_OR_COMMENT = {
    "postgres": re.compile(r"(?:\b[EeBbXxNn]|\b[Uu]&)?'|\$(?!\d)|/\*|--"),
    "mysql": re.compile(r"(?:\b[BbXxNn])?['\"]|/\*|--|#"),
}
_NUMBER = re.compile(r"(?<![\w$])\d[\w.]*")
_LONGEST = 120


def outline(kind: str, statement: str | None) -> str:
    """Return the start of a statement, with no number and up to its first string.

    Where a string ends depends on its session's settings, so nothing after the start of one is safe to show.
    """
    text = _LEADING_COMMENTS.sub("", statement or "", count=1)
    start, *rest = _LITERAL_OR_COMMENT[kind].split(text, maxsplit=1)
    start = " ".join(_NUMBER.sub("?", start).split())
    return f"{start[:_LONGEST]} …".lstrip() if rest or start[_LONGEST:] else start


def duration(seconds: float) -> str:
    """Statements often take less than a second, so that is given in milliseconds."""
    if seconds < 1:
        return f"{seconds * 1000:.{1 if seconds < 0.01 else 0}f} ms"
    return roughly(seconds)


def size(count: float) -> str:
    for unit, each in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= each:
            return f"{count / each:,.1f} {unit}"
    return f"{count:.0f} bytes"


def client(session: Session) -> str:
    parts = (
        session.duty or session.application[:64],
        session.user and f"user {session.user}",
        session.address and f"from {session.address}",
    )
    return plain(", ".join(filter(None, parts))) or "an unknown client"


def named(session: Session) -> str:
    if session.state is State.PREPARED:
        return f"the prepared transaction {plain(session.application)}".rstrip()
    return f"session {session.id} ({client(session)})"


def doing(session: Session) -> str:
    if session.waits_for:
        return f"has waited {duration(session.waited)} for {session.waits_for}"
    if session.state is State.UNKNOWN:
        return f"is {session.state.value}"
    return f"has been {session.state.value} for {duration(session.seconds)}"


def told(session: Session) -> str:
    """Return a line of evidence about a session."""
    line = f"{named(session)} {doing(session)}"
    if session.transaction_seconds and session.transaction_seconds >= session.seconds + 1:
        line += f", and its transaction began {duration(session.transaction_seconds)} ago"
    if session.statement:
        line += f"{':' if session.state is State.ACTIVE else '; its last statement:'} {session.statement}"
    return line


def holders(sessions: Iterable[Session]) -> list[tuple[str, int]]:
    """Count sessions by their application and user, or by their address if they have neither. The most come first."""
    names = (
        ", ".join(filter(None, (each.application[:64], each.user and f"user {each.user}"))) or each.address
        for each in sessions
    )
    return Counter(plain(name) or "an unknown client" for name in names).most_common()
