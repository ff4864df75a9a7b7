"""The model's tokens and their cost, added up by thread, by trigger or by person."""

import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass

from bulkhead.common.types import Json
from bulkhead.store.documents import Documents, newest_first

_PAGE = 500


@dataclass
class Tokens:
    # Those that were read from the provider's cache are in `cached_tokens`, and not here.
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    # How many of them have a known price, and what those cost in US dollars.
    priced_tokens: int = 0
    cost: float = 0

    @property
    def total(self) -> int:
        return self.input_tokens + self.cached_tokens + self.output_tokens

    def add(self, fresh: int, cached: int, output: int, cost: float | None) -> None:
        self.input_tokens += fresh
        self.cached_tokens += cached
        self.output_tokens += output
        if cost is not None:
            self.priced_tokens += fresh + cached + output
            self.cost += cost


async def records(store: Documents, since: float) -> AsyncIterator[tuple[float, Json, Json]]:
    """Yield each use of the model from a time on: when it was, its record, and the amounts to add up."""
    async for each in newest_first(store, "usage", _PAGE):
        # The records of earlier releases have their time as their order.
        if (moment := each.get("time", each["order"] / 1e6)) >= since:
            # A record in state format 1 has only the total.
            yield moment, each, {"tokens": each["tokens"], "turns": each["turn"], **each.get("split", {})}
        elif each["order"] < since * 1e6:  # An order is never below the time at which it was given.
            return


async def usage(store: Documents, by: str, days: float) -> list[Json]:
    sums = defaultdict[str, Counter[str]](Counter)
    async for _, record, amounts in records(store, time.time() - days * 86_400):
        sums[record[by]].update(amounts)
    rows = [{"name": name, **totals(added)} for name, added in sums.items()]
    return sorted(rows, key=lambda row: -row["tokens"])


def totals(added: Counter[str]) -> Json:
    row: Json = {key: int(added[key]) for key in ("tokens", "turns", "input_tokens", "cached_tokens", "output_tokens")}
    row["cost"] = round(added["cost"], 6) if added["priced_tokens"] else None
    return row | {"unpriced_tokens": added["tokens"] - added["priced_tokens"]}
