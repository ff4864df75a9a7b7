"""What the benchmarks share. They use the tests' rig, so they too run in a network namespace of their own."""

import re
import statistics
import time
from pathlib import Path


def interleaved(rounds, **works):
    """Each work's median in milliseconds. They take turns, so that a busy moment hits them all alike."""
    times = {name: [] for name in works}
    for _ in range(rounds):
        for name, work in works.items():
            began = time.perf_counter()
            work()
            times[name].append((time.perf_counter() - began) * 1000)
    return {name: statistics.median(taken[rounds // 10 :]) for name, taken in times.items()}


def mebibytes(pids):
    """PSS, so that a page that processes share counts once."""
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(int(re.search(r"^Pss: +(\d+)", text, re.MULTILINE)[1]) for text in rollups) / 1024


def report(name, value, limit, unit, detail=""):
    print(
        f"{'met   ' if value <= limit else 'MISSED'} {name}: {value:,.2f} {unit} (at most {limit:,}). {detail}".strip()
    )
    return value <= limit
