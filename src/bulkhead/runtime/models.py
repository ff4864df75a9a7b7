"""The model's client. It speaks to the proxy's socket with a placeholder for a key, and the proxy does the rest."""

import httpx2
from pydantic_ai.models import Model

from bulkhead.config import agent
from bulkhead.telemetry import trace
from bulkhead.wire import sockets
from bulkhead.wire.words import TRACE_HEADER

_BASE = "http://model"
_KEY = "placeholder"
_RETRIES = 2


async def _traced(request: httpx2.Request) -> None:
    request.headers[TRACE_HEADER] = trace.current.get() or ""


def connect(settings: agent.Model) -> Model:
    """Each provider's SDK takes seconds and tens of MiB to import, so only the one in use is."""
    transport = httpx2.AsyncHTTPTransport(uds=sockets.path("runtime", "proxy", "model"), verify=False)
    http = httpx2.AsyncClient(transport=transport, timeout=settings.timeout_seconds, event_hooks={"request": [_traced]})
    if settings.provider == "anthropic":
        from anthropic import AsyncAnthropic
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        anthropic = AsyncAnthropic(base_url=_BASE, api_key=_KEY, http_client=http, max_retries=_RETRIES)
        return AnthropicModel(settings.name, provider=AnthropicProvider(anthropic_client=anthropic))

    from openai import AsyncAzureOpenAI, AsyncOpenAI
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    client: AsyncOpenAI
    if version := settings.api_version:
        client = AsyncAzureOpenAI(
            azure_endpoint=_BASE, api_version=version, api_key=_KEY, http_client=http, max_retries=_RETRIES
        )
    else:
        base = f"{_BASE}/openai/v1" if settings.provider == "azure-openai" else _BASE
        client = AsyncOpenAI(base_url=base, api_key=_KEY, http_client=http, max_retries=_RETRIES)
    return OpenAIChatModel(settings.name, provider=OpenAIProvider(openai_client=client))
