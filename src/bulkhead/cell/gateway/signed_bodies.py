"""Holds the deliveries whose signatures have not been checked yet, which anybody can send.

They share a fixed amount of memory. When that runs out, a body that has stalled is dropped, or else the oldest
that is unfinished. So a real delivery gets through, however many clients stalled before it came.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field

from bulkhead.common.errors import BulkheadError
from bulkhead.common.limits import KIB, MIB

MAX_HELD = 48 * MIB
# A body must grow by this much to count as moving. A smaller one, as most alerts are, is never dropped.
STEP = 64 * KIB
_STALLED_SECONDS = 0.25


@dataclass(eq=False)
class _Body:
    # Ends its reading. This is None once it is whole.
    reading: asyncio.Timeout | None = None
    pieces: list[bytes] = field(default_factory=list)
    size: int = 0
    began: float = field(default_factory=time.monotonic)
    moved: float = 0
    dropped: bool = False


class SignedBodies:
    def __init__(self) -> None:
        self._large: set[_Body] = set()
        # Identity gets a body in a message several times its size, so large ones go to it one at a time.
        self._checking = asyncio.Lock()

    @asynccontextmanager
    async def read(self, stream: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Read a body. It counts as held until the block ends."""
        body = _Body()
        try:
            await self._collect(body, stream)
            if body.dropped:
                raise BulkheadError(
                    f"The gateway holds {MAX_HELD // MIB} MiB of signed deliveries at once, and dropped this one to "
                    "make room. Send it again.",
                    "unavailable",
                )
            body.pieces = [b"".join(body.pieces)]
            yield body.pieces[0]
        finally:
            body.pieces.clear()
            self._large.discard(body)

    def turn_to_check(self, size: int) -> AbstractAsyncContextManager[None]:
        return nullcontext() if size < STEP else self._checking

    async def _collect(self, body: _Body, stream: AsyncIterator[bytes]) -> None:
        with suppress(TimeoutError):  # It was dropped.
            async with asyncio.timeout(None) as body.reading:
                async for piece in stream:
                    self._add(body, piece)
        body.reading = None

    def _add(self, body: _Body, piece: bytes) -> None:
        if body.dropped:
            return
        steps = body.size // STEP
        # Many tiny pieces would take far more memory than their bytes.
        if body.pieces and len(body.pieces[-1]) < 4 * KIB:
            body.pieces[-1] += piece
        else:
            body.pieces.append(piece)
        body.size += len(piece)
        if body.size // STEP == steps:
            return
        body.moved = time.monotonic()
        self._large.add(body)
        while sum(each.size for each in self._large) > MAX_HELD and not body.dropped:
            unfinished = [each for each in self._large if each.reading]
            stalled = [each for each in unfinished if body.moved - each.moved > _STALLED_SECONDS]
            self._drop(min(stalled or unfinished, key=lambda each: each.began))

    def _drop(self, body: _Body) -> None:
        assert body.reading
        body.dropped = True
        body.pieces.clear()
        self._large.remove(body)
        body.reading.reschedule(0)
