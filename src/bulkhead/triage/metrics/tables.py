"""Reads series from CSV: one column for each, or one row for each point with columns that name its series."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from bulkhead.triage.metrics import dates, numbers
from bulkhead.triage.metrics.reading import Reading, Spelling, UnreadableError

# The cells of each row, by the number of its line.
Rows = dict[int, list[str]]

_DELIMITERS = "\t;|,"
_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)
_TIME_NAME = re.compile(
    r"[\W_]*(?:time|date|datetime|date.time|time.?stamp|ts|t|epoch|day)(?: ?[(\[].*)?", re.IGNORECASE
)
_LABEL_NAME = re.compile(r"(?:.*[_ ])?(?:code|status|id|port|le|quantile|shard|partition|core)", re.IGNORECASE)


def read(text: str, spelling: Spelling, reading: Reading) -> None:
    declared = _DECLARED.match(text)
    if declared:
        text = "\n" + text[declared.end() :]
    delimiter = declared[1] if declared else max(_DELIMITERS, key=lambda each: _fit(text[:100_000], each))
    rows = dict(_rows(text, delimiter))
    if not rows:
        return
    at = _time_column(rows)
    for header, body in _tables(rows, at, reading):
        _read_table(header, body, at, delimiter, spelling, reading)


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [each.strip() for each in row]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UnreadableError(f"line {reader.line_num} is not CSV: {error}") from None


def _fit(text: str, delimiter: str) -> tuple[int, int]:
    """Count the rows that a delimiter splits into a time and something else, and then those that it splits at all."""
    rows = [row for _, row in islice(_rows(text, delimiter), 50) if len(row) > 1]
    return sum(any(dates.is_date(each) or dates.is_epoch(each) for each in row) for row in rows), len(rows)


def _cell(row: list[str], index: int) -> str:
    return row[index] if index < len(row) else ""


def _time_column(rows: Rows) -> int:
    """Prefer a column of times that is named so, then one of dates, then one that counts from 1970."""
    sample = list(islice(rows.values(), 200))
    scores = {}
    for index in range(max(map(len, sample))):
        cells = [_cell(row, index) for row in sample]
        is_named = any(_TIME_NAME.fullmatch(each) for each in cells[:20])
        dated, counted = sum(map(dates.is_date, cells)), sum(map(dates.is_epoch, cells))
        if 3 * (dated + counted) >= len(cells):
            scores[index] = 2, is_named, dated > counted, len(set(cells)) > 2
        elif is_named:
            scores[index] = int(any(map(dates.is_number, cells))), True, False, False
    if scores:
        return max(scores, key=scores.__getitem__)
    line, row = next(iter(rows.items()))
    if sum(map(dates.is_date, row)) > 2:
        raise UnreadableError(f"the times run along line {line}. Transpose the table, so that they run down a column.")
    raise UnreadableError(
        f"no column holds times; line {line} is {', '.join(row)[:80]!r}. Give a reply of query_range, or CSV with a "
        "column of times such as 2030-01-31 14:05:00."
    )


def _tables(rows: Rows, at: int, reading: Reading) -> Iterator[tuple[list[str], Rows]]:
    """Split off the titles and the header. Grafana writes the header again for each of several queries."""
    is_time = (dates.is_date, dates.is_epoch, dates.is_number)
    start = next((line for line, row in rows.items() if any(test(_cell(row, at)) for test in is_time)), None)
    if start is None:
        for line, row in islice(rows.items(), 1, 2):
            raise _no_time(line, row, at)
        return
    above = [line for line in rows if line < start]
    named = [line for line in above if _TIME_NAME.fullmatch(_cell(rows[line], at))]
    widest = max(reversed(above), key=lambda line: sum(map(bool, rows[line])), default=0)
    top = named[-1] if named else widest
    reading.left_out("what is above the header", [f"line {line}" for line in above if line < top])
    header = rows.get(top, [])
    body: dict[int, list[str]] = {}
    for line, row in rows.items():
        if line <= top:
            continue
        if _cell(row, at) and _cell(row, at) == _cell(header, at):
            yield header, body
            header, body = row, {}
        else:
            body[line] = row
    yield header, body


def _no_time(line: int, row: list[str], at: int) -> UnreadableError:
    where = f"has {_cell(row, at)[:40]!r} in column {at + 1}" if at else f"begins with {row[0][:40]!r}"
    return UnreadableError(f"line {line} {where}, which is no time. Write times as 2030-01-31 14:05:00.")


def _read_table(header: list[str], body: Rows, at: int, delimiter: str, spelling: Spelling, reading: Reading) -> None:
    if not body:
        return
    width = len(header) or max(map(len, body.values()))
    stamps = {line: _cell(row, at).removeprefix("'") for line, row in body.items()}
    others = [index for index in range(width) if index != at]
    # The date and the time of day may have a column each.
    clocks = [_cell(row, at + 1) for row in body.values()]
    if not any(":" in each for each in stamps.values()) and 2 * sum(
        map(bool, map(dates.CLOCK.fullmatch, clocks))
    ) > len(body):
        stamps = {line: f"{text} {clock}" for (line, text), clock in zip(stamps.items(), clocks, strict=True)}
        others = [index for index in others if index != at + 1]
    times = dates.column(stamps, spelling, reading.notes)
    if not times:
        raise _no_time(*next(iter(body.items())), at)
    reading.left_out("rows with no time", [f"line {n} ({stamps[n][:40]!r})" for n in body if n not in times])
    # A mark inside an unquoted number moves every later cell, so no cell of such a row can be trusted.
    long = {line: f"line {line}" for line in times if any(body[line][width:])}
    if len(long) == len(times):
        raise UnreadableError(f"line {min(long)} has more cells than the header. Quote any cell with {delimiter!r}.")
    reading.left_out("rows with more cells than the header", list(long.values()))
    body = {line: body[line] for line in times if line not in long}

    names = _names(header, width)
    texts = {
        index: {line: text for line, row in body.items() if (text := _cell(row, index)).lower() not in numbers.GAPS}
        for index in others
    }
    cells = {index: _numbers(texts[index]) for index in others}
    labels = _labels(names, texts, cells, {line: times[line] for line in body})
    measured = [index for index in others if index not in labels]
    usual_mark = numbers.decimal_mark(each for index in measured for each in cells[index].values())
    points: Counter[tuple[str, float]] = Counter()
    for index in measured:
        mark = spelling.decimal or numbers.decimal_mark(cells[index].values()) or usual_mark
        values, unit = numbers.column(
            cells[index], mark or numbers.assumed_mark(cells[index], delimiter, reading.notes)
        )
        unread = [f"line {line} ({text[:40]!r})" for line, text in texts[index].items() if line not in values]
        reading.left_out(f"cells of {names[index]} that cannot be read", unread)
        for line, value in values.items():
            name = names[index]
            if labels:
                name += "{" + ",".join(f"{names[each]}={_cell(body[line], each)}" for each in labels) + "}"
            reading.series[name].append((times[line], value))
            if reading.units.setdefault(name, unit) != unit:
                raise UnreadableError(
                    f"{name} is in {unit!r} here, and in {reading.units[name]!r} before. Use one unit."
                )
            points[name, times[line]] += 1
    if repeated := next((name for (name, _), count in points.items() if count > 1), None):
        reading.notes.append(f"{repeated} has several values for one time, and all of them are used.")


def _numbers(texts: dict[int, str]) -> dict[int, numbers.Cell]:
    return {line: found for line, text in texts.items() if (found := numbers.cell(text))}


def _names(header: list[str], width: int) -> list[str]:
    counts, names = Counter(header), []
    for index in range(width):
        name = " ".join(_cell(header, index).split())
        names.append(f"{name} (column {index + 1})" if name and counts[name] > 1 else name or f"column {index + 1}")
    return names


def _labels(
    names: list[str],
    texts: dict[int, dict[int, str]],
    cells: dict[int, dict[int, numbers.Cell]],
    times: dict[int, float],
) -> list[int]:
    """Return the columns that say which series a row belongs to."""

    def distinct(columns: list[int]) -> int:
        return len({(when, *(texts[each].get(line) for each in columns)) for line, when in times.items()})

    worded = [index for index in texts if 2 * len(cells[index]) < len(texts[index])]
    is_long = distinct([]) < 0.75 * len(times)
    # Series that are sampled at different moments never share a time, but their names keep coming round.
    labels = [index for index in worded if is_long or _alternates(list(texts[index].values()))]
    counted = [index for index in texts if index not in worded]
    for index in sorted(counted, key=lambda each: not _LABEL_NAME.fullmatch(names[each])) if is_long else ():
        kinds = len(set(texts[index].values()))
        is_last = index == counted[-1] and not _LABEL_NAME.fullmatch(names[index])
        # A number is a label if it tells apart the rows of one time, and its values are the same at every time.
        if (
            not is_last
            and 1 < kinds <= 2 * len(times) / distinct(labels)
            and distinct([*labels, index]) > 1.5 * distinct(labels)
        ):
            labels.append(index)
    return labels


def _alternates(texts: list[str]) -> bool:
    changes = sum(before != after for before, after in zip(texts, texts[1:], strict=False))  # noqa: RUF007
    return 2 * changes > len(texts) >= 4 * len(set(texts))
