"""Has the model rewrite the insight of each conversation that is over, one at a time and within the day's tokens."""

import asyncio
import logging
from functools import partial

from bulkhead.cell.runtime.browse import shown_events
from bulkhead.cell.runtime.budget import Budget
from bulkhead.cell.runtime.investigator import Investigator
from bulkhead.cell.runtime.memory.insights import Insights
from bulkhead.cell.runtime.thread import Thread
from bulkhead.cell.runtime.threads import Threads
from bulkhead.cell.runtime.transcript import transcript
from bulkhead.cell.runtime.usage import Tokens
from bulkhead.common.errors import BulkheadError

_LONGEST_RECORD = 40_000

log = logging.getLogger(__name__)


async def reflect(insights: Insights, threads: Threads, investigator: Investigator, budget: Budget) -> None:
    loop = await investigator.loop()

    async def ask(thread: Thread, instructions: str, record: str) -> str:
        used = Tokens()
        async with budget.request(used, len(record) // 3):
            reply = await loop.once(instructions, record, used)
        await thread.count(used)
        return reply

    while True:
        await asyncio.sleep(1)
        try:
            if budget.left > 0 and (id := await insights.due()) and id not in threads.running:
                thread = await threads.thread(id)
                room = min(loop.room // 2, _LONGEST_RECORD)
                record = transcript(await shown_events(threads, thread), room, results=False)
                report = partial(threads.report, thread, thread.summary.get("trigger", "person"))
                await insights.reflect(thread, partial(ask, thread), record, report)
        except BulkheadError as error:
            log.warning("An insight stays as it was drawn from its report. %s", error)
