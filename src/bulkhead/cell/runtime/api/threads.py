"""The handlers for threads."""

from collections.abc import Awaitable

from bulkhead.cell.messages.gateway_runtime.threads import (
    AskQuestion,
    CancelThread,
    DeleteThread,
    FollowThread,
    ListThreads,
    Page,
    ReadFile,
    ReadLog,
    SearchThreads,
    ShowThread,
    Summary,
    Thread,
    WakeThread,
)
from bulkhead.cell.runtime.api.answers import many, one
from bulkhead.cell.runtime.browse import Browse
from bulkhead.cell.runtime.threads import Threads
from bulkhead.common.ipc import rpc
from bulkhead.common.types import Json
from bulkhead.store.documents import Documents


def handlers(threads: Threads, store: Documents) -> rpc.Handlers:
    browse = Browse(threads, store)

    async def shown(summary: Awaitable[Json]) -> Summary:
        return Summary.model_validate(browse.shown(await summary))

    return {
        AskQuestion: lambda m: shown(threads.ask(m)),
        ListThreads: lambda m: many(Summary, browse.listing(m.before, m.limit)),
        SearchThreads: lambda m: many(Summary, browse.search(m.query, m.before, m.limit)),
        ShowThread: lambda m: one(Thread, browse.show(m.id)),
        ReadLog: lambda m: one(Page, browse.log(m.id, m.after, m.call, m.limit, m.wait)),
        FollowThread: lambda m: browse.follow(m.id, m.after, m.wait, m.draft),
        ReadFile: lambda m: browse.file(m.thread, m.name),
        CancelThread: lambda m: shown(threads.cancel(m.id)),
        DeleteThread: lambda m: threads.delete(m.id),
        WakeThread: lambda m: threads.wake_if_approved(m.id),
    }
