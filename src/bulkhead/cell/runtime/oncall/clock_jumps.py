"""Notices when the host's clock is set, so that a timeline can keep its true order and a duration its true length."""

import asyncio
import logging
import time
from dataclasses import dataclass

from bulkhead.cell.runtime.order import ORDER
from bulkhead.cell.runtime.time_text import unix_time
from bulkhead.common.errors import BulkheadError
from bulkhead.common.types import Json
from bulkhead.store.documents import Document, Documents

_KEY = ("oncall", "clock", "jumps")
_TICK_SECONDS = 1
_SMALLEST_JUMP = 5
_KEPT = 100
# Records that follow one another are stamped by several processes, and not always in that order.
_SLACK_SECONDS = 2

log = logging.getLogger(__name__)


async def recorded(store: Documents) -> list[Json]:
    """Return the jumps, oldest first. Each has the clock's last reading `before` and its first `after`.

    `seconds` is its size, and `orders` are two of ORDER's numbers between which it happened.
    """
    return list((await store.get(*_KEY) or {}).get("jumps", []))


class ClockWatch:
    def __init__(self, store: Documents) -> None:
        self._store = store
        self._last = _read_clocks()
        self._unsaved: list[Json] = []

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            try:
                await self.look()
            except BulkheadError as error:
                log.warning("A jump of the clock is not recorded yet. %s", error)

    async def look(self) -> None:
        (was, steady_was, order_was), (now, steady, order) = self._last, _read_clocks()
        self._last, passed = (now, steady, order), steady - steady_was
        if abs(seconds := now - was - passed) >= _SMALLEST_JUMP:
            jump = {"before": was + passed, "after": now - passed, "seconds": seconds, "orders": [order_was, order]}
            self._unsaved.append(jump)
        if self._unsaved:
            jumps = [*await recorded(self._store), *self._unsaved][-_KEPT:]
            await self._store.put(_KEY[0], [Document(*_KEY[1:], 0, {"jumps": jumps})])
            self._unsaved = []


def _read_clocks() -> tuple[float, float, int]:
    # Unlike the monotonic clock, this one goes on while the machine is suspended.
    return time.time(), time.clock_gettime(time.CLOCK_BOOTTIME), ORDER.next()


@dataclass(frozen=True, order=True)
class Reading:
    """A time on record, and where it truly lies. Readings sort in the order in which things happened."""

    # How often the clock had gone back by an amount that is not known, as it may while the cell is stopped.
    setbacks: int
    # The time in seconds, as a clock that never jumped would have shown it.
    steady: float
    # How many of the recorded jumps came before it.
    era: int
    time: str

    def since(self, earlier: "Reading") -> float | None:
        """Return the seconds that had passed, or None if that cannot be known."""
        return round(max(self.steady - earlier.steady, 0), 3) if self.setbacks == earlier.setbacks else None


@dataclass(frozen=True)
class Clock:
    """Reads times on record in the light of the recorded jumps. Pure."""

    jumps: list[Json]

    def first(self, stamp: str, order: int | None) -> Reading:
        """Read the time at which a record was made that has this number of ORDER."""
        seconds, era = unix_time(stamp), 0
        for jump in self.jumps if order is not None else ():
            is_nearer_after = abs(seconds - jump["after"]) < abs(seconds - jump["before"])
            if order > jump["orders"][1] or (order > jump["orders"][0] and is_nearer_after):
                era += 1
        return self._in_era(stamp, era, 0)

    def after(self, previous: Reading, stamp: str) -> Reading:
        """Read the time of something that is known to have happened no sooner than `previous`."""
        seconds = unix_time(stamp)
        for era in range(previous.era, len(self.jumps) + 1):
            earliest = unix_time(previous.time) if era == previous.era else self.jumps[era - 1]["after"]
            is_too_late = era < len(self.jumps) and seconds > self.jumps[era]["before"] + _SLACK_SECONDS
            if seconds >= earliest - _SLACK_SECONDS and not is_too_late:
                found = self._in_era(stamp, era, previous.setbacks)
                return Reading(found.setbacks, max(found.steady, previous.steady), era, stamp)
        return self._in_era(stamp, previous.era, previous.setbacks + 1)

    def _in_era(self, stamp: str, era: int, setbacks: int) -> Reading:
        return Reading(setbacks, unix_time(stamp) - sum(jump["seconds"] for jump in self.jumps[:era]), era, stamp)
