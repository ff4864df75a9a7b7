"""Asks the server what the names in a statement stand for."""

import json
import time
from collections.abc import Iterable
from dataclasses import dataclass

from bulkhead.connectors.base.database import LookUp, Rows
from bulkhead.connectors.postgres.tree import Name

# An answer is used for this long, so that a simple query needs no further round trip.
_FRESH_SECONDS = 2
_MAX_KEPT = 10_000
_kept: dict[tuple[str, str, str], tuple[float, Rows]] = {}


@dataclass(frozen=True)
class Relation:
    schema: str
    name: str
    extension: str
    # As in pg_class.relkind.
    kind: str
    # The SQL that reading it runs: a view's query, and the policies of its rows.
    code: str

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}"


@dataclass(frozen=True)
class Function:
    schema: str
    is_own_code: bool
    is_immutable: bool
    extension: str
    # What it can follow after a dot: a `row`, another `value`, or nothing.
    follows: str


class Catalogue:
    """Each method raises ValueError if the server does not answer, so that the statement is refused."""

    def __init__(self, look_up: LookUp, database: str) -> None:
        self._look_up, self._database = look_up, database

    def relations(self, names: Iterable[Name]) -> dict[Name, Relation]:
        """One that does not exist is left out."""
        by_text = {quoted(name): name for name in names}
        return {
            by_text[text]: Relation(*(each or "" for each in rows[0]))
            for text, rows in self._rows("relations", by_text, keep_none=False).items()
            if rows
        }

    def functions(self, names: Iterable[str]) -> dict[str, list[Function]]:
        return {
            name: [
                Function(schema or "", own == "t", fixed == "t", extension or "", follows or "")
                for schema, own, fixed, extension, follows in rows
            ]
            for name, rows in self._rows("functions", names).items()
        }

    def own_operators(self, names: Iterable[str]) -> dict[str, bool]:
        """For each name that may run the owner's code, say whether that takes a value of the owner's own types."""
        found = self._rows("operators", names)
        return {name: all(row == ["t"] for row in rows) for name, rows in found.items() if rows}

    def types_with_code(self, names: Iterable[str], numbers: Iterable[int]) -> list[str]:
        found = self._rows("types", names) | self._rows("types_by_number", map(str, numbers))
        return [name for name, rows in found.items() if rows]

    def columns(self, relation: Relation) -> set[str]:
        return {name or "" for (name,) in self._answer("columns", quoted((relation.schema, relation.name)))}

    def settings_with_credentials(self) -> list[str]:
        return [name or "" for (name,) in self._answer("settings_with_credentials")]

    def _rows(self, lookup: str, names: Iterable[str], *, keep_none: bool = True) -> dict[str, Rows]:
        """Return each name's rows, without their first column, which is the name."""
        now, found = time.monotonic(), dict[str, Rows]()
        missing: dict[str, Rows] = {}
        for name in sorted(set(names)):
            until, rows = _kept.get((self._database, lookup, name), (0, []))
            if until > now:
                found[name] = rows
            else:
                missing[name] = []
        if missing:
            for given, *rest in self._answer(lookup, json.dumps(list(missing))):
                missing.setdefault(given or "", []).append(rest)
            if len(_kept) > _MAX_KEPT:
                _kept.clear()
            for name, rows in missing.items():
                if rows or keep_none:
                    _kept[self._database, lookup, name] = now + _FRESH_SECONDS, rows
        return found | missing

    def _answer(self, lookup: str, *arguments: str) -> Rows:
        if (rows := self._look_up(lookup, *arguments)) is None:
            raise ValueError(
                f"the database did not say what its {lookup.partition('_')[0]} are. The account may lack USAGE on a "
                "schema that it names, or a view that it reads may be locked"
            )
        return rows


def quoted(name: Name) -> str:
    return ".".join('"' + each.replace('"', '""') + '"' for each in name)
