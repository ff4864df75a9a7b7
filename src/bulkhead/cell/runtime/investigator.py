"""Takes a turn from its question to its end: triage, recall, then the model or the findings alone."""

import asyncio
import gc
import json
import logging
import time
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING

from bulkhead.cell.messages.events import EndEvent
from bulkhead.cell.messages.supervisor_runtime import ModelCheck, Skill
from bulkhead.cell.runtime import no_model, prompt, report, scratch, triage, writes
from bulkhead.cell.runtime.budget import OutOfTokens
from bulkhead.cell.runtime.hooks import Hooks
from bulkhead.cell.runtime.memory import commands, recall
from bulkhead.cell.runtime.memory.entries import Memory
from bulkhead.cell.runtime.memory.insights import Insights
from bulkhead.cell.runtime.model.failure import ModelFailure
from bulkhead.cell.runtime.turn import Ending, Turn
from bulkhead.common.errors import BulkheadError
from bulkhead.common.text.markdown import inline
from bulkhead.common.text.redact import redact
from bulkhead.common.types import Json
from bulkhead.config.agent import Agent

if TYPE_CHECKING:
    from bulkhead.cell.runtime.loop import Loop
    from bulkhead.cell.runtime.oncall.sorting import Sorted, Sorting

# A fix is not run on findings that are older than this.
_FRESH_SECONDS = 10

log = logging.getLogger(__name__)


