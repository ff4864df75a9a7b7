"""Twenty agents on one host: what each cell costs as more are added."""

import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from benchmarks.rig import mebibytes, report
from tests.rig import network
from tests.rig.agent import Agent
from tests.rig.model import Model, bash
from tests.rig.programs import descendants

IDLE_SECONDS = 30


def processes(agents):
    return [pid for agent in agents for pid in descendants(agent.supervisor.pid)]


def cpu_seconds(agents):
    total = 0
    for pid in processes(agents):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                total += int((thread / "schedstat").read_text().split()[0]) / 1e9
    return total


def main():
    network.isolate()
    agents, totals = [], {}
    with Model() as model, ExitStack() as stack:
        for count in range(1, 21):
            agents.append(agent := stack.enter_context(Agent(model.table())).up())
            model.play(bash("echo hello"), "All is well.")
            assert agent.answered()["answer"] == "All is well."
            totals[count] = mebibytes(processes(agents))
        before = cpu_seconds(agents)
        time.sleep(IDLE_SECONDS)
        idle = (cpu_seconds(agents) - before) / IDLE_SECONDS / len(agents)
        each = len(processes(agents)) // len(agents)
        disk = sum(path.stat().st_size for path in (agent.directory / "state").rglob("*") if path.is_file())
    early, late = (totals[10] - totals[5]) / 5, (totals[20] - totals[15]) / 5
    print(", ".join(f"{count} cells: {totals[count] / count:.0f} MiB each" for count in (1, 5, 10, 20)))
    print(f"An idle cell: {1000 * idle:.1f} thousandths of a core, {each} processes, {disk / 2**20:.1f} MiB of state.")
    detail = f"They add {late:.0f} MiB each, and cells 6 to 10 added {early:.0f}."
    return int(not report("the memory of cells 16 to 20", late / early, 1.05, "times that of earlier ones", detail))


if __name__ == "__main__":
    sys.exit(main())
