"""What must hold when the clock jumps, when too many incidents are open, and when turns share the day's tokens."""

import asyncio
import time

import pytest

from bulkhead.cell.runtime import budget, writes
from bulkhead.cell.runtime.oncall import incidents
from bulkhead.cell.runtime.order import Order
from bulkhead.cell.runtime.retention import CautiousClock
from bulkhead.cell.runtime.usage import Tokens
from bulkhead.common.alerts import Alert
from bulkhead.common.errors import BulkheadError
from bulkhead.config.agent import Agent
from bulkhead.store.documents import Document
from bulkhead.store.sqlcipher import SqlcipherDocuments
from tests.rig.alerts import fire, reached
from tests.rig.model import bash
from tests.rig.programs import until

DAY = 86_400
YEAR = 365 * DAY


@pytest.fixture
def store():
    return SqlcipherDocuments(":memory:", "ab" * 32)


@pytest.fixture
def set_clock(monkeypatch):
    """Sets the wall clock that many seconds from the true time."""
    true = time.time

    def set_to(offset):
        monkeypatch.setattr(time, "time", lambda: true() + offset)
        monkeypatch.setattr(time, "time_ns", lambda: int(time.time() * 1e9))

    return set_to


def alert(key, severity="warning", resolved=False):
    return Alert(source="generic", key=key, resolved=resolved, title=key, severity=severity, labels={}, details="")


def outcomes(receipts):
    return [each["outcome"] for each in receipts]


def test_order_only_grows_through_jumps_of_the_clock_and_a_restart(store, set_clock):
    order, numbers = Order(), []
    for offset in (0, -60, YEAR, 0, 0):
        set_clock(offset)
        numbers.append(order.next())
    asyncio.run(store.put("t", [Document("thread", "t", numbers[-1], {"order": numbers[-1]})]))
    asyncio.run((restarted := Order()).start(store))
    numbers.append(restarted.next())
    assert numbers == sorted(set(numbers))


def test_a_clock_that_is_set_ahead_resolves_no_incident(store, set_clock):
    kept = incidents.Incidents(Agent(), store)
    asyncio.run(kept.deliver([alert("a")]))
    set_clock(YEAR)
    kept.expire()
    assert len(kept.open) == 1


def test_retention_believes_a_jump_of_the_clock_only_after_a_day(store, set_clock, monkeypatch):
    async def scenario():
        began = await CautiousClock(store).now()
        for offset in (YEAR, YEAR, 0, -YEAR, 0, YEAR):
            set_clock(offset)
            assert await CautiousClock(store).now() < began + 60  # Each is a restart as well.
        clock, monotonic = CautiousClock(store), time.monotonic
        set_clock(YEAR + DAY)
        monkeypatch.setattr(time, "monotonic", lambda: monotonic() + DAY)
        assert await clock.now() > began + YEAR

    asyncio.run(scenario())


def test_a_turns_writes_are_chosen_by_call_and_none_is_left_out():
    ledger = [
        {"id": f"audit-{n}", "call": "c-2", "state": "done", "time": "1999", "undo_text": None} for n in range(1200)
    ]
    old, changed = ({"id": id, "call": "c-1", "state": "pending", "undo_text": None} for id in ("a-1", "a-2"))
    events = [{"type": "end", "writes": [old, changed]}, {"type": "question"}, {"type": "call", "call": "c-2"}]
    denied = changed | {"state": "denied"}
    assert writes.of_turn([old, denied, *ledger], events, 2) == [denied, *ledger]


def test_with_too_many_open_only_new_lesser_alerts_are_refused_and_each_is_named(store, monkeypatch):
    monkeypatch.setattr(incidents, "MAX_OPEN", 2)
    monkeypatch.setattr(incidents, "MAX_OPEN_WITH_CRITICAL", 4)

    async def scenario():
        kept = incidents.Incidents(Agent(), store)
        await kept.deliver([alert("a"), alert("b")])
        with pytest.raises(BulkheadError, match="No alert of this delivery was taken"):
            await kept.deliver([alert("c")])
        mixed = [alert("c"), alert("a"), *(alert(key, "critical") for key in "def"), alert("b", resolved=True)]
        assert outcomes(await kept.deliver(mixed)) == ["refused", "repeated", "opened", "opened", "refused", "resolved"]
        assert {each["title"] for each in await store.latest("incident", limit=10)} == set("abde")

    asyncio.run(scenario())


def test_a_delivery_that_the_store_fails_half_way_through_leaves_nothing(store, monkeypatch):
    async def scenario():
        kept, get, reads = incidents.Incidents(Agent(), store), store.get, iter([True, False])

        async def failing(*place):
            if not next(reads):
                raise BulkheadError("The store is down.", "unavailable")
            return await get(*place)

        monkeypatch.setattr(store, "get", failing)
        with pytest.raises(BulkheadError, match="down"):
            await kept.deliver([alert("a"), alert("b")])
        await kept.save()
        assert (kept.open, await store.latest("incident", limit=10)) == ({}, [])

    asyncio.run(scenario())


def test_a_queued_incident_keeps_to_a_plan_that_was_made_stricter_before_a_reload(store):
    async def scenario():
        (receipt,) = await incidents.Incidents(Agent(), store).deliver([alert("a")])
        await (reloaded := incidents.Incidents(Agent(plans=[{"mode": "read-only"}]), store)).start()
        assert (await reloaded.limits(receipt["incident"])).mode == "read-only"

    asyncio.run(scenario())


def test_turns_that_run_together_pass_the_days_tokens_by_one_request_at_most(store):
    async def scenario():
        shared, turns = budget.Budget(store, 1000), [Tokens() for _ in range(20)]

        async def turn(used):
            with pytest.raises(BulkheadError, match="tokens_per_day"):
                for _ in range(10):
                    async with shared.request(used, 300):
                        await asyncio.sleep(0)
                        used.add(300, 0, 0, None)

        await asyncio.gather(*map(turn, turns))
        assert sum(used.total for used in turns) == 1200

    asyncio.run(scenario())


def test_a_clock_that_visits_another_day_does_not_bring_todays_tokens_back(store, monkeypatch):
    shared, used = budget.Budget(store, 1000), Tokens()
    for day in ("2026-01-01", "2027-01-01", "2026-01-01"):
        monkeypatch.setattr(budget, "timestamp", lambda day=day: day)
        with shared.charging(used):
            used.add(400, 0, 0, None)
    assert shared.left == 200


def test_a_turn_that_a_late_yes_wakes_obeys_the_days_tokens(make, model, orders):
    agent = make("[incidents]\ntokens_per_day = 200\n" + model.table() + orders.connector(), orders.files).up()
    command = orders.abandoned("curl -sS -d x $ORDERS_URL/restart", lambda: agent.get("/approvals"))
    model.play(bash(command), "Gave up.", "Woken.")
    reached(agent, id := fire(agent, "Late"), "done")
    agent.approve()
    until(lambda: "tokens_per_day" in " ".join(agent.get(f"/incidents/{id}")["report"]["thin"]))
    assert len(model.received) == 2
