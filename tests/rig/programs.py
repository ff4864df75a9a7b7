import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

import pytest


def need(name):
    if found := shutil.which(name):
        return found
    reason = f"{name} is not installed. `.ci/run` shows how to get it."
    return pytest.fail(reason) if os.environ.get("CI") == "true" else pytest.skip(reason)


def until(condition, seconds=30):
    """The first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not true in {seconds} s: {condition}"
        time.sleep(0.03)
    return value


def processes():
    """Each living process on the host: its ID, its parent's, and its command line."""
    found = []
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            state, parent = (path / "stat").read_text().rpartition(")")[2].split()[:2]
            if state != "Z":
                command = (path / "cmdline").read_bytes().replace(b"\0", b" ").decode(errors="replace")
                found.append((int(path.name), int(parent), command.strip()))
    return found


def descendants(pid):
    table, family = processes(), [pid]
    for member in family:
        family += [child for child, parent, _ in table if parent == member]
    return family


def running(command):
    return [pid for pid, _, line in processes() if line == command]
