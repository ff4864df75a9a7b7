"""Splits a line into its time, level, source and message.

Only klog, syslog and Redis have rules of their own. Any other header is recognised by its shape: a time stamp, fields
that are not ordinary words, a level, and the name of a component.
"""

import re
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from bulkhead.triage.logs import fields
from bulkhead.triage.logs.line import LETTERS, LEVELS, SEVERITIES, Line
from bulkhead.triage.logs.masks import ZEROS
from bulkhead.triage.logs.stamps import STAMPED, Clock

LONGEST_LINE = 2000
_SHAPE, _MOST_SHAPES = 104, 50_000

_KLOG = re.compile(r"([IWEF])(\d\d)(\d\d) (\d\d:\d\d:\d\d)\.\d+ +\d+ ([^\s:]+):\d+\] ?")
_PRIORITY = re.compile(r"<(\d{1,3})>(?:1 (\S+) \S+ (\S+) \S+ \S+ (?:-|(?:\[(?:[^]\\]|\\.)*\])+) ?\ufeff?)?")
_REDIS = re.compile(r"\d+:[MSCX] ")
_REDIS_LEVELS = {".": "DEBUG", "-": "DEBUG", "*": "INFO"}

_BRACKETS = r"\[(?:[^][]++|\[[^][]*+\])*+\]"
_GAP = r"[ \t|,]++"
# A field in brackets, or one with a digit, an inner mark or only capitals.
_FIELD = rf"(?:{_BRACKETS}:?[ \t|,]*+|(?:[A-Za-z]*+[\d._/@#<(-][^\s|]*+|[A-Z]++){_GAP})"
_UPPER = "|".join(sorted(LEVELS.keys() - {"LOG", "DETAIL", "HINT", "STATEMENT", "CONTEXT", "FAIL"}, reverse=True))
_ANY_CASE = f"(?i:{'|'.join(sorted(LEVELS, reverse=True))})"
_LEVEL = re.compile(
    rf"[ \t|,:-]*+{_FIELD}{{0,8}}?(?:[a-z]++{_GAP}{_FIELD}{{0,2}}?(?=[A-Z]{{4}}))??"
    rf"(?:(?:\w+\.)?({_UPPER})(?:\]|(?=[\s|:,\[]|$))|[\[<(] *(?:\w*:)?({_ANY_CASE}) *[]>)]"
    rf"|({_ANY_CASE})(?=:|\t|  | ?\||,$)|(?<=\d )([VDIWEF])(?= \S)|([VDIWEF])(?=/\w[^:]*\(|!))"
    r"|[ \t]*+(info|debug|warn|error) "
)
_COMPONENT = r"[A-Za-z_][\w$-]*+(?:[./:]{1,2}[\w$-]++)"
_AFTER_LEVEL = re.compile(
    # Python's default layout, and then every other.
    r":(?P<logger>[\w.]+):(?! )|[ \t|,:!]*+"
    rf"(?:{_BRACKETS}[ \t:]*+|\([^\s)]*\) ++|(?:\d+#\d+:(?: \*\d+)?|\d+(?= ---)|-++|\|) ++)*+"
    rf"(?:(?P<name>{_COMPONENT}++|[\w$-]++(?= ?: |\[\d| +- |  +\S|\t| *\|))(?:\(\w*\)|\[\d+\])?(?:[ \t]*+[:|-])?[ \t]++"
    rf"(?:{_BRACKETS}[ \t:]*+|- )*+)?"
)
_PROGRAM = r"(?P<name>[^\s:\[]++(?: [A-Z][\w.]*+){0,3})"
_SYSLOG = re.compile(rf"(?:[^\s:]++ ++){{1,2}}?{_PROGRAM}(?:\[\d+\](?: \([^)]*\))?)?: ++(?:\[ *\d+\.\d+\] )?")
_SURELY_SYSLOG = re.compile(r"\S++ (?:[^\s:\[]++\[\d+\]|kernel): ")
_LATER_SYSLOG = re.compile(r"(?<!\S)[A-Z][a-z][a-z] +\d\d? \d\d:\d\d:\d\d ")
_NO_LEVEL = re.compile(
    rf"(?:\|(?P<piped>[^|\s]*+)(?:\|[^|\s]*+)*\||[ \t|:]*+(?:{_BRACKETS}:? ++|\d++ (?=[A-Z\[])|- )*+"
    r"(?:(?P<name>\S++(?: \*?\d++)?) - |\S+\.go:\d+: )?)"
)
_METHOD = "GET|POST|PUT|PATCH|DELETE|HEAD|OPTIONS|CONNECT"
_REQUEST = re.compile(rf"({_METHOD}) ([/h*][^\s?\"]*+)[^\s\"]*+(?: HTTP/[\d.]+)?\"?(?: ->| -| status:)? ([1-5]\d\d)\b")
_GIN = re.compile(rf"\| ([1-5]\d\d) \|.*\| ({_METHOD}) +\"?([^\s?\"]+)")
_QUOTED_REQUEST = rf'"(?P<method>{_METHOD}) (?P<path>[^\s?"]++)'
_HAPROXY = re.compile(rf" (?:-?\d++/){{4}}\+?\d++ (?P<status>[1-5]\d\d) [^\"]*+{_QUOTED_REQUEST}")
_AWS_BALANCER = re.compile(rf" (?P<status>[1-5]\d\d) (?:\d{{3}}|-) \d++ \d++ {_QUOTED_REQUEST}")
# The default fields of IIS. The number after the path and the query is the port.
_IIS = re.compile(
    rf"[\da-f.:%]++ (?P<method>{_METHOD}) (?P<path>/\S*+) \S++ \d++ (?:\S++ ){{3,5}}"
    r"(?P<status>[1-5]\d\d)(?: \d++){3}$"
)
_STATUS = re.compile(r"status(?:_?[cC]ode)?[=:] ?\"?(5\d\d)\b(?![.-]\d)")


