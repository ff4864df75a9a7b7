"""What several commands take."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

if TYPE_CHECKING:
    from bulkhead.cli.session import Session

PLAIN: dict[str, Any] = {"no_args_is_help": True, "rich_markup_mode": None}


class Role(StrEnum):
    READER = "reader"
    USER = "user"
    ADMIN = "admin"
    INGEST = "ingest"


class Mode(StrEnum):
    READ_ONLY = "read-only"
    REVIEW = "review"
    AUTONOMOUS = "autonomous"


class Level(StrEnum):
    READER = "reader"
    PRIVILEGED = "privileged"


class By(StrEnum):
    THREAD = "thread"
    TRIGGER = "trigger"
    PERSON = "person"


class Profile(StrEnum):
    SLIM = "slim"
    FULL = "full"


Id = Annotated[str, Argument(metavar="ID")]
Limit = Annotated[int, Option(min=1, help="How many at most.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]
Person = Annotated[str | None, Option(metavar="NAME", help="Only what this person asked or decided.")]
Thread = Annotated[str | None, Option(metavar="ID", help="Only this thread's.")]
InMode = Annotated[Mode | None, Option(case_sensitive=False, help="Lower the agent's mode. It cannot be raised.")]


def attached(context: Context, *, start: bool = True) -> "Session":
    from bulkhead.cli.session import Session

    return context.with_resource(Session(context.obj, start=start))
