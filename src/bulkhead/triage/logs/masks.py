"""Hides the parts of a message that vary, in two steps.

`values` hides what is surely a value, such as a number or an ID. `names` also hides paths, hosts and the like, which
usually vary too, but which can be all that tells one error from another.
"""

import re
from collections.abc import Callable
from functools import lru_cache

from bulkhead.triage.logs.line import ALARMING
from bulkhead.triage.times import MONTHS

Words = tuple[str, ...]

ANY = "\0"
_LONGEST, _MOST_WORDS, _MOST_REMEMBERED = 1000, 80, 50_000
ZEROS = bytes.maketrans(b"123456789", b"000000000")
_RUN = re.compile(r"[0-9a-fA-F]{8}-[0-9a-fA-F-]{27}|(?<![^\W_])(?:[^\W\d_]*+\d[^\W_]*+|[a-f]{8,}\b|[A-F]{8,}\b)")
_NUMBERED = re.compile(r"(?![a-fA-F]+0)([A-Za-z][a-z]{2,}(?:[A-Z][a-z]+)*)0+")
_JOINED = re.compile(r"(?:(?<![\w\0])[-+])?\0(?:[-+.:,/_]+(?:[a-fA-F]{1,4}[:-])*\0)*(?::[a-fA-F]{2}\b)*")
_PLAIN_VALUE = re.compile(r"[0a-f]*0[0a-f]*|[0a-f]{8}-[0a-f-]{27}")
_PIECE = re.compile(r"[a-z]+://[^\s\"',;)\]]*|[A-Z]:\\[^\s\"',;)\]]*|[^\s=:,;()\[\]{}\"'|<>]+")
_NAME = re.compile(r"[\0/\\@]|\w\.[\w-]+\.\w|\w\.(?:com|net|org|io|svc|local|internal|[a-z]{2,4})\.?$")
_ASSIGNED = re.compile(r"(?<=\w=)(?<!err=)(?<!error=)(?<!msg=)(?<!reason=)(?:[\w.$*-]+|\"[^\"]*\"|'[^']*')")
_QUOTED = re.compile(r"(?<!\w)(['\"`])[\w.$-]+\1(?!\w)")
_ONLY_VALUES = re.compile(r"[\W_]*\0[\W_]*")
_UNIT = re.compile(r"(?:[KMGTk]i?B|B|bytes?|[mnuµ]?s|secs?|seconds?|mins?|minutes?|hours?)\W*")
_DATE_WORDS = frozenset([*(name.title() for name in MONTHS), "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"])
_PERSON = frozenset({"user", "username", "account", "customer", "tenant"})
_ASSIGNED_PERSON = re.compile(r"((?:user(?:name)?|logname|account|customer|tenant|email)=)[^\s,;]+")
_PROSE = re.compile(
    r"\W*(?:[a-z]{3,}(?:ed|ing)|is|was|has|had|does|not|no|to|in|on|off|for|from|with|and|or|by|of|up|down|id|unknown"
    r"|start|stop|open|close|begin|end|login|logout|request|session|success|ok)\W*",
    re.IGNORECASE,
)


class _Memo(dict[str, str]):
    def __init__(self, compute: Callable[[str], str]) -> None:
        self._compute = compute

    def __missing__(self, word: str) -> str:
        if len(self) == _MOST_REMEMBERED:
            self.clear()
        result = self[word] = self._compute(word)
        return result


def _without_values(word: str) -> str:
    def hide(run: re.Match[str]) -> str:
        numbered = _NUMBERED.fullmatch(run[0])
        return numbered[1] + ANY if numbered else ANY

    return ANY if _PLAIN_VALUE.fullmatch(word) else _JOINED.sub(ANY, _RUN.sub(hide, word))


def _without_names(word: str) -> str:
    def hide(piece: re.Match[str]) -> str:
        return ANY if _NAME.search(piece[0]) and not piece[0].endswith(("Exception", "Error")) else piece[0]

    word = _JOINED.sub(ANY, _QUOTED.sub(ANY, _ASSIGNED.sub(ANY, _PIECE.sub(hide, word))))
    return ANY if word in _DATE_WORDS or _ONLY_VALUES.fullmatch(word) else word


_values, _names = _Memo(_without_values), _Memo(_without_names)


def values(message: str) -> Words:
    # With every digit made a zero, few words are new, and most are only looked up.
    return _words(message[:_LONGEST].encode("utf-8", "replace").translate(ZEROS))


@lru_cache(maxsize=4096)
def _words(zeroed: bytes) -> Words:
    return tuple(map(_values.__getitem__, zeroed.decode().split()[:_MOST_WORDS]))


def people(words: Words) -> Words:
    """Hide the names of users, as in "user ann", "user=ann" and "for ann from"."""
    found = list(words)
    for index, word in enumerate(words):
        before = words[index - 1].lower().rstrip(":") if index else ""
        is_named = before in _PERSON or (before == "for" and words[index + 1 : index + 2] == ("from",))
        if "=" in word:
            found[index] = _ASSIGNED_PERSON.sub(rf"\1{ANY}", word)
        elif is_named and not is_prose(word):
            found[index] = ANY
    return tuple(found)


def names(words: Words) -> Words:
    """Hide names too. A list of values, or a value with its unit, becomes one value."""
    found: list[str] = []
    for word in map(_names.__getitem__, words):
        if not (found and found[-1][-1] == ANY and (word == ANY or _UNIT.fullmatch(word))):
            found.append(word)
    return tuple(found)


def is_prose(word: str) -> bool:
    """Return whether a word says what happened, so that it is never a value."""
    return bool(_PROSE.fullmatch(word) or ALARMING.search(word.lower()))
