"""Says what a write would do, and warns of what could hurt."""

from collections.abc import Iterator

from bulkhead.common.text.figures import some
from bulkhead.connectors.base.database import DatabaseOptions, LookUp, Statement
from bulkhead.connectors.base.kind import Description, Fact, Forecast
from bulkhead.connectors.postgres import functions, locks, sessions, variables
from bulkhead.connectors.postgres.catalogue import quoted
from bulkhead.connectors.postgres.statements import verb_of
from bulkhead.connectors.postgres.tree import (
    Name,
    Node,
    Uses,
    constant,
    mentions,
    name_of,
    opened,
    options_of,
    relation_name,
)
from bulkhead.connectors.postgres.verdict import Verdict
from bulkhead.connectors.shared.facts import fact

_CHANGES = {
    "InsertStmt": "add rows to",
    "UpdateStmt": "update rows of",
    "DeleteStmt": "delete rows from",
    "MergeStmt": "merge rows into",
}
_SAID_BY_THEIR_PARTS = ("SelectStmt", "TransactionStmt", "ExplainStmt", "DeclareCursorStmt", *_CHANGES)
_HOLD_DATA = ("table", "schema", "matview", "sequence", "extension")
_MAX_PARTS = 5


def describe(
    parsed: list[tuple[str, Node]], statement: Statement, verdict: Verdict, options: DatabaseOptions, look_up: LookUp
) -> Description:
    parts = [part for each in parsed for part in _parts(*each, statement, options, look_up)]
    said = list(dict.fromkeys(each.summary for each in parts)) or [f"run {each}" for each in verdict.opaque[:1]]
    summary = "; ".join(said[:_MAX_PARTS]) + (f"; and {len(said) - _MAX_PARTS} more" if said[_MAX_PARTS:] else "")
    dangers = [danger for each in parts for danger in each.dangers]
    if verdict.opaque:
        dangers.append(f"Bulkhead cannot tell what {verdict.opaque[-1]} does. It can do all that the account may.")
    if len(parsed) > 1 and summary:
        summary = f"in {len(parsed)} statements, {summary}"
    facts: dict[str, Fact] = {name: fact for each in parts for name, fact in (each.facts or {}).items()}
    is_pinned = bool(parts) and all(each.facts for each in parts if "session" in each.summary)
    return Description(
        summary,
        dangers=list(dict.fromkeys(dangers)),
        changes=[change for each in parts for change in each.changes or ()] or None,
        facts=facts if facts and is_pinned else None,
        forecast=Forecast(200, "", effects=dict.fromkeys(facts, "")),
    )


def _parts(
    kind: str, fields: Node, statement: Statement, options: DatabaseOptions, look_up: LookUp
) -> Iterator[Description]:
    uses = Uses()
    uses.add(kind, fields)
    yield from sessions.describe(kind, fields, statement, look_up)
    for call in uses.calls:
        if known := functions.WRITES.get(name_of(call["funcname"])[-1]):
            named = constant(next(iter(call.get("args", ())), None))
            yield Description(known[0] + (f" ({named[:80]})" if named else ""), dangers=[known[1]] if known[1] else [])
    for each, change in uses.changes:
        yield _change(each, change, look_up)
    if "intoClause" in fields:
        yield Description(f"create table {_text(relation_name(fields['intoClause']['rel']))}")
    if "lockingClause" in uses.others:
        yield Description(f"lock rows of {_list(uses.read)} for a moment")
    if kind == "TransactionStmt" and fields["kind"].endswith("_PREPARED"):
        yield Description(f"{verb_of(kind, fields).lower()} the prepared transaction {fields.get('gid', '')[:80]}")
    elif kind == "ExplainStmt" and opened(fields["query"])[0] not in _SAID_BY_THEIR_PARTS:
        yield _command(*opened(fields["query"]), uses, look_up)
    elif kind not in _SAID_BY_THEIR_PARTS:
        command = _command(kind, fields, uses, look_up)
        if lock := locks.warning(kind, fields, _list(uses.named or _objects(fields)), options):
            command.dangers = [*command.dangers, lock]
        yield command


