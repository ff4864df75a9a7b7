"""Says which clients a CLIENT KILL would end, and pins those that it names."""

from bulkhead.common.text.figures import duration
from bulkhead.connectors.base.database import LookUp
from bulkhead.connectors.base.kind import Description, Fact
from bulkhead.connectors.redis.text import Words, keyword, line_of, number
from bulkhead.connectors.shared.facts import fact

Client = dict[str, str]
_FIELDS = {"ID": "id", "ADDR": "addr", "LADDR": "laddr", "USER": "user", "NAME": "name"}
_TYPES = {"SLAVE": "REPLICA", "PRIMARY": "MASTER"}
_UNPINNED = "It ends every client that matches when it runs, which may not be those that match now."


def info(section: str, look_up: LookUp) -> dict[str, str]:
    rows = look_up("INFO", section)
    lines = (rows[0][0] or "").splitlines() if rows else []
    return {name: value for name, colon, value in (line.partition(":") for line in lines) if colon}


def describe_kill(words: Words, look_up: LookUp) -> Description:
    given = [b"ADDR", words[2]] if len(words) == 3 else words[2:]
    filters = {keyword(name): value for name, value in zip(given[::2], given[1::2], strict=False)}
    what = f"every client that matches {line_of(given)[:200]}"
    is_understood = 2 * len(filters) == len(given) and filters.keys() <= {*_FIELDS, "TYPE", "MAXAGE", "SKIPME"}
    if not is_understood or not (rows := look_up("CLIENT LIST")):
        return Description(f"end {what}", dangers=[f"Bulkhead cannot tell which clients these are. {_UNPINNED}"])
    everyone = [dict(each.partition("=")[::2] for each in line.split(" ")) for line in (rows[0][0] or "").splitlines()]
    found = [each for each in everyone if all(_fits(each, name, value) for name, value in filters.items())]
    replicates = any(_type_of(each) in ("REPLICA", "MASTER") for each in found)
    dangers = ["It breaks a replication link, which may need a full copy of the data."] if replicates else []
    if _is_forbidden(look_up):
        dangers.insert(0, "The connector's account may not run CLIENT KILL, so the server will refuse this.")
    if not (named := filters.keys() & {"ID", "ADDR"}):
        others = sum(each.get("name") != "bulkhead" for each in found)
        return Description(f"end {what}, {others:,} at present", dangers=[*dangers, _UNPINNED])
    # IDs start again when the server does.
    facts = {"the server's run": fact(info("server", look_up).get("run_id"))}
    name = f"client {(filters.get('ID') or filters.get('ADDR', b'')).decode('latin-1')[:80]}"
    who = [f"{each.get('id')} at {each.get('addr')}" for each in found]
    facts[name] = fact([who, [each.get("user") for each in found]], ", ".join(who) or "nobody")
    if not any(all(_fits(each, key, filters[key]) for key in named) for each in everyone):
        facts[name] = Fact("", gone=True)
    summary = f"end {_named(found[0])}" if len(found) == 1 else f"end {what}, {len(found)} at present"
    return Description(summary, dangers=dangers, facts=facts, no_undo="A connection cannot be put back.")


def _is_forbidden(look_up: LookUp) -> bool:
    """An account that may not ask this is taken to have the permission."""
    user = look_up("ACL WHOAMI")
    answer = look_up("ACL DRYRUN", user[0][0], "CLIENT", "KILL", "ID", "1") if user else None
    return bool(answer and "no permissions" in (answer[0][0] or ""))


def _fits(client: Client, name: str, value: bytes) -> bool:
    if name == "TYPE":
        return _type_of(client) == _TYPES.get(keyword(value), keyword(value))
    if name == "MAXAGE":
        return int(client.get("age", 0)) >= (number(value) or 0)
    return name == "SKIPME" or client.get(_FIELDS[name]) == value.partition(b"\0")[0].decode("latin-1")


def _type_of(client: Client) -> str:
    flags = client.get("flags", "")
    if "S" in flags and "O" not in flags:  # O marks a monitor.
        return "REPLICA"
    if "M" in flags:
        return "MASTER"
    return "PUBSUB" if "P" in flags else "NORMAL"


def _named(client: Client) -> str:
    name = f" ({client['name'][:80]})" if client.get("name") else ""
    state = "blocked" if "b" in client.get("flags", "") else "idle"
    last = client.get("cmd", "NULL").upper().replace("|", " ")
    doing = f"{state} for {duration(int(client.get('idle', 0)))}{'' if last == 'NULL' else f' after {last}'}"
    unread = f", with {int(client['omem']):,} bytes of unread replies" if int(client.get("omem", 0)) else ""
    return f"client {client.get('id')}{name} from {client.get('addr')}, {doing}{unread}"
