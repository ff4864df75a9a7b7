"""What each release stored opens whole in this one. `tests/rig/release.py` records a release.

The images' manifests were written by each release's own class, with a shortened list of packages.
"""

import json
import re
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

import bulkhead
from bulkhead.cell.identity import schema as people_schema
from bulkhead.cell.proxy.ledger import schema as ledger_schema
from bulkhead.cell.supervisor import archive, image_manifest, keys
from bulkhead.store import database, seal, sqlcipher, stamp
from tests.rig.databases import Postgres
from tests.rig.model import APIS
from tests.rig.programs import until
from tests.rig.release import (
    KEY,
    PASSPHRASE,
    RELEASED,
    SLACK,
    SLACK_CHANNEL,
    SLACK_USER,
    Services,
    managed_store,
    run_client,
)
from tests.rig.slack import Slack
from tests.rig.stores import FILES

FIRST, *LATER = sorted(path.name.removesuffix(".tar.xz") for path in RELEASED.glob("state-*.tar.xz"))
MANIFESTS = sorted(path.name for path in RELEASED.glob("image-*.json"))
sources = pytest.mark.parametrize(("source", "api"), [("state", "responses"), ("backup", "chat")])


def unpack(name, directory):
    """Return what was recorded beside the stores."""
    subprocess.run(["tar", "--no-same-owner", "-xf", RELEASED / f"{name}.tar.xz"], cwd=directory, check=True)
    return json.loads((directory / "expected.json").read_text())


def start_from(source, agent):
    if source == "backup":
        shutil.rmtree(agent.directory / "state")
        (agent.directory / "master.key").unlink()
        agent.run("restore", agent.directory / "agent.backup")
    agent.up()


