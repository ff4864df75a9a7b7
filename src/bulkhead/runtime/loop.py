"""A turn with a model: ask it, run its tools, repeat, until it replies in plain text."""

import re

from pydantic_ai import Agent, RunContext, RunUsage, UsageLimits, exceptions
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.direct import model_request
from pydantic_ai.messages import ModelMessage, ModelRequest, SystemPromptPart, UserPromptPart

from bulkhead.config import agent
from bulkhead.runtime import compaction, history, models, prompt, tools
from bulkhead.runtime.hooks import Hooks
from bulkhead.runtime.measured import Measured
from bulkhead.runtime.memory.entries import Memory
from bulkhead.runtime.redact import redact_text
from bulkhead.runtime.tools.hooked import Hooked
from bulkhead.runtime.turn import Turn
from bulkhead.wire.errors import BulkheadError
from bulkhead.wire.text import one_line, well_formed
from bulkhead.wire.words import Json

# Logs and JSON come to about three characters a token, and the prompt and the reply need room too.
_CHARACTERS_PER_TOKEN = 2.5
_MALFORMED_CALLS = 5
_OVERFLOWS = 3
_REJECTED = (
    "A hook of the agent's owner rejected that reply, for the reason that follows. Deal with it, and reply again."
)


class Loop:
    def __init__(self, config: agent.Agent, skills: list[Json], memory: Memory) -> None:
        assert config.model
        self._settings, self._skills, self._memory = config.model, skills, memory
        self._model = Measured(models.connect(config.model), config.model)
        self._agent = Agent(
            self._model,
            name="bulkhead",
            deps_type=tools.Bench,
            instructions=_instructions,
            tools=tools.offered(config, skills),
            retries=_MALFORMED_CALLS,
            capabilities=[ProcessHistory(_fit), *([Hooked()] if config.hooks else [])],
        )

    @property
    def room(self) -> int:
        return int(self._settings.context_tokens * _CHARACTERS_PER_TOKEN)

    async def answer(self, turn: Turn, question: list[str], hooks: Hooks) -> str:
        """`question` is the person's words, then whatever comes with them."""
        past = await history.History.load(turn.thread)
        await past.extend([ModelRequest([UserPromptPart(text) for text in question])], {})
        bench = tools.Bench(turn, self._skills, hooks, self._memory, self.room)
        usage, overflows = RunUsage(), 0
        while True:
            await compaction.compact(turn, past, bench.room, bench.stamps)
            try:
                answer = await self._run(bench, past, usage)
            except (exceptions.AgentRunError, exceptions.UserError) as error:
                if not _overflowed(error) or (overflows := overflows + 1) > _OVERFLOWS:
                    raise self._explain(error, turn) from None
                bench.room, answer = min(bench.room, past.size) // 2, None
            finally:
                turn.loop_tokens = usage.total_tokens
            if answer is not None:
                if not (objection := await hooks.stop(answer)):
                    return answer
                await past.extend([ModelRequest([UserPromptPart(_REJECTED), UserPromptPart(objection)])], {})

    async def _run(self, bench: tools.Bench, past: history.History, usage: RunUsage) -> str | None:
        """None if the history must be compacted first."""
        turn, resumed = bench.turn, True
        limits = UsageLimits(request_limit=turn.config.limits.steps, total_tokens_limit=turn.most_tokens)
        async with self._agent.iter(
            message_history=list(past.messages), deps=bench, usage=usage, usage_limits=limits
        ) as run:
            async for node in run:
                # Each message is stored before it is acted on, so that whatever happens next, the thread goes on.
                if Agent.is_model_request_node(node) and not resumed:
                    await past.extend([node.request], bench.stamps)
                    if compaction.is_due(past, bench.room):
                        return None
                elif Agent.is_call_tools_node(node):
                    resumed, reply = False, node.model_response
                    turn.steps, turn.loop_tokens = usage.requests, usage.total_tokens
                    await past.extend([reply], {})
                    if reply.tool_calls and (text := (reply.text or "").strip()):
                        await turn.thread.add("note", text=well_formed(text))
        assert run.result
        return well_formed(run.result.output)

    async def once(self, instructions: str, message: str) -> tuple[str, int]:
        """One question outside any thread, with no tools. Returns the reply and the tokens that it took."""
        request = ModelRequest([SystemPromptPart(instructions), UserPromptPart(well_formed(message))])
        try:
            reply = await model_request(self._model, [request])
        except Exception as error:  # A compatible server can answer in ways that the SDK does not expect.
            raise self._explain(error, None) from None
        return well_formed(reply.text or ""), reply.usage.total_tokens

    def _explain(self, error: Exception, turn: Turn | None) -> BulkheadError:
        if isinstance(error, exceptions.UsageLimitExceeded):
            key = "tokens" if "token" in str(error) else "steps"
            if key == "tokens" and turn and turn.most_tokens < turn.config.limits.tokens:
                return BulkheadError(
                    "The turn used the last of today's tokens: incidents.tokens_per_day in agent.toml."
                )
            return BulkheadError(f"The turn reached its limit of {key}, which is limits.{key} in agent.toml.")
        model = f"The model {self._settings.name}"
        if isinstance(error, exceptions.ModelHTTPError):
            body = error.body.get("error", error.body) if isinstance(error.body, dict) else error.body
            said = one_line(str(body.get("message", body) if isinstance(body, dict) else body or "nothing more"), 600)
            if isinstance(body, dict) and body.get("type") == "bulkhead":
                return BulkheadError(said)
            advice = {401: " Check model.credential.", 404: " Check model.name and model.base_url."}
            return BulkheadError(f"{model} answered {error.status_code}: {said}{advice.get(error.status_code, '')}")
        if isinstance(error, exceptions.ModelTimeoutError):
            return BulkheadError(f"{model} did not answer within model.timeout_seconds.")
        return BulkheadError(f"{model} gave no usable reply: {one_line(getattr(error, 'message', str(error)), 300)}")


def _overflowed(error: Exception) -> bool:
    """Compatible servers each have their own words for it, and the library knows only the big providers'."""
    if isinstance(error, exceptions.ModelContextWindowExceededError):
        return True
    if isinstance(error, exceptions.ModelHTTPError) and error.status_code in (400, 413):
        return error.status_code == 413 or bool(
            re.search(r"(?i)context.(size|length|window)|too long", str(error.body))
        )
    return False


async def _instructions(context: RunContext[tools.Bench]) -> str:
    bench = context.deps
    return prompt.instructions(
        bench.turn.config, bench.turn.mode, bench.skills, redact_text(await bench.memory.overview())
    )


async def _fit(context: RunContext[tools.Bench], messages: list[ModelMessage]) -> list[ModelMessage]:
    return compaction.fit(messages, context.deps.room)
