"""Finds replication that lags or has stopped, and slots that nothing reads."""

from collections.abc import Iterator

from bulkhead.common.text.figures import counted
from bulkhead.triage.databases.model import Fault, Kind, SqlServer
from bulkhead.triage.databases.words import duration, size, told
from bulkhead.triage.finding import code, plain

_LAG, _LONG_WAIT = 60, 5
_UNRECEIVED = 64 << 20


def analyse(server: SqlServer) -> Iterator[Fault]:
    if held := [each for each in server.sessions if each.waits_for_standby and each.seconds >= _LONG_WAIT]:
        cause = f"commits wait for a synchronous standby that does not confirm them, in {counted(len(held), 'session')}"
        yield Fault(Kind.REPLICATION, cause, list(map(told, held[:4])), 0.88, victims=tuple(held))
    readers = tuple(each for each in server.sessions if not (each.duty or each.is_own))
    for source in server.sources:
        of = f" of {plain(source.name)}" if source.name else ""
        if source.stopped:
            cause = f"it is a replica{of} that has stopped following: {source.stopped}"
            # A replica that was promoted takes writes, and often keeps the settings of its old source.
            may_be_promoted = server.kind == "mysql" and not server.read_only and "error" not in source.stopped
            yield Fault(Kind.REPLICATION, cause, [source.stopped], 0.5 if may_be_promoted else 0.8, victims=readers)
        elif source.seconds >= _LAG:
            cause = f"it is a replica{of}, and is {duration(source.seconds)} behind"
            evidence = [f"it is {source.seconds:,.0f} s behind, beyond any delay that is configured"]
            yield Fault(Kind.REPLICATION, cause, evidence, 0.7, victims=readers)
    for each in server.standbys:
        if each.unreceived_bytes >= _UNRECEIVED or (each.seconds >= _LAG and each.unreplayed_bytes > 0):
            cause = f"its standby {plain(each.name)} is {size(each.unreplayed_bytes)} of WAL behind"
            evidence = [f"replay lags by {duration(each.seconds)}, and {size(each.unreceived_bytes)} has not arrived"]
            # A standby that is delayed on purpose looks the same from here, and a bulk load is soon caught up with.
            is_sure = each.unreceived_bytes >= _UNRECEIVED and each.seconds >= _LAG
            yield Fault(Kind.REPLICATION, cause, evidence, 0.7 if is_sure else 0.5)
    for slot in server.slots:
        drop = code(f"select pg_drop_replication_slot('{slot.name}')")
        advice = (f"Start its consumer again. If that is gone for good, use {drop}, which cannot be undone.",)
        if slot.is_lost:
            cause = f"the replication slot {slot.name} has lost WAL that it needs, so its consumer cannot resume"
            yield Fault(Kind.SLOT, cause, [f"{slot.name} has the wal_status lost"], 0.58)
        elif not slot.is_active and slot.kept_bytes > server.max_wal_bytes:
            cause = (
                f"nothing reads the replication slot {slot.name}, which keeps {size(slot.kept_bytes)} of WAL on disk"
            )
            evidence = [f"{slot.name} is inactive, and max_wal_size is {size(server.max_wal_bytes)}"]
            yield Fault(Kind.SLOT, cause, evidence, 0.65, advice, if_confirmed=0.85)
