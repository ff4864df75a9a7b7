"""Hard use in full: .venv/bin/python -m benchmarks.faults [kills | endurance]. It fails at any loss.

The kills need PostgreSQL, Redis and their clients.
"""

import argparse
import sys
import time

from benchmarks.rig import report
from tests.rig import network
from tests.rig.endurance import endurance
from tests.rig.kills import kills


def survives_kills(count, seed):
    began = time.monotonic()
    happened = ", ".join(f"{number:,} {what}" for what, number in kills(count, seed).items())
    print(f"met    {count} kills in {time.monotonic() - began:.0f} s, with nothing lost or sent twice: {happened}")


def endures():
    _, (memory, descriptors), (later, more) = endurance(50, 20_000)
    results = [
        report("memory in the last third of 20,000 calls", later / memory, 1.02, "times", f"{later:.0f} MiB."),
        report("descriptors in that third", more - descriptors, 8, "more", f"{more} are open."),
    ]
    return all(results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=("kills", "endurance"), help="default: both")
    parser.add_argument("--kills", type=int, default=200, help="default: 200")
    parser.add_argument("--seed", type=int, default=1, help="chooses the compartments and the moments (default: 1)")
    options = parser.parse_args()
    network.isolate()
    if options.part != "endurance":
        survives_kills(options.kills, options.seed)
    return 0 if options.part == "kills" or endures() else 1


if __name__ == "__main__":
    sys.exit(main())
