"""An SQLCipher file with a schema version."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlcipher3 import dbapi2

from bulkhead.wire.errors import BulkheadError


class Database:
    def __init__(self, path: str, key: str, migrations: Sequence[str], label: str) -> None:
        """`migrations[n]` leads from version n to n + 1. A released migration is never edited, only followed."""
        self._label = label
        self._durable = True
        with self._explained():
            self._connection: sqlite3.Connection = dbapi2.connect(path, isolation_level=None)
            self._connection.row_factory = dbapi2.Row
            # A raw key: it is random already, and stretching it would slow every start.
            self._connection.executescript(f"PRAGMA cipher_log_level = NONE; PRAGMA key = \"x'{key}'\";")
            version = self._connection.execute("PRAGMA user_version").fetchone()[0]
            if version > len(migrations):
                raise BulkheadError(
                    f"The {label} has format {version}, from a newer Bulkhead; this one reads up to {len(migrations)}. "
                    "Nothing was changed. Upgrade Bulkhead."
                )
            self._connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;"
                "PRAGMA temp_store = MEMORY;"
            )
            for number, script in enumerate(migrations[version:], version + 1):
                self._connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT;")

    def execute(self, sql: str, *parameters: Any) -> list[sqlite3.Row]:
        with self._explained():
            return self._connection.execute(sql, parameters).fetchall()

    @contextmanager
    def transaction(self, *, durable: bool = True) -> Iterator[None]:
        """Every commit survives a crash of the process. A durable one survives a power cut too."""
        if durable != self._durable:
            self.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._durable = durable
        self.execute("BEGIN IMMEDIATE")
        try:
            yield
            self.execute("COMMIT")
        finally:
            self._connection.rollback()

    def forget_deleted(self) -> None:
        """Deleted rows are overwritten in the file, but linger in the write-ahead log until it is cut."""
        self.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except dbapi2.Error as error:
            advice = "Check the disk that holds state/, or restore state/ from a backup."
            raise BulkheadError(f"The {self._label} cannot be used: {error}. {advice}", "unavailable") from error
