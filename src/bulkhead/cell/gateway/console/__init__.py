"""The web console. Its pages are made from the API's answers, asked for with the visitor's own token.

So a role can see and do here exactly what it can there, and nothing in this package decides who may do what.
"""

from contextlib import suppress
from pathlib import Path

import httpx2
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartParser
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from bulkhead.cell.gateway.access import Cell
from bulkhead.cell.gateway.allowance import OverAllowance
from bulkhead.cell.gateway.console import (
    approvals,
    automation,
    home,
    memory,
    post_mortem,
    reviews,
    security,
    sign_in,
    terminal,
    threads,
)
from bulkhead.cell.gateway.console.guard import Guard
from bulkhead.cell.gateway.console.page_request import Refused, Site, identify
from bulkhead.cell.gateway.console.render import problem
from bulkhead.common.errors import BulkheadError
from bulkhead.common.limits import MAX_THREAD_FILE, MIB
from bulkhead.common.types import Json

_MAX_BODY = MAX_THREAD_FILE + 4 * MIB
# The server still logs an exception of any other class, after its page has been sent.
_HANDLED = (Refused, BulkheadError, HTTPException, RequestValidationError, Exception)
_BY_STATUS = {
    404: "There is no such page.",
    405: "That address cannot be used in this way. Open the page that has its button.",
    413: f"A form may have {MAX_THREAD_FILE // MIB} MiB at most.",
}


def build(api: ASGIApp, cell: Cell, config: Json) -> ASGIApp:
    MultiPartParser.spool_max_size = _MAX_BODY  # The gateway's /tmp is small, and is memory too.
    app = FastAPI(
        openapi_url=None,
        max_body_size=_MAX_BODY,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers=dict.fromkeys(_HANDLED, _failed),
    )
    app.state.site = Site(httpx2.ASGITransport(api), cell, config)
    for module in (sign_in, terminal, post_mortem, home, automation, reviews, threads, approvals, memory, security):
        app.include_router(module.router)
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    return Guard(app, config)


async def _failed(request: Request, error: Exception) -> Response:
    if isinstance(error, Refused):
        return sign_in.require_sign_in(request) if error.status == 401 else problem(request, error.status, str(error))
    if isinstance(error, OverAllowance):
        response = problem(request, error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, HTTPException):
        # No route has run, so nobody has been identified yet.
        if error.status_code in (404, 405) and not hasattr(request.state, "browser"):
            with suppress(Refused, BulkheadError):
                await identify(request)
        return problem(request, error.status_code, _BY_STATUS.get(error.status_code, error.detail))
    if isinstance(error, BulkheadError):
        return problem(request, 503 if error.code == "unavailable" else 422, str(error))
    if isinstance(error, RequestValidationError):
        return problem(request, 422, "That address is malformed. If you copied it, check that you have all of it.")
    text = "This is a fault in Bulkhead, and the agent's log has the details. Check what was done before you try again."
    return problem(request, 500, text)
