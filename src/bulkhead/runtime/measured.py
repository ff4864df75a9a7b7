"""The model, with a span for each request by OpenTelemetry's GenAI conventions. No message is recorded."""

import time
from typing import Any

from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model
from pydantic_ai.models.wrapper import WrapperModel

from bulkhead.config import agent
from bulkhead.telemetry import meters, trace

_PROVIDERS = {"azure-openai": "azure.ai.openai"}


class Measured(WrapperModel):
    def __init__(self, model: Model, settings: agent.Model) -> None:
        super().__init__(model)
        self._asked = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDERS.get(settings.provider, settings.provider),
            "gen_ai.request.model": settings.name,
        }

    async def request(self, *args: Any, **kwargs: Any) -> ModelResponse:
        span = trace.Span(f"chat {self._asked['gen_ai.request.model']}", "client", dict(self._asked), begins=True)
        began, outcome, outer = time.monotonic(), "failed", trace.current.set(span.context)
        try:
            reply = await super().request(*args, **kwargs)
        except Exception as error:
            span.failed(error, str(error).partition("body:")[0])  # A provider's error can repeat what it was sent.
            raise
        else:
            outcome, used = "answered", reply.usage
            span.attributes |= {
                "gen_ai.response.model": reply.model_name,
                "gen_ai.response.finish_reasons": reply.finish_reason and [reply.finish_reason],
                "gen_ai.usage.input_tokens": used.input_tokens,
                "gen_ai.usage.output_tokens": used.output_tokens,
            }
            return reply
        finally:
            trace.current.reset(outer)
            span.end()
            meters.observe("model_seconds", time.monotonic() - began, outcome=outcome)
