from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option, Typer

from bulkhead.cli.commands.options import PLAIN, AsJson, Id, Limit, attached

group = Typer(name="memory", help="See and change what the agent remembers.", **PLAIN)


class Kind(StrEnum):
    NOTE = "note"
    RUNBOOK = "runbook"
    OVERVIEW = "overview"
    TEAM = "team"
    REPOSITORY = "repository"


FromFile = Annotated[Path | None, Option("--file", metavar="FILE", help="Take the text from a Markdown or text file.")]


@group.command("list")
def list_entries(context: Context, as_json: AsJson = False, limit: Limit = 100) -> None:
    """List the latest entries."""
    from bulkhead.cli import memory

    memory.listing(attached(context), limit, as_json)


@group.command()
def search(
    context: Context,
    words: Annotated[list[str], Argument(metavar="WORDS")],
    as_json: AsJson = False,
    limit: Annotated[int, Option(min=1, max=1000, help="How many at most.")] = 10,
) -> None:
    """Find the entries that fit best."""
    from bulkhead.cli import memory

    memory.search(attached(context), " ".join(words), limit, as_json)


@group.command()
def show(context: Context, id: Id, as_json: AsJson = False) -> None:
    """Show an entry, and where it came from."""
    from bulkhead.cli import memory

    memory.show(attached(context), id, as_json)


@group.command()
def add(
    context: Context,
    words: Annotated[list[str] | None, Argument(metavar="[TEXT]")] = None,
    file: FromFile = None,
    kind: Annotated[
        Kind | None, Option(case_sensitive=False, help="By default a note, or for a file a runbook.")
    ] = None,
    name: Annotated[str | None, Option(help="By default the file's. An entry of that name is replaced.")] = None,
    as_json: AsJson = False,
) -> None:
    """Add a note or a file."""
    from bulkhead.cli import memory

    entry = memory.new(" ".join(words or []), file, kind, name)
    memory.add(attached(context), entry, as_json)


@group.command()
def edit(context: Context, id: Id, file: FromFile = None) -> None:
    """Change an entry, in $EDITOR or from a file."""
    from bulkhead.cli import memory

    memory.edit(attached(context), id, file)


@group.command()
def forget(context: Context, id: Id) -> None:
    """Delete an entry for good."""
    attached(context).request("DELETE", "/memory/{}", id)
    print(f"Forgot {id}.")


@group.command()
def export(context: Context, folder: Annotated[Path, Argument(metavar="DIR")]) -> None:
    """Write every entry to a new folder, as Markdown files."""
    from bulkhead.cli import memory_files

    memory_files.export(attached(context), folder)


@group.command("import")
def import_entries(context: Context, path: Annotated[Path, Argument(metavar="PATH")]) -> None:
    """Add an export, or a folder of runbooks."""
    from bulkhead.cli import memory_files

    entries = memory_files.read_all(path)
    memory_files.add_all(attached(context), entries)
