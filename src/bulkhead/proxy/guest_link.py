"""The proxy's end of the link. A guest that restarts connects again, and is furnished again."""

import asyncio
import json
from contextlib import suppress

from bulkhead.wire.errors import BulkheadError
from bulkhead.wire.link import Link, Stream
from bulkhead.wire.words import Json

_RETURN_SECONDS = 15


class GuestLink:
    def __init__(self, files: list[Json]) -> None:
        self._setup = json.dumps(files).encode()
        self._link: Link | None = None
        self._up = asyncio.Event()

    @property
    def up(self) -> bool:
        return self._up.is_set()

    async def attach(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._link = link = Link(reader, writer)
        self._up.clear()
        running = asyncio.create_task(link.run())
        with suppress(ConnectionError):
            stream = link.open("/setup")
            await stream.send(self._setup)
            await stream.receive()
            self._up.set()
        await running
        if self._link is link:
            self._up.clear()

    async def link(self) -> Link:
        with suppress(TimeoutError):
            async with asyncio.timeout(_RETURN_SECONDS):
                await self._up.wait()
        if not self._link or not self.up:
            raise BulkheadError("The sandbox is not running, so the call was not made.", "unavailable")
        return self._link

    async def release(self, thread: str) -> None:
        """Drop a thread's /scratch. A guest that is down has dropped it already."""
        if self._link and self.up:
            stream: Stream = self._link.open(f"/release/{thread}")
            await stream.reset.wait()
