"""A thread in the store: its summary, its numbered events, and the messages that the model has seen."""

import asyncio
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import cast

from bulkhead.cell.messages.events import Event, MessageEvent, NoticeEvent, RawFields
from bulkhead.cell.runtime.order import ORDER
from bulkhead.cell.runtime.usage import Tokens
from bulkhead.common.errors import BulkheadError
from bulkhead.common.telemetry import meters
from bulkhead.common.text.safe import well_formed
from bulkhead.common.times import timestamp
from bulkhead.common.types import Json, Mode
from bulkhead.store.documents import Document, Documents

_DRAFT_CHARACTERS = 2000


def subject_of(summary: Json) -> str:
    """Return the words that describe a thread, for triage and for searching memory."""
    return str(summary.get("subject") or summary["title"])


class Thread:
    def __init__(self, store: Documents, summary: Json, strict: bool) -> None:
        self._store, self._strict = store, strict
        self.summary = summary
        self.id: str = summary["id"]
        self.used = time.monotonic()
        self.deleted = False
        self._writing = asyncio.Lock()
        self._grown = asyncio.Event()
        # The end of the reply that the model is writing. It is never stored.
        self.draft = ""
        self._redrafted = asyncio.Event()
        # With strict residency, what may not be stored is kept here until the thread goes idle.
        self._whole_events: dict[int, Json] = {}
        self._whole_messages: dict[int, Json] = {}

    @property
    def subject(self) -> str:
        return subject_of(self.summary)

    def mode_changes(self, mode: Mode | None, default: Mode) -> Json:
        """Return the changes to the summary that give it a mode. Going read-only keeps the mode to go back to."""
        had = self.summary["mode"] or default
        if mode == "read-only" and had != "read-only" and self.summary["turns"]:
            return {"mode": mode, "writable": had}
        return {"mode": mode}

    async def add(self, event: Event, *, raw: RawFields | None = None, changes: Json | None = None) -> None:
        """Append an event. `raw` holds its fields that quote a tool's output, and `changes` are made to the summary."""
        async with self._writing:
            if self.deleted:
                raise BulkheadError(f"Thread {self.id} was deleted.", "not_found")
            seq = self.summary["events"] + 1
            bare: Json = {"seq": seq, "time": timestamp(), "type": event["type"], **event}
            whole = {**bare, **(raw or {})}
            summary = self.summary | (changes or {}) | {"events": seq, "updated": bare["time"]}
            if event["type"] == "message":
                summary["messaged"] = seq
            documents = [
                Document("event", str(seq), seq, bare if self._strict else whole),
                Document("thread", self.id, summary["order"], summary),
            ]
            if event["type"] == "question":
                documents.append(Document("running", self.id, summary["order"], {"id": self.id}))
            await self._store.put(self.id, documents, durable=event["type"] in ("question", "message"))
            if event["type"] == "end":
                await self._store.remove(self.id, "running")
            self.summary, self.used = summary, time.monotonic()
            if raw and self._strict:
                self._whole_events[seq] = whole
        self.wake()

    async def add_notice(self, text: str, *, changes: Json | None = None) -> None:
        await self.add(NoticeEvent(type="notice", text=text), changes=changes)

    async def count(self, used: Tokens) -> None:
        """Count tokens that were used on the thread outside any turn."""
        await self._amend(lambda summary: {"tokens": summary["tokens"] + used.total})
        await self.note_use(used, self.summary.get("trigger", "person"), self.summary["person"], turn=False)

    async def detach(self) -> None:
        """Forget the thread's incident, which has been deleted."""
        await self._amend(lambda _: {"incident": None})

    async def keep_alert(self, alert: Json) -> None:
        await self._store.put(self.id, [Document("alert", self.id, 0, alert)])

    async def alert(self) -> Json | None:
        """Return the alert that the thread last investigated, if it has."""
        return await self._store.get(self.id, "alert", self.id)

    async def unread(self) -> list[MessageEvent]:
        """Return the messages that are not yet in the model's history."""
        return await self.messages_after(self.summary.get("given", 0))

    async def messages_after(self, seq: int) -> list[MessageEvent]:
        """Return the messages that were sent to the thread's running turns after the event `seq`."""
        if self.summary.get("messaged", 0) <= seq:
            return []
        return [event for event in await self.events(seq) if event["type"] == "message"]

    async def note_given(self, seq: int) -> None:
        await self._amend(lambda _: {"given": seq})

    async def _amend(self, changes: Callable[[Json], Json]) -> None:
        async with self._writing:
            if not self.deleted:
                self.summary |= changes(self.summary)
                await self._store.put(self.id, [Document("thread", self.id, self.summary["order"], self.summary)])

    async def note_use(self, used: Tokens, trigger: str, person: str, *, turn: bool) -> None:
        meters.count("tokens", used.total, trigger=trigger, person=person)
        order = ORDER.next()
        use = {"order": order, "thread": self.id, "trigger": trigger, "person": person, "turn": turn}
        use |= {"time": time.time(), "tokens": used.total, "split": asdict(used)}
        async with self._writing:
            if not self.deleted:
                await self._store.put(self.id, [Document("usage", str(order), order, use)])

    def wake(self) -> None:
        self._grown.set()
        self._grown = asyncio.Event()

    def set_draft(self, text: str) -> None:
        self.draft = well_formed(text[-_DRAFT_CHARACTERS:])
        self._redrafted.set()
        self._redrafted = asyncio.Event()

    async def wait_for_draft(self, known: str) -> None:
        while self.draft == known:
            await self._redrafted.wait()

    async def events(self, after: int = 0, limit: int | None = None) -> list[Event]:
        stored = await self._store.scan(self.id, "event", after=after, limit=limit)
        return cast(list[Event], [self._whole_events.get(event["seq"], event) for event in stored])

    async def wait_for_events(self, after: int, *, even_if_idle: bool = False) -> None:
        if self.summary["events"] <= after and (even_if_idle or self.summary["status"] == "running"):
            await self._grown.wait()

    async def messages(self, *, as_stored: bool = False) -> list[Json]:
        stored = await self._store.scan(self.id, "message")
        whole = {} if as_stored else self._whole_messages
        return [whole.get(number, message) for number, message in enumerate(stored) if message]

    async def put_messages(self, first: int, whole: list[Json], bare: Iterable[Json]) -> None:
        """Store messages from the number `first` on. An empty one erases the one at its number.

        `bare` has the same messages without tools' output. It is read only under strict residency.
        """
        stored = enumerate(bare if self._strict else whole, first)
        documents = [Document("message", str(number), number, message) for number, message in stored]
        if self._strict:
            self._whole_messages.update(enumerate(whole, first))
        await self._store.put(self.id, documents)

    def drop_raw_events(self, keep: int) -> None:
        """Forget the raw fields that strict residency holds in memory, except those of the latest `keep` events."""
        given, held = self.summary.get("given", 0), list(self._whole_events.items())
        unread = [(seq, event) for seq, event in held if event["type"] == "message" and seq > given]
        self._whole_events = dict([*unread, *(held[-keep:] if keep else ())])
