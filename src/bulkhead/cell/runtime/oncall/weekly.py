"""Adds up incidents, verdicts, fixes and tokens by week."""

import time
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from statistics import median
from typing import NamedTuple
from zoneinfo import ZoneInfo

from bulkhead.cell.runtime import usage
from bulkhead.cell.runtime.oncall.tallies import Tallies
from bulkhead.cell.runtime.threads import Threads
from bulkhead.cell.runtime.time_text import unix_time
from bulkhead.common.errors import BulkheadError
from bulkhead.common.text.safe import one_line
from bulkhead.common.types import Json
from bulkhead.config.agent import Retention
from bulkhead.store.documents import Documents, newest_first

_PAGE = 250
# How long an answer waits for tallies that have to be made again.
_WAIT_SECONDS = 2
DEFINITIONS = {
    "Incidents": "A group of related alerts counts once. Its verdict, time and fixes go in the week that it opened.",
    "Accuracy": "Of the diagnoses that a person has judged, the share marked right. Only the latest verdict counts.",
    "Time to cause": (
        "The median time from an incident's opening until the agent first gave, or acted on, the cause that stands. "
        "It includes time in the queue and wrong diagnoses, but no incident for which no cause was found."
    ),
    "Fixes": (
        "The changes of incidents' threads, from the ledger. A plan is one fix, and an undo is none. Asked for: it "
        "needed a person's decision. Approved: a person said yes, whether or not it then worked. Automatic: the mode "
        "or a rule allowed it. Undone: the service took its undo."
    ),
    "Tokens and cost": (
        "All that the model used in that week, for questions and schedules too. The cost is in US dollars, and covers "
        "only tokens with a known price. Deleting a thread takes its tokens out."
    ),
}


class Group(NamedTuple):
    """As much of a group's leader as the figures need."""

    opened: float
    members: int
    threads: list[str]


@dataclass
class Sums:
    counts: Counter[str] = field(default_factory=Counter)
    to_cause: list[float] = field(default_factory=list)
    use: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Sums") -> None:
        self.counts.update(other.counts)
        self.use.update(other.use)
        self.to_cause += other.to_cause

    def figures(self) -> Json:
        counts, use = self.counts, usage.totals(self.use)
        return {
            **{name: counts[name] for name in ("incidents", "alerts", "judged", "right")},
            "accuracy": counts["right"] / counts["judged"] if counts["judged"] else None,
            "diagnosed": len(self.to_cause),
            "median_seconds_to_cause": round(median(self.to_cause), 3) if self.to_cause else None,
            "longest_seconds_to_cause": round(max(self.to_cause), 3) if self.to_cause else None,
            **{f"fixes_{name}": counts[name] for name in ("asked", "approved", "automatic", "undone")},
            **{name: use[name] for name in ("tokens", "cost", "unpriced_tokens")},
        }


class Calendar:
    """The latest weeks of a time zone, oldest first, each with its sums."""

    def __init__(self, weeks: int, zone: tzinfo, now: float) -> None:
        today = datetime.fromtimestamp(now, zone).replace(hour=0, minute=0, second=0, microsecond=0)
        monday = today - timedelta(days=today.weekday())
        self.mondays = [monday - timedelta(weeks=back) for back in reversed(range(weeks))]
        self._starts = [each.timestamp() for each in self.mondays]
        self.since = self._starts[0]
        self.sums = [Sums() for _ in self.mondays]

    def at(self, moment: float) -> Sums:
        return self.sums[bisect_right(self._starts, moment) - 1]


