"""A command's connection to a cell on this host.

If no cell is running, the session starts a temporary one, which stops when its last client leaves.
"""

import json
import os
import shlex
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx2

from bulkhead.cell.supervisor.home import Home
from bulkhead.cli.shared.client import Client, given_token
from bulkhead.common.errors import BulkheadError
from bulkhead.common.limits import MIB
from bulkhead.common.types import Json

_PATIENCE_SECONDS = 30
# The supervisor itself waits up to 120 s for the cell to be ready.
_HELLO_SECONDS = 130
# How long a supervisor that holds the lock gets to make its socket, or to answer a question that needs no work.
_SUPERVISOR_SECONDS = 10
_MAX_LOG = 8 * MIB


class NotRunning(BulkheadError):
    """No cell is running in the agent's directory."""


class Session(Client):
    """A client of one cell's API and supervisor, through their sockets in the agent's directory."""

    def __init__(self, directory: Path, *, start: bool = True, expect_question: bool = False) -> None:
        self._start, self._expect_question, self._token = start, expect_question, given_token()
        self._hint = " For an agent on another machine, set BULKHEAD_URL beside BULKHEAD_TOKEN." if self._token else ""
        try:
            self.home = Home.at(directory)
        except BulkheadError as error:
            raise BulkheadError(f"{error}{self._hint}", error.code) from None
        if not self._token:
            self.may_decide = True
        self._socket: socket.socket | None = None
        transport = httpx2.HTTPTransport(uds=self.home.socket("api"), verify=False)
        timeout = httpx2.Timeout(120, read=None)
        super().__init__(
            httpx2.Client(transport=transport, base_url="http://cell/api/v1", timeout=timeout, trust_env=False)
        )

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        if not self._socket:
            return
        # Ctrl-C may have left half of a reply unread, which is the ValueError.
        with self._socket, suppress(BulkheadError, OSError, ValueError):
            self._socket.settimeout(_SUPERVISOR_SECONDS)
            if self.supervisor("leave"):
                self._socket.settimeout(_PATIENCE_SECONDS)
                self._socket.recv(1)  # Wait for the temporary cell to exit, so that it does not outlive the command.

    @property
    def command(self) -> str:
        return f"bulkhead -C {shlex.quote(str(self.home.directory))}"

    @property
    def call_stream(self) -> dict[str, Any]:
        quiet = {"compression": None, "ping_interval": None, "close_timeout": 1}
        headers = {"Authorization": self.authorization}
        return {"uri": "ws://cell/api/v1/calls/stream", "additional_headers": headers, **quiet}

    def dial(self) -> socket.socket:
        with socket.socket(socket.AF_UNIX) as ours:
            ours.connect(self.home.socket("api"))
            return socket.socket(fileno=ours.detach())

    def attach(self) -> None:
        """Connect to the supervisor and get a token, retrying while a cell is starting or stopping."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            if self._socket:
                self._socket.close()
            self._socket, self.started = self._connect()
            try:
                self._socket.settimeout(_HELLO_SECONDS)
                self._greet(self.supervisor("hello"))
                self._socket.settimeout(None)
            except BulkheadError as error:
                # The cell was on its way out, or another command has started one at the same moment.
                transient = error.code == "conflict" or (isinstance(error, NotRunning) and not self.started)
                if not transient or time.monotonic() > deadline:
                    self.__exit__()
                    raise
                time.sleep(0.05)
            else:
                return

    def health(self) -> Json | None:
        """Ask the supervisor how the cell is. Unlike `attach`, this does not wait for a failed cell to come back.

        The answer is None from a cell of an earlier release, which cannot say.
        """
        if not self._socket:
            self._socket, self.started = self._connect()
        self._socket.settimeout(_SUPERVISOR_SECONDS)
        try:
            while (health := self.supervisor("get_health")) is None:
                time.sleep(0.05)
        except BulkheadError as error:
            if error.code != "forbidden":
                raise
            self.attach()
            return None
        self._greet(health["greeting"])
        return dict(health)

    def _greet(self, hello: Json) -> None:
        self.hello = hello
        # On a shared host, people act under their own names.
        self.authorization = f"Bearer {self._token or hello['token']}"
        self._http.headers["Authorization"] = self.authorization

    def _running_supervisor(self) -> socket.socket | None:
        """Connect to the supervisor. One that has the lock and no socket is starting, or is making state/run anew."""
        deadline = time.monotonic() + _SUPERVISOR_SECONDS
        while True:
            ours = socket.socket(socket.AF_UNIX)
            with suppress(FileNotFoundError, ConnectionRefusedError):
                ours.connect(self.home.socket("supervisor"))
                return ours
            ours.close()
            if not self.home.locked:
                return None
            if time.monotonic() > deadline:
                text = f"A cell or a restore holds {self.home.lock}, and does not answer. Wait for it, or stop it."
                raise BulkheadError(text, "conflict")
            time.sleep(0.05)

    def _connect(self) -> tuple[socket.socket, bool]:
        """Return a socket to the supervisor, and whether a temporary cell had to be started for it."""
        if running := self._running_supervisor():
            return running, False
        if not self._start:
            text = f"No cell is running in {self.home.directory}. `bulkhead up` starts one.{self._hint}"
            raise NotRunning(text, "unavailable")
        ours, theirs = socket.socketpair()
        with theirs, os.fdopen(os.open(self.home.log, os.O_CREAT | os.O_WRONLY | os.O_APPEND, 0o600), "ab") as log:
            if log.tell() > _MAX_LOG:
                log.truncate(0)
            command = [*self.home.supervisor_command(), "--temporary"]
            if self._expect_question:
                command.append("--expect-question")
            self._process = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=log, stderr=log, start_new_session=True
            )
        return ours, True

    def supervisor(self, method: str, **params: object) -> Any:
        """Call one of the supervisor's methods, and return its result."""
        assert self._socket
        number = time.monotonic_ns()
        try:
            with self._socket.makefile("rb", buffering=0) as replies:
                self._socket.sendall(json.dumps({"id": number, "method": method, "params": params}).encode() + b"\n")
                for reply in map(json.loads, replies):
                    if reply["id"] != number:  # This reply is to an earlier call, which Ctrl-C interrupted.
                        continue
                    if "error" in reply:
                        raise BulkheadError(reply["error"], reply["code"])
                    return reply["result"]
        except TimeoutError:
            self._socket.close()
            text = "The supervisor does not answer. Ctrl-Z may have stopped `bulkhead up`."
            raise BulkheadError(text, "unavailable") from None
        except OSError:
            pass
        raise NotRunning(f"The cell has stopped. Its output, or {self.home.log}, may say why.", "unavailable")
