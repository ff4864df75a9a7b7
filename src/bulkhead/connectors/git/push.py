"""Git's packet lines: the commands of a push, and the server's report on them."""

import re
from dataclasses import dataclass, field

MAX_REFS = 1000
_UPDATE = re.compile(rb"([0-9a-f]{40}) ([0-9a-f]{40}) (refs/[^\0- \x7f]{1,500})(?:\0(.*))?\n?")


@dataclass(frozen=True)
class Update:
    ref: str
    # None where there is no such ref before, or after.
    old: str | None
    new: str | None


@dataclass(frozen=True)
class Push:
    updates: tuple[Update, ...]
    options: tuple[str, ...]
    pack: bytes = field(repr=False)

    def __str__(self) -> str:
        return f"push {' '.join(each.ref for each in self.updates[:10])}".strip()


def line(text: str) -> bytes:
    return b"%04x%s" % (len(text.encode()) + 4, text.encode())


def section(data: bytes, position: int = 0) -> tuple[list[bytes], int]:
    """The lines up to the next flush, and where that ends."""
    lines: list[bytes] = []
    while re.fullmatch(rb"[0-9a-f]{4}", head := data[position : position + 4]):
        if not (size := int(head, 16)):
            return lines, position + 4
        lines.append(data[position + 4 : position + size])
        position += max(size, 4)
    raise ValueError("it is not in git's packet lines")


def parse(body: bytes) -> Push:
    lines, position = section(body[: 600 * MAX_REFS])
    found = [_UPDATE.fullmatch(each) for each in lines if not re.fullmatch(rb"shallow [0-9a-f]{40}\n?", each)]
    commands = list(filter(None, found))
    if len(commands) < len(found) or len({each[3] for each in commands}) < len(found) or len(found) > MAX_REFS:
        raise ValueError(f"a push may update up to {MAX_REFS} refs, each once, unsigned and by SHA-1")
    options: list[bytes] = []
    if any(b"push-options" in (each[4] or b"").split() for each in commands):
        options, position = section(body[: 600 * MAX_REFS], position)
    updates = (
        Update(each[3].decode(), *(sha.decode() if sha.strip(b"0") else None for sha in each.group(1, 2)))
        for each in commands
    )
    return Push(tuple(updates), tuple(each.decode() for each in options), body[position:])


def band(lines: list[bytes]) -> bytes:
    """What is sent as data, beside progress and errors."""
    return b"".join(each[1:] for each in lines if each[:1] == b"\x01")


def results(reply: bytes) -> dict[str, str]:
    """By ref, why it was refused, or nothing."""
    lines = section(reply)[0]
    said = (each.decode().split(None, 2) for each in (section(band(lines))[0] if band(lines) else lines))
    return {words[1]: "".join(words[2:]).strip() for words in said if words[0] in ("ok", "ng")}
