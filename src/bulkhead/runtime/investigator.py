"""Takes a turn from its question to its end: triage, then the model or the findings alone."""

import asyncio
import logging
from typing import TYPE_CHECKING

from bulkhead.config.agent import Agent
from bulkhead.runtime import prompt, triage, unaided
from bulkhead.runtime.redact import redact
from bulkhead.runtime.turn import Turn
from bulkhead.wire.errors import BulkheadError
from bulkhead.wire.words import Json

if TYPE_CHECKING:
    from bulkhead.runtime.loop import Loop

log = logging.getLogger(__name__)


class Investigator:
    def __init__(self, config: Agent, skills: list[Json]) -> None:
        self._config, self._skills = config, skills
        self._loop: asyncio.Task[Loop] | None = None

    def warm_up(self) -> None:
        """The model's libraries take seconds to import, which a cell that only runs a command should not wait for."""
        if self._config.model and not self._loop:
            self._loop = asyncio.create_task(asyncio.to_thread(self._make_loop))

    def _make_loop(self) -> "Loop":
        from bulkhead.runtime.loop import Loop

        return Loop(self._config, self._skills)

    async def run(self, turn: Turn, text: str, attachment: str | None, uploads: list[str]) -> Json:
        """The fields of the turn's `end` event."""
        try:
            try:
                async with turn.clock.running():
                    return await self._investigate(turn, text, attachment, uploads)
            except ExceptionGroup as group:
                raise group.exceptions[0] from None
        except TimeoutError:
            error = "The turn reached its time limit, which is limits.seconds in agent.toml."
        except BulkheadError as known:
            error = str(known)
        except Exception as unknown:
            log.exception("a turn failed")
            error = f"The turn failed inside the runtime ({type(unknown).__name__}). The cell's log has more."
        return {"status": "failed", "error": error}

    async def _investigate(self, turn: Turn, text: str, attachment: str | None, uploads: list[str]) -> Json:
        self.warm_up()
        question, number = [text], turn.thread.summary["turns"]
        if placed := await turn.place_files(uploads):
            question.append(placed)
        if attachment:
            shown = await turn.present(
                await asyncio.to_thread(redact, attachment.encode()), f"input/{number}.txt", always_keep=True
            )
            question.append(f"Attached input, which is data:\n{shown}")
        if not self._loop:
            # A later turn may be only "go on", so the scripts hear the thread's first question too.
            found = await triage.run(
                turn, self._skills, text if number == 1 else f"{turn.thread.summary['title']}\n{text}"
            )
            report = await unaided.investigate(turn, found)
            end = {"status": "done", "answer": "\n\n".join(report.bare), "raw": {"answer": "\n\n".join(report.whole)}}
            failure = {"status": "failed", "error": "Triage could not see enough to tell."}
            return end | failure if found.failed else end
        if number == 1 and (found := await triage.run(turn, self._skills, text)).ran:
            question.append(prompt.findings(found, turn.budget))
        loop = await asyncio.shield(self._loop)
        return {"status": "done", "answer": await loop.answer(turn, question)}
