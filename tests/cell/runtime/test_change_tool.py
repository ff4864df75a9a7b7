"""The model's `change`, and what a thread says of its approvals afterwards."""

import json

import pytest

from tests.rig.model import bash, change
from tests.rig.orders import PERSONAL
from tests.rig.programs import until


def post(*paths):
    return "; ".join(f"curl -fsS -X POST $ORDERS_URL/{path}" for path in paths)


def written(orders):
    return [each.path for each in orders.writes]


def approval_events(log):
    return [event for event in log if event["type"] == "approval"]


def every_view(cell, thread):
    """The thread's approval events by each route that gives them."""
    lines = cell.api.get(f"/threads/{thread}/events").text.splitlines()
    streamed = [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: ")]
    logs = cell.get(f"/threads/{thread}")["log"], cell.get(f"/threads/{thread}/log")["log"], streamed
    return [approval_events(log) for log in logs]


def test_a_whole_fix_takes_one_approval_and_is_then_checked_read_only(cell, model, orders):
    check = f"{post('from-the-check')}; curl -fsS $ORDERS_URL/health"
    model.play(change(f"({post('a', 'b')}) >/dev/null", reason="The pool is stuck.", check=check), "Fixed.")
    thread, plan = cell.ask(), cell.pending()
    assert (plan["kind"], plan["purpose"], len(plan["steps"]), orders.received) == ("plan", "The pool is stuck.", 2, [])
    cell.approve(plan)
    ended = cell.ended(thread)
    assert [each.path for each in orders.received] == ["/a", "/b", "/health"]
    assert model.results[0].splitlines()[:5] == [
        "[no output]",
        f"[Approval {plan['id']} (plan): done. Approved by owner. All 2 steps were applied.]",
        "[Step 1, applied: POST /a on orders]",
        "[Step 2, applied: POST /b on orders]",
        "[The check passed. Its output follows.]",
    ]
    assert "in one call of `change`" in model.received[0].json["messages"][0]["content"]
    events = approval_events(ended["log"])
    assert [(each["state"], each["latest"]) for each in events] == [
        ("pending", False),
        ("approved", False),
        ("done", True),
    ]
    assert {each["now"]["state"] for each in events} == {"done"}
    (write,) = ended["writes"]
    assert write["asked"] < write["time"] == write["sent"] == write["steps"][0]["sent"]


def test_a_rehearsal_can_read_scratch_and_leaves_nothing_there(cell, model, orders):
    fix = "echo ran >> runs; curl -fsS -X POST $ORDERS_URL/$(cat target)"
    steps = bash("echo a > target"), change(fix), bash("ls; cat runs"), change(f"{fix}b"), bash("cat runs")
    model.play(*steps, "Done.")
    thread = cell.ask()
    assert cell.deny(reason="not yet")["steps"][0]["summary"] == "POST /a on orders"
    cell.approve()
    cell.ended(thread)
    _, denied, after_a_no, made, after_a_yes = model.results
    assert "denied. Denied by owner. Nothing was sent. The reason: not yet." in denied
    assert after_a_no.startswith("target\ncat: runs: No such file")
    assert (after_a_yes, written(orders)) == ("ran", ["/ab"])
    assert "No check was given" in made


def test_the_model_is_told_each_step_of_a_change_that_stops_half_way_or_has_no_write(cell, model, orders):
    model.play(change("echo idle", check="true"), change(f"set -e; {post('a', 'broken', 'c')}", check="false"), "Oh.")
    thread = cell.ask()
    cell.approve()
    (write,) = cell.ended(thread)["writes"]
    idle, half = model.results
    assert "found no write" in idle
    assert "the check was not run" in idle
    for words in ("Step 1, applied", "Step 2, may or may not", "Step 3, not sent", "check FAILED", "No undo was"):
        assert words in half
    assert (write["changed"], write["what_was_sent"].partition(";")[0]) == (True, "1 of 3 steps was applied")


def test_a_plan_sent_with_a_persons_credential_is_one_write(cell, model, orders):
    model.play(change(post("a", "forbidden")), "Done.")
    thread = cell.ask()
    plan = cell.approve()
    cell.approve(credential={"secret": PERSONAL})
    (write,) = cell.ended(thread)["writes"]
    assert (write["id"], [step["sent_as"] for step in write["steps"]]) == (plan["id"], ["agent", "owner"])


@pytest.mark.parametrize("how", ["denied", "cancelled"])
def test_every_view_has_the_state_that_came_after_a_clients_time_out(cell, model, orders, how):
    command = orders.abandoned("curl -sS -X POST $ORDERS_URL/a", lambda: cell.get("/approvals"))
    model.play(bash(command), "Gave up.")
    thread = cell.answered()["id"]
    assert cell.pending()["kind"] == "write"
    cell.deny(reason="too late") if how == "denied" else cell.post(f"/threads/{thread}/cancel")
    for first, last in every_view(cell, thread):
        assert (first["state"], first["latest"], first["now"]["state"]) == ("pending", False, how)
        assert (last["state"], last["was"], last["held"], last["now"]["changed"]) == (how, "pending", False, False)
    page = cell.get(f"/threads/{thread}/log", after=first["seq"] - 1, limit=1)["log"]
    assert page == [first], "a page knows that a later event exists"
    assert [each["state"] for each in cell.get(f"/threads/{thread}")["log"][-1]["writes"]] == [how]
    shown = " ".join(cell.run("threads", "show", thread).stdout.split())
    assert (shown.count(f"{last['approval']}: {how}."), "Nothing was sent." in shown) == (1, True)
    assert "stays open" not in shown


def test_cancelling_a_thread_shows_its_waiting_change_as_cancelled(cell, model, orders):
    model.play(change(post("a")))
    thread = cell.ask()
    cell.pending()
    until(lambda: approval_events(cell.get(f"/threads/{thread}")["log"]))
    cell.post(f"/threads/{thread}/cancel")
    for events in every_view(cell, thread):
        assert [(each["state"], each["held"]) for each in events] == [("cancelled", False)]


def test_a_yes_that_another_admin_takes_back_names_them_both(cell, model, orders):
    other = cell.client(cell.post("/users", name="second-admin", role="admin")["token"])
    command = orders.abandoned("curl -sS -X POST $ORDERS_URL/a", lambda: cell.get("/approvals"))
    model.play(bash(command), "Gave up.", "Not needed.")
    thread = cell.answered()["id"]
    approval = cell.approve()
    assert cell.ended(thread)["answer"] == "Not needed."
    assert other.post(f"/approvals/{approval['id']}/deny", json={"reason": "wrong pool"}).is_success
    (write,) = cell.get(f"/threads/{thread}")["writes"]
    assert (write["state"], write["ended_by"], write["what_was_sent"]) == (
        "cancelled",
        "second-admin",
        "Nothing was sent.",
    )
    assert write["who_decided"] == "Approved by owner. The yes was taken back by second-admin."


def test_after_a_restart_a_late_yes_says_what_to_run_again_and_a_crash_shows_as_unknown(make, model, orders):
    agent = make(model.table() + orders.connector(), orders.files).up()
    fix = post("a", "stall", "c")
    model.play(change(fix), change(fix))
    thread, plan = agent.ask(), agent.pending()
    until(lambda: approval_events(agent.get(f"/threads/{thread}")["log"]))
    agent.kill("runtime")
    assert [(each["state"], each["held"]) for each in every_view(agent, thread)[2]] == [("pending", False)]
    agent.approve(plan)
    until(lambda: written(orders) == ["/a", "/stall"])
    woken = model.received[-1].json["messages"][-1]["content"]
    assert ("call `change` again" in woken, fix in woken) == (True, True)
    agent.kill("proxy")
    for events in every_view(agent, thread):
        assert (events[-1]["approval"], events[-1]["state"]) == (plan["id"], "unknown")
        assert events[-1]["now"]["what_was_sent"].startswith("1 of 3 steps was applied; 1 may or may not have been")
