"""Adds a module's routes to the API when a request first needs them, so that the cell starts sooner."""

from importlib import import_module

from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

from bulkhead.cell.gateway.access import PREFIX

# Each module of this package that has a `router`, and the words with which its paths begin.
MODULES = {
    "alerts": ("alerts",),
    "approvals": ("approvals",),
    "audit": ("audit",),
    "automation": ("plans", "schedules"),
    "calls": ("calls",),
    "incidents": ("incidents",),
    "memory": ("memory",),
    "people": ("logins", "sign-in", "sign-in-links", "users", "whoami"),
    "reports": ("incidents",),
    "reviews": ("incidents", "reviews"),
    "security": ("security",),
    "threads": ("threads",),
}


class LazyRoutes:
    def __init__(self, api: FastAPI) -> None:
        self._api, self._unloaded = api, dict(MODULES)

    def loading(self, app: ASGIApp) -> ASGIApp:
        """Wrap the app in a middleware that loads the routes for each request's path."""

        async def load_first(scope: Scope, receive: Receive, send: Send) -> None:
            word = scope["path"].removeprefix(f"{PREFIX}/").partition("/")[0]
            for name in [name for name, words in self._unloaded.items() if word in words]:
                self._load(name)
            await app(scope, receive, send)

        return load_first

    def load_all(self) -> None:
        for name in list(self._unloaded):
            self._load(name)

    def _load(self, name: str) -> None:
        self._api.include_router(import_module(f"bulkhead.cell.gateway.{name}").router, prefix=PREFIX)
        del self._unloaded[name]
