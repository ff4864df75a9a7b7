"""Records what this release stores, for later ones to open: python -m tests.rig.release NAME

It writes tests/released/NAME.tar.xz: a state directory with its made-up key, a backup of it, and what the API showed of
them. Add one whenever a format changes, and never replace one.
"""

import base64
import json
import sys
import tarfile
from pathlib import Path

from tests.rig import network
from tests.rig.agent import Agent
from tests.rig.alerts import fire, reached
from tests.rig.model import Model, bash
from tests.rig.orders import Orders

RELEASED = Path(__file__).parents[1] / "released"
KEY = 'key = { file = "master.key" }\n'
PASSPHRASE = {"BULKHEAD_PASSPHRASE": "made up for the tests"}
_REPORT = "## Cause\nThe disk of db-1 is full of old logs.\n## Evidence\n- df shows it.\n## Fix\nRotate the logs."


def _live(agent, model):
    """Puts something of every kind in the stores. Returns a reader's token."""
    for decide in (agent.approve, agent.deny):
        model.play(
            bash("cat notes.txt; curl -sS -d '{}' $ORDERS_URL/restart", "Restarting."), "The pool was too small."
        )
        thread = agent.ask("Why is Zürich slow?", files={"notes.txt": base64.b64encode(b"uploaded").decode()})
        decide()
        agent.ended(thread)
    model.play(bash("echo 100%"), _REPORT)
    reached(agent, incident := fire(agent, "The disk is full"), "done")
    agent.post(f"/incidents/{incident}/close")
    agent.post("/memory", kind="runbook", name="pool.md", text="Widen the connection pool.")
    agent.answered("#remember The standby is in Oslo.")
    return agent.run("users", "add", "ann", "--role", "reader").stdout.split()[-1]


def _shown(agent):
    paths = ["/memory?q=widening+pools", "/threads?q=slow", "/audit?after=0&limit=1000"]
    for listing in ("/threads", "/incidents", "/memory", "/approvals?state=all"):
        found = agent.api.get(listing).json()
        assert found
        paths += [listing, *(f"{listing.partition('?')[0]}/{each['id']}" for each in found)]
    return {path: agent.api.get(path).raise_for_status().json() for path in paths}


def _anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if member.name in ("state/run", "state/cell.log") else member


def record(name):
    with (
        Model() as model,
        Orders() as orders,
        Agent(KEY + model.table() + orders.connector(), orders.files, env=PASSPHRASE) as agent,
    ):
        token = _live(agent.up(), model)
        shown = _shown(agent)
        agent.write("expected.json", json.dumps({"reader": token, "owner": agent.token, "shown": shown}, indent=1))
        agent.run("backup", agent.directory / "agent.backup")
        agent.down()
        with tarfile.open(RELEASED / f"{name}.tar.xz", "x:xz") as archive:
            for each in ("state", "master.key", "agent.backup", "expected.json"):
                archive.add(agent.directory / each, each, filter=_anonymous)


if __name__ == "__main__":
    network.isolate()
    record(sys.argv[1])
