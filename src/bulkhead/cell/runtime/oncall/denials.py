"""Finds out whether a person has lately denied a fix, in any thread."""

from bulkhead.cell.messages.runtime_proxy import ListRecentChanges
from bulkhead.cell.runtime.threads import Threads
from bulkhead.cell.runtime.time_text import utc
from bulkhead.cell.runtime.turn import Turn
from bulkhead.common.ipc import rpc
from bulkhead.common.text.safe import one_line

_RECENT_SECONDS = 6 * 3600
_MOST_THREADS = 20


async def latest(turn: Turn, command: str, threads: Threads, proxy: rpc.Peer) -> str | None:
    """Return a sentence about the latest denial of a command, if there is one."""
    recent = await proxy.ask(ListRecentChanges(_RECENT_SECONDS))
    denied = {each.id: each.thread for each in recent if each.state == "denied" and each.connector in turn.connectors}
    for id in list(dict.fromkeys(filter(None, denied.values())))[:_MOST_THREADS]:
        events = await threads.events(id)
        calls = {event["call"] for event in events if event["type"] == "call" and event["command"] == command}
        for write in reversed(await threads.writes(id) if calls else []):
            if write["id"] in denied and write["call"] in calls:
                reason = f": {one_line(write['outcome'], 200).rstrip('.')}" if write["outcome"] else ", with no reason"
                when = utc(write["decided"] or write["time"])
                return f"{write['decided_by']} denied the same fix at {when} (approval {write['id']}){reason}."
    return None
