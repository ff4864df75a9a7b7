"""A turn with a model: ask it, run its tools, repeat, until it replies in plain text."""

import re

from pydantic_ai import Agent, RunContext, RunUsage, UsageLimits, exceptions
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.messages import ModelMessage, ModelRequest, UserPromptPart

from bulkhead.config import agent
from bulkhead.runtime import history, models, prompt, tools
from bulkhead.runtime.turn import Turn
from bulkhead.wire.errors import BulkheadError
from bulkhead.wire.text import one_line, well_formed
from bulkhead.wire.words import Json

# Logs and JSON come to about three characters a token, and the prompt and the reply need room too.
_CHARACTERS_PER_TOKEN = 2.5
_MALFORMED_CALLS = 5
_OVERFLOWS = 3


class Loop:
    def __init__(self, config: agent.Agent, skills: list[Json]) -> None:
        assert config.model
        self._settings, self._skills = config.model, skills
        self._agent = Agent(
            models.connect(config.model),
            name="bulkhead",
            deps_type=tools.Bench,
            instructions=_instructions,
            tools=tools.offered(config, skills),
            retries=_MALFORMED_CALLS,
            capabilities=[ProcessHistory(_fit)],
        )

    async def answer(self, turn: Turn, question: list[str]) -> str:
        """`question` is the person's words, then whatever comes with them."""
        past = await history.History.load(turn.thread)
        await past.extend([ModelRequest([UserPromptPart(text) for text in question])], {})
        bench = tools.Bench(turn, self._skills, int(self._settings.context_tokens * _CHARACTERS_PER_TOKEN))
        usage, overflows = RunUsage(), 0
        while True:
            try:
                return await self._run(bench, past, usage)
            except (exceptions.AgentRunError, exceptions.UserError) as error:
                if not _overflowed(error) or (overflows := overflows + 1) > _OVERFLOWS:
                    raise self._explain(error) from None
                bench.room = min(bench.room, sum(map(history.size, past.messages))) // 2
            finally:
                turn.tokens = usage.total_tokens

    async def _run(self, bench: tools.Bench, past: history.History, usage: RunUsage) -> str:
        limits = bench.turn.config.limits
        usage_limits = UsageLimits(request_limit=limits.steps, total_tokens_limit=limits.tokens)
        resumed = True
        async with self._agent.iter(
            message_history=list(past.messages), deps=bench, usage=usage, usage_limits=usage_limits
        ) as run:
            async for node in run:
                # Each message is stored before it is acted on, so that whatever happens next, the thread goes on.
                if Agent.is_model_request_node(node) and not resumed:
                    await past.extend([node.request], bench.stamps)
                elif Agent.is_call_tools_node(node):
                    resumed = False
                    reply = node.model_response
                    await past.extend([reply], {})
                    if reply.tool_calls and (text := (reply.text or "").strip()):
                        await bench.turn.thread.add("note", text=well_formed(text))
        assert run.result
        return well_formed(run.result.output)

    def _explain(self, error: Exception) -> BulkheadError:
        if isinstance(error, exceptions.UsageLimitExceeded):
            key = "tokens" if "token" in str(error) else "steps"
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
    return prompt.instructions(context.deps.turn.config, context.deps.turn.mode, context.deps.skills)


async def _fit(context: RunContext[tools.Bench], messages: list[ModelMessage]) -> list[ModelMessage]:
    return history.fit(messages, context.deps.room)
