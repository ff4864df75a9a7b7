"""Whole cells on the managed stores: the demo's incident, an outage, backups, and a rotation of the key."""

import base64
import json
import os
import shutil
import signal
import time

import pytest

from bulkhead.common.errors import BulkheadError
from bulkhead.config.load import load
from bulkhead.demo.shop_process import SKILL, ShopProcess
from tests.rig.agent import Agent
from tests.rig.alerts import prometheus
from tests.rig.model import bash
from tests.rig.programs import until
from tests.rig.stores import key_file

PASSPHRASE = {"BULKHEAD_PASSPHRASE": "correct horse bättery"}
pairs = pytest.mark.parametrize("kinds", [("postgres", "s3"), ("cosmos", "azure-blob")], ids="+".join)


def deliver(agent, name):
    return agent.api.post("/alerts/alertmanager", json=prometheus(name))


@pairs
def test_the_demos_incident_runs_and_is_remembered(make, backends, kinds):
    with ShopProcess() as shop:
        connector = f'[connectors.shop]\nkind = "http"\nurl = "{shop.url}"\ncredential = {{ file = "shop.token" }}\n'
        agent = make(connector + backends.table(*kinds), backends.files | {"shop.token": shop.token})
        shutil.copytree(SKILL, agent.directory / "skills/shop")
        agent.up()
        shop.break_with("db_pool_size")
        thread = agent.ask(
            "Checkouts are failing in the shop. Fix that.", files={"notes.txt": base64.b64encode(b"uploaded").decode()}
        )
        agent.approve()
        assert "check afterwards passed" in agent.ended(thread)["answer"]
        assert shop.recovers()
    agent.kill("runtime")
    assert agent.api.get(f"/threads/{thread}/files/notes.txt").content == b"uploaded"
    assert agent.get("/memory", q="checkouts failing")[0]["kind"] == "insight"
    assert [each["id"] for each in agent.get("/threads", q="checkouts")] == [thread]
    assert not [
        path for path in (agent.directory / "state/runtime").rglob("*") if path.suffix not in (".json", ".lock")
    ]


@pairs
def test_an_outage_pauses_work_refuses_alerts_and_loses_nothing(make, backends, kinds, model, orders):
    agent = make(model.table() + orders.connector() + backends.table(*kinds), backends.files | orders.files).up()
    model.play(bash("curl -sS -X POST $ORDERS_URL/restart"), "It was restarted.")
    thread = agent.ask()
    approval = agent.pending()
    backends.valves[kinds[0]].close()
    assert deliver(agent, "During").status_code == 503
    assert "database cannot be used" in agent.get("/status")["store_problem"]
    agent.approve(approval)
    until(lambda: orders.received)
    time.sleep(1)
    assert (agent.get("/status")["running_threads"], len(model.received)) == (1, 1)
    backends.valves[kinds[0]].shut = False
    until(lambda: not agent.get("/status")["store_problem"])
    assert (agent.ended(thread)["answer"], len(orders.received)) == ("It was restarted.", 1)
    assert deliver(agent, "During").is_success
    agent.kill("runtime")
    assert len(agent.get("/incidents")) == 1


def test_a_copy_of_a_running_agent_does_not_start_and_can_once_that_has_stopped(make, backends):
    agent = make('key = { file = "master.key" }\n' + backends.table("postgres"), backends.files).up()
    copy = make()
    shutil.copytree(agent.directory, copy.directory, ignore=shutil.ignore_patterns("run"))
    assert "Two cells cannot run one agent" in copy.fails("threads", "list")
    agent.down()
    assert copy.json("threads", "list") == []
    copy.write("agent.toml", (agent.directory / "agent.toml").read_text().replace('ca_file = "store.pem"', ""))
    assert "is not trusted" in copy.fails("threads", "list")
    copy.configure('key = { file = "master.key" }')
    assert "data is in postgres. To move it, run `bulkhead backup`" in copy.fails("threads", "list")


