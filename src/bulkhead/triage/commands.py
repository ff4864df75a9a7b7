"""`log-patterns` and `metric-shifts`: the log and metric analysers, as commands in the sandbox."""

import argparse
import codecs
import io
import json
import math
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo

from bulkhead.triage import patterns, shifts
from bulkhead.triage.garbage import uncollected
from bulkhead.triage.logs.stamps import Clock
from bulkhead.triage.metrics import replies, tables
from bulkhead.triage.metrics.reading import Reading, Spelling, UnreadableError
from bulkhead.triage.times import moment, stamp, zone_of

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_PACKED = {
    b"\x1f\x8b": "it is compressed. Pipe it through zcat.",
    b"PK\x03\x04": "it is a workbook or a ZIP file. Save it as CSV.",
}
_ASSUMED = {
    "zone": "Times with no zone are read as {zone}. If that is wrong, give --zone.",
    "year": "Times with no year are put in the year nearest to --since.",
    "date": "Times with no date are put within twelve hours of --since.",
    "order": "Some dates may have the day or the month first. They are read so as to fall in the month of --since.",
}


def _time(text: str) -> datetime:
    """Parse `--since`. A time that states no zone is left without one, for `--zone` to supply."""
    if ago := re.fullmatch(r"(\d{1,5})([smhd])", text):
        return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
    # A small number is an age without its unit, and no time in 1970.
    if (found := moment(text)) and not (text.replace(".", "", 1).isdecimal() and found.year < 2000):
        with suppress(ValueError):
            if not text.isdecimal():
                return datetime.fromisoformat(text)
        return found
    raise argparse.ArgumentTypeError("give a time such as 2030-01-31T14:05:00Z, or an age such as 15m")


def _zone(text: str) -> tzinfo:
    try:
        return ZoneInfo(text) if "/" in text else zone_of(text)
    except (ValueError, LookupError, OSError):
        raise argparse.ArgumentTypeError("give an offset such as +02:00, or a name such as Europe/Berlin") from None


