"""What one request may take of the gateway: how large its body is, how slowly it moves, and how much memory it holds.

A request is a stranger's until `admit` is called for it. Small requests, such as `pause` or a usual alert, never wait.
"""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Literal

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bulkhead.cell.gateway import connections
from bulkhead.cell.gateway.json_values import ValueCount
from bulkhead.cell.gateway.room import Room
from bulkhead.cell.gateway.strangers import Failures
from bulkhead.common.errors import BulkheadError
from bulkhead.common.limits import KIB, MIB
from bulkhead.common.types import Role

# The limit for every body but an upload.
MAX_PLAIN_BODY = 8 * MIB
# Any stranger can send this one.
_MAX_SIGN_IN_BODY = 8 * KIB
MAX_VALUES, MAX_ALERT_VALUES = 100_000, 1_000_000
# A body up to this size needs no room.
SMALL = 256 * KIB
# A client may fall behind this many bytes a second by PERSON_SECONDS, or as a stranger by STRANGER_SECONDS.
MIN_RATE = 32 * KIB
PERSON_SECONDS = 60
_PIECE = 64 * KIB

_UPLOAD = re.compile(r"(/api/v1)?/threads(/[^/]+/messages)?|/api/v1/calls|/memory")
_DOWNLOAD = re.compile(r"(/api/v1)?/threads/[^/]+/files/.+")
_LISTING = re.compile(r"(/api/v1)?/(threads|incidents|memory|(security/)?audit)(/.*)?")
# These answers come a little at a time or are small, and they can take long.
_LENGTHY = re.compile(r"/(events|stream|verify)\?|/log\?(.*&)?wait=")

Share = Literal["bodies", "downloads", "listings", "outputs"]
_SHARES: dict[Share, tuple[int, str]] = {
    "bodies": (2 * MAX_PLAIN_BODY, "One person or sender may send 16 MiB of large requests at once."),
    "downloads": (2, "One person may download 2 files at once."),
    "listings": (4, "One person may read 4 threads, incidents or lists at once."),
    "outputs": (2, "One person may have 2 calls with much output at once."),
}


class OverAllowance(HTTPException):
    """FastAPI turns any other error in reading a body into a 400 with no reason."""

    def __init__(self, status: int, message: str) -> None:
        # A 413 leaves the connection open, so that a client that sends everything first can still read the answer.
        super().__init__(status, message, {"Connection": "close"} if status == 408 else None)


class Allowances:
    """Wraps the app, and gives each request its allowance."""

    def __init__(self, app: ASGIApp, max_upload: int) -> None:
        self._app, self.max_upload = app, max_upload
        size = max_upload + 16 * MIB
        self.uploads = Room(size, f"The gateway takes {size // MIB} MiB of uploads at once.")
        self.failures = Failures()
        self._shares: dict[tuple[str, Share], Room] = {}

    def share(self, person: str, share: Share) -> Room:
        if (person, share) not in self._shares:
            self._shares[person, share] = Room(*_SHARES[share])
        return self._shares[person, share]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        allowance = scope["state"]["allowance"] = Allowance(self, scope, receive, send)
        connection = allowance.connection
        connection.belongs_to(None)  # A proxy in front sends several clients' requests on one connection.
        connection.close_after(None)
        try:
            async with allowance.held:
                if scope["type"] == "websocket":
                    await self._app(scope, receive, send)
                elif scope["path"].startswith("/api/") and (allowance.declared or 0) > self.max_upload:
                    problem = f"body: a request may have {self.max_upload // MIB} MiB at most."
                    await JSONResponse({"detail": problem}, 413)(scope, receive, allowance.send)
                else:
                    with suppress(ClientDisconnect):
                        await self._app(scope, allowance.receive, allowance.send)
        finally:
            scope["state"].pop("allowance")  # It refers to the scope, and such a cycle is freed late.
            if allowance.is_latest:
                allowance.await_next_request()


