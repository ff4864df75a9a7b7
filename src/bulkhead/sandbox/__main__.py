import asyncio
import os

from bulkhead.sandbox import microvm
from bulkhead.sandbox.guest import serve
from bulkhead.sandbox.layout import Machine, Settings
from bulkhead.wire import boot, linux, rpc, sockets
from bulkhead.wire.errors import BulkheadError
from bulkhead.wire.words import Json


async def start(settings: Json) -> rpc.Methods:
    link = await rpc.reach(sockets.path("sandbox", "proxy", "link"))
    guest, machine = Settings(**settings["guest"]), settings["machine"] and Machine(**settings["machine"])
    try:
        if os.getuid() == 0 and machine:
            linux.become(settings["host_uid"], microvm.groups(machine))
        elif os.getuid() == 0:
            # Bubblewrap covers parts of root's /proc, and the kernel gives a call its own only if one is uncovered.
            linux.mount_proc()
            # A root that is merely mapped still reads root's files, and is exempt from the limit on processes.
            linux.become(settings["host_uid"])
        running: asyncio.Task[object] = await (microvm.boot(machine, guest, link) if machine else serve(guest, link))
    except OSError as error:
        raise BulkheadError(f"The sandbox cannot be set up: {error}", "unavailable") from None
    running.add_done_callback(lambda _: os._exit(1))
    rpc.keep(running)
    return {}


boot.run(start)
