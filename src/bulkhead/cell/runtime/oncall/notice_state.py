"""Reads the present state of whatever a queued notification is about, at the moment that it is sent."""

from dataclasses import dataclass

from bulkhead.cell.messages.runtime_proxy import ListWrites
from bulkhead.cell.runtime import writes
from bulkhead.cell.runtime.oncall import notice_text
from bulkhead.cell.runtime.oncall.incident_api import IncidentApi
from bulkhead.cell.runtime.oncall.incidents import Incidents
from bulkhead.cell.runtime.threads import Threads
from bulkhead.common.ipc import rpc
from bulkhead.common.ipc.message import plain
from bulkhead.common.types import Json


@dataclass(frozen=True)
class NoticeState:
    incidents: Incidents
    incident_api: IncidentApi
    threads: Threads
    proxy: rpc.Peer

    async def wording(self, news: Json) -> Json | None:
        """Return a notification as it should read now, or None if it has been overtaken."""
        if notice_text.needs_ledger(news):
            incident = await self.incidents.find(news["incident"]) if "parts" in news and news["incident"] else None
            changed = bool(incident and writes.any_sent(await self._writes(incident)))
            return notice_text.current(news, await self._ledger(news["thread"]), changed_before=changed)
        if news["event"] not in ("opened", "resolved"):
            return news
        if not (incident := await self.incidents.find(news["incident"])):
            return news | {"text": "The incident has since been deleted."}
        if incident.get("parent"):  # Its leader's messages cover it.
            return None
        if news.get("escalated") and all(each["severity"] != "critical" for each in self.incidents.firing(incident)):
            return None
        if news["event"] == "opened":
            return await self._opened(news, incident)
        family, done = await self.incidents.family(incident), await self._writes(incident)
        # This is asked last, since an alert can fire again during those reads.
        return None if self.incidents.is_live(incident["id"]) else notice_text.resolved(news, family, done)

    async def _opened(self, news: Json, incident: Json) -> Json:
        joined = await self.incident_api.joined(incident)
        running = self.threads.running.get(joined["thread"] or "")
        tokens = running.turn.daily_tokens if running else None
        out_of_tokens = bool(tokens and tokens.left <= 0)
        return notice_text.opened(news, joined, self.incidents.firing(incident), out_of_tokens=out_of_tokens)

    async def _ledger(self, thread: str) -> list[Json]:
        return writes.described(plain(await self.proxy.ask(ListWrites(thread))))

    async def _writes(self, incident: Json) -> list[Json]:
        found = []
        for id in incident["threads"]:
            # The ledger keeps a deleted thread's writes, and a thread keeps those that the ledger has pruned.
            events = await self.threads.events(id)
            found += writes.of_thread(events, await self._ledger(id))
        return found