class Allowance:
    def __init__(self, all: Allowances, scope: Scope, receive: Receive, send: Send) -> None:
        self._all, self._scope, self._receive, self._send = all, scope, receive, send
        self.connection: connections.Connection = scope["state"]["connection"]
        headers = Headers(scope=scope)
        self.declared = None if "transfer-encoding" in headers else int(headers.get("content-length") or 0)
        # It is false once the answer is whole, since the connection's next request can begin before this one returns.
        self.is_latest = True
        self.held = AsyncExitStack()
        self._person: str | None = None
        self._may_upload = self._has_room = self._body_ended = False
        self._received, self._values = 0, ValueCount()
        self._patience = self._seconds_left = float(connections.STRANGER_SECONDS)

    async def admit(self, person: str, role: Role) -> None:
        self.connection.belongs_to(person)
        self._person, self._patience, self._seconds_left = person, PERSON_SECONDS, PERSON_SECONDS
        path, method = self._scope["path"], self._scope.get("method")
        self._may_upload = role in ("user", "admin") and bool(_UPLOAD.fullmatch(path))
        lengthy = _LENGTHY.search(f"{path}?{self._scope['query_string'].decode('latin-1')}")
        if method == "GET" and _DOWNLOAD.fullmatch(path):
            await self.take("downloads")
        elif method == "GET" and _LISTING.fullmatch(path) and not lengthy:
            await self.take("listings")

    async def take(self, share: Share) -> None:
        """Wait for a place in the person's share, and keep it until the answer has been sent."""
        assert self._person
        await self._hold(self._all.share(self._person, share), 1)

    async def _hold(self, room: Room, amount: int) -> None:
        await self.held.enter_async_context(room.taken(amount))
        self._has_room = True
        if self.connection.closed.is_set():
            raise BulkheadError("The client left.")

    async def slow_down(self) -> None:
        is_alert = self._scope["path"].startswith("/api/v1/alerts/")
        self.connection.complain("an alert was refused for its token or signature" if is_alert else "a sign-in failed")
        if seconds := self._all.failures.delay(self.connection.address):
            with suppress(TimeoutError):
                await asyncio.wait_for(self.connection.closed.wait(), seconds)

    def await_next_request(self) -> None:
        self.is_latest = False
        # Uvicorn closes an idle connection sooner than a person's deadline, but not one that has sent half a request.
        self.connection.close_after(self._patience + connections.STRANGER_SECONDS if self._person else self._patience)

    async def receive(self) -> Message:
        if self._body_ended:
            return await self._receive()  # The app is waiting to hear that the client has left.
        limit = self._all.max_upload if self._may_upload else MAX_PLAIN_BODY
        if self._scope["path"] == "/api/v1/sign-in/token":
            limit = _MAX_SIGN_IN_BODY
        _check_size(self.declared or 0, limit)
        try:
            async with self._keeping_up():
                message = await self._receive()
        except TimeoutError:
            self.connection.complain("a request's body stalled")
            behind = f"it fell {self._patience:g} s behind the slowest rate, which is {MIN_RATE // KIB} KiB a second"
            raise OverAllowance(408, f"body: {behind}.") from None
        piece, before = message.get("body", b""), self._received
        self._body_ended = not message.get("more_body")
        self._received += len(piece)
        self._moved(len(piece))
        _check_size(self._received, limit)
        if self._scope["path"].startswith("/api/"):
            self._count_values(piece)
        if not self._person:
            if before // _PIECE < self._received // _PIECE:
                self.connection.belongs_to(None)  # It is moving, so it becomes the last to be pushed out.
        elif before <= SMALL < self._received:
            room = self._all.uploads if self._may_upload else self._all.share(self._person, "bodies")
            try:
                await self._hold(room, self.declared or limit)
            except BulkheadError as error:
                raise OverAllowance(503, str(error)) from None
        return message

    def _count_values(self, piece: bytes) -> None:
        self._values.add(piece)
        most = MAX_ALERT_VALUES if self._scope["path"].startswith("/api/v1/alerts/") else MAX_VALUES
        if self._values.total > most:
            raise OverAllowance(413, f"body: it may have {most:,} JSON values at most.")

    async def send(self, message: Message) -> None:
        """Send a large body in pieces. Otherwise it would be copied to the connection's buffer, and stay there."""
        if message["type"] != "http.response.body":
            await self._send_piece(message)
            return
        body, more = message.get("body", b""), message.get("more_body", False)
        for start in range(0, len(body) or 1, _PIECE):
            end = start + _PIECE
            await self._send_piece({**message, "body": body[start:end], "more_body": more or end < len(body)})
        if not more:
            self.await_next_request()

    async def _send_piece(self, message: Message) -> None:
        if self._person and not self._has_room:  # Such as an event stream, whose reader may be at a prompt.
            return await self._send(message)
        try:
            async with self._keeping_up():
                await self._send(message)
            self._moved(len(message.get("body", b"")))
        except TimeoutError:
            self.connection.complain("a client stopped reading its answer")
            self.connection.close()
            await self._send(message)  # This returns when uvicorn has seen that the connection is gone.

    @asynccontextmanager
    async def _keeping_up(self) -> AsyncIterator[None]:
        """Only the time that is spent waiting for the client counts against it."""
        began = time.monotonic()
        async with asyncio.timeout(self._seconds_left):
            yield
        self._seconds_left -= time.monotonic() - began

    def _moved(self, count: int) -> None:
        self._seconds_left = min(self._patience, self._seconds_left + count / MIN_RATE)


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        most = f"{limit // MIB} MiB" if limit >= MIB else f"{limit // KIB} KiB"
        raise OverAllowance(413, f"body: this request may have {most} at most.")


def of(scope: Scope) -> Allowance | None:
    """Return a request's allowance. The console's own requests to the API have none, since their page has one."""
    found: Allowance | None = scope.get("state", {}).get("allowance")
    return found


async def admit(scope: Scope, person: str, role: Role) -> None:
    """Give an authenticated request a person's allowance. It may have to wait for that."""
    if allowance := of(scope):
        await allowance.admit(person, role)


async def disconnection(request: Request) -> None:
    """Raise when the client leaves. Whatever is unread of the body is discarded."""
    while (await request.receive())["type"] != "http.disconnect":
        pass
    raise BulkheadError("The client left.")


async def slow_down(scope: Scope) -> None:
    """Hold back the answer to a failed sign-in, if its address has had many."""
    if allowance := of(scope):
        await allowance.slow_down()
