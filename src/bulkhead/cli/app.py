"""The commands and their options."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Context, Option

if TYPE_CHECKING:
    from bulkhead.cli.session import Session

_PLAIN: dict[str, Any] = {"no_args_is_help": True, "rich_markup_mode": None}
app = typer.Typer(
    help="A self-hosted SRE agent that can be trusted with production.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    **_PLAIN,
)
app.add_typer(approvals := typer.Typer(help="See and decide the requests that wait.", **_PLAIN), name="approvals")
app.add_typer(threads := typer.Typer(help="See, cancel and delete investigations.", **_PLAIN), name="threads")
app.add_typer(users := typer.Typer(help="Add, list and revoke people and their tokens.", **_PLAIN), name="users")
app.add_typer(audit := typer.Typer(help="List, export and verify the audit log.", rich_markup_mode=None), name="audit")
app.add_typer(image := typer.Typer(help="Build sandbox images, and list their packages.", **_PLAIN), name="image")


class Role(StrEnum):
    READER = "reader"
    USER = "user"
    ADMIN = "admin"
    INGEST = "ingest"


class Mode(StrEnum):
    READ_ONLY = "read-only"
    REVIEW = "review"
    AUTONOMOUS = "autonomous"


class Profile(StrEnum):
    SLIM = "slim"
    FULL = "full"


Id = Annotated[str, Argument(metavar="ID")]
AsJson = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]
Person = Annotated[str | None, Option(metavar="NAME", help="Only what this person asked or decided.")]
Thread = Annotated[str | None, Option(metavar="ID", help="Only this thread's.")]
InMode = Annotated[Mode | None, Option(case_sensitive=False, help="Lower the agent's mode. It cannot be raised.")]


def _session(context: Context, *, start: bool = True) -> "Session":
    from bulkhead.cli.session import Session

    return context.with_resource(Session(context.obj, start=start))


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"bulkhead {version('bulkhead-sre')}")
        raise typer.Exit


@app.callback()
def root(
    context: Context,
    directory: Annotated[
        Path, Option("-C", envvar="BULKHEAD_AGENT", metavar="DIR", help="The agent's directory.")
    ] = Path(),
    version: Annotated[bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    context.obj = directory


@app.command()
def demo(
    yes: Annotated[bool, Option("--yes", help="Approve the fix without asking.")] = False,
    model: Annotated[str | None, Option(metavar="PROVIDER:NAME", help="Use a model, such as openai:gpt-5.")] = None,
) -> None:
    """Play a whole incident, with nothing configured."""
    from bulkhead.cli import demo

    raise typer.Exit(demo.run(yes, model))


@app.command()
def init(
    context: Context,
    directory: Annotated[Path | None, Argument(metavar="[DIR]")] = None,
    kubeconfig: Annotated[Path | None, Option(metavar="FILE", help="Connect a cluster from this kubeconfig.")] = None,
    contexts: Annotated[list[str] | None, Option("--context", help="Its context. Repeat it for more clusters.")] = None,
) -> None:
    """Write a commented agent.toml."""
    from bulkhead.cli import init

    init.run(context.obj / (directory or ""), kubeconfig, contexts or [])


@app.command()
def doctor(context: Context) -> None:
    """Check the machine, the agent and each connector."""
    from bulkhead.cli import doctor

    raise typer.Exit(doctor.run(context.obj))


@app.command()
def up(context: Context) -> None:
    """Run the cell in the foreground."""
    from bulkhead.supervisor.home import Home

    os.execv(sys.executable, Home.at(context.obj).supervisor_command())


@app.command()
def status(context: Context, as_json: AsJson = False) -> None:
    """Show the cell's health."""
    from bulkhead.cli import cell

    raise typer.Exit(cell.status(_session(context, start=False), as_json))


@app.command()
def reload(context: Context) -> None:
    """Apply a changed agent.toml."""
    from bulkhead.cli import cell

    cell.reload(context.obj)


