"""Decides which variants of a message are one pattern.

A variant holds the lines that differ only in sure values. Variants are merged once the whole log is read, so that the
result does not depend on which line came first, and so that it is known which of them are new.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from bulkhead.triage.logs import masks
from bulkhead.triage.logs.masks import ANY, Words

# An ordinary word is a value if this many different words stand in its place, in lines that are otherwise the same.
_FEWEST_WORDS = 4
# An old error takes in a new name only if it already had this many, and the new one is in no more lines than `_RARE`.
_OPEN_SET, _RARE = 8, 3
_MOST_ALIKE = 30


@dataclass(slots=True)
class Variant:
    level: str
    status: int
    alarming: bool
    words: Words
    # An error's source and codes.
    details: Words
    example: str
    first: datetime | None
    last: datetime | None
    position: int
    count: int = 0


@dataclass(slots=True)
class Group:
    words: Words
    variants: list[Variant] = field(default_factory=list)


def merge(variants: list[Variant], is_new: Callable[[Variant], bool], *, is_strict: bool) -> Iterator[Group]:
    """Group the variants. Without `is_strict`, what is new is only a guess, and so counts for less."""
    kinds: dict[tuple[str, int, bool, int], dict[Words, Group]] = defaultdict(dict)
    for each in variants:
        each.words = masks.people(each.words)
        words = masks.names(each.words)
        kind = kinds[each.level, each.status, each.alarming, len(words)]
        kind.setdefault(words, Group(words)).variants.append(each)
    for (_, _, alarming, length), groups in kinds.items():
        merged = list(groups.values())
        for index in (*range(1, length), *range(1, length)):
            if len(merged) >= _FEWEST_WORDS:
                merged = _by_one_word(merged, index, alarming=alarming)
        if alarming:
            for group in merged:
                yield from _new_apart(group, is_new, is_strict=is_strict)
        else:
            yield from _by_several_words(merged)


def _by_one_word(groups: list[Group], index: int, *, alarming: bool) -> list[Group]:
    fewest = _OPEN_SET if alarming else _FEWEST_WORDS
    siblings: dict[Words, list[Group]] = defaultdict(list)
    for group in groups:
        masked = list(group.words)
        masked[index] = ANY
        siblings[tuple(masked)].append(group)
    if len(siblings) == len(groups):
        return groups
    found = []
    for words, alike in siblings.items():
        is_reason = alarming and index == len(words) - 1 and words[index - 1].endswith(":")
        if is_reason or len(alike) < fewest or len(words) - words.count(ANY) < 2:
            found += alike
            continue
        prose = [each for each in alike if masks.is_prose(each.words[index])]
        others = [each for each in alike if not masks.is_prose(each.words[index])]
        found += [*prose, _joined(words, others)] if len(others) >= fewest else alike
    return found


def _by_several_words(groups: list[Group]) -> Iterator[Group]:
    """Merge rare lines that share most of their words, where several words vary at once."""
    clusters: dict[Words, list[tuple[list[str], list[Group]]]] = defaultdict(list)
    for group in groups:
        alike = clusters[group.words[:1]]
        for words, members in alike[-_MOST_ALIKE:]:
            differing = [index for index, word in enumerate(group.words) if word != words[index]]
            fixed = len(words) - len({*differing, *(index for index, word in enumerate(words) if word == ANY)})
            if fixed >= max(3, 2 * len(differing) - 1) and not any(
                masks.is_prose(group.words[index]) or masks.is_prose(words[index]) for index in differing
            ):
                for index in differing:
                    words[index] = ANY
                members.append(group)
                break
        else:
            alike.append((list(group.words), [group]))
    for alike in clusters.values():
        for words, members in alike:
            if len(members) > _FEWEST_WORDS:
                yield _joined(tuple(words), members)
            else:
                yield from members


def _joined(words: Words, groups: list[Group]) -> Group:
    return Group(words, [variant for group in groups for variant in group.variants])


def _new_apart(group: Group, is_new: Callable[[Variant], bool], *, is_strict: bool) -> Iterator[Group]:
    """Take the new errors out of a group that has old ones."""
    old = {(each.words, each.details) for each in group.variants if not is_new(each)}
    is_open = len({words for words, _ in old}) >= (_OPEN_SET if is_strict else _FEWEST_WORDS)
    old_details = {details for _, details in old}
    kept, new = [], []
    for each in group.variants:
        is_usual = is_open and each.details in old_details and (each.count <= _RARE or not is_strict)
        if not old or is_usual or (each.words, each.details) in old:
            kept.append(each)
        else:
            new.append(each)
    yield from (Group(group.words, variants) for variants in (kept, new) if variants)
