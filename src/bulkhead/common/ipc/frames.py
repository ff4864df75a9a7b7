"""What travels in a call, on its WebSocket and on the link: a channel byte, then the payload."""

import json
from enum import IntEnum

from bulkhead.common.limits import KIB
from bulkhead.common.types import Json

CHUNK = 64 * KIB
# Linux takes no single argument over 128 KiB, and a shell command is one argument.
MAX_COMMAND = 120 * KIB
TOO_LONG = f"A command may have {MAX_COMMAND // KIB} KiB at most. Pass the rest on standard input or in a file."
MAX_CONNECTIONS = 128
# The guest looks this often at whether a call is doing anything besides waiting.
WORK_SECONDS = 0.25

# A call's own exit status is passed on. These two follow timeout(1).
TIMED_OUT = 124
FAILED = 125
SANDBOX_STOPPED = "The sandbox stopped during the call, which was not run again. /scratch may be gone."


class Channel(IntEnum):
    STDIN = 0  # An empty payload closes it.
    STDOUT = 1
    STDERR = 2
    EXIT = 3  # JSON: exit_code, and `problem` where Bulkhead ended the call or could not start it.
    START = 4  # JSON: the request.
    EVENT = 5  # JSON: a change in an approval.
    MORE = 6  # Asks for the next STDIN frame. Input thus never piles up in front of a CANCEL or a close.
    CANCEL = 7  # Ends the call and voids its open approvals.
    CONNECTION = 8  # On the link only: a process has connected to the call's listener.
    REQUEST = 9  # JSON, just before EXIT: one of the first outbound requests of a thread's call.
    WORKING = 10  # On the link only: the call was found doing something besides waiting for a reply.


def pack(channel: Channel, payload: bytes | Json = b"") -> bytes:
    return bytes([channel]) + (payload if isinstance(payload, bytes) else json.dumps(payload).encode())
