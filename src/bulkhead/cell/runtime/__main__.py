import gc

gc.disable()  # Until `startup.run` has started it.

import asyncio
import os
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from bulkhead.cell import startup
from bulkhead.cell.messages import sockets
from bulkhead.cell.messages.gateway_runtime.cell import RuntimeHealth
from bulkhead.cell.messages.supervisor_compartment import Stop
from bulkhead.cell.messages.supervisor_runtime import CheckModel, Reseal, StartRuntime
from bulkhead.cell.runtime.api import automation as automation_api
from bulkhead.cell.runtime.api import cell as cell_api
from bulkhead.cell.runtime.api import incidents as incidents_api
from bulkhead.cell.runtime.api import memory as memory_api
from bulkhead.cell.runtime.api import reports as reports_api
from bulkhead.cell.runtime.api import reviews as reviews_api
from bulkhead.cell.runtime.api import threads as threads_api
from bulkhead.cell.runtime.backup import Backup, restoring
from bulkhead.cell.runtime.budget import Budget
from bulkhead.cell.runtime.investigator import Investigator
from bulkhead.cell.runtime.memory.corrections import Corrections
from bulkhead.cell.runtime.memory.entries import Memory
from bulkhead.cell.runtime.memory.insights import Insights
from bulkhead.cell.runtime.oncall.automation import Automation
from bulkhead.cell.runtime.oncall.charts import Charts
from bulkhead.cell.runtime.oncall.follow_up import FollowUp
from bulkhead.cell.runtime.oncall.incident_api import IncidentApi
from bulkhead.cell.runtime.oncall.incidents import Incidents
from bulkhead.cell.runtime.oncall.notice_state import NoticeState
from bulkhead.cell.runtime.oncall.notifications import Notifier
from bulkhead.cell.runtime.oncall.outbox import Outbox
from bulkhead.cell.runtime.oncall.queue import Queue
from bulkhead.cell.runtime.oncall.reflection import reflect
from bulkhead.cell.runtime.oncall.reports import Reports
from bulkhead.cell.runtime.oncall.resolution import Resolving
from bulkhead.cell.runtime.oncall.retries import Retries
from bulkhead.cell.runtime.oncall.reviews import Reviews
from bulkhead.cell.runtime.oncall.schedules import Schedules
from bulkhead.cell.runtime.oncall.sorting import Sorting
from bulkhead.cell.runtime.order import ORDER
from bulkhead.cell.runtime.retention import Retention
from bulkhead.cell.runtime.storage import Storage
from bulkhead.cell.runtime.threads import Threads
from bulkhead.common.ipc import rpc
from bulkhead.common.linux import seccomp
from bulkhead.common.tasks import Tasks
from bulkhead.config.agent import Agent

tasks = Tasks()


async def start(settings: StartRuntime) -> rpc.Handlers:
    config = Agent.model_validate(settings.config)
    proxy = await rpc.connect("proxy", sockets.path("runtime", "proxy"))
    storage = Storage(config.store, asdict(settings), proxy, Path(sockets.STATE))
    await storage.open()
    _run_for_life(storage.keep())
    upkeep: rpc.Handlers = {Stop: lambda _: storage.leave(), Reseal: lambda _: storage.reseal()}
    if settings.restoring:
        return {**upkeep, **restoring(storage.documents, storage.blobs)}
    backup = Backup(storage.documents, storage.blobs)
    store, blobs = backup.documents, backup.blobs
    memory = Memory(store, blobs)
    insights = Insights(memory, store)
    investigator = Investigator(config, settings.skills, settings.hooks, memory, insights)
    incidents = Incidents(config, store)
    schedules = Schedules(config.schedules, store)
    budget = Budget(store, config.incidents.tokens_per_day, config.incidents.critical_percent, incidents.is_critical)
    threads = Threads(config, store, blobs, proxy, investigator, budget, incidents.limits, incidents.resolution)
    investigator.sorting = sorting = Sorting(config.incidents, incidents, threads, proxy)
    follow_up = FollowUp(
        config, incidents, threads, sorting, has_triage=any(each["triage"] for each in settings.skills)
    )
    incidents.before_resolving = Resolving(threads, proxy)
    memory.before_reading = Corrections(insights, threads, store, proxy).apply
    outboxes = [Outbox(name, channel, store, proxy) for name, channel in config.notifications.items()]
    await ORDER.start(store)
    # The threads ask whether their groups are live as they start, so the incidents come first.
    parts: list[Threads | Incidents | Schedules | Budget | Outbox] = [incidents, threads, schedules, budget, *outboxes]
    for part in parts:
        await part.start()
    queue = Queue(config, threads, incidents, schedules, budget, follow_up)
    retries = Retries(threads, incidents)
    notifier = Notifier(config, threads, incidents, retries, budget, outboxes)
    incident_api = IncidentApi(incidents, schedules, queue, threads, retries, settings.temporary)

    def health() -> RuntimeHealth:
        lost = " ".join(filter(None, (outbox.problem for outbox in outboxes))) or None
        return RuntimeHealth(len(threads.running), storage.problem, investigator.model_problem, lost)

    reviews = Reviews(config, store, incidents, threads, insights)
    offered = {
        **threads_api.handlers(threads, store),
        **incidents_api.handlers(incident_api),
        **reports_api.handlers(Reports(config, store, incidents, threads, incident_api, reviews)),
        **reviews_api.handlers(reviews, Charts(config, store, incidents, threads)),
        **automation_api.handlers(Automation(incidents, schedules, threads, incident_api)),
        **memory_api.handlers(memory),
        **cell_api.handlers(store, health),
    }
    if config.slack:
        from bulkhead.cell.runtime.api import slack as slack_api

        offered |= slack_api.handlers(store)
    await rpc.serve(sockets.path("gateway", "runtime"), offered)
    if not settings.temporary:
        await notifier.tell_of_cut_off_runs(schedules)
        wording = NoticeState(incidents, incident_api, threads, proxy).wording
        _run_for_life(queue.run(), *(outbox.run(wording, config.url) for outbox in outboxes))
        if config.retention.threads_days or config.retention.incidents_days:
            _run_for_life(Retention(config.retention, store, threads, incidents, reviews).run())
        if config.model:
            _run_for_life(reflect(insights, threads, investigator, budget), retries.watch(investigator.check_model))
    if os.environ.get("BULKHEAD_EXPECT_QUESTION"):
        # The model's libraries load while the gateway starts. This waits until `startup.run` has set the collector up.
        asyncio.get_running_loop().call_soon(investigator.warm_up)
    return {**upkeep, **backup.handlers(), CheckModel: lambda _: investigator.check_model()}


def _run_for_life(*works: Coroutine[Any, Any, None]) -> None:
    """Start tasks that must never end. If one does, the process exits, so that the cell does not look healthy."""
    for work in works:
        tasks.start(work).add_done_callback(lambda _: os._exit(1))


os.environ.update(PYDANTIC_AI_NO_VERSION_CHECK="1", PYDANTIC_AI_NO_BANNER="1", DO_NOT_TRACK="1")
seccomp.forbid_running_programs()
startup.run(StartRuntime, start)
