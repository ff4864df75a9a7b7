"""What the gateway loads at its start, and what it leaves for the first request that needs it."""

import importlib
import pkgutil
import subprocess
import sys

from bulkhead.cell import gateway
from bulkhead.cell.gateway.lazy_routes import MODULES


def test_every_route_is_listed_under_the_word_that_its_path_begins_with():
    names = {each.name for each in pkgutil.iter_modules(gateway.__path__) if not each.ispkg} - {"__main__", "observe"}
    modules = {name: importlib.import_module(f"{gateway.__name__}.{name}") for name in names}
    words = {
        name: tuple(sorted({route.path.split("/")[1] for route in module.router.routes}))
        for name, module in modules.items()
        if hasattr(module, "router")
    }
    assert words == MODULES


def test_the_gateway_starts_without_the_console_slack_exporters_or_routes_that_nobody_has_asked_for():
    code = "import sys; from bulkhead.cell.gateway.app import build; build(None, {}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, text=True).stdout.split()
    own = [f"{gateway.__name__}.{name}" for name in (*MODULES, "console", "export", "senders", "slack")]
    libraries = ["jinja2", "markdown_it", "nh3", "opentelemetry.sdk", "prometheus_client", "slack_sdk"]
    assert f"{gateway.__name__}.status" in loaded
    assert not {*own, *libraries} & set(loaded)
