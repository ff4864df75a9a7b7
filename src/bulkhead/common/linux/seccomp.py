"""Seccomp filters, as classic BPF. They take kernel surface away; the namespaces do the isolating."""

import ctypes
import errno
import os
import struct
from collections.abc import Iterable

from bulkhead.common.errors import BulkheadError

_EXEC = ((59, 221), (322, 281))
_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}

LOAD, IF_EQUAL, _IF_AT_LEAST, IF_ANY_BIT, RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCHITECTURE, FIRST_ARGUMENT = 0, 4, 16
ALLOW, _KILL, ERRNO = 0x7FFF0000, 0x80000000, 0x00050000
_X32 = 0x40000000

_Step = tuple[int, int, int, int]


def forbid_running_programs() -> None:
    """From here on this process, and any thread or child of it, cannot execute anything."""
    install(assemble(*refuse(_EXEC, errno.EPERM)))


def install(program: bytes) -> None:
    code = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    set_seccomp, filter_mode, no_new_privileges = 22, 2, 38
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    prctl(no_new_privileges, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    if prctl(set_seccomp, ctypes.c_ulong(filter_mode), header):
        raise OSError(ctypes.get_errno(), "cannot install a seccomp filter")


def architecture() -> tuple[int, int]:
    machine = os.uname().machine
    if machine not in _ARCHITECTURES:
        raise BulkheadError(f"Bulkhead has a seccomp filter for x86_64 and aarch64, and this machine is {machine}.")
    return _ARCHITECTURES[machine]


def refuse(calls: Iterable[tuple[int, int]], error: int) -> list[_Step]:
    column, _ = architecture()
    return [step for call in calls for step in ((IF_EQUAL, 0, 1, call[column]), (RETURN, 0, 0, ERRNO | error))]


def assemble(*body: _Step) -> bytes:
    steps = (
        (LOAD, 0, 0, _ARCHITECTURE),
        (IF_EQUAL, 1, 0, architecture()[1]),
        (RETURN, 0, 0, _KILL),
        (LOAD, 0, 0, _NUMBER),
        (_IF_AT_LEAST, 0, 1, _X32),
        (RETURN, 0, 0, ERRNO | errno.ENOSYS),
        *body,
        (RETURN, 0, 0, ALLOW),
    )
    return b"".join(struct.pack("HBBI", *step) for step in steps)
