from pathlib import Path
from typing import Annotated

from typer import Context, Option, Typer

from bulkhead.cli.commands.options import PLAIN, AsJson, Id, attached

group = Typer(name="approvals", help="See and decide the requests that wait.", **PLAIN)


@group.command("list")
def list_approvals(context: Context, as_json: AsJson = False) -> None:
    """List the pending approvals."""
    from bulkhead.cli import approvals

    approvals.listing(attached(context), as_json)


@group.command("show")
def show_approval(context: Context, id: Id, as_json: AsJson = False) -> None:
    """Show the exact request."""
    from bulkhead.cli import approvals

    approvals.show(attached(context), id, as_json)


@group.command()
def approve(
    context: Context,
    id: Id,
    credential_file: Annotated[Path | None, Option(metavar="FILE", help="For on-behalf-of: your own token.")] = None,
    kubeconfig: Annotated[Path | None, Option(metavar="FILE", help="For on-behalf-of: your own kubeconfig.")] = None,
    kube_context: Annotated[str | None, Option("--context", help="Its context.")] = None,
    sign_in: Annotated[bool, Option("--sign-in", help="For on-behalf-of: sign in by OAuth.")] = False,
) -> None:
    """Permit that one request, once."""
    from bulkhead.cli import approvals

    approvals.approve(attached(context), id, credential_file, kubeconfig, kube_context, sign_in)


@group.command()
def deny(
    context: Context, id: Id, reason: Annotated[str | None, Option(help="The model is told this.")] = None
) -> None:
    """Refuse it."""
    attached(context).post("/approvals/{}/deny", id, reason=reason)
    print(f"Denied {id}.")
