"""HTTP to the proxy's model socket. It evens out the ways in which compatible servers differ from OpenAI's own."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import httpx2

from bulkhead.cell.messages import sockets
from bulkhead.common.telemetry import trace
from bulkhead.common.types import Json
from bulkhead.common.upstreams import TRACE_HEADER

# What each API sends once its reply is whole. In a reply's own text, the quotes and the line break would be escaped.
_END = re.compile(
    rb'\ndata: ?\[DONE\]|"finish_reason": ?"\w|"type": ?"(message_stop|response\.(completed|incomplete|failed))"'
)
_OVERLAP = 64
_LINGER_SECONDS = 0.2


class Transport(httpx2.AsyncHTTPTransport):
    def __init__(self, model: str) -> None:
        super().__init__(uds=sockets.path("runtime", "proxy", "model"), verify=False)
        self._model, self.is_ollama = model, False

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        request.headers[TRACE_HEADER] = trace.current.get() or ""
        if request.url.path.startswith("/model/"):
            # The library shapes a request to Bedrock by the model's ID, so it is given `base_model` in place of an ARN.
            path = f"/model/{quote(self._model, safe='')}/{request.url.path.rpartition('/')[2]}"
            request.url = request.url.copy_with(raw_path=path.encode())
        response = await super().handle_async_request(request)
        if request.method != "POST" or response.status_code != 200:
            return response
        if request.url.path.endswith("/invoke-with-response-stream"):
            from bulkhead.cell.runtime.model.bedrock import Frames

            if not response.headers.get("content-type", "").startswith("application/vnd.amazon.eventstream"):
                await response.aclose()
                return _unusable("it is not a stream")
            response.stream = _Events(response, self, Frames().events)
            return response
        if not response.headers.get("content-type", "").startswith("text/event-stream"):
            self.notice(body := await response.aread())
            if not body.lstrip().startswith((b"data:", b"event:")):
                return _from_whole_reply(request, body)
            response = httpx2.Response(200, stream=httpx2.ByteStream(body))  # It is a stream under another label.
        response.stream = _Events(response, self)
        return response

    def notice(self, data: bytes) -> None:
        self.is_ollama = self.is_ollama or b'"fp_ollama"' in data  # It is each reply's system_fingerprint.


class _Events(httpx2.AsyncByteStream):
    """A stream that stops early is an error. The SDKs would take the half that came for the whole reply."""

    def __init__(self, response: httpx2.Response, transport: Transport, text: Callable[[bytes], bytes] = bytes) -> None:
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        self._source, self._transport, self._text = response.stream, transport, text
        self._pieces = aiter(response.stream)
        self._ended = False

    async def __aiter__(self) -> AsyncIterator[bytes]:
        recent = b""
        async for data in self._pieces:
            recent = recent[-_OVERLAP:] + self._text(data)
            self._ended = self._ended or bool(_END.search(recent))
            self._transport.notice(recent)
            yield data
        if not self._ended:
            raise httpx2.ReadError("the reply stopped before its end")

    async def aclose(self) -> None:
        try:
            if self._ended:  # A connection is used again only if it was read to its end, which saves a TLS handshake.
                with suppress(TimeoutError, httpx2.TransportError):
                    async with asyncio.timeout(_LINGER_SECONDS):
                        async for _ in self._pieces:
                            pass
        finally:
            await self._source.aclose()


def _from_whole_reply(request: httpx2.Request, body: bytes) -> httpx2.Response:
    """Convert a 200 that is not a stream. It holds an error, or the reply of a server that does not stream."""
    try:
        reply = json.loads(body)
    except ValueError:
        reply = None
    if not isinstance(reply, dict):
        return _unusable("it is not JSON")
    if error := reply.get("error"):
        code = str(error.get("code")) if isinstance(error, dict) else ""
        return httpx2.Response(int(code) if re.fullmatch(r"[45]\d\d", code) else 400, json=reply)
    streamed = json.loads(request.content).get("stream")
    if not request.url.path.endswith("/chat/completions"):
        # The request is then made again without a stream.
        return _unusable("it is not a stream") if streamed else httpx2.Response(200, json=reply)
    try:
        choice = reply["choices"][0]
        choice["message"]["tool_calls"] = [
            _tool_call(*each) for each in enumerate(choice["message"].get("tool_calls") or ())
        ]
    except (LookupError, TypeError, AttributeError):
        return _unusable("it holds no message")
    if not streamed:
        return httpx2.Response(200, json=reply)
    choice["delta"] = choice.pop("message")
    chunk = json.dumps(reply | {"object": "chat.completion.chunk", "choices": [choice]})
    return httpx2.Response(
        200, text=f"data: {chunk}\n\ndata: [DONE]\n\n", headers={"content-type": "text/event-stream"}
    )


def _tool_call(index: int, call: Any) -> Json:
    """Some servers send the arguments as an object, where the API has a string of JSON."""
    if not isinstance(arguments := call["function"].get("arguments") or "{}", str):
        arguments = json.dumps(arguments)
    return {**call, "index": index, "function": call["function"] | {"arguments": arguments}}


def _unusable(why: str) -> httpx2.Response:
    return httpx2.Response(400, json={"error": {"type": "unusable", "message": why}})
