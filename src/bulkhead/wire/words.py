"""Small types and values that every compartment must mean the same by."""

import re
import secrets
from datetime import UTC, datetime
from typing import Any, Literal, get_args

from bulkhead.wire.errors import BulkheadError

Json = dict[str, Any]
Mode = Literal["read-only", "review", "autonomous"]
Role = Literal["reader", "user", "admin", "ingest"]
MemoryKind = Literal["note", "insight", "runbook", "overview", "team", "repository"]
EntraKind = Literal["managed-identity", "workload-identity", "client-secret", "client-certificate"]

KIB = 1024
MIB = 1024 * KIB
MAX_ATTACHMENT = 16 * MIB
# For one thread file, and for all that come with one question.
MAX_THREAD_FILE = 64 * MIB
MAX_MEMORY = 1 * MIB

# Identity and the proxy keep these beside the connectors, under names that no connector can have.
MODEL = "@model"
OIDC = "@oidc"
NETWORK = "@network"
DATABASE, BLOBS = "@store.database", "@store.blobs"
OTLP = "@telemetry"
INSIGHTS = "@telemetry.application_insights"
# Stands for the key of Application Insights until the proxy sends it.
NO_KEY = "00000000-0000-0000-0000-000000000000"
# Each is followed by a name.
CHANNEL = "@notifications."
SIGNER = "@alerts."

# On the runtime's requests to the model, and no further than the proxy.
TRACE_HEADER = "bulkhead-trace"

# The kinds of approval.
WRITE, ON_BEHALF = "write", "on-behalf-of"
# The states of a write that the service has taken. After `accepted` it was still working on it.
TAKEN = ("done", "accepted")

# An ingest token sits in an alert sender's configuration, so it can deliver alerts and see nothing.
_COVERS: dict[Role, set[Role]] = {
    "ingest": {"ingest"},
    "reader": {"reader"},
    "user": {"reader", "user"},
    "admin": {"ingest", "reader", "user", "admin"},
}


def lowest(*modes: Mode) -> Mode:
    return min(modes, key=get_args(Mode).index)


def check_role(name: str, held: Role, needed: Role) -> None:
    if needed not in _COVERS[held]:
        raise BulkheadError(f"This needs the role {needed}, and {name} has {held}.", "forbidden")


def file_name(name: str) -> str:
    """A thread file's name becomes a path, in /scratch and wherever it is downloaded."""
    if not (0 < len(name.encode(errors="replace")) <= 200 and name.isprintable()) or re.search(r"[/\\]|^[.-]", name):
        raise BulkheadError(
            f"{name[:60]!r} cannot be a file's name, which has up to 200 bytes, no slash, and no dot or hyphen first."
        )
    return name


def new_id(prefix: str) -> str:
    """Short enough to type. An ID names a thing and never authorises anything."""
    return f"{prefix}-{secrets.token_hex(6)}"


def timestamp(seconds: float | None = None) -> str:
    moment = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
