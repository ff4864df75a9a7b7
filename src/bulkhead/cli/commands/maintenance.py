from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option, Typer

from bulkhead.cli.commands.options import PLAIN

group = Typer(**PLAIN)
key = Typer(name="key", help="Replace the master key.", **PLAIN)

File = Annotated[Path, Argument(metavar="FILE")]
Passphrase = Annotated[
    Path | None, Option(metavar="FILE", help="Otherwise BULKHEAD_PASSPHRASE has it, or it is asked.")
]


@group.command()
def backup(context: Context, file: File, passphrase_file: Passphrase = None) -> None:
    """Write all that the agent has stored to one encrypted file, while it runs."""
    from bulkhead.cli import maintenance

    raise Exit(maintenance.backup(context.obj, file, passphrase_file))


@group.command()
def restore(context: Context, file: File, passphrase_file: Passphrase = None) -> None:
    """Fill the empty stores that agent.toml names from a backup."""
    from bulkhead.cli import maintenance

    maintenance.restore(context.obj, file, passphrase_file)


@key.command()
def rotate(
    context: Context,
    output: Annotated[Path | None, Option(metavar="FILE", help="Write the new key here, and leave the old.")] = None,
) -> None:
    """Make a new master key, and encrypt all that is stored anew."""
    from bulkhead.cli import maintenance

    maintenance.rotate(context.obj, output)
