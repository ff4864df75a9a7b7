import re
import tomllib

import pytest

from bulkhead.demo import agent as demo_agent
from bulkhead.demo.shop_process import FAULTS, ShopProcess
from tests.rig.model import KEY, bash
from tests.rig.programs import environment, processes, until
from tests.rig.terminal import Terminal


def left_behind(agent):
    """The demo's files and processes, if its TMPDIR was the agent's root."""
    running = [line for pid, _, line in processes() if str(agent.root) in line + environment(pid)]
    return [*agent.root.iterdir(), *running]


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_gets_one_investigation_one_change_and_one_yes(make, fault):
    program = f"from bulkhead.cli import demo; raise SystemExit(demo.run(True, None, {fault!r}))"
    done = make().run_code(program)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "3 alerts into 1 investigation." in done.stdout
    assert re.findall(r"● shop setting (\w+)", done.stdout) == [fault]
    assert re.findall(r"Send .*\?", done.stderr) == ["Send these 2 steps?"]
    assert done.stderr.count(f'data.{fault}: "{FAULTS[fault]}" → ') == 2
    assert "and it passed." in done.stdout
    assert "Alerts resolved: 3 of 3." in done.stdout
    assert done.stdout.count(f'→ "{FAULTS[fault]}"') == 2, "the undo has the reverse diffs"


def test_the_demo_needs_nothing_and_leaves_nothing(make, ordinary):
    agent = make(ordinary=ordinary, cold=True)
    agent.env["TMPDIR"] = str(agent.root)
    shown = agent.run("demo", "--yes").stdout
    assert shown.count("✓ cannot") == 4
    assert not left_behind(agent)


@pytest.mark.parametrize(("keys", "status"), [("y\n", 0), ("\x03", 130)], ids=["yes", "ctrl-c"])
def test_on_a_terminal_it_fits_80_columns_and_waits_for_an_answer(make, keys, status):
    agent = make(env={"COLUMNS": "80"})
    agent.env["TMPDIR"] = str(agent.root)
    terminal = Terminal(agent, "demo")
    terminal.expect("Send these 2 steps?")
    terminal.type(keys)
    assert terminal.exit_code() == status, terminal.screen
    assert max(map(len, terminal.screen.splitlines())) <= 80
    assert "Traceback" not in terminal.screen
    assert not left_behind(agent)


@pytest.mark.parametrize("answer", ["n\n", ""])
def test_without_a_yes_nothing_is_sent_and_the_demo_fails(make, answer):
    done = make().run("demo", input=answer, check=False)
    assert done.returncode == 1
    assert "Nothing was sent." in done.stdout
    assert "The shop is still broken" in done.stdout
    assert "With --yes" in done.stdout
    assert "undone" not in done.stdout


def test_the_undo_that_the_demo_offers_really_breaks_the_shop_again(make):
    with ShopProcess() as shop:
        agent = make()
        demo_agent.write(agent.directory, shop, "")
        agent.port = int(tomllib.loads((agent.directory / "agent.toml").read_text())["listen"].partition(":")[2])
        agent.up()
        shop.break_with("tax_table")
        thread = agent.ask("Why are the shop's checkouts failing?")
        fix = agent.approve()
        assert "the check afterwards passed" in agent.ended(thread)["answer"]
        undo = agent.approve(agent.post(f"/approvals/{fix['id']}/undo"))
        until(lambda: agent.approval(undo)["state"] == "done")
        until(lambda: shop.failure_rate() == 1)


def test_the_demo_uses_a_model_only_when_told_to_and_does_not_take_its_word(make, model):
    agent = make(env={"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": f"{model.url}/v1"})
    # The model gets one more turn to speak if an alert joins while it is answering.
    model.play(bash("curl -sS $SHOP_URL/healthz"), *["All fixed, trust me."] * 3)
    assert "No model is used" in " ".join(agent.run("demo", "--yes").stdout.split())
    assert not model.received
    done = agent.run("demo", "--yes", "--model", "openai:scripted", check=False)
    assert done.returncode == 1
    assert "All fixed, trust me." in done.stdout
    assert "The shop is still broken" in done.stdout
    assert "ANTHROPIC_API_KEY" in agent.fails("demo", "--model", "anthropic:x")
