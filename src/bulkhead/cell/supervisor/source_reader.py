"""Reads the files and variables that agent.toml names, and notices when one of those files changes."""

import importlib.util
import os
import ssl
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bulkhead.cell.messages.supervisor_identity import (
    MissingSecret,
)
from bulkhead.common.errors import BulkheadError
from bulkhead.config.base import Source
from bulkhead.config.load import read_text


class SourceReader:
    """Reads for one table. Each `key` is a place in agent.toml, which an error names."""

    def __init__(self, config_file: Path) -> None:
        self._config_file = config_file
        self.versions: dict[Path, object] = {}
        # The files that hold only certificates.
        self.public: set[Path] = set()

    def outdated(self) -> bool:
        return any(_version(path) != version for path, version in self.versions.items())

    def value(self, source: Source | None, key: str) -> str | MissingSecret | None:
        """Read a secret from its file or variable. Return None if `source` names neither."""
        if source and source.file:
            with self.about(key):
                value = self.read(source.file).strip()
                if not value:
                    raise BulkheadError(f"{source.file} is empty.")
            return value
        if not (source and source.env):
            return None
        if value := os.environ.get(source.env, "").strip():
            return value
        advice = "Set it where Bulkhead is started, or name a file instead."
        return MissingSecret(f"{self._config_file}: {key}: ${source.env} is not set. {advice}")

    def ca(self, path: Path | None, key: str) -> str | None:
        if path is None:
            return None
        with self.about(f"{key}.ca_file"):
            pem = self.read(path)
            check_ca(pem, str(path))
        return pem

    def read(self, path: Path) -> str:
        self.versions[path] = _version(path)
        text = read_text(path)
        if "-----BEGIN CERTIFICATE" in text and "PRIVATE KEY" not in text and path.suffix in (".pem", ".crt"):
            self.public.add(path)
        return text

    def mistake(self, key: str, problem: str) -> BulkheadError:
        return BulkheadError(f"{self._config_file}: {key}: {problem}")

    @contextmanager
    def about(self, key: str) -> Iterator[None]:
        """Put the file and the key in front of any error."""
        try:
            yield
        except BulkheadError as error:
            raise self.mistake(key, str(error)) from None

    def require(self, extra: str, module: str | None, key: str) -> None:
        if module and not installed(module):
            raise self.mistake(key, f"this needs a library: {install_command(extra)}")


def variables(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


def installed(*modules: str) -> bool:
    try:
        return all(map(importlib.util.find_spec, modules))
    except ModuleNotFoundError:
        return False


def install_command(extra: str) -> str:
    return f"{sys.executable} -m pip install 'bulkhead-sre[{extra}]'"


def check_ca(pem: str | None, what: str) -> None:
    try:
        if pem is not None:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, ValueError, TypeError):
        raise BulkheadError(
            f"{what} is not a PEM certificate, which starts with -----BEGIN CERTIFICATE-----."
        ) from None


def _version(path: Path) -> object:
    """Return a value that changes whenever the file does."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns
