"""The audit log's queries and pruning, on a real file."""

import asyncio
import errno
import itertools
import json
import random

import pytest

from bulkhead.cell.messages.gateway_proxy import ApprovalSubject, ListAudit, StepSubject
from bulkhead.cell.proxy.ledger import audit as audit_module
from bulkhead.cell.proxy.ledger import audit_queries, pruning, views
from bulkhead.cell.proxy.ledger.approvals import Approvals
from bulkhead.cell.proxy.ledger.audit import Audit
from bulkhead.cell.proxy.ledger.schema import MIGRATIONS
from bulkhead.cell.proxy.ledger.steps import Draft
from bulkhead.cell.proxy.ledger.writes import writes
from bulkhead.common.errors import BulkheadError
from bulkhead.common.times import timestamp
from bulkhead.connectors.base.kind import Description
from bulkhead.store.database import Database
from bulkhead.store.export import export
from bulkhead.store.mark import Mark

DAY, KEY = 86_400, "ab" * 32
SUBJECT = ApprovalSubject("bob", "t", "c", "1", "", "shop", "", "", "", "asked", "POST", "/", [], "", 4, None)
STEPS = [Draft(StepSubject("shop", "", "", "", "asked", "POST", "/", [], 4), ["digest"], b"body", Description("asked"))]


class Ledger(Audit):
    now = 1e9

    def add(self, entries):
        with self.commit() as batch:
            batch += entries

    def verdict(self, head=None):
        return asyncio.run(audit_queries.verify(self, head))

    def prune(self, days):
        asyncio.run(pruning.prune(self, self.now, days * DAY))

    def listed(self, **filters):
        return asyncio.run(audit_queries.entries(self, ListAudit("token", **{"limit": 5000} | filters)))


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    ledger = Ledger(Database(str(tmp_path / "ledger.db"), KEY, MIGRATIONS, "ledger"))
    ledger.approvals = Approvals(ledger.db, ledger, 100, lambda: ledger.now)
    monkeypatch.setattr(audit_module, "timestamp", lambda: timestamp(ledger.now))
    return ledger


@pytest.mark.parametrize("ending", ["crash", "flush", "write"])
def test_what_was_noted_ahead_enters_the_chain_once_and_in_order(ledger, tmp_path, monkeypatch, ending):
    async def work():
        ledger.note("call", command="two\nlines")
        await asyncio.gather(ledger.note_ahead("reading", url="/a"), ledger.note_ahead("reading", url="/b"))
        await ledger.note_ahead("reading", url="/c")
        if ending == "flush":
            ledger.flush()
        elif ending == "write":
            ledger.write("pause")

    monkeypatch.setattr(audit_module, "_BATCH_SECONDS", 3600)
    asyncio.run(work())
    for _ in range(2):  # The second start must not add them again.
        after = Ledger(Database(str(tmp_path / "ledger.db"), KEY, MIGRATIONS, "ledger"))
        found = [each.get("url") or each.get("command") for each in after.listed() if each["event"] != "pause"]
        assert found == ["two\nlines", "/a", "/b", "/c"]
        assert after.verdict().ok


def chained_urls(db):
    """This reads the chain as it is. A query through the ledger would flush first."""
    return [url for (url,) in db.execute("SELECT entry ->> 'url' FROM audit ORDER BY seq")]


@pytest.mark.parametrize("between", ["nothing", "a new key", "a backup"])
def test_a_start_chains_what_was_noted_ahead_without_being_asked(ledger, tmp_path, between):
    asyncio.run(ledger.note_ahead("reading", url="/a"))
    path, key = str(tmp_path / "ledger.db"), "cd" * 32 if between == "a new key" else KEY
    if between == "a backup":
        key = export(path, KEY, copy := str(tmp_path / "copy.db"))
        path = copy
    ledger.db.close()
    after = Ledger(Database(path, key, MIGRATIONS, "ledger", previous=KEY))
    assert chained_urls(after.db) == ["/a"]
    assert not after.db.execute("SELECT 1 FROM audit_ahead")


