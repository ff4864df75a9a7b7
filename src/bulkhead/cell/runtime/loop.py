"""A turn with a model: ask it, run its tools, repeat, until it replies in plain text."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

from pydantic_ai import Agent, RunContext, RunUsage, UsageLimits, exceptions
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.direct import model_request
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, SystemPromptPart, UserPromptPart

from bulkhead.cell.messages.events import MessageEvent, NoteEvent, WaitingEvent
from bulkhead.cell.messages.supervisor_runtime import ModelCheck, Skill
from bulkhead.cell.runtime import compaction, history, prompt, steering, tools
from bulkhead.cell.runtime.hooks import Hooks
from bulkhead.cell.runtime.memory.entries import Memory
from bulkhead.cell.runtime.model import checkup, conversation, errors
from bulkhead.cell.runtime.model.client import Client
from bulkhead.cell.runtime.model.failure import Filtered, ModelFailure, Overflow, SmallerWindow
from bulkhead.cell.runtime.model.requests import Patience, Requests
from bulkhead.cell.runtime.tools.hooked import Hooked
from bulkhead.cell.runtime.turn import Turn
from bulkhead.cell.runtime.usage import Tokens
from bulkhead.common.errors import BulkheadError
from bulkhead.common.text.redact import redact_text
from bulkhead.common.text.safe import well_formed
from bulkhead.config import agent

# Logs and JSON come to about three characters a token. This leaves a sixth of the window for the prompt and the reply.
_CHARACTERS_PER_TOKEN = 2.5
# In a small window a sixth is not enough, and they get this many tokens.
_RESERVED_TOKENS = 2200
_MALFORMED_CALLS = 5
# How often one turn recovers from each kind of setback.
_RECOVERIES = 3
_REJECTED = (
    "A hook of the agent's owner rejected that reply, for the reason that follows. Deal with it, and reply again."
)
_OVERTAKEN = (
    "Your last reply has not been delivered, because of the message that follows. Deal with the message, and then give "
    "your whole reply again."
)
# How often Bulkhead's own messages hold back a turn's reply. Without a limit, a storm of alerts would do so for ever.
_MOST_OVERTAKEN = 3


@dataclass
class Unfinished(Exception):
    """A reply that is no answer: what was wrong with it, what the model is told, and the cure if it keeps on."""

    problem: str
    correction: str
    cure: str


class FitToWindow(AbstractCapability[tools.ToolContext]):
    """Cuts the newest results before each request, if they alone would overfill the model's window."""

    async def process_history(
        self, ctx: RunContext[tools.ToolContext], messages: list[ModelMessage]
    ) -> list[ModelMessage]:
        return compaction.fit(messages, ctx.deps.room)


