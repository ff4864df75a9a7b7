"""Records what this release stores, for later ones to open: python -m tests.rig.release NAME

It writes tests/released/NAME.tar.xz, which holds a state directory with its made-up key, a backup of it, a dump of the
same documents in a managed PostgreSQL, and what the API showed of them. Add one whenever a format changes, and never
replace one. It needs PostgreSQL.
"""

import base64
import hashlib
import json
import shutil
import subprocess
import sys
import tarfile
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from bulkhead.common.times import timestamp
from tests.rig import network, stores
from tests.rig.agent import Agent
from tests.rig.alerts import fire, prometheus, reached
from tests.rig.databases import PASSWORD, Postgres
from tests.rig.model import Model, bash, change
from tests.rig.programs import until
from tests.rig.server import Server
from tests.rig.slack import Slack

RELEASED = Path(__file__).parents[1] / "released"
KEY = 'key = { file = "master.key" }\n'
PASSPHRASE = {"BULKHEAD_PASSPHRASE": "made up for the tests"}
SLACK_USER, SLACK_CHANNEL = "U0OWNER", "C0OPS"
SLACK = f'channels = ["{SLACK_CHANNEL}"]\npeople = {{ {SLACK_USER} = "owner" }}'

# An approval covers its requests' URLs, so the services must be at the same address when a recording is opened.
_HOST, _PORT = "127.2.0.1", 8080
_SETTINGS = f"""
[connectors.orders]
kind = "http"
url = "http://{_HOST}:{_PORT}/orders"
[connectors.alerts]
kind = "alertmanager"
url = "http://{_HOST}:{_PORT}/alertmanager"
[connectors.metrics]
kind = "prometheus"
url = "http://{_HOST}:{_PORT}/prometheus"
[notifications.chat]
kind = "webhook"
url = "http://{_HOST}:{_PORT}/chat"
events = ["ended"]
[schedules.certificates]
task = "Which certificates expire soon?"
"""
_EVERY_SECOND, _LEAP_DAYS = 'cron = "* * * * * *"\n', 'cron = "0 0 29 2 *"\n'
_FAR_OFF = datetime(2100, 1, 1, tzinfo=UTC).timestamp()
_SILENCE = {
    "matchers": [{"name": "node", "value": "db-1", "isRegex": False}],
    "createdBy": "bulkhead",
    "comment": "while the logs are rotated",
    "startsAt": "2026-01-01T00:00:00Z",
    "endsAt": timestamp(_FAR_OFF),
}
_MAKE_SILENCE = f"curl -fsS $ALERTS_URL/api/v2/silences --json '{json.dumps(_SILENCE)}'"
_REPORT = "## Cause\nThe disk of db-1 is full of old logs.\n## Evidence\n- df shows it.\n## Fix\nRotate the logs."


class Services(Server):
    """Stands in for all that the recorded agent talks to. Unlike real ones, it has the same silence in any later year."""

    def __init__(self, chat_is_down=False):
        self._chat_is_down = chat_is_down
        super().__init__(host=_HOST, port=_PORT)

    def answer(self, request, out):
        match request.method, request.path:
            case "POST", "/alertmanager/api/v2/silences":
                out.reply({"silenceID": "s-1"})
            case "GET", "/alertmanager/api/v2/silence/s-1":
                out.reply(_SILENCE | {"id": "s-1", "status": {"state": "active"}})
            case _, "/prometheus/api/v1/query" | "/prometheus/api/v1/query_range":
                series = {"metric": {}, "values": [[time.time() - 60, "0.5"], [time.time() - 30, "0.99"]]}
                out.reply({"status": "success", "data": {"resultType": "matrix", "result": [series]}})
            case _, "/orders/refused":
                out.reply({"error": "not now"}, 409)
            case _, "/chat" if self._chat_is_down:
                out.reply("", 503)
            case _:
                out.reply({"ok": True})


def managed_store(postgres):
    """Return the table of agent.toml that keeps the documents there. The agent needs `postgres.files` too."""
    url = f"postgresql://{postgres.username}@127.0.0.1:{postgres.port}/{postgres.database}"
    return f'[store.database]\nkind = "postgres"\nurl = "{url}"\ncredential = {{ file = "{postgres.port}.password" }}\n'


