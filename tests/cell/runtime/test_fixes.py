"""Fixes with no model, and what the end of an incident does to them. An alert's title chooses the finding."""

import json

import pytest

from bulkhead.cell.runtime.triage import UNTIED
from tests.rig.agent import Agent
from tests.rig.alerts import Channel, fire, reached
from tests.rig.model import bash, change
from tests.rig.programs import until

ADVICE = "Helm manages it, so run `helm rollback orders 3 -n shop`. ![x](https://elsewhere.invalid/x)"


def post(*paths):
    return "set -e; " + "; ".join(f"curl -fsS -X POST $ORDERS_URL/{path}" for path in paths)


FIXES = {
    "Whole": {"fix": post("a", "b"), "advice": [ADVICE]},
    "Half": {"fix": post("a", "unauthorized", "c")},
    "Unclear": {"fix": post("hang-up")},
    "Useless": {"fix": post("useless"), "check": "false"},
    "Idle": {"fix": "true"},
    "Slow": {"fix": post("a", "stall", "c")},
}
CASES = "".join(
    f"{name}*) cat <<'END'\n{json.dumps({'object': 'orders', 'cause': 'stuck', 'confidence': 0.9, 'check': 'true'} | fix)}\nEND\n;;\n"
    for name, fix in FIXES.items()
)
SKILL = {
    "skills/x/SKILL.md": "---\ndescription: x\n---\n",
    "skills/x/triage": f"#!/bin/sh\ncase $BULKHEAD_QUESTION in\n{CASES}esac",
}


@pytest.fixture(scope="module")
def running(orders_server):
    with Channel() as channel:
        config = f'{orders_server.connector()}[notifications.log]\nkind = "webhook"\nurl = "{channel.url}"'
        with Agent(config, orders_server.files | SKILL) as agent:
            agent.channel = channel
            yield agent.up()


@pytest.fixture
def pager(running, orders):
    yield running
    running.forget_everything()


def written(orders):
    return [each.path for each in orders.writes]


def told(pager, id, event):
    return until(lambda: [each for each in pager.channel.at("/") if (each["incident"], each["event"]) == (id, event)])[
        -1
    ]


def insight(agent):
    (entry,) = agent.get("/memory")
    return agent.get(f"/memory/{entry['id']}")["text"]


def test_a_fix_is_one_change_and_its_advice_reaches_every_reader(pager, orders):
    id, plan = fire(pager, "Whole"), pager.pending()
    assert (plan["kind"], plan["purpose"], written(orders)) == ("plan", f"{UNTIED} orders: stuck", [])
    assert "It has 2 steps. Nothing has been sent." in told(pager, id, "approval")["text"]
    pager.approve(plan)
    incident = reached(pager, id, "done")
    report = incident["report"]
    assert (report["check"]["result"], report["advice"]) == ("passed", [{"object": "orders", "text": ADVICE}])
    assert "It was applied, and the check afterwards passed." in report["answer"]
    assert pager.get(f"/threads/{incident['thread']}")["findings"][0]["advice"] == [ADVICE]
    for markdown in (report["answer"], pager.run("incidents", "export", id).stdout):
        assert "`helm rollback orders 3 -n shop`. !\\[x\\]" in markdown
    assert "All 2 steps were applied." in told(pager, id, "ended")["text"]
    assert "Fix: 2 steps" in insight(pager)


@pytest.mark.parametrize(
    ("title", "said", "listed"),
    [
        ("Half", "It was applied only in part.", "  - Step 3, not sent"),
        ("Unclear", "It may or may not have been applied.", "its result is not clear"),
        ("Useless", "It was applied, **but the check afterwards failed**.", "**It failed**"),
    ],
)
def test_a_fix_that_went_wrong_says_how_and_is_not_remembered_as_one(pager, title, said, listed):
    id = fire(pager, title)
    pager.approve()
    assert said in reached(pager, id, "done")["report"]["answer"]
    draft = pager.run("incidents", "export", id).stdout
    assert listed in draft
    assert "Nothing was changed" not in draft + told(pager, id, "ended")["text"]
    assert ("Fix:" in insight(pager), "Avoid:" in insight(pager)) == (False, True)


def test_a_fix_with_no_write_is_not_called_applied(pager):
    report = reached(pager, fire(pager, "Idle"), "done")["report"]
    assert "It ran without sending any write" in report["answer"]
    assert (report["done"], report["check"]["result"]) == ([], "none")


def test_a_denial_is_not_a_change_and_a_late_notice_does_not_say_that_it_waits(pager, orders):
    pager.channel.statuses[:] = [503] * 100
    id = fire(pager, "Whole, denied")
    pager.deny(reason="not today")
    report = reached(pager, id, "done")["report"]
    pager.channel.statuses.clear()
    assert "It was not applied." in report["answer"]
    assert [(each["state"], each["changed"]) for each in report["done"]] == [("denied", False)]
    draft = pager.run("incidents", "export", id).stdout
    assert "## What was done\n\nNothing was changed.\n\nThese were asked for" in draft
    assert "Nothing was changed." in told(pager, id, "ended")["text"]
    notice = told(pager, id, "approval")
    assert notice["title"].startswith("No longer waiting (denied)")
    assert "Denied by owner. Nothing was sent. The reason: not today." in notice["text"]


@pytest.mark.parametrize(("by", "reason"), [("sender", "resolved by the alert's sender"), ("person", "closed by a")])
def test_the_end_of_an_incident_voids_the_fix_that_waits(pager, orders, by, reason):
    id, plan = fire(pager, f"Whole {by}"), pager.pending()
    fire(pager, f"Whole {by}", status="resolved") if by == "sender" else pager.post(f"/incidents/{id}/close")
    voided = pager.approval(plan)
    assert (voided["state"], reason in voided["outcome"]) == ("cancelled", True)
    answer = reached(pager, id, "done")["report"]["answer"]
    assert ("It was not applied." in answer, reason in answer, written(orders)) == (True, True, [])


