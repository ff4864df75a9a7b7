"""Describes the session that a KILL names, and pins it, so that a yes cannot end another one."""

from bulkhead.common.text.figures import counted, duration
from bulkhead.connectors.base.database import LookUp
from bulkhead.connectors.base.kind import Description, Fact
from bulkhead.connectors.shared.facts import fact

_SERVERS_OWN = ("Binlog Dump", "Binlog Dump GTID", "Daemon", "Slave_IO", "Slave_SQL", "Slave_worker")


def describe_kill(number: str, only_query: bool, look_up: LookUp, *, by_procedure: bool = False) -> Description:
    action = "stop the statement of session" if only_query else "end session"
    rows = look_up("session", number) if number.isascii() and number.isdigit() else None
    if rows is None:
        danger = "Bulkhead could not look the session up, so it cannot tell whose it is."
        return Description(f"{action} {number[:20]}", dangers=[danger])
    name = f"session {int(number)}"
    summary = f"{action} {int(number)}"
    transactions = look_up("transaction", number)
    if not rows and transactions is None:  # The account lacks PROCESS.
        return Description(
            f"{summary}, which does not exist or cannot be seen", facts={name: Fact("", "none to be seen")}
        )
    if not rows:
        return Description(f"{summary}, which does not exist", facts={name: Fact("", gone=True)})
    user, host, database, command, seconds, text, server = (each or "" for each in rows[0])
    # IDs start again from 1 after a restart, and another server may have taken over the address.
    facts = {name: fact([user, host, server], f"{user} from {host}")}
    identity, started, age, changed = (each or "" for each in transactions[0]) if transactions else ("", "", "", "")
    if transactions is not None:
        facts[f"the transaction of {name}"] = fact(
            [identity, started], f"one begun at {started}" if started else "none"
        )
    if only_query:
        facts[f"the statement of {name}"] = fact(text)
    if command != "Sleep":
        state = "running a statement"
    elif started:
        state = "idle in a transaction"
    else:
        state = "idle"
    state += f" for {duration(int(seconds or 0))}"
    dangers = []
    match None if by_procedure else look_up("may_kill"):
        case [["0", str(account)]] if account.rpartition("@")[0] != user:
            dangers.append("The connector's account lacks CONNECTION_ADMIN, so the database will refuse this.")
    if command in _SERVERS_OWN or user in ("system user", "event_scheduler"):
        state = f"in the state {command}"
        dangers.append("This session belongs to replication or to the server itself.")
    if int(changed or 0) and not only_query:
        begun, rows_changed = duration(int(age or 0)), counted(int(changed), "row")
        dangers.append(f"Its transaction, begun {begun} ago, is rolled back. It has changed {rows_changed}.")
    summary += f"{f' of {database}' if database else ''}, {state} ({user} from {host})"
    return Description(summary, dangers=dangers, facts=facts)
