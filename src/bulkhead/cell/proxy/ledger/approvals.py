"""Approvals. Each permits its listed steps, once each.

Every change of state follows TRANSITIONS, and is committed before anything acts on it. A step enters `sending` only
from `waiting`, only after a yes, and before its first byte leaves. It goes back to `waiting` only when the service has
said that it did not apply it. So nothing is sent without a yes, and nothing is applied twice, even in a crash.
"""

import asyncio
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from bulkhead.cell.messages.gateway_proxy import Approval, ApprovalSubject
from bulkhead.cell.proxy import telemetry
from bulkhead.cell.proxy.ledger import progress
from bulkhead.cell.proxy.ledger.audit import Audit
from bulkhead.cell.proxy.ledger.steps import Draft, Steps
from bulkhead.common.errors import BulkheadError
from bulkhead.common.ids import new_id
from bulkhead.common.ipc.message import encode, typed
from bulkhead.common.times import timestamp
from bulkhead.common.types import BY_SETTINGS, ON_BEHALF, PLAN, ApprovalKind, ApprovalState, Json
from bulkhead.connectors.base.kind import Outcome
from bulkhead.store.database import Database

TRANSITIONS: dict[ApprovalState, set[ApprovalState]] = {
    "pending": {"approved", "denied", "expired", "cancelled"},
    "approved": {"sending", "failed", "expired", "cancelled"},
    "sending": {"done", "accepted", "failed", "unknown", "approved"},
}
UNDO_SECONDS = 86_400
_OPEN = "state IN ('pending', 'approved')"
_INSERT = (
    "INSERT INTO approvals (id, kind, state, scope, digest, created, expires, details)"
    " VALUES (?, ?, 'pending', ?, ?, ?, ?, ?)"
)
_UPDATE = (
    "UPDATE approvals SET state = ?2, outcome = ?3, status = ?4, ended = ?5, decided_by = coalesce(decided_by, ?6),"
    " decided = coalesce(decided, iif(?6 IS NULL, NULL, ?7)) WHERE id = ?1"
)
_CLOSE_STEPS = (
    "UPDATE steps SET state = iif(sent IS NULL, 'skipped', 'failed') WHERE approval = ? AND state = 'waiting'"
)
# The other approvals that are open for the same action as a step.
_TWINS = (
    f"{_OPEN} AND id != ?1 AND id IN (SELECT approval FROM step_keys WHERE key IN"
    " (SELECT key FROM step_keys WHERE approval = ?1 AND number = ?2))"
)
Entries = list[tuple[str, dict[str, object]]]


