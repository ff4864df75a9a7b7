"""Follows each wait for a lock to its first blocker, and decides whether that session may be ended."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from bulkhead.common.text.figures import counted
from bulkhead.triage.databases.model import Fault, Kind, Session, SqlServer, State
from bulkhead.triage.databases.words import doing, duration, holders, named, told
from bulkhead.triage.finding import code

# A busy database always has some waits. One that lasts this many seconds is harm.
_LONG_WAIT = 5
# A transaction that has been idle for this many seconds is not just between two statements.
_LEFT_OPEN = 10
# Some of these idle in a transaction on one connection while they work on another.
_MAINTENANCE = re.compile(
    r"dump|backup|restore|barman|backrest|wal-?g\b|migrat|flyway|liquibase|alembic|sqitch|gh-?ost\b|pt-online|pt-osc"
    r"|repack|pgcopydb|debezium|replica(?:t|$)",
    re.I,
)
# Programs wait for these by design, as when they elect a leader or build an index concurrently.
_PATIENT = ("an advisory lock", "older transactions to end")
_DDL = re.compile(r"(?:alter|drop|truncate|create|rename|reindex|lock|vacuum|cluster|optimize|refresh|flush)\b", re.I)


def is_maintenance(session: Session) -> bool:
    """Return whether a session is the server's own, or its name says that it is a backup, a migration or the like."""
    return bool(session.duty or _MAINTENANCE.search(session.application) or _MAINTENANCE.search(session.user))


def end_statement(kind: str, id: int) -> str:
    return f"select pg_terminate_backend({id})" if kind == "postgres" else f"KILL {id}"


def analyse(server: SqlServer) -> Iterator[Fault]:
    by_id = {each.id: each for each in server.sessions}
    behind: dict[int, list[Session]] = defaultdict(list)
    in_cycles, unexplained = list[Session](), list[Session]()
    for waiter in server.sessions:
        if waiter.is_own or waiter.duty.startswith("autovacuum") or not _is_held_up(waiter, by_id):
            continue
        ahead = _ahead(waiter, by_id)
        firsts = [each for each in ahead if not _is_held_up(each, by_id)]
        for first in firsts:
            behind[first.id].append(waiter)
        if not firsts and waiter.waited >= _LONG_WAIT:
            (in_cycles if ahead and all(each.blockers for each in ahead) else unexplained).append(waiter)
    for id, waiters in sorted(behind.items(), key=lambda pair: (-len(pair[1]), -by_id[pair[0]].seconds)):
        first = by_id[id]
        is_stuck = first.state in (State.IN_TRANSACTION, State.PREPARED) and first.seconds >= _LEFT_OPEN
        # Among many short transactions, the one that is first just now is not to blame.
        has_lasted = first.state is State.UNKNOWN or max(first.seconds, first.transaction_seconds or 0) >= _LONG_WAIT
        if not first.is_own and (is_stuck or (has_lasted and max(each.waited for each in waiters) >= _LONG_WAIT)):
            chain = _chain(server.kind, first, sorted(waiters, key=lambda each: -each.waited), is_stuck)
            yield replace(chain, blocker=first)
    if in_cycles:
        cause = (
            f"{counted(len(in_cycles), 'session')} wait in or behind a cycle of locks, which the server has not broken"
        )
        evidence = [f"{told(each)} (behind {', '.join(map(str, each.blockers))})" for each in in_cycles[:6]]
        setting = "deadlock_timeout" if server.kind == "postgres" else "innodb_deadlock_detect"
        advice = (f"Ending any one session in the cycle frees the others. Check {code(setting)}.",)
        yield Fault(Kind.LOCKS, cause, evidence, 0.85, advice, tuple(in_cycles))
    if unexplained:
        yield _unexplained(server, sorted(unexplained, key=lambda each: -each.waited))


def _is_held_up(session: Session, by_id: dict[int, Session]) -> bool:
    if session.waits_for in _PATIENT:
        return any(by_id[id].state is State.IN_TRANSACTION for id in session.blockers if id in by_id)
    return bool(session.waits_for)


def _ahead(waiter: Session, by_id: dict[int, Session]) -> list[Session]:
    found: dict[int, Session] = {}
    ids = list(waiter.blockers)
    while ids:
        if (id := ids.pop()) in by_id and id not in found:
            found[id] = by_id[id]
            ids += found[id].blockers if _is_held_up(found[id], by_id) else ()
    return list(found.values())


def _chain(kind: str, first: Session, waiters: list[Session], is_stuck: bool) -> Fault:
    whose = "; ".join(name for name, _ in holders(waiters)[:3])
    cause = f"{named(first)} {doing(first)}, and holds a lock that blocks {counted(len(waiters), 'session')} ({whose})"
    evidence, victims, advice = [told(first), *map(told, waiters[:4])], tuple(waiters), []
    # A waiting ALTER makes even readers queue, although the first blocker alone would not have held them up.
    ddl = next((a for a in waiters if _DDL.match(a.statement) and any(a.id in b.blockers for b in waiters)), None)
    if ddl:
        cause += f". Others queue behind session {ddl.id}, which waits to run {ddl.statement}"
        cancel = f"select pg_cancel_backend({ddl.id})" if kind == "postgres" else f"KILL QUERY {ddl.id}"
        advice.append(f"Cancelling the waiting statement with {code(cancel)} also frees those behind it.")
    if all(each.waits_for in _PATIENT for each in waiters if first.id in each.blockers):
        return Fault(Kind.LOCKS, cause, evidence, 0.55, tuple(advice), victims, if_confirmed=0.8)
    if first.state is State.PREPARED:
        how = "COMMIT PREPARED or ROLLBACK PREPARED" if kind == "postgres" else "XA COMMIT or XA ROLLBACK"
        advice.append(f"It has no session to end. Ask its transaction manager how it should end, and then use {how}.")
    elif is_maintenance(first):
        advice.append(
            "No fix is offered, because the blocker looks like a backup, a migration or the server's own work."
        )
    elif is_stuck:
        setting = "idle_in_transaction_session_timeout" if kind == "postgres" else "wait_timeout"
        advice.append(f"Ending the session rolls its transaction back. {code(setting)} limits how long one can idle.")
        return Fault(Kind.LOCKS, cause, evidence, 0.92, tuple(advice), victims, ends=first.id)
    else:
        end = code(end_statement(kind, first.id))
        advice.append(f"No fix is offered, because the blocker may be at work. If it can be given up, use {end}.")
    return Fault(Kind.LOCKS, cause, evidence, 0.85, tuple(advice), victims)


def _unexplained(server: SqlServer, waiters: list[Session]) -> Fault:
    longest = waiters[0]
    cause = (
        f"{counted(len(waiters), 'session')} waited up to {duration(longest.waited)} for {longest.waits_for}, "
        "and the server does not show who holds it"
    )
    older = [
        each
        for each in server.sessions
        if (each.transaction_seconds or 0) >= longest.waited and not (each.waits_for or each.is_own)
    ]
    evidence = [
        *map(told, waiters[:4]),
        *(f"older than the wait, so it may be the holder: {told(e)}" for e in older[:5]),
    ]
    return Fault(Kind.LOCKS, cause, evidence, 0.75, victims=tuple(waiters))
