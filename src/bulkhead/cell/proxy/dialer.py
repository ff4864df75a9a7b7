"""Connections to upstream servers: resolved once, checked, verified, and kept for reuse by reads."""

import asyncio
import socket
import ssl
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial

import h11

from bulkhead.cell.proxy.http.streams import Http, Socket
from bulkhead.cell.proxy.refusal import Misconfigured, Refusal
from bulkhead.cell.proxy.upstream import Upstream
from bulkhead.common.addresses import Reach, literal_reach, reach, source_for
from bulkhead.common.egress import Egress
from bulkhead.common.errors import cause
from bulkhead.common.linux.certificates import load_certificate

CONNECT_SECONDS = 10
_IDLE_SECONDS = 30
_MAX_IDLE = 32
# A model can think for minutes in silence, and a NAT or a load balancer forgets a connection that is silent for long.
_KEEPALIVE = {socket.TCP_KEEPIDLE: 30, socket.TCP_KEEPINTVL: 15, socket.TCP_KEEPCNT: 4}


def objection(upstream: Upstream, address: str) -> str | None:
    """Say why this IP address must not be dialled for this server, if there is a reason."""
    found = reach(address)
    where = f"{upstream.address.host} resolves to {address}, a {found.value} address"
    if found is Reach.NEVER:
        cure = ". For this machine, write 127.0.0.1 or [::1]" if address in ("0.0.0.0", "::") else ""
        return f"{where}, which Bulkhead never dials{cure}"
    if found is not Reach.PUBLIC and not upstream.private:
        return f"{where}. If that is intended, set private = true for {upstream.label} in agent.toml"
    if upstream.address.scheme == "http" and found is not Reach.LOOPBACK and not upstream.plain_http:
        return f"{where}, and plain HTTP goes only to loopback unless {upstream.label} has plain_http = true"
    return None


@lru_cache(maxsize=256)
def tls_context(ca: str | None, certificate: str | None, protocol: str | None = "http/1.1") -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=ca)
    # The same on every Python: 3.13 turns strictness on, which the CAs of many older clusters fail.
    context.verify_flags = ssl.VERIFY_X509_TRUSTED_FIRST | ssl.VERIFY_X509_PARTIAL_CHAIN
    context.set_alpn_protocols([protocol] if protocol else [])
    if certificate:
        load_certificate(context, certificate.encode())
    return context


@contextmanager
def explained(upstream: Upstream) -> Iterator[None]:
    where = f"{upstream.label} at {upstream.address.origin}"
    try:
        yield
    except ssl.SSLCertVerificationError as error:
        advice = "Check its ca_file or network.ca_file, or the certificate authority in its kubeconfig"
        reason = f"the certificate of {where} is not trusted ({error.verify_message}). {advice}"
        raise Misconfigured(502, reason) from None
    except ssl.SSLError as error:
        advice = "Check that it speaks HTTPS, and that its CA and client certificate are PEM"
        raise Misconfigured(502, f"TLS to {where} failed ({error.reason}). {advice}") from None
    except OSError as error:
        raise Refusal(502, f"{where} is unreachable ({cause(error)}). Check that it is up, and its address") from None


class Connection(Http):
    def __init__(self, stream: Socket, key: tuple[Upstream, str | None]) -> None:
        super().__init__(h11.CLIENT, stream)
        self.socket, self.key = stream, key
        self.idle_since: float | None = None


class Dialer:
    def __init__(self, egress: Egress | None = None, login: Callable[[], Awaitable[str]] | None = None) -> None:
        """`login` gives the value of Proxy-Authorization."""
        self._egress, self._login = egress or Egress(), login
        self._idle: dict[tuple[Upstream, str | None], list[Connection]] = {}

    async def connect(
        self, upstream: Upstream, certificate: str | None, *, reuse: bool, cache: bool = True
    ) -> Connection:
        """A write gets a new connection: on an old one that breaks, nobody could tell whether it had arrived."""
        key = (upstream, certificate)
        while reuse and self._idle.get(key):
            connection = self._idle[key].pop()
            if not connection.socket.closed and time.monotonic() - (connection.idle_since or 0) < _IDLE_SECONDS:
                return connection
            connection.socket.close()
        with explained(upstream):
            trust = tls_context if cache else tls_context.__wrapped__
            context = trust(upstream.ca, certificate) if upstream.address.scheme == "https" else None
            return Connection(await self.dial(upstream, context), key)

    def release(self, connection: Connection) -> None:
        idle = self._idle.setdefault(connection.key, [])
        if len(idle) < _MAX_IDLE and not connection.h11.trailing_data[0] and connection.next_cycle():
            connection.idle_since = time.monotonic()
            idle.append(connection)
        else:
            connection.socket.close()

    async def dial(self, upstream: Upstream, context: ssl.SSLContext | None) -> Socket:
        host = upstream.address.host
        name = (upstream.server_name or host) if context else None
        if self._egress.proxied(host):
            return await self._tunnel(upstream, context, name)
        vetted = replace(upstream, private=True) if host in self._egress.hosts else upstream
        return await self._first(vetted, context, name)

    async def _first(self, upstream: Upstream, context: ssl.SSLContext | None, name: str | None) -> Socket:
        """Connect to the first of the server's addresses that answers. All of them must pass the check."""
        addresses = await asyncio.wait_for(self.resolve(upstream.address.host), CONNECT_SECONDS)
        for address in addresses:
            if reason := objection(upstream, address):
                raise Refusal(403, reason)
        failure = OSError()
        for address in addresses[:4]:
            try:
                return await asyncio.wait_for(self.open(address, upstream.address.port, context, name), CONNECT_SECONDS)
            except ssl.SSLError:
                raise
            except OSError as error:
                failure = error
        raise failure

    async def _tunnel(self, upstream: Upstream, context: ssl.SSLContext | None, name: str | None) -> Socket:
        """Connect through the corporate proxy. It resolves the name, so only a literal address can be checked."""
        from bulkhead.cell.proxy import corporate_proxy

        address = upstream.address
        if literal_reach(address.host) and (reason := objection(upstream, address.host)):
            raise Refusal(403, reason)
        login = await self._login() if self._egress.proxy_login and self._login else None
        dial = partial(self._first, context=None, name=None)
        return await corporate_proxy.tunnel(self._egress.proxy or "", login, address, dial, context, name)

    async def resolve(self, host: str) -> list[str]:
        if host != "localhost" and literal_reach(host):
            return [host]
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
        return list(dict.fromkeys(str(entry[4][0]) for entry in found))

    async def open(self, address: str, port: int, context: ssl.SSLContext | None, name: str | None) -> Socket:
        source = source_for(self._egress.source_address, address)
        local = (source, 0) if source else None
        reader, writer = await asyncio.open_connection(
            address, port, ssl=context, server_hostname=name, local_addr=local
        )
        connected = writer.get_extra_info("socket")
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _KEEPALIVE.items():
            connected.setsockopt(socket.IPPROTO_TCP, option, value)
        return Socket(reader, writer)
