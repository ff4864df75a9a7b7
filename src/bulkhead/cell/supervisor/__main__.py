"""python -m bulkhead.cell.supervisor DIR [--temporary [--expect-question]]

A temporary cell's first client is on standard input, and `--expect-question` says that it is about to ask one.
"""

import gc
import os

gc.disable()  # Importing makes little garbage, and looking for it would take a tenth of the time.
os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"  # The search for them reads the metadata of every package.

import asyncio
import logging
import resource
import socket
import sys
from pathlib import Path

from bulkhead.cell.supervisor.home import Home
from bulkhead.cell.supervisor.lifecycle import Supervisor
from bulkhead.common.errors import BulkheadError
from bulkhead.common.telemetry.logs import TEXT
from bulkhead.common.text.safe import visible


async def main() -> None:
    temporary, expect_question = "--temporary" in sys.argv[2:], "--expect-question" in sys.argv[2:]
    status = 0
    try:
        supervisor = Supervisor(Home.at(Path(sys.argv[1])), temporary, expect_question)
        await supervisor.run(socket.socket(fileno=0) if temporary else None)
    except BulkheadError as error:
        print(f"Error: {visible(str(error))}", file=sys.stderr, flush=True)
        status = 1
    os._exit(status)  # A client that waits for the end sees its socket close only now, together with the lock.


logging.basicConfig(level=logging.INFO)
logging.root.handlers[0].setFormatter(TEXT)
os.umask(0o077)
os.chdir("/")
# A core dump would put secrets and results on the disk.
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_NOFILE, (min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 65536),) * 2)
gc.freeze()  # What was imported stays for good, so no collection needs to walk it.
gc.enable()
asyncio.run(main())