def parser_for(name: str, what: str, otherwise: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(name, description=what)
    parser.add_argument("files", nargs="*", metavar="FILE", help="standard input if there is none")
    parser.add_argument("--since", type=_time, metavar="TIME", help=f"when the trouble began (default: {otherwise})")
    parser.add_argument("--top", type=int, default=20, metavar="N", help="how many to print (default: 20)")
    parser.add_argument("--json", action="store_true", help="print a JSON line for each")
    parser.add_argument("--zone", type=_zone, default=UTC, help="the zone of times that state none (default: UTC)")
    return parser


def options_of(parser: argparse.ArgumentParser) -> argparse.Namespace:
    options = parser.parse_args()
    if options.top < 1:
        parser.error("--top must be 1 or more")
    if since := options.since:
        options.since = since.replace(tzinfo=since.tzinfo or options.zone).astimezone(UTC)
    return options


def inputs(files: list[str]) -> Iterator[io.TextIOWrapper]:
    for name in files or ["-"]:
        try:
            source = open(0, "rb", closefd=False) if name == "-" else Path(name).open("rb")  # noqa: SIM115
        except OSError as error:
            sys.exit(f"{name}: {error.strerror}")
        start = source.peek(4)
        for mark, advice in _PACKED.items():
            if start.startswith(mark):
                sys.exit(f"{called(name)} cannot be read: {advice}")
        is_wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        with io.TextIOWrapper(source, "utf-16" if is_wide else "utf-8-sig", "replace") as text:
            yield text


def called(name: object) -> str:
    return "The input" if name in ("-", 0) else str(name)


def _say(text: str) -> None:
    print(text, file=sys.stderr)


@uncollected()
def log_patterns() -> None:
    what = "Group log lines into patterns, new errors first."
    options = options_of(parser_for("log-patterns", what, "after the first quarter of the lines"))
    clock = Clock(options.since or datetime.now(UTC), options.zone, is_now=not options.since)
    found = patterns.Patterns(
        (line for file in inputs(options.files) for line in patterns.lines(file, clock)), options.since
    )
    for each in found.ranked()[: options.top]:
        new, first, last = found.is_new(each), *(t and stamp(t) for t in (each.first, each.last))
        if options.json:
            row = {"pattern": str(each), "count": each.count, "new": new, "error": each.alarming}
            print(json.dumps(row | {"first": first, "last": last, "example": each.example}))
        else:
            since_text = f"from {first}  " if first else ""
            print(f"{'NEW' if new else '   '} {each.count:>7} {since_text}{each}")
            if each.alarming and str(each) != each.example:
                print(f"{'such as':>11} {each.example[:400]}")
    if options.since and found.lines:
        for note in _about_since(found, options.since):
            _say(note)
        for assumed in sorted(clock.assumed):
            _say(_ASSUMED[assumed].format(zone=options.zone))
    beyond = f"; {found.left_out:,} more lines fit none of them" if found.left_out else ""
    _say(f"{found.lines - found.left_out:,} lines in {len(found.all):,} patterns{beyond}")


def _about_since(found: patterns.Patterns, since: datetime) -> Iterator[str]:
    times = [when for each in found.all for when in (each.first, each.last) if when]
    if not times:
        yield (
            "--since cannot be applied, because no line has a time that can be read. NEW marks what is absent from the "
            "first quarter of the lines. With kubectl logs, add --timestamps."
        )
        return
    if found.untimed:
        yield f"--since cannot be applied to {found.untimed:,} lines that have no time."
    if min(times) >= since:
        yield f"The log begins at {stamp(min(times))}, which is not before --since, so everything in it is new."
    elif max(times) < since:
        yield f"The log ends at {stamp(max(times))}, which is before --since, so nothing in it is new."


def metric_shifts() -> None:
    what = "Rank metrics by how far and how early they changed. It reads what Prometheus and Grafana write, and CSV."
    parser = parser_for("metric-shifts", what, "after the first quarter of the time")
    parser.add_argument("--decimal", choices=("point", "comma"), help="the decimal mark, if the cells do not show it")
    parser.add_argument("--date-order", choices=("dmy", "mdy", "ymd"), help="for dates such as 01/02/2030")
    options = options_of(parser)
    mark = {"point": ".", "comma": ","}.get(options.decimal, "")
    reading = _read_metrics(options.files, Spelling(options.zone, mark, options.date_order or ""))
    metrics = {name: sorted(series, key=lambda point: point[0]) for name, series in reading.series.items() if series}
    if not metrics:
        sys.exit("There is no series in the input.")
    split = options.since and options.since.timestamp() - 1e-3
    start, end = min(each[0][0] for each in metrics.values()), max(each[-1][0] for each in metrics.values())
    if split and not start <= split < end:
        span = " to ".join(stamp(datetime.fromtimestamp(when, UTC)) for when in (start, end))
        _say(f"--since cannot be applied, because the points run from {span}. Their first quarter counts as usual.")
        split = None
    found = shifts.ranked(metrics, split)
    for name, each in list(found.items())[: options.top]:
        began, ended = (stamp(datetime.fromtimestamp(when, UTC)) for when in (each.began, each.ended))
        unit = reading.units.get(name, "")
        if options.json:
            row = {"series": name, "before": _for_json(each.before), "after": _for_json(each.after), "began": began}
            print(json.dumps(row | {"ended": None if each.ongoing else ended} | ({"unit": unit} if unit else {})))
        else:
            print(f"{began}  {name} {each}{unit and f' {unit}'}{'' if each.ongoing else f', until {ended}'}")
    _say(f"{len(found):,} of {len(metrics):,} series shifted")


def _read_metrics(files: list[str], spelling: Spelling) -> Reading:
    reading = Reading()
    for file in inputs(files):
        text = file.read()
        try:
            if replies.JSON.match(text):
                replies.read_json(text, reading)
            elif replies.PROMTOOL.match(text.lstrip()[:10_000]):
                replies.read_promtool(text, reading)
            else:
                tables.read(text, spelling, reading)
        except UnreadableError as error:
            sys.exit(f"{called(file.name)} cannot be read: {error}")
        for note in reading.notes:
            _say(f"{file.name}: {note}" if len(files) > 1 else note)
        reading.notes.clear()
    return reading


def _for_json(value: float) -> float | str:
    """JSON has no infinity, so it is spelled as Prometheus spells it."""
    if math.isfinite(value):
        return value
    return "+Inf" if value > 0 else "-Inf"
