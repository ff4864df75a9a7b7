"""Asks the person at the terminal to approve or deny a request, or a whole change."""

import os
import re

from bulkhead.cli.shared import approval_view, own_credential
from bulkhead.cli.shared.client import Client, Unanswered
from bulkhead.cli.shared.keyboard import discard_typed, find_keyboard, has_typed
from bulkhead.cli.shared.terminal import err, say, text
from bulkhead.common.errors import BulkheadError
from bulkhead.common.types import ON_BEHALF, Json

_PROMPT_LINES = 60
# It begins like a yes and goes on, so it may be meant either way.
_UNCLEAR = re.compile(r"yes.|y\W", re.IGNORECASE)


def how_to_approve(session: Client, approval: Json) -> str:
    own = " --credential-file FILE" if approval["kind"] == ON_BEHALF else ""
    who = "" if session.may_decide else "ask an admin to run "
    return f"{who}{session.command} approvals approve {approval['id']}{own}"


def question(approval: Json) -> str:
    count = len(approval["steps"])
    return f"Send these {count} steps?" if count > 1 else "Send this request?"


class Approver:
    """Prompts for decisions if there is a terminal. Otherwise it prints how to decide from elsewhere."""

    def __init__(self, session: Client, keyboard: int | None = None) -> None:
        self._session = session
        self._keyboard = find_keyboard() if keyboard is None and session.may_decide else keyboard
        self.seen: set[str] = set()

    @property
    def can_prompt(self) -> bool:
        return self._keyboard is not None

    def attend(self, id: str) -> None:
        """Show a pending approval and ask for a decision, unless it has been shown already."""
        approval = self._session.get("/approvals/{}", id)
        if id in self.seen or approval["state"] != "pending":
            return
        self.seen.add(id)
        approval_view.show(approval, err, self._session.command, _PROMPT_LINES)
        if self._keyboard is None:
            say(f"Waiting for a decision: {how_to_approve(self._session, approval)}   (or deny)")
            return
        while True:
            answer = self.answer(approval)
            if answer and answer.strip() == "?":
                approval_view.show(approval, err, self._session.command, full=True)
            elif answer and _UNCLEAR.match(answer.strip()):
                say(("Nothing was decided. Type y alone to approve, or no and then your reason.", "yellow"))
            elif answer is None or self._decide(approval, answer):
                return

    def _decide(self, approval: Json, answer: str) -> bool:
        """Send the person's decision. Return False to ask again, as when their credential could not be used."""
        assert self._keyboard is not None
        id = approval["id"]
        needs_credential = approval["kind"] == ON_BEHALF and os.isatty(self._keyboard)
        word, _, reason = answer.strip().partition(" ")
        try:
            if answer.strip().lower() in ("y", "yes"):
                own = own_credential.by_prompt(self._session, approval, self._keyboard) if needs_credential else None
                self._session.post("/approvals/{}/approve", id, digest=approval["digest"], credential=own)
            else:
                reason = reason if word.lower().rstrip(",:.") in ("n", "no") else answer
                self._session.post("/approvals/{}/deny", id, reason=reason.strip()[:1000] or None)
        except Unanswered:
            if self._session.get("/approvals/{}/progress", id)["state"] != "pending":
                return True
            say((f"{self._session.lost}, and the approval is still pending.", "yellow"))
            return False
        except BulkheadError as error:
            say((str(error), "yellow"))
            return not needs_credential or error.code != "invalid"
        return True

    def answer(self, approval: Json) -> str | None:
        """Return what the person typed, or None if the approval was decided elsewhere in the meantime."""
        assert self._keyboard is not None
        if os.isatty(self._keyboard):
            # Discard what was typed before the request was shown, so that it cannot count as a yes.
            discard_typed(self._keyboard)
        err.print(text((question(approval), "bold"), " [y/N, ? to see all of it, or a reason to say no] "), end="")
        while not has_typed(self._keyboard, 0.5):
            if self._session.get("/approvals/{}/progress", approval["id"])["state"] != "pending":
                say()
                return None
        typed = os.read(self._keyboard, 4096).decode(errors="replace")
        if not os.isatty(self._keyboard) or not typed.endswith("\n"):
            say()
        return typed.partition("\n")[0]