def run_client(postgres, program, *options):
    where = (f"--port={postgres.port}", f"--username={postgres.username}", f"--dbname={postgres.database}")
    command = [postgres.programs / program, "--host=127.0.0.1", *where, *options]
    subprocess.run(command, env={"PGPASSWORD": PASSWORD}, check=True)


def _script(*paths, first=""):
    return "\n".join(["set -e", first, *(f"curl -fsS -d '{{}}' $ORDERS_URL/{path}" for path in paths)])


def _add_threads_and_memory(agent, model):
    for decide in (agent.approve, agent.deny):
        model.play(
            bash("cat notes.txt; curl -sS -d '{}' $ORDERS_URL/restart", "Restarting."), "The pool was too small."
        )
        thread = agent.ask("Why is Zürich slow?", files={"notes.txt": base64.b64encode(b"uploaded").decode()})
        decide()
        agent.ended(thread)
    runbook = agent.post("/memory", kind="runbook", name="pool.md", text="Widen the pool.")
    edit = {"text": "Widen the connection pool.", "version": runbook["version"]}
    agent.api.put(f"/memory/{runbook['id']}", json=edit).raise_for_status()
    agent.answered("#remember The standby is in Oslo.")


def _add_incidents(agent, model, slack):
    """Add a group of two, with a change, a chart, a verdict and an amendment. Return what a test needs to go on."""
    model.play(change(_script("rotate", first=_MAKE_SILENCE), "Rotating the logs."), bash("echo 100%"), _REPORT)
    delivery = prometheus()
    delivery["alerts"][0]["generatorURL"] = "http://prometheus.example/graph?g0.expr=disk_used+%3E+0.9"
    leader = agent.post("/alerts/alertmanager", **delivery)["alerts"][0]["incident"]
    undoable = agent.approve()
    reached(agent, leader, "done")
    until(lambda: (agent.get(f"/incidents/{leader}/metric") or {}).get("series"))
    message = slack.find("DiskFull")

    model.play(_REPORT)
    reached(agent, member := fire(agent, "The disk is full"), "done")
    agent.post(f"/incidents/{member}/merge", into=leader)
    for id in (member, leader):
        agent.post(f"/incidents/{id}/close")
    agent.post(f"/incidents/{leader}/verdict", right=False, cause="A debug flag filled the disk.")
    amendment = {"version": 0, "sections": {"lessons": "Alert on the rate of growth."}}
    agent.api.put(f"/incidents/{leader}/post-mortem", json=amendment).raise_for_status()
    return {"incident": leader, "undoable": undoable["id"], "slack_thread": message["ts"]}


def _add_changes(agent):
    """Add a change that was undone, one that failed half way, and one that waits. Return that one with its command."""
    for script, state in ((_MAKE_SILENCE, "done"), (_script("drain", "refused", "resume"), "failed")):
        call = agent.later(script, plan="ask", purpose="To have one of these.")
        plan = agent.approve()
        call.result()
        assert agent.approval(plan)["state"] == state
        if state == "done":
            undo = agent.approve(agent.post(f"/approvals/{plan['id']}/undo"))
            until(lambda undo=undo: agent.approval(undo)["state"] == "done")
    agent.later(script := _script("first", "second"), plan="ask")
    return {"id": agent.pending()["id"], "command": script}


def _add_people(agent):
    """Return a token of each role, and an admin's whose ceiling is `reader`."""
    names = {"reader": "ann", "user": "bob", "admin": "eve", "ingest": "alertmanager"}
    tokens = {role: agent.post("/users", name=name, role=role)["token"] for role, name in names.items()}
    verifier = "v" * 43
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")
    asked = agent.client(tokens["admin"]).post("/sign-in/codes", json={"challenge": challenge, "role": "reader"})
    return tokens | {"capped": agent.post("/sign-in/token", code=asked.json()["code"], verifier=verifier)["token"]}