@app.command()
def pause(context: Context) -> None:
    """Go read-only at once, and void open approvals."""
    voided = _session(context).post("/pause")["voided"]
    print(f"Paused: every write is refused until `bulkhead resume`. Open approvals voided: {voided}.")


@app.command()
def resume(context: Context) -> None:
    """Undo a pause."""
    _session(context).post("/resume")
    print("Resumed.")


@app.command()
def ask(
    context: Context,
    text: Annotated[list[str], Argument(metavar="TEXT")],
    as_json: AsJson = False,
    mode: InMode = None,
    thread: Annotated[str | None, Option(metavar="ID", help="Continue this thread.")] = None,
    files: Annotated[list[Path] | None, Option("--file", metavar="FILE", help="Upload it to /scratch.")] = None,
) -> None:
    """Investigate. Piped input is attached."""
    from bulkhead.cli import ask

    question = {
        "text": " ".join(text),
        "files": ask.uploads(files or []),
        "attachment": ask.piped_input(),
        "mode": mode,
    }
    raise typer.Exit(ask.run(_session(context), question, thread, as_json))


@app.command("exec", context_settings={"allow_interspersed_args": False})
def execute(
    context: Context,
    command: Annotated[list[str], Argument(metavar="-- CMD...")],
    mode: InMode = None,
    timeout: Annotated[float | None, Option(metavar="S", help="The time limit, in seconds.")] = None,
    escalate: Annotated[
        bool, Option("--escalate", help="Offer a refused read to a person, to send as themselves.")
    ] = False,
) -> None:
    """Run one command in the sandbox."""
    from bulkhead.cli import execute

    raise typer.Exit(execute.run(_session(context), command, mode, timeout, escalate))


@app.command()
def mcp(context: Context, mode: InMode = None) -> None:
    """Offer the sandbox's bash and python to your own coding agent, as an MCP server on standard input."""
    from bulkhead.cli import mcp

    mcp.run(_session(context), mode)


@app.command()
def verify(context: Context, as_json: AsJson = False) -> None:
    """Check the security promises, live, against canaries."""
    from bulkhead.cli import verify

    raise typer.Exit(verify.run(context.obj, as_json))


@app.command()
def login(context: Context, connector: str) -> None:
    """Sign in to a connector by OAuth, for the agent."""
    from bulkhead.cli import people

    people.login(_session(context), connector)


@app.command()
def token(context: Context) -> None:
    """Print a new API token for the directory's owner."""
    print(_session(context).post("/users/owner/tokens")["token"])


@approvals.command("list")
def list_approvals(context: Context, as_json: AsJson = False) -> None:
    """List the pending approvals."""
    from bulkhead.cli import approvals

    approvals.listing(_session(context), as_json)


@approvals.command("show")
def show_approval(context: Context, id: Id, as_json: AsJson = False) -> None:
    """Show the exact request."""
    from bulkhead.cli import approvals

    approvals.show(_session(context), id, as_json)


@approvals.command()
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

    approvals.approve(_session(context), id, credential_file, kubeconfig, kube_context, sign_in)


@approvals.command()
def deny(
    context: Context, id: Id, reason: Annotated[str | None, Option(help="The model is told this.")] = None
) -> None:
    """Refuse it."""
    _session(context).post("/approvals/{}/deny", id, reason=reason)
    print(f"Denied {id}.")


@threads.command("list")
def list_threads(
    context: Context, as_json: AsJson = False, limit: Annotated[int, Option(min=1, help="How many at most.")] = 100
) -> None:
    """List threads, newest first."""
    from bulkhead.cli import threads

    threads.listing(_session(context), limit, as_json)


@threads.command("show")
def show_thread(context: Context, id: Id, as_json: AsJson = False) -> None:
    """Show a thread's steps and answers."""
    from bulkhead.cli import threads

    threads.show(_session(context), id, as_json)


