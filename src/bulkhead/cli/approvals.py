"""`bulkhead approvals`."""

import time

from bulkhead.cli import ask
from bulkhead.cli.prompt import Approver, panel
from bulkhead.cli.session import Session
from bulkhead.cli.terminal import local_time, out, print_json, print_table, say

_OUTCOME_SECONDS = 5


def listing(session: Session, as_json: bool) -> None:
    pending = session.get("/approvals")
    if as_json:
        print_json(pending)
    elif not pending:
        print("Nothing is waiting for approval.")
    else:
        rows = [(a["id"], a["person"], local_time(a["expires"]), f"{a['method']} {a['url'][:300]}") for a in pending]
        print_table(("ID", "ASKED BY", "EXPIRES", "REQUEST"), rows)


def show(session: Session, id: str, as_json: bool) -> None:
    approval = session.get("/approvals/{}", id)
    if as_json:
        print_json(approval)
    else:
        out.print(panel(approval))


def approve(session: Session, id: str) -> None:
    approval = session.get("/approvals/{}", id)
    # A thread that this yes wakes would stop with the temporary cell, so it is followed to its end.
    thread = session.get("/threads/{}", approval["thread"]) if approval["thread"] and session.started else None
    approval = session.post("/approvals/{}/approve", id, digest=approval["digest"])
    say(f"Approved {id}: {approval['method']} {approval['url']}", console=out)
    if approval["held"]:
        deadline = time.monotonic() + _OUTCOME_SECONDS
        while approval["state"] in ("approved", "sending") and time.monotonic() < deadline:
            time.sleep(0.02)
            approval = session.get("/approvals/{}", id)
        say(approval["outcome"] or f"No reply yet. `bulkhead approvals show {id}` will have the outcome.", console=out)
    elif thread:
        ask.conclude(thread["id"], ask.follow(session, thread["id"], thread["events"], Approver(session)))
    elif approval["thread"]:
        say(f"Its call had ended, so thread {approval['thread']} is told to send it again.", console=out)
    else:
        say("Its call had ended. Run the same command again, and this request goes through once.", console=out)
