"""The `bulkhead` command: a thin client of the API.

`app.py` lists the commands. Each has its options and its body in the module of its name, which is imported only when
that command is used. A module such as `init_azure.py` is a part of the command that its name begins with. `shared/`
holds what several commands use.
"""

import gc
import sys


def main() -> None:
    # Nothing else is imported before this, so that Ctrl-C is quiet from the start.
    try:
        gc.set_threshold(50_000)  # Most of a command's objects come from imports, and are not garbage.
        _run()
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()  # Python would otherwise walk them all as it exits.


def _run() -> None:
    from bulkhead.cli.shared.interrupts import exit_on_interrupt

    with exit_on_interrupt():
        from bulkhead.cli.app import app
        from bulkhead.common.errors import BulkheadError
        from bulkhead.common.text.safe import visible
    if sys.platform == "win32":  # A pipe there has a legacy code page, which lacks most characters.
        for stream in (sys.stdout, sys.stderr):
            stream.reconfigure(encoding="utf-8")
    try:
        app(prog_name="bulkhead")
    except BulkheadError as error:
        sys.exit(f"Error: {visible(str(error))}")