def _change(kind: str, fields: Node, look_up: LookUp) -> Description:
    table, where = relation_name(fields["relation"]), fields.get("whereClause")
    if kind not in ("UpdateStmt", "DeleteStmt") or mentions(where, "ColumnRef", "CurrentOfExpr"):
        return Description(f"{_CHANGES[kind]} {_text(table)}")
    verb, lack = verb_of(kind, fields).lower(), "Its WHERE names no column" if where else "It has no WHERE"
    danger = (
        f"{lack}, so it {'can ' + verb if where else verb + 's'} every row of {_text(table)}{_size(table, look_up)}."
    )
    return Description(f"{verb} every row of {_text(table)}", dangers=[danger])


def _command(kind: str, fields: Node, uses: Uses, look_up: LookUp) -> Description:
    verb, names = verb_of(kind, fields).lower(), uses.named or _objects(fields)
    cascade = ["CASCADE extends it to all that depends on that."] if fields.get("behavior") == "DROP_CASCADE" else []
    match kind:
        case "TruncateStmt":
            lost = [f"Every row of {_text(each)} is deleted{_size(each, look_up)}." for each in names[:_MAX_PARTS]]
            return Description(f"empty {_list(names)}", dangers=lost + cascade)
        case "DropStmt":
            what = fields["removeType"].removeprefix("OBJECT_").lower().replace("_", " ")
            lost = [f"All data in {_list(names)} is lost."] if what in _HOLD_DATA else []
            return Description(f"drop {what} {_list(names)}", dangers=lost + cascade)
        case "DropdbStmt":
            return Description(f"drop database {fields['dbname']}", dangers=["All of its data is lost."])
        case "AlterTableStmt":
            commands = [each["AlterTableCmd"] for each in fields["cmds"]]
            dropped = [each["name"] for each in commands if each["subtype"] == "AT_DropColumn"]
            lost = [f"All data in the column {each} is lost." for each in dropped]
            return Description(f"alter {_text(relation_name(fields['relation']))}", dangers=lost)
        case "IndexStmt":
            return Description(
                f"create an index on {_list(names)}{' concurrently' if fields.get('concurrent') else ''}"
            )
        case "VacuumStmt":
            full = " full" if options_of(fields).get("full") else ""
            return Description(f"{verb}{full} {_list(names) or 'every table'}")
        case "AlterSystemStmt":
            return _server_setting(fields["setstmt"], look_up)
        case "VariableSetStmt":
            return Description(f"set {fields.get('name', 'ALL')} for this message")
        case "DoStmt":
            return Description("run a DO block")
        case "CallStmt":
            return Description(f"call {_text(name_of(fields['funccall']['funcname']))}()")
    if "Role" in kind or kind in ("GrantStmt", "AlterDefaultPrivilegesStmt"):
        return Description(f"run {verb.upper()} for a role", dangers=["It changes who may do what in the database."])
    return Description(f"run {verb.upper()}{f' on {_list(names)}' if names else ''}")


def _server_setting(fields: Node, look_up: LookUp) -> Description:
    name, dangers = fields.get("name", "ALL"), ["It holds for the whole server from the next reload or restart on."]
    summary = f"change the server's setting {name}"
    rows = None if variables.may_hold_credential(name) else look_up("setting", name.lower())
    if not rows:
        return Description(summary, dangers=dangers)
    new = ", ".join(constant(each) or "" for each in fields["args"]) if "args" in fields else "its default"
    if rows[0][1] == "t" and not (rows := look_up("setting_in_files", name.lower())):
        return Description(f"{summary} to {new[:80]}", dangers=dangers)
    old = rows[0][0] or ""
    summary += f" from {old[:80] or 'nothing'} to {new[:80] or 'nothing'}"
    facts = {f"the setting {name}": fact(old, old[:80])}
    return Description(summary, changes=[(name, old, new)], dangers=dangers, facts=facts)


def _objects(fields: Node) -> list[Name]:
    """Return the names in a DROP."""
    found = []
    for kind, each in map(opened, fields.get("objects", ())):
        found.append(
            (each["sval"],)
            if kind == "String"
            else name_of(each.get("items") or each.get("objname") or each.get("names") or [])
        )
    return found


def _size(table: Name, look_up: LookUp) -> str:
    rows = look_up("estimated_rows", quoted(table))
    return f" (about {int(rows[0][0] or 0):,})" if rows else ""


def _text(name: Name) -> str:
    return ".".join(name)


def _list(names: list[Name]) -> str:
    return some(list(dict.fromkeys(map(_text, names))), _MAX_PARTS)
