import asyncio
import os

from bulkhead.sandbox import linux
from bulkhead.sandbox.guest import Guest
from bulkhead.sandbox.layout import UID, Settings
from bulkhead.wire import boot, rpc, sockets
from bulkhead.wire.errors import BulkheadError
from bulkhead.wire.link import Link
from bulkhead.wire.tasks import Tasks
from bulkhead.wire.words import Json

tasks = Tasks()


async def start(settings: Json) -> rpc.Methods:
    connection = await rpc.reach(sockets.path("sandbox", "proxy", "link"))
    os.umask(0o022)
    try:
        if os.getuid() == 0:
            # Bubblewrap covers parts of root's /proc, and the kernel gives a call its own only if one is uncovered.
            linux.mount_proc()
            # A root that is merely mapped still reads root's files, and is exempt from the limit on processes.
            linux.become(settings["host_uid"])
        # In namespaces of its own the guest may mount each thread's /scratch and make each call's network.
        linux.unshare(linux.NEW_MOUNT | linux.NEW_NETWORK, UID, UID)
        guest = Guest(Settings(**settings["guest"]))
        await guest.try_a_call()
    except OSError as error:
        raise BulkheadError(f"The sandbox cannot be set up: {error}", "unavailable") from None
    link = Link(*await asyncio.open_unix_connection(sock=connection), guest.accept)
    tasks.start(link.run()).add_done_callback(lambda _: os._exit(1))
    await guest.ready.wait()
    return {}


boot.run(start)
