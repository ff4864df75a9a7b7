"""Forks the process that starts the inspectors.

A fork keeps its own copy of each page that the proxy changes later. So the proxy forks before it imports its libraries,
and the starter imports its own code only when the first job comes.
"""

import os
import select
import socket


def fork_starter() -> socket.socket:
    """Return the socket to the starter. Call this before the proxy has any setting, key or thread."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if os.fork() == 0:
        try:
            ours.close()
            os.close(0)  # It leads to the supervisor.
            select.select([theirs], [], [])
            from bulkhead.cell.proxy.inspector import process

            process.start_inspectors(theirs)
        finally:
            os._exit(0)
    theirs.close()
    return ours
