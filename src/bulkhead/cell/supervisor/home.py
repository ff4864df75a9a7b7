"""Names the places in an agent's directory. It imports little, because every command uses it."""

import fcntl
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bulkhead.common.errors import BulkheadError


@dataclass(frozen=True)
class Home:
    directory: Path

    @classmethod
    def at(cls, directory: Path) -> "Home":
        home = cls(directory.resolve())
        if not os.access(home.directory / "agent.toml", os.F_OK):
            advice = "`bulkhead init DIR` makes an agent, and `bulkhead -C DIR …` uses one."
            raise BulkheadError(f"There is no agent.toml in {home.directory}. {advice}")
        return home

    @property
    def state(self) -> Path:
        return self.directory / "state"

    @property
    def run(self) -> Path:
        return self.state / "run"

    @property
    def log(self) -> Path:
        return self.state / "cell.log"

    @property
    def stamp(self) -> Path:
        return self.state / "agent.json"

    @property
    def restoring(self) -> Path:
        """This file exists while a restore has not ended."""
        return self.state / "restoring"

    @property
    def lock(self) -> Path:
        return self.state / "cell.lock"

    @property
    def locked(self) -> bool:
        """Whether a cell, or a restore, holds the lock."""
        with suppress(FileNotFoundError), self.lock.open("rb") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def try_lock(self) -> bool:
        """There is one cell for each directory. The lock lasts as long as this process."""
        self.prepare()
        lock = os.open(self.lock, os.O_CREAT | os.O_RDWR, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            return False
        return True

    def supervisor_command(self) -> list[str]:
        """Without columns in its tracebacks, the supervisor takes less memory."""
        return [sys.executable, "-P", "-X", "no_debug_ranges", "-m", "bulkhead.cell.supervisor", str(self.directory)]

    def prepare(self) -> None:
        try:
            self.state.mkdir(0o700, exist_ok=True)
            if (owner := self.state.stat().st_uid) != os.getuid():
                raise BulkheadError(f"{self.state} belongs to user {owner}. Run Bulkhead as that user.")
            self.state.chmod(0o700)
            self.run.mkdir(0o700, exist_ok=True)
        except OSError as error:
            raise BulkheadError(f"Cannot make {self.state}: {error.strerror}.") from None

    def socket(self, name: str) -> str:
        """Return a socket's path through a descriptor. It may have only 107 bytes, and state/ may be deeper."""
        self.prepare()
        # The folder may have been deleted and made anew. The number stays, so an earlier path leads to the new folder.
        folder = os.open(self.run, os.O_PATH)
        os.dup2(folder, self._run_descriptor, inheritable=False)
        os.close(folder)
        return f"/proc/self/fd/{self._run_descriptor}/{name}"

    @cached_property
    def _run_descriptor(self) -> int:
        return os.open(self.run, os.O_PATH)