class Approvals:
    def __init__(self, db: Database, audit: Audit, life: float, now: Callable[[], float] = time.time) -> None:
        self.db, self._audit, self._life, self.now = db, audit, life, now
        self.steps = Steps(db)
        self._changed = asyncio.Event()
        self._moved: list[tuple[Approval, str | None]] = []
        cut_off = Outcome("unknown", "The cell stopped while this was being sent. Check the service.")
        for approval in self._select("state = 'sending'"):
            for step in self.steps.of(approval.id):
                self.end_step(approval.id, step.number, cut_off)
            self.end(
                approval.id, "unknown", cut_off.text if approval.part_of else "The cell stopped during the change."
            )
        gone = "The cell restarted, and its request is gone."
        self.void(gone, lambda each: each.kind == ON_BEHALF or each.decided_by == BY_SETTINGS)

    def find(self, scope: str, drafts: list[Draft], kind: ApprovalKind, turn: str) -> Approval | None:
        """Return the open approval for just these steps in this scope, or their denial in this turn."""
        self.expire()
        denied = "state = 'denied' AND details ->> 'turn' = ?"
        has_key = "id IN (SELECT approval FROM step_keys WHERE key IN (SELECT value FROM json_each(?)))"
        where = f"{has_key} AND scope = ? AND kind = ? AND ({_OPEN} OR {denied})"
        found = self._select(where, json.dumps(drafts[0].keys), scope, kind, turn)
        return next((each for each in found if self.steps.pair(each.id, drafts)), None)

    def add(
        self, scope: str, digest: str, kind: ApprovalKind, subject: ApprovalSubject, drafts: list[Draft]
    ) -> Approval:
        """Open an approval. Its steps' bodies and diffs are erased when it ends."""
        id, now = new_id("a"), self.now()
        with self._audit.commit() as entries:
            self.db.execute(_INSERT, id, kind, scope, digest, now, now + self._life, encode(subject).decode())
            for number, draft in enumerate(drafts, 1):
                self.steps.insert(id, number, draft)
            about = {"undoes": subject.undoes, "steps": len(drafts) if kind == PLAN else None}
            entries.append(("approval", {"approval": id, "state": "pending", **_audited(self.get(id)), **about}))
        approval = self.get(id)
        telemetry.approval(approval, None)
        return approval

    def decide(self, id: str, digest: str | None, state: ApprovalState, by: str, reason: str | None = None) -> Approval:
        """Approve or deny. A no also takes back an unused yes, and stops a plan that is running."""
        self.expire()
        approval = self.get(id)
        if state == "approved" and digest != approval.digest:
            raise BulkheadError(f"That digest is not the one of approval {id}. Look at it again.", "conflict")
        if approval.state == "pending":
            with self._commit() as entries:
                self._enter(entries, approval, state, reason, by=by)
        elif state == "denied" and "waiting" in self.steps.states(id):
            did = "took the approval back" if approval.state == "approved" else "stopped the change"
            self.end(id, "cancelled", f"{by} {did}{f': {reason}' if reason else ''}".rstrip(".") + ".", by)
        else:
            raise BulkheadError(f"Approval {id} is {approval.state}, and no longer pending.", "conflict")
        return self.get(id)

    def begin_step(self, id: str, number: int, sent_as: str) -> bool:
        """Record that a step is about to be sent. Returns False if it must not be."""
        approval = self.get(id)
        if approval.expires <= timestamp(self.now()):
            self.end(id, "expired", "It expired." if approval.state == "sending" else None)
        if self.get(id).state not in ("approved", "sending"):
            return False
        with self._commit() as entries:
            begin = "UPDATE steps SET state = 'sending', sent = ?, sent_as = ? WHERE state = 'waiting'"
            values = (timestamp(self.now()), sent_as, id, number)
            if not self.db.execute(f"{begin} AND approval = ? AND number = ? RETURNING 1", *values):
                return False
            self._enter(entries, approval, "sending")
            self._note_step(entries, approval, number)
            for twin in self._select(_TWINS, id, number) if self.steps.of(id, number)[0].writes else ():
                self._end(
                    entries, twin, "cancelled", f"Approval {id} makes the same change, so this one is not needed."
                )
        return True

    def end_step(self, id: str, number: int, outcome: Outcome, status: int | None = None, again: bool = False) -> None:
        """Record what became of a step that was being sent. With `again`, it was not applied and may be tried again."""
        approval = self.get(id)
        with self._commit() as entries:
            state = "waiting" if again and not approval.stopped else outcome.state
            end = "UPDATE steps SET state = ?, outcome = ?, status = ? WHERE state = 'sending'"
            values = (state, outcome.text, status, id, number)
            if not self.db.execute(f"{end} AND approval = ? AND number = ? RETURNING 1", *values):
                return
            if outcome.undo:
                undo = (id, number, self.now() + UNDO_SECONDS, encode(outcome.undo).decode())
                self.db.execute("INSERT INTO reversals VALUES (?, ?, ?, ?)", *undo)
            self._note_step(entries, approval, number)
            if self.steps.states(id) == {"waiting"}:
                self._enter(entries, approval, "approved", outcome.text, status)
            if approval.stopped or not approval.incomplete:
                self._conclude(entries, approval)

    def end(self, id: str, state: ApprovalState, why: str | None, by: str | None = None) -> None:
        """Let no further step be sent. If one was sent already, its steps decide the state, and `state` does not."""
        if (approval := self.get(id)).state in TRANSITIONS:
            with self._commit() as entries:
                self._end(entries, approval, state, why, by)

    def move(self, id: str, state: ApprovalState, outcome: str | None = None) -> None:
        """Change the state of an approval that has no steps of its own."""
        with self._commit() as entries:
            self._enter(entries, self.get(id), state, outcome)

    def void(self, reason: str, which: Callable[[Approval], bool] = lambda _: True, *, running: bool = False) -> int:
        """Cancel the open approvals that `which` picks, and return how many they were. `running` adds started plans."""
        started = self._select("state = 'sending' AND kind = 'plan'") if running else []
        return self._end_all([each for each in self.open() + started if which(each)], "cancelled", reason)

    def expire(self) -> None:
        self._end_all(self._select(f"{_OPEN} AND expires <= ?", self.now() + 0.001), "expired", None)

    def _end_all(self, approvals: list[Approval], state: ApprovalState, why: str | None) -> int:
        if approvals:
            with self._commit() as entries:
                for approval in approvals:
                    self._end(entries, approval, state, why)
        return len(approvals)

    def _end(
        self, entries: Entries, approval: Approval, state: ApprovalState, why: str | None, by: str | None = None
    ) -> None:
        stop = "UPDATE approvals SET stopped = ?, ended_by = ? WHERE id = ? AND stopped IS NULL"
        self.db.execute(stop, why, by, approval.id)
        self.db.execute(_CLOSE_STEPS, approval.id)
        if self.steps.states(approval.id) <= {"skipped"}:
            self._enter(entries, approval, state, why, by=by)
        else:
            self._conclude(entries, self.get(approval.id))

    def _conclude(self, entries: Entries, approval: Approval) -> None:
        """End the approval if all of its steps have ended."""
        if not self.steps.states(approval.id) & {"waiting", "sending"}:
            steps = self.steps.of(approval.id)
            state, outcome = progress.ending(steps, approval.stopped, approval.incomplete)
            self._enter(
                entries, approval, state, outcome, steps[0].status if len(steps) == 1 else None, approval.ended_by
            )

    def _enter(
        self,
        entries: Entries,
        approval: Approval,
        state: ApprovalState,
        outcome: str | None = None,
        status: int | None = None,
        by: str | None = None,
    ) -> None:
        """Change an approval's state, if its present state leads there."""
        if state in TRANSITIONS.get(approval.state, ()):
            now, has_ended = timestamp(self.now()), state not in TRANSITIONS
            self.db.execute(_UPDATE, approval.id, state, outcome, status, now if has_ended else None, by, now)
            if has_ended:
                self.db.execute(_CLOSE_STEPS, approval.id)
            facts = {"state": state, "by": by, "outcome": outcome, "status": status}
            entries.append(("approval", {"approval": approval.id, **facts, **_audited(approval)}))
            self._moved.append((replace(approval, state=state, status=status), by))

    def _note_step(self, entries: Entries, approval: Approval, number: int) -> None:
        if approval.kind == PLAN:
            (step,) = self.steps.of(approval.id, number)
            about = {name: getattr(step, name) for name in ("connector", "method", "url", "state", "status")}
            entries.append(("step", _audited(approval) | {"approval": approval.id, "step": number} | about))

    @contextmanager
    def _commit(self) -> Iterator[Entries]:
        """Once the block's changes are on the disk, tell those who wait for them."""
        self._moved = []
        with self._audit.commit() as entries:
            yield entries
        for approval, by in self._moved:
            telemetry.approval(approval, by)
        self._changed.set()
        self._changed = asyncio.Event()
        if any(approval.state not in TRANSITIONS for approval, _ in self._moved):
            self.erase_bodies()

    def erase_bodies(self) -> None:
        """Erase the bodies of approvals that have ended, and former values that are past their day.

        Many take time, so other work goes on between them.
        """
        ended = "SELECT DISTINCT id FROM bodies CROSS JOIN approvals ON id = approval WHERE state NOT IN (?, ?, ?)"
        rows = self.db.execute(f"{ended} LIMIT 2", *TRANSITIONS)
        if rows:
            self.db.execute("DELETE FROM bodies WHERE approval = ?", rows[0][0])
        if len(rows) > 1:
            asyncio.get_running_loop().call_later(0.005, self.erase_bodies)
        else:
            self.db.execute("DELETE FROM reversals WHERE until <= ?", self.now())
            self.db.forget_deleted()

    async def decision(self, id: str) -> None:
        """Wait until the approval is no longer pending."""
        while self.get(id).state == "pending":
            left = self.db.execute("SELECT expires FROM approvals WHERE id = ?", id)[0][0] - self.now()
            with suppress(TimeoutError):
                async with asyncio.timeout(max(left, 0.01)):
                    await self._changed.wait()
            self.expire()

    def get(self, id: str) -> Approval:
        found = self._select("id = ?", id)
        if not found:
            raise BulkheadError(f"There is no approval {id}. `bulkhead approvals list` shows them.", "not_found")
        return found[0]

    def open(self) -> list[Approval]:
        return self._select(f"{_OPEN} ORDER BY rowid")

    def count_open(self, call: str, scope: str) -> tuple[int, ...]:
        """Return how many approvals are open for this call, for its scope, and in all."""
        counts = "total(scope = ?2 AND details ->> 'call' = ?1), total(scope = ?2), count(*)"
        return tuple(map(int, self.db.execute(f"SELECT {counts} FROM approvals WHERE {_OPEN}", call, scope)[0]))

    def of_scope(self, scope: str) -> list[Approval]:
        self.expire()
        return self._select("scope = ? ORDER BY rowid", scope)

    def listing(self, state: ApprovalState | None, limit: int) -> list[Approval]:
        """Return the latest approvals in a state, or in any, oldest first."""
        self.expire()
        if state is None:
            return self._select("1 ORDER BY rowid DESC LIMIT ?", limit)[::-1]
        return self._select("state = ? ORDER BY rowid DESC LIMIT ?", state, limit)[::-1]

    def _select(self, where: str, *parameters: object) -> list[Approval]:
        rows = self.db.execute(f"SELECT * FROM approvals WHERE {where}", *parameters)
        return [_from_row(dict(row)) for row in rows]


def _from_row(row: Json) -> Approval:
    columns = row | {"created": timestamp(row["created"]), "expires": timestamp(row["expires"])}
    subject = json.loads(columns.pop("details"))
    return typed(subject | columns, Approval)


def _audited(approval: Approval) -> Json:
    """Return the fields that each of an approval's entries in the audit log has."""
    names = ("kind", "person", "thread", "call", "connector", "method", "url", "digest")
    return {name: getattr(approval, name) for name in names}
