from typing import Annotated

from typer import Context, Exit, Option, Typer

from bulkhead.cli.commands.options import AsJson, Person, Thread, attached

group = Typer(name="audit", help="List, export and verify the audit log.", rich_markup_mode=None)


@group.callback(invoke_without_command=True)
@group.command("list")
def list_audit(
    context: Context,
    as_json: AsJson = False,
    limit: Annotated[int, Option(min=1, max=5000, help="How many of the latest.")] = 50,
    person: Person = None,
    thread: Thread = None,
) -> None:
    """List the latest entries."""
    if not context.invoked_subcommand:
        from bulkhead.cli import audit

        audit.listing(attached(context), as_json, limit=limit, person=person, thread=thread)


@group.command()
def export(
    context: Context,
    after: Annotated[int, Option(metavar="SEQ", min=0, help="Only later entries.")] = 0,
    person: Person = None,
    thread: Thread = None,
) -> None:
    """Print the log as JSON Lines."""
    from bulkhead.cli import audit

    audit.export(attached(context), after, person=person, thread=thread)


@group.command("verify")
def verify_audit(
    context: Context,
    head: Annotated[str | None, Option(help="A head that an earlier check printed.")] = None,
    as_json: AsJson = False,
) -> None:
    """Find any entry that was altered, removed or moved."""
    from bulkhead.cli import audit

    raise Exit(audit.verify(attached(context), head, as_json))
