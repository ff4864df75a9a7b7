"""The commands that take a heavy lock, after the chapter "Explicit Locking" of PostgreSQL's manual."""

from bulkhead.connectors.base.database import DatabaseOptions
from bulkhead.connectors.postgres.tree import Node, names_in, options_of

_ALL, _WRITES = "reads and writes", "writes"
# These forms of ALTER TABLE let reads and writes go on. All others but the next few block both.
_LIGHT = names_in("""
    SetStatistics SetOptions ResetOptions SetRelOptions ResetRelOptions ClusterOn DropCluster ValidateConstraint
""")
_TRIGGERS = ("EnableTrig", "DisableTrig", "EnableAlwaysTrig", "EnableReplicaTrig")
_DROPPED_FROM_A_TABLE = ("TABLE", "INDEX", "VIEW", "MATVIEW", "TRIGGER", "POLICY", "RULE")
_SHARE, _EXCLUSIVE_OF_ALL = 5, 8


def is_concurrent_index(kind: str, fields: Node) -> bool:
    """Such a command waits for older transactions to end, and holds up no read or write meanwhile."""
    is_concurrent = fields.get("concurrent") or options_of(fields, "params").get("concurrently")
    return kind in ("IndexStmt", "ReindexStmt", "DropStmt") and bool(is_concurrent)


def warning(kind: str, fields: Node, names: str, options: DatabaseOptions) -> str | None:
    if is_concurrent_index(kind, fields):
        return (
            f"It waits for older transactions to end. If it fails, or is stopped after {options.statement_seconds:g} s "
            "(statement_seconds), it leaves an invalid index, which must be dropped."
        )
    if not (blocked := _blocked(kind, fields)):
        return None
    where = f"the table of {names}" if "INDEX" in (fields.get("removeType") or fields.get("kind") or "") else names
    return (
        f"It takes a lock that blocks {blocked} of {where or 'each table in turn'} while it runs, and for up to "
        f"{options.lock_seconds:g} s while it waits for that lock."
    )


def _blocked(kind: str, fields: Node) -> str | None:
    if fields.get("concurrent") or options_of(fields, "params").get("concurrently"):
        return None
    match kind:
        case "AlterTableStmt":
            found = {_blocked_by_command(each["AlterTableCmd"]) for each in fields["cmds"]}
            return next((each for each in (_ALL, _WRITES) if each in found), None)
        case "IndexStmt" | "CreateTrigStmt":
            return _WRITES
        case "LockStmt" if fields["mode"] == _EXCLUSIVE_OF_ALL:
            return _ALL
        case "LockStmt":
            return _WRITES if fields["mode"] >= _SHARE else None
        case "VacuumStmt":
            return _ALL if options_of(fields).get("full") else None
        case "DropStmt":
            return _ALL if fields["removeType"].removeprefix("OBJECT_") in _DROPPED_FROM_A_TABLE else None
        case "RenameStmt" | "AlterObjectSchemaStmt":
            return _ALL if "relation" in fields and fields.get("renameType") != "OBJECT_INDEX" else None
        case "TruncateStmt" | "ClusterStmt" | "ReindexStmt" | "RefreshMatViewStmt" | "CreatePolicyStmt" | "RuleStmt":
            return _ALL
    return None


def _blocked_by_command(command: Node) -> str | None:
    form, definition = command["subtype"].removeprefix("AT_"), command.get("def", {})
    if form in _LIGHT or definition.get("PartitionCmd", {}).get("concurrent"):
        return None
    if form.startswith(_TRIGGERS) or definition.get("Constraint", {}).get("contype") == "CONSTR_FOREIGN":
        return _WRITES
    return _ALL
