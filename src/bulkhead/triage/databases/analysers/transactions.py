"""Finds transactions that stay open, IDs that are about to wrap around, and a primary that refuses writes."""

from collections.abc import Iterator

from bulkhead.common.text.figures import counted
from bulkhead.triage.databases.analysers.locks import is_maintenance
from bulkhead.triage.databases.model import Fault, Kind, SqlServer
from bulkhead.triage.databases.words import duration, named, told
from bulkhead.triage.finding import code, plain

_LONG = 600
# PostgreSQL refuses writes three million IDs before they would wrap around.
_LAST_ID = 2**31 - 3_000_000
_OLD, _CRITICAL = 1_000_000_000, 1_900_000_000


def analyse(server: SqlServer) -> Iterator[Fault]:
    yield from _long(server)
    yield from _wraparound(server)
    if server.read_only and not server.is_replica:
        if server.is_replica is None:
            cause = f"it refuses writes, since {server.read_only}, and whether it is a replica cannot be read"
            yield Fault(Kind.READ_ONLY, cause, [server.read_only], 0.4, if_confirmed=0.7)
        else:
            cause = f"it is no replica, and yet it refuses writes: {server.read_only}"
            advice = ("Find out why before you switch it back. A failover or a full disk sets this on purpose.",)
            yield Fault(Kind.READ_ONLY, cause, [server.read_only], 0.7, advice, if_confirmed=0.9)


def _long(server: SqlServer) -> Iterator[Fault]:
    blockers = {id for each in server.sessions for id in each.blockers}
    long = [
        each
        for each in server.sessions
        if (each.transaction_seconds or 0) >= _LONG
        and not (each.is_own or each.waits_for or each.id in blockers or is_maintenance(each))
    ]
    if not long:
        return
    long.sort(key=lambda each: -(each.transaction_seconds or 0))
    cause = f"{named(long[0])} has kept a transaction open for {duration(long[0].transaction_seconds or 0)}"
    cause += f", as have {counted(len(long) - 1, 'other')}" if long[1:] else ""
    cause += ". No session was seen waiting for it, but it can keep old rows from being cleaned up"
    yield Fault(Kind.LONG_TRANSACTION, cause, list(map(told, long[:5])), 0.4)


def _wraparound(server: SqlServer) -> Iterator[Fault]:
    # An owner may have told autovacuum to begin late, and until it is overdue all is as planned.
    old = [(age, key) for key, (age, due) in server.ages.items() if age >= min(max(_OLD, 1.1 * due), _CRITICAL)]
    if not old:
        return
    age, (database, kind) = max(old)
    left = f"{_LAST_ID - age:,} more can be used before it refuses writes" if age < _LAST_ID else "it refuses writes"
    cause = f"the oldest {kind} ID of database {plain(database)} is {age:,} old, and {left}"
    evidence = [f"database {name}: {what} IDs up to {its:,} old" for its, (name, what) in sorted(old, reverse=True)[:3]]
    holding = [(each.horizon, named(each)) for each in server.sessions if not (each.duty or each.is_own)]
    holding += ((each.horizon, f"the replication slot {each.name}") for each in server.slots)
    if kind == "transaction" and (oldest := max(holding, default=(0, "")))[0] >= age / 2:
        cause += f". Vacuum is held back by {oldest[1]}"
        evidence.append(f"{oldest[1]} needs rows from {oldest[0]:,} transactions ago")
    evidence += [told(each) for each in server.sessions if each.duty == "autovacuum worker"][:3]
    advice = (f"Remove whatever holds vacuum back, and then {code('VACUUM')} the oldest tables. Let autovacuum run.",)
    yield Fault(Kind.WRAPAROUND, cause, evidence, 0.88 if age >= _CRITICAL else 0.58, advice, if_confirmed=0.95)
