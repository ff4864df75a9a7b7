"""Serves one connection from a call: CONNECT, TLS, then each request in turn."""

import asyncio
from contextlib import suppress

import h2.exceptions
import h11

from bulkhead.cell.proxy.gate.grant import Grant
from bulkhead.cell.proxy.http.client import refuse
from bulkhead.cell.proxy.http.front_end import FrontEnd
from bulkhead.cell.proxy.http.streams import MAX_HEAD, Duplex, Http
from bulkhead.cell.proxy.http.tls import Authority
from bulkhead.cell.proxy.http.tls_stream import Tls
from bulkhead.cell.proxy.refusal import Refusal
from bulkhead.cell.proxy.upstream import Address

_TLS_HANDSHAKE = b"\x16"
_HTTP2_PREFACE = b"PRI * HTTP/2"
# Where the server speaks first, as in SMTP or MySQL, the client would wait for ever.
_FIRST_BYTE_SECONDS = 30


async def serve(front_end: FrontEnd, authority: Authority, grant: Grant, stream: Duplex) -> None:
    try:
        with suppress(OSError, h11.ProtocolError, h2.exceptions.ProtocolError):
            client = Http(h11.SERVER, stream)
            if not (connect := await _requests(client, None, grant, front_end)):
                return
            # Even an undeclared host is connected to, as far as the client can tell. Clients hide the body of a
            # refused CONNECT, so a policy miss would look like a TLS error. Nothing is resolved or dialled for it.
            await client.send(h11.Response(status_code=200, headers=[], reason="OK"))
            first = client.h11.trailing_data[0] or await asyncio.wait_for(stream.read(), _FIRST_BYTE_SECONDS)
            if not first.startswith(_TLS_HANDSHAKE):
                await _inside(stream, first, Address("http", connect.host, connect.port), grant, front_end)
                return
            tls = Tls(stream, authority.context(connect.host), first)
            if (await tls.handshake() or connect.host).lower() == connect.host:
                await _inside(tls, await tls.read(), connect, grant, front_end)
            else:
                refusal = Refusal(403, "the CONNECT target and the TLS server name must name the same server")
                client = Http(h11.SERVER, tls)
                await _next_request(client)
                await refuse(client, refusal)
            await tls.finish()
    finally:
        stream.close()


async def _inside(stream: Duplex, first: bytes, tunnel: Address, grant: Grant, front_end: FrontEnd) -> None:
    if first.startswith(_HTTP2_PREFACE):
        from bulkhead.cell.proxy.http import http2

        await http2.refuse(stream, first)
    else:
        await _requests(Http(h11.SERVER, stream, first), tunnel, grant, front_end)


async def _requests(client: Http, tunnel: Address | None, grant: Grant, front_end: FrontEnd) -> Address | None:
    """Serve requests until the client is done, or asks to CONNECT. Then returns to where."""
    while event := await _next_request(client):
        if event.method == b"CONNECT" and tunnel is None:
            with suppress(ValueError):
                address = Address.parse(f"https://{event.target.decode()}")
                await client.next()
                return address
        await front_end.handle(client, event, tunnel, grant)
        if not client.next_cycle():
            break
    return None


async def _next_request(client: Http) -> h11.Request | None:
    try:
        event = await client.next()
    except h11.RemoteProtocolError as error:
        refusal = Refusal(
            error.error_status_hint,
            f"only well-formed HTTP/1.1 with up to {MAX_HEAD} bytes of headers leaves the sandbox",
        )
        await refuse(client, refusal)
        if refusal.status == 431:  # The client is still sending, and a close now would lose it the answer.
            with suppress(TimeoutError):
                await asyncio.wait_for(client.departure(), 1)
        return None
    return event if isinstance(event, h11.Request) else None
