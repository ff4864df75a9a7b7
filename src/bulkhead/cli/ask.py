"""`bulkhead ask`: starts or continues a thread, and follows it to its answer."""

import base64
import os
import stat
import sys
from pathlib import Path
from threading import Timer
from typing import Annotated

from typer import Argument, Context, Exit, Option, Typer

from bulkhead.cli.shared import turn
from bulkhead.cli.shared.approval_prompt import Approver
from bulkhead.cli.shared.notices import warn_if_stale
from bulkhead.cli.shared.options import AsJson, LowerMode, OnlyConnectors, open_session
from bulkhead.cli.shared.terminal import err, print_json, say
from bulkhead.common.errors import BulkheadError
from bulkhead.common.limits import MAX_ATTACHMENT, MAX_THREAD_FILE, MIB, file_name
from bulkhead.common.types import Json

app = Typer()


@app.command()
def ask(
    context: Context,
    text: Annotated[list[str], Argument(metavar="TEXT")],
    as_json: AsJson = False,
    mode: LowerMode = None,
    connectors: OnlyConnectors = None,
    thread: Annotated[str | None, Option(metavar="ID", help="Continue this thread, or steer it if it runs.")] = None,
    files: Annotated[list[Path] | None, Option("--file", metavar="FILE", help="Upload it to /scratch.")] = None,
) -> None:
    words = " ".join(text)
    question: Json = {
        "text": words,
        "files": _read_uploads(files or []),
        "attachment": _read_piped_input(),
        "mode": mode,
    }
    if connectors:
        question["connectors"] = connectors
    session = open_session(context, expect_question=True)
    if not words.strip():
        raise BulkheadError('Ask something: bulkhead ask "why is checkout down?"')
    warn_if_stale(session)
    started = session.ask(thread, question)
    quiet = as_json and not err.is_terminal
    if started.get("steered"):
        end = turn.follow_message(session, started, Approver(session), quiet=quiet)
    else:
        end = turn.follow(session, started["id"], started["events"], Approver(session), quiet=quiet)
    finished = session.get("/threads/{}", started["id"])
    if as_json:
        fields = {"answer": end.get("answer") or "", "findings": finished["findings"], "error": end.get("error")}
        print_json({"thread": started["id"], "status": end["status"], **fields, "files": finished["files"]})
    turn.show_end(started["id"], end, answer=not as_json, command=session.command)
    kept = [file["name"] for file in finished["files"] if file["origin"] == "kept"]
    if kept and not as_json:
        say((f"To get {', '.join(kept)}: {session.command} threads download {started['id']}", "dim"))
    raise Exit(turn.EXIT_STATUS.get(end["status"], 1))


def _read_piped_input() -> str | None:
    if sys.stdin is None or stat.S_ISCHR(os.fstat(0).st_mode):
        return None
    notice = Timer(3, say, [(f"Waiting for piped input. If there is none, add <{os.devnull}.", "dim")])
    notice.daemon = True
    notice.start()
    data = sys.stdin.buffer.read(MAX_ATTACHMENT + 1)
    notice.cancel()
    if len(data) > MAX_ATTACHMENT:
        raise BulkheadError(f"Piped input may have {MAX_ATTACHMENT // MIB} MiB at most. Cut it with tail or grep.")
    return data.decode("utf-8-sig", errors="replace") or None


def _read_uploads(paths: list[Path]) -> dict[str, str]:
    """Return each file's content in base64, by the name that it will have in /scratch."""
    files, room = {}, MAX_THREAD_FILE
    for path in paths:
        try:
            with path.open("rb") as file:
                data = file.read(room + 1)
        except OSError as error:
            raise BulkheadError(f"Cannot read {path}: {error.strerror}.") from None
        room -= len(data)
        if room < 0:
            raise BulkheadError(f"A question's files may have {MAX_THREAD_FILE // MIB} MiB in all. Compress {path}.")
        name = file_name(path.name.lstrip(".-"))
        if name in files:
            raise BulkheadError(f"Two files are named {name}, and both would be /scratch/{name}. Rename one.")
        files[name] = base64.b64encode(data).decode()
    return files
