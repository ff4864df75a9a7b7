from typing import Annotated

from typer import Context, Option, Typer

from bulkhead.cli.commands.options import PLAIN, AsJson, Role, attached

group = Typer(name="users", help="Add, list and revoke people and their tokens.", **PLAIN)


@group.command("add")
def add_user(
    context: Context,
    name: str,
    role: Annotated[Role, Option(case_sensitive=False, help="ingest is for alert senders.")] = Role.READER,
    as_json: AsJson = False,
) -> None:
    """Add a person, and print their API token."""
    from bulkhead.cli import people

    people.show_token(attached(context).post("/users", name=name, role=role), as_json)


@group.command("token")
def user_token(context: Context, name: str, as_json: AsJson = False) -> None:
    """Print another API token for a person."""
    from bulkhead.cli import people

    people.show_token(attached(context).post("/users/{}/tokens", name), as_json)


@group.command("list")
def list_users(context: Context, as_json: AsJson = False) -> None:
    """List people, their roles and their tokens' IDs."""
    from bulkhead.cli import people

    people.listing(attached(context), as_json)


@group.command()
def revoke(
    context: Context, name: str, token: Annotated[str | None, Option(metavar="ID", help="Only this one.")] = None
) -> None:
    """Revoke a person's tokens, at once."""
    where = ("/users/{}", name) if token is None else ("/users/{}/tokens/{}", name, token)
    attached(context).request("DELETE", *where)
    print(f"Revoked {token or name}.")
