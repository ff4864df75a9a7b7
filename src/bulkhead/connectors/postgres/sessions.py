"""Describes the sessions that a statement signals, and pins them, so that a yes cannot end another one."""

import re

from bulkhead.common.text.figures import counted, duration
from bulkhead.connectors.base.database import LookUp, Statement
from bulkhead.connectors.base.kind import Description, Fact
from bulkhead.connectors.postgres.functions import SIGNALS
from bulkhead.connectors.postgres.tree import Node, Uses, constant, name_of, opened, pinned_columns, relation_name
from bulkhead.connectors.shared.facts import fact

_MAX_SESSIONS = 50
_STATES = {
    "active": "running a statement",
    "idle in transaction": "idle in a transaction",
    "idle in transaction (aborted)": "idle in a failed transaction",
}
_UNPINNED = (
    "It signals whichever sessions match when it runs, so Bulkhead cannot name them or check that they are still the "
    "same. A statement with their IDs can be checked."
)
_LACKS = {
    "role": "The connector's account lacks pg_signal_backend, so the database will refuse this.",
    "superuser": "Only a superuser can signal a superuser's session, so the database will refuse this.",
}


def is_one_signal(kind: str, fields: Node, statement: Statement) -> bool:
    targets = fields.get("targetList", [])
    if kind != "SelectStmt" or len(targets) != 1 or "fromClause" in fields:
        return False
    call = targets[0]["ResTarget"]["val"].get("FuncCall")
    return bool(call and name_of(call["funcname"])[-1] in SIGNALS and _ids(call, fields, statement))


def describe(kind: str, fields: Node, statement: Statement, look_up: LookUp) -> list[Description]:
    uses, found = Uses(), list[Description]()
    uses.add(kind, fields)
    for call in reversed(uses.calls):
        if (name := name_of(call["funcname"])[-1]) in SIGNALS:
            only_statement = name == "pg_cancel_backend"
            ids = _ids(call, fields if len(uses.read) == 1 else {}, statement)
            if not ids or len(found) + len(ids) > _MAX_SESSIONS:
                what = "stop the statements of" if only_statement else "end"
                return [Description(f"{what} the sessions that a query finds", dangers=[_UNPINNED])]
            found += (_one(each, only_statement, look_up) for each in ids)
    return found


def _ids(call: Node, select: Node, statement: Statement) -> list[str]:
    """Return the IDs that a call can signal, or none if they are not known before it runs."""
    argument = next(iter(call.get("args", ())), None)
    kind, fields = opened(argument)
    if kind == "TypeCast" and name_of(fields["typeName"]["names"])[-1] == "int4":
        kind, fields = opened(fields["arg"])
    ids = [constant(argument) or ""]
    if kind == "ParamRef" and (number := fields.get("number", 0)) and number <= len(statement.parameters):
        given = statement.parameters[number - 1]
        ids = [] if given.type.startswith("$") else [given.value or ""]  # A pipeline numbers them by statement.
    elif kind == "ColumnRef" and name_of(fields["fields"])[-1:] == ("pid",) and (pinned := pinned_columns(select)):
        source = relation_name(select["fromClause"][0]["RangeVar"])
        ids = pinned.get("pid", []) if source in (("pg_stat_activity",), ("pg_catalog", "pg_stat_activity")) else []
    return ids if all(re.fullmatch(r"[1-9][0-9]{0,9}", each) for each in ids) else []


def _one(id: str, only_statement: bool, look_up: LookUp) -> Description:
    name, rows = f"session {id}", look_up("session", id)
    summary = f"{'stop the statement of' if only_statement else 'end'} {name}"
    if rows == []:
        return Description(f"{summary}, which does not exist", facts={name: Fact("", gone=True)})
    if rows is None or rows[0][0] is None:
        danger = "Bulkhead cannot see this session, so it cannot tell whose it is. The account may lack pg_monitor."
        return Description(summary, dangers=[danger])
    began, transaction, query, state, duty, user, database, application, host, has_written, seconds, waiters = (
        each or "" for each in rows[0][:-1]
    )
    whose = " ".join(filter(None, (user, application and f"as {application}", host and f"from {host}")))
    facts = {
        name: fact(began, whose[:100]),
        f"the transaction of {name}": fact(transaction, f"one begun at {transaction}" if transaction else "none"),
    }
    if only_statement:
        facts[f"the statement of {name}"] = fact(query, f"one begun at {query}")
    dangers = [_LACKS[lacks]] if (lacks := rows[0][-1]) else []
    if duty != "client backend":
        dangers.append(f"This session is not an application's. It is the server's {duty}.")
    if has_written == "t" and (state == "active" or not only_statement):
        dangers.append("Its transaction has changed or locked rows, and is rolled back.")
    if only_statement and state.startswith("idle"):
        dangers.append("It is running no statement, so this frees none of its locks.")
    summary += f" of {database}" if database else ""
    summary += f", {_STATES.get(state, state)} for {duration(round(float(seconds or 0)))}" if state else ""
    blocks = f"it blocks {counted(int(waiters), 'session')}" if waiters != "0" else ""
    about = "; ".join(filter(None, (whose, blocks)))
    return Description(summary + (f" ({about})" if about else ""), dangers=dangers, facts=facts)
