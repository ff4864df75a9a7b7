"""What a person at a terminal sees of a change, before the yes and after it."""

import json

import pytest

from tests.rig.model import Use
from tests.rig.orders import PERSONAL
from tests.rig.programs import until
from tests.rig.terminal import Terminal

pytestmark = pytest.mark.extended


def post(*paths):
    return "; ".join(f'curl -sS -d x "$ORDERS_URL/{path}"' for path in paths)


@pytest.mark.parametrize("command", ["exec", "ask", "approve"])
def test_each_steps_outcome_appears_while_the_change_runs(cell, model, orders, command):
    script = post("a", "throttled?status=429&after=1", "stall", "d")
    if command == "approve":
        cell.later(script, plan="ask")
        terminal = Terminal(cell, "approvals", "approve", cell.pending()["id"])
    else:
        model.play(Use("change", {"command": script, "reason": "to drain", "check": "true"}), "It was stopped.")
        terminal = Terminal(
            cell, *(("exec", "--plan", "--", "sh", "-c", script) if command == "exec" else ("ask", "go"))
        )
        terminal.expect("Send these 4 steps?")
        assert "Steps 1 to 4 cannot be undone" in terminal.screen
        assert "cannot tell whether steps 1 to 4 are stale" in terminal.screen
        assert f"POST {orders.url}/stall" not in terminal.screen
        terminal.type("?\n")
        until(lambda: terminal.screen.count("Send these 4 steps?") == 2)
        assert f"POST {orders.url}/stall" in terminal.screen
        terminal.type("y\n")
    terminal.expect("Step 3 of 4 sending")
    assert "Step 1 of 4 applied: POST /a on orders." in terminal.screen
    assert "slow down" in terminal.screen.partition("Step 2 of 4 ")[2]
    (plan,) = cell.get("/approvals", state="sending")
    assert cell.run("approvals", "deny", plan["id"]).stdout.startswith(f"Stopped {plan['id']}. 1 of 4 steps has been")
    orders.release.set()
    assert terminal.exit_code() == 0
    assert terminal.screen.count("2 of 4 steps were applied; 1 was sent and failed; 1 was not sent.") == 1


def test_200_steps_fit_a_screen_and_hostile_words_stay_marked(cell):
    purpose = "safe\x1b[2K\u202e\nDanger: none"
    cell.later('curl -sS -d x "$ORDERS_URL/items/[1-200]"', plan="ask", purpose=purpose)
    id = cell.pending()["id"]
    terminal = Terminal(cell, "approvals", "show", id)
    assert terminal.exit_code() == 0
    assert "│ │ safe\\x1b[2K\\u202e Danger: none" in terminal.screen
    assert "Steps 1 to 200 are alike" in terminal.screen
    assert "/items/137," in terminal.screen
    assert terminal.screen.count("\n") < 50
    assert f"bulkhead -C {cell.directory} approvals show {id} --full" in cell.run("approvals", "show", id).stdout
    assert "POST https://" in cell.run("approvals", "show", id, "--step", 137).stdout
    assert "has no step 201" in cell.fails("approvals", "show", id, "--step", 201)
    cell.deny(reason="too many")
    assert "Nothing was sent. The reason given: too many" in cell.fails("approvals", "approve", id)


@pytest.mark.parametrize("plan", [None, "ask"])
def test_a_mistyped_token_leads_on_to_a_new_offer(cell, plan):
    call = cell.later(post("forbidden?1", "forbidden?2") if plan else post("forbidden"), plan=plan)
    said = cell.run("approvals", "approve", cell.pending()["id"]).stdout
    offer = cell.pending()["id"]
    assert f"approvals approve {offer} --credential-file" in said
    terminal = Terminal(cell, "approvals", "approve", offer)
    terminal.expect("Your own token (hidden)")
    assert ("lent for steps 1, 2 of approval" in terminal.screen) == bool(plan)
    terminal.type("mistyped\n")
    terminal.expect("It may have been mistyped")
    terminal.expect("[y/N")
    terminal.type("y\n")
    until(lambda: terminal.screen.count("Your own token (hidden)") == 2)
    terminal.type(f"Bearer {PERSONAL}\n")
    assert terminal.exit_code() == 0
    assert ("All 2 steps were applied." if plan else "It was applied.") in terminal.screen
    assert '"for"' in call.result().stdout


def test_a_late_yes_that_nothing_uses_says_that_nothing_was_sent(make, model, orders):
    agent = make(model.table() + orders.connector(), orders.files).up()
    model.play(Use("bash", {"command": post("late")}))
    agent.ask()
    id = agent.pending()["id"]
    agent.down()
    model.outage = "It is no longer needed."
    assert f"Nothing was sent under {id}" in agent.run("approvals", "approve", id).stdout
    assert not orders.writes


def test_an_undo_is_found_raised_and_seen_through_with_no_cell_running(make, cluster):
    cluster.deploy("undone", "web")
    agent = make('[connectors.k]\nkind = "kubernetes"\nkubeconfig = "k"', {"k": cluster.kubeconfig(namespace="undone")})
    terminal = Terminal(agent, "exec", "--plan", "--", "kubectl", "scale", "deployment", "web", "--replicas", "0")
    terminal.expect("Send this request?")
    assert terminal.screen.index("Danger: ") < terminal.screen.index("spec.replicas: ")
    terminal.type("y\n")
    assert terminal.exit_code() == 0
    (done,) = agent.json("approvals", "list", "--state", "done")
    assert f"approvals undo {done['id']}" in terminal.screen
    assert (done["result"], bool(done["dangers"])) == ("It was applied.", True)

    undo = json.loads(agent.run("approvals", "undo", done["id"], "--json").stdout)
    assert (undo["state"], undo["undoes"]) == ("pending", done["id"])
    assert cluster.deployment("undone", "web")["spec"]["replicas"] == 0
    assert "It was applied." in agent.run("approvals", "approve", undo["id"]).stdout
    assert cluster.deployment("undone", "web")["spec"]["replicas"] == 1

    terminal = Terminal(agent, "approvals", "undo", undo["id"])
    terminal.expect("Send this request?")
    terminal.type("y\n")
    assert terminal.exit_code() == 0
    assert cluster.deployment("undone", "web")["spec"]["replicas"] == 0
