"""What an approver is told of a write, and what a rehearsal answers it with."""

import re

from bulkhead.common.text.figures import counted, duration
from bulkhead.connectors.base.database import LookUp
from bulkhead.connectors.base.kind import Description, Forecast
from bulkhead.connectors.redis.clients import describe_kill, info
from bulkhead.connectors.redis.commands import TABLE, UNKNOWN, is_secret_setting, keys_of, name_of, verb
from bulkhead.connectors.redis.cost import MAX_ELEMENTS, measure
from bulkhead.connectors.redis.text import Words, keyword, line_of, number, short
from bulkhead.connectors.shared.facts import fact

# These keep a description within the lookups that the inspector may make.
_DESCRIBED_COMMANDS, _MEASURED_KEYS, _MAX_SETTINGS = 8, 10, 20
_UNITS = {"string": "byte", "hash": "field", "list": "element", "stream": "element"}
_BYTES = {"": 1, "b": 1, "k": 10**3, "kb": 2**10, "m": 10**6, "mb": 2**20, "g": 10**9, "gb": 2**30}
_ACCESS = "It changes who can log in, and may lock the application out."
_CODE = "It adds code to the server that Bulkhead cannot judge."
_FILES = "It changes where the server writes files, which can be used to take over its host."
_LISTENING = "It changes how the server is reached, and may cut off its clients."
# Each has a sentence, and a danger.
_FIXED = {
    "SHUTDOWN": ("stop the server", "Every client loses the server, and Bulkhead cannot start it again."),
    "FAILOVER": ("hand the primary's role to a replica", "Writes pause, and this server then refuses them."),
    "CLUSTER FAILOVER": ("make this replica its shard's primary", "With FORCE or TAKEOVER, recent writes can be lost."),
    "CLUSTER RESET": ("take this node out of its cluster", "It forgets all nodes and slots, and a replica its data."),
    "CLIENT PAUSE": ("pause the server's clients", "Their commands wait until the pause ends."),
    "CLIENT UNPAUSE": ("let paused clients go on", ""),
    "SAVE": ("write a snapshot in the foreground", "Every client waits until it is written. BGSAVE avoids that."),
    "BGSAVE": ("write a snapshot in the background", "The server forks, which can take as much memory again."),
    "BGREWRITEAOF": ("rewrite the append-only file", "The server forks, which can take as much memory again."),
    "SWAPDB": ("swap two databases", "Every client of either sees the other's data at once."),
    "SCRIPT KILL": ("stop the script that is running", "It stops whichever script is running by then."),
    "FUNCTION KILL": ("stop the function that is running", "It stops whichever function is running by then."),
    "SCRIPT FLUSH": ("forget all cached scripts", "EVALSHA fails until a client loads its script again."),
    "FUNCTION FLUSH": ("delete all functions", "Every FCALL fails until they are loaded again."),
    "FUNCTION LOAD": ("load a library of functions", _CODE),
    "FUNCTION RESTORE": ("restore libraries of functions", _CODE),
    "MIGRATE": ("move keys to another server", "Their values leave for an address that Bulkhead does not check."),
    "MEMORY PURGE": ("have the allocator give unused memory back", ""),
    "CONFIG REWRITE": ("write the running settings to the server's configuration file", ""),
    "CONFIG RESETSTAT": ("reset the server's statistics", ""),
    "SLOWLOG RESET": ("empty the slow log", ""),
    "ACL SETUSER": ("create or change a user", _ACCESS),
    "ACL DELUSER": ("delete users and end their connections", _ACCESS),
    "ACL LOAD": ("replace all users with those in the ACL file", _ACCESS),
}
_SETTING_DANGERS = {
    **dict.fromkeys(("requirepass", "protected-mode"), _ACCESS),
    **dict.fromkeys(("dir", "dbfilename"), _FILES),
    **dict.fromkeys(("bind", "port", "tls-port"), _LISTENING),
}
_SETTING_VALUE_DANGERS = {
    ("appendonly", "no"): "Without the append-only file, a restart loses all writes since the last snapshot.",
    ("save", ""): "The server stops taking snapshots.",
    ("maxmemory", "0"): "With no limit, the server can use up its host's memory and be killed.",
    ("maxmemory-policy", "noeviction"): "Once memory is full, writes fail.",
    ("stop-writes-on-bgsave-error", "no"): "Writes are then accepted although they cannot be saved.",
}
_ANSWERS_OK = {"SET", "SETEX", "PSETEX", "MSET", "HMSET", "LSET", "LTRIM", "RENAME", "RESTORE", "PFMERGE", "XSETID"}
_ANSWERS_OK |= {"XGROUP CREATE", "XGROUP SETID"}
_ANSWERS_NUMBER = {"PUBLISH", "SPUBLISH", "CLIENT UNBLOCK", "ACL DELUSER", "LATENCY RESET", "PFCOUNT", "SETBIT"}
_ANSWERS_NUMBER |= {"INCR", "INCRBY", "INCRBYFLOAT", "DECR", "DECRBY", "HINCRBY", "HINCRBYFLOAT", "ZINCRBY"}