@threads.command()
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

    threads.download(_session(context), id, names or [], output)


@threads.command()
def cancel(context: Context, id: Id) -> None:
    """Stop a thread, and void its open approvals."""
    print(f"Thread {id} is {_session(context).post('/threads/{}/cancel', id)['status']}.")


@threads.command()
def delete(context: Context, id: Id) -> None:
    """Delete a thread for good."""
    _session(context).request("DELETE", "/threads/{}", id)
    print(f"Deleted {id}.")


@users.command("add")
def add_user(
    context: Context,
    name: str,
    role: Annotated[Role, Option(case_sensitive=False, help="ingest is for alert senders.")] = Role.READER,
    as_json: AsJson = False,
) -> None:
    """Add a person, and print their API token."""
    from bulkhead.cli import people

    people.show_token(_session(context).post("/users", name=name, role=role), as_json)


@users.command("token")
def user_token(context: Context, name: str, as_json: AsJson = False) -> None:
    """Print another API token for a person."""
    from bulkhead.cli import people

    people.show_token(_session(context).post("/users/{}/tokens", name), as_json)


@users.command("list")
def list_users(context: Context, as_json: AsJson = False) -> None:
    """List people, their roles and their tokens' IDs."""
    from bulkhead.cli import people

    people.listing(_session(context), as_json)


@users.command()
def revoke(
    context: Context, name: str, token: Annotated[str | None, Option(metavar="ID", help="Only this one.")] = None
) -> None:
    """Revoke a person's tokens, at once."""
    where = ("/users/{}", name) if token is None else ("/users/{}/tokens/{}", name, token)
    _session(context).request("DELETE", *where)
    print(f"Revoked {token or name}.")


@audit.callback(invoke_without_command=True)
@audit.command("list")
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

        audit.listing(_session(context), as_json, limit=limit, person=person, thread=thread)


@audit.command()
def export(
    context: Context,
    after: Annotated[int, Option(metavar="SEQ", min=0, help="Only later entries.")] = 0,
    person: Person = None,
    thread: Thread = None,
) -> None:
    """Print the log as JSON Lines."""
    from bulkhead.cli import audit

    audit.export(_session(context), after, person=person, thread=thread)


@audit.command("verify")
def verify_audit(
    context: Context,
    head: Annotated[str | None, Option(help="A head that an earlier check printed.")] = None,
    as_json: AsJson = False,
) -> None:
    """Find any entry that was altered, removed or moved."""
    from bulkhead.cli import audit

    raise typer.Exit(audit.verify(_session(context), head, as_json))


@image.command()
def build(
    output: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    profile: Annotated[Profile, Option(case_sensitive=False, help="full adds az and Python packages.")] = Profile.SLIM,
    apt: Annotated[list[str] | None, Option(metavar="NAME", help="Add a Debian package.")] = None,
    pip: Annotated[list[str] | None, Option(metavar="REQUIREMENT", help="Add a Python package.")] = None,
    requirements: Annotated[list[Path] | None, Option(metavar="FILE", help="Add those that a file lists.")] = None,
    program: Annotated[list[Path] | None, Option(metavar="FILE", help="Add a program, such as helm.")] = None,
    mirror: Annotated[list[str] | None, Option(metavar="URL", help="Take Debian's packages from here.")] = None,
) -> None:
    """Build a kernel, an initramfs and a root disk. Each option that adds something can be repeated."""
    from bulkhead.cli import image

    image.run(profile, output, apt or [], pip or [], requirements or [], program or [], mirror or [])


@image.command()
def packages(
    directory: Annotated[Path | None, Argument(metavar="[DIR]", help="A built image, in place of a profile.")] = None,
    profile: Annotated[Profile, Option(case_sensitive=False)] = Profile.FULL,
    as_json: AsJson = False,
) -> None:
    """List the Python packages of a profile or an image."""
    from bulkhead.cli import image

    image.packages(profile, directory, as_json)
