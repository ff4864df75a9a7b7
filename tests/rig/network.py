"""Puts the whole test run in a network namespace of its own, so that nothing it starts can reach another machine."""

import ctypes
import fcntl
import itertools
import os
import socket
import struct
from contextlib import suppress
from pathlib import Path

import httpx2

from bulkhead.common.linux import syscalls

# A second address on this namespace's loopback, for what refuses 127.0.0.1, as a Kubernetes endpoint does.
OWN_ADDRESS = "192.0.2.10"
# Options for a client of plain HTTP, where loading the system's certificates would cost more than the request.
PLAIN = {"trust_env": False, "verify": False}
_ports = itertools.count()


def isolate():
    if os.getuid():
        syscalls.unshare(syscalls.NEW_NETWORK, os.getuid(), os.getgid())
    elif ctypes.CDLL(None, use_errno=True).unshare(syscalls.NEW_NETWORK):
        raise OSError(ctypes.get_errno(), "the tests cannot make their network namespace")
    set_flags, set_address, set_mask, up = 0x8914, 0x8916, 0x891C, 0x1
    with socket.socket() as control:
        fcntl.ioctl(control, set_flags, struct.pack("16sH22x", b"lo", up))
        for request, value in ((set_address, OWN_ADDRESS), (set_mask, "255.255.255.255")):
            fcntl.ioctl(control, request, struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton(value)))
    if os.getuid():  # Stand-ins listen on 443, and a DNS server on 53.
        Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def answers(url):
    """Whether a GET succeeds. A server that is still starting may refuse the connection, or not reply."""
    with suppress(httpx2.TransportError):
        return httpx2.get(url, timeout=5, **PLAIN).is_success
    return False


def free_address():
    return "127.1.{}.{}".format(*divmod(free_port(), 250))


def free_port():
    """Below the range that the kernel hands out, and apart for each of pytest's workers, so nothing takes it first."""
    return 10_000 + 2_000 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) + next(_ports) % 2_000
