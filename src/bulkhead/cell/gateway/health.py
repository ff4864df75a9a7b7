"""Asks the other compartments how they are, without waiting for one that hangs."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from bulkhead.cell.messages.supervisor_compartment import Ping
from bulkhead.common.errors import BulkheadError
from bulkhead.common.ipc import rpc

T = TypeVar("T")
ANSWER_SECONDS = 3


class Probe(Generic[T]):
    """One question to one compartment. Once it is overdue it is not sent again, so none pile up behind a hang."""

    def __init__(self, ask: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._ask = ask
        self._waiting: dict[asyncio.Task[T | None], float] = {}

    async def answer(self) -> T | None:
        """Return the compartment's answer, or None if it is gone or late."""
        if self._waiting and time.monotonic() - min(self._waiting.values()) >= ANSWER_SECONDS:
            return None
        asking = asyncio.create_task(self._try())
        self._waiting[asking] = time.monotonic()
        asking.add_done_callback(self._waiting.pop)
        await asyncio.wait([asking], timeout=ANSWER_SECONDS)
        return asking.result() if asking.done() else None

    async def _try(self) -> T | None:
        try:
            return await self._ask()
        except BulkheadError:
            return None


async def responds(peer: rpc.Peer) -> bool:
    """Return whether a compartment answers at all. A socket that does not offer Ping refuses it, which is an answer."""
    try:
        await peer.ask(Ping())
    except BulkheadError as error:
        return error.code == "forbidden"
    return True
