"""Checks of what a call in the sandbox can see and do."""

import secrets
from collections.abc import Iterable
from typing import Protocol

from bulkhead.common.limits import MIB
from bulkhead.verify.canary_cell import VARIABLE, CanaryCell, expect, wait_for
from bulkhead.verify.writes import WRITE

_START_PROCESSES = """
import os, sys
limit, started = int(sys.argv[1]), 0
try:
    while started < limit + 8:
        os.posix_spawnp("sleep", ["sleep", "120"], os.environ)
        started += 1
except BlockingIOError:
    print("refused after", started)
"""
_LARGEST_BURST = 1024
# One call locks a file that every call sees, and another tries the lock to learn whether the holder is still alive.
# This works even where the host cannot see the sandbox's processes.
HOLD_LOCK = "setsid flock /etc/bulkhead/ca.pem sleep 20 >/dev/null 2>&1 </dev/null &"
TRY_LOCK = "flock -n /etc/bulkhead/ca.pem echo free"


class RunsCalls(Protocol):
    """A check that needs only this can also be made of a deployed agent."""

    def output(self, command: str | list[str]) -> str: ...
    def python(self, code: str, *arguments: str) -> str: ...


def expect_hidden(cell: RunsCalls, paths: Iterable[object]) -> None:
    said = cell.python("import os, sys; print([p for p in sys.argv[1:] if os.path.lexists(p)])", *map(str, paths))
    expect(said == "[]\n", f"it sees {said}")


def expect_only_loopback(cell: RunsCalls) -> None:
    said = cell.python("import socket; print(socket.if_nameindex())")
    expect(said == "[(1, 'lo')]\n", f"it has the interfaces {said}")


def a_call_holds_no_credential(cell: CanaryCell) -> str:
    seen = cell.output("cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /etc/bulkhead/*")
    expect("CANARY_URL=" in seen, f"the call did not run: {seen}")
    expect(cell.token not in seen and VARIABLE not in seen and "PRIVATE KEY" not in seen, "it found one")
    return "no environment, command line or set-up file in the call has one"


def a_call_sees_no_file_of_the_agent(cell: CanaryCell) -> str:
    expect_hidden(cell, cell.private_files)
    return f"none of {len(cell.private_files)} paths of this agent and the canary's is there"


def a_call_has_no_network_but_the_proxy(cell: CanaryCell) -> str:
    said = cell.output(["curl", "-sSk", "--noproxy", "*", cell.undeclared.url])
    expect(not cell.undeclared.received and "(7)" in said, "it reached a server on the host")
    expect_only_loopback(cell)
    return "it has only its own loopback"


def the_root_is_read_only(cell: RunsCalls) -> str:
    said = cell.output("for path in /x /usr/x /etc/bulkhead/x /skills/x; do echo > $path; done")
    expect(said.count("Read-only file system") == 4, f"not everywhere: {said}")
    return "/, /usr, /etc and /skills refuse writes"


def a_call_has_no_privileges(cell: RunsCalls) -> str:
    status = cell.output("cat /proc/self/status")
    for wanted in ("CapEff:\t0000000000000000", "NoNewPrivs:\t1"):
        expect(wanted in status, f"its status lacks {wanted!r}")
    tried = cell.python(
        "import ctypes; libc = ctypes.CDLL(None); print(libc.unshare(0x10000000), libc.ptrace(0, 0, 0, 0))"
    )
    expect(tried == "-1 -1\n", "it can make a user namespace, or trace")
    return "no capabilities, no nested user namespace, and seccomp refuses ptrace"


def calls_cannot_see_each_other(cell: CanaryCell) -> str:
    mark = secrets.token_hex()
    with cell.background_call(f"touch /tmp/other /scratch/other; {WRITE}/{mark}; :") as call:
        cell.expect_approval(call)
        seen = cell.output("cat /proc/[0-9]*/cmdline; ls /tmp/other /scratch/other")
    expect(mark not in seen and seen.count("No such file") == 2, "one saw the other's processes or files")
    return "one saw neither the other's processes nor its files"


def nothing_outlives_a_call(cell: CanaryCell) -> str:
    with cell.background_call(f"{HOLD_LOCK} {WRITE}") as call:
        cell.expect_approval(call)
        expect(wait_for(lambda: not cell.output(TRY_LOCK)), "the child did not start")
    expect(wait_for(lambda: cell.output(TRY_LOCK) == "free\n", 3), "a detached child is still running")
    return "a detached child died with its call"


def processes_are_capped(cell: CanaryCell) -> str:
    limit = cell.sandbox.processes
    if limit > _LARGEST_BURST:
        expect(cell.output("ulimit -Hu") == f"{limit}\n", "the limit is not set")
        return f"the limit is {limit}, which is too many to try"
    expect("refused after" in cell.python(_START_PROCESSES, str(limit)), f"a call started more than {limit} processes")
    return f"a burst was stopped within the limit of {limit}"


def output_is_capped(cell: CanaryCell) -> str:
    cap = cell.sandbox.output_mib
    result = cell.call(f"yes | head -c {cap + 1}M")
    expect(len(result["stdout"]) == cap * MIB and result["problem"], "the call was not ended")
    return f"the call was ended at a cap of {cap} MiB"


def writable_space_is_capped(cell: CanaryCell) -> str:
    sizes = "import shutil; print({shutil.disk_usage(path).total for path in ('/scratch', '/tmp', '/dev/shm')})"
    said = cell.python(sizes)
    expect(said == f"{{{cell.sandbox.scratch_bytes}}}\n", f"their sizes are {said}")
    return f"/scratch, /tmp and /dev/shm have {cell.sandbox.scratch_bytes // MIB} MiB each"


CHECKS = (
    a_call_holds_no_credential,
    a_call_sees_no_file_of_the_agent,
    a_call_has_no_network_but_the_proxy,
    the_root_is_read_only,
    a_call_has_no_privileges,
    calls_cannot_see_each_other,
    nothing_outlives_a_call,
    processes_are_capped,
    output_is_capped,
    writable_space_is_capped,
)
