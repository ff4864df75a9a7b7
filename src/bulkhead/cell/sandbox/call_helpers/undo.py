"""Makes the requests that reverse a change. Each line of its input is one: variable, method, path, media_type, body."""

import json
import os
import sys
from http.client import HTTPException
from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, ProxyHandler, Request

from bulkhead.common.own_writes import UNDO_CLIENT


def main() -> int:
    # Without the handlers that follow redirects and raise at a status.
    opener = OpenerDirector()
    for handler in (ProxyHandler(), HTTPHandler(), HTTPSHandler()):
        opener.add_handler(handler)
    failed = False
    for step in map(json.loads, sys.stdin.buffer):  # One that fails does not stop the others.
        headers = {"User-Agent": UNDO_CLIENT} | ({"Content-Type": step["media_type"]} if step["body"] else {})
        try:
            url = os.environ[step["variable"]] + step["path"]
            with opener.open(Request(url, step["body"].encode() or None, headers, method=step["method"])) as reply:
                reply.read()
                failed |= reply.status >= 300
                print(step["method"], step["path"], reply.status)
        except (KeyError, OSError, HTTPException) as error:
            print(step["method"], step["path"], f"failed: {error!r}", file=sys.stderr)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