def known(now, then):
    """Return `now`, without the fields that have been added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: known(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(known, now, then))
    return now


def check_all_is_shown_and_a_thread_goes_on(agent, model, expected):
    owner, reader = agent.client(expected["owner"]), agent.client(expected["reader"])
    for path, then in expected["shown"].items():
        now = owner.get(path).json()
        if path.startswith(("/audit?", "/approvals?")):  # These have later entries at their end.
            now = now[: len(then)]
        assert known(now, then) == then, path
    assert agent.get("/audit/verify")["ok"]
    thread = expected["shown"]["/threads?q=slow"][0]["id"]
    assert reader.get(f"/threads/{thread}/files/notes.txt").content == b"uploaded"
    uses = agent.get("/usage", days=3660)
    assert 0 < sum(use["tokens"] for use in uses) == sum(use["unpriced_tokens"] for use in uses)
    model.play("It still is.")
    assert agent.answered("And now?", thread)["answer"] == "It still is."
    assert "The pool was too small." in model.received[0].body.decode()


def check_people_keep_their_roles(agent, expected):
    roles = {"reader": "reader", "user": "user", "admin": "admin", "ingest": "ingest", "capped": "reader"}
    assert {name: agent.client(expected[name]).get("/whoami").json()["role"] for name in roles} == roles


def check_the_incident_goes_on(agent, services, slack, expected):
    incident = agent.get(f"/incidents/{expected['incident']}")
    assert "Alert on the rate of growth." in agent.api.get(f"/incidents/{incident['id']}/post-mortem").text
    until(
        lambda: [each for each in services.writes if each.path == "/chat" and each.json["incident"] == incident["id"]]
    )
    slack.say(SLACK_USER, SLACK_CHANNEL, "Is it full again?", expected["slack_thread"], ts="4000000000.000001")
    until(lambda: "Is it full again?" in agent.api.get(f"/threads/{incident['thread']}").text)


def check_a_change_can_be_undone(agent, services, expected):
    undo = agent.approve(agent.post(f"/approvals/{expected['undoable']}/undo"))
    assert until(lambda: (found := agent.approval(undo))["ended"] and found)["state"] == "done"
    assert [each.path for each in services.writes if each.method == "DELETE"] == ["/alertmanager/api/v2/silence/s-1"]


def check_the_waiting_change_runs_after_a_yes(agent, services, expected):
    waiting = agent.approve(agent.approval(expected["waiting"]))
    call = agent.later(expected["waiting"]["command"], plan="ask")
    until(lambda: call.done() or agent.get("/approvals"))
    assert agent.approval(waiting)["state"] == "done"
    assert [each.path for each in services.writes if "/orders/" in each.path] == ["/orders/first", "/orders/second"]


@sources
def test_all_that_the_first_release_stored_is_there_and_its_threads_go_on(make, model, source, api):
    agent = make(KEY + model.table(*APIS[api]), env=PASSPHRASE)
    expected = unpack(FIRST, agent.directory)
    start_from(source, agent)
    check_all_is_shown_and_a_thread_goes_on(agent, model, expected)


@sources
@pytest.mark.parametrize("name", LATER)
def test_all_that_a_later_release_stored_is_there_and_what_waited_goes_on(make, model, name, source, api):
    with Services() as services, Slack() as slack:
        agent = make(files=slack.files, env=PASSPHRASE)
        expected = unpack(name, agent.directory)
        agent.configure(KEY + model.table(*APIS[api]) + slack.table(SLACK) + expected["settings"])
        start_from(source, agent)
        check_all_is_shown_and_a_thread_goes_on(agent, model, expected)
        check_people_keep_their_roles(agent, expected)
        check_the_incident_goes_on(agent, services, slack, expected)
        if source == "backup":
            assert agent.approval(expected["waiting"])["state"] == "cancelled"
        else:
            check_the_waiting_change_runs_after_a_yes(agent, services, expected)
        check_a_change_can_be_undone(agent, services, expected)
        assert "Traceback" not in agent.logs


# This is not in the tier `stores`. The tests that use `Services` must share a worker, since it has a fixed address.
@pytest.mark.parametrize("name", LATER)
def test_what_a_release_stored_in_a_managed_database_is_there(make, model, name):
    with Services(), Postgres() as postgres:
        agent = make(files=postgres.files)
        expected = unpack(name, agent.directory)
        agent.configure(KEY + model.table() + managed_store(postgres) + expected["settings"])
        run_client(postgres, "psql", "--quiet", "--set=ON_ERROR_STOP=1", f"--file={agent.directory / 'postgres.sql'}")
        (agent.directory / "state/runtime/threads.db").unlink()
        agent.write("state/runtime/stores.json", json.dumps({"database": "postgres", "blobs": "files"}))
        check_all_is_shown_and_a_thread_goes_on(agent.up(), model, expected)
        agent.down()


@pytest.mark.parametrize("name", MANIFESTS)
def test_an_image_that_a_release_built_is_accepted(tmp_path, name):
    recorded = json.loads(shutil.copy(RELEASED / name, tmp_path / "manifest.json").read_text())
    for file, facts in recorded["files"].items():
        with (tmp_path / file).open("wb") as empty:
            empty.truncate(facts["bytes"])
    assert known(image_manifest.read(tmp_path).model_dump(), recorded) == recorded


def formats_in(directory):
    """Read the versions from an unpacked recording's own bytes. Each is under the module that defines it."""
    state = directory / "state"
    agent = json.loads((state / "agent.json").read_text())
    master = keys.Keys(agent["id"], None, (directory / "master.key").read_text().strip())
    found = {}
    for module, compartment in ((sqlcipher, "runtime"), (ledger_schema, "proxy"), (people_schema, "identity")):
        path, key = state / compartment / FILES[compartment], master.derive(f"store {compartment}")
        connection, version = database.connect(str(path), key)
        with closing(connection):
            found[module] = version
    backup_head = (directory / "agent.backup").read_bytes().partition(b"\n")[0]
    return found | {
        keys: agent["format"],
        archive: json.loads(backup_head)["bulkhead-backup"],
        seal: next(state.glob("runtime/blobs/threadfiles/*/*")).read_bytes()[0],
        stamp: int(re.search(r'"format": (\d+)', (directory / "postgres.sql").read_text())[1]),
        image_manifest: json.loads((RELEASED / MANIFESTS[-1]).read_text())["format"],
    }


def test_the_present_version_of_every_schema_and_format_has_a_recorded_copy(tmp_path):
    present = {module: len(module.MIGRATIONS) for module in (sqlcipher, ledger_schema, people_schema)}
    present |= {module: module.FORMAT for module in (keys, archive, stamp, image_manifest)}
    present[seal] = seal.Seal("00" * 32).close("name", b"")[0]
    unpack(LATER[-1], tmp_path)
    assert formats_in(tmp_path) == present, (
        "Add a recording with `python -m tests.rig.release`, or an image's manifest."
    )

    defines_one = re.compile(r"^_?(FORMAT|MIGRATIONS)\b", re.MULTILINE)
    modules = {path for path in Path(bulkhead.__file__).parent.rglob("*.py") if defines_one.search(path.read_text())}
    assert modules == {Path(module.__file__) for module in present}, "A new format must be added to this test."
