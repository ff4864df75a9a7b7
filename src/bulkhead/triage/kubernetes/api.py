"""The clusters that a call may use, how their objects are listed, and why a request to one failed."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bulkhead.common.types import Json
from bulkhead.triage import web
from bulkhead.triage.finding import connectors, setting

_PAGE = 500


@dataclass(frozen=True)
class Cluster:
    context: str
    url: str
    # Where to look if RBAC allows no list across namespaces.
    home: str


def clusters() -> list[Cluster]:
    if not (names := connectors("kubernetes")):
        return []
    contexts = json.loads(Path(os.environ["KUBECONFIG"]).read_text())["contexts"]
    homes = {each["name"]: each["context"]["namespace"] for each in contexts}
    return [Cluster(name, setting(name, "URL").rstrip("/"), homes[name]) for name in names]


def read_list(
    cluster: Cluster, path: str, namespace: str, most_pages: int, add: Callable[[Json], object]
) -> str | None:
    """Pass each object of a list to `add`, page by page. If the list is too long, return how much of it was read."""
    group, _, resource = path.rpartition("/")
    url = f"{cluster.url}/{group}{f'/namespaces/{namespace}' if namespace else ''}/{resource}"
    query = {"limit": str(_PAGE)}
    for _ in range(most_pages):
        page = web.fetch(url, query)
        for item in page["items"] or ():
            add(item)
        if not (more := page["metadata"].get("continue")):
            return None
        query["continue"] = more
    return f"only the first {_PAGE * most_pages:,} were read"


def why_unread(error: Exception) -> str:
    if not isinstance(error, web.Refused):
        return str(error) if isinstance(error, OSError) else f"the reply cannot be read: {error}"
    said = str(error)
    with suppress(ValueError, LookupError, TypeError):
        said = json.loads(error.body)["message"]
    return "RBAC withholds them" if error.status == 403 and "is forbidden: User" in said else said[:400]
