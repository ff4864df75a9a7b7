"""One request to the model: streamed, tried again while the trouble may pass, counted, and traced."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Literal

from genai_prices import calc_price
from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ToolCallPart,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage

from bulkhead.cell.runtime import history
from bulkhead.cell.runtime.budget import Budget
from bulkhead.cell.runtime.model import conversation, errors
from bulkhead.cell.runtime.model.client import API_NAMES, Api, Client
from bulkhead.cell.runtime.model.failure import ModelFailure, SmallerWindow
from bulkhead.cell.runtime.usage import Tokens
from bulkhead.common.backoff import Backoff
from bulkhead.common.telemetry import meters, trace

# Hears why the model is waited for, and for how many seconds.
OnWait = Callable[[str, float], Awaitable[None]]
# When to wait for a model that fails. If each alert of a storm waited out the same outage, the last would get its
# report an hour late, so an alert waits only if no other request has just been given up on.
Patience = Literal["always", "unless down", "never"]

_KNOWN_DOWN_SECONDS = 120
_FIRST_WAIT, _LONGEST_WAIT = 1.0, 30.0
_CHARACTERS_PER_TOKEN = 3
_PROVIDERS = {"azure-openai": "azure.ai.openai", "bedrock": "aws.bedrock"}

log = logging.getLogger(__name__)


class Requests(WrapperModel):
    """The model, for one turn or one question. It adds to `used`, and any error of the model is a ModelFailure."""

    def __init__(
        self,
        client: Client,
        used: Tokens,
        patience: Patience = "always",
        on_wait: OnWait | None = None,
        cache_key: str | None = None,
        budget: Budget | None = None,
        on_draft: Callable[[str], None] | None = None,
    ) -> None:
        super().__init__(client.model(client.api))
        self._client, self._used, self._cache_key = client, used, cache_key
        self._patience, self._on_wait, self._budget = patience, on_wait, budget
        # It is given the text of each reply so far, and an empty text when the reply has ended or broken off.
        self._on_draft = on_draft or (lambda _: None)
        # The window that the caller sizes its conversation for.
        self.context_tokens = client.context_tokens

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        client, messages = self._client, conversation.alternating(messages)
        expected = sum(map(history.size, messages)) // _CHARACTERS_PER_TOKEN
        async with self._budget.request(self._used, expected) if self._budget else nullcontext():
            reply = await self._with_retries(messages, model_request_parameters)
            client.note_up()
            self._count(reply, messages)
        await client.read_window()
        if client.context_tokens < self.context_tokens:
            self.context_tokens = client.context_tokens
            raise SmallerWindow(
                f"Ollama gives the model {client.settings.name} a window of only {client.context_tokens:,} tokens, "
                "so results are cut to fit. Start it with OLLAMA_CONTEXT_LENGTH=32000 or more, and set "
                "model.context_tokens to the same."
            )
        if reply.finish_reason == "content_filter":
            raise errors.filtered(client.settings)
        if reply.finish_reason == "length":
            # A command that was cut short could still be valid, and do something else.
            kept = [part for part in reply.parts if not isinstance(part, ToolCallPart)]
            reply = replace(reply, parts=[*kept, TextPart("[cut off]")])
        return reply

    async def _with_retries(self, messages: list[ModelMessage], parameters: ModelRequestParameters) -> ModelResponse:
        client, failures, failing_since = self._client, 0, None
        # The jitter keeps investigations that failed together from all coming back together.
        backoff = Backoff(_FIRST_WAIT, _LONGEST_WAIT, jitter=0.25)
        while True:
            try:
                return await self._with_fallback(messages, parameters)
            except Exception as raised:  # A compatible server can answer in ways that the SDK does not expect.
                error = raised
            failure = errors.explain(error, client.api, client.settings)
            failures, failing_since = failures + 1, failing_since or time.monotonic()
            waited = time.monotonic() - failing_since
            wait = _next_wait(error, backoff, self._retry_seconds() - waited) if errors.may_pass(error) else None
            if wait is None:
                break
            if self._on_wait:
                await self._on_wait(str(failure), wait)
            await asyncio.sleep(wait)
        if failure.down:
            client.note_down(str(failure))
        asked_for, seconds_left = _retry_after(error), max(client.settings.retry_seconds - waited, 0)
        if errors.may_pass(error) and asked_for > seconds_left:
            too_long = f"It asked for a wait of {asked_for:.0f} s, which model.retry_seconds does not allow."
            failure = ModelFailure(f"{failure} {too_long}", down=True)
        elif errors.may_pass(error) and failures > 1:
            failure = ModelFailure(f"{failure} It was tried {failures} times in {waited:.0f} s.", down=True)
        raise failure from error

    async def _with_fallback(self, messages: list[ModelMessage], parameters: ModelRequestParameters) -> ModelResponse:
        """If the server refuses the API or the stream, the other way is tried, and kept if it works."""
        client = self._client
        api, streams = client.api, client.streams
        try:
            return await self._traced(api, streams, messages, parameters)
        except Exception as refusal:
            if client.settings.api == "auto" and errors.wants_other_api(refusal, api, client.settings):
                api = "chat" if api == "responses" else "responses"
            elif streams and errors.refuses_streams(refusal):
                streams = False
            else:
                raise
            try:
                reply = await self._traced(api, streams, messages, parameters)
            except Exception as error:
                # The first refusal says more about what is misconfigured.
                raise error if errors.is_recoverable(error) else refusal from None
        client.api, client.streams = api, streams
        log.warning("The model's server needs %s%s.", API_NAMES[api], "" if streams else ", without streaming")
        return reply

    def _retry_seconds(self) -> float:
        down = self._client.problem and time.monotonic() - self._client.failed_at < _KNOWN_DOWN_SECONDS
        waits = self._patience == "always" or (self._patience == "unless down" and not down)
        return self._client.settings.retry_seconds if waits else 0

    async def _traced(
        self, api: Api, streams: bool, messages: list[ModelMessage], parameters: ModelRequestParameters
    ) -> ModelResponse:
        """Make one attempt, in a span that follows OpenTelemetry's GenAI conventions. No message is recorded."""
        settings = self._client.settings
        asked = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDERS.get(settings.provider, settings.provider),
            "gen_ai.request.model": settings.name,
        }
        span = trace.Span(f"chat {settings.name}", "client", dict(asked), begins=True)
        began, outcome, outer = time.monotonic(), "failed", trace.current.set(span.context)
        try:
            reply = await self._attempt(api, streams, messages, parameters)
        except Exception as error:
            # A provider's error can repeat what it was sent, so only its status is recorded.
            span.failed(error, f"status_code: {error.status_code}" if hasattr(error, "status_code") else "")
            raise
        else:
            outcome = "answered"
            span.attributes |= {
                "gen_ai.response.model": reply.model_name,
                "gen_ai.response.finish_reasons": reply.finish_reason and [reply.finish_reason],
                "gen_ai.usage.input_tokens": reply.usage.input_tokens,
                "gen_ai.usage.cache_read.input_tokens": reply.usage.cache_read_tokens,
                "gen_ai.usage.output_tokens": reply.usage.output_tokens,
            }
            return reply
        finally:
            trace.current.reset(outer)
            span.end()
            meters.observe("model_seconds", time.monotonic() - began, outcome=outcome)

    async def _attempt(
        self, api: Api, streams: bool, messages: list[ModelMessage], parameters: ModelRequestParameters
    ) -> ModelResponse:
        """Nothing is acted on until the stream has ended, so a broken one can be asked for again."""
        model, settings = self._client.model(api), self._client.request_settings(api, self._cache_key)
        if not streams:
            return await model.request(messages, settings, parameters)
        try:
            async with model.request_stream(messages, settings, parameters) as stream:
                draft = ""
                async for event in stream:
                    if words := _new_words(event):
                        draft += words
                        self._on_draft(draft)
        finally:
            self._on_draft("")
        return stream.get()

    def _count(self, reply: ModelResponse, messages: list[ModelMessage]) -> None:
        usage, cost = reply.usage, self._cost(reply)
        if not usage.total_tokens:
            # The limits on tokens must hold for a server that reports none.
            sent, received = sum(map(history.size, messages)), history.size(reply)
            reply.usage = usage = RequestUsage(
                input_tokens=sent // _CHARACTERS_PER_TOKEN, output_tokens=received // _CHARACTERS_PER_TOKEN
            )
            cost = None
        self._used.add(usage.input_tokens - usage.cache_read_tokens, usage.cache_read_tokens, usage.output_tokens, cost)

    def _cost(self, reply: ModelResponse) -> float | None:
        """Return the cost in US dollars. The price goes by the server, since a local model can have any name."""
        if reply.usage.cost is not None:  # OpenRouter says what it charged.
            return float(reply.usage.cost)
        settings = self._client.settings
        # Bedrock's replies name a model as its maker does, and its prices go by its own IDs.
        name = (settings.base_model or settings.name.rpartition("/")[2]) if settings.aws_region else reply.model_name
        try:
            price = calc_price(reply.usage, name or settings.name, provider_api_url=settings.url)
        except (LookupError, ValueError):
            return None
        return float(price.total_price)


def _new_words(event: object) -> str:
    """Return the text that an event of a stream adds to the reply. Thinking and tool calls add none."""
    if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
        return event.part.content
    if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
        return event.delta.content_delta
    return ""


def _retry_after(error: Exception) -> float:
    return getattr(error, "retry_after", None) or 0


def _next_wait(error: Exception, backoff: Backoff, seconds_left: float) -> float | None:
    """Return the seconds to wait, or None if there is no time for another attempt."""
    asked_for = _retry_after(error)
    if seconds_left <= asked_for:
        return None
    return min(max(backoff.next(), asked_for), seconds_left)
