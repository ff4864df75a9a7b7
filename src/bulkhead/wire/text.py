"""Keeps hostile text from acting on a terminal or hiding from its reader."""

import json
import re
from typing import Any

# Control characters but tab and newline, surrogates, and whatever is invisible or reorders the text around it.
HIDDEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u061c\u180e\u200b-\u200f\u2028-\u202e\u2060-\u206f"
    "\ud800-\udfff\ufeff\ufff9-\ufffb\U000e0000-\U000e007f]"
)


def visible(text: str) -> str:
    return HIDDEN.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def one_line(text: str, width: int = 200) -> str:
    line = visible(" ".join(text[: width * 8].split()))
    return line if len(line) <= width and len(text) <= width * 8 else line[: width - 1] + "…"


def well_formed(text: str) -> str:
    """JSON and command lines can both carry lone surrogates, which no UTF-8 encoder accepts."""
    return text.encode(errors="replace").decode()


def strict_json(text: str, *, rounding: bool = False) -> Any:
    """Raises ValueError where the parsed value would hide something: a repeated key, or a number that gets rounded."""

    def whole(pairs: list[tuple[str, object]]) -> dict[str, object]:
        if len(found := dict(pairs)) != len(pairs):
            raise ValueError("a key is repeated")
        return found

    def exact(number: str) -> float:
        if repr(float(number)) != number:
            raise ValueError("a number would be rounded")
        return float(number)

    try:
        return json.loads(text, object_pairs_hook=whole, parse_float=float if rounding else exact)
    except RecursionError:
        raise ValueError("it nests too deeply") from None


def json_in(reply: str) -> Any:
    """The object in a model's reply, whatever words or fences are around it. Raises ValueError if there is none."""
    try:
        return json.JSONDecoder().raw_decode(reply, reply.index("{"))[0]
    except RecursionError:
        raise ValueError("it nests too deeply") from None
