"""A fix as one change: make it, check it, and offer its undo if the check fails. The model's and triage's are alike."""

from functools import partial

from bulkhead.cell.runtime import change_text
from bulkhead.cell.runtime.turn import Outcome, Turn, outlasting_the_sandbox
from bulkhead.common.text.safe import one_line
from bulkhead.common.types import Json, lowest

_CHECK_SECONDS = 300
_MAX_PURPOSE = 2000


async def make(
    turn: Turn, tool: str, command: str, reason: str, timeout: float | None = None, *, needs_person: bool = False
) -> Outcome:
    mode = lowest(turn.mode, "review") if needs_person else None
    call = partial(turn.call, tool, command, mode=mode, timeout=timeout, plan="by-mode", purpose=_purpose(turn, reason))
    return await outlasting_the_sandbox(call)


async def writes_of(turn: Turn, outcome: Outcome) -> list[Json]:
    """Return from the ledger the change's plan, and any write that its real run made beside the plan."""
    approvals = {outcome.result.approval, *(each["approval"] for each in outcome.approvals)}
    return [each for each in await turn.writes() if each["call"] == outcome.call or each["id"] in approvals]


async def check(turn: Turn, command: str) -> Outcome:
    return await outlasting_the_sandbox(partial(turn.call, "check", command, mode="read-only", timeout=_CHECK_SECONDS))


async def offer_undo(turn: Turn, writes: list[Json]) -> list[str]:
    """Raise the reverse of what a change applied, and return sentences that say so. Nobody waits for the decision."""
    sentences = []
    for write in reversed(writes):
        if write["changed"] and write["kind"]:
            sentences.append(await _offer(turn, write) if write["undo_until"] else change_text.cannot_be_undone(write))
    return sentences


async def _offer(turn: Turn, write: Json) -> str:
    id, purpose = write["id"], _purpose(turn, f"The check after approval {write['id']} failed.")
    result = (await turn.call("undo", f"bulkhead approvals undo {id}", plan="offer", undo=id, purpose=purpose)).result
    if result.exit_code or not result.approval:
        said = f"The check failed, and the undo of approval {id} could not be offered. {result.problem or ''}"
        await turn.thread.add_notice(one_line(said, 1000))
    else:
        said = change_text.undo_offered(id, result.approval)
    turn.undo_offers.append(said := one_line(said, 1000))
    return said


def _purpose(turn: Turn, reason: str) -> str | None:
    lead = "Its incident had already been resolved when this was asked for." if turn.resolved else ""
    return one_line(f"{lead} {reason}".strip(), _MAX_PURPOSE - 1) or None
