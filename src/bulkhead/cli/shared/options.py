"""The options and arguments that several commands take."""

import os
import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from bulkhead.common.errors import BulkheadError

if TYPE_CHECKING:
    from bulkhead.cli.shared.client import Client


class Mode(StrEnum):
    READ_ONLY = "read-only"
    REVIEW = "review"
    AUTONOMOUS = "autonomous"


Id = Annotated[str, Argument(metavar="ID")]
Limit = Annotated[int, Option(min=1, help="How many at most.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]

LowerMode = Annotated[Mode | None, Option(case_sensitive=False, help="Lower the agent's mode. It cannot be raised.")]
OnlyConnectors = Annotated[
    list[str] | None, Option("--connector", metavar="NAME", help="Use only this connector. Repeat it for more.")
]


def open_session(context: Context, *, start: bool = True, expect_question: bool = False) -> "Client":
    """Connect to the agent at BULKHEAD_URL, or else to the one that `-C` names, until the command ends.

    If no cell is running in that directory, a temporary one is started, unless `start` is false. With
    `expect_question`, that cell loads the model's libraries as it starts.
    """
    return context.with_resource(choose_session(context, start=start, expect_question=expect_question))


def choose_session(context: Context, *, start: bool = True, expect_question: bool = False) -> "Client":
    """Return a client that has not connected yet. Each kind loads an HTTP client, which `--help` does not need."""
    if os.environ.get("BULKHEAD_URL"):
        source = context.find_root().get_parameter_source("directory")
        if source and source.name != "DEFAULT":
            other = "BULKHEAD_AGENT" if source.name == "ENVIRONMENT" else "-C"
            raise BulkheadError(f"BULKHEAD_URL and {other} each name an agent. Use only one of them.")
        from bulkhead.cli.shared.remote import Remote

        return Remote()
    if sys.platform != "linux":
        raise BulkheadError("An agent runs only on Linux. Set BULKHEAD_URL and BULKHEAD_TOKEN to use one from here.")
    from bulkhead.cli.shared.session import Session

    return Session(context.obj, start=start, expect_question=expect_question)
