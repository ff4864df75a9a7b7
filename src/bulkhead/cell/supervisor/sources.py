"""Reads the secrets that agent.toml refers to, for identity, and reads them again when their files change."""

import logging
from pathlib import Path

from bulkhead.cell.messages.supervisor_identity import (
    Secrets,
)
from bulkhead.cell.supervisor.source_tables import TableReader, secret_tables
from bulkhead.common.errors import BulkheadError
from bulkhead.common.upstreams import OIDC, SIGNER
from bulkhead.config.agent import Agent
from bulkhead.config.load import file_in

log = logging.getLogger(__name__)


class Sources:
    """Holds every secret that agent.toml names, and each server's address and trust."""

    def __init__(self, config: Agent, directory: Path) -> None:
        self._tables, egress = secret_tables(config), config.network.compiled()
        self._readers = {name: TableReader(file_in(directory), name, egress) for name in self._tables}
        self._loaded = {name: self._readers[name].load(table) for name, table in self._tables.items()}
        self.endpoints = {name: each.endpoint for name, each in self._loaded.items() if each.endpoint}
        # The gateway's certificate and key. A renewed one takes a reload.
        self.tls = TableReader(file_in(directory), "@tls", egress).gateway_certificate(config.tls)
        self._tls_key_file = config.tls.key.file if config.tls.key else None

    @property
    def secrets(self) -> Secrets:
        loaded = self._loaded.items()
        return Secrets(
            servers={name: each.authentication for name, each in loaded if each.authentication},
            oidc=self._loaded[OIDC].oidc if OIDC in self._loaded else None,
            signers={name.removeprefix(SIGNER): each.signing_secret for name, each in loaded if each.signing_secret},
        )

    @property
    def files(self) -> set[Path]:
        """The files that hold a secret."""
        found: set[Path] = set()
        for reader in self._readers.values():
            found |= reader.files.versions.keys() - reader.files.public
        if self._tls_key_file:
            found.add(self._tls_key_file)
        return found

    @property
    def problems(self) -> list[str]:
        """The variables that are not set. Each stops only what needs it, so threads can be read from any shell."""
        return [each.problem for each in self._loaded.values() if each.problem]

    def refresh(self) -> bool:
        """Read changed files again, and return whether any secret is new. A broken file leaves the old one in use."""
        changed = False
        for name, reader in self._readers.items():
            if not reader.files.outdated():
                continue
            try:
                loaded = reader.load(self._tables[name])
            except BulkheadError as error:
                log.warning("%s The secret that was read before stays in use.", error)
                continue
            if loaded.endpoint and loaded.endpoint != self.endpoints[name]:
                log.warning("The server or the CA of `%s` has changed. `bulkhead reload` applies it.", name)
                if loaded.endpoint.url != self.endpoints[name].url:
                    continue  # A credential that is meant for another server must not go to this one.
            before = self.secrets
            self._loaded[name] = loaded
            if self.secrets != before:
                changed = True
        return changed
