"""An SQLCipher file with a schema version."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlcipher3 import dbapi2

from bulkhead.common.errors import BulkheadError
from bulkhead.store.mark import Mark

if TYPE_CHECKING:  # sqlcipher3 has no types. Importing sqlite3 would load a second SQLite.
    import sqlite3

# This is outside the migrations, since every database has it and no release needs to know of it.
_COUNTER = "CREATE TABLE IF NOT EXISTS commits AS SELECT 0 AS number"


def connect(path: str, key: str) -> "tuple[sqlite3.Connection, int]":
    """Open the database, and return it with its schema version."""
    connection = dbapi2.connect(path, isolation_level=None)
    connection.row_factory = dbapi2.Row
    try:
        # A raw key: it is random already, and stretching it would slow every start.
        connection.executescript(f"PRAGMA cipher_log_level = NONE; PRAGMA key = \"x'{key}'\";")
        connection.execute("SELECT 1 FROM sqlite_schema")
        return connection, connection.execute("PRAGMA user_version").fetchone()[0]
    except dbapi2.Error:
        connection.close()
        raise


class Database:
    def __init__(
        self,
        path: str,
        key: str,
        migrations: Sequence[str],
        label: str,
        previous: str | None = None,
        mark: Mark | None = None,
    ) -> None:
        """`migrations[n]` leads from version n to n + 1. A released migration is never edited, only followed.

        A file that is still under the `previous` key is put under `key`, in one transaction.
        """
        self._label, self._path, self._mark = label, Path(path), mark
        self._durable = True
        with self._explained():
            try:
                (self._connection, version), stale = connect(path, key), False
            except dbapi2.DatabaseError:
                if not previous:
                    raise
                (self._connection, version), stale = connect(path, previous), True
            if version > len(migrations):
                raise BulkheadError(
                    f"The {label} has format {version}, from a newer Bulkhead; this one reads up to {len(migrations)}. "
                    "Nothing was changed. Upgrade Bulkhead."
                )
            if mark:
                self._check_for_loss(mark, version)
            self._connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;"
                "PRAGMA temp_store = MEMORY;"
            )
            if stale:
                self._connection.executescript(f"PRAGMA rekey = \"x'{key}'\"")
            if previous:
                self.forget_deleted()
            for number, script in enumerate(migrations[version:], version + 1):
                self._connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT;")
            self._connection.execute(_COUNTER)
        if mark:
            self._inode = self._path.stat().st_ino
            with self.transaction():  # From here on, the mark says that there is a database.
                pass

    def _check_for_loss(self, mark: Mark, version: int) -> None:
        counted = self.execute("SELECT 1 FROM sqlite_schema WHERE name = 'commits'")
        commits = self.execute("SELECT number FROM commits")[0][0] if counted else 0
        if version == 0 and (mark.had_store or mark.commits):
            mark.report_loss(f"{self._label}, {self._path.name}, is missing or empty")
        elif commits < mark.commits:
            behind = f"it has {commits} of its {mark.commits} commits"
            mark.report_loss(f"{self._label}, {self._path.name}, is an older copy or has lost its end: {behind}")

    def check_in_place(self) -> None:
        """Raise if the file was deleted or replaced while it was open."""
        if self._mark and not (self._path.exists() and self._path.stat().st_ino == self._inode):
            advice = "What is written to it now will be lost. Stop the agent, and see `bulkhead restore --help`."
            raise BulkheadError(f"The {self._label}'s file was deleted or replaced. {advice}", "unavailable")

    def execute(self, sql: str, *parameters: Any) -> "list[sqlite3.Row]":
        with self._explained():
            changes = self._connection.total_changes
            rows = self._connection.execute(sql, parameters).fetchall()
        if not self._connection.in_transaction and self._connection.total_changes != changes:
            with self.transaction():  # The statement has committed by itself, and that is counted too.
                pass
        return rows

    @contextmanager
    def transaction(self, *, durable: bool = True, on_commit: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Every commit survives a crash of the process. A durable one survives a power cut too.

        This also raises if the commit was made and its mark could not be written. `on_commit` has been called by then.
        """
        if durable != self._durable:
            self.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._durable = durable
        self.execute("BEGIN IMMEDIATE")
        try:
            yield
            ((commits,),) = self.execute("UPDATE commits SET number = number + 1 RETURNING number")
            self.execute("COMMIT")
        finally:
            self._connection.rollback()
        on_commit()
        if self._mark:
            self._mark.write(commits, durable=durable)

    def forget_deleted(self) -> None:
        """Deleted rows are overwritten in the file, but linger in the write-ahead log until it is cut.

        It cannot be cut while a backup reads the file. This does not wait for that, so a later call does the work.
        """
        self.execute("PRAGMA busy_timeout = 0")
        self.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        self.execute("PRAGMA busy_timeout = 5000")

    def close(self) -> None:
        """This moves all that is in the write-ahead log into the file itself."""
        self._connection.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except dbapi2.Error as error:
            advice = "Check the disk that holds state/, or see `bulkhead restore --help`."
            raise BulkheadError(f"The {self._label} cannot be used: {error}. {advice}", "unavailable") from error
