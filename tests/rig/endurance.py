"""Long use of a real cell, to see what it leaks. `benchmarks/faults.py` runs it in full, and a test briefly."""

import os
import re
from pathlib import Path

from tests.rig.agent import Agent
from tests.rig.model import bash
from tests.rig.orders import Orders
from tests.rig.programs import descendants, until
from tests.rig.tireless import Tireless


def footprint(agent):
    """Return the MiB that the cell's processes have to themselves, and the number of their open descriptors."""
    pids = descendants(agent.supervisor.pid)
    own = (re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1] for pid in pids)
    return sum(map(int, own)) / 1024, sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)  # noqa: PTH208


def endurance(threads, calls):
    """Return the footprint after each of three equal rounds, of threads at once and then calls in a row."""
    with (
        Tireless(lambda number: bash(f"sleep 1; curl -sS $ORDERS_URL/look/{number}")) as model,
        Orders() as orders,
        Agent(model.table() + orders.connector() + "[limits]\nidle_seconds = 1", orders.files) as agent,
    ):
        found, idle = [], len(descendants(agent.up().supervisor.pid))
        for _ in range(3):
            for thread in [agent.ask() for _ in range(threads)]:
                assert '"ok": true' in agent.ended(thread)["answer"]
            for number in range(calls // 3 + 1):
                assert agent.call(["true"] if number % 50 else "curl -sSf $ORDERS_URL/").exit_code == 0
            until(lambda: len(descendants(agent.supervisor.pid)) == idle)
            orders.received.clear()
            found.append(footprint(agent))
    return found
