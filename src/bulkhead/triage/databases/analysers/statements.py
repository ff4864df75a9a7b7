"""Finds statements that are slow now.

A database's statistics are totals since their last reset. They cannot say when a statement became slow, but two
readings give its present time, which can be compared with its mean until then.
"""

from collections.abc import Iterator

from bulkhead.common.text.figures import counted
from bulkhead.triage.databases.analysers.locks import is_maintenance
from bulkhead.triage.databases.model import Fault, Kind, SqlServer, State
from bulkhead.triage.databases.words import duration, named, told

_FEWEST_RUNS, _SLOW, _TIMES = 2, 0.1, 10
_LONG = 60


def analyse(server: SqlServer) -> Iterator[Fault]:
    slower = []
    for key in server.earlier.keys() & server.later.keys():
        before, after = server.earlier[key], server.later[key]
        if (runs := after.calls - before.calls) >= _FEWEST_RUNS:
            now, usual = (after.seconds - before.seconds) / runs, before.seconds / before.calls
            if now >= max(_SLOW, _TIMES * usual):
                said = f"took {duration(now)} in each of {runs:,} runs just now, against a mean of {duration(usual)}"
                slower.append((now * runs, f"{said} in its {before.calls:,} earlier runs: {after.statement}"))
    if slower:
        lines = [f"a statement {said}" for _, said in sorted(slower, reverse=True)[:5]]
        evidence = [*lines, "the statistics have no history, so they do not show when or why that began"]
        yield Fault(Kind.SLOW, lines[0], evidence, 0.55, if_confirmed=0.7)
    running = [
        each
        for each in server.sessions
        if each.state is State.ACTIVE
        and each.seconds >= _LONG
        and not (each.is_own or each.waits_for or each.waits_for_standby or is_maintenance(each))
    ]
    if running:
        longest, *others = running = sorted(running, key=lambda each: -each.seconds)
        cause = f"{named(longest)} has been running one statement for {duration(longest.seconds)}"
        cause += f", and {counted(len(others), 'other')} for over a minute" if others else ""
        yield Fault(Kind.SLOW, cause, list(map(told, running[:5])), 0.4, victims=tuple(running))
