"""Opens a tunnel through the corporate proxy that `[network]` names. It is loaded only if there is one."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable
from contextlib import ExitStack

import h11

from bulkhead.cell.proxy.dialer import CONNECT_SECONDS
from bulkhead.cell.proxy.http.streams import Http, Socket
from bulkhead.cell.proxy.refusal import Refusal
from bulkhead.cell.proxy.upstream import Address, Upstream
from bulkhead.common.errors import cause
from bulkhead.common.upstreams import NETWORK

_SECONDS = 20


async def tunnel(
    url: str,
    login: str | None,
    to: Address,
    dial: Callable[[Upstream], Awaitable[Socket]],
    context: ssl.SSLContext | None,
    name: str | None,
) -> Socket:
    """Return a stream that leads to the server. With a `context` it has TLS, and the certificate must be for `name`."""
    target = f"[{to.host}]:{to.port}" if ":" in to.host else f"{to.host}:{to.port}"
    headers, where = [("host", target)], f"network.proxy ({url})"
    if login:
        headers.append(("proxy-authorization", login))
    with ExitStack() as on_failure:
        try:
            stream = await dial(Upstream(NETWORK, Address.parse(url), None, None, private=True, plain_http=True))
            on_failure.callback(stream.close)
            http = Http(h11.CLIENT, stream)
            async with asyncio.timeout(_SECONDS):
                await http.send(h11.Request(method="CONNECT", target=target, headers=headers), h11.EndOfMessage())
                reply = await http.next()
        except (OSError, h11.ProtocolError) as error:
            why = cause(error) if isinstance(error, OSError) else "it does not speak HTTP"
            raise Refusal(502, f"{where} is unreachable ({why})") from None
        status = getattr(reply, "status_code", "nothing")
        if status != 200:
            advice = "Allow it there, or list it in no_proxy"
            if status in (401, 407):
                advice = "Check network.proxy_credential"
            raise Refusal(502, f"{where} answered {status} when asked for {target}. {advice}")
        if context:
            await asyncio.wait_for(stream.start_tls(context, name), CONNECT_SECONDS)
        on_failure.pop_all()
    return stream