def stock(agent):
    """Something in each of its stores, and what a person would see of that."""
    thread = agent.answered(files={"notes.txt": base64.b64encode(b"uploaded").decode()})["id"]
    entry = agent.post("/memory", kind="runbook", name="pool.md", text="Widen the connection pool.")["id"]
    token = agent.run("users", "add", "ann", "--role", "reader").stdout.split()[-1]
    agent.post("/incidents/{}/close".format(deliver(agent, "Full").json()["alerts"][0]["incident"]))

    def view(agent):
        return (
            agent.client(token).get(f"/threads/{thread}").json(),
            agent.api.get(f"/threads/{thread}/files/notes.txt").content,
            agent.get(f"/memory/{entry}"),
            [each["id"] for each in agent.get("/memory", q="widening pools")],
            [each["id"] for each in agent.get("/incidents")],
        )

    assert view(agent)[1:4:2] == (b"uploaded", [entry])
    return view


@pytest.fixture(scope="module")
def backed_up(orders_server):
    with Agent(orders_server.connector(), orders_server.files, env=PASSPHRASE) as agent:
        view = stock(agent.up())
        agent.later("curl -sS -X POST $ORDERS_URL/restart")
        approval = agent.pending()
        agent.run("backup", path := agent.root / "first.backup")
        agent.deny(approval)
        yield agent, path, view, approval


def test_a_backup_moves_an_agent_from_backend_to_backend(make, backends, backed_up, orders):
    first, path, view, approval = backed_up
    assert path.stat().st_mode & 0o077 == 0
    assert "exists" in first.fails("backup", path)
    for kinds in [("postgres", "azure-blob"), ("cosmos", "s3"), ()]:
        agent = make(orders.connector() + backends.table(*kinds), backends.files | orders.files)
        typed = agent.write("passphrase", "\ufeffcorrect horse ba\u0308ttery\r\n")
        assert "Restored test" in agent.run("restore", path, "--passphrase-file", typed).stdout
        assert view(agent.up()) == view(first)
        assert agent.approval(approval)["state"] == "cancelled", "it may have been sent since"
        assert agent.get("/audit/verify")["ok"]
        agent.run("backup", path := agent.root / "next.backup", "--passphrase-file", typed)
        agent.down()
    assert "overwrites nothing" in agent.fails("restore", path, "--passphrase-file", typed)


def test_a_bad_backup_or_passphrase_changes_nothing(make, backed_up):
    whole, agent = backed_up[1].read_bytes(), make("", env=PASSPHRASE)
    for content, said in [
        (whole[:-30], "cut short"),
        (whole + b"x", "follows its end"),
        (whole.replace(b'backup": 1', b'backup": 2'), "newer Bulkhead"),
        (b"name = 'x'", "no backup"),
    ]:
        assert said in agent.fails("restore", agent.write("bad", content))
    wrong = agent.write("wrong", "another passphrase")
    assert "does not open with that" in agent.fails("restore", backed_up[1], "--passphrase-file", wrong)
    assert not (agent.directory / "state").exists()


def test_a_restore_that_is_cut_off_starts_no_cell_and_can_be_run_again(make, backends, backed_up):
    first, path, view, _ = backed_up
    agent = make(backends.table("postgres", "s3"), backends.files, env=PASSPHRASE)
    backends.valves["s3"].shut = True
    assert "blob store cannot be used" in agent.fails("restore", path)
    assert "A restore has not ended" in agent.fails("threads", "list")
    backends.valves["s3"].shut = False
    agent.run("restore", path)
    (agent.directory / "state/restoring").write_text(
        json.dumps(
            [
                json.loads((agent.directory / "state/agent.json").read_text())["id"],
                *(
                    line.split('"')[1]
                    for line in (agent.directory / "agent.toml").read_text().splitlines()
                    if line.startswith("url")
                ),
            ]
        )
    )
    agent.run("restore", path)
    assert view(agent.up()) == view(first)


