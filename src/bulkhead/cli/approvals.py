"""`bulkhead approvals`."""

from pathlib import Path
from typing import Annotated, get_args

from typer import Context, Exit, Option, Typer

from bulkhead.cli.shared import approval_follow, approval_view, own_credential, turn
from bulkhead.cli.shared.approval_prompt import Approver, how_to_approve
from bulkhead.cli.shared.client import Client
from bulkhead.cli.shared.keyboard import find_keyboard
from bulkhead.cli.shared.options import AsJson, Id, open_session
from bulkhead.cli.shared.terminal import INTERRUPTED, err, local_time, out, print_json, print_table, say
from bulkhead.common.errors import BulkheadError
from bulkhead.common.text import approval_text
from bulkhead.common.text.safe import one_line
from bulkhead.common.types import ON_BEHALF, PLAN, TAKEN, ApprovalState, Json

app = Typer(name="approvals", no_args_is_help=True)


@app.command("list")
def list_approvals(
    context: Context,
    as_json: AsJson = False,
    state: Annotated[str | None, Option(metavar="STATE", help="List those in this state, such as done.")] = None,
    every: Annotated[bool, Option("--all", help="List those in any state.")] = False,
    limit: Annotated[int, Option(min=1, max=1000, help="How many of the latest.")] = 200,
) -> None:
    """List the pending approvals, or others."""
    if state and every:
        raise BulkheadError("Give one of --state and --all.")
    wanted = "all" if every else (state or "pending").lower()
    if wanted not in (*get_args(ApprovalState), "all"):
        raise BulkheadError(f"--state takes one of {', '.join(get_args(ApprovalState))}.")
    session = open_session(context)
    found = session.get("/approvals", state=wanted, limit=limit)
    if as_json:
        print_json(found)
    elif not found:
        nothing = {"pending": "Nothing is waiting for approval.", "all": "There are no approvals."}
        print(nothing.get(wanted, f"No approval is {wanted}."))
    elif wanted == "pending":
        rows = [(a["id"], a["person"], local_time(a["expires"]), a["kind"], _headline(a)) for a in found]
        print_table(("ID", "ASKED BY", "EXPIRES", "KIND", "REQUEST"), rows)
    else:
        rows = [(a["id"], local_time(a["created"]), a["state"], _undo_column(a), _headline(a)) for a in found]
        print_table(("ID", "ASKED", "STATE", "UNDO", "REQUEST"), rows)
    if wanted == "pending" and not as_json:
        for name, words in (("sending", "is running"), ("approved", "has a yes that is not used yet")):
            for each in session.get("/approvals", state=name, limit=limit):
                say(f"Approval {each['id']} {words}: {each['summary']}", console=out)
    if len(found) == limit:
        say((f"These are the latest {limit}, and there may be more. --limit takes up to 1000.", "dim"))


def _headline(approval: Json) -> str:
    return f"{'[danger] ' if approval['dangers'] else ''}{approval['summary']}"


def _undo_column(approval: Json) -> str:
    if approval_text.can_be_undone(approval):
        return "possible"
    return str(approval["undo_state"] or "")


@app.command("show")
def show_approval(
    context: Context,
    id: Id,
    as_json: AsJson = False,
    step: Annotated[int | None, Option(metavar="N", help="Show all of this step, with its exact request.")] = None,
    full: Annotated[bool, Option("--full", help="Show all of every step.")] = False,
) -> None:
    """Show its dangers, its steps and what became of them."""
    session = open_session(context)
    approval = session.get("/approvals/{}", id)
    chosen = next((each for each in approval["steps"] if each["number"] == step), None)
    if step is not None and chosen is None:
        raise BulkheadError(f"Approval {id} has no step {step}.")
    if as_json:
        print_json(chosen or approval)
    elif chosen:
        approval_view.show_step(approval, chosen, out)
    else:
        approval_view.show(approval, out, session.command, full=full)