def describe(commands: list[Words], is_transaction: bool, database: str, look_up: LookUp) -> Description:
    writes = [words for words in commands if TABLE.get(name_of(words), UNKNOWN).writes]
    # Later ones still get their dangers, but nothing is looked up for them.
    parts = [
        _described(words, database, look_up if at < _DESCRIBED_COMMANDS else lambda *_: None)
        for at, words in enumerate(writes)
    ]
    summary = "; ".join(each.summary for each in parts[:3]) + (f"; and {len(parts) - 3} more" if parts[3:] else "")
    facts = {name: value for each in parts for name, value in (each.facts or {}).items()}
    touched = [*facts, *(_key_fact(key, database) for words in writes for key in keys_of(words))]
    replies = "".join(map(_rehearsed_reply, commands))
    return Description(
        f"in one transaction, {summary}" if is_transaction and summary else summary,
        changes=[change for each in parts for change in each.changes or ()] or None,
        dangers=list(dict.fromkeys(danger for each in parts for danger in each.dangers)),
        facts=facts or None,
        no_undo=parts[0].no_undo if len(parts) == 1 else None,
        forecast=Forecast(
            200, f"*{len(commands)}\r\n{replies}" if is_transaction else replies, effects=dict.fromkeys(touched, "")
        ),
    )


def _described(words: Words, database: str, look_up: LookUp) -> Description:
    name, keys = name_of(words), keys_of(words)
    if name == "CLIENT KILL":
        return describe_kill(words, look_up)
    if name == "CONFIG SET":
        return _settings(words, look_up)
    if verb(name) in ("DEL", "EXPIRE") and keys:
        return _removal(words, database, look_up)
    if verb(name) == "REPLICAOF":
        return _replication(words, look_up)
    if name in ("FLUSHALL", "FLUSHDB", "KEYS"):
        return _all_keys(words, database, look_up)
    if name in _FIXED:
        return _fixed(name, words)
    on = f" on {_some([short(key) for key in keys[:3]], len(keys))}" if keys else ""
    if TABLE.get(name, UNKNOWN).opaque:
        danger = "Bulkhead cannot tell what it does. It may change any key, and every other client waits while it runs."
        return Description(f"run {'code with ' if name in TABLE else ''}{name}{on}", dangers=[danger])
    return Description(f"run {name}{on}")


def _fixed(name: str, words: Words) -> Description:
    (summary, danger), arguments = _FIXED[name], words[name.count(" ") + 1 :]
    options = set(map(keyword, arguments))
    if name in ("SHUTDOWN", "FAILOVER") and "ABORT" in options:
        return Description(f"call off the {name.lower()} that is under way")
    if name == "CLIENT PAUSE" and arguments:
        summary += f" for {duration((number(arguments[0]) or 0) / 1000)}"
    lost = ["All writes since the last save are lost."] if name == "SHUTDOWN" and "NOSAVE" in options else []
    return Description(summary, dangers=[*lost, danger] if danger else [])


def _some(named: list[str], total: int) -> str:
    return ", ".join(named[:3]) + (f" and {total - 3:,} more" if total > 3 else "")


def _key_fact(key: bytes, database: str) -> str:
    return f"the type of {short(key)} in database {database}"


def _removal(words: Words, database: str, look_up: LookUp) -> Description:
    """A key's size is no fact, since that of a queue in use changes all the time."""
    name, keys, named, dangers, facts = name_of(words), keys_of(words), [], [], {}
    for key in keys[:_MEASURED_KEYS]:
        if not (found := measure(key, look_up)):
            named.append(short(key))
            continue
        kind, length = found
        size = "no such key" if kind == "none" else f"a {kind} of {counted(length, _UNITS.get(kind, 'member'))}"
        named.append(f"{short(key)} ({size})")
        facts[_key_fact(key, database)] = fact(kind, kind)
        if name != "UNLINK" and kind != "string" and length > MAX_ELEMENTS:
            dangers.append(f"Freeing {short(key)} can hold up every other client. UNLINK frees it in the background.")
    what, amount = _some(named, len(keys)), number(words[2]) if len(words) > 2 else None
    if verb(name) == "DEL":
        summary = f"delete {what}"
    elif name.endswith("AT") or amount is None:
        summary = f"have {what} expire at the Unix time {line_of(words[2:3])[:40]}"
        dangers.append("If that time has passed, the key is deleted at once.")
    elif amount <= 0:
        summary = f"delete {what}, by a lifetime that is already over"
    else:
        summary = f"have {what} expire in {duration(amount / 1000 if name == 'PEXPIRE' else amount)}"
    return Description(summary, dangers=dangers, facts=facts, no_undo="Bulkhead keeps no copy of a key's value.")


