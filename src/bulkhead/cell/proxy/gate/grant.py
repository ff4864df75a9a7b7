"""What one call may do, and for whom. Every connection that the call makes is bound to its grant."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Protocol

from bulkhead.cell.messages.calls import ActionRecord
from bulkhead.cell.messages.shared import ApprovalUpdate
from bulkhead.cell.proxy.gate import budget
from bulkhead.cell.proxy.gate.action import Action
from bulkhead.cell.proxy.gate.policy import Decision
from bulkhead.common.credential import Credential
from bulkhead.common.tasks import Clock
from bulkhead.common.types import Json, Mode

_LISTED_REQUESTS = 100
# By connector: an idle inspector, which a call keeps until it ends. Closing its stack ends it.
Kept = dict[str, tuple[ExitStack, asyncio.StreamReader, asyncio.StreamWriter]]


class Change(Protocol):
    """A change's rehearsal or its real run."""

    async def takes(self, action: Action, decision: Decision) -> bool:
        """Deal with an action that was admitted, or return False to leave it to the gate."""


@dataclass
class Grant:
    # Identity knows the grant by this token. It never leaves the proxy in any other direction.
    token: str = field(repr=False)
    call: str
    person: str
    thread: str | None
    # A denial holds for the rest of this turn. Outside a thread, a call is a turn of its own.
    turn: str
    command: str
    mode: Mode
    connectors: frozenset[str]
    clock: Clock
    # This tells the caller of each change in an approval.
    tell: Callable[[ApprovalUpdate], None]
    # Whether its next refused read is offered to a person. A call that asks for this gets it once.
    escalates: bool = False
    change: Change | None = None
    # While this is set, the gate sends no write.
    rehearsing: bool = False
    approvals: set[str] = field(default_factory=set)
    # The thread is told of the call's first requests when it ends. The audit log has them all.
    requests: list[ActionRecord] = field(default_factory=list)
    request_count: int = 0
    # The first of its requests that were refused and were no plain reads.
    refused_writes: list[ActionRecord] = field(default_factory=list)
    # By connector and site: the credential of the latest action, and until when it may serve a read.
    credentials: dict[tuple[str, str], tuple[Credential, float]] = field(default_factory=dict, repr=False)
    # The requests that were refused before anything was sent, and the bytes that it has added to the ledger.
    refusals: int = 0
    ledger_bytes: int = 0
    # A call's requests wait in line for a connector's rate, so that other calls' requests come between them.
    lines: defaultdict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))
    inspectors: Kept = field(default_factory=dict)

    def charge_ledger(self, amount: int) -> None:
        budget.ledger.take(self.call, self.scope, amount)
        self.ledger_bytes += amount

    @contextmanager
    def holding(self) -> Iterator[Callable[[int], None]]:
        """The block gets a function with which it takes memory from the call's budget, until the block ends."""
        taken: list[int] = []

        def take(amount: int) -> None:
            if amount:
                budget.held.take(self.call, self.scope, amount)
                taken.append(amount)

        try:
            yield take
        finally:
            if taken:
                budget.held.give_back(self.call, self.scope, sum(taken))

    def count(self, record: ActionRecord) -> None:
        self.request_count += 1
        if self.request_count <= _LISTED_REQUESTS:
            self.requests.append(record)
        # A request for an address outside every connector has no class, as when az looks for its own updates.
        reads = record.effect == "read" or (not record.connector and record.method in ("GET", "HEAD"))
        if record.decision == "refuse" and not reads and len(self.refused_writes) < _LISTED_REQUESTS:
            self.refused_writes.append(record)

    @property
    def scope(self) -> str:
        """Who may use a yes that comes after the call has ended."""
        return f"thread:{self.thread}" if self.thread else f"person:{self.person}"

    @property
    def asker(self) -> Json:
        """The fields that each of the call's entries in the audit log has."""
        return {"person": self.person, "thread": self.thread, "call": self.call}
