"""Starts the proxy: opens the ledger, puts the gate together, and listens for the other compartments."""

import gc

gc.disable()  # Until `startup.run` has started it.

from bulkhead.cell.proxy.inspector.starter import fork_starter
from bulkhead.common.linux import seccomp

if __name__ == "__main__":  # This comes before the other imports, so that the starter has none of them.
    seccomp.forbid_running_programs()
    starter = fork_starter()

import asyncio
import logging
from contextlib import closing, suppress
from functools import partial

from websockets.asyncio.server import unix_serve

from bulkhead.cell import startup
from bulkhead.cell.messages import gateway_proxy, runtime_proxy, sockets, supervisor_proxy
from bulkhead.cell.messages.calls import PersonCall, ThreadCall
from bulkhead.cell.messages.proxy_identity import GetCellCredential, ProxyStarted, RecordAccess
from bulkhead.cell.messages.shared import Authorize, ReadMeters, TakeSpans
from bulkhead.cell.messages.supervisor_compartment import Stop
from bulkhead.cell.proxy import routes as own_routes
from bulkhead.cell.proxy.admin_api import AdminApi
from bulkhead.cell.proxy.calls.guest_link import GuestLink
from bulkhead.cell.proxy.calls.sandbox_env import SandboxEnv
from bulkhead.cell.proxy.calls.server import Calls
from bulkhead.cell.proxy.dialer import Dialer
from bulkhead.cell.proxy.front_ends import FrontEnds
from bulkhead.cell.proxy.gate import budget
from bulkhead.cell.proxy.gate.gate import Gate
from bulkhead.cell.proxy.gate.hold import Holding
from bulkhead.cell.proxy.gate.pause import Pause
from bulkhead.cell.proxy.gate.rate import Rate
from bulkhead.cell.proxy.inspector.client import Inspector
from bulkhead.cell.proxy.ledger.approvals import Approvals
from bulkhead.cell.proxy.ledger.audit import Audit
from bulkhead.cell.proxy.ledger.schema import MIGRATIONS
from bulkhead.common.errors import BulkheadError
from bulkhead.common.ipc import rpc
from bulkhead.common.tasks import Tasks
from bulkhead.common.telemetry import meters, trace
from bulkhead.common.types import Json, Role
from bulkhead.common.upstreams import NETWORK
from bulkhead.store.database import Database
from bulkhead.store.mark import Mark

tasks = Tasks()


