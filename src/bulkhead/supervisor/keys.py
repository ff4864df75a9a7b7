"""The master key, which lives outside the agent's directory, and the key of each store, which is derived from it."""

import hmac
import json
import os
import secrets
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from bulkhead.config.base import Source
from bulkhead.config.load import read_text
from bulkhead.supervisor.home import Home
from bulkhead.wire.errors import BulkheadError

FORMAT = 1
_SHORTEST = 32


@dataclass(frozen=True)
class Keys:
    agent: str
    file: Path | None
    master: str = field(repr=False)

    def derive(self, purpose: str) -> str:
        """HKDF-SHA256 of one block, salted with the agent's ID, so agents that share a master key share no other."""
        extracted = hmac.digest(self.agent.encode(), self.master.encode(), "sha256")
        return hmac.digest(extracted, f"bulkhead {purpose}\x01".encode(), "sha256").hex()


def default_directory() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config").absolute() / "bulkhead" / "keys"


def unlock(home: Home, source: Source | None) -> Keys:
    """A key is made only for an agent that has stored nothing. A lost one is an error, never a fresh start."""
    stamp_file = home.state / "agent.json"
    stamp = _read_stamp(stamp_file) if stamp_file.exists() or any(home.state.glob("*/*.db")) else None
    agent = stamp["id"] if stamp else secrets.token_hex(8)
    file = source.file if source else default_directory() / f"{agent}.key"
    place = str(file) if file else f"${source and source.env}"
    if file and not stamp and not os.access(file, os.F_OK):
        write_private(file, secrets.token_hex(32) + "\n")
    if file:
        master = read_text(file).strip() if os.access(file, os.F_OK) else ""
    else:
        master = os.environ.get(place[1:], "").strip()

    keys = Keys(agent, file, master)
    if stamp and not hmac.compare_digest(keys.derive("check"), stamp["key_check"]):
        raise BulkheadError(
            f"The master key in {place} is {'not the one of this agent' if master else 'missing'}, so {home.state} "
            "cannot be opened. Nothing was changed. Put the key back, or say where it is with key = { file = … } in "
            "agent.toml. To start afresh without the old threads, move state/ away."
        )
    if len(master) < _SHORTEST:
        raise BulkheadError(f"The master key in {place} needs {_SHORTEST} random characters: openssl rand -hex 32")
    if not stamp:
        write_private(stamp_file, json.dumps({"format": FORMAT, "id": agent, "key_check": keys.derive("check")}) + "\n")
    return keys


def _read_stamp(path: Path) -> dict[str, str]:
    try:
        stamp = json.loads(read_text(path))
        if stamp["format"] > FORMAT:
            raise BulkheadError(f"{path.parent} is from a newer Bulkhead. Nothing was changed. Upgrade Bulkhead.")
        return {"id": stamp["id"], "key_check": stamp["key_check"]}
    except (ValueError, KeyError, TypeError):
        raise BulkheadError(f"{path} is damaged. Restore it from a backup.") from None


def write_private(path: Path, text: str) -> None:
    """All of it or nothing, readable by the owner alone."""
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        Path(file.name).replace(path)
        directory = os.open(path.parent, os.O_RDONLY)
        os.fsync(directory)
        os.close(directory)
    except OSError as error:
        raise BulkheadError(f"Cannot write {path}: {error.strerror}.") from None