def _all_keys(words: Words, database: str, look_up: LookUp) -> Description:
    name, spaces = name_of(words), info("keyspace", look_up)
    counts = [
        re.match(r"keys=(\d+)", text) for db, text in spaces.items() if name == "FLUSHALL" or db == f"db{database}"
    ]
    total = f" ({counted(sum(int(each[1]) for each in counts if each), 'key')} at present)" if spaces else ""
    where = "every database" if name == "FLUSHALL" else f"database {database}"
    if name == "KEYS":
        summary = f"list the keys that match {line_of(words[1:2])[:80]} in {where}{total}"
        return Description(summary, dangers=["Every other client waits while it goes through all keys. SCAN does not."])
    return Description(f"delete all keys of {where}{total}", dangers=[f"All data in {where} is lost, on replicas too."])


def _replication(words: Words, look_up: LookUp) -> Description:
    now = info("replication", look_up)
    old = f"a replica of {now['master_host']}:{now.get('master_port')}" if "master_host" in now else "a primary"
    if [keyword(each) for each in words[1:]] == ["NO", "ONE"]:
        new, dangers = "a primary", ["If its primary is still up, both take writes and their data drifts apart."]
    else:
        new = f"a replica of {':'.join(map(short, words[1:3]))}"
        dangers = ["All of its data is replaced by that server's, which is also sent the replication password."]
    if not now:
        return Description(f"make the server {new}", dangers=dangers)
    facts = {"the server's role": fact(old, old)}
    return Description(f"make the server {new}", changes=[("role", old, new)], dangers=dangers, facts=facts)


def _settings(words: Words, look_up: LookUp) -> Description:
    pairs = zip(words[2::2], words[3::2], strict=False)
    wanted = {keyword(name).lower(): value.decode(errors="replace") for name, value in pairs}
    rows = look_up("CONFIG GET", *[name for name in wanted if re.fullmatch(r"[\w.-]+", name)][:_MAX_SETTINGS])
    now = dict(zip(rows[0][::2], rows[0][1::2], strict=False)) if rows else {}
    said, changes, facts = [], [], {}
    for name, new in wanted.items():
        old = now.get(name)
        if is_secret_setting(name.encode()):
            said.append(f"{name} to a new secret")
        elif old is None:
            said.append(f"{name} to {short(new.encode())}")
        else:
            said.append(f"{name} from {short(old.encode())} to {short(new.encode())}")
            changes.append((name, old, new))
            facts[f"the setting {name}"] = fact(old, old[:80])
    dangers = [danger for name, new in wanted.items() if (danger := _setting_danger(name, new.lower(), look_up))]
    no_undo = "To go back, set the former value again."
    return Description(f"set {_some(said, len(said))}", changes=changes, dangers=dangers, facts=facts, no_undo=no_undo)


def _setting_danger(name: str, value: str, look_up: LookUp) -> str | None:
    if name == "maxmemory" and (size := re.fullmatch(r"([0-9]{1,20})([kmg]?b?)", value)):
        used = int(info("memory", look_up).get("used_memory", 0))
        if 0 < int(size[1]) * _BYTES[size[2]] < used:
            return "That is less than the server uses now, so it will evict keys or refuse writes at once."
    if name == "maxmemory-policy" and value.startswith("allkeys"):
        return "Once memory is full, any key can be evicted, even one that is no cache entry."
    return _SETTING_DANGERS.get(name) or _SETTING_VALUE_DANGERS.get((name, value))


def _rehearsed_reply(words: Words) -> str:
    """It has the type that clients expect, and is valid in both versions of the protocol."""
    name = name_of(words)
    command = TABLE.get(name, UNKNOWN)
    if name in _ANSWERS_NUMBER or (name == "CLIENT KILL" and len(words) > 3):
        return ":1\r\n"
    if name == "KEYS":
        return "*0\r\n"
    if command.values or command.opaque or not command.writes:
        return "$-1\r\n"
    if name in _ANSWERS_OK or not keys_of(words):
        return "+OK\r\n"
    return f":{len(keys_of(words)) if verb(name) == 'DEL' else 1}\r\n"