@pytest.mark.parametrize("kinds", [(), ("postgres", "azure-blob")], ids=["embedded", "managed"])
def test_a_rotation_survives_a_crash_at_each_step_and_the_old_key_opens_nothing(make, backends, kinds):
    agent = make(backends.table(*kinds), backends.files).up()
    view = stock(agent)
    before, old = view(agent), key_file(agent).read_text()
    stamp = (agent.directory / "state/agent.json").read_text()
    # Each of its three writes in turn is the last thing that the command does.
    crashing = (
        "import os, sys; from bulkhead.cell.supervisor import keys; from bulkhead.cli import main\n"
        "write, left = keys.write_private, [int(sys.argv.pop())]\n"
        "def last(*a): write(*a); left[0] -= 1; left[0] or os._exit(9)\n"
        "keys.write_private = last; main()"
    )
    for writes in (1, 2, 3):
        assert agent.run_code(crashing, "-C", agent.directory, "key", "rotate", str(writes)).returncode == 9
        assert (key_file(agent).read_text() == old) == (writes < 3)
    agent.down()
    # The cell is killed when it has put one of its three files under the new key, or not much later. It starts cold, so
    # that its compartments get there at different times.
    ledger = agent.directory / "state/proxy/ledger.db"
    written, starting = ledger.read_bytes(), agent.start("up", env=agent.env | {"PATH": os.environ["PATH"]})
    until(lambda: ledger.read_bytes() != written)
    os.kill(starting.pid, signal.SIGKILL)
    starting.wait()
    assert view(agent.up()) == before
    until(lambda: "previous" not in (agent.directory / "state/agent.json").read_text())
    assert "Everything is under the new master key" in agent.run("key", "rotate").stdout
    assert view(agent) == before
    agent.down()
    key_file(agent).write_text(old)
    assert "not the one of this agent" in agent.fails("threads", "list")
    agent.write("state/agent.json", stamp)
    assert "cannot be used" in agent.fails("threads", "list")


def test_a_copy_from_before_a_rotation_is_told_where_its_key_is(make):
    agent = make("")
    agent.run("memory", "add", "The standby is in Oslo.")
    state, copy = agent.directory / "state", agent.root / "copy"
    shutil.copytree(state, copy, ignore=shutil.ignore_patterns("run"))
    agent.run("key", "rotate")
    shutil.rmtree(state)
    copy.rename(state)
    agent.configure(agent.fails("memory", "list").partition("write in agent.toml:")[2].strip() + "\n")
    assert "Oslo" in agent.run("memory", "list").stdout


def test_a_key_in_a_variable_is_rotated_by_starting_with_the_new_one(make):
    agent = make('key = { env = "MASTER" }', env={"MASTER": "x" * 32})
    agent.run("memory", "add", "Widen the pool.")
    assert "--output" in agent.fails("key", "rotate")
    agent.run("key", "rotate", "--output", new := agent.root / "new.key")
    agent.env["MASTER"] = new.read_text()
    assert agent.up().get("/memory", q="pool")
    agent.down()
    agent.env["MASTER"] = "x" * 32
    assert "not the one of this agent" in agent.fails("threads", "list")


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ('database]\nkind = "postgres"\nurl = "postgresql://me:hunter2@db/x"', "with no password"),
        ('database]\nkind = "Cosmos"\nurl = "https://a.example"', "/dbs/DATABASE"),
        ('database]\nurl = "postgresql://me@db/x"', "is sqlcipher"),
        ('blobs]\nkind = "s3"\nurl = "https://s3.example/b"\ncredential = { env = "K" }', "access_key_id"),
        ('blobs]\nkind = "azure-blob"\nurl = "http://a.example/c"\ncredential = { env = "K" }', "plain HTTP"),
    ],
)
def test_a_mistake_in_a_stores_settings_is_named(tmp_path, table, said):
    (tmp_path / "agent.toml").write_text(f"[store.{table}")
    with pytest.raises(BulkheadError, match=said) as refusal:
        load(tmp_path)
    assert "hunter2" not in str(refusal.value)
