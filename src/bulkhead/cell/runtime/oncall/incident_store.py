"""The incidents' records, in memory and on the disk, and who is told when they change.

A group is a leader and the incidents whose `parent` it is. An incident on its own is a group of one. A group is live
while any of its incidents is open. All of a live group is in memory, so changing it never waits for the store.
"""

import asyncio
from collections.abc import Awaitable, Callable

from bulkhead.cell.messages.runtime_proxy import Resolution
from bulkhead.cell.runtime.order import ORDER
from bulkhead.common.errors import BulkheadError
from bulkhead.common.ids import new_id
from bulkhead.common.telemetry import trace
from bulkhead.common.times import timestamp
from bulkhead.common.types import Json
from bulkhead.store.documents import Document, Documents

_PARTITION = "incidents"
_TIMELINE = 100


def enqueue(incident: Json, thread: str | None = None) -> None:
    """Queue an investigation in a new thread, or again in `thread`. Until its triage, new members need no check."""
    incident |= {"queued": timestamp(), "place": ORDER.next(), "next_thread": thread or new_id("t")}
    incident |= {"again": bool(thread), "resumed": 0, "before_triage": True}
    incident |= {"held": False, "recheck": None, "rechecking": False}


def leader_id(incident: Json) -> str:
    return str(incident.get("parent") or incident["id"])


