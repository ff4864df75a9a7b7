"""The micro VM under emulation, on the image that `.ci/run` builds: .venv/bin/python -m benchmarks.microvm"""

import re
import statistics
import sys
import time
from pathlib import Path

from benchmarks.rig import interleaved, report
from tests.rig import network
from tests.rig.agent import Agent
from tests.rig.orders import Orders
from tests.rig.programs import descendants, sandbox


def first_call(agent):
    """From nothing: the command starts a cell, and the cell its VM."""
    times = []
    for _ in range(5):
        began = time.perf_counter()
        with agent.start("exec", "--", "echo", "up") as client:
            assert client.stdout.readline() == "up\n", client.stderr.read()
            times.append(time.perf_counter() - began)
    return report(
        "the first call, in 512 MiB", max(times), 20, "s, slowest of 5", f"Median {statistics.median(times):.1f} s."
    )


def peak_mib(agent):
    """The sum of the peaks of the cell's processes. QEMU's counts every page that the VM has ever touched."""
    statuses = (Path(f"/proc/{pid}/status").read_text() for pid in descendants(agent.supervisor.pid))
    return sum(int(re.search(r"VmHWM:\s+(\d+)", status)[1]) for status in statuses) / 1024


def download(agent):
    def fetch(mib):
        began = time.perf_counter()
        assert agent.call(f"curl -sS $ORDERS_URL/big?mib={mib} | wc -c", timeout=600).stdout == f"{mib * 2**20}\n"
        return time.perf_counter() - began

    fetch(10)
    before, seconds = peak_mib(agent), fetch(100)
    detail = f"{before:.0f} MiB after a download of 10 MiB. It took {seconds:.0f} s."
    return report("a 100 MiB download", peak_mib(agent) - before, 20, "MiB more at the peak", detail)


def main():
    network.isolate()
    with Orders() as orders, Agent(sandbox("microvm") + orders.connector(), orders.files) as agent:
        met = [first_call(agent), download(agent.up())]
        print(f"       a `true` call: {interleaved(50, call=lambda: agent.call('true'))['call']:.0f} ms")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
