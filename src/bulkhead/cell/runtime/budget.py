"""The tokens that work without a person has used today, in UTC. Each request to the model draws on what is left."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from copy import copy
from dataclasses import dataclass, field

from bulkhead.cell.runtime.model.failure import ModelFailure
from bulkhead.cell.runtime.usage import Tokens
from bulkhead.common.times import timestamp
from bulkhead.common.types import Json
from bulkhead.store.documents import Document, Documents

_PLACE = ("oncall", "budget", "budget")
# Several days are kept, so that a clock that is set to another day and back does not bring today's tokens back.
_DAYS_KEPT = 5

log = logging.getLogger(__name__)


class OutOfTokens(ModelFailure):
    """The model may not be asked again today."""


@dataclass
class _Spending:
    """What every share of a budget has in common."""

    # By day. The one that was last spent on comes last.
    days: dict[str, int] = field(default_factory=dict)
    # The days on which people were told that the tokens had run out.
    told: list[str] = field(default_factory=list)
    saved: bool = True
    # What the requests that are under way are expected to use, and what the latest one did use.
    reserved: int = 0
    latest: int = 0
    settled: asyncio.Event = field(default_factory=asyncio.Event)


class Budget:
    """The day's tokens, without those kept for critical alerts. `share_of` gives a turn its own view of them."""

    def __init__(
        self,
        store: Documents,
        per_day: int,
        critical_percent: int = 0,
        is_critical: Callable[[str], bool] = lambda _: False,
    ) -> None:
        self._store, self._per_day, self._kept = store, per_day, per_day * critical_percent // 100
        self._is_critical, self._spending = is_critical, _Spending()
        self._incident: str | None = None
        # Each is given a sentence for people, once on each day that the tokens run out.
        self.listeners: list[Callable[[str], None]] = []

    async def start(self) -> None:
        if kept := await self._store.get(*_PLACE):
            self._spending.days = kept.get("days") or {kept["day"]: kept["spent"]}
            self._spending.told = kept.get("told", [])

    def share_of(self, thread: Json) -> "Budget":
        """Return what a turn may draw on. That grows if its alert becomes critical, or a critical one joins it."""
        share = copy(self)
        share._incident = thread.get("incident")
        return share

    @property
    def _left_in_all(self) -> int:
        return self._per_day - self._spending.days.get(timestamp()[:10], 0)

    @property
    def left(self) -> int:
        return self._left_in_all - (0 if self._incident and self._is_critical(self._incident) else self._kept)

    def check(self) -> None:
        """Raise if nothing is left."""
        if self.left <= 0:
            self._tell_if_used_up()
            raise OutOfTokens(self._why())

    def _why(self) -> str:
        if self._left_in_all > 0:
            return (
                "Today's tokens are used up, except those kept for critical alerts: incidents.tokens_per_day and "
                "incidents.critical_percent in agent.toml."
            )
        return "Today's tokens are used up: incidents.tokens_per_day in agent.toml."

    def _tell_if_used_up(self) -> None:
        spending, today = self._spending, timestamp()[:10]
        if self._left_in_all > self._kept or today in spending.told:
            return
        spending.told, spending.saved = [*spending.told, today][-_DAYS_KEPT:], False
        text = f"{self._why()} Until midnight UTC, work that has no tokens runs on triage alone, without the model."
        log.warning("%s", text)
        for listener in self.listeners:
            listener(text)

    @asynccontextmanager
    async def request(self, used: Tokens, expected: int) -> AsyncIterator[None]:
        """Admit one request to the model. If those under way may use all that is left, it waits to see."""
        spending = self._spending
        while 0 < self.left <= spending.reserved:
            await spending.settled.wait()
        self.check()
        expected = max(expected, spending.latest)
        spending.reserved += expected
        try:
            with self.charging(used):
                yield
        finally:
            spending.reserved -= expected
            spending.settled.set()
            spending.settled = asyncio.Event()

    @contextmanager
    def charging(self, used: Tokens) -> Iterator[None]:
        """Charge today with whatever the block adds to `used`."""
        spending, before = self._spending, used.total
        try:
            yield
        finally:
            if tokens := used.total - before:
                today = timestamp()[:10]
                spending.days[today] = spending.days.pop(today, 0) + tokens
                spending.days = dict(list(spending.days.items())[-_DAYS_KEPT:])
                spending.latest, spending.saved = tokens, False
                self._tell_if_used_up()

    async def save(self) -> None:
        spending = self._spending
        if spending.saved:
            return
        spending.saved = True  # Tokens that are spent during the write clear this again.
        try:
            kept = {"days": dict(spending.days), "told": spending.told}
            await self._store.put(_PLACE[0], [Document(*_PLACE[1:], 0, kept)])
        except BaseException:
            spending.saved = False
            raise
