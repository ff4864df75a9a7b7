"""The proxy's side of the inspector. A process serves one job or one call, and what that answers is not trusted."""

import asyncio
import logging
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import Any

from bulkhead.cell.messages.proxy_inspector import LENGTH, Fetch, Invalid, Job, Parse, Reply
from bulkhead.cell.proxy.gate.budget import Places
from bulkhead.cell.proxy.gate.grant import Kept
from bulkhead.cell.proxy.refusal import Refusal
from bulkhead.common.ipc.message import decode, encode, typed
from bulkhead.common.limits import MIB
from bulkhead.common.types import Headers
from bulkhead.connectors.base.http import HttpKind
from bulkhead.connectors.base.inspection import Fetched
from bulkhead.connectors.base.table import Operation

SECONDS = 60
_MAX_REPLY = 16 * MIB
# A description can wait for a read that must itself be parsed, so the two have separate places.
_PLACES, _PLACES_OF_ONE = 4, 2
Fetcher = Callable[[Fetch], Awaitable[Fetched]]
log = logging.getLogger(__name__)


class Inspector:
    def __init__(self, starter: socket.socket) -> None:
        self._starter = starter
        self._parsing, self._describing = Places(_PLACES, _PLACES_OF_ONE), Places(_PLACES, _PLACES_OF_ONE)

    async def parse(
        self, scope: str, kind: HttpKind, operation: Operation, headers: Headers, body: bytes, kept: Kept | None = None
    ) -> Any:
        """Raises ValueError if the service could read the request in another way."""
        async with self._parsing.take(scope):
            return await self._run(kind, Parse(operation, headers), body, kind.content_type, None, kept)

    async def run(self, scope: str, kind: HttpKind, job: Job, body: bytes, answer: Any, fetch: Fetcher | None) -> Any:
        """Return the job's answer, which has the type `answer`. Raises ValueError if the body is not as expected."""
        async with (self._describing if fetch else self._parsing).take(scope):
            return await self._run(kind, job, body, answer, fetch, None)

    async def _run(
        self, kind: HttpKind, job: Job, body: bytes, answer: Any, fetch: Fetcher | None, kept: Kept | None
    ) -> Any:
        name = kind.connector.name
        with ExitStack() as held:
            try:
                async with asyncio.timeout(SECONDS):
                    if kept and name in kept:
                        its_own, reader, writer = kept.pop(name)
                        held.push(its_own)
                    else:
                        reader, writer = await asyncio.open_unix_connection(sock=self.start(kind.connector.kind, held))
                        held.callback(writer.transport.abort)
                    await send(writer, encode(job))
                    await send(writer, body)
                    while isinstance(reply := await receive(reader, Reply), Fetch):
                        fetched = await fetch(reply) if fetch else Fetched(0)
                        await send(writer, f"{fetched.status} {fetched.etag}".encode())
                        await send(writer, fetched.body)
                    if kept is not None and name not in kept:
                        kept[name] = held.pop_all(), reader, writer
                    if not isinstance(reply, Invalid):
                        return typed(reply.value, answer)
            except (OSError, EOFError, ValueError) as error:
                what = "took too long" if isinstance(error, TimeoutError) else "stopped"
                log.warning("The inspector %s on a body for the connector `%s`.", what, kind.connector.name)
                raise Refusal(403, f"the inspector {what} while it read the body. Send a smaller one") from None
        raise ValueError(reply.reason)

    def start(self, kind: str, held: ExitStack) -> socket.socket:
        """Return the socket to a new inspector, which the kernel kills when `held` is closed."""
        ours, theirs = socket.socketpair()
        held.enter_context(ours)
        their_lifeline, lifeline = os.pipe()
        held.callback(os.close, lifeline)
        try:
            socket.send_fds(self._starter, [kind.encode()], [theirs.fileno(), their_lifeline])
        except ConnectionError:
            log.error("The process that starts inspectors has ended, so the proxy must start afresh.")
            os._exit(1)
        finally:
            theirs.close()
            os.close(their_lifeline)
        return ours.dup()


async def send(writer: asyncio.StreamWriter, data: bytes) -> None:
    writer.writelines((LENGTH.pack(len(data)), data))
    await writer.drain()


async def receive(reader: asyncio.StreamReader, kinds: Any) -> Any:
    (length,) = LENGTH.unpack(await reader.readexactly(LENGTH.size))
    if length > _MAX_REPLY:
        raise ValueError("the answer is too long")
    return decode(await reader.readexactly(length), kinds)
