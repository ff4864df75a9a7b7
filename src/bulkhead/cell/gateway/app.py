"""Puts the API and the console together. Each part is loaded by the first request that needs it."""

from functools import cache
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from bulkhead import __version__
from bulkhead.cell.gateway import observe, status
from bulkhead.cell.gateway.access import OPEN, PREFIX, SIGN_IN, Authenticate, Cell, response_to
from bulkhead.cell.gateway.lazy_routes import LazyRoutes
from bulkhead.common.errors import BulkheadError
from bulkhead.common.limits import MAX_ATTACHMENT, MAX_THREAD_FILE
from bulkhead.common.text.safe import well_formed
from bulkhead.common.types import Json

# Room for uploads in base64, and for an attachment.
MAX_BODY = MAX_THREAD_FILE * 3 // 2 + MAX_ATTACHMENT


def build(cell: Cell, config: Json) -> ASGIApp:
    api = _api(cell, config)

    @cache
    def pages() -> ASGIApp:
        from bulkhead.cell.gateway import console  # An agent that nobody looks at does not pay for it.

        return console.build(api, cell, config)

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        for_api = scope["type"] != "http" or scope["path"].startswith("/api/") or scope["path"] == "/healthz"
        await (api if for_api else pages())(scope, receive, send)

    return route


def _api(cell: Cell, config: Json) -> FastAPI:
    app = FastAPI(
        title="Bulkhead",
        version=__version__,
        openapi_url=f"{PREFIX}/openapi.json",
        docs_url=None,  # Its page would load scripts from another origin.
        redoc_url=None,
        max_body_size=MAX_BODY,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers={BulkheadError: _known, RequestValidationError: _malformed},
    )
    app.state.cell, app.state.config = cell, config
    routes = LazyRoutes(app)
    app.add_middleware(routes.loading)
    app.add_middleware(observe.Traced)
    app.add_middleware(Authenticate, cell=cell)
    app.include_router(observe.router, prefix=PREFIX)
    status.add_routes(app, cell, config)
    _complete_openapi(app, routes)
    return app


def _complete_openapi(app: FastAPI, routes: LazyRoutes) -> None:
    """Have the schema list every route, loaded or not, and say which need a token."""
    generate = app.openapi

    def openapi() -> Json:
        routes.load_all()
        schema = generate()
        schema["paths"] = dict(sorted(schema["paths"].items()))  # Their order must not depend on earlier requests.
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        for path, operations in schema["paths"].items():
            for operation in operations.values():
                operation["security"] = [] if path in OPEN else [{"token": []}]
        return schema

    app.openapi = openapi  # type: ignore[method-assign]


async def _known(request: Request, error: BulkheadError) -> Any:
    response = response_to(error)
    if request.scope["path"] in SIGN_IN and "text/html" in request.headers.get("accept", ""):
        from bulkhead.cell.gateway.console.sign_in import oidc_failed

        return oidc_failed(request, response.status_code, str(error))
    return response


async def _malformed(request: Request, error: RequestValidationError) -> JSONResponse:
    """Answer a malformed request. The answer names the field and leaves out its value, which may be huge or secret."""
    problems = (f"{'.'.join(map(str, each['loc']))[:100]}: {each['msg']}" for each in error.errors()[:5])
    return response_to(BulkheadError(well_formed("; ".join(problems))))