@app.command()
def approve(
    context: Context,
    id: Id,
    credential_file: Annotated[Path | None, Option(metavar="FILE", help="Send it with your own token.")] = None,
    kubeconfig: Annotated[Path | None, Option(metavar="FILE", help="Send it with your own kubeconfig.")] = None,
    kube_context: Annotated[str | None, Option("--context", help="Its context.")] = None,
    sign_in: Annotated[bool, Option("--sign-in", help="Sign in by OAuth, and send it as yourself.")] = False,
) -> None:
    """Permit its steps, once each."""
    session = open_session(context)
    approval = session.get("/approvals/{}", id)
    sources = (credential_file, kubeconfig or kube_context, sign_in)
    if len([source for source in sources if source]) > 1:
        raise BulkheadError("Give one of --credential-file, --kubeconfig and --sign-in.")
    if approval["state"] != "pending":
        what = one_line(approval_text.what_happened(approval), 4000)
        raise BulkheadError(f"Approval {id} is {approval['state']}, and no longer pending. {what}", "conflict")
    credential = None
    if credential_file:
        credential = own_credential.from_file(credential_file)
    elif kubeconfig or kube_context:
        credential = own_credential.from_kubeconfig(kubeconfig, kube_context, approval)
    elif sign_in:
        credential = own_credential.by_sign_in(session, approval)
    elif approval["kind"] == ON_BEHALF:
        keyboard = find_keyboard()
        if keyboard is not None:
            approval_view.show(approval, err, session.command)
            credential = own_credential.by_prompt(session, approval, keyboard)

    # A thread that this yes wakes would stop with the temporary cell, so it is followed to its end.
    wakes = approval["thread"] and session.started and not approval["undoes"]
    thread = session.get("/threads/{}", approval["thread"]) if wakes else None
    approval = session.post("/approvals/{}/approve", id, digest=approval["digest"], credential=credential)
    say(f"Approved {id}: {approval['summary']}", console=out)
    if approval["held"] or approval["undoes"]:
        _follow(session, approval)
    elif thread:
        end = turn.follow(session, thread["id"], thread["events"], Approver(session))
        turn.show_end(thread["id"], end, command=session.command)
        if session.get("/approvals/{}/progress", id)["state"] == "approved":
            take_back = f"To take the yes back: {session.command} approvals deny {id}"
            say((f"Nothing was sent under {id}, since it was not asked for again. {take_back}", "yellow"), console=out)
    else:
        say(f"Its call had ended, so nothing has been sent yet. {_how_to_use(approval)}", console=out)


def _how_to_use(approval: Json) -> str:
    """Say what will use a yes that came late."""
    if approval["thread"]:
        return f"Thread {approval['thread']} is told to send it again."
    if approval["kind"] == PLAN:
        return "Run the same command again with --plan, and these steps go through once."
    return "Run the same command again, and this request goes through once."


def _follow(session: Client, approval: Json) -> Json:
    try:
        return approval_follow.follow(session, approval)
    except KeyboardInterrupt:
        id = approval["part_of"] or approval["id"]
        if session.started:
            say(f"\nThe cell stops with this command. `{session.command} approvals show {id}` says what was sent.")
        else:
            say(f"\nThe yes stands. To stop what has not been sent: {session.command} approvals deny {id}")
        raise Exit(INTERRUPTED) from None


@app.command()
def deny(
    context: Context, id: Id, reason: Annotated[str | None, Option(help="The model is told this.")] = None
) -> None:
    """Refuse it, take back a yes, or stop a change that is running."""
    approval = open_session(context).post("/approvals/{}/deny", id, reason=reason)
    did = {"denied": "Denied", "cancelled": "Took back the yes for"}.get(approval["state"], "Stopped")
    say(f"{did} {id}. {approval['result']}", console=out)


@app.command()
def undo(context: Context, id: Id, as_json: AsJson = False) -> None:
    """Raise the reverse change. Nothing is sent until that is approved."""
    session = open_session(context)
    raised, approver = session.post("/approvals/{}/undo", id), Approver(session)
    if as_json:
        if raised["state"] != "pending":  # It had its yes already, so it is running.
            raised = approval_follow.follow(session, raised, err)
        print_json(session.get("/approvals/{}", raised["id"]))
        return
    if approver.can_prompt:
        approver.attend(raised["id"])
        raised = session.get("/approvals/{}/progress", raised["id"])
    else:
        approval_view.show(session.get("/approvals/{}", raised["id"]), out, session.command)
    if raised["state"] == "pending":
        say(f"Nothing has been sent. To approve the undo: {how_to_approve(session, raised)}", console=out)
    elif _follow(session, raised)["state"] not in TAKEN:
        raise Exit(1)