def read(text: str, clock: Clock) -> Line:
    """Read one line that has no wrapper of a container runtime."""
    if text[0] == "{" and (found := fields.of_json(text)) is not None:
        line = fields.read(found, text[:LONGEST_LINE], clock, keep_text=False)
        if len(line.text) > LONGEST_LINE:
            return line._replace(text=line.text[:LONGEST_LINE])
        return line
    text = text[:LONGEST_LINE]
    if "=" in text and fields.LOGFMT.match(text):
        return fields.read(fields.of_logfmt(text), text, clock, keep_text=True)
    if klog := _KLOG.match(text):
        when = clock.read(f"{klog[2]}-{klog[3]} {klog[4]}", "numeric")
        return _line(when, text, LETTERS[klog[1]], text[klog.end() :], klog[5])
    if text[0] == "<" and (priority := _PRIORITY.match(text)) and (rest := text[priority.end() :].strip()):
        line = _plain(rest, clock)
        when = clock.of_field(priority[2]) or line.when
        # A program's output is often all sent with one priority, so a level in its text counts for more.
        level = line.level or SEVERITIES[int(priority[1]) % 8]
        return line._replace(when=when, level=level, source=priority[3] or line.source)
    return _plain(text, clock)


class _Header(NamedTuple):
    """Where the parts of a line are."""

    spelling: str
    stamp: slice
    text_start: int
    message_start: int
    level: str
    source: slice
    # Whether the message is itself a line of JSON, logfmt or klog.
    is_wrapper: bool = False


# Lines that begin alike but for their digits have the same header, so most headers are only looked up.
_headers: dict[bytes, _Header] = {}


