"""Byte streams, and HTTP/1.1 on top of them."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Any, Protocol

import h11

from bulkhead.common.ipc.frames import CHUNK
from bulkhead.common.limits import KIB, MIB

MAX_HEAD = 128 * KIB


class Duplex(Protocol):
    async def read(self) -> bytes:
        """Return the next bytes, or none at the end."""

    async def write(self, data: bytes) -> None: ...

    def close(self) -> None: ...


class Socket:
    """Asyncio sets TCP_NODELAY on every TCP connection, so nothing here waits for Nagle's algorithm."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def read(self) -> bytes:
        return await self._reader.read(CHUNK)  # Each piece is copied several times, on each of a call's connections.

    async def write(self, data: bytes) -> None:
        self._writer.write(data)
        await self._writer.drain()

    def close(self) -> None:
        self._writer.close()

    def close_after(self, last: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(last)
        self.close()

    async def start_tls(self, context: ssl.SSLContext, name: str | None) -> None:
        await self._writer.start_tls(context, server_hostname=name)

    @property
    def has_unread(self) -> bool:
        return bool(self._reader._buffer)  # type: ignore[attr-defined]  # Asyncio has no public way to ask.

    @property
    def closed(self) -> bool:
        return self._writer.is_closing() or self._reader.at_eof()


class Http:
    def __init__(self, role: Any, stream: Duplex, received: bytes = b"") -> None:
        self.stream = stream
        self.h11 = h11.Connection(role, max_incomplete_event_size=MAX_HEAD)
        self._unsent = bytearray()
        # Another connection, on which what is queued is sent before this one waits.
        self.feeds: Http | None = None
        if received:
            self.h11.receive_data(received)

    async def next(self) -> object:
        while (event := self.h11.next_event()) is h11.NEED_DATA:
            if self.feeds:
                await self.feeds.send()
            self.h11.receive_data(await self.stream.read())
        return event

    def queue(self, event: h11.Event) -> int:
        """Keep an event for the next `send`, since each write wakes another process. Returns how many bytes wait."""
        self._unsent += self.h11.send(event) or b""
        return len(self._unsent)

    async def send(self, *events: h11.Event) -> None:
        for event in events:
            self.queue(event)
        if self._unsent:
            data, self._unsent = bytes(self._unsent), bytearray()
            await self.stream.write(data)

    async def body(self) -> AsyncIterator[bytes]:
        """Trailers are dropped: they are headers that nothing has judged or scrubbed."""
        if self.h11.they_are_waiting_for_100_continue:
            await self.send(h11.InformationalResponse(status_code=100, headers=[]))
        while self.h11.their_state is h11.SEND_BODY and isinstance(event := await self.next(), h11.Data):
            yield bytes(event.data)

    async def departure(self) -> None:
        """Returns when the other side stops waiting for its answer."""
        early = 0
        while early < MIB and (data := await self.stream.read()):
            self.h11.receive_data(data)
            early += len(data)

    def next_cycle(self) -> bool:
        if reusable := self.h11.our_state is h11.DONE and self.h11.their_state is h11.DONE:
            self.h11.start_next_cycle()
        return reusable


def phrase(status: int) -> str:
    try:
        return HTTPStatus(status).phrase
    except ValueError:
        return ""
