"""Documents in an SQLCipher file."""

import json
import sys
from collections.abc import Sequence

from bulkhead.store.database import Database
from bulkhead.store.documents import Document
from bulkhead.wire.words import Json

MIGRATIONS = (
    """
    CREATE TABLE documents (
        partition TEXT NOT NULL, kind TEXT NOT NULL, id TEXT NOT NULL, position INTEGER NOT NULL, body TEXT NOT NULL,
        PRIMARY KEY (partition, kind, id)
    );
    CREATE INDEX documents_in_partition ON documents (partition, kind, position);
    CREATE INDEX documents_of_kind ON documents (kind, position)
    """,
)


class SqlcipherDocuments:
    def __init__(self, path: str, key: str) -> None:
        self._db = Database(path, key, MIGRATIONS, "thread store")

    async def put(self, partition: str, documents: Sequence[Document], *, durable: bool = False) -> None:
        with self._db.transaction(durable=durable):
            for each in documents:
                row = (partition, each.kind, each.id, each.order, json.dumps(each.body))
                self._db.execute("INSERT OR REPLACE INTO documents VALUES (?, ?, ?, ?, ?)", *row)

    async def get(self, partition: str, kind: str, id: str) -> Json | None:
        return next(iter(self._bodies("partition = ? AND kind = ? AND id = ?", partition, kind, id)), None)

    async def scan(self, partition: str, kind: str, *, after: int = -1, limit: int | None = None) -> list[Json]:
        where = "partition = ? AND kind = ? AND position > ? ORDER BY position LIMIT ?"
        return self._bodies(where, partition, kind, after, -1 if limit is None else limit)

    async def latest(self, kind: str, *, before: int | None = None, limit: int) -> list[Json]:
        where = "kind = ? AND position < ? ORDER BY position DESC LIMIT ?"
        return self._bodies(where, kind, sys.maxsize if before is None else before, limit)

    async def remove(self, partition: str, kind: str | None = None) -> None:
        with self._db.transaction(durable=kind is None):
            if kind is None:
                self._db.execute("DELETE FROM documents WHERE partition = ?", partition)
            else:
                self._db.execute("DELETE FROM documents WHERE partition = ? AND kind = ?", partition, kind)
        if kind is None:
            self._db.forget_deleted()

    def _bodies(self, where: str, *parameters: object) -> list[Json]:
        rows = self._db.execute(f"SELECT body FROM documents WHERE {where}", *parameters)
        return [json.loads(row["body"]) for row in rows]
