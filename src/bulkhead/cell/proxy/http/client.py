"""The client's side of a request: reads its body, notices when it leaves, and answers it in the service's place."""

import asyncio
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import h11

from bulkhead.cell.proxy.http.request import Request
from bulkhead.cell.proxy.http.streams import Http, phrase
from bulkhead.cell.proxy.refusal import Refusal
from bulkhead.common.limits import MIB
from bulkhead.common.types import Headers
from bulkhead.connectors.base.http import HttpKind, LocalReply

MAX_HELD_BODY = 32 * MIB
_DISCOVERY = tuple(f"/{path}?timeout=" for path in ("api", "apis", "version", "openapi/v2", "openapi/v3"))


async def whole_body(client: Http, request: Request, take_memory: Callable[[int], None]) -> bytes:
    too_large = Refusal(413, f"a body that must be held whole may have {MAX_HELD_BODY // MIB} MiB at most")
    if (request.length or 0) > MAX_HELD_BODY:
        raise too_large
    take_memory(request.length or 0)
    body = io.BytesIO()  # It hands over its bytes with no copy.
    async for data in client.body():
        if body.tell() + len(data) > MAX_HELD_BODY:
            raise too_large
        if request.length is None:
            take_memory(len(data))
        body.write(data)
    return body.getvalue()


@contextmanager
def cancel_on_departure(client: Http) -> Iterator[None]:
    """Cancel the current task if the client leaves. Most replies come within a second, so watching starts only then."""
    serving = asyncio.current_task()
    watchers: list[asyncio.Task[None]] = []

    async def watch() -> None:
        await client.departure()
        if serving:
            serving.cancel()

    timer = asyncio.get_running_loop().call_later(1, lambda: watchers.append(asyncio.create_task(watch())))
    try:
        yield
    finally:
        timer.cancel()
        for watcher in watchers:
            watcher.cancel()


def error_reply(refusal: Refusal, target: str = "", shape: Callable[[int, str], object] = HttpKind.error) -> LocalReply:
    """Put a refusal in a form that the client will print. Git is known by its URLs, even on an undeclared host."""
    # When kubectl asks what a cluster offers, it prints a refusal only if that is plain text, and not a 503 or a 504.
    if "/info/refs?service=git-" in target or target.startswith(_DISCOVERY):
        return LocalReply(min(refusal.status, 502), "text/plain", f"{refusal.message}\n".encode())
    if target.endswith("/git-receive-pack"):  # By now git shows only what comes in a 200, on its error band.
        line = f"\3{refusal.message[:2000]}\n".encode()
        return LocalReply(200, "application/x-git-receive-pack-result", b"%04x%s0000" % (len(line) + 4, line))
    return LocalReply.json(refusal.status, shape(refusal.status, refusal.message))


async def refuse(client: Http, refusal: Refusal, reply: LocalReply | None = None, method: str = "") -> None:
    headers = [("bulkhead-refused", "true")]
    if refusal.retry_after:
        headers.append(("retry-after", str(refusal.retry_after)))
    await respond(client, reply or error_reply(refusal), headers, method)


async def respond(client: Http, reply: LocalReply, headers: Headers, method: str) -> None:
    """Answer the client, unless the service's own reply has begun."""
    if client.h11.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
        return
    if not client.h11.they_are_waiting_for_100_continue:
        # Closing on a client that is still sending would reset the connection, and lose the explanation.
        discarded = 0
        with suppress(h11.RemoteProtocolError):
            async for data in client.body():
                discarded += len(data)
                if discarded > 4 * MAX_HELD_BODY:
                    break
    framing = [("content-type", reply.media_type), ("content-length", str(len(reply.body))), ("connection", "close")]
    client.queue(h11.Response(status_code=reply.status, headers=framing + headers, reason=phrase(reply.status)))
    if method != "HEAD":
        client.queue(h11.Data(reply.body))
    await client.send(h11.EndOfMessage())
