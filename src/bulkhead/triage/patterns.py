"""Groups log lines that differ only in their values, and tells which groups are new."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from bulkhead.triage.logs import masks
from bulkhead.triage.logs.line import Line
from bulkhead.triage.logs.masks import Words
from bulkhead.triage.logs.merging import Group, Variant, merge
from bulkhead.triage.logs.reader import lines

__all__ = ["Line", "Pattern", "Patterns", "lines"]

MOST_PATTERNS = 5000
# Past the first number, paths and hosts are no longer told apart. Past the second, no variant is added. Errors are
# counted by themselves, so that other lines cannot crowd them out.
_MANY_VARIANTS, _MOST_VARIANTS = 10_000, 20_000
_CODE = re.compile(
    r"(?:status|[cC]ode|[eE]rrno|[eE]rror|SQLSTATE|HTTP|returned|signal|ORA)[ =:\[(-]{1,3}(\d\w{0,4})\b(?!\.\d)"
)

_Key = tuple[str, int, Words]


@dataclass
class Pattern:
    words: list[str]
    example: str
    alarming: bool
    first: datetime | None
    last: datetime | None
    # The number of the line in which it first appeared, for logs with no times.
    position: int
    count: int = 0

    def __str__(self) -> str:
        return " ".join(self.words)


class Patterns:
    """The patterns of a log. An error that begins at `since` or later is kept apart from those that began before."""

    def __init__(self, given: Iterable[Line], since: datetime | None = None, *, remember: bool = False) -> None:
        self.lines = self.left_out = self.untimed = 0
        self._since = since
        self._variants: dict[tuple[_Key, Words], Variant] = {}
        self._calm: dict[_Key, Variant] = {}
        self._alarming: set[_Key] = set()
        placed = []
        for line in given:
            if line.folded:
                continue
            variant, when = self._place(line), line.when
            self.lines += 1
            if remember:
                placed.append(variant)
            if not variant:
                self.left_out += 1
                continue
            variant.count += 1
            if not when:
                self.untimed += 1
            elif not variant.last or when >= variant.last:
                variant.first, variant.last = variant.first or when, when
            elif not variant.first or when < variant.first:
                variant.first = when
        groups = merge([*self._calm.values(), *self._variants.values()], self.is_new, is_strict=bool(since))
        made = [(_pattern(group), group) for group in groups]
        made.sort(key=lambda pair: (not pair[0].alarming, not self.is_new(pair[0]), -pair[0].count))
        self.left_out += sum(pattern.count for pattern, _ in made[MOST_PATTERNS:])
        del made[MOST_PATTERNS:]
        self.all = sorted((pattern for pattern, _ in made), key=lambda each: each.position)
        owners = {id(variant): pattern for pattern, group in made for variant in group.variants}
        # With `remember`, the pattern of each line that is not folded.
        self.of_lines = [owners.get(id(variant)) for variant in placed]

    def _place(self, line: Line) -> Variant | None:
        message = line.message or line.text
        if line.causes:
            message = ": ".join([message[:400], *(each[:300] for each in (line.causes[0], *line.causes[1:][-1:]))])
        key = line.level, line.status, masks.values(message)
        if known := self._calm.get(key):
            return known
        if key not in self._alarming and not line.alarming:
            if len(self._calm) >= _MANY_VARIANTS:
                key = line.level, line.status, masks.names(key[2])
            if key not in self._calm and len(self._calm) < _MOST_VARIANTS:
                self._calm[key] = self._variant(line, key, (), alarming=False)
            return self._calm.get(key)
        details = (*masks.values(line.source), *_CODE.findall(message, 0, 500))
        if known := self._variants.get((key, details)):
            return known
        if len(self._variants) >= _MANY_VARIANTS:
            key, details = (line.level, line.status, masks.names(key[2])), ()
        if (key, details) not in self._variants and len(self._variants) < _MOST_VARIANTS:
            self._alarming.add(key)
            self._variants[key, details] = self._variant(line, key, details, alarming=True)
        return self._variants.get((key, details))

    def _variant(self, line: Line, key: _Key, details: Words, *, alarming: bool) -> Variant:
        example = ": ".join([line.text, *line.causes[:1], *line.causes[1:][-1:]])[:2000]
        return Variant(line.level, line.status, alarming, key[2], details, example, line.when, line.when, self.lines)

    def is_new(self, pattern: Pattern | Variant, since: datetime | None = None) -> bool:
        """Return whether the pattern first appeared at `since` or later.

        Without times, a pattern is new if it is absent from the first quarter of the lines.
        """
        since = since or self._since
        return pattern.first >= since if since and pattern.first else pattern.position > self.lines // 4

    def ranked(self, since: datetime | None = None) -> list[Pattern]:
        """Return the patterns with new errors first, and the earliest of those first, since later ones are often
        effects.
        """

        def order(pattern: Pattern) -> tuple[bool, bool, datetime, int]:
            new, never = self.is_new(pattern, since), datetime.max.replace(tzinfo=UTC)
            return not pattern.alarming, not new, (pattern.first or never) if new else never, -pattern.count

        return sorted(self.all, key=order)


def _pattern(group: Group) -> Pattern:
    variants = group.variants
    earliest = min(variants, key=lambda each: each.position)
    words = list(group.words)
    # A name that never varied is shown.
    if len(variants) == 1:
        words = list(earliest.words)
    elif len({len(each.words) for each in variants}) == 1:
        columns = zip(*(each.words for each in variants), strict=True)
        words = [column[0] if len(set(column)) == 1 else _shared(column) for column in columns]
    words = [earliest.level, *(word.replace(masks.ANY, "<*>") for word in words), str(earliest.status or "")]
    return Pattern(
        [word for word in words if word],
        earliest.example,
        earliest.alarming,
        min((each.first for each in variants if each.first), default=None),
        max((each.last for each in variants if each.last), default=None),
        earliest.position,
        sum(each.count for each in variants),
    )


def _shared(column: Words) -> str:
    forms = {masks.names((word,))[0] for word in set(column)}
    return forms.pop() if len(forms) == 1 else masks.ANY
