"""The interface for storing JSON documents in partitions. It asks only for what any document database offers."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from bulkhead.common.types import Json


@dataclass(frozen=True)
class Document:
    kind: str
    id: str
    order: int
    body: Json
    # The pieces of its text that a search can find.
    passages: Sequence[str] = ()


@dataclass(frozen=True)
class Hit:
    id: str
    passage: str
    # Higher is better. Scores compare only within one search.
    score: float
    # How many of the words the passage contains.
    matched: int


class Documents(Protocol):
    async def put(self, partition: str, documents: Sequence[Document], *, durable: bool = False) -> None:
        """Add or replace the documents, either all of them or none."""

    async def get(self, partition: str, kind: str, id: str) -> Json | None: ...

    async def scan(self, partition: str, kind: str, *, after: int = -1, limit: int | None = None) -> list[Json]:
        """Return one partition's documents of a kind, in ascending order."""

    async def latest(self, kind: str, *, before: int | None = None, limit: int) -> list[Json]:
        """Return the documents of a kind from all partitions, in descending order."""

    async def search(self, words: Sequence[str], limit: int) -> list[Hit]:
        """Return the passages that best match any of the words, best first."""

    async def remove(self, partition: str, kind: str | None = None, id: str | None = None) -> None:
        """Remove one document, all of one kind, or the whole partition.

        A whole partition, and any document that had passages, is erased beyond recovery.
        """

    def everything(self) -> AsyncIterator[tuple[str, Document]]:
        """Yield every document with its partition. One that changes meanwhile may be old, new or missing."""


async def newest_first(store: Documents, kind: str, page_size: int, pause: float = 0) -> AsyncIterator[Json]:
    """Yield all documents of a kind that has `order` in its body. Other work gets a turn between two pages."""
    before = None
    while page := await store.latest(kind, before=before, limit=page_size):
        for body in page:
            yield body
        before = page[-1]["order"]
        await asyncio.sleep(pause)
