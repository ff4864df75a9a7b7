from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option, Typer

from bulkhead.cli.commands.options import PLAIN, AsJson, Id, Limit, attached

group = Typer(name="threads", help="See, cancel and delete investigations.", **PLAIN)


@group.command("list")
def list_threads(context: Context, as_json: AsJson = False, limit: Limit = 100) -> None:
    """List threads, newest first."""
    from bulkhead.cli import threads

    threads.listing(attached(context), limit, as_json)


@group.command("show")
def show_thread(context: Context, id: Id, as_json: AsJson = False) -> None:
    """Show a thread's steps and answers."""
    from bulkhead.cli import threads

    threads.show(attached(context), id, as_json)


@group.command()
def download(
    context: Context,
    id: Id,
    names: Annotated[
        list[str] | None, Argument(metavar="[NAME]...", help="Without any, all that the model kept.")
    ] = None,
    output: Annotated[Path, Option(metavar="DIR", help="Where to put them.")] = Path(),
) -> None:
    """Save a thread's files."""
    from bulkhead.cli import threads

    threads.download(attached(context), id, names or [], output)


@group.command()
def cancel(context: Context, id: Id) -> None:
    """Stop a thread, and void its open approvals."""
    print(f"Thread {id} is {attached(context).post('/threads/{}/cancel', id)['status']}.")


@group.command()
def delete(context: Context, id: Id) -> None:
    """Delete a thread for good."""
    attached(context).request("DELETE", "/threads/{}", id)
    print(f"Deleted {id}. Any insight from it stays in memory until `bulkhead memory forget`.")
