"""`bulkhead demo`: a real shop breaks, and a real cell is on call for it."""

import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

from typer import Exit, Option, Typer

from bulkhead.cell.supervisor.home import Home
from bulkhead.cli import demo_terminal, demo_web
from bulkhead.cli.shared.session import NotRunning, Session
from bulkhead.common.errors import BulkheadError
from bulkhead.demo import agent
from bulkhead.demo.shop_process import FAULTS, ShopProcess

app = Typer()


@app.command()
def demo(
    yes: Annotated[bool, Option("--yes", help="Approve the fix without asking.")] = False,
    model: Annotated[
        str | None, Option(metavar="PROVIDER:NAME", help="Use a model, such as openai:gpt-6.1-sol.")
    ] = None,
    web: Annotated[bool, Option("--web", help="Follow it in the console, and approve there.")] = False,
) -> None:
    raise Exit(run(yes, model, web=web))


def run(yes: bool, model: str | None, fault: str | None = None, *, web: bool = False) -> int:
    """Play the demo, and return its exit status. Unless a `fault` is named, one is picked at random."""
    if web and yes:
        raise BulkheadError("--yes does not go with --web, where you decide in the console.")
    fault = fault or random.choice(list(FAULTS))
    model_table = agent.model_table(model) if model else ""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    with tempfile.TemporaryDirectory(prefix="bulkhead-demo-") as temporary, ShopProcess() as shop:
        directory = Path(temporary, "agent")
        agent.write(directory, shop, model_table)
        if not web:
            demo_terminal.introduce(model)
        with _cell(directory) as session:
            shop.break_with(fault)
            if web:
                return demo_web.play(session, shop)
            return demo_terminal.play(session, shop, yes=yes, has_model=bool(model))


@contextmanager
def _cell(directory: Path) -> Iterator[Session]:
    """Run a cell as `bulkhead up` does, since a temporary cell investigates no alert and has no console."""
    command, log = Home.at(directory).supervisor_command(), directory.parent / "log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output) as cell,
    ):
        try:
            while True:
                with suppress(NotRunning):
                    session = Session(directory, start=False)
                    session.attach()
                    break
                if cell.poll() is not None:
                    raise BulkheadError(log.read_text().removeprefix("Error: ").strip())
                time.sleep(0.1)
            yield session
        finally:
            cell.terminate()
