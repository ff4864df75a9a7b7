"""Writes the audit log. It holds no bodies, and each entry's hash covers the one before it."""

import asyncio
import hashlib
import json
import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

from bulkhead.common.errors import BulkheadError
from bulkhead.common.telemetry import trace
from bulkhead.common.times import timestamp
from bulkhead.store.database import Database

GENESIS = "0" * 64
MAX_TEXT = 2000
_BATCH_SECONDS = 0.1
_MAX_WAITING = 10_000
_ANNOUNCE_SECONDS = 60
_SECRET_PARAMETER = re.compile(r"(?i)((?:password|passwd|secret|token|api[_-]?key|sig|signature)=)[^&]+")

log = logging.getLogger(__name__)


def chained(previous: str, seq: int, entry: str) -> str:
    return hashlib.sha256(f"{previous}\n{seq}\n{entry}".encode()).hexdigest()


class Audit:
    def __init__(self, db: Database) -> None:
        self.db = db
        # These entries are not in the chain yet. The first `_kept_ahead` are also in a table, for after a crash.
        rows = db.execute("SELECT entries FROM audit_ahead ORDER BY rowid")
        self._waiting: list[str] = [entry for (entries,) in rows for entry in entries.split("\n")]
        self._kept_ahead = len(self._waiting)
        self._timer: asyncio.TimerHandle | None = None
        self._failing = False
        self._announced, self._announce_at = (0, GENESIS), 0.0
        self.flush()

    def note(self, event: str, **fields: object) -> None:
        """Add an entry that may reach the disk a moment later, in a batch. This is for what has happened already."""
        if not self._failing or len(self._waiting) < _MAX_WAITING:
            self._waiting.append(_entry(event, fields))
        self._timer = self._timer or asyncio.get_running_loop().call_later(_BATCH_SECONDS, self._flush_batch)

    async def note_ahead(self, event: str, **fields: object) -> None:
        """Add an entry that outlasts a crash of the proxy once this returns. Those made together share one commit.

        It waits in a table with no index, so a commit need not encrypt a page for each index.
        """
        self.check()
        self.note(event, **fields)
        await asyncio.sleep(0)
        if entries := self._waiting[self._kept_ahead :]:
            with self.db.transaction(durable=False, on_commit=self._all_kept_ahead):
                self.db.execute("INSERT INTO audit_ahead VALUES (?)", "\n".join(entries))

    def _all_kept_ahead(self) -> None:
        self._kept_ahead = len(self._waiting)

    def check(self) -> None:
        """Raise if the log cannot be written, because what cannot be recorded must not be done."""
        if self._failing:
            self.flush()

    def write(self, event: str, **fields: object) -> None:
        """Add an entry, which outlasts even a power cut once this returns."""
        with self.commit() as entries:
            entries.append((event, fields))

    @contextmanager
    def commit(self, *, durable: bool = True) -> Iterator[list[tuple[str, dict[str, object]]]]:
        """The entries that the block lists and its changes to the ledger reach the disk together or not at all."""
        entries: list[tuple[str, dict[str, object]]] = []
        with self.db.transaction(durable=durable, on_commit=self._clear_waiting):
            yield entries
            self._append([*self._waiting, *(_entry(*each) for each in entries)])
            if self._kept_ahead:
                self.db.execute("DELETE FROM audit_ahead")

    def _clear_waiting(self) -> None:
        self._waiting, self._kept_ahead = [], 0

    def flush(self) -> None:
        if self._waiting:
            with self.commit(durable=False):
                pass
        self._failing = False

    def announce(self, at_once: bool) -> None:
        """Tell telemetry the head, if that has moved, so that a copy of it is kept elsewhere."""
        if at_once or time.monotonic() >= self._announce_at:
            self.flush()
            if (head := self._head()) != self._announced:
                self._announced, self._announce_at = head, time.monotonic() + _ANNOUNCE_SECONDS
                trace.event("bulkhead.audit.head", {"head": f"{head[0]}:{head[1]}"})

    def _head(self) -> tuple[int, str]:
        last = self.db.execute("SELECT seq, hash FROM audit ORDER BY seq DESC LIMIT 1")
        return (last[0][0], last[0][1]) if last else (0, GENESIS)

    def _flush_batch(self) -> None:
        self._timer = None
        try:
            self.flush()
        except BulkheadError as error:
            self._failing = True
            log.error("%s", error)

    def _append(self, entries: list[str]) -> None:
        count, head = self._head()
        for seq, entry in enumerate(entries, count + 1):
            head = chained(head, seq, entry)
            self.db.execute("INSERT INTO audit VALUES (?, ?, ?)", seq, entry, head)


def _entry(event: str, fields: dict[str, object]) -> str:
    given = {name: value for name, value in fields.items() if value is not None}
    if url := given.get("url"):
        given["url"] = _SECRET_PARAMETER.sub(r"\1[redacted]", str(url)[:MAX_TEXT])
    return json.dumps({"time": timestamp(), "event": event} | given)
