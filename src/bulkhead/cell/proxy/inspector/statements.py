"""An inspector for one connection to a database. It judges or describes each statement in turn.

Starting a process for each would take longer than a simple query does. One connection belongs to one call, so a
statement that broke the parser could mislead the proxy only about that call's own later statements.
"""

from functools import partial
from typing import Any

from bulkhead.cell.messages.proxy_inspector_sql import LookUp, StatementJob
from bulkhead.cell.proxy.inspector.frames import Frames
from bulkhead.common.ipc.message import decode, encode
from bulkhead.connectors.base.database import Rows


def serve(frames: Frames, parsers: Any) -> None:
    def look_up(name: str, *arguments: str) -> Rows | None:
        frames.send(encode(LookUp(name, list(arguments))))
        rows: Rows | None = decode(frames.receive(), Rows | None)  # type: ignore[arg-type]
        return rows

    while True:  # The proxy ends this process.
        job = decode(frames.receive(), StatementJob)
        work = parsers.describe if job.describe else parsers.judge
        frames.answer(partial(work, job.statement, job.options, look_up))