class Loop:
    def __init__(self, config: agent.Agent, skills: list[Skill], memory: Memory) -> None:
        assert config.model
        self._settings, self._skills, self._memory = config.model, skills, memory
        self._client = Client(config.model)
        offered = tools.offered(config, skills)
        self._tool_names = [tool.name for tool in offered]
        self._agent = Agent(
            name="bulkhead",
            deps_type=tools.ToolContext,
            tools=offered,
            retries=_MALFORMED_CALLS,
            capabilities=[FitToWindow(), *([Hooked()] if config.hooks else [])],
        )

    @property
    def room(self) -> int:
        """How many characters of history fit the model's window."""
        window = self._client.context_tokens
        return max(int(min(window * _CHARACTERS_PER_TOKEN, (window - _RESERVED_TOKENS) * 3)), 2000)

    async def answer(self, turn: Turn, question: list[str], hooks: Hooks) -> str:
        """Run the model until it answers. `question` is the person's words, followed by whatever comes with them."""
        past = await history.History.load(turn.thread)
        earlier = [each for each in await turn.thread.unread() if each["seq"] < turn.thread.summary["turn_start"]]
        await _give(turn, past, earlier)
        await past.extend([ModelRequest([UserPromptPart(text) for text in question])], {})
        skills = turn.usable(self._skills)
        tool_context = tools.ToolContext(turn, skills, hooks, self._memory, self.room)
        # It is made once a turn, since any change to it would cost the provider's cache of all that follows.
        instructions = prompt.instructions(
            turn.config, turn.mode, turn.connectors, skills, redact_text(await self._memory.overview())
        )
        converse = partial(self._converse, self._requests(turn), instructions, tool_context, past, RunUsage())
        answer, overtaken = await converse(0), 0
        while await _is_overtaken(turn, by_data=overtaken < _MOST_OVERTAKEN):
            overtaken, steps = overtaken + 1, turn.steps
            await turn.thread.add(NoteEvent(type="note", text=answer))
            await past.extend([ModelRequest([UserPromptPart(_OVERTAKEN)])], {})
            try:
                answer = await converse(overtaken)
            except BulkheadError as error:
                if turn.steps != steps:
                    raise
                # The model has done nothing since, so its reply still holds.
                await turn.thread.add_notice(f"{error} The reply before the message stands.")
                break
        return answer

    async def _converse(
        self,
        requests: Requests,
        instructions: str,
        tool_context: tools.ToolContext,
        past: history.History,
        usage: RunUsage,
        extra_steps: int,
    ) -> str:
        """Return the first answer that the hooks accept. Each reply that a message overtook earns an extra step."""
        turn, hooks, setbacks = tool_context.turn, tool_context.hooks, Counter[type]()
        steps, tokens = turn.config.limits.steps + extra_steps, turn.config.limits.tokens
        limits = UsageLimits(request_limit=steps, total_tokens_limit=tokens)
        while True:
            turn.context_tokens = requests.context_tokens
            await _give(turn, past, await turn.thread.unread())
            await compaction.compact(turn, past, tool_context.room, tool_context.stamps)
            try:
                answer = await self._run(requests, instructions, tool_context, past, usage, limits)
            except (Overflow, Filtered, Unfinished) as setback:
                setbacks[type(setback)] += 1
                await self._recover(setback, tool_context, past, again=setbacks[type(setback)] <= _RECOVERIES)
                continue
            except exceptions.UsageLimitExceeded as error:
                raise _limit_reached(error) from None
            except (exceptions.AgentRunError, exceptions.UserError) as error:
                raise errors.explain(error, self._client.api, self._settings) from None
            if answer is not None:
                if not (objection := await hooks.stop(answer)):
                    return answer
                await past.extend([ModelRequest([UserPromptPart(_REJECTED), UserPromptPart(objection)])], {})

    def _requests(self, turn: Turn) -> Requests:
        patience: Patience = "unless down" if turn.question.trigger == "alert" else "always"
        # A reply that a hook may reject is shown to nobody before the hook has seen it.
        on_draft = None if any(hook.event == "Stop" for hook in turn.config.hooks) else turn.thread.set_draft
        on_wait = partial(_tell_of_wait, turn)
        return Requests(self._client, turn.used, patience, on_wait, turn.thread.id, turn.daily_tokens, on_draft)

    async def _run(
        self,
        requests: Requests,
        instructions: str,
        tool_context: tools.ToolContext,
        past: history.History,
        usage: RunUsage,
        limits: UsageLimits,
    ) -> str | None:
        """Return the model's answer, or None if the history must first be compacted or be given a message."""
        turn, resumed = tool_context.turn, True
        async with self._agent.iter(
            model=requests,
            instructions=instructions,
            message_history=list(past.messages),
            deps=tool_context,
            usage=usage,
            usage_limits=limits,
        ) as run:
            async for node in run:
                # Each message is stored before it is acted on, so that whatever happens next, the thread goes on.
                if Agent.is_model_request_node(node) and not resumed:
                    await past.extend([node.request], tool_context.stamps)
                    if compaction.is_due(past, tool_context.room) or await turn.thread.unread():
                        return None
                elif Agent.is_call_tools_node(node):
                    resumed, reply, turn.steps = False, node.model_response, usage.requests
                    await past.extend([reply], {})
                    self._check_finished(reply)
                    await steering.note_read(turn.thread)
                    if reply.tool_calls and (text := (reply.text or "").strip()):
                        await turn.thread.add(NoteEvent(type="note", text=well_formed(text)))
        assert run.result
        return well_formed(run.result.output)

    def _check_finished(self, reply: ModelResponse) -> None:
        if reply.finish_reason == "length":
            raise Unfinished(
                "was cut off at its length limit",
                "Your reply was cut off at the length limit, and nothing in it was run. Send a shorter one.",
                "Raise the server's limit on a reply, or lower model.context_tokens or model.effort.",
            )
        if not reply.tool_calls and not (reply.text or "").strip():
            raise Unfinished(
                "was empty",
                "Your reply was empty. Call a tool, or give your answer.",
                "Check that its server uses the model's own chat template, or choose another model.",
            )
        if not reply.tool_calls and conversation.writes_a_tool_call(reply.text or "", self._tool_names):
            raise Unfinished(
                "had a tool call written as text",
                "You wrote a tool call as text, so nothing was run. Make a real tool call. If you were only quoting "
                "one, put > before each of its lines.",
                errors.TOOL_ADVICE,
            )

    async def _recover(
        self,
        setback: Overflow | Filtered | Unfinished,
        tool_context: tools.ToolContext,
        past: history.History,
        *,
        again: bool,
    ) -> None:
        """Change the conversation so that the next request may do better, and say so in the thread. Otherwise raise."""
        if isinstance(setback, Unfinished):
            if not again:
                raise ModelFailure(f"Each reply of the model {self._settings.name} {setback.problem}. {setback.cure}")
            await past.extend([ModelRequest([UserPromptPart(setback.correction)])], {})
            notice = f"The model's reply {setback.problem}, so it is being asked again."
        elif isinstance(setback, Filtered):
            without = conversation.without_newest_data(past.messages)
            if not again or without == past.messages:
                # What was refused must leave the history, or it would fail every later turn too.
                await past.rewrite(conversation.without_newest_question(past.messages), tool_context.stamps)
                raise setback
            await past.rewrite(without, tool_context.stamps)
            notice = f"{setback} The latest results, findings or attachments are withheld from the model."
        elif not again:
            raise setback
        elif isinstance(setback, SmallerWindow):
            tool_context.room, notice = self.room, str(setback)
        else:
            tool_context.room = min(tool_context.room, past.size) // 2
            notice = "The conversation was too long for the model, so it is cut down. Check model.context_tokens."
        await tool_context.turn.thread.add_notice(notice)

    async def once(self, instructions: str, message: str, used: Tokens) -> str:
        """Ask one question outside any thread, with no tools. The tokens are added to `used`."""
        request = ModelRequest([SystemPromptPart(instructions), UserPromptPart(well_formed(message))])
        reply = await model_request(Requests(self._client, used), [request])
        return well_formed(reply.text or "")

    @property
    def problem(self) -> str | None:
        return self._client.problem

    async def check(self) -> ModelCheck:
        return await checkup.check(self._client)


async def _give(turn: Turn, past: history.History, messages: list[MessageEvent]) -> None:
    """Append messages to the history. Nothing before them changes, so the provider's cache still holds."""
    if messages:
        parts = (steering.for_model(message, turn.budget // len(messages)) for message in messages)
        await past.extend([ModelRequest([UserPromptPart(text) for text in each]) for each in parts], {})
        await turn.thread.note_given(messages[-1]["seq"])


async def _is_overtaken(turn: Turn, *, by_data: bool) -> bool:
    """Return whether a message came while the model wrote its reply. If none did, the turn takes no more."""
    async with turn.messaging:
        turn.listening = any(by_data or not each["with_data"] for each in await turn.thread.unread())
        return turn.listening


async def _tell_of_wait(turn: Turn, reason: str, seconds: float) -> None:
    await turn.thread.add(WaitingEvent(type="waiting", reason=reason, seconds=round(seconds, 1)))


def _limit_reached(error: exceptions.UsageLimitExceeded) -> BulkheadError:
    key = "tokens" if "token" in str(error) else "steps"
    return BulkheadError(f"The turn reached its limit of {key}, which is limits.{key} in agent.toml.")