def test_a_mark_that_cannot_be_written_doubles_no_entry(tmp_path, monkeypatch):
    def no_room(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    mark = Mark(str(tmp_path), str(tmp_path), "proxy", had_store=False)
    ledger = Ledger(Database(str(tmp_path / "ledger.db"), KEY, MIGRATIONS, "ledger", mark=mark))
    asyncio.run(ledger.note_ahead("reading", url="/a"))
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(mark, "write", no_room)
        ledger.write("sending", url="/b")
    ledger.write("sending", url="/c")
    assert chained_urls(ledger.db) == ["/a", "/b", "/c"]


def test_a_full_ledger_stops_a_read_and_loses_and_doubles_nothing(ledger):
    async def work():
        await ledger.note_ahead("reading", url="/a")
        ledger.db.execute("PRAGMA max_page_count = 1")  # SQLite raises this to the file's present size.
        with pytest.raises(BulkheadError, match="full"):
            await ledger.note_ahead("reading", url="/b", operation="x" * 10_000)
        with pytest.raises(BulkheadError, match="full"):
            ledger.flush()
        ledger.db.execute("PRAGMA max_page_count = 100000")
        await ledger.note_ahead("reading", url="/c")

    asyncio.run(work())
    assert chained_urls(Ledger(ledger.db).db) == ["/a", "/b", "/c"]


def test_every_filter_finds_what_a_scan_would_and_scans_nothing(ledger):
    pick = random.Random(1).choice
    people, threads, events = ["al", "bo"], ["t1", "t2", None], ["call", "request", "approval"]
    ledger.add(
        (pick(events), {"person": pick(people), "thread": pick(threads), "by": pick([*people, None])})
        for _ in range(200)
    )
    everything, queries, execute = ledger.listed(), set(), ledger.db.execute
    ledger.db.execute = lambda sql, *values: queries.add((sql, len(values))) or execute(sql, *values)
    for person, thread, event, after in itertools.product([*people, "x", None], threads, [*events, None], [None, 50]):
        fitting = [
            each
            for each in everything
            if person in (None, each["person"], each.get("by")) and thread in (None, each.get("thread"))
            if event in (None, each["event"]) and (after or 0) < each["seq"] < 190
        ]
        found = ledger.listed(person=person, thread=thread, event=event, after=after, before=190, limit=7)
        assert found == (fitting[:7] if after else fitting[-7:])
    plans = [row[3] for sql, count in queries for row in execute(f"EXPLAIN QUERY PLAN {sql}", *["1"] * count)]
    assert [each for each in plans if "audit_by_thread" in each]
    assert not [each for each in plans if each.startswith("SCAN audit") or "TEMP B-TREE" in each]


def test_a_search_in_steps_finds_what_a_scan_would_and_lets_other_work_run(ledger, monkeypatch):
    monkeypatch.setattr(audit_queries, "_STEP", 9)
    pick = random.Random(2).choice
    for _ in range(20):
        ledger.now = 1e9 + pick(range(10))  # The clock goes both ways.
        choices = {"person": ["al", None], "thread": ["t", None], "approval": ["a1", "a2", None]}
        choices |= {"connector": ["shop", "logs"], "url": ["/Pods/1", "/100%", None]}
        ledger.add(("request", {name: pick(values) for name, values in choices.items()}) for _ in range(10))
    middle = timestamp(1e9 + 5)
    tests = {
        ("person", "al"): lambda each: each.get("person") == "al",
        ("thread", "t"): lambda each: "thread" in each,
        ("approval", "a1"): lambda each: each.get("approval") == "a1",
        ("connector", "shop"): lambda each: each["connector"] == "shop",
        ("url", "pods/"): lambda each: each.get("url") == "/Pods/1",
        ("since", middle): lambda each: each["time"] >= middle,
        ("until", middle): lambda each: each["time"] < middle,
    }
    everything = ledger.listed()
    for chosen in itertools.chain(*(itertools.combinations(tests, count) for count in (1, 2, 3))):
        fitting = [each for each in everything if all(tests[one](each) for one in chosen)]
        assert ledger.listed(limit=12, **dict(chosen)) == fitting[-12:]
        assert ledger.listed(limit=12, after=0, **dict(chosen)) == fitting[:12]
    assert {each["url"] for each in ledger.listed(url="%")} == {"/100%"}

    async def turns_during_a_search():
        search, turns = asyncio.create_task(audit_queries.entries(ledger, ListAudit("token", 5, url="none"))), 0
        while not search.done():
            ledger.add([("request", {})])
            turns += 1
            await asyncio.sleep(0)
        return turns

    assert asyncio.run(turns_during_a_search()) > 200 // 9


def test_all_writes_are_listed_in_the_ledgers_order_whatever_the_clock_says(ledger):
    def sent(number):
        entry = {
            "thread": "t",
            "call": "c",
            "method": "PUT",
            "url": f"/{number}",
            "decision": "pass",
            "effect": "write",
        }
        return [("sending", entry), ("request", entry | {"state": "done", "outcome": "200"})]

    ledger.add(sent(0))
    ledger.now -= 60
    ledger.approvals.add("thread:t", "digest", "write", SUBJECT, STEPS)
    ledger.now -= 60
    ledger.add(entry for number in range(1, 1200) for entry in sent(number))
    found = writes(ledger.approvals, ledger, "t")
    assert [(each.url, each.state) for each in found] == [
        ("/0", "done"),
        ("/", "pending"),
        *((f"/{number}", "done") for number in range(1, 1200)),
    ]


def test_a_pruned_log_verifies_and_still_shows_tampering(ledger):
    ledger.add([("call", {})] * 10)
    early = ledger.verdict().head
    old = ledger.approvals.add("thread:t", "digest", "write", SUBJECT, STEPS)
    ledger.approvals.void("no")
    ledger.add([("call", {})] * 1200)
    ledger.now += 10 * DAY
    ledger.add([("exit", {})] * 3)
    late = ledger.verdict().head
    ledger.prune(days=11)
    assert ledger.verdict().head == late
    ledger.prune(days=5)
    assert [each["event"] for each in ledger.listed()] == ["exit"] * 3 + ["prune"] * 3
    assert (ledger.verdict(late).ok, ledger.verdict().entries) == (True, 6)
    with pytest.raises(BulkheadError, match="no approval"):
        ledger.approvals.get(old.id)
    with pytest.raises(BulkheadError, match="have been pruned"):
        ledger.verdict(early)
    ledger.db.execute("DELETE FROM audit WHERE seq = 1213")
    assert ledger.verdict().problem.startswith("Entry 1213 was removed")


def test_a_wrong_clock_neither_stops_pruning_nor_takes_young_entries(ledger):
    for name, days in [("old", -9), ("ahead", 365), ("old", -8), ("young", -1), ("behind", -9999), ("young", 0)]:
        ledger.now = 1e9 + days * DAY
        ledger.add([(name, {})])
    ledger.prune(days=5)
    assert [each["event"] for each in ledger.listed()] == ["young", "behind", "young", "prune"]


def test_an_open_approval_of_the_last_release_keeps_its_body_until_it_ends(tmp_path):
    path, details = (
        str(tmp_path / "ledger.db"),
        json.dumps({name: getattr(SUBJECT, name) for name in SUBJECT.__struct_fields__[:16]}),
    )
    old = Database(path, KEY, MIGRATIONS[:1], "ledger")
    old.execute(
        "INSERT INTO approvals VALUES ('a', 'write', 'pending', 's', 'd', 1, 4e9, ?, x'6869', '{}', NULL, NULL, NULL)",
        details,
    )
    old.close()
    db = Database(path, KEY, MIGRATIONS, "ledger")
    approvals = Approvals(db, Audit(db), 100)
    assert views.with_bodies(approvals, "a").body_base64 == "aGk="
    approvals.void("no")
    assert (views.with_bodies(approvals, "a").body_base64, db.execute("SELECT * FROM bodies")) == (None, [])
