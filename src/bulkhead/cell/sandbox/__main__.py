"""Starts the sandbox: gives up root, and then runs the guest, either here or in a micro VM."""

import gc

gc.disable()  # Until `startup.run` has started it.

import asyncio
import os
import socket

from bulkhead.cell import startup
from bulkhead.cell.messages import sockets
from bulkhead.cell.messages.supervisor_sandbox import StartSandbox
from bulkhead.cell.sandbox.guest import serve
from bulkhead.common.errors import BulkheadError
from bulkhead.common.ipc import rpc
from bulkhead.common.linux import syscalls


async def start(settings: StartSandbox) -> rpc.Handlers:
    link = await rpc.reach(sockets.path("sandbox", "proxy", "link"))
    try:
        running = await _start_guest(settings, link)
    except OSError as error:
        raise BulkheadError(f"The sandbox cannot be set up: {error}", "unavailable") from None
    running.add_done_callback(lambda _: os._exit(1))
    rpc.keep(running)
    return {}


async def _start_guest(settings: StartSandbox, link: socket.socket) -> asyncio.Task[object]:
    if settings.machine:
        from bulkhead.cell.sandbox import microvm

        if os.getuid() == 0:
            syscalls.become(settings.host_uid, microvm.groups(settings.machine))
        return await microvm.boot(settings.machine, settings.guest, link)
    if os.getuid() == 0:
        # Bubblewrap covers parts of root's /proc, and the kernel gives a call its own only if one is uncovered.
        syscalls.mount_proc()
        # A root that is merely mapped still reads root's files, and is exempt from the limit on processes.
        syscalls.become(settings.host_uid)
    return await serve(settings.guest, link)


startup.run(StartSandbox, start)
