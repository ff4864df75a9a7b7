"""Small types and values that every compartment must mean the same by."""

import secrets
from datetime import UTC, datetime
from typing import Any, Literal, get_args

Json = dict[str, Any]
Mode = Literal["read-only", "review", "autonomous"]
Role = Literal["reader", "user", "admin"]

KIB = 1024
MIB = 1024 * KIB
MAX_ATTACHMENT = 16 * MIB

# Identity and the proxy keep the model beside the connectors, under a name that no connector can have.
MODEL = "@model"


def lowest(*modes: Mode) -> Mode:
    return min(modes, key=get_args(Mode).index)


def covers(held: Role, needed: Role) -> bool:
    return get_args(Role).index(held) >= get_args(Role).index(needed)


def new_id(prefix: str) -> str:
    """Short enough to type. An ID names a thing and never authorises anything."""
    return f"{prefix}-{secrets.token_hex(6)}"


def timestamp(seconds: float | None = None) -> str:
    moment = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
