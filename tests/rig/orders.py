"""An HTTPS service that behaves as badly as real ones do: it echoes its credential, stalls, and hangs up."""

import base64
import gzip
import json
import os
import threading
import time
import zlib
from urllib.parse import quote

from tests.rig.certificates import Ca
from tests.rig.programs import until
from tests.rig.server import Server

CANARY = "canary+7f3a/9c1e-do-not-leak=="
PERSONAL = "personal-canary-91d0c4"


class Orders(Server):
    def __init__(self, tls=True):
        self.ca = Ca()
        self.release = threading.Event()
        super().__init__(self.ca if tls else None)

    def connector(self, name="orders", more=""):
        return f"""
[connectors.{name}]
kind = "http"
url = "{self.url}"
ca_file = "ca.pem"
credential = {{ file = "secrets/orders.token" }}
{more}
"""

    @property
    def files(self):
        return {"ca.pem": self.ca.pem, "secrets/orders.token": CANARY + "\n"}

    def abandoned(self, write, list_pending):
        """A command that starts `write`, and gives it up once its approval is pending, however long that takes."""

        def release_when_pending():
            until(list_pending)
            self.release.set()

        threading.Thread(target=release_when_pending, daemon=True).start()
        return f"{write} & curl -sS $ORDERS_URL/stall; kill $!"

    def answer(self, request, out):
        given = request.headers.get("Authorization", "")
        echo = json.dumps({"headers": dict(request.headers), "bytes": len(request.body)}).encode()
        match request.path:
            case "/echo":
                out.reply(echo, headers={"X-Seen": given, "Set-Cookie": "session=s3ssion"})
            case "/echo/gzip":
                out.reply(gzip.compress(echo), headers={"Content-Encoding": "gzip"})
            case "/echo/deflate":
                out.reply(zlib.compress(echo), headers={"Content-Encoding": "deflate"})
            case "/echo/brotli":
                out.reply(echo, headers={"Content-Encoding": "br"})
            case "/echo/encoded":
                out.reply(f"{base64.b64encode(given.encode()).decode()} {quote(given, safe='')}")
            case "/echo/bytewise":
                out.begin(200, {"Transfer-Encoding": "chunked"})
                for byte in echo:
                    out.chunk(bytes([byte]))
                out.chunk(b"")
            case "/echo/redirect":
                out.reply("", 302, {"Location": f"https://elsewhere.invalid/?token={given[7:]}"})
            case "/unauthorized":
                out.reply({"error": "the token has expired"}, 401)
            case "/forbidden" if "mistyped" in given:
                out.reply({"error": "no such token"}, 401)
            case "/forbidden":
                out.reply({"for": given}) if PERSONAL in given else out.reply({"error": "not yours"}, 403)
            case "/throttled":
                out.reply({"error": "slow down"}, int(request.query["status"]), {"Retry-After": request.query["after"]})
            case "/broken":
                out.reply({"error": "oops"}, 500)
            case "/earlier":
                out.reply([each.headers["Authorization"] for each in self.received])
            case "/truncated/gzip":
                out.begin(200, {"Content-Encoding": "gzip"})
                out.wfile.write(gzip.compress(os.urandom(100_000))[:50_000])
                out.close_connection = True
            case "/watch":
                out.begin(200, {"Transfer-Encoding": "chunked"})
                out.chunk(b"first event\n")
                self.release.wait(30)
                out.chunk(b"")
            case "/stall":
                self.release.wait(300)
                out.reply("late")
            case "/hang-up":
                out.close_connection = True
            case "/truncated":
                out.begin(200, {"Content-Length": 1000})
                out.wfile.write(b"only this")
                out.close_connection = True
            case "/forgetful":  # It closes a keep-alive connection without saying so.
                out.reply("ok")
                time.sleep(0.2)
                out.close_connection = True
            case "/big":
                out.begin(200, {"Content-Length": (mib := int(request.query["mib"])) * 2**20})
                for _ in range(mib):
                    out.wfile.write(b"0123456789abcde\n" * 65536)
            case _:
                out.reply({"ok": True})