class IncidentStore:
    def __init__(self, store: Documents) -> None:
        self._store = store
        self.open: dict[str, Json] = {}
        # By its leader's ID, the open incidents of each live group.
        self.live: dict[str, dict[str, Json]] = {}
        # The resolved ones that are in a live group, or are not yet on the disk.
        self._closed: dict[str, Json] = {}
        # By key: the latest incident of each alert that has been heard of, while it is in memory.
        self._latest: dict[str, Json] = {}
        self._unsaved: dict[str, Json] = {}
        self._taking, self._saving = asyncio.Lock(), asyncio.Lock()
        # Each is told the incident and what became of it, once that is on the disk.
        self.listeners: list[Callable[[Json, str], None]] = []
        # It is told the threads of the groups that have ended, before that is on the disk. So no crash can leave a
        # group resolved and its approvals open.
        self.before_resolving: Callable[[dict[str, Resolution]], Awaitable[None]] | None = None
        self._resolved_threads: dict[str, Resolution] = {}

    async def start(self) -> None:
        for mark in await self._store.scan(_PARTITION, "open", after=0):
            incident = await self.get(mark["id"])
            self._latest[incident["key"]] = incident
            self.index(incident)
        for id in self.live:
            for incident in await self._load_group(id):
                ORDER.stay_above(incident.get("place", 0))

    def index(self, incident: Json) -> None:
        """List an incident as its `status` and `parent` say. Call `unindex` before changing either."""
        id = incident["id"]
        if incident["status"] == "open":
            self.open[id] = self.live.setdefault(leader_id(incident), {})[id] = incident
        else:
            self._closed[id] = incident

    def unindex(self, incident: Json) -> None:
        id, leader = incident["id"], leader_id(incident)
        self._closed.pop(id, None)
        if self.open.pop(id, None):
            del self.live[leader][id]
            if not self.live[leader]:
                del self.live[leader]

    def at_hand(self, id: str) -> Json | None:
        """Return an incident if it is in memory."""
        return self.open.get(id) or self._closed.get(id)

    def leaders(self) -> list[Json]:
        """Return the leader of each live group."""
        return [leader for id in self.live if (leader := self.at_hand(id))]

    def is_live(self, id: str) -> bool:
        return bool((incident := self.at_hand(id)) and leader_id(incident) in self.live)

    def leader(self, incident: Json) -> Json:
        """Return the leader of a live group's incident. Any other incident may be returned as it is."""
        return self.at_hand(leader_id(incident)) or incident

    def firing(self, incident: Json) -> list[Json]:
        """Return the open incidents of a group: the leader if it is one of them, and then the oldest first."""
        found = self.live.get(leader_id(incident), {}).values()
        return sorted(found, key=lambda each: (bool(each.get("parent")), each["order"]))

    def members(self, leader: Json) -> list[Json]:
        """Return the members that are in memory, which for a live group is all of them."""
        return [member for id in leader.get("member_ids", ()) if (member := self.at_hand(id))]

    async def family(self, incident: Json) -> list[Json]:
        """Return all of an incident's group that retention has left, the leader first."""
        leader = await self.find(leader_id(incident)) or incident
        return [leader, *[member for id in list(leader.get("member_ids", ())) if (member := await self.find(id))]]

    async def _load_group(self, id: str) -> list[Json]:
        """Bring into memory an incident, and its members if it has any."""
        if not (incident := await self.find(id)):
            return []
        found = [incident] if incident.get("parent") else await self.family(incident)
        return [self.open.get(each["id"]) or self._closed.setdefault(each["id"], each) for each in found]

    async def update_group(self, id: str, update: Callable[[Json], None]) -> None:
        """Change each incident of the group that `id` leads, live or not."""
        async with self._taking:
            for incident in await self._load_group(id):
                update(self.changed(incident))

    async def _by_key(self, key: str) -> Json | None:
        """Return the latest incident of an alert."""
        if key in self._latest:
            return self._latest[key]
        known = await self._store.get(_PARTITION, "key", key)
        return await self.find(known["id"]) if known else None

    def note(self, incident: Json, what: str, by: str | None = None) -> None:
        entries = [*incident["timeline"], {"time": timestamp(), "what": what, "by": by}]
        incident["timeline"] = entries[:1] + entries[1:][-_TIMELINE:]
        self.announce(incident, what)
        about = {"incident": incident["id"], "what": what, "by": by} | {k: incident[k] for k in ("source", "severity")}
        trace.event("bulkhead.incident", about, trace.of(incident["id"]))

    def announce(self, incident: Json, what: str) -> None:
        """Have the listeners told of something after the next save, with no entry in the timeline."""
        incident["untold"] = [*incident["untold"], what]
        self.changed(incident)

    def changed(self, incident: Json) -> Json:
        self._unsaved[incident["id"]] = incident
        if incident["status"] != "open":
            self._closed[incident["id"]] = incident
        return incident

    async def save(self) -> None:
        """Deliveries that arrive together share one write to the disk."""
        await asyncio.sleep(0)
        async with self._saving:
            while self._resolved_threads and self.before_resolving:
                resolved, self._resolved_threads = self._resolved_threads, {}
                try:
                    await self.before_resolving(resolved)
                except BaseException:
                    self._resolved_threads = resolved | self._resolved_threads
                    raise
            batch, self._unsaved = self._unsaved, {}
            told = {id: len(incident["untold"]) for id, incident in batch.items()}
            try:
                if batch:
                    documents = [document for each in batch.values() for document in self._documents(each)]
                    await self._store.put(_PARTITION, documents, durable=True)
            except BaseException:
                self._unsaved = batch | self._unsaved
                raise
            self._forget_ended_groups()
        for id, incident in batch.items():
            news, incident["untold"] = incident["untold"][: told[id]], incident["untold"][told[id] :]
            for what in news or ["changed"]:
                for listener in self.listeners:
                    listener(incident, what)

    def _forget_ended_groups(self) -> None:
        if self._taking.locked():  # A delivery may be about to reopen what it has loaded.
            return
        for id, incident in list(self._closed.items()):
            if id not in self._unsaved and leader_id(incident) not in self.live:
                self._forget(incident)

    def _forget(self, incident: Json) -> None:
        self._closed.pop(incident["id"], None)
        if self._latest.get(incident["key"], {}).get("id") == incident["id"]:
            del self._latest[incident["key"]]

    def _documents(self, incident: Json) -> list[Document]:
        id, mark = incident["id"], {"id": incident["id"]}
        documents = [
            Document("incident", id, incident["order"], incident | {"untold": []}),
            Document("open", id, int(incident["status"] == "open"), mark),
        ]
        # An older incident of the same alert can change with its group, and must not take the key back.
        if self._latest.get(incident["key"]) is incident:
            documents.append(Document("key", incident["key"], 0, mark))
        return documents

    async def delete_if_unchanged(self, incident: Json) -> bool:
        """Delete a resolved incident, unless its group is live or it has reopened since it was read. Say if it was."""
        id, key = incident["id"], incident["key"]
        async with self._taking, self._saving:
            if id in self._unsaved or self.is_live(id):
                return False
            if (await self.find(id) or {}).get("resolved") != incident["resolved"]:
                return False
            if await self._store.get(_PARTITION, "key", key) == {"id": id}:
                await self._store.remove(_PARTITION, "key", key)
            # The incident itself goes last, so that the next sweep finishes a deletion that was cut off.
            await self._store.remove(_PARTITION, "open", id)
            await self._store.remove(_PARTITION, "incident", id)
            self._forget(incident)
        return True

    async def find(self, id: str) -> Json | None:
        return self.at_hand(id) or await self._store.get(_PARTITION, "incident", id)

    async def get(self, id: str) -> Json:
        if not (found := await self.find(id)):
            raise BulkheadError(f"There is no incident {id}. `bulkhead incidents list` shows them.", "not_found")
        return found

    async def listing(self, only_open: bool, before: int | None, limit: int, leaders: bool = False) -> list[Json]:
        """List the newest first. With `leaders`, each group is listed once, and is open while it is live."""
        if only_open:
            found = self.leaders() if leaders else self.open.values()
            earlier = (each for each in found if before is None or each["order"] < before)
            return sorted(earlier, key=lambda each: -each["order"])[:limit]
        if not leaders:
            return await self._store.latest("incident", before=before, limit=limit)
        listed: list[Json] = []
        while len(listed) < limit and (page := await self._store.latest("incident", before=before, limit=500)):
            deleted = {id for id in {leader_id(each) for each in page if each.get("parent")} if not await self.find(id)}
            listed += (each for each in page if not each.get("parent") or each["parent"] in deleted)
            before = page[-1]["order"]
        return listed[:limit]