def _postpone_deadlines(agent):
    """What waits would lapse within a day, and no later test could use it. These times are all that is edited by hand."""
    edits = [
        ("proxy", "UPDATE approvals SET expires = ? WHERE state = 'pending'", _FAR_OFF),
        ("proxy", "UPDATE reversals SET until = ?", _FAR_OFF),
        ("identity", "UPDATE tokens SET expires = ? WHERE ceiling IS NOT NULL", timestamp(_FAR_OFF)),
        (
            "runtime",
            "UPDATE documents SET body = json_set(body, '$.news.time', ?) WHERE kind = 'to chat'",
            timestamp(_FAR_OFF),
        ),
    ]
    for compartment, statement, value in edits:
        with closing(stores.connect(agent, compartment)) as connection:
            assert connection.execute(statement, [value]).rowcount, statement


def _shown(agent, incident):
    """A restore cancels the approval that waits, which is the last, so that one is left out."""
    shown = {path: agent.get(path) for path in ("/threads", "/incidents", "/memory")}
    shown["/approvals?state=all"] = agent.get("/approvals", state="all")[:-1]
    paths = [f"{listing.partition('?')[0]}/{each['id']}" for listing, found in shown.items() for each in found]
    paths += ["/memory?q=widening+pools", "/threads?q=slow", "/audit?after=0&limit=1000"]
    paths += [f"/incidents/{incident}/verdict", f"/incidents/{incident}/metric"]
    shown |= {path: agent.api.get(path).raise_for_status().json() for path in paths}
    shown["/security"] = {"verified": agent.get("/security")["verified"]}
    shown["/schedules"] = [{key: each[key] for key in ("thread", "last_run")} for each in agent.get("/schedules")]
    assert all(shown.values())
    return shown


def _dump_managed_store(agent):
    """Restore the backup into PostgreSQL, under the same master key, and dump that database."""
    with Postgres() as postgres, Agent(KEY + managed_store(postgres), postgres.files, env=PASSPHRASE) as other:
        shutil.copy(agent.directory / "master.key", other.directory)
        other.run("restore", agent.directory / "agent.backup")
        run_client(postgres, "pg_dump", "--no-owner", f"--file={agent.directory / 'postgres.sql'}")


def _anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if member.name in ("state/run", "state/cell.log") else member


def record(name):
    with Model() as model, Slack() as slack, Services(chat_is_down=True), Agent(env=PASSPHRASE) as agent:
        stand_ins = model.table() + slack.table(SLACK)
        for path, text in slack.files.items():
            agent.write(path, text)
        model.outage = "NOTHING TO REPORT"
        agent.configure(stand_ins + _SETTINGS + _EVERY_SECOND)
        agent.up()
        until(lambda: agent.get("/schedules")[0]["last_status"] == "done")
        agent.configure(stand_ins + _SETTINGS + _LEAP_DAYS)
        agent.run("reload")
        agent.ended(agent.get("/schedules")[0]["thread"])

        _add_threads_and_memory(agent, model)
        expected = _add_incidents(agent, model, slack) | _add_people(agent)
        checks = [{"name": "A made-up check", "ok": True, "detail": "It passed."}]
        agent.api.post("/security/verified", json={"checks": checks}).raise_for_status()
        expected["waiting"] = _add_changes(agent)
        agent.down()
        _postpone_deadlines(agent)

        expected |= {"owner": agent.up().token, "settings": _SETTINGS + _LEAP_DAYS}
        expected["shown"] = _shown(agent, expected["incident"])
        agent.write("expected.json", json.dumps(expected, indent=1))
        agent.run("backup", agent.directory / "agent.backup")
        agent.down()
        shutil.copy(stores.key_file(agent), agent.directory / "master.key")
        _dump_managed_store(agent)

        stored = stores.decrypted(agent) + json.dumps(expected)
        for path in (agent.root, RELEASED.parents[1], sys.prefix):
            assert str(path) not in stored, f"The stores name {path}, which is a path of this machine."
        with tarfile.open(RELEASED / f"{name}.tar.xz", "x:xz") as archive:
            for each in ("state", "master.key", "agent.backup", "postgres.sql", "expected.json"):
                archive.add(agent.directory / each, each, filter=_anonymous)


if __name__ == "__main__":
    network.isolate()
    record(sys.argv[1])
