"""Finds threads and what is on record for them. A thread that is in use stays in memory, as one object."""

from bulkhead.cell.messages.events import Event
from bulkhead.cell.messages.runtime_proxy import ListUndos, ListWrites
from bulkhead.cell.runtime import writes
from bulkhead.cell.runtime.files import Files
from bulkhead.cell.runtime.order import ORDER
from bulkhead.cell.runtime.report import report
from bulkhead.cell.runtime.thread import Thread
from bulkhead.common.errors import BulkheadError
from bulkhead.common.ipc import rpc
from bulkhead.common.ipc.message import plain
from bulkhead.common.text.safe import one_line
from bulkhead.common.times import timestamp
from bulkhead.common.types import Json
from bulkhead.config.agent import Agent
from bulkhead.store.blobs import Blobs
from bulkhead.store.documents import Documents


class ThreadStore:
    def __init__(self, config: Agent, store: Documents, blobs: Blobs, proxy: rpc.Peer) -> None:
        self.config, self._store, self._blobs, self._proxy = config, store, blobs, proxy
        self._in_memory: dict[str, Thread] = {}

    def new(self, id: str, title: str, person: str, about: Json) -> Thread:
        """Make a thread. It is not stored until its first question is."""
        summary: Json = {"id": id, "title": one_line(title), "person": person, "created": timestamp(), **about}
        summary |= {"order": ORDER.next(), "events": 0, "turns": 0, "tokens": 0, "mode": None, "told": []}
        return Thread(self._store, summary, self.config.residency == "strict")

    async def detach(self, id: str) -> None:
        """Make a thread forget its incident, if the thread still exists."""
        if await self.summary(id):
            await (await self.thread(id)).detach()

    async def summary(self, id: str) -> Json | None:
        return self._in_memory[id].summary if id in self._in_memory else await self._store.get(id, "thread", id)

    async def thread(self, id: str) -> Thread:
        if id not in self._in_memory:
            if not (summary := await self.summary(id)):
                raise BulkheadError(f"There is no thread {id}. `bulkhead threads list` shows them.", "not_found")
            self._in_memory.setdefault(id, Thread(self._store, summary, self.config.residency == "strict"))
        return self._in_memory[id]

    async def events(self, id: str) -> list[Event]:
        """Return a thread's events, or none if it has been deleted."""
        return await (await self.thread(id)).events() if await self.summary(id) else []

    def files(self, thread: Thread) -> Files:
        return Files(self._blobs, thread)

    async def ledger(self, id: str) -> list[Json]:
        """Return all that the ledger has for a thread now. It outlives the thread, so a deleted one has it too."""
        return writes.described(plain(await self._proxy.ask(ListWrites(id))))

    async def writes(self, id: str) -> list[Json]:
        """Return what a thread has changed or asked to change. An offer to send a plan as a person is left out."""
        return [each for each in await self.ledger(id) if not each["part_of"]]

    async def undos(self) -> dict[str, str]:
        """Return the thread of each of the latest undos that sent something, by the undo's ID."""
        return await self._proxy.ask(ListUndos())

    async def report(self, thread: Thread, trigger: str) -> Json | None:
        return report(await thread.events(), trigger, await self.writes(thread.id))