async def start(inspector: Inspector, given: supervisor_proxy.StartProxy) -> rpc.Handlers:
    logging.getLogger("websockets").setLevel(logging.ERROR)
    settings = given.settings
    identity = await rpc.connect("identity compartment", sockets.path("proxy", "identity"))
    mark = Mark(given.marks, sockets.STATE, "proxy", given.had_store)
    db = Database(f"{sockets.STATE}/ledger.db", given.key, MIGRATIONS, "ledger", given.previous_key, mark)
    audit = Audit(db)
    identity.offer(
        {RecordAccess: lambda m: audit.write("access", action=m.action, by=m.by, about=m.about, role=m.their_role)}
    )
    endpoints = await identity.ask(ProxyStarted())
    dialer = Dialer(settings.egress, partial(_corporate_proxy_login, identity))

    approvals = Approvals(db, audit, settings.limits.approval_seconds)
    holding, pause = Holding(approvals), Pause(db, audit, approvals)
    if mark.loss_accepted:  # The agent may have been paused, and an approval that looks unused may have been sent.
        audit.write("loss", store="ledger")
        pause.pause("Bulkhead")
        mark.end_acceptance()
    rates = {each.name: Rate(each.name, each.requests_per_second) for each in settings.connectors}
    gate = Gate(rates, identity, holding, pause, audit)
    front_ends = FrontEnds(settings, endpoints, gate, dialer, inspector)
    declared = {(each.name, each.address) for each in front_ends.listing()}
    approvals.void("Its connector was changed.", lambda each: (each.connector, each.upstream) not in declared)
    if pause.cap(settings.mode) == "read-only":
        approvals.void("The agent is read-only now.")
    tasks.start(_expire(approvals))
    if settings.audit_seconds:
        from bulkhead.cell.proxy.ledger.pruning import keep_pruning

        tasks.start(keep_pruning(audit, settings.audit_seconds))

    sandbox = SandboxEnv(front_ends.places, front_ends.authority.pem)
    guest = GuestLink(sandbox.files + given.skill_files, settings.limits.idle_seconds)
    places = budget.Places(settings.limits.calls, each=max(settings.limits.calls // 4, 4))
    calls = Calls(settings.limits, sandbox.variables, front_ends.serve, guest, identity, gate, audit, places)
    for caller, kind in (("gateway", PersonCall), ("runtime", ThreadCall)):
        path = sockets.path(caller, "proxy", "calls")
        rpc.keep(await unix_serve(partial(calls.serve, kind), path, compression=None, ping_interval=None))
    rpc.keep(await asyncio.start_unix_server(guest.attach, sockets.path("sandbox", "proxy", "link")))

    async def authorize(token: str, role: Role) -> str:
        return (await identity.ask(Authorize(token, role))).name

    def health(_: gateway_proxy.GetProxyHealth) -> gateway_proxy.ProxyHealth:
        pending = sum(each.state == "pending" for each in approvals.open())
        return gateway_proxy.ProxyHealth(sandbox=guest.up, paused=pause.on, pending=pending)

    def take_spans(message: TakeSpans) -> list[Json]:
        audit.announce(at_once=message.final)
        return trace.drain()

    def list_writes(message: runtime_proxy.ListWrites) -> list[runtime_proxy.Write]:
        from bulkhead.cell.proxy.ledger.writes import writes

        return writes(approvals, audit, message.thread, holding.holders)

    def list_undos(_: runtime_proxy.ListUndos) -> dict[str, str]:
        from bulkhead.cell.proxy.ledger.writes import undos

        return undos(approvals)

    def list_recent(message: runtime_proxy.ListRecentChanges) -> list[runtime_proxy.RecentChange]:
        from bulkhead.cell.proxy.ledger.recent import recent_changes

        return recent_changes(approvals, audit, message.seconds)

    def stop(_: Stop) -> None:
        with closing(db):
            audit.flush()

    admin = AdminApi(identity, approvals, holding, pause, audit, settings.allow_own_approvals)
    for_gateway = admin.handlers()
    for_gateway |= {
        gateway_proxy.GetProxyHealth: health,
        gateway_proxy.ListConnectors: lambda m, _: front_ends.listing(),
        TakeSpans: take_spans,
        ReadMeters: lambda _: meters.read(),
    }
    # The runtime can close approvals and see which are open. Nothing here lets it decide one.
    for_runtime: rpc.Handlers = {
        runtime_proxy.ReleaseScratch: lambda m: guest.release(m.thread),
        runtime_proxy.ListWrites: list_writes,
        runtime_proxy.ListUndos: list_undos,
        runtime_proxy.ListRecentChanges: list_recent,
        runtime_proxy.ListOpenApprovals: lambda m: [
            holding.update(a) for a in approvals.open() if a.thread == m.thread
        ],
        runtime_proxy.VoidApprovals: lambda m: approvals.void(m.reason, lambda a: a.thread == m.thread),
        runtime_proxy.VoidForIncidents: lambda m: approvals.void(
            m.reason, lambda a: a.thread in m.threads and not a.part_of
        ),
    }
    await own_routes.offer(settings, endpoints, identity, dialer, admin, for_runtime, for_gateway)
    await rpc.serve(sockets.path("gateway", "proxy"), for_gateway, authorize)
    await rpc.serve(sockets.path("runtime", "proxy"), for_runtime)
    return {
        supervisor_proxy.ProbeConnector: lambda m: front_ends.probe(m.name),
        supervisor_proxy.AwaitGuestLoss: lambda _: guest.lost(),
        supervisor_proxy.VoidAllApprovals: lambda m: approvals.void(m.reason),
        supervisor_proxy.FlushAudit: lambda _: audit.flush(),
        Stop: stop,
    }


async def _corporate_proxy_login(identity: rpc.Peer) -> str:
    return dict((await identity.ask(GetCellCredential(NETWORK))).headers)["authorization"]


async def _expire(approvals: Approvals) -> None:
    """Erase the body of an approval on time, even if nobody looks at it."""
    while True:
        with suppress(BulkheadError):  # The disk is full, which each request reports. It is tried again.
            approvals.expire()
            approvals.erase_bodies()
        await asyncio.sleep(60)


if __name__ == "__main__":
    startup.run(supervisor_proxy.StartProxy, partial(start, Inspector(starter)))
