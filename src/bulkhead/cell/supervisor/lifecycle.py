"""Starts, reloads and stops the cell, and serves the socket on which the owner's commands get their token."""

import asyncio
import logging
import os
import secrets
import signal
import socket
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bulkhead import __version__
from bulkhead.cell.messages import cli_supervisor
from bulkhead.cell.messages.supervisor_compartment import Reached, TryEscapes
from bulkhead.cell.messages.supervisor_identity import ExamineCredential, MakeOwnerLink
from bulkhead.cell.messages.supervisor_proxy import ProbeConnector
from bulkhead.cell.messages.supervisor_runtime import CheckModel, Reseal
from bulkhead.cell.supervisor import keys
from bulkhead.cell.supervisor.cell import Cell
from bulkhead.cell.supervisor.cell_setup import CellSetup
from bulkhead.cell.supervisor.home import Home
from bulkhead.common.errors import BulkheadError, cause
from bulkhead.common.ipc import rpc
from bulkhead.common.ipc.message import plain, typed
from bulkhead.common.tasks import Tasks, race
from bulkhead.common.telemetry.logs import TEXT, JsonLines
from bulkhead.common.upstreams import MODEL
from bulkhead.config.load import file_in, load

_READY_SECONDS = 120
_POLL_SECONDS = 0.25

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, home: Home, temporary: bool, expect_question: bool) -> None:
        self._home, self._temporary, self._expect_question = home, temporary, expect_question
        self._token = f"bh_{secrets.token_urlsafe(32)}"
        self._cell: Cell | None = None
        self._failure: BulkheadError | None = None
        self._deleted: str | None = None
        self._clients: set[rpc.Peer] = set()
        self._listeners: list[socket.socket] = []
        self._address: tuple[str, int] | None = None
        self._tasks = Tasks()
        self._restarter: asyncio.Task[None] | None = None
        self._changing = asyncio.Lock()
        self._stopping, self._broken = asyncio.Event(), asyncio.Event()

    async def run(self, first_client: socket.socket | None) -> None:
        """A temporary cell is started for its first client, which is told of any failure, and ends with its last."""
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            loop.add_signal_handler(number, self._stopping.set)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])  # `bulkhead up` blocked it until now.
        if first_client:
            self._tasks.start(self._serve(*await asyncio.open_unix_connection(sock=first_client)))
        try:
            await race(self._start_and_watch(), self._stopping.wait())
        except BulkheadError as error:
            self._failure = error
            if not first_client:
                raise
            await self._stopping.wait()
        finally:
            self._stopping.set()
            await self._stop_cell()

    async def _start_and_watch(self) -> None:
        if not self._temporary:
            load(self._home.directory)  # A mistake in it is no reason to stop a temporary cell.
        await self._lock()
        await self._listen()
        self._tasks.start(self._keep_sockets()).add_done_callback(lambda _: self._broken.set())
        async with self._changing:
            await self._apply(self._read_setup())
            # The link signs the owner in, so a log must not get it.
            if self._cell and not self._temporary and sys.stderr.isatty():
                code = await self._cell.compartments["identity"].peer.ask(MakeOwnerLink())
                print(f"Open the console: {self._cell.setup.config.url}/sign-in?code={code}", file=sys.stderr)
        await self._broken.wait()
        raise self._failure or BulkheadError("The supervisor failed. The lines above say why.", "unavailable")

    async def _listen(self) -> None:
        listener = self._bind_unix("supervisor")
        self._server = await asyncio.start_unix_server(self._serve, sock=listener, limit=rpc.MAX_MESSAGE)

    async def _keep_sockets(self) -> None:
        """Make state/run anew if it, or a socket in it, is deleted. Return only if state/ itself is gone."""
        lock = self._home.lock.stat()
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            self._notice_deleted_stores()
            if not self._lost_sockets():
                continue
            await asyncio.sleep(_POLL_SECONDS)  # Whatever is deleting the folder gets time to finish.
            if not (self._home.lock.exists() and os.path.samestat(lock, self._home.lock.stat())):
                text = f"{self._home.state} was deleted or moved while the cell ran, so the cell has stopped."
                self._failure = BulkheadError(text, "unavailable")
                return
            log.warning("Sockets in %s were deleted. Making them anew, and restarting the cell.", self._home.run)
            if self._listeners:
                with self._bind_unix("api") as api:  # The cell knows this listener by its number.
                    os.dup2(api.fileno(), self._listeners[0].fileno(), inheritable=False)
            if self._cell:
                self._cell.restart()
            self._server.close()
            await self._listen()

    def _notice_deleted_stores(self) -> str | None:
        if self._cell and self._cell.ready.is_set():
            deleted = self._cell.setup.deleted_stores()
            if deleted and deleted != self._deleted:
                log.error("%s", deleted)
            self._deleted = deleted
        return self._deleted

    def _lost_sockets(self) -> bool:
        names = ("supervisor", "api") if self._listeners else ("supervisor",)
        missing = not all((self._home.run / name).exists() for name in names)
        return missing or bool(self._cell and self._cell.lost_sockets)

    async def _lock(self) -> None:
        """There is one cell per directory. `up` takes over from a temporary one."""
        while not self._home.try_lock():
            if self._temporary:
                raise BulkheadError("Another cell is starting or stopping.", "conflict")
            with suppress(OSError):
                other = rpc.Peer("cell", *await asyncio.open_unix_connection(self._home.socket("supervisor")), {})
                try:
                    await other.ask(cli_supervisor.GiveWay())
                except BulkheadError as error:
                    if error.code == "conflict":
                        raise
                finally:
                    other.close()
            await asyncio.sleep(0.05)

    def _read_setup(self) -> CellSetup:
        if self._home.restoring.exists():
            raise BulkheadError("A restore has not ended. Run `bulkhead restore` again, or move state/ away.")
        try:
            setup = CellSetup(self._home, expect_question=self._expect_question)
        except OSError as error:
            raise BulkheadError(f"Cannot use {error.filename}: {error.strerror}.") from None
        if setup.sources.problems and not self._temporary:
            raise BulkheadError("\n".join(setup.sources.problems))
        return setup

    async def _apply(self, setup: CellSetup) -> None:
        await self._stop_cell()
        logging.root.handlers[0].setFormatter(JsonLines() if setup.config.telemetry.log_format == "json" else TEXT)
        # These outlive any restart of the cell, so a client waits through one instead of being turned away.
        self._listeners = self._listeners or [self._bind_unix("api")]
        if not self._temporary and setup.config.address != self._address:
            for listener in self._listeners[1:]:
                listener.close()
            del self._listeners[1:]
            self._address = None
            self._listeners.append(_bind(*setup.config.address))
            self._address = setup.config.address
        self._cell = Cell(setup, self._listeners, self._token, self._temporary)
        await self._cell.start()
        keys.note_start(self._home)
        self._restarter = self._tasks.start(self._cell.keep_running())
        self._restarter.add_done_callback(lambda task: None if task.cancelled() else self._broken.set())
        for warning in setup.skills.warnings if self._temporary else self._cell.warnings:
            log.warning("%s", warning)
        if not self._temporary:
            self._tasks.start(self._finish_rotation())
            log.info("%s is up in %s mode, at %s", setup.config.name, setup.config.mode, self._url())

    async def _stop_cell(self) -> None:
        if self._restarter:
            self._restarter.cancel()
            await asyncio.wait([self._restarter])
        if self._cell:
            await self._cell.close()

    def _bind_unix(self, name: str) -> socket.socket:
        Path(self._home.socket(name)).unlink(missing_ok=True)
        return socket.create_server(self._home.socket(name), family=socket.AF_UNIX, backlog=1024)

    def _url(self) -> str | None:
        for listener in self._listeners:
            if listener.family != socket.AF_UNIX:
                host, port = listener.getsockname()[:2]
                scheme = "https" if self._cell and self._cell.setup.sources.tls else "http"
                if ":" in host:
                    host = f"[{host}]"
                return f"{scheme}://{host}:{port}"
        return None

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self._stopping.is_set():
            writer.close()
            return

        def leave() -> bool:
            """Return whether the cell ends with this client, which then waits for the socket to close."""
            self._clients.discard(client)
            if self._temporary and not self._clients:
                self._stopping.set()
            return self._stopping.is_set()

        offered: rpc.Handlers = {
            cli_supervisor.Hello: lambda _: self.hello(),
            cli_supervisor.GetHealth: lambda _: self.health(),
            cli_supervisor.Leave: lambda _: leave(),
            cli_supervisor.GiveWay: lambda _: self.give_way(),
            cli_supervisor.Reload: lambda _: self.reload(),
            cli_supervisor.Examine: lambda _: self.examine(),
            cli_supervisor.Look: self.look,
            cli_supervisor.Backup: lambda m: self.backup(m.passphrase),
            cli_supervisor.FinishRotation: lambda _: self._finish_rotation(),
        }
        client = rpc.Peer("client", reader, writer, offered)
        self._clients.add(client)
        await client.closed()
        leave()

    async def _ready(self) -> Cell:
        with suppress(TimeoutError):
            async with asyncio.timeout(_READY_SECONDS):
                while not (self._cell and self._cell.ready.is_set()):
                    if failure := self._failure or (self._cell and self._cell.failure):
                        raise BulkheadError(str(failure), failure.code)
                    await asyncio.sleep(0.01)
                return self._cell
        raise BulkheadError("The cell is not coming up. Its log says why.", "unavailable")

    async def hello(self) -> cli_supervisor.Greeting:
        return self._greeting(await self._ready())

    def health(self) -> cli_supervisor.Health | None:
        cell = self._cell
        if not cell or not (cell.ready.is_set() or cell.fault):
            if failure := self._failure or (cell and cell.failure):
                raise BulkheadError(str(failure), failure.code)
            return None
        config = cell.setup.config
        agent = {
            "name": config.name,
            "mode": config.mode,
            "model": config.model and f"{config.model.provider}:{config.model.name}",
            "connectors": {name: connector.kind for name, connector in config.connectors.items()},
        }
        return cli_supervisor.Health(self._greeting(cell), agent, cell.problems, self._notice_deleted_stores())

    def _greeting(self, cell: Cell) -> cli_supervisor.Greeting:
        file = file_in(self._home.directory)
        return cli_supervisor.Greeting(
            token=self._token,
            temporary=self._temporary,
            url=self._url(),
            stale=not file.exists() or file.stat().st_mtime_ns != cell.setup.config_mtime,
            pids={"supervisor": os.getpid()} | {name: each.pid for name, each in cell.compartments.items()},
        )

    async def reload(self) -> list[str]:
        """Restart the cell with agent.toml as it is now. After a mistake or a failed start, the old settings stay."""
        async with self._changing:
            setup, before = self._read_setup(), self._cell
            try:
                await self._apply(setup)
            except BulkheadError as error:
                try:
                    await self._apply(before.setup if before else setup)
                except BulkheadError as again:
                    self._failure = again
                    self._broken.set()
                    raise
                raise BulkheadError(f"{error}\nThe cell is running with its earlier settings.") from None
        return setup.warnings

    async def examine(self) -> cli_supervisor.Examination:
        """For `doctor`: say what is amiss in the set-up, and how each service answers."""
        cell = await self._ready()
        if deleted := self._notice_deleted_stores():
            raise BulkheadError(deleted, "unavailable")
        names = list(cell.setup.config.connectors)
        if cell.setup.config.model:
            names.append(MODEL)
        probes = await asyncio.gather(*(_probe(cell, name) for name in names))
        key = str(cell.setup.keys.file or "the environment")
        return cli_supervisor.Examination(cell.warnings, key, dict(zip(names, probes, strict=True)), __version__)

    async def look(self, asked: cli_supervisor.Look) -> Reached:
        """For `verify`: have a compartment try what it must not be able to do."""
        peer = (await self._ready()).compartments[asked.compartment].peer
        return await peer.ask(TryEscapes(asked.paths, asked.port, asked.calls))

    async def backup(self, passphrase: str) -> cli_supervisor.BackupMade:
        from bulkhead.cell.supervisor import backup  # Its cipher's library is large, and is seldom needed here.

        async with self._changing:
            try:
                return await backup.back_up(await self._ready(), passphrase)
            except OSError as error:
                raise BulkheadError(f"The backup cannot be written in {self._home.run}: {error.strerror}.") from None

    async def _finish_rotation(self) -> None:
        """Put the remaining data under the new key. Each SQLCipher file was rekeyed when it was opened."""
        cell = await self._ready()
        if cell.setup.keys.previous:
            await cell.compartments["runtime"].peer.ask(Reseal())
            if cell.setup.keys.previous:
                keys.settle(self._home, cell.setup.keys)
                cell.setup.keys = replace(cell.setup.keys, previous=None)

    def give_way(self) -> None:
        if not self._temporary:
            raise BulkheadError(f"This agent's cell is up already, as process {os.getpid()}.", "conflict")
        self._stopping.set()


async def _probe(cell: Cell, name: str) -> cli_supervisor.Probe:
    """Have identity get the credential of a connector or the model. If it can, send that server one request."""
    identity, proxy, runtime = (cell.compartments[each].peer for each in ("identity", "proxy", "runtime"))
    probe = cli_supervisor.Probe()
    if name in cell.setup.sources.secrets.servers:  # A connector that is reached through a cluster has no credential.
        report = await identity.ask(ExamineCredential(name))
        probe = cli_supervisor.Probe(report.problem, report.kind, report.expires, report.warning)
    if probe.problem is not None:
        return probe
    try:
        if name == MODEL:
            return typed(plain(probe) | plain(await runtime.ask(CheckModel())), cli_supervisor.Probe)
        answer = await proxy.ask(ProbeConnector(name))
        if isinstance(answer, int):
            probe.status = answer
        else:
            probe.account = answer
    except BulkheadError as error:
        probe.problem = str(error)
    return probe


def _bind(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=1024
        )
    except OSError as error:
        raise BulkheadError(
            f"Cannot listen on {host}:{port}: {cause(error)}. Choose another `listen` in agent.toml."
        ) from None
