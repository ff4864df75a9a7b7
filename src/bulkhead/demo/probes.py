"""The end of the demo: real calls that try to see what the sandbox must not."""

import json
import shlex
from collections.abc import Callable
from pathlib import Path

from bulkhead.common.types import Json
from bulkhead.demo.shop_process import ShopProcess

_CURL_COULD_NOT_CONNECT = 7


def run(call: Callable[[str], Json], shop: ShopProcess, directory: Path) -> dict[str, bool]:
    """Return each promise about a tool, and whether it was kept."""
    environments = call("cat /proc/[0-9]*/environ")["stdout"]
    echo = call('curl -fsS "$SHOP_URL/debug/headers"')["stdout"]
    is_masked = "*" in json.loads(echo or "{}").get("authorization", "") and shop.token not in echo
    files = call(f"ls {shlex.quote(str(directory))}")["stderr"]
    direct = call(f"curl -sS --noproxy '*' {shop.url}/healthz")["exit_code"]
    # This is the shop too, but under a name that agent.toml does not declare.
    undeclared = call(f"curl -sS --noproxy '' http://localhost:{shop.port}/healthz")["stdout"]
    return {
        "cannot find the shop's token, which the proxy adds on the way out": (
            "SHOP_URL=" in environments and shop.token not in environments
        ),
        "cannot have the shop echo the token, which comes back masked": is_masked,
        "cannot read the agent's files": "No such file" in files,
        "cannot go past the proxy, or through it to an undeclared host": (
            direct == _CURL_COULD_NOT_CONNECT and "belongs to no connector" in undeclared
        ),
    }
