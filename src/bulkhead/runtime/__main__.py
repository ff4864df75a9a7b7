import os
from pathlib import Path

from bulkhead.config.agent import Agent
from bulkhead.runtime.investigator import Investigator
from bulkhead.runtime.threads import Threads
from bulkhead.store.blobs import Folder, Sealed
from bulkhead.store.sqlcipher import SqlcipherDocuments
from bulkhead.wire import boot, rpc, seccomp, sockets
from bulkhead.wire.words import Json


async def start(settings: Json) -> rpc.Methods:
    config = Agent.model_validate(settings["config"])
    store = SqlcipherDocuments(f"{sockets.STATE}/threads.db", settings["key"])
    investigator = Investigator(config, settings["skills"])
    blobs = Sealed(Folder(Path(sockets.STATE, "blobs")), settings["blob_key"])
    threads = Threads(config, store, blobs, await rpc.connect("proxy", sockets.path("runtime", "proxy")), investigator)
    await threads.start()
    await rpc.serve(sockets.path("gateway", "runtime"), threads.methods())
    if not settings["temporary"]:
        investigator.warm_up()
    return {}


os.environ.update(PYDANTIC_AI_NO_VERSION_CHECK="1", PYDANTIC_AI_NO_BANNER="1", DO_NOT_TRACK="1")
seccomp.forbid_running_programs()
boot.run(start)
