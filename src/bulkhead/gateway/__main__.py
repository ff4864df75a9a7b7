import os
import socket

import uvicorn

from bulkhead.gateway.access import Cell
from bulkhead.gateway.app import build
from bulkhead.wire import boot, rpc, seccomp, sockets
from bulkhead.wire.tasks import Tasks
from bulkhead.wire.words import MIB, Json

tasks = Tasks()


async def start(settings: Json) -> rpc.Methods:
    cell = Cell(*[await rpc.connect(name, sockets.path("gateway", name)) for name in ("runtime", "proxy", "identity")])
    config = uvicorn.Config(
        build(cell, settings["config"]),
        http="h11",
        ws="websockets-sansio",
        ws_max_size=MIB,
        ws_per_message_deflate=False,
        # A client that is showing an approval prompt is not reading, and must not be taken for dead.
        ws_ping_interval=None,
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=60,
    )
    listeners = [socket.socket(fileno=fd) for fd in settings["listeners"]]
    tasks.start(uvicorn.Server(config).serve(listeners)).add_done_callback(lambda _: os._exit(1))
    return {}


seccomp.forbid_running_programs()
boot.run(start)