def _plain(text: str, clock: Clock) -> Line:
    shape = text[:_SHAPE].encode(errors="replace").translate(ZEROS)
    if not (header := _headers.get(shape)):
        header = _header(text)
        if len(text) < _SHAPE or header.message_start < _SHAPE - 16:
            if len(_headers) == _MOST_SHAPES:
                _headers.clear()
            _headers[shape] = header
    spelling, stamp, text_start, message_start, level, source, is_wrapper = header
    when = clock.read(text[stamp], spelling) if spelling else None
    if is_wrapper and text[message_start:]:
        inner = read(text[message_start:], clock)
        shown = inner.text if message_start == text_start else text[text_start:]
        return Line(when or inner.when, shown, inner.level, inner.message, text[source] or inner.source, inner.status)
    return _line(when, text[text_start:].lstrip(), level, text[message_start:], text[source])


def _header(text: str) -> _Header:
    spelling, where, start, at, before, source = "", slice(0), 0, 0, "", slice(0)
    if stamp := STAMPED.match(text):
        spelling, at, before = stamp.lastgroup or "", stamp.end(), stamp["before"]
        where, start = slice(*stamp.span(spelling)), 0 if before else at
        if _REDIS.fullmatch(before):
            return _Header(spelling, where, 0, at + 2, _REDIS_LEVELS.get(text[at : at + 1], ""), source)
        # A syslog stamp has a month's name, or else is followed by a host and a process.
        is_syslog = spelling == "named" and "[" not in stamp[0] and not _is_level(text[at:].partition(" ")[0])
        if spelling == "epoch" and (later := _LATER_SYSLOG.search(text, at, at + 80)):
            is_syslog, at = True, later.end()
        program = _SYSLOG.match(text, at) if is_syslog or _SURELY_SYSLOG.match(text, at) else None
        if program:
            source, at = slice(*program.span("name")), program.end()
        if text.startswith("{", at) or _KLOG.match(text, at) or fields.LOGFMT.match(text, at):
            return _Header(spelling, where, start, at, "", source, is_wrapper=True)
    stated = _LEVEL.match(text, at)
    if found := stated or (before and _LEVEL.match(before)):
        word = found[found.lastindex or 0].upper()
        at = stated.end() if stated else at
        if after := _AFTER_LEVEL.match(text, at):
            group = "name" if after["name"] else "logger"
            # An exception's name is part of the message, and no component.
            if after["name"] and after["name"].rstrip(":").endswith(("Error", "Exception")):
                at = after.start("name")
            elif after.end() < len(text):
                at, source = after.end(), slice(*after.span(group)) if after[group] else source
        return _Header(spelling, where, start, at, LEVELS.get(word) or LETTERS[word], source)
    if stamp and not source.stop and (rest := _NO_LEVEL.match(text, at)):
        at, source = rest.end(), slice(*rest.span("name" if rest["name"] else "piped"))
    return _Header(spelling, where, start, at, "", source)


@lru_cache(maxsize=1024)
def _is_level(word: str) -> bool:
    """In a syslog line this word is the host's name, so the same few are asked about again and again."""
    return bool(_LEVEL.match(f"{word} "))


def _line(when: datetime | None, text: str, level: str, message: str, source: str) -> Line:
    """Make the line. If it records a request, its message is the method and the path, without the query."""
    status = 0
    if " /" in message or " HTTP/" in message or ' "/' in message:
        if request := _IIS.match(text):
            message, status = f"{request['method']} {request['path']}", int(request["status"])
        elif request := _REQUEST.search(message):
            # Where a sentence comes before the request, all of it is the message.
            if request.start() < 2 or message[request.start() - 1] == '"':
                message = f"{request[1]} {request[2]}"
            status = int(request[3])
        elif text.startswith("[GIN]") and (request := _GIN.search(text)):
            message, status = f"{request[2]} {request[3]}", int(request[1])
        elif request := _HAPROXY.search(text) or _AWS_BALANCER.search(text):
            message, status = f"{request['method']} {request['path']}", int(request["status"])
    if not status and "status" in message and (failed := _STATUS.search(message)):
        status = int(failed[1])
    return Line(when, text, level, message, source, status)
