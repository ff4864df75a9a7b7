"""Which waiting notifications a channel gets next, and when. Pure: every time is given, in seconds of any one clock.

Approvals go first, then what is critical, then the rest in order. Several that go together become one summary.
"""

import math
from dataclasses import dataclass, field

from bulkhead.common.types import Json

# More than this many of one event are a burst. It is held until it pauses, so that one summary covers it.
_BURST = 10
_PAUSE_SECONDS, _LONGEST_BURST_SECONDS = 1, 10
# Whatever has waited this long counts as urgent, so that a stream of critical news cannot keep it out.
_OVERDUE_SECONDS = 60
_URGENT_EXTRA = 4
# A summary names at most this many, and stands for at most that many. Both keep it within a channel's size limit.
NAMED, _SUMMARISED = 30, 1000


@dataclass(frozen=True)
class Rate:
    """What a kind of channel allows, and what its readers can follow."""

    # People read it. Any other channel is a program, which gets each approval, and each kind of event, separately.
    is_chat: bool
    # Up to this many that are due together are still sent one by one.
    few: int
    gap_seconds: float = 0
    # It takes `most` messages within `window_seconds`. The last `for_approvals` of those are for nothing else.
    most: float = math.inf
    window_seconds: float = 0
    for_approvals: int = 0
    # After `in_a_row` messages other than approvals, there is one more every `refill_seconds`.
    in_a_row: float = math.inf
    refill_seconds: float = 1


RATES = {
    # https://docs.slack.dev/apis/web-api/rate-limits
    "slack": Rate(is_chat=True, few=3, gap_seconds=1, in_a_row=12, refill_seconds=15),
    # https://learn.microsoft.com/connectors/teams/ allows the Flow bot 25 posts in 300 s.
    "teams": Rate(
        is_chat=True, few=3, gap_seconds=1, most=25, window_seconds=300, for_approvals=5, in_a_row=8, refill_seconds=40
    ),
    "webhook": Rate(is_chat=False, few=_BURST),
}


@dataclass(eq=False)
class Waiting:
    order: int
    news: Json
    posted: float
    held_until: float = -math.inf

    @property
    def event(self) -> str:
        return str(self.news["event"])


def is_urgent(news: Json) -> bool:
    return news["event"] == "budget" or news.get("severity") == "critical"


@dataclass
class Pace:
    """What one channel has lately been sent."""

    rate: Rate
    # The times of the messages that may still be within the window.
    sent: list[float] = field(default_factory=list)
    _not_before: float = -math.inf
    _refilled_at: float = -math.inf

    def note_sent(self, now: float, *, approval: bool) -> None:
        self.sent = [*self._recent(now), now]
        self.wait(now, 0)
        if not approval:
            self._refilled_at = max(self._refilled_at, now) + self.rate.refill_seconds

    def wait(self, now: float, seconds: float) -> None:
        self._not_before = now + max(seconds, self.rate.gap_seconds)

    def is_open(self, now: float) -> bool:
        return now >= self._not_before and len(self._recent(now)) < self.rate.most

    def spare(self, now: float) -> float:
        """Return how many more messages the window takes before only approvals may go."""
        return self.rate.most - self.rate.for_approvals - len(self._recent(now))

    def room(self, now: float, *, urgent: bool) -> float:
        """Return how many messages other than approvals may go now."""
        used = max(self._refilled_at - now, 0) / self.rate.refill_seconds
        return min(self.spare(now), self.rate.in_a_row + (_URGENT_EXTRA if urgent else 0) - used)

    def _recent(self, now: float) -> list[float]:
        return [each for each in self.sent if now - each < self.rate.window_seconds]


def choose(waiting: list[Waiting], pace: Pace, now: float) -> list[Waiting]:
    """Return what the next message covers, or nothing if none may go yet. `waiting` has the oldest first."""
    if not pace.is_open(now):
        return []
    approvals = [each for each in waiting if each.event == "approval"]
    due = _due([each for each in waiting if each.event != "approval"], now)
    if approvals:
        return _with_approvals(approvals, due, pace, now)
    if not due:
        return []
    urgent = [each for each in due if is_urgent(each.news)]
    is_overdue = now - due[0].posted > _OVERDUE_SECONDS
    room = pace.room(now, urgent=bool(urgent) or is_overdue)
    if room < 1:
        return []
    if urgent and len(urgent) <= min(pace.rate.few, room) and (room >= 2 or not is_overdue):
        return urgent[:1]
    first = (urgent or due)[0]
    together = [each for each in due if pace.rate.is_chat or each.event == first.event]
    if len(together) <= min(pace.rate.few, room):
        return [first]
    return sorted(together, key=lambda each: not is_urgent(each.news))[:_SUMMARISED]


def _with_approvals(approvals: list[Waiting], due: list[Waiting], pace: Pace, now: float) -> list[Waiting]:
    # With nothing else waiting, it is worth a second for people to hear of the incident before its fix.
    incident = approvals[0].news["incident"]
    is_its_opening = len(due) == 1 and due[0].event == "opened" and due[0].news["incident"] == incident
    if len(approvals) == 1 and is_its_opening and pace.room(now, urgent=False) >= 1:
        return due
    if pace.rate.is_chat and len(approvals) > min(pace.rate.few, pace.spare(now)):
        return approvals[:NAMED]
    return approvals[:1]


def _due(waiting: list[Waiting], now: float) -> list[Waiting]:
    due = []
    for event in {each.event for each in waiting}:
        alike = [each for each in waiting if each.event == event]
        ready = [each for each in alike if each.held_until <= now]
        if len(alike) <= _BURST:
            due += ready
        elif now - alike[-1].posted >= _PAUSE_SECONDS or now - alike[0].posted >= _LONGEST_BURST_SECONDS:
            due += alike
        elif sum(is_urgent(each.news) for each in alike) <= _BURST:
            due += (each for each in ready if is_urgent(each.news))
    return sorted(due, key=lambda each: each.order)
