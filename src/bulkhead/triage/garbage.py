"""Turns off Python's search for reference cycles while a command runs."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uncollected() -> Iterator[None]:
    """What an analyser reads has no cycles, so a search frees nothing, and it can take a third of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
