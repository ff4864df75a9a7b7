"""Hard use in full: python -m benchmarks.faults [SEED]. It takes about half an hour, and fails at any loss."""

import sys

from benchmarks.rig import report
from tests.rig import network, storm


def main():
    network.isolate()
    done = storm.kills(200, int(sys.argv[1]) if sys.argv[1:] else 1)
    print("met    200 kills, with nothing lost or sent twice:", ", ".join(f"{n:,} {what}" for what, n in done.items()))
    _, (memory, descriptors), (later, more) = storm.endurance(50, 20_000)
    return int(
        not all(
            [
                report("memory in the last third of 20,000 calls", later / memory, 1.02, "times", f"{later:.0f} MiB."),
                report("descriptors in that third", more - descriptors, 8, "more", f"{more} are open."),
            ]
        )
    )


if __name__ == "__main__":
    sys.exit(main())
