"""Reads the secrets that agent.toml refers to, for identity, and reads them again when their files change."""

import logging
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bulkhead.config.agent import Agent
from bulkhead.config.base import Credential, Service
from bulkhead.config.connectors import KubernetesConnector
from bulkhead.config.load import file_in, read_text
from bulkhead.supervisor import kubeconfig
from bulkhead.wire.errors import BulkheadError
from bulkhead.wire.words import MODEL, Json

log = logging.getLogger(__name__)


class Sources:
    """`endpoints` holds each server's address and trust, and `secrets` what opens it. Both are by connector."""

    def __init__(self, config: Agent, directory: Path) -> None:
        self._file = file_in(directory)
        self._targets: dict[str, Service | KubernetesConnector] = {
            name: each for name, each in config.connectors.items() if not getattr(each, "via", None)
        } | ({MODEL: config.model} if config.model else {})
        self._seen: dict[str, dict[Path, object]] = {}
        self._public: set[Path] = set()
        self.endpoints: Json = {}
        self.secrets: Json = {}
        for name in self._targets:
            self.endpoints[name], self.secrets[name] = self._load(name)

    @property
    def files(self) -> set[Path]:
        """Those that hold a secret."""
        return {path for seen in self._seen.values() for path in seen} - self._public

    @property
    def problems(self) -> list[str]:
        """An unset variable stops only what needs it, so that threads can be read from any shell."""
        return [secret["problem"] for secret in self.secrets.values() if "problem" in secret]

    def refresh(self) -> bool:
        """Whether any secret has changed. A file that is broken, or half written, leaves the last good one in use."""
        changed = False
        for name, seen in list(self._seen.items()):
            if all(_signature(path) == signature for path, signature in seen.items()):
                continue
            try:
                endpoint, secret = self._load(name)
            except BulkheadError as error:
                log.warning("%s The secret that was read before stays in use.", error)
                continue
            if endpoint["url"] != self.endpoints[name]["url"]:
                # The new credential is meant for another server, and must not go to this one.
                log.warning("The kubeconfig of `%s` now names another server. `bulkhead reload` applies it.", name)
            elif secret != self.secrets[name]:
                self.secrets[name], changed = secret, True
        return changed

    def _load(self, name: str) -> tuple[Json, Json]:
        seen = self._seen[name] = {}

        def read(path: Path) -> str:
            seen[path] = _signature(path)
            text = read_text(path)
            if text.startswith("-----BEGIN CERTIFICATE") and "PRIVATE KEY" not in text:
                self._public.add(path)
            return text

        target, table = self._targets[name], "model" if name == MODEL else f"connectors.{name}"
        if isinstance(target, KubernetesConnector):
            with self._about(f"{table}.kubeconfig"):
                context = kubeconfig.resolve(target.kubeconfig, target.context, read)
                _check_ca(context.endpoint["ca"], "its certificate authority")
            if plugin := context.secret.get("plugin"):
                passed = {key: os.environ[key] for key in ("PATH", *target.exec_env) if key in os.environ}
                plugin["env"] = {"HOME": str(Path.home())} | passed | plugin["env"]
            return context.endpoint, context.secret

        ca = None
        if target.ca_file:
            with self._about(f"{table}.ca_file"):
                self._public.add(target.ca_file)
                _check_ca(ca := read(target.ca_file), str(target.ca_file))
        endpoint = {"url": getattr(target, "url", None), "ca": ca}
        if not (credential := target.credential):
            return endpoint, {}
        value = os.environ.get(credential.env, "") if credential.env else None
        if value is not None and not value.strip():
            advice = "Set it where Bulkhead is started, or name a file instead."
            return endpoint, {"problem": f"{self._file}: {table}.credential: ${credential.env} is not set. {advice}"}
        with self._about(f"{table}.credential"):
            value = (read(credential.file) if credential.file else value or "").strip()
            if not value or not value.isprintable():
                raise BulkheadError(f"{credential.file or credential.env} must hold the secret alone, on one line.")
        return endpoint, {"value": value, "username": credential.username, "header": _header(target, credential)}

    @contextmanager
    def _about(self, key: str) -> Iterator[None]:
        try:
            yield
        except BulkheadError as error:
            raise BulkheadError(f"{self._file}: {key}: {error}") from None


def _header(target: Service, credential: Credential) -> str | None:
    if credential.header or credential.kind:
        return credential.header
    return {"anthropic": "x-api-key", "azure-openai": "api-key"}.get(getattr(target, "provider", ""))


def _check_ca(pem: str | None, what: str) -> None:
    try:
        if pem is not None:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, ValueError, TypeError):
        raise BulkheadError(
            f"{what} is not a PEM certificate, which starts with -----BEGIN CERTIFICATE-----."
        ) from None


def _signature(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns
