"""Named bytes: no more than an object store offers, so that one can stand behind it."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol, TypeVar

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from bulkhead.wire.errors import BulkheadError

T = TypeVar("T")

_FORMAT = b"\x01"
_NONCE = 12


class Blobs(Protocol):
    """A name is a path that Bulkhead made, never one from a person or the model."""

    async def put(self, name: str, data: bytes) -> None:
        """Add or replace. It is whole and durable when this returns."""

    async def get(self, name: str) -> bytes: ...

    async def remove(self, name: str) -> None:
        """That blob, or all below it."""


class Sealed:
    """Encrypts for any other store, with AES-256-GCM. A blob opens only under the name that it was given."""

    def __init__(self, inner: Blobs, key: str) -> None:
        self._inner, self._cipher = inner, AESGCM(bytes.fromhex(key))

    async def put(self, name: str, data: bytes) -> None:
        nonce = os.urandom(_NONCE)
        await self._inner.put(name, _FORMAT + nonce + self._cipher.encrypt(nonce, data, _FORMAT + name.encode()))

    async def get(self, name: str) -> bytes:
        sealed = await self._inner.get(name)
        try:
            return self._cipher.decrypt(sealed[1 : 1 + _NONCE], sealed[1 + _NONCE :], sealed[:1] + name.encode())
        except (InvalidTag, ValueError):
            raise BulkheadError(f"The stored file {name} is damaged. Restore it from a backup.", "conflict") from None

    async def remove(self, name: str) -> None:
        await self._inner.remove(name)


class Folder:
    def __init__(self, path: Path) -> None:
        self._path = path

    async def put(self, name: str, data: bytes) -> None:
        await _explained(name, lambda: _write(self._path / name, data))

    async def get(self, name: str) -> bytes:
        return await _explained(name, (self._path / name).read_bytes)

    async def remove(self, name: str) -> None:
        await _explained(name, lambda: _remove(self._path / name))


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as drafts, Path(drafts, "draft").open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file)
        Path(file.name).replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


async def _explained(name: str, work: Callable[[], T]) -> T:
    try:
        return await asyncio.to_thread(work)
    except OSError as error:
        advice = "Check the disk that holds state/."
        raise BulkheadError(f"The stored file {name} cannot be used: {error.strerror}. {advice}", "conflict") from None
