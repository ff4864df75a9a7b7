"""Starts and stops one compartment's process, under bubblewrap."""

import asyncio
import json
import logging
import os
import signal
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from bulkhead.cell.messages.supervisor_compartment import Stop
from bulkhead.cell.supervisor import machine, watchdog
from bulkhead.cell.supervisor.cell_setup import Confinement
from bulkhead.cell.supervisor.start_messages import start_message
from bulkhead.common.errors import BulkheadError
from bulkhead.common.ipc import rpc
from bulkhead.common.linux import process_filters, syscalls
from bulkhead.common.telemetry import logs
from bulkhead.common.text.safe import visible

log = logging.getLogger(__name__)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except subprocess.SubprocessError:
        raise BulkheadError(f"The {name} could not enter its network namespace or its cgroup.", "unavailable") from None


class Compartment:
    def __init__(
        self, name: str, bwrap: str, process: asyncio.subprocess.Process, peer: rpc.Peer, init: int, init_pid: int
    ) -> None:
        """`init` is a descriptor for the first process of its PID namespace, whose child is the compartment."""
        self.name, self.peer = name, peer
        self.pid = process.pid
        self.watchdog = watchdog.Watchdog(peer, lambda: watchdog.first_child(init_pid))
        self._bwrap, self._process, self._init = bwrap, process, init
        self._last_lines: deque[str] = deque(maxlen=5)
        self._starting = True
        self._listening = asyncio.create_task(self._listen())

    @classmethod
    async def launch(
        cls, name: str, bwrap: str, confinement: Confinement, handed: Sequence[int], prepare: Callable[[], None] | None
    ) -> "Compartment":
        ours, theirs = socket.socketpair()
        info, their_info = os.pipe()
        with ExitStack() as closing:
            closing.enter_context(theirs)
            closing.callback(os.close, their_info)
            options, descriptors = ["--info-fd", str(their_info)], [their_info, *handed]
            if confinement.filtered:
                rules = process_filters.descriptor(process_filters.for_processes())
                closing.callback(os.close, rules)
                options += ("--seccomp", str(rules))
                descriptors.append(rules)
            closing.enter_context(_explained(name))
            process = await asyncio.create_subprocess_exec(
                *(bwrap, *options, *confinement.arguments, "--", sys.executable, "-P", "-m", f"bulkhead.cell.{name}"),
                stdin=theirs.fileno(),
                # A pipe, so that no compartment holds the owner's terminal.
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
                pass_fds=descriptors,
                env={},  # --clearenv would leave the supervisor's environment readable in /proc/1
                start_new_session=True,
                preexec_fn=prepare,
            )
        init = init_pid = -1
        with os.fdopen(info, "rb") as report, suppress(ValueError, OSError):
            init_pid = json.load(report)["child-pid"]
            init = syscalls.open_process(init_pid)
        return cls(name, bwrap, process, await rpc.Peer.over(name, ours, {}), init, init_pid)

    async def start(self, settings: dict[str, object]) -> None:
        try:
            await self.watchdog.start(self.name, start_message(self.name, settings))
        except BulkheadError as error:
            gone = self.peer.gone
            await self.stop()
            said = "\n".join(self._last_lines)
            complaint = f"The {self.name} did not start: {said or 'it was killed.'}" if gone else f"{error}\n{said}"
            cure = machine.cure(complaint, self._bwrap) or ""
            raise BulkheadError(f"{complaint.strip()}\n{cure}".strip(), "unavailable") from None
        self._starting = False

    async def fault(self) -> str:
        """Wait until the compartment ends, hangs or loses a link, and say which."""
        return await self.watchdog.fault() or await watchdog.ending(self._process)

    async def stop(self) -> None:
        """Return only when every process of the compartment is gone."""
        if not self._starting:
            with suppress(BulkheadError, TimeoutError):
                await asyncio.wait_for(self.peer.ask(Stop()), 2)
        init, self._init = self._init, -1
        if init >= 0:
            syscalls.kill(init)  # A PID namespace dies with its first process.
            os.close(init)
            if self._process.returncode is None:
                with suppress(ProcessLookupError):
                    os.kill(self.pid, signal.SIGCONT)  # A bubblewrap that was stopped too would never end.
        self.peer.close()
        await self._process.wait()
        await asyncio.wait([self._listening])

    async def _listen(self) -> None:
        assert self._process.stdout
        while data := await self._process.stdout.read(65536):
            for line in visible(data.decode(errors="replace")).splitlines():
                self._last_lines.append(line)
                if not self._starting:
                    log.warning("%s: %s", self.name, line, extra={"relayed": logs.relayed(self.name, line)})
