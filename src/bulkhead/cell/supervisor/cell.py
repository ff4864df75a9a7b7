"""Keeps a cell running. If the guest fails, it alone is restarted. If any other compartment fails, all of them are."""

import asyncio
import logging
import shutil
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bulkhead.cell.messages import sockets
from bulkhead.cell.messages.supervisor_gateway import FlushTelemetry
from bulkhead.cell.messages.supervisor_identity import ReplaceSecrets
from bulkhead.cell.messages.supervisor_proxy import AwaitGuestLoss
from bulkhead.cell.supervisor import cgroup
from bulkhead.cell.supervisor.cell_setup import COMPARTMENTS, CellSetup
from bulkhead.cell.supervisor.process import Compartment
from bulkhead.common.backoff import Backoff
from bulkhead.common.errors import BulkheadError
from bulkhead.common.tasks import race
from bulkhead.common.types import Json

_NOT_NEEDED_BY_RUNTIME = ("gateway", "sandbox")
_START_SECONDS = 90
_POLL_SECONDS = 0.25
# A cell that ran for this long is restarted at once.
_STEADY_SECONDS = 5
_FLUSH_SECONDS = 2

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fault:
    compartment: str
    reason: str


class Cell:
    def __init__(
        self,
        setup: CellSetup,
        listeners: list[socket.socket],
        local_token: str,
        temporary: bool,
        restoring: bool = False,
    ) -> None:
        self.setup = setup
        self.compartments: dict[str, Compartment] = {}
        self.ready = asyncio.Event()
        self.failure: BulkheadError | None = None
        # Why the cell is being restarted, until it is ready again.
        self.fault: Fault | None = None
        self._sockets: list[Path] = []
        self._restart_wanted = asyncio.Event()
        self.memory = cgroup.MemoryGroup.make(setup.keys.agent, setup.backend.memory_bytes)
        self._descriptors = [listener.fileno() for listener in listeners]
        self._extra_settings: dict[str, Json] = {
            "gateway": {"listeners": self._descriptors, "temporary": temporary},
            "identity": {"local_token": local_token},
            "runtime": {"temporary": temporary, "restoring": restoring},
        }

    async def start(self, *only: str) -> None:
        self._restart_wanted.clear()
        for caller, listener in sockets.ARROWS:
            directory = self.setup.home.run / f"{caller}-{listener}"
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir(0o700)
        await self._start(*(only or COMPARTMENTS))

    @property
    def warnings(self) -> list[str]:
        """What is amiss in the set-up. A micro VM has only its own memory, so it needs no cgroup."""
        memory = [] if self.setup.backend.machine else cgroup.warnings(self.memory, self.setup.home.directory)
        return [*self.setup.warnings, *memory]

    @property
    def problems(self) -> dict[str, str]:
        """The compartments that are not working, each with the reason."""
        if not self.fault:
            return {name: late for name, each in self.compartments.items() if (late := each.watchdog.late)}
        if self.fault.compartment == "sandbox" and not self.failure:
            return {"sandbox": f"{self.fault.reason}, and is being restarted"}
        rest = f"it could not be started again: {self.failure}" if self.failure else "it is being restarted too"
        return dict.fromkeys(COMPARTMENTS, rest) | {
            self.fault.compartment: f"{self.fault.reason}, and is being restarted"
        }

    @property
    def lost_sockets(self) -> bool:
        """Whether a socket between two compartments has been deleted. A call could then not be made."""
        return self.ready.is_set() and not all(path.exists() for path in self._sockets)

    def restart(self) -> None:
        """Have `keep_running` restart every compartment. The caller logs why."""
        self.ready.clear()
        self._restart_wanted.set()

    async def keep_running(self) -> None:
        after_death = Backoff(first=0.05, longest=2)
        while True:
            began = time.monotonic()
            self.fault = await race(self._first_fault(), self._follow_secrets(), self._asked_to_restart())
            self.ready.clear()
            only_sandbox = self.fault is not None and self.fault.compartment == "sandbox"
            if self.fault:
                name, reason = self.fault.compartment, self.fault.reason
                log.warning("The %s failed: %s. Restarting %s.", name, reason, "it" if only_sandbox else "the cell")
            if time.monotonic() - began > _STEADY_SECONDS:
                after_death.reset()
                pause = 0.0
            else:
                pause = after_death.next()
            await self._restart(pause, only_sandbox=only_sandbox)

    async def _restart(self, pause: float, *, only_sandbox: bool) -> None:
        """Try until the cell is ready. After a failed attempt, every compartment is restarted."""
        after_failure = Backoff(first=1, longest=30)
        while not self.ready.is_set():
            await (self.stop("sandbox") if only_sandbox else self.stop())
            await asyncio.sleep(pause)
            try:
                await (self._start("sandbox") if only_sandbox else self.start())
            except (BulkheadError, OSError) as error:
                self.failure = error if isinstance(error, BulkheadError) else _unusable(error)
                log.error("%s", self.failure)
                only_sandbox = False
                pause = after_failure.next()

    async def stop(self, *names: str) -> None:
        self.ready.clear()
        stopping = [each for name, each in self.compartments.items() if name in names or not names]
        if self.setup.config.store.database.remote:  # The runtime needs the proxy to release its database.
            await asyncio.gather(*(each.stop() for each in stopping if each.name == "runtime"))
        await asyncio.gather(*(each.stop() for each in stopping))

    async def close(self) -> None:
        if self.setup.config.telemetry.on and self.ready.is_set() and "gateway" in self.compartments:
            with suppress(BulkheadError, TimeoutError):
                await asyncio.wait_for(self.compartments["gateway"].peer.ask(FlushTelemetry()), _FLUSH_SECONDS)
        await self.stop()
        if self.memory:
            self.memory.remove()

    async def _start(self, *names: str) -> None:
        # A first answer waits longest for the model's libraries, which the runtime loads once it has started.
        # So the compartments that it can start without leave it the CPU until then.
        later = _NOT_NEEDED_BY_RUNTIME if self.setup.expect_question else ()
        await self._start_together([name for name in names if name not in later])
        await self._start_together([name for name in names if name in later])
        self.failure = self.fault = None
        self._sockets = [path for arrow in sockets.ARROWS for path in self.setup.home.run.glob(f"{'-'.join(arrow)}/*")]
        self.ready.set()

    async def _start_together(self, names: list[str]) -> None:
        settings = {}
        for name in names:
            confinement = self.setup.confinement(name)
            settings[name] = confinement.settings | self._extra_settings.get(name, {})
            handed = self._descriptors if name == "gateway" else []
            prepare = self.memory.join if self.memory and name == "sandbox" else None
            prepare = confinement.namespace.enter if confinement.namespace else prepare
            launching = asyncio.create_task(Compartment.launch(name, self.setup.bwrap, confinement, handed, prepare))
            try:
                await asyncio.shield(launching)
            finally:  # A launch that Ctrl-C cut short would leave a process that nothing knows of.
                self.compartments[name] = await launching
        try:
            async with asyncio.timeout(_START_SECONDS), asyncio.TaskGroup() as starting:
                tasks = {name: starting.create_task(self.compartments[name].start(settings[name])) for name in names}
        except TimeoutError:
            late = " and the ".join(name for name, task in tasks.items() if task.cancelled())
            raise BulkheadError(f"The {late} did not start in {_START_SECONDS} s.", "unavailable") from None
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def _asked_to_restart(self) -> None:
        await self._restart_wanted.wait()

    async def _first_fault(self) -> Fault:
        watching = {name: asyncio.create_task(each.fault()) for name, each in self.compartments.items()}
        dropped = asyncio.create_task(self._guest_dropped())
        tasks = [*watching.values(), dropped]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            self.ready.clear()
            # When one dies, the others lose their links to it, and that may be noticed first.
            await asyncio.sleep(0.05)
            dead = [name for name, each in self.compartments.items() if each.peer.gone]
            failed = dead + [name for name, task in watching.items() if task.done()]
            name = next((name for name in failed if name != "sandbox"), "sandbox")
            if name == "sandbox" and dropped.done() and (dropped.result() or not failed):
                return Fault(name, dropped.result() or "it lost its link to the proxy")
            return Fault(name, await watching[name])
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _guest_dropped(self) -> str | None:
        """Wait until the guest's link ends. A guest that hangs or misbehaves is not trusted to exit."""
        with suppress(BulkheadError):  # Then the proxy has died, which is noticed too.
            return await self.compartments["proxy"].peer.ask(AwaitGuestLoss())
        return None

    async def _follow_secrets(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if self.setup.sources.refresh():
                with suppress(BulkheadError):  # An identity that has died gets them when it is started again.
                    await self.compartments["identity"].peer.ask(ReplaceSecrets(self.setup.sources.secrets))


def _unusable(error: OSError) -> BulkheadError:
    return BulkheadError(f"The cell cannot be started: {error}", "unavailable")
