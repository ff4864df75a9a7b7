"""The runtime's fixed route to the model. No call can use it, and it leads nowhere else."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass

import h11

from bulkhead.proxy.dialer import Dialer
from bulkhead.proxy.refusal import Refusal
from bulkhead.proxy.relay import Outbound, Relay, refuse, whole_body
from bulkhead.proxy.request import Request, parse
from bulkhead.proxy.routes import Address, Upstream
from bulkhead.proxy.streams import Http, Socket
from bulkhead.telemetry import trace
from bulkhead.wire import rpc
from bulkhead.wire.errors import BulkheadError
from bulkhead.wire.tasks import race
from bulkhead.wire.words import MODEL, TRACE_HEADER

# The key often opens more than inference: files, fine-tuning, the account.
_INFERENCE = re.compile(r"/v1/messages|(/openai/v1|/openai/deployments/[\w.-]+)?/chat/completions")
_INSIDE = Address("http", "model", 80)


@dataclass(frozen=True)
class ModelRoute:
    upstream: Upstream
    identity: rpc.Peer
    dialer: Dialer

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client = Http(h11.SERVER, Socket(reader, writer))
        try:
            with suppress(OSError, h11.ProtocolError):
                while isinstance(event := await client.next(), h11.Request):
                    await self._handle(client, event)
                    if not client.next_cycle():
                        break
        finally:
            writer.close()

    async def _handle(self, client: Http, event: h11.Request) -> None:
        trace.adopt(dict(event.headers).get(TRACE_HEADER.encode(), b"").decode("latin-1"))
        try:
            request = parse(event, _INSIDE)
            if request.method != "POST" or request.upgrade or not _INFERENCE.fullmatch(request.path):
                raise Refusal(403, "the model's route takes inference requests only")
            body = await whole_body(client, request)
            # A cancelled turn hangs up, and the provider should stop working on it.
            await race(self._relay(client, request, body), client.departure())
        except Refusal as refusal:
            await refuse(client, refusal, lambda _, message: {"error": {"type": "bulkhead", "message": message}})

    async def _relay(self, client: Http, request: Request, body: bytes) -> None:
        try:
            credential = await self.identity.call("credential", name=MODEL)
        except BulkheadError as error:
            raise Refusal(403, str(error)) from None
        with Relay(self.dialer, Outbound(request, self.upstream, request.path, body), credential) as relay:
            await relay.send()
            await relay.answer(client)
