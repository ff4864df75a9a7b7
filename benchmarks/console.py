"""Every page of the console, over a full store: .venv/bin/python -m benchmarks.console"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.rig import report
from tests.rig import network
from tests.rig.agent import Agent
from tests.rig.alerts import fire, reached
from tests.rig.browser import Plain
from tests.rig.model import Model, bash
from tests.rig.orders import Orders
from tests.rig.programs import until

THREADS, CALLS, INCIDENTS, RUNBOOKS, ROUNDS = 10_000, 1000, 100, 200, 20
CONFIG = '[limits]\nsteps = 500\n[[plans]]\nname = "all"\n[schedules.yearly]\ncron = "0 0 1 1 *"\ntask = "Look."\n'


def fill(agent):
    """With no model, a turn ends at once."""

    def ask(number):
        thread = agent.ask(f"why is service{number} slow?")
        agent.api.get(f"/threads/{thread}/events").raise_for_status()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ask, range(THREADS)))
    for number in range(INCIDENTS):
        reached(agent, fire(agent, f"Alert {number}"), "done", "failed")
    for number in range(RUNBOOKS):
        agent.post("/memory", kind="runbook", name=f"book{number}.md", text=f"# Book {number}\n" + "Fail over.\n" * 200)


def long_incident(agent, model):
    """Each call makes a request and prints 40 lines."""
    step = bash("curl -sS $ORDERS_URL/orders; seq -f 'line %g of an ordinary log' 40", "I will **look** again.")
    thread = None
    for _ in range(CALLS // 250):
        model.play(*[step] * 250, "## Cause\nA stuck order.")
        if thread:
            agent.ask("go on", thread)
        else:
            incident = fire(agent, "Orders are stuck")
            thread = reached(agent, incident, "running")["thread"]
        until(lambda id=thread: agent.get(f"/threads/{id}/log", limit=1)["status"] != "running", 900)
    calls = [each["call"] for each in agent.get(f"/threads/{thread}")["log"] if each["type"] == "call"]
    assert len(calls) == CALLS, len(calls)
    return incident, thread, calls[CALLS // 2]


def main():
    network.isolate()
    with Model() as model, Orders() as orders, Agent(CONFIG, orders.files) as agent:
        fill(agent.up())
        agent.down()
        agent.configure(CONFIG + model.table() + orders.connector())
        incident, thread, call = long_incident(agent.up(), model)
        model.play(bash("curl -sS -d x $ORDERS_URL/refunds"))
        agent.ask("fix it", thread)
        pages = ["/", "/incidents", f"/incidents/{incident}", "/threads", "/threads?q=slow", "/threads?q=nowhere"]
        pages += [f"/threads/{thread}{query}" for query in ("", "?after=0", f"?call={call}")]
        pages += [f"/approvals/{agent.pending()['id']}", "/memory", "/memory?q=fail+over"]
        pages += [f"/memory/{agent.get('/memory')[0]['id']}", "/automation", "/security", "/security/audit"]
        pages += [f"/security/audit?thread={thread}", "/security/audit?person=nobody"]
        browser, met = Plain(agent, agent.token), []
        for page in pages:
            times = []
            for _ in range(ROUNDS):
                began = time.perf_counter()
                size = len(browser.get(page).raise_for_status().content)
                times.append((time.perf_counter() - began) * 1000)
            detail = f"Median {sorted(times)[ROUNDS // 2]:.0f}, {size // 1024} KiB."
            met.append(report(page, max(times), 200, f"ms, the slowest of {ROUNDS}", detail))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
