"""From an alert's arrival to a named cause and a waiting approval: sudo .venv/bin/python -m benchmarks.first_approval

It starts a lab of its own, so run `scripts/lab install` first. The agent has no model, and has the connectors that
docs/lab.md gives it. Each fault is injected once. Its first round passes on Alertmanager's delivery as soon as that
comes, and each later round closes the incident and posts the same body again. Every round counts.
"""

import argparse
import queue
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.rig import report
from bulkhead.cell.runtime.time_text import unix_time
from lab import faults, programs
from lab.faults import FAULTS
from tests.rig import network
from tests.rig.agent import Agent
from tests.rig.alerts import reached
from tests.rig.lab import ENV, Lab
from tests.rig.server import Server

TARGET_SECONDS = 3
DEFAULT_FAULTS = ("bad-release", "wrong-selector", "idle-transaction")
# Without these, a repeated alert would reopen its incident, or count as flapping and not be investigated.
SETTINGS = "\n[incidents]\ncooldown_seconds = 0\nflap_seconds = 0\n"
# The agent fetches an incident's chart 2 seconds after its end. That is not part of the next round.
REST_SECONDS = 3


class Receiver(Server):
    """Takes Alertmanager's deliveries in the agent's place, so that the benchmark knows when each is posted."""

    def __init__(self, port):
        self._deliveries = queue.Queue()
        super().__init__(port=port)

    def answer(self, request, out):
        self._deliveries.put(request.json)
        out.reply({})

    def firing(self, name, since):
        """Wait for a delivery of that alert, which began after the time `since`."""
        while True:
            body = self._deliveries.get(timeout=300)
            alert = body["alerts"][0]
            is_new = alert["status"] == "firing" and unix_time(alert["startsAt"]) > since
            if is_new and alert["labels"]["alertname"] == name:
                return body


def set_up(agent, lab):
    agent.run("init", agent.directory, "--kubeconfig", lab.folder.kubeconfig)
    written = (agent.directory / "agent.toml").read_text().replace(":8700", f":{agent.port}")
    agent.write("agent.toml", written + lab.folder.database_connector.read_text() + SETTINGS)
    lab.folder.alert_token.write_text("made-up")  # Alertmanager sends nothing without one.
    agent.up()
    print("Connectors:", ", ".join(each["name"] for each in agent.get("/security")["connectors"]))


def one_round(agent, fault, body):
    """Return the seconds until the API shows both the approval and the right cause, and those of each part."""
    posted, began = time.time(), time.perf_counter()
    id = agent.post("/alerts/alertmanager", **body)["alerts"][0]["incident"]
    while not (agent.get("/approvals") and (incident := agent.get(f"/incidents/{id}"))["cause"]):
        assert time.perf_counter() - began < 120, agent.get(f"/incidents/{id}")["report"]
        time.sleep(0.025)
    total = time.perf_counter() - began

    approval, log = agent.pending(), agent.get(f"/threads/{incident['thread']}")["log"]
    assert approval["thread"] == incident["thread"], approval
    assert incident["cause"].startswith(f"{fault.culprit}: "), incident["cause"]
    agent.post(f"/incidents/{id}/close")
    reached(agent, id, "done")
    return total, parts(log, posted, unix_time(approval["created"]), total)


def parts(log, posted, asked, total):
    """Divide a round's time by the thread's events. The triage scripts run side by side."""
    calls = {each["call"]: each for each in log if each["type"] == "call"}
    results = [each for each in log if each["type"] == "result" and calls[each["call"]]["tool"] == "triage"]
    triage_began = min(unix_time(each["time"]) for each in calls.values())
    triage_ended = max(unix_time(each["time"]) for each in results)
    (fix_began,) = (unix_time(each["time"]) for each in calls.values() if each["tool"] == "fix")
    return {
        "storing and queueing the alert": triage_began - posted,
        "triage": triage_ended - triage_began,
        **{f"  {calls[each['call']]['command']}": each["seconds"] for each in results},
        "ranking, grouping and recall": fix_began - triage_ended,
        "rehearsing the fix": asked - fix_began,
        "reading both from the API": posted + total - asked,
    }


def measure(lab, receiver, agent, name, rounds):
    fault, totals, by_part = FAULTS[name], [], defaultdict(list)
    injected = time.time()
    fault.breaks(lab.cluster)
    body = receiver.firing(fault.alert, injected)
    for _ in range(rounds):
        total, divided = one_round(agent, fault, body)
        totals.append(total)
        for part, taken in divided.items():
            by_part[part].append(taken)
        time.sleep(REST_SECONDS)
    print(f"{name}: {', '.join(f'{each:.2f}' for each in totals)} s. The median and the worst of each part:")
    for part, taken in by_part.items():
        print(f"  {statistics.median(taken):5.2f} {max(taken):5.2f}  {part}", flush=True)
    faults.mend(lab.cluster, fault)
    return totals


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fault", action="append", choices=FAULTS, help="a fault that has a fix; it can be repeated")
    parser.add_argument("--rounds", type=int, default=5, help="for each fault (default: 5)")
    options = parser.parse_args()
    network.isolate()
    totals = []
    with (
        tempfile.TemporaryDirectory() as folder,
        Lab(Path(folder)) as lab,
        Receiver(lab.agent_port) as receiver,
        Agent(env={"PATH": f"{programs.KUBERNETES}/bin:{ENV['PATH']}"}) as agent,
    ):
        lab.wait_until_up()
        set_up(agent, lab)
        for name in options.fault or DEFAULT_FAULTS:
            totals += measure(lab, receiver, agent, name, options.rounds)
    detail = f"That is the median of {len(totals)} rounds. The worst took {max(totals):.2f} s."
    met = report("from an alert to its cause and approval", statistics.median(totals), TARGET_SECONDS, "s", detail)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
