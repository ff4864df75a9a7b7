"""A thread's cause as it stands. Its summary has one only once a turn has ended, and an approval can wait for long."""

from weakref import WeakKeyDictionary

from bulkhead.cell.runtime.report import Investigation
from bulkhead.cell.runtime.thread import Thread
from bulkhead.cell.runtime.threads import Threads
from bulkhead.cell.runtime.triage import listed_cause

# Lists are polled, and each member of a group asks, so a thread is read again only when its count of events has grown.
_known: WeakKeyDictionary[Thread, tuple[int, str | None]] = WeakKeyDictionary()


async def present_cause(threads: Threads, id: str) -> str | None:
    running = threads.running.get(id)
    if not running or not running.turn.clock.stopped:
        return (await threads.summary(id) or {}).get("cause")
    thread = running.turn.thread
    if thread not in _known or _known[thread][0] != thread.summary["events"]:
        events = await thread.events()
        cause = Investigation([(events, [])], thread.summary.get("trigger", "person")).diagnosis.cause
        untied = bool(cause and thread.summary.get("untied") and not cause.by_model)
        _known[thread] = len(events), listed_cause(cause.text, untied=untied) if cause else None
    return _known[thread][1]