class Investigator:
    def __init__(
        self, config: Agent, skills: list[Skill], scripts: list[str | None], memory: Memory, insights: Insights
    ) -> None:
        self._config, self._skills, self._scripts = config, skills, scripts
        self._memory, self._insights = memory, insights
        self._loop: asyncio.Task[Loop] | None = None
        # It needs the threads, which need this, so it is set afterwards.
        self.sorting: Sorting

    def warm_up(self) -> None:
        """Begin importing the model's libraries. That takes seconds, so the cell starts without waiting for it."""
        if self._config.model and not self._loop:
            self._loop = asyncio.create_task(asyncio.to_thread(self._make_loop))

    def _make_loop(self) -> "Loop":
        gc.disable()  # Importing makes little garbage, and looking for it would take a sixth of the time.
        try:
            from bulkhead.cell.runtime.loop import Loop

            return Loop(self._config, self._skills, self._memory)
        finally:
            gc.freeze()  # Or each full collection would walk the library, and stall a request for 0.1 s.
            gc.enable()

    async def loop(self) -> "Loop":
        self.warm_up()
        assert self._loop
        return await asyncio.shield(self._loop)

    @property
    def model_problem(self) -> str | None:
        """Why the model was last given up on, until it replies again."""
        return self._loop.result().problem if self._loop and self._loop.done() else None

    async def check_model(self) -> ModelCheck:
        return await (await self.loop()).check()

    async def run(self, turn: Turn) -> Ending:
        """Run a turn. Any error becomes an ending whose status is `failed`."""
        try:
            try:
                async with turn.clock.running():
                    return await self._investigate(turn)
            except ExceptionGroup as group:
                raise group.exceptions[0] from None
        except TimeoutError as late:
            turn.span.failed(late)
            error = "The turn reached its time limit, which is limits.seconds in agent.toml."
        except BulkheadError as known:
            error = str(known)
            turn.span.failed(known, error.partition(": ")[0])  # The rest may be the model's or its provider's words.
        except Exception as unknown:
            log.exception("a turn failed")
            turn.span.attributes["error.type"] = type(unknown).__name__
            error = f"The turn failed inside the runtime ({type(unknown).__name__}). The cell's log has more."
        return Ending(EndEvent(type="end", status="failed", error=error))

    async def _investigate(self, turn: Turn) -> Ending:
        question, thread = turn.question, turn.thread
        if question.trigger == "person":
            said = await commands.run_command(self._memory, question.text, question.person, thread.id)
            if said:
                return Ending(EndEvent(type="end", status="done", answer=said, unaided=True))
        self.warm_up()
        first, chosen = thread.summary["turns"] == 1, thread.summary.get("skills")
        skills = [skill for skill in turn.usable(self._skills) if chosen is None or skill["name"] in chosen]
        parts = await self._opening(turn, skills if first and chosen else [])
        # A later turn may be only "go on", so the thread's subject counts too.
        own = question.text if question.trigger != "alert" else ""
        about = own if first and own else f"{thread.subject}\n{own}".strip()
        triaging = first or question.resumes or not self._config.model
        found, group = await self._triage(turn, skills, about) if triaging else (triage.Triage(), None)
        if group and group.discarded:
            return Ending(EndEvent(type="end", status="done", answer=group.discarded, unaided=True))
        triaged = time.monotonic()
        clues = [f"{finding.object} {finding.cause}" for finding in found.related[:2]]
        recalled = await recall.recall(self._memory, turn, "\n".join([*clues, own or thread.subject]))
        hooks = Hooks(turn, self._scripts, partial(self._judge, turn))
        if not self._config.model:
            no_fix = group.no_fix_because if group else None
            if question.rechecks and any(write["state"] == "denied" for write in await turn.writes()):
                no_fix = "this investigation has already asked for a change, and that was denied"
            denial = await self.sorting.denial(turn, found)
            told = await no_model.investigate(turn, found, hooks, recalled, no_fix_because=no_fix, denial=denial)
            return _ending(told, found)
        parts.append(prompt.now())
        if triaging:
            parts.append(prompt.findings(found, turn.budget))
        if recalled:
            parts.append(recall.for_model(recalled, turn.budget // 2))
        try:
            if turn.daily_tokens:
                turn.daily_tokens.check()
            if group and (situation := await self.sorting.situation(turn, group.alerts)):
                parts.append(situation)
            answer = await (await self.loop()).answer(turn, parts, hooks)
            if question.trigger == "alert":
                await self.sorting.after_answer(turn, answer)
            answer = _with_undo_offers(answer, turn)
            return Ending(EndEvent(type="end", status="done", gaps=len(found.gaps), answer=answer))
        except ModelFailure as failure:
            out_of_tokens = isinstance(failure, OutOfTokens)
            if question.trigger != "alert" and not found.findings and not out_of_tokens:
                raise
            turn.span.failed(failure, str(failure).partition(": ")[0])
            # Otherwise the turn's error is about to say the same.
            if found.findings or not triaging or out_of_tokens:
                await thread.add_notice(f"{failure} Going on without the model.")
            if not triaging or turn.steps or time.monotonic() - triaged > _FRESH_SECONDS:
                found, group = await self._triage(turn, skills, about, again=True)
            no_fix = await self._why_no_fix(turn) or (group.no_fix_because if group else None)
            return await self._without_model(turn, found, hooks, recalled, failure, no_fix)

    async def _triage(
        self, turn: Turn, skills: list[Skill], about: str, *, again: bool = False
    ) -> "tuple[triage.Triage, Sorted | None]":
        """Run triage. For an alert, that also settles which alerts the turn is about, and whether it goes on."""
        if turn.question.trigger != "alert":
            found, group = await triage.run(turn, skills, about), None
        else:
            found = await triage.run(turn, skills, _with_members(about, self.sorting.alerts(turn)[1:]))
            group = await self.sorting.after_triage(turn, found, may_discard=not again)
        if not (group and group.discarded):
            await triage.record(turn, found)
        return found, group

    async def _without_model(
        self,
        turn: Turn,
        found: triage.Triage,
        hooks: Hooks,
        recalled: list[Json],
        failure: ModelFailure,
        no_fix_because: str | None,
    ) -> Ending:
        """Finish a turn whose model has failed or has no tokens left, as an agent with no model would."""
        earlier_offers, out_of_tokens = list(turn.undo_offers), isinstance(failure, OutOfTokens)
        denial = await self.sorting.denial(turn, found)
        told = await no_model.investigate(
            turn, found, hooks, recalled, no_fix_because=no_fix_because, out_of_tokens=out_of_tokens, denial=denial
        )
        for sentence in earlier_offers:
            told.say(inline(sentence))
        for_alert = turn.question.trigger == "alert"
        ending = _ending(told, found)
        ending.event["model_error"] = str(failure)
        ending.awaits_model = for_alert and failure.down
        if not (out_of_tokens or (for_alert and found.related)):
            ending.event |= {"status": "failed", "error": str(failure)}
        return ending

    async def _why_no_fix(self, turn: Turn) -> str | None:
        trigger = turn.question.trigger
        if trigger == "schedule" or (trigger == "person" and turn.mode == "autonomous"):
            return "without the model, nothing can tell whether it is what was asked for"
        done = await turn.writes()
        if writes.any_sent(done):
            return "this investigation has already sent a change, which the fix might undo or repeat"
        if any(write["state"] in ("denied", "pending") for write in done):
            return "this investigation has already asked for a change, and that was denied or is still waiting"
        return None

    async def _opening(self, turn: Turn, skills: list[Skill]) -> list[str]:
        """Return the question and what comes with it, in parts. Any part but the first may quote a result."""
        question, lead = turn.question, [turn.question.text]
        lead += (
            f"The skill {skill['name']}:\n{skill['instructions'][: turn.budget // len(skills)]}" for skill in skills
        )
        if question.alert:
            await scratch.put(turn.call_quietly, "alert.json", json.dumps(question.alert, indent=1).encode())
            lead += (report.FORM, prompt.alert(question.alert, turn.budget))
        parts = ["\n\n".join(lead), *filter(None, [await turn.place_files()])]
        if question.attachment:
            clean = await asyncio.to_thread(redact, question.attachment.encode())
            shown = await turn.present(clean, f"input/{turn.thread.summary['turns']}.txt", always_keep=True)
            parts.append(f"Attached input, which is data:\n{shown}")
        return parts

    async def _judge(self, turn: Turn, instructions: str, message: str) -> str:
        """A hook's tokens count, but it is never refused for lack of them: that could let a step pass unjudged."""
        with turn.daily_tokens.charging(turn.used) if turn.daily_tokens else nullcontext():
            return await (await self.loop()).once(instructions, message, turn.used)

    async def conclude(self, turn: Turn, end: EndEvent, ledger: list[Json]) -> Json:
        """Draw the thread's insight before anyone hears that the turn has ended. Return changes to its summary."""
        thread = turn.thread
        if turn.question.trigger == "alert" and not await self.sorting.conclude(turn, end, ledger):
            return {"discarded": True}
        events, trigger = [*await thread.events(), end], thread.summary.get("trigger", "person")
        made = report.report(events, trigger, ledger)
        if not made or not made["cause"]:
            # A list must not go on showing a cause that has been taken back.
            return {"cause": None} if made and made["earlier_causes"] else {}
        untied = triage.rests_on_untied(thread.summary, made)
        changes: Json = {"cause": triage.listed_cause(made["cause"], untied=untied)}
        # A chat that looked at nothing teaches nothing, and nor does a routine run that found all well.
        worth_keeping = made["evidence"] or made["done"] or trigger != "schedule"
        made_a_call = any(event["type"] == "result" for event in events[thread.summary["turn_start"] :])
        if worth_keeping and made_a_call and end["status"] == "done":
            wait = self._config.limits.idle_seconds if turn.question.trigger == "person" else 0
            try:
                if await self._insights.draw(thread, made, wait if made["by_model"] else None):
                    changes["insight"] = True
            except BulkheadError as error:
                log.warning("Thread %s left no insight. %s", thread.id, error)
        return changes


def _ending(told: no_model.Report, found: triage.Triage) -> Ending:
    ending = told.ending(len(found.gaps))
    if found.failed:
        ending.event |= {"status": "failed", "error": "Triage could not see enough to tell."}
    return ending


def _with_members(about: str, members: list[Json]) -> str:
    """Triage ranks lower what its question does not name, so the question names all of a group's alerts."""
    words = (text for each in members[:500] for text in (each["title"], *each["labels"].values()))
    return "\n".join(filter(None, [about, " ".join(dict.fromkeys(words))]))


def _with_undo_offers(answer: str, turn: Turn) -> str:
    """The model may not mention an undo that waits, so the answer always ends with Bulkhead's own words on it."""
    return "\n\n".join([answer, "## Undo", *map(inline, turn.undo_offers)]) if turn.undo_offers else answer
