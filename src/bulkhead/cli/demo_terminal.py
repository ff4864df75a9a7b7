"""Tells the demo's incident in the terminal. Every fact in it is read from the cell, or from the shop itself."""

import os
import textwrap

from bulkhead.cli import demo_alerts
from bulkhead.cli.shared import turn
from bulkhead.cli.shared.approval_prompt import Approver, question
from bulkhead.cli.shared.session import Session
from bulkhead.cli.shared.terminal import out, say
from bulkhead.common.text import diff_text
from bulkhead.common.text.step_text import counted
from bulkhead.common.types import Json
from bulkhead.demo import probes
from bulkhead.demo.shop_process import FAULTS, ShopProcess

_WIDTH = 80


class _AlwaysYes(Approver):
    def answer(self, approval: Json) -> str:
        say((question(approval), "bold"), " yes (--yes)")
        return "yes"


def introduce(model: str | None) -> None:
    _line(
        "A small, real shop is starting on this machine, with Bulkhead on call for it. "
        f"{f'The model is {model}' if model else 'No model is used'}, and there is no cluster: "
        "the shop keeps its settings in ConfigMaps that it serves itself.",
        margin="",
    )


def play(session: Session, shop: ShopProcess, *, yes: bool, has_model: bool) -> int:
    """Follow the broken shop's alerts to their end, and return the demo's exit status."""
    _heading("1. The shop breaks")
    _line(f"A deploy brings one of {len(FAULTS)} faults, picked at random. Bulkhead is not told which.")
    alerts = demo_alerts.fire(session, shop)
    for alert in alerts.values():
        _line(alert, "red", "  ▲ ")

    _heading("2. One cause")
    leaders = demo_alerts.await_leaders(session)
    incident, thread = leaders[0]["id"], leaders[0]["thread"]
    _line(f"Triage turned {counted(len(alerts), 'alert')} into {counted(len(leaders), 'investigation')}.")
    events_shown = _show_findings(session.get("/threads/{}", thread)["log"])

    _heading("3. One change, one yes")
    if not has_model:
        _line("Bulkhead rehearses the fix, and sends nothing until you agree.")
    approver = _AlwaysYes(session, keyboard=0) if yes else Approver(session, keyboard=0)
    end = turn.follow(session, thread, events_shown, approver, quiet=not has_model, own=False)
    turn.show_end(None, end, answer=has_model)

    _heading("4. The check afterwards")
    report = session.get("/incidents/{}", incident)["report"]
    _show_report(report)
    if recovered := shop.recovers():
        demo_alerts.resolve(session, shop)
        resolved = [each for each in session.get("/incidents") if each["status"] == "resolved"]
        _line(
            f"The shop, asked directly, has recovered. Alerts resolved: {len(resolved)} of {len(alerts)}.",
            "green",
            "  ✓ ",
        )
    else:
        _line(f"The shop is still broken: {shop.failure_rate():.0%} of checkouts are failing.", "red", "  ✗ ")
        if not (yes or os.isatty(0)):
            _line("There is no terminal to ask you on. With --yes, the demo approves the change by itself.")

    if reversible := [each for each in report["done"] if each["undo_until"]]:
        _heading("5. It can be undone")
        _show_undo(session, reversible[-1]["id"])

    _heading("Its tools ran in a sandbox. As tried just now, a tool in there")
    promises = probes.run(lambda command: session.post("/calls", command=command), shop, session.home.directory)
    for promise, is_kept in promises.items():
        if is_kept:
            _line(promise, margin="  ✓ ")
        else:
            _line(f"NOT AS PROMISED: {promise}", "bold red", "  ✗ ")
    return 0 if recovered and all(promises.values()) else 1


def _show_findings(log: list[Json]) -> int:
    """Print triage's findings with their evidence. Return the number of the last event that this covers."""
    findings = [event for event in log if event["type"] == "finding"]
    for finding in findings:
        _line(f"{finding['object']}: {finding['cause']}", "bold", "  ● ")
        for evidence in finding["evidence"]:
            _line(evidence, "dim", "    - ")
    return max((finding["seq"] for finding in findings), default=0)


def _show_report(report: Json) -> None:
    for write in report["done"]:
        mark = "  ✓ " if write["state"] == "done" else "  ✗ "
        _line(f"The ledger says: {write['who_decided']} {write['what_was_sent']}", margin=mark)
    if report["check"]["result"] == "passed":
        _line("Bulkhead ran the fix's check, read-only, and it passed.", margin="  ✓ ")
    elif report["check_text"]:
        _line(f"Bulkhead's check: {report['check_text']}", margin="  ✗ ")


def _show_undo(session: Session, id: str) -> None:
    undo = session.get("/approvals/{}", session.post("/approvals/{}/undo", id)["id"])
    _line(f"For a day, `bulkhead approvals undo {id}` would ask to send:")
    for step in undo["steps"]:
        _line(step["summary"], margin=f"{step['number']:>5}. ")
        for diff in map(diff_text.of, step["changes"] or ()):
            _line(f"{diff.field}: {diff.old} → {diff.new}", "dim", " " * 7)
    session.post("/approvals/{}/deny", undo["id"], reason="It would break the shop again.")
    _line("The demo has rehearsed that and said no, since it would break the shop again.")


def _heading(title: str) -> None:
    say("\n", (title, "bold"), console=out)


def _line(words: str, style: str = "", margin: str = "  ") -> None:
    """Print text that wraps beside its margin, in a pipe too."""
    lines = textwrap.wrap(
        words,
        min(out.width, _WIDTH),
        initial_indent=margin,
        subsequent_indent=" " * len(margin),
        break_on_hyphens=False,
    )
    say(("\n".join(lines), style), console=out)
