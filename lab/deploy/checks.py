"""How a stage states what must be true."""

from collections.abc import Callable

from lab.commands import LabError


def expect(holds: object, promise: str, seen: object = "") -> None:
    if not holds:
        raise LabError(f"It is not true that {promise}. {seen}")
    print(f"ok    {promise}", flush=True)


def failure_of(command: Callable[[], object]) -> str:
    """Return what a command said when it failed, or nothing if it succeeded."""
    try:
        command()
    except LabError as error:
        return str(error).partition("ended with status")[2]
    return ""
