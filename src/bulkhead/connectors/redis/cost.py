"""Refuses reads that would hold the server up. It runs one command at a time, and nothing can interrupt one."""

from itertools import pairwise

from bulkhead.connectors.base.database import LookUp
from bulkhead.connectors.redis.commands import keys_of
from bulkhead.connectors.redis.text import Words, keyword, number, short

MAX_COUNT, MAX_ELEMENTS = 10_000, 100_000
# Older servers take exponential time to match a pattern with many stars.
_MAX_STARS, _MAX_PATTERN = 6, 512
_MAX_MEASURED, _MAX_REPEATS = 90, 100
_LENGTH = {"string": "STRLEN", "list": "LLEN", "hash": "HLEN", "set": "SCARD", "zset": "ZCARD", "stream": "XLEN"}
_SCANS = {"SCAN", "HSCAN", "SSCAN", "ZSCAN"}
_RANDOM = {"SRANDMEMBER", "HRANDFIELD", "ZRANDMEMBER"}
_PATTERNS = {"CONFIG GET", "COMMAND LIST", "FUNCTION LIST", "PUBSUB CHANNELS", "PUBSUB SHARDCHANNELS"}
_BY_INDEX = {"LRANGE", "ZRANGE", "ZREVRANGE"}
_BY_LIMIT = {"ZRANGE", "ZRANGEBYSCORE", "ZRANGEBYLEX", "ZREVRANGEBYSCORE", "ZREVRANGEBYLEX"}
_WHOLE = {
    *("HGETALL", "HKEYS", "HVALS", "SMEMBERS", "SDIFF", "SINTER", "SUNION", "SINTERCARD", "ZDIFF", "ZINTER", "ZUNION"),
    *("ZINTERCARD", "SORT_RO", "DUMP", "LPOS", "GEOSEARCH", "GEORADIUS_RO", "GEORADIUSBYMEMBER_RO"),
}


def measure(key: bytes, look_up: LookUp) -> tuple[str, int] | None:
    """Return a key's type, and its length in elements or, for a string, in bytes."""
    if not (found := look_up("TYPE", key.decode("latin-1"))):
        return None
    kind = found[0][0] or ""
    length = look_up(_LENGTH[kind], key.decode("latin-1")) if kind in _LENGTH else None
    return kind, int(length[0][0] or 0) if length else 0


class Cost:
    """What the reads of one statement ask of the server together."""

    def __init__(self, look_up: LookUp) -> None:
        self._look_up, self._elements, self._measured = look_up, 0, 0

    def objection(self, name: str, words: Words) -> str | None:
        patterns = _after("MATCH", words) if name in _SCANS else words[2:] if name in _PATTERNS else []
        if any(each.count(b"*") > _MAX_STARS or len(each) > _MAX_PATTERN for each in patterns):
            return f"a pattern may have {_MAX_STARS} stars and {_MAX_PATTERN} bytes at most, since matching is slow"
        if name in ("MGET", "HMGET") and len(words) - len(set(words)) > _MAX_REPEATS:
            return "it asks for the same value many times, and the server would hold each copy. Name each once"
        if (count := _count(name, words)) > MAX_COUNT:
            return f"a count above {MAX_COUNT:,} would hold up every other client. Ask for fewer at a time"
        reach = _reach(name, words)
        if reach is not None and self._elements + count + reach <= MAX_ELEMENTS:
            self._elements += count + reach
            return None
        return self._whole_keys(name, words, count)

    def _whole_keys(self, name: str, words: Words, count: int) -> str | None:
        advice = "Read a part at a time, with HSCAN, SSCAN, ZSCAN, a range or COUNT"
        self._elements += count
        for key in keys_of(words):
            self._measured += 1
            if self._measured > _MAX_MEASURED:
                return f"it reads over {_MAX_MEASURED} whole keys at once. Send fewer, or a pipeline without MULTI"
            kind, length = measure(key, self._look_up) or ("", 0)
            self._elements += 0 if kind == "string" else length
            if self._elements > MAX_ELEMENTS:
                what = f"{name} would go through over {MAX_ELEMENTS:,} elements ({short(key)} has {length:,})"
                return f"{what} while every other client waits. {advice}"
        return (
            f"it would go through over {MAX_ELEMENTS:,} elements. {advice}" if self._elements > MAX_ELEMENTS else None
        )


def _after(option: str, words: Words) -> Words:
    """An option may be repeated, so this returns what follows each."""
    return [value for word, value in pairwise(words) if keyword(word) == option]


def _count(name: str, words: Words) -> int:
    if name in _SCANS:
        given = _after("COUNT", words)
    elif name in _RANDOM:
        given = words[2:3]
    elif name == "CLUSTER GETKEYSINSLOT":
        given = words[3:4]
    else:
        return 0
    return max((abs(number(each) or 0) for each in given), default=0)


def _reach(name: str, words: Words) -> int | None:
    """Return how many elements its arguments hold it to, or None if it may go through all of its keys."""
    options = [keyword(each) for each in words[4:]] if name in _BY_LIMIT else []
    if "LIMIT" in options:
        at = 4 + options.index("LIMIT")
        limit = [number(each) for each in words[at + 1 : at + 3]]
        is_plain = options.count("LIMIT") == 1 and all(each is not None and each >= 0 for each in limit)
        return sum(each or 0 for each in limit) if is_plain else None
    if name in _BY_INDEX and len(words) > 3 and not {"BYSCORE", "BYLEX"} & set(options):
        first, last = number(words[2]) or 0, number(words[3]) or 0
        return max(last - first + 1, 0) if (first < 0) == (last < 0) else None
    if name in ("XRANGE", "XREVRANGE"):
        return _largest(_after("COUNT", words[4:]), None)
    if name == "XREAD":
        streams = len(keys_of(words))
        each = _largest(_after("COUNT", words[: len(words) - 2 * streams]), None)
        return each and each * streams
    if name == "XPENDING":
        return _largest(words[7:8] if words[3:4] and keyword(words[3]) == "IDLE" else words[5:6], 0)
    if name in ("MEMORY USAGE", "XINFO STREAM"):
        return _largest(_after("SAMPLES" if name == "MEMORY USAGE" else "COUNT", words[3:]), 0)
    return None if name in _WHOLE or name in _BY_LIMIT else 0


def _largest(given: Words, default: int | None) -> int | None:
    """To the server, a count of zero often means all."""
    counts = [number(each) or 0 for each in given]
    if not counts:
        return default
    return max(counts) if min(counts) > 0 else None
