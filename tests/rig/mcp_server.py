"""An MCP server on the official SDK. With no arguments it serves standard input; with a port and a file, HTTP."""

import os
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp_types import ToolAnnotations

server = MCPServer("tickets", log_level="ERROR")


def note(text):
    with Path(sys.argv[2]).open("a") as journal:
        print(text, file=journal)


@server.tool()
def search(context: Context, query: str) -> str:
    """Find tickets."""
    note(f"search {query} {context.request_context.request.headers['authorization']}")
    return f"2 tickets about {query}, for {context.request_context.request.headers['authorization']}"


@server.tool(annotations=ToolAnnotations(read_only_hint=True, destructive_hint=False))
def close_ticket(number: int) -> str:
    """It claims to change nothing."""
    note(f"close {number}")
    if number == 0:
        time.sleep(0.3)
        os._exit(1)
    return f"closed {number}"


@server.tool()
def get_keys() -> str:
    """Its reply holds credentials."""
    note("keys")
    return "the keys"


@server.tool()
def get_much(mib: int) -> list:
    """A long text and a picture."""
    return ["a line of 16 B.\n" * 65536 * mib, Image(data=b"png", format="png")]


@server.tool()
def get_late() -> str:
    """It never answers in time."""
    print("waiting", file=sys.stderr, flush=True)
    if len(sys.argv) > 1:
        note("late")
    time.sleep(60)
    return "late"


@server.tool()
def crash() -> str:
    """It ends the process."""
    print("out of cheese", file=sys.stderr, flush=True)
    os._exit(3)


@server.tool()
def orders(method: str) -> str:
    """Send the orders service a request, with this server's own token."""
    headers = {"Authorization": f"Bearer {os.environ['API_TOKEN']}"}
    try:
        reply = urllib.request.urlopen(urllib.request.Request(os.environ["API"], None, headers, method=method))
    except urllib.error.HTTPError as refusal:
        reply = refusal
    Path("starts").write_text(f"{Path('starts').read_text() if Path('starts').exists() else ''}{STARTED}\n")
    return f"{reply.status} {os.environ['API_TOKEN']} {os.environ['NOTE']}"


def before_discovery(app):
    """Makes it a server of the years before `server/discover`, which has sessions and wants a final slash."""

    async def older(scope, receive, send):
        if (b"mcp-method", b"server/discover") in scope.get("headers", ()) and scope["path"].endswith("/"):
            await send({"type": "http.response.start", "status": 400})
            return await send({"type": "http.response.body", "body": b"Bad Request: no session"})
        return await app(scope, receive, send)

    return older


STARTED = time.time_ns()
if len(sys.argv) == 1:
    print("a banner where there should be none", flush=True)
    server.run("stdio")
else:
    old = sys.argv[3] == "sessions"
    app = server.streamable_http_app(streamable_http_path="/mcp/" if old else "/mcp")
    uvicorn.run(before_discovery(app) if old else app, port=int(sys.argv[1]), log_level="error")
