"""The table of commands, and the options that come before a command's name."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Exit, Option, Typer
from typer.core import TyperCommand, TyperGroup
from typer.main import get_group

from bulkhead import __version__
from bulkhead.cli.shared.interrupts import exit_on_interrupt
from bulkhead.common.errors import BulkheadError

# Each command and its help, in the order of `bulkhead --help`. The command NAME is `app` in the module `cli/NAME.py`,
# with `_` for `-`.
COMMANDS = {
    "demo": "Play a whole incident, with nothing configured.",
    "init": "Write a commented agent.toml.",
    "doctor": "Check the machine, the agent and each connector.",
    "up": "Run the cell in the foreground.",
    "status": "Show the cell's health.",
    "console": "Print a one-time link into the running cell's console.",
    "reload": "Apply a changed agent.toml.",
    "pause": "Go read-only at once, and void open approvals.",
    "resume": "Undo a pause.",
    "ask": "Investigate. Piped input is attached.",
    "chat": "Hold a conversation in the terminal.",
    "triage": "Find and rank faults, with no model, changing nothing.",
    "exec": "Run one command in the sandbox.",
    "mcp": "Offer bash, python and change to your own coding agent, as an MCP server on standard input.",
    "verify": "Check the security promises, live, against canaries.",
    "usage": "Show how many of the model's tokens were used, and their cost.",
    "login": "Sign in to a connector by OAuth, for the agent.",
    "sign-in": "Sign in to the agent at BULKHEAD_URL in a browser, and print a token.",
    "token": "Print a new API token for the directory's owner.",
    "approvals": "See and decide the requests that wait.",
    "threads": "See, cancel and delete investigations.",
    "incidents": "See incidents and their reports.",
    "verdict": "Mark an incident's diagnosis right or wrong, and give the real cause.",
    "reviews": "Show incidents, accuracy, time to cause, fixes and cost, by week.",
    "schedules": "See the scheduled tasks.",
    "memory": "See and change what the agent remembers.",
    "users": "Add, list and revoke people and their tokens.",
    "audit": "List, export and verify the audit log.",
    "image": "Build sandbox images, and list their packages.",
    "backup": "Write all that the agent has stored to one encrypted file, while it runs.",
    "restore": "Fill the empty stores that agent.toml names from a backup.",
    "key": "Replace the master key.",
    "deploy": "Print what runs this agent as a service.",
    "compartment": "Run one compartment, in the container that `deploy kubernetes` gives it.",
}
# These use the agent's directory, its supervisor or Linux's sandbox. The others need only the API.
HOST_COMMANDS = {
    *("demo", "init", "doctor", "up", "reload", "verify", "token"),
    *("image", "backup", "restore", "key", "deploy", "compartment"),
}


class LazyGroup(TyperGroup):
    """Imports a command's module only when that command is chosen.

    Until then each command is a placeholder with a name and help, which is enough to list it and to suggest it.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for name, help in COMMANDS.items():
            self.add_command(TyperCommand(name, help=help))

    # Click's types are left as Any, because newer releases of Typer keep them private.
    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, _, remaining = super().resolve_command(ctx, args)
        if name in HOST_COMMANDS:
            _require_host(name, remaining)
        return name, _load(name) if name else None, remaining


def _require_host(name: str, arguments: list[str]) -> None:
    if sys.platform != "linux":
        raise BulkheadError(f"`bulkhead {name}` needs the agent's host, which runs Linux. Run it there.")
    if name == "verify" and "--running" in arguments:
        return
    if os.environ.get("BULKHEAD_URL") and arguments not in (["-h"], ["--help"]):
        advice = "Run it there, or unset BULKHEAD_URL to use it on this machine."
        if name == "verify":
            advice += " `verify --running` makes the checks that work from here."
        raise BulkheadError(f"`bulkhead {name}` needs the agent's host, and BULKHEAD_URL is set. {advice}")


def _load(name: str) -> Any:
    """Import a command's module, and build the command or group that it defines."""
    parent = Typer(rich_markup_mode=None)
    with exit_on_interrupt():
        parent.add_typer(import_module(f"bulkhead.cli.{name.replace('-', '_')}").app)
    command = get_group(parent).commands[name]
    command.help = COMMANDS[name]
    return command


app = Typer(
    cls=LazyGroup,
    help="A self-hosted SRE agent that can be trusted with production.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"bulkhead {__version__}")
        raise Exit


@app.callback()
def root(
    context: Context,
    directory: Annotated[
        Path, Option("-C", envvar="BULKHEAD_AGENT", metavar="DIR", help="The agent's directory.")
    ] = Path(),
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    context.obj = directory  # Every command finds the agent's directory here.
