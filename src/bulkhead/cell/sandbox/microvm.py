"""The host's side of the micro VM: QEMU, handed the link and read-only disks, and nothing else.

The VM's console is heard until its guest is ready, to explain a start that fails. It is closed before the first call.
"""

import asyncio
import io
import json
import os
import re
import socket
import tarfile
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import bulkhead
from bulkhead.cell.messages.sandbox_settings import Machine, Settings
from bulkhead.cell.sandbox.layout import CODE_DIR, IMAGE_DIR, READY
from bulkhead.common.errors import BulkheadError
from bulkhead.common.limits import KIB
from bulkhead.common.linux.memory_file import memory_file

KVM = Path("/dev/kvm")
# QEMU's cache of translated code.
TCG_CACHE_MIB = 128
_CHOICES = (
    'In [sandbox], choose accel = "kvm" on a machine that has it, accel = "tcg" for software emulation, which is '
    'slow, or backend = "namespaces".'
)
# What the guest and the programs in its calls import.
_CODE = ("__init__.py", "cell/__init__.py", "cell/messages", "cell/sandbox", "common", "triage")
_KERNEL_OPTIONS = "console=ttyS0 quiet panic=-1 reboot=t pci=off i8042.noaux i8042.nokbd no_timer_check"
_SECCOMP = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"
_BOOT_SECONDS = 80


def groups(machine: Machine) -> list[int]:
    """What root's QEMU keeps in order to open /dev/kvm. Never root's own group."""
    return [gid] if machine.accel == "kvm" and KVM.exists() and (gid := KVM.stat().st_gid) else []


def arguments(machine: Machine, link: int, console: int, guest_disk: int) -> list[str]:
    accel = ("kvm", "host") if machine.accel == "kvm" else (f"tcg,tb-size={TCG_CACHE_MIB}", "max")
    options = _KERNEL_OPTIONS if machine.accel == "kvm" else f"{_KERNEL_OPTIONS} {_emulated_clock()}"
    disks = {"root": f"{IMAGE_DIR}/{machine.disk}", "guest": f"/proc/self/fd/{guest_disk}"}
    words = [
        *(machine.qemu, "-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-sandbox", _SECCOMP),
        *("-machine", "microvm,acpi=on,rtc=on,pcie=off,usb=off,mem-merge=off,dump-guest-core=off"),
        *("-accel", accel[0], "-cpu", accel[1], "-smp", str(machine.cpus), "-m", str(machine.memory_mib)),
        *("-kernel", f"{IMAGE_DIR}/{machine.kernel}", "-initrd", f"{IMAGE_DIR}/{machine.initramfs}"),
        *("-append", options, "-chardev", f"socket,id=console,fd={console}", "-serial", "chardev:console"),
        *("-device", "virtio-serial-device,max_ports=2", "-chardev", f"socket,id=link,fd={link}"),
        *("-device", "virtserialport,chardev=link,nr=1"),
    ]
    for name, path in disks.items():
        words += ("-drive", f"id={name},file={path},format=raw,if=none,readonly=on,file.locking=off")
        words += ("-device", f"virtio-blk-device,drive={name},serial={name}")
    return words


def _emulated_clock() -> str:
    """On a busy host the kernel fails to time its counter, and hangs. It is the host's, which runs at half BogoMIPS."""
    found = re.search(r"bogomips\s*: ([\d.]+)", Path("/proc/cpuinfo").read_text())
    return f"tsc_early_khz={round(float(found[1]) * 500)} tsc=reliable" if found else ""


async def boot(machine: Machine, guest: Settings, link: socket.socket) -> asyncio.Task[int]:
    """Returns once calls can be made. The task ends with QEMU."""
    if machine.accel == "kvm" and not os.access(KVM, os.R_OK | os.W_OK):
        why = "is closed to the sandbox's user, who needs the group that owns it" if KVM.exists() else "does not exist"
        raise BulkheadError(f"KVM cannot be used: {KVM} {why}. {_CHOICES}", "unavailable")
    ours, theirs = socket.socketpair()
    with link, theirs, os.fdopen(memory_file("guest"), "wb") as disk:
        _pack(guest, disk)
        handed = (link.fileno(), theirs.fileno(), disk.fileno())
        qemu = await asyncio.create_subprocess_exec(
            *arguments(machine, *handed),
            stdin=asyncio.subprocess.DEVNULL,  # Ours leads to the supervisor.
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
            pass_fds=handed,
            env={},
        )
    assert qemu.stderr
    ours.setblocking(False)
    console = bytearray()
    with ours, suppress(TimeoutError, ConnectionError):
        async with asyncio.timeout(_BOOT_SECONDS):
            while READY.encode() not in console and (more := await asyncio.get_running_loop().sock_recv(ours, KIB)):
                console = console[-16 * KIB :] + more
    if READY.encode() not in console:
        with suppress(ProcessLookupError):
            qemu.kill()
        # When the guest ends the kernel panics, which says nothing about why.
        printed = console.partition(b"Kernel panic - not syncing: Attempted to kill init")[0][-2 * KIB :]
        said = (printed + await qemu.stderr.read(2 * KIB)).decode(errors="replace").replace("\r", "").strip()
        advice = _CHOICES if "kvm" in said.lower() else "`bulkhead doctor` checks the image."
        raise BulkheadError(f"The micro VM did not start.\n{said or 'It said nothing.'}\n{advice}", "unavailable")
    return asyncio.create_task(_until_it_ends(qemu))


async def _until_it_ends(qemu: asyncio.subprocess.Process) -> int:
    """A guest can make QEMU complain without end, so only the start of that reaches the log."""
    assert qemu.stderr
    room = 16 * KIB
    while said := await qemu.stderr.read(4 * KIB):
        if (room := room - len(said)) > 0:
            os.write(2, said)
    return await qemu.wait()


def _pack(guest: Settings, disk: io.BufferedWriter) -> None:
    """The running release's code and the guest's settings, as the archive that the initramfs unpacks."""
    package, settings = Path(bulkhead.__file__).parent, json.dumps(asdict(guest)).encode()
    inside = f"{CODE_DIR}/bulkhead"

    def as_root(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        # Bytecode that the supervisor wrote is closed to other users. It is only a cache.
        source = package / Path("/", entry.name).relative_to(inside)
        if "__pycache__" in source.parts and not os.access(source, os.R_OK):
            return None
        entry.uid, entry.gid, entry.mode = 0, 0, 0o755
        return entry

    with tarfile.open(fileobj=disk, mode="w", format=tarfile.GNU_FORMAT, dereference=True) as archive:
        archive.add(package / "cell/sandbox/start.sh", "start")
        for name in _CODE:
            archive.add(package / name, f"{inside}/{name}", filter=as_root)
        (entry := tarfile.TarInfo("settings.json")).size = len(settings)
        archive.addfile(entry, io.BytesIO(settings))
    disk.flush()