@dataclass(frozen=True)
class WeeklyFigures:
    retention: Retention
    store: Documents
    threads: Threads
    tallies: Tallies

    async def of(self, weeks: int, time_zone: str) -> Json:
        calendar = Calendar(weeks, _zone(time_zone), time.time())
        groups = await self._groups(calendar.since)
        tallies, left_out = await self._tallies(groups, calendar.since)
        verdicts = {each["incident"]: each["right"] async for each in self._since("verdict", calendar.since)}
        # After a merge and a split, two incidents can have the same thread.
        counted: set[str] = set()
        for id, group in groups.items():
            sums = calendar.at(group.opened)
            sums.counts.update(incidents=1, alerts=1 + group.members)
            if id in verdicts:
                sums.counts.update(judged=1, right=int(verdicts[id]))
            if not (tally := tallies.get(id)):
                continue
            if tally["to_cause"] is not None:
                sums.to_cause.append(tally["to_cause"])
            for thread in tally["fixes"].keys() - counted:
                sums.counts.update(figure for each in tally["fixes"][thread].values() for figure in each)
                counted.add(thread)
        async for moment, _, amounts in usage.records(self.store, calendar.since):
            calendar.at(moment).use.update(amounts)
        total = Sums()
        for sums in calendar.sums:
            total.add(sums)
        rows = [
            {"start": monday.date().isoformat(), **sums.figures()}
            for monday, sums in zip(calendar.mondays, calendar.sums, strict=True)
        ]
        figures = total.figures()
        if figures["unpriced_tokens"]:
            left_out.append(f"{figures['unpriced_tokens']:,} tokens have no known price, so the cost leaves them out.")
        left_out += self._past_retention(calendar.since)
        about = {"time_zone": time_zone, "left_out": left_out, "definitions": DEFINITIONS}
        return {"weeks": rows[::-1], "total": figures, **about}

    async def _groups(self, since: float) -> dict[str, Group]:
        found = {}
        async for each in self._since("incident", since):
            if not each.get("parent") and (opened := unix_time(each["opened"])) >= since:
                found[each["id"]] = Group(opened, len(each.get("member_ids", ())), each["threads"])
        return found

    async def _tallies(self, groups: dict[str, Group], since: float) -> tuple[dict[str, Json], list[str]]:
        """Return the investigated groups' tallies, and a sentence for each thing that they lack."""
        tallies = {each["id"]: each async for each in self._since("tally", since)}
        events = {each["id"]: each["events"] async for each in self._since("thread", since)}
        undos = defaultdict[str, list[str]](list)
        for undo, thread in (await self.threads.undos()).items():
            undos[thread].append(undo)
        stale = {}
        for id, group in groups.items():
            tally = tallies.get(id)
            # An undo can come long after its thread's last event.
            ended = [undo for thread in (tally["events"] if tally else group.threads) for undo in undos.get(thread, ())]
            if group.threads and not (tally and await self._is_true(tally, group, events, ended)):
                stale[id] = ended
        renewed = await self.tallies.renew(stale, _WAIT_SECONDS) if stale else {}
        tallies |= renewed
        left_out = []
        if late := len(stale) - len(renewed):
            left_out.append(
                f"The fixes and times to cause of {_incidents(late)} are missing or out of date, since they have not "
                "been read yet. Look again shortly. If that lasts, the cell's log says why."
            )
        if deleted := sum(None in tally["events"].values() for id, tally in tallies.items() if id in groups):
            left_out.append(
                f"A thread of {_incidents(deleted)} was deleted. Its tokens are left out, and its time to cause may be."
            )
        return tallies, left_out

    async def _is_true(self, tally: Json, group: Group, events: dict[str, int], undos: list[str]) -> bool:
        """Return whether nothing has happened that could change a tally."""
        same_group = (tally["threads"], tally["members"]) == (group.threads, group.members)
        if not same_group or tally["open"] or not set(undos) <= set(tally["undos"]):
            return False
        for thread, count in tally["events"].items():
            now = events.get(thread)
            if count and not now:  # It has been deleted, or it came with a merge and is older than the first week.
                now = (await self.threads.summary(thread) or {}).get("events")
            if now != count:
                return False
        return True

    def _past_retention(self, since: float) -> list[str]:
        ages = {"Resolved incidents": self.retention.incidents_days, "Threads": self.retention.threads_days}
        return [
            f"{what} are deleted after {days:g} days, so the weeks before that are incomplete."
            for what, days in ages.items()
            if days and time.time() - days * 86_400 > since
        ]

    async def _since(self, kind: str, since: float) -> AsyncIterator[Json]:
        """Yield the records that may be from that time on. An order is never below the time at which it was given."""
        async for record in newest_first(self.store, kind, _PAGE):
            if record["order"] < since * 1e6:
                return
            yield record


def _incidents(count: int) -> str:
    return "1 incident" if count == 1 else f"{count:,} incidents"


def _zone(name: str) -> tzinfo:
    try:
        return UTC if name == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise BulkheadError(f'There is no time zone "{one_line(name, 64)}". Give one such as Europe/Berlin.') from None
