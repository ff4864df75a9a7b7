"""Reads `agent.toml`, and other files that people write."""

import stat
import tomllib
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from bulkhead.common.errors import BulkheadError
from bulkhead.common.limits import MIB
from bulkhead.config.agent import Agent

MAX_FILE = 4 * MIB

_ADVICE = {
    "missing": "is required",
    "model_type": "must be a table",
    "dict_type": "must be a table",
    "tuple_type": "must be a list",
    "path_type": "must be a path in quotes",
    "string_type": "must be text in quotes",
}


def read_text(path: Path) -> str:
    """Read a file of UTF-8, with or without a BOM, and with any line ending."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_FILE:
            raise BulkheadError(f"{path} must be a regular file of at most {MAX_FILE // MIB} MiB.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise BulkheadError(f"cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BulkheadError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def file_in(directory: Path) -> Path:
    return directory / "agent.toml"


def load(directory: Path) -> Agent:
    path = file_in(directory)
    try:
        return checked(tomllib.loads(read_text(path)), str(path), directory)
    except tomllib.TOMLDecodeError as error:
        raise BulkheadError(f'{path} is not valid TOML: {error}. Text goes in plain quotes: mode = "review"') from None
    except RecursionError:
        raise BulkheadError(f"{path} nests arrays or tables too deeply.") from None


def checked(data: object, where: str, directory: Path) -> Agent:
    try:
        return Agent.model_validate(data, context=directory)
    except ValidationError as error:
        raise BulkheadError("\n".join(f"{where}: {_explain(each)}" for each in error.errors()[:20])) from None


def _explain(error: ErrorDetails) -> str:
    steps = list(error["loc"])
    if error["type"] == "mistake":
        steps.append(error["ctx"]["key"])
    key = "".join(f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in steps).lstrip(".")
    advice = _ADVICE.get(error["type"]) or error["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return f"{key}: {advice}"
