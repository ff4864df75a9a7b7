"""`bulkhead chat`: a conversation in the terminal, in which each question is a turn of one thread."""

import re
import secrets
import sys
from contextlib import suppress
from typing import Annotated

from prompt_toolkit import PromptSession
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings
from typer import Context, Exit, Option, Typer

from bulkhead.cli.shared import turn
from bulkhead.cli.shared.approval_prompt import Approver
from bulkhead.cli.shared.client import Client
from bulkhead.cli.shared.notices import warn_if_stale
from bulkhead.cli.shared.options import LowerMode, OnlyConnectors, open_session
from bulkhead.cli.shared.terminal import say
from bulkhead.common.errors import BulkheadError
from bulkhead.common.text.safe import one_line, visible
from bulkhead.common.types import Json, check_role

app = Typer()

_HELP = "Ctrl-C stops a turn, Alt-Enter adds a line, /new starts another thread, and /exit or Ctrl-D leaves."
# A question may still begin with a path such as /var/log.
_COMMAND = re.compile(r"/[^\s/]*(\s|$)")


@app.command()
def chat(
    context: Context,
    mode: LowerMode = None,
    connectors: OnlyConnectors = None,
    thread: Annotated[str | None, Option(metavar="ID", help="Continue this thread.")] = None,
) -> None:
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        raise BulkheadError("`bulkhead chat` needs a terminal. In a script, use `bulkhead ask`.")
    session = open_session(context, expect_question=True)
    person = session.get("/whoami")
    check_role(person["name"], person["role"], "user")
    warn_if_stale(session)
    conversation = Conversation(session, {"mode": mode, "connectors": connectors or None})
    history = _first_questions(session, person["name"])
    if thread is not None:
        history += conversation.take_up(thread)
    say((f"You are {person['name']}, talking to {session.get('/status')['name']}. {_HELP}", "dim"))
    editor = _editor(history)
    while (line := _read(editor)).lower() not in ("/exit", "/quit", "exit", "quit"):
        if line == "/new":
            conversation.leave()
        elif line == "/help":
            say((_HELP, "dim"))
        elif _COMMAND.match(line):
            say(("That is not a command, and nothing was asked. ", "yellow"), (_HELP, "dim"))
        elif line:
            conversation.ask(line)
    conversation.leave()


class Conversation:
    def __init__(self, session: Client, limits: Json) -> None:
        self._session, self._limits, self._approver = session, limits, Approver(session)
        self._thread: str | None = None
        # The number of the last event that was shown, or None if the last turn was not seen to its end.
        self._shown: int | None = None

    def take_up(self, id: str) -> list[str]:
        """Show a thread's questions and answers so far, and return the questions."""
        thread, questions = self._session.get("/threads/{}", id), []
        for event in thread["log"]:
            if event["type"] in ("question", "message"):
                say((f"{event['person']}: ", "dim"), (one_line(event["text"], 2000), "bold"))
                questions.append(visible(event["text"]))
            elif event["type"] == "end":
                turn.show_end(None, event)
                say()
        self._thread, self._shown = thread["id"], thread["events"]
        if thread["status"] == "running":
            say(("The thread is running. What you type goes to it as a message.", "yellow"))
        return questions

    def ask(self, words: str) -> None:
        """Run one turn. However it fails, the conversation goes on."""
        try:
            self._follow(self._send(words))
        except BulkheadError as error:
            if error.code == "unauthenticated":
                self.leave()
                raise
            say(("Error: ", "bold red"), str(error))
        except KeyboardInterrupt:
            where = f"threads show {self._thread}" if self._thread else "threads list"
            say((f"\nIt is not known whether a turn is running. `{self._session.command} {where}` says.", "yellow"))
        say()

    def _send(self, words: str) -> Json:
        key = secrets.token_hex(16)
        try:
            return self._session.ask(self._thread, {"text": words, **self._limits}, key)
        except KeyboardInterrupt as interrupt:
            try:
                started: Json = self._session.get("/threads/asked/{}", key)
            except BulkheadError:
                raise interrupt from None
        if not started["steered"]:
            self._session.post("/threads/{}/cancel", started["id"])
        return started

    def _follow(self, started: Json) -> None:
        session, id = self._session, started["id"]
        if self._shown is not None and started["events"] > self._shown + 1:
            say((f"The thread went on meanwhile: {session.command} threads show {id}", "yellow"))
        self._thread, self._shown = id, None
        # Ctrl-C in a turn that someone else started only stops the watching.
        with suppress(Exit):
            if started["steered"]:
                end = turn.follow_message(session, started, self._approver, drafts=True)
            else:
                end = turn.follow(session, id, started["events"], self._approver, drafts=True)
            self._shown = end["seq"]
            turn.show_end(None, end)

    def leave(self) -> None:
        if self._thread:
            say((f"To go on with this thread: {self._session.command} chat --thread {self._thread}", "dim"))
        self._thread = self._shown = None


def _first_questions(session: Client, person: str) -> list[str]:
    """Return the questions that began a person's latest threads, oldest first. No history is kept on this machine."""
    threads = reversed(session.get("/threads", limit=200))
    titles = [each["title"] for each in threads if (each["person"], each["trigger"]) == (person, "person")]
    return [visible(title) for title in titles if not title.endswith("…")]


def _editor(history: list[str]) -> PromptSession[str]:
    keys = KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    return PromptSession([("bold", "> ")], history=InMemoryHistory(history), key_bindings=keys)


def _read(editor: PromptSession[str]) -> str:
    try:
        return editor.prompt().strip()
    except KeyboardInterrupt:
        return ""
    except EOFError:
        return "/exit"
