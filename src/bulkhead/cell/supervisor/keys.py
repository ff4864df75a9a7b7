"""The master key, which lives outside the agent's directory, and the key of each store, which is derived from it."""

import fcntl
import hmac
import json
import os
import secrets
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from bulkhead.cell.supervisor.home import Home
from bulkhead.common.errors import BulkheadError
from bulkhead.common.types import Json
from bulkhead.config.base import Source
from bulkhead.config.load import read_text

if TYPE_CHECKING:
    from bulkhead.store.seal import Seal

FORMAT = 1
_SHORTEST = 32


@dataclass(frozen=True)
class Keys:
    agent: str
    file: Path | None
    master: str = field(repr=False)
    # The old key, while a rotation is under way.
    previous: "Keys | None" = None

    def of(self, compartment: str) -> Json:
        """Return the keys that a compartment with a store is given, as fields of its Start message."""
        purposes = {"key": f"store {compartment}"}
        if compartment == "runtime":
            purposes["blob_key"] = "blobs"
        fields: Json = {"agent": self.agent}
        for name, purpose in purposes.items():
            fields[name] = self.derive(purpose)
            fields[f"previous_{name}"] = self.previous.derive(purpose) if self.previous else None
        return fields

    def derive(self, purpose: str) -> str:
        """HKDF-SHA256 of one block, salted with the agent's ID, so agents that share a master key share no other."""
        extracted = hmac.digest(self.agent.encode(), self.master.encode(), "sha256")
        return hmac.digest(extracted, f"bulkhead {purpose}\x01".encode(), "sha256").hex()


def default_directory() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config").absolute() / "bulkhead" / "keys"


def unlock(home: Home, source: Source | None, agent: str | None = None) -> Keys:
    """Read and check the master key. One is made only if nothing is stored yet, so a lost key is an error."""
    stamp = _read_stamp(home) if home.stamp.exists() or any(home.state.glob("*/*.db")) else None
    agent = stamp["id"] if stamp else agent or secrets.token_hex(8)
    file = source.file if source else default_directory() / f"{agent}.key"
    place = str(file) if file else f"${source and source.env}"
    if file and not stamp and not os.access(file, os.F_OK):
        write_private(file, secrets.token_hex(32) + "\n")
    if file:
        master = read_text(file).strip() if os.access(file, os.F_OK) else ""
    else:
        master = os.environ.get(place[1:], "").strip()

    keys = Keys(agent, file, master)
    if stamp and stamp.get("next", {}).get("key_check") == keys.derive("check"):
        stamp = {"id": agent, **stamp["next"]}
        _write_stamp(home, stamp)  # From here on, the old key is refused.
    if stamp and not hmac.compare_digest(keys.derive("check"), stamp["key_check"]):
        if file and os.access(kept := _kept_beside(file, stamp["key_check"]), os.F_OK):
            raise BulkheadError(
                f"The master key in {file} has been rotated, and {home.state} is from before that. "
                f'Nothing was changed. To open it with its old key, write in agent.toml: key = {{ file = "{kept}" }}'
            )
        raise BulkheadError(
            f"The master key in {place} is {'not the one of this agent' if master else 'missing'}, so {home.state} "
            "cannot be opened. Nothing was changed. Put the key back, or say where it is with key = { file = … } in "
            "agent.toml. To start afresh without the old threads, move state/ away."
        )
    if len(master) < _SHORTEST:
        raise BulkheadError(f"The master key in {place} needs {_SHORTEST} random characters: openssl rand -hex 32")
    if not stamp:
        settle(home, keys)
    elif "previous" in stamp:
        previous = _seal_for_previous(keys).open(home.stamp.name, bytes.fromhex(stamp["previous"])).decode()
        return replace(keys, previous=Keys(agent, None, previous))
    return keys


def _kept_beside(file: Path, key_check: str) -> Path:
    return file.with_name(f"{file.name}.{key_check[:8]}.old")


def rotate(home: Home, source: Source | None, output: Path | None) -> Path | None:
    """Begin a rotation, and return where the old key is kept.

    The stamp first learns of the new key, and holds the old one sealed under it. Until the key's file is replaced
    nothing has changed, and from then on a cell that starts has both keys, and ends the work.
    """
    with (home.state / "rotate.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        old = unlock(home, source)
        if old.previous:
            raise BulkheadError("The last rotation has not ended. `bulkhead up` ends it.", "conflict")
        if output and output.exists():
            raise BulkheadError(f"{output} exists. Name a new file.", "conflict")
        new = replace(old, master=secrets.token_hex(32))
        sealed = _seal_for_previous(new).close(home.stamp.name, old.master.encode()).hex()
        _write_stamp(home, _read_stamp(home) | {"next": {"key_check": new.derive("check"), "previous": sealed}})
        if output or not old.file:
            write_private(output or Path(), f"{new.master}\n")
            return None
        # The old key is kept, because other agents may share its file.
        kept = _kept_beside(old.file, old.derive("check"))
        write_private(kept, f"{old.master}\n")
        write_private(old.file.resolve(), f"{new.master}\n")
        return kept


def _seal_for_previous(keys: Keys) -> "Seal":
    from bulkhead.store.seal import Seal  # Its library is large, and only a rotation needs it here.

    return Seal(keys.derive("previous"))


def settle(home: Home, keys: Keys) -> None:
    """Record that all of the agent's data is under this key."""
    _write_stamp(home, {"id": keys.agent, "key_check": keys.derive("check")})


def has_started(home: Home) -> bool:
    """Whether the agent has had its stores. An older stamp does not say, so then any store that is left does."""
    started = _read_stamp(home).get("started") if home.stamp.exists() else False
    return any(home.state.glob("*/*.db")) if started is None else bool(started)


def note_start(home: Home) -> None:
    if not (stamp := _read_stamp(home)).get("started"):
        _write_stamp(home, stamp | {"started": True})


def _write_stamp(home: Home, stamp: Json) -> None:
    write_private(home.stamp, json.dumps({"format": FORMAT, "started": has_started(home)} | stamp) + "\n")


def _read_stamp(home: Home) -> Json:
    try:
        stamp: Json = json.loads(read_text(home.stamp))
        if stamp["format"] > FORMAT:
            raise BulkheadError(f"{home.state} is from a newer Bulkhead. Nothing was changed. Upgrade Bulkhead.")
        return stamp | {"id": stamp["id"], "key_check": stamp["key_check"]}
    except (ValueError, KeyError, TypeError):
        raise BulkheadError(f"{home.stamp} is damaged. Restore it from a backup.") from None


def write_private(path: Path, text: str) -> None:
    """Write a file atomically, so that only the owner can read it."""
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
