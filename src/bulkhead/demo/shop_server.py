"""The shop's two APIs, both behind one token.

Run as a program, it reads the token from standard input, prints the two ports, and exits when standard input closes.
"""

import hmac
import json
import sys
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import jsonpatch

from bulkhead.common.types import Json
from bulkhead.demo.shop import Shop

_CONFIG_MAPS = "/api/v1/namespaces/shop/configmaps"
Reply = tuple[int, object]


class _Api(BaseHTTPRequestHandler):
    _one_at_a_time = threading.Lock()

    def __init__(self, shop: Shop, token: str, *connection: Any) -> None:
        self.shop, self._token = shop, token
        super().__init__(*connection)

    def answer(self, path: str, body: bytes) -> Reply:
        raise NotImplementedError

    def _serve(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if hmac.compare_digest(self.headers.get("Authorization", "").encode(), f"Bearer {self._token}".encode()):
            with self._one_at_a_time:
                status, content = self.answer(self.path.partition("?")[0], body)
        else:
            status, content = 401, {"message": "A token is required."}
        reply = (content if isinstance(content, str) else json.dumps(content) + "\n").encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain" if isinstance(content, str) else "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_PUT = do_PATCH = _serve

    def log_message(self, format: str, *args: object) -> None:
        pass


class _AdminApi(_Api):
    """Logs, metrics and the history of changes. The deploy pipeline changes a setting in every region here."""

    def answer(self, path: str, body: bytes) -> Reply:
        shop = self.shop
        if self.command == "PUT":
            return self._set(path.removeprefix("/admin/settings/"), body)
        pages = {
            "/healthz": shop.health(),
            "/metrics": shop.metrics(),
            "/logs": "\n".join(list(shop.log)) + "\n",
            "/admin/settings": {name: checkout.settings for name, checkout in shop.checkouts.items()},
            "/admin/changes": shop.changes,
            "/debug/headers": dict(self.headers),
        }
        if self.command != "GET" or path not in pages:
            return 404, {"routes": list(pages)}
        is_failing = path == "/healthz" and any(each["failed"] for each in shop.health().values())
        return 503 if is_failing else 200, pages[path]

    def _set(self, setting: str, body: bytes) -> Reply:
        try:
            value = json.loads(body)["value"]
            if any(type(value) is not type(each.settings[setting]) for each in self.shop.checkouts.values()):
                raise TypeError(setting)
        except (ValueError, KeyError, TypeError):
            return 400, {"message": 'PUT /admin/settings/NAME takes {"value": …}, of the type that it has now.'}
        self.shop.change(list(self.shop.checkouts), setting, value, self.headers.get("From", "api"))
        return 200, self.shop.changes[-1]


class _ConfigMapApi(_Api):
    """Each region's settings as a ConfigMap, with the little of Kubernetes' API that reads and patches one.

    Bulkhead shows a diff and offers an undo only for an API whose requests it understands, and this is one.
    """

    def answer(self, path: str, body: bytes) -> Reply:
        name = path.removeprefix(f"{_CONFIG_MAPS}/")
        if name not in self.shop.checkouts or self.command == "PUT":
            return 404, {"message": f"Only GET and PATCH of {_CONFIG_MAPS}/NAME are served."}
        return self._patch(name, body) if self.command == "PATCH" else (200, self._config_map(name))

    def _config_map(self, name: str) -> Json:
        checkout = self.shop.checkouts[name]
        metadata = {"name": name, "namespace": "shop", "uid": name, "resourceVersion": str(checkout.version)}
        data = {setting: str(value) for setting, value in checkout.settings.items()}
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}

    def _patch(self, name: str, body: bytes) -> Reply:
        live, settings = self._config_map(name), self.shop.checkouts[name].settings
        try:
            patch = json.loads(body)
            wanted = jsonpatch.apply_patch(live, patch) if isinstance(patch, list) else patch
            version = wanted.get("metadata", {}).get("resourceVersion")
            values = {setting: type(settings[setting])(text) for setting, text in wanted["data"].items()}
        except (ValueError, LookupError, TypeError, AttributeError, jsonpatch.JsonPatchException):
            return 422, {"message": "The patch does not apply to these settings."}
        if version not in (None, live["metadata"]["resourceVersion"]):
            return 409, {"message": "The settings have changed since that version."}
        for setting, value in values.items():
            if value != settings[setting]:
                self.shop.change([name], setting, value, "api")
        return 200, self._config_map(name)


def main() -> None:
    shop, token = Shop(), sys.stdin.readline().strip()
    servers = [ThreadingHTTPServer(("127.0.0.1", 0), partial(api, shop, token)) for api in (_AdminApi, _ConfigMapApi)]
    for server in servers:
        threading.Thread(target=server.serve_forever, daemon=True).start()
    shop.open()
    print(*(server.server_port for server in servers), flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
