"""The inspector's own side. Only the starter and the inspectors load this module.

The starter is forked from the proxy before the proxy is given anything, so its memory holds no secret. It never sees a
body. For each job it forks an inspector, which gives up everything but its one socket before it reads a byte.
"""

import errno
import fcntl
import importlib
import os
import resource
import signal
import socket
from collections.abc import Callable
from functools import cache, partial
from io import BufferedReader, BufferedWriter
from typing import Any

from msgspec.structs import replace

from bulkhead import connectors
from bulkhead.cell.messages import proxy_inspector as jobs
from bulkhead.cell.proxy.inspector.frames import Frames
from bulkhead.common.ipc.message import decode, encode, typed
from bulkhead.common.limits import MIB
from bulkhead.common.linux import seccomp
from bulkhead.common.types import Headers
from bulkhead.connectors.base.http import HttpKind
from bulkhead.connectors.base.inspection import Fetched, Proposal
from bulkhead.connectors.base.kind import Kind
from bulkhead.connectors.base.table import Operation

_ERRORS = "bulkhead.connectors.shared.errors"
CPU_SECONDS = 30
MEMORY = 768 * MIB
# These are the calls that computing needs. Each has its number on x86_64, and then on aarch64.
_ALLOWED = {
    "brk": (12, 214),
    "clock_gettime": (228, 113),
    "exit_group": (231, 94),
    "futex": (202, 98),
    "getrandom": (318, 278),
    "madvise": (28, 233),
    "mmap": (9, 222),
    "mprotect": (10, 226),
    "mremap": (25, 216),
    "munmap": (11, 215),
    "read": (0, 63),
    "write": (1, 64),
}


def start_inspectors(requests: socket.socket) -> None:
    """Fork an inspector for each request, until the proxy ends."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the inspectors.
    while True:
        kind, descriptors, _, _ = socket.recv_fds(requests, 100, 2)
        if not kind:
            return
        has_parsers = (connectors.folder(kind.decode()) / "inspection.py").exists()
        parsers = connectors.part(kind.decode(), "inspection") if has_parsers else None
        _prepare()
        serve = _server_for(connectors.kind_class(kind.decode()))
        try:
            if os.fork() == 0:
                try:
                    serve(Frames(*confine(*descriptors)), parsers)
                finally:
                    os._exit(0)
        except OSError:
            pass  # There is no room for another process. The proxy sees the socket close, and refuses the action.
        for descriptor in descriptors:
            os.close(descriptor)


def _server_for(kind: type[Kind]) -> Callable[[Frames, Any], None]:
    if issubclass(kind, HttpKind):
        return partial(_serve, content_type=kind.content_type)
    from bulkhead.cell.proxy.inspector import statements

    return statements.serve


@cache
def _prepare() -> None:
    """Do once what each inspector would otherwise do again. An agent that never has a job is spared the memory."""
    importlib.import_module(_ERRORS)
    decode(encode(jobs.ReadError(Operation("GET", frozenset()))), jobs.Job)  # type: ignore[arg-type]


def confine(channel: int, lifeline: int) -> tuple[BufferedReader, BufferedWriter]:
    """From here on, this process can only compute and use `channel`. It dies when the lifeline's other end closes."""
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)  # The signal for that is SIGIO, which kills.
    low, high = sorted((channel, lifeline))
    for first, after_last in ((0, low), (low + 1, high), (high + 1, os.sysconf("SC_OPEN_MAX"))):
        if first < after_last:
            os.closerange(first, after_last)
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    ends = os.fdopen(channel, "rb"), os.fdopen(channel, "wb", closefd=False)
    seccomp.install(_filter())
    return ends


def _filter() -> bytes:
    """Return a seccomp filter under which every system call fails, but those in _ALLOWED."""
    column, _ = seccomp.architecture()
    steps = []
    for numbers in _ALLOWED.values():
        steps += [(seccomp.IF_EQUAL, 0, 1, numbers[column]), (seccomp.RETURN, 0, 0, seccomp.ALLOW)]
    return seccomp.assemble(*steps, (seccomp.RETURN, 0, 0, seccomp.ERRNO | errno.EPERM))


def _serve(frames: Frames, parsers: Any, content_type: Any) -> None:
    while True:  # The proxy ends this process.
        _serve_one(frames, parsers, content_type)


def _serve_one(frames: Frames, parsers: Any, content_type: Any) -> None:
    def read(method: str, path: str, query: str, headers: Headers, body: bytes) -> Fetched:
        frames.send(encode(jobs.Fetch(method, path, query, headers, body)))
        status, _, etag = frames.receive().decode().partition(" ")
        return Fetched(int(status), frames.receive(), etag)

    job: jobs.Job = decode(frames.receive(), jobs.Job)  # type: ignore[arg-type]
    body, operation = frames.receive(), job.operation
    if operation.content is not None:
        operation = replace(operation, content=typed(operation.content, content_type))

    def work() -> object:
        match job:
            case jobs.Parse():
                return parsers.parse(operation, job.headers, body)
            case jobs.Describe():
                return parsers.describe(Proposal(operation, body, read, job.forecasts))
            case jobs.Foresee():
                return parsers.foresee(Proposal(operation, body, read, job.forecasts))
            case jobs.ReadOutcome():
                return parsers.outcome(operation, job.status, job.headers, body)
            case jobs.ReadError():
                return importlib.import_module(_ERRORS).message_in(body)
            case jobs.Reverse():
                return parsers.reverse(operation, job.former, body)
            case jobs.Reduce():
                return parsers.reduce(operation, body)

    frames.answer(work)
