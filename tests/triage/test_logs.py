"""What `log-patterns` reads in a log, and how it groups the lines."""

import gc
import json
import sys
from datetime import UTC, datetime

import pytest

from bulkhead.triage import commands
from bulkhead.triage.garbage import uncollected
from bulkhead.triage.logs.stamps import Clock
from bulkhead.triage.patterns import Patterns, lines
from tests.triage.log_corpus import LAYOUTS, generate, score

WHEN = datetime(2030, 5, 14, 10, 40, tzinfo=UTC)
ISO, EPOCH = "2030-05-14T10:40:00Z", int(WHEN.timestamp())
OLD = "2030-05-14T10:00:00Z"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(text, *options, encoding="utf-8"):
        (tmp_path / "log").write_text(text, encoding)
        monkeypatch.setattr(sys, "argv", ["log-patterns", str(tmp_path / "log"), "--json", *options])
        commands.log_patterns()
        out, err = capsys.readouterr()
        return [json.loads(line) for line in out.splitlines()], err

    return run


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_time_is_read_and_the_header_is_set_aside(layout):
    grouped, timed = score(layout, 300)
    assert timed == 1
    assert grouped > 0.5


@pytest.mark.parametrize(
    "text",
    [
        f'{{"level":50,"time":{EPOCH}000,"msg":"pool is empty"}}',
        f'{{"@timestamp":"{ISO}","log":{{"level":"error"}},"message":"pool is empty"}}',
        f'{{"@t":"{ISO}","@l":"Error","@mt":"pool is empty"}}',
        json.dumps({"log": "ERROR pool is empty\n", "stream": "stderr", "time": ISO}),
        f'[pod/web-1/app] {ISO} {{"severity":"ERROR","message":"pool is empty"}}',
        f"{ISO} stderr P ERROR pool i\n{ISO} stderr F s empty",
        "web-1  | 2030-05-14 12:40:00 +0200 ERROR pool is empty",
        "<27>May 14 10:40:00 db app[7]: pool is empty",
        'May 14 10:40:00 db app[7]: level=error msg="pool is empty"',
        "May 14, 2030 10:40:00 AM SEVERE: pool is empty",
        "ERROR 2030-05-14 10:40:00,000 pool is empty",
        "[2030-05-14 10:40:00 +0000] [7] [ERROR] pool is empty",
        "14.05.2030 10:40:00 [ERR] pool is empty",
        "2030-05-14 12:40:00.000 CEST [7] ERROR:  pool is empty",
        f"{ISO} fail: Shop.Pool[0]\n{ISO}       pool is empty",
    ],
)
def test_the_same_error_is_read_from_any_format(text):
    (line,) = lines(text.splitlines(), Clock(WHEN))
    assert (line.when, line.level, line.message) == (WHEN, "ERROR", "pool is empty")


@pytest.mark.parametrize(
    ("text", "alarming"),
    [
        ('192.0.2.1 - ann [14/May/2030:10:40:00 +0000] "GET /a?timeout=10s HTTP/1.1" 200 5 "-" "-"', False),
        ('192.0.2.1 - ann [14/May/2030:10:40:00 +0000] "GET /a HTTP/1.1" 503 5 "-" "-"', True),
        (f'{{"time":"{ISO}","level":"info","msg":"done","res":{{"statusCode":500}}}}', True),
        (f'{{"time":"{ISO}","level":"info","msg":"retrying failed email"}}', False),
        (f"{ISO} ERROR the pool is empty", True),
        (f"{ISO} synced, error=null timeout=10s", False),
        ("1:M 14 May 2030 10:40:00.000 * Failover election won", False),
        ("1:M 14 May 2030 10:40:00.000 # Failed opening the RDB file", True),
    ],
)
def test_a_level_or_a_status_decides_what_is_an_error(text, alarming):
    (line,) = lines([text])
    assert (line.when, line.alarming) == (WHEN, alarming)


def test_a_date_in_a_sentence_is_not_the_time_and_a_year_is_the_nearest():
    assert next(lines(["INFO certificate expires 2031-01-01 00:00:00"], Clock(WHEN))).when is None
    clock = Clock(datetime(2031, 1, 1, tzinfo=UTC))
    assert next(lines(["Dec 31 23:59:00 db app: up"], clock)).when.year == 2030


TRACES = {
    "KeyError: 'sku'": 'ERROR failed\nTraceback (most recent call last):\n  File "a.py", line 1\n    f()\n    ^^^\n'
    "shop.Gone: x\n\nDuring handling of the above exception, another exception occurred:\n\n"
    "Traceback (most recent call last):\n  File \"a.py\", line 2\n    g()\nKeyError: 'sku'",
    "Caused by: java.net.ConnectException: db": "ERROR failed\njava.lang.IllegalStateException: x\n\tat a.B.c(B.java:1)"
    "\nCaused by: java.net.ConnectException: db\n\tat a.B.d(B.java:2)\n\t... 3 more",
    "panic: nil map": "panic: nil map\n\ngoroutine 1 [running]:\nmain.(*S).put(0x1)\n\t/a/main.go:8 +0x1d\nexit status 2",
    "ECONNREFUSED": "Error: connect ECONNREFUSED\n    at f (/a.js:1:2) {\n  errno: -111,\n  port: 1\n}\n\nNode.js v20.1.0",
    "SocketException": "Unhandled exception. System.IO.IOException: x\n ---> System.Net.SocketException (111): no\n"
    "   at A.B()\n   --- End of inner exception stack trace ---\n   at A.C()",
}


