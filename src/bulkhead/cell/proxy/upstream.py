"""A server that the proxy may dial."""

import re
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlsplit

from bulkhead.cell.messages.proxy_identity import Endpoint
from bulkhead.common import url_paths
from bulkhead.common.addresses import literal_reach
from bulkhead.common.upstreams import MODEL
from bulkhead.connectors.base.kind import Trust

PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int
    prefix: str = ""

    @classmethod
    def parse(cls, url: str) -> "Address":
        parts = urlsplit(url)
        host = parts.hostname or ""
        if parts.scheme not in PORTS or "@" in parts.netloc or not re.fullmatch(r"[\w.:-]{1,253}", host):
            raise ValueError("that is not an HTTP address")
        port = PORTS[parts.scheme] if parts.port is None else parts.port
        return cls(parts.scheme, host, port, url_paths.normalise(parts.path or "/").rstrip("/"))

    @cached_property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == PORTS[self.scheme] else f"{host}:{self.port}"

    @cached_property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"

    def __str__(self) -> str:
        return self.origin + self.prefix


@dataclass(frozen=True)
class Upstream:
    # The connector, or the cell's own server, whose credential it gets.
    name: str
    address: Address
    ca: str | None
    server_name: str | None
    private: bool
    plain_http: bool
    # Which of a connector's sites it is. The credential depends on that.
    site: str = ""

    @classmethod
    def of(cls, name: str, endpoint: Endpoint, trust: Trust) -> "Upstream":
        address = Address.parse(endpoint.url)
        # An owner who writes out an IP address means that address, even if it is private.
        private = trust.private or literal_reach(address.host) is not None
        return cls(name, address, endpoint.ca, endpoint.server_name, private, trust.plain_http)

    @property
    def label(self) -> str:
        """Its name in a message."""
        if self.name == MODEL:
            return "the model"
        return self.name[1:] if self.name.startswith("@") else f"the connector `{self.name}`"
