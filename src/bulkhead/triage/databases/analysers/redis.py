"""Finds the faults of Redis and Valkey. None has a fix, since each remedy loses data or needs more of a machine."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from bulkhead.common.text.figures import counted
from bulkhead.triage.databases.analysers import connections
from bulkhead.triage.databases.model import Fault, Kind, Limit, RedisServer, SlowCommand
from bulkhead.triage.databases.words import duration, size
from bulkhead.triage.finding import code, plain

_NEARLY_FULL = 0.95
_RECENT, _SLOW, _FEWEST_SLOW = 300, 0.1, 3
_FEWEST_LOOKUPS = 50


def analyse(server: RedisServer) -> Iterator[Fault]:
    clients = tuple(each for each in server.sessions if not each.is_own)
    # One thread serves every client, so each fault touches them all.
    for rule in (_memory, _evictions, _slow, _saving, _replication):
        yield from (replace(fault, victims=clients) for fault in rule(server))
    if most := int(_now(server, "maxclients")):
        others = int(_now(server, "connected_clients")) - max(len(server.sessions) - len(clients), 1)
        for fault in connections.against(Limit("maxclients", most), server.sessions, others):
            refused = f"{_now(server, 'rejected_connections'):,.0f} connections were refused since it started"
            confidence = 0.88 if _rise(server, "rejected_connections") else fault.confidence
            yield replace(fault, evidence=[*fault.evidence, refused], confidence=confidence)


def at_login(error: str) -> Fault | None:
    if "is busy running" not in error:
        return None
    advice = (f"{code('SCRIPT KILL')} or {code('FUNCTION KILL')} stops a script that has written nothing.",)
    return Fault(Kind.UNAVAILABLE, "it is busy with a script, and answers no client", [error[:300]], 0.88, advice)


def _value(info: dict[str, str], name: str) -> float:
    """Return a number, or the count in a field such as `errorstat_OOM:count=3`."""
    return float(info.get(name, "0").removeprefix("count=").partition(",")[0])


def _now(server: RedisServer, name: str) -> float:
    return _value(server.later, name)


def _rise(server: RedisServer, name: str) -> float:
    return max(_now(server, name) - _value(server.earlier, name), 0)


def _memory(server: RedisServer) -> Iterator[Fault]:
    most, policy = _now(server, "maxmemory"), server.later.get("maxmemory_policy", "")
    used = _now(server, "used_memory") - _now(server, "mem_not_counted_for_evict")
    refused = int(_rise(server, "errorstat_OOM"))
    expiring = any(re.search(r"expires=[1-9]", value) for name, value in server.later.items() if name.startswith("db"))
    can_evict = policy.startswith("allkeys") or (policy.startswith("volatile") and expiring)
    is_bound = server.later.get("role") != "slave"  # By default, a replica ignores maxmemory.
    if not most or not (refused or (is_bound and used >= _NEARLY_FULL * most and not can_evict)):
        return
    cause = f"it uses {size(used)} of its maxmemory of {size(most)}, and the policy {policy} frees nothing"
    evidence = [f"{_now(server, 'errorstat_OOM'):,.0f} commands were refused for lack of memory since it started"]
    if refused:
        evidence.append(f"{refused:,} of them within the last {duration(server.pause)}")
    is_full = bool(refused) or used >= most
    cause += ", so it refuses writes" if is_full else ""
    advice = (f"Raise {code('maxmemory')} if the machine has room. Choose a policy that evicts only if it is a cache.",)
    yield Fault(Kind.MEMORY, cause, evidence, 0.88 if is_full else 0.5, advice, if_confirmed=0.9)


def _evictions(server: RedisServer) -> Iterator[Fault]:
    """A cache evicts by design. That is worth a word only if it has stopped finding what is asked of it."""
    evicted, hits, misses = (_rise(server, name) for name in ("evicted_keys", "keyspace_hits", "keyspace_misses"))
    old_hits, old_misses = (_value(server.earlier, name) for name in ("keyspace_hits", "keyspace_misses"))
    if not evicted or min(hits + misses, old_hits + old_misses) < _FEWEST_LOOKUPS:
        return
    now, usual = hits / (hits + misses), old_hits / (old_hits + old_misses)
    if now < usual / 2:
        cause = f"it is evicting keys, and only {now:.0%} of lookups find theirs, against {usual:.0%} since it started"
        evidence = [
            f"within {duration(server.pause)}: {evicted:,.0f} evictions, {hits:,.0f} hits, {misses:,.0f} misses"
        ]
        yield Fault(Kind.EVICTIONS, cause, [*evidence, f"maxmemory is {size(_now(server, 'maxmemory'))}"], 0.55)


def _slow(server: RedisServer) -> Iterator[Fault]:
    by_name: dict[str, list[SlowCommand]] = defaultdict(list)
    for each in server.slow:
        if each.age <= _RECENT and each.seconds >= _SLOW:
            by_name[each.name].append(each)
    ranked = sorted(by_name.values(), key=lambda runs: -sum(each.seconds for each in runs))
    every = [each for runs in ranked for each in runs]
    if len(every) < _FEWEST_SLOW and sum(each.seconds for each in every) < 1:
        return
    evidence = list(map(_told, ranked[:4]))
    is_hogged = sum(each.seconds for each in every if each.age <= 60) >= 12
    cause = f"slow commands hold up every other client: {evidence[0]}"
    yield Fault(Kind.SLOW, cause, evidence, 0.75 if is_hogged else 0.5, if_confirmed=0.75)


def _told(runs: list[SlowCommand]) -> str:
    longest, senders = max(each.seconds for each in runs), sorted({each.address for each in runs})
    how_often = f"{counted(len(runs), 'time')} in the last {duration(_RECENT)}"
    return f"{runs[0].name} ran {how_often}, for up to {duration(longest)}, from {plain(', '.join(senders[:3]))}"


def _saving(server: RedisServer) -> Iterator[Fault]:
    names = ("rdb_last_bgsave_status", "aof_last_write_status", "aof_last_bgrewrite_status")
    if failed := [f"{name} is err" for name in names if server.later.get(name) == "err"]:
        is_refusing = _rise(server, "errorstat_MISCONF") > 0
        cause = "its last save to disk failed" + (", so it refuses writes" if is_refusing else "")
        evidence = [
            *failed,
            f"{_now(server, 'errorstat_MISCONF'):,.0f} commands were refused for that since it started",
        ]
        advice = ("The server's log says why. Look at the free space, the folder's owner, and the memory for a fork.",)
        yield Fault(Kind.SAVING, cause, evidence, 0.88 if is_refusing else 0.65, advice, if_confirmed=0.9)


def _replication(server: RedisServer) -> Iterator[Fault]:
    info = server.later
    if info.get("loading") == "1":
        evidence = [f"{_now(server, 'loading_loaded_perc'):.0f}% is loaded"]
        yield Fault(Kind.UNAVAILABLE, "it is loading its data, and serves none", evidence, 0.7, if_confirmed=0.88)
    elif info.get("master_link_status") == server.earlier.get("master_link_status") == "down":
        master = plain(f"{info.get('master_host')}:{info.get('master_port')}")
        seconds = _now(server, "master_link_down_since_seconds")
        evidence = [f"the link has been down for {duration(seconds)}" if seconds >= 0 else "the link has never been up"]
        if info.get("master_sync_in_progress") == "1":
            yield Fault(Kind.REPLICATION, f"it is a replica, and is copying all data from {master}", evidence, 0.4)
        else:
            yield Fault(Kind.REPLICATION, f"it is a replica, and cannot reach its master {master}", evidence, 0.8)