@pytest.mark.parametrize("prefix", ["", f"{ISO} "])
@pytest.mark.parametrize("cause", TRACES)
def test_a_stack_trace_is_folded_into_its_error(cause, prefix):
    raw = [prefix + line for line in f"INFO up\n{TRACES[cause]}\n".splitlines() * 2]
    error, calm = Patterns(lines(raw)).ranked()
    assert (error.count, error.alarming, calm.count, calm.alarming) == (2, True, 2, False)
    assert cause in error.example
    assert any(cause in line.text and line.alarming for line in lines(raw))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("ERROR call to mailer failed: timeout", "ERROR call to payments failed: timeout"),
        ("ERROR GET http://mailer:80/a failed", "ERROR GET http://payments:80/a failed"),
        ("ERROR upstream returned status 404", "ERROR upstream returned status 401"),
        ('level=error msg="call failed" peer=mailer', 'level=error msg="call failed" peer=payments'),
        ("WARN disk is slow", "ERROR disk is slow"),
        ('"GET /cart HTTP/1.1" 502 1', '"GET /pay HTTP/1.1" 502 1'),
        ("ERROR failed\nKeyError: 1", "ERROR failed\nValueError: 1"),
    ],
)
def test_a_new_error_is_never_merged_into_an_old_pattern(run, old, new):
    rows, _ = run(f"{OLD} {old}\n" * 9 + f"{ISO} {old}\n{ISO} {new}\n", "--since", ISO)
    assert [(row["count"], row["new"]) for row in rows] == [(1, True), (10, False)]


def test_an_old_error_about_another_user_is_not_new(run):
    rows, _ = run(f"{OLD} ERROR no cart for user ann\n{ISO} ERROR no cart for user bo\n", "--since", ISO)
    assert [(row["pattern"], row["new"]) for row in rows] == [("ERROR no cart for user <*>", False)]


def test_it_says_when_since_cannot_be_applied(run):
    assert "--since cannot be applied" in run("up\n", "--since", ISO)[1]
    assert "nothing in it is new" in run(f"{OLD} up\n", "--since", ISO)[1]


def test_a_log_from_windows_is_read_in_its_zone(run):
    rows, _ = run("2030-05-14 12:40:00 ERROR full\r\n", "--zone", "+02:00", encoding="utf-16")
    assert [(row["pattern"], row["first"]) for row in rows] == [("ERROR full", ISO)]


@pytest.mark.parametrize(
    "layout",
    [
        "May 14 {clock} lb haproxy[9]: 10.0.1.2:3317 [14/May/2030:{clock}.655] in web/one 10/0/30/69/109 {status} 2750"
        ' - - ---- 1/1/1/1/0 0/0 "GET /cart?id=1 HTTP/1.1"',
        "https 2030-05-14T{clock}.186641Z app/lb/50dc6c 10.0.0.9:2817 10.0.0.1:80 0.086 0.048 0.037 {status} - 0 57"
        ' "GET https://shop.example:443/cart HTTP/1.1" "curl/7.46.0"',
        "2030-05-14 {clock} 10.0.0.4 GET /cart - 443 - 10.1.1.7 Mozilla/5.0 - {status} 0 0 15",
    ],
    ids=["haproxy", "aws", "iis"],
)
def test_a_failed_request_is_not_merged_into_the_healthy_ones(run, layout):
    text = "\n".join([layout.format(clock="10:00:00", status=200), layout.format(clock="10:40:00", status=503)])
    found, _ = run(text, "--since", ISO)
    assert [(each["pattern"][-3:], each["error"], each["first"]) for each in found] == [
        ("503", True, ISO),
        ("200", False, OLD),
    ]


@pytest.mark.parametrize("gap", ["\t", ","])
def test_an_export_of_the_event_viewer_has_its_time_and_level(run, gap):
    [found], _ = run(gap.join(["Error", "5/14/2030 10:40:00 AM", "Disk", "7", "None", "A block is bad"]))
    assert (found["first"], found["error"]) == (ISO, True)


@pytest.mark.parametrize("since", ["2030-05-14 12:30", "2030-05-14T10:30:00Z", str(EPOCH - 600)])
def test_the_zone_applies_to_a_since_that_states_none(run, since):
    text = "2030-05-14 12:00:00 INFO ready\n2030-05-14 12:40:00 ERROR pool is empty"
    found, _ = run(text, "--since", since, "--zone", "+02:00")
    assert [each["new"] for each in found] == [True, False]


@pytest.mark.parametrize(("option", "advice"), [("--since=15", "such as 15m"), ("--top=-1", "1 or more")])
def test_a_mistyped_option_is_refused(run, capsys, option, advice):
    with pytest.raises(SystemExit):
        run("INFO ready", option)
    assert advice in capsys.readouterr().err


def test_reading_a_log_leaves_no_cycles_since_the_command_collects_none():
    broken = ['{"msg": "cut off', "2030-13-45T10:00:00Z ERROR no such day", "Feb 30 10:00:00 host app[1]: nor this"]
    given = [*broken, *(line for layout in LAYOUTS for _, _, line in generate(layout, 20))]
    Patterns(lines(given, Clock(WHEN)))
    gc.collect()
    with uncollected():
        Patterns(lines(given, Clock(WHEN)))
        assert gc.collect() == 0
