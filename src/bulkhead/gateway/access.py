"""Who is calling. Every request is authenticated before its body is read, and every route names a role."""

import base64
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import Depends
from fastapi.requests import HTTPConnection
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from bulkhead.wire import rpc
from bulkhead.wire.errors import BulkheadError, Code
from bulkhead.wire.words import Role, check_role

PREFIX = "/api/v1"
OPEN = {"/healthz", f"{PREFIX}/healthz", f"{PREFIX}/sign-in", f"{PREFIX}/sign-in/callback"}

_STATUS: dict[Code, int] = {
    "invalid": 422,
    "unauthenticated": 401,
    "forbidden": 403,
    "not_found": 404,
    "conflict": 409,
    "too_large": 413,
    "unavailable": 503,
}


@dataclass(frozen=True)
class Cell:
    runtime: rpc.Peer
    proxy: rpc.Peer
    identity: rpc.Peer
    # Where browsers reach the gateway.
    url: str


@dataclass(frozen=True)
class Caller:
    name: str
    role: Role
    cell: Cell
    token: str = field(repr=False)


def response_to(error: BulkheadError) -> JSONResponse:
    challenge = {"WWW-Authenticate": "Bearer"} if error.code == "unauthenticated" else None
    return JSONResponse({"detail": str(error)}, _STATUS.get(error.code, 500), challenge)


class Authenticate:
    def __init__(self, app: ASGIApp, cell: Cell) -> None:
        self._app, self._cell = app, cell

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and scope["path"] not in OPEN:
            try:
                scope["caller"] = await self._caller(HTTPConnection(scope).headers.get("authorization", ""))
            except BulkheadError as error:
                await response_to(error)(scope, receive, send)
                return
        await self._app(scope, receive, send)

    async def _caller(self, authorization: str) -> Caller:
        scheme, _, token = authorization.partition(" ")
        if basic := scheme.lower() == "basic":
            with suppress(ValueError):
                token = base64.b64decode(token).decode().rpartition(":")[2]
        elif scheme.lower() != "bearer":
            raise BulkheadError("Send Authorization: Bearer TOKEN. `bulkhead token` prints one.", "unauthenticated")
        person = await self._cell.identity.call("authorize", token=token.strip(), role=None)
        # A browser repeats Basic credentials by itself, also for a request that another site has forged.
        if basic and person["role"] != "ingest":
            raise BulkheadError(
                "Only an ingest token may be sent as Basic. Send this one as Bearer.", "unauthenticated"
            )
        return Caller(person["name"], person["role"], self._cell, token.strip())


def _needs(role: Role | None) -> Any:
    async def caller(connection: HTTPConnection) -> Caller:
        found: Caller = connection.scope["caller"]
        if role:
            check_role(found.name, found.role, role)
        return found

    return Depends(caller)


Anyone = Annotated[Caller, _needs(None)]
Reader = Annotated[Caller, _needs("reader")]
User = Annotated[Caller, _needs("user")]
Admin = Annotated[Caller, _needs("admin")]
