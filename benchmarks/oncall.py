"""An alert storm, and recall from a full memory: .venv/bin/python -m benchmarks.oncall"""

import http.client
import json
import random
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.rig import report
from tests.rig import network
from tests.rig.agent import Agent
from tests.rig.alerts import prometheus
from tests.rig.programs import until

DELIVERIES, ALERTS, SENDERS, INSIGHTS = 10_000, 50, 16, 10_000
SKILL = {"skills/x/SKILL.md": "---\ndescription: x\n---\n", "skills/x/triage": "#!/bin/sh\nsleep 0.2"}
FAULTS = [
    "the connection pool was exhausted by a slow query",
    "its container was killed for memory after a release",
    "the image could not be pulled from the registry",
    "a certificate had expired on the load balancer",
    "the volume was full of old log files",
    "readiness probes timed out while the cache was cold",
]


def percentile(values, which):
    return statistics.quantiles(values, n=100)[which - 1] * 1000


def storm(agent):
    """Each sender delivers as fast as it is answered, while the incidents are investigated."""
    headers = {"Authorization": f"Bearer {agent.json('users', 'add', 'sender', '--role', 'ingest')['token']}"}
    bodies = [json.dumps(prometheus(f"Alert{number}")).encode() for number in range(ALERTS)]

    def send(first):
        connection, times = http.client.HTTPConnection("127.0.0.1", agent.port), []
        for number in range(first, DELIVERIES, SENDERS):
            began = time.perf_counter()
            connection.request("POST", "/api/v1/alerts/alertmanager", bodies[number % ALERTS], headers)
            assert json.load(connection.getresponse())["alerts"]
            times.append(time.perf_counter() - began)
        return times

    began = time.perf_counter()
    with ThreadPoolExecutor(SENDERS) as pool:
        times = [each for part in pool.map(send, range(SENDERS)) for each in part]
    seconds = time.perf_counter() - began
    until(lambda: {each["investigation"] for each in agent.get("/incidents")} == {"done"})
    agent.kill("runtime")
    assert [each["count"] for each in agent.get("/incidents")] == [DELIVERIES // ALERTS] * ALERTS
    detail = f"{DELIVERIES / seconds:,.0f} a second, and {ALERTS} incidents with the right counts after a kill."
    return [
        report("a delivery, at full speed", seconds * 1000 / DELIVERIES, 5, "ms each", detail),
        report("its acknowledgement", percentile(times, 99), 250, "ms at p99", f"Median {percentile(times, 50):.0f}."),
    ]


def about(number):
    return f"HighErrorRate service{number} has errors in namespace team{number % 40} of cluster prod{number % 3}"


def recall(agent):
    """The insights share most of their words, which is the slow case for ranking."""

    def add(number):
        lines = [f"# {about(number)}", "", f"Symptoms: {about(number)}", "Fix: a rollback. The check passed."]
        lines.append(f"Cause: Deployment service{number}: {FAULTS[number % len(FAULTS)]}")
        agent.post("/memory", kind="insight", name=f"t-{number}", text="\n".join(lines))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(INSIGHTS)))
    times, right = [], 0
    for number in random.Random(1).sample(range(INSIGHTS), 300):
        # Half are about a service that memory has never heard of, so that no rare word helps.
        known, fault = len(times) % 2, FAULTS[number % len(FAULTS)]
        began = time.perf_counter()
        found = agent.get("/memory", q=f"{fault} {about(number if known else number + INSIGHTS)}", limit=16)
        times.append(time.perf_counter() - began)
        right += known and found[0]["name"] == f"t-{number}"
    detail = f"Median {percentile(times, 50):.1f}. The right one came first for {right} of 150 known services."
    return report(f"recall over {INSIGHTS:,} insights", percentile(times, 99), 50, "ms at p99", detail)


def main():
    network.isolate()
    with Agent("", SKILL) as agent:
        return 0 if all([*storm(agent.up()), recall(agent)]) else 1


if __name__ == "__main__":
    sys.exit(main())