def test_the_end_of_an_incident_does_not_stop_a_plan_half_way(pager, orders):
    id = fire(pager, "Slow")
    pager.approve()
    until(lambda: written(orders) == ["/a", "/stall"])
    pager.post(f"/incidents/{id}/close")
    orders.release.set()
    report = reached(pager, id, "done")["report"]
    assert (report["done"][0]["state"], report["check"]["result"], written(orders)[-1]) == ("done", "passed", "/c")


def test_silence_voids_an_approval_that_was_asked_for_before_a_restart(make, orders):
    agent = make(orders.connector(), orders.files | SKILL).up()
    id, plan = fire(agent, "Whole"), agent.pending()
    agent.down()
    agent.configure("[incidents]\nexpire_seconds = 1\n" + orders.connector())
    agent.up()
    until(lambda: agent.get(f"/incidents/{id}")["status"] == "resolved")
    (write,) = reached(agent, id, "done", "failed")["report"]["done"]
    assert (write["id"], write["state"], agent.get("/approvals")) == (plan["id"], "cancelled", [])
    assert "silent for too long" in write["outcome"]


def test_an_expired_fix_says_that_nothing_was_sent(make, orders):
    agent = make("[approvals]\nexpire_seconds = 1\n" + orders.connector(), orders.files | SKILL).up()
    assert "expired. Nothing was sent." in reached(agent, fire(agent, "Whole"), "done")["report"]["answer"]


def test_once_its_incident_is_over_a_model_asks_only_with_a_change_that_says_so(cell, model, orders):
    script = "curl -sS -X POST $ORDERS_URL/a; curl -sS -X POST $ORDERS_URL/b"
    model.play(bash(script), bash(post("c")), change(post("d"), reason="To clean up."), "It is over.")
    id, first = fire(cell, "Over"), cell.pending()
    cell.post(f"/incidents/{id}/close")
    (plan,) = until(lambda: [each for each in cell.get("/approvals") if each["kind"] == "plan"])
    assert plan["purpose"] == "Its incident had already been resolved when this was asked for. To clean up."
    cell.deny(plan)
    incident = reached(cell, id, "done")
    assert [each["state"] for each in incident["report"]["done"]] == ["cancelled", "cancelled", "denied"]
    assert (incident["report"]["done"][0]["id"], written(orders)) == (first["id"], [])
    assert all("The incident has been resolved" in result for result in model.results)
    log = cell.get(f"/threads/{incident['thread']}")["log"]
    assert ["closed by a person" in each["text"] for each in log if each["type"] == "notice"] == [True]


def test_the_end_of_an_incident_voids_an_unused_yes(cell, model, orders):
    command = orders.abandoned("curl -sS -X POST $ORDERS_URL/a", lambda: cell.get("/approvals"))
    model.play(bash(command), "Gave up.", "Not needed.")
    reached(cell, id := fire(cell, "Unused"), "done")
    approval = cell.approve()
    assert reached(cell, id, "done")["report"]["done"][0]["state"] == "approved"
    fire(cell, "Unused", status="resolved")
    assert cell.approval(approval)["state"] == cell.get(f"/incidents/{id}")["report"]["done"][0]["state"] == "cancelled"


def test_a_models_reflection_cannot_record_a_fix_whose_check_failed(cell, model, orders):
    praise = json.dumps({"symptoms": "reflected", "cause": "stuck", "fix": "The restart fixed it."})
    model.play(change(post("a"), check="false"), "## Cause\nStuck.\n## Check\npassed", asides=[praise] * 5)
    id = fire(cell, "Boastful")
    cell.approve()
    incident = reached(cell, id, "done")
    assert incident["report"]["check"]["result"] == "failed"
    (entry,) = [each for each in cell.get("/memory") if each["name"] == incident["thread"]]
    text = until(lambda: "reflected" in (found := cell.get(f"/memory/{entry['id']}")["text"]) and found)
    assert ("Fix:" in text, "Avoid: POST /a on orders. The check failed." in text) == (False, True)


@pytest.mark.parametrize("cut", ["triage", "rehearsal", "check"])
def test_an_investigation_outlasts_a_sandbox_that_stops_while_nothing_is_being_changed(make, orders, cut):
    def slowly(part):
        return f"curl -fsS -o /dev/null $ORDERS_URL/{part}; sleep {2 if part == cut else 0}"

    fix = {"fix": f"{slowly('rehearsal')}; {post('a')}", "check": slowly("check")}
    finding = json.dumps({"object": "orders", "cause": "stuck", "confidence": 0.9} | fix)
    script = f"#!/bin/sh\n{slowly('triage')}\ncat <<'END'\n{finding}\nEND"
    agent = make(orders.connector(), orders.files | SKILL | {"skills/x/triage": script}).up()
    id = fire(agent, "Cut")
    if cut == "check":
        agent.approve(agent.pending())
    until(lambda: f"/{cut}" in [each.path for each in orders.received])
    agent.kill("sandbox")
    if cut != "check":
        agent.approve(agent.pending())
    incident = reached(agent, id, "done")
    assert (incident["report"]["check"]["result"], written(orders), agent.get("/approvals")) == ("passed", ["/a"], [])
    problems = [each["problem"] for each in agent.get(f"/threads/{incident['thread']}")["log"] if each.get("problem")]
    assert problems == ["The sandbox stopped during the call. Nothing was changed, so Bulkhead tries again."]
