"""Routes about the cell itself: its health, its status, and the pause."""

import asyncio
from typing import Any

from fastapi import APIRouter, FastAPI
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from bulkhead.cell.gateway.access import PREFIX, Admin, Cell, Reader
from bulkhead.cell.gateway.health import Probe, responds
from bulkhead.cell.messages import gateway_proxy
from bulkhead.cell.messages.gateway_runtime.cell import GetRuntimeHealth
from bulkhead.common.errors import BulkheadError
from bulkhead.common.types import Json, Mode

_PAUSE_SECONDS = 10


class Status(BaseModel):
    name: str
    mode: Mode
    # This is null while the proxy does not answer.
    paused: bool | None
    model: str | None
    connectors: dict[str, str]
    compartments: dict[str, bool]
    # This is null while the runtime does not answer.
    running_threads: int | None
    # Why the database cannot be used, while it cannot.
    store_problem: str | None
    # Why the model was last given up on, until it replies again.
    model_problem: str | None
    # The notifications that were given up, until their channel has been told so, and any trouble with Slack.
    notification_problem: str | None


class PauseState(BaseModel):
    # This is null while the proxy does not answer.
    paused: bool | None


class Paused(BaseModel):
    paused: bool
    voided: int


def add_routes(app: FastAPI, cell: Cell, config: Json) -> None:
    router = APIRouter(tags=["cell"])

    of_proxy = Probe(lambda: cell.proxy.ask(gateway_proxy.GetProxyHealth()))
    of_runtime = Probe(lambda: cell.ask_runtime(GetRuntimeHealth()))
    of_identity = Probe(lambda: responds(cell.identity))

    async def look() -> Status:
        proxy, runtime, identity = await asyncio.gather(of_proxy.answer(), of_runtime.answer(), of_identity.answer())
        up = {"gateway": True, "runtime": bool(runtime), "proxy": bool(proxy), "identity": bool(identity)}
        untold = [runtime.notification_problem if runtime else None, *cell.problems.values()]
        return Status(
            name=config["name"],
            mode=config["mode"],
            paused=proxy.paused if proxy else None,
            model=config["model"] and f"{config['model']['provider']}:{config['model']['name']}",
            connectors={name: connector["kind"] for name, connector in config["connectors"].items()},
            compartments=up | {"sandbox": bool(proxy and proxy.sandbox)},
            running_threads=runtime.running_threads if runtime else None,
            store_problem=runtime.store_problem if runtime else None,
            model_problem=runtime.model_problem if runtime else None,
            notification_problem=" ".join(filter(None, untold)) or None,
        )

    @app.get("/healthz", tags=["cell"])
    @router.get("/healthz", include_in_schema=False)
    async def health() -> JSONResponse:
        """Answers 200 once the whole cell is ready, and 503 until then or while a compartment does not answer."""
        ready = all((await look()).compartments.values())
        return JSONResponse({"ready": ready}, 200 if ready else 503)

    @router.get("/status")
    async def status(caller: Reader) -> Status:
        return await look()

    @router.get("/pause")
    async def pause_state(caller: Reader) -> PauseState:
        """Say whether the agent is paused. Unlike the status, this does not wait for the runtime."""
        proxy = await of_proxy.answer()
        return PauseState(paused=proxy.paused if proxy else None)

    @router.post("/pause", response_model=Paused)
    async def pause(caller: Admin) -> Any:
        """Go read-only at once, and void the open approvals."""
        try:
            return await asyncio.wait_for(cell.proxy.ask(gateway_proxy.SetPause(caller.token, on=True)), _PAUSE_SECONDS)
        except TimeoutError:
            text = f"The proxy did not confirm the pause in {_PAUSE_SECONDS} s. Send it again until it does."
            raise BulkheadError(text, "unavailable") from None

    @router.post("/resume", response_model=Paused)
    async def resume(caller: Admin) -> Any:
        return await cell.proxy.ask(gateway_proxy.SetPause(caller.token, on=False))

    app.include_router(router, prefix=PREFIX)
