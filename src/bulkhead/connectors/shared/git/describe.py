"""What a push changes, worked out from its own bytes: the refs, the commits, and a diff against the server's files."""

import difflib
import re
import zlib
from collections.abc import Iterator

from msgspec.structs import replace

from bulkhead.common.limits import KIB
from bulkhead.common.text.figures import counted
from bulkhead.connectors.base.inspection import Proposal
from bulkhead.connectors.base.kind import Description, Forecast
from bulkhead.connectors.shared import facts
from bulkhead.connectors.shared.forge import Push, Update
from bulkhead.connectors.shared.git import push, refs, repository
from bulkhead.connectors.shared.git.objects import Objects
from bulkhead.connectors.shared.git.repository import Repository

_MOST_ENTRIES = 2000
_MOST_COMMITS = 50
_LONGEST_FILE = 5000
_LONGEST_DIFF = 256 * KIB
_FOLDER, _SUBMODULE = "40000", "160000"
_MODES = (_FOLDER, _SUBMODULE, "100644", "100664", "100755", "120000")
# Git heeds these lines only at the very start, and ignores any later one of the same name.
_HEADS = {
    "commit": re.compile(rb"tree [0-9a-f]{40}\n(parent [0-9a-f]{40}\n)*+author "),
    "tag": re.compile(rb"object [0-9a-f]{40}\n"),
}

# A mode, and an object's name.
Entry = tuple[str, str]


def describe(proposal: Proposal, name: str) -> Description:
    sent = proposal.operation.content
    assert isinstance(sent, Push)
    rehearsed, asked = Repository(name, proposal.forecasts), push.capabilities(proposal.body)
    wanted, pack = [each.ref for each in sent.updates], proposal.body[sent.pack_start :]
    live, default = refs.on_server(proposal, wanted)
    effects = rehearsed.keep_pack(pack)
    for each in sent.updates:
        effects |= rehearsed.move(each.ref, each.new)
    found = Description(
        "",
        changes=[(each.ref, each.old and each.old[:12], each.new and each.new[:12]) for each in sent.updates],
        facts=None if live is None else rehearsed.ref_facts({ref: live.get(ref) for ref in wanted}),
        no_undo=repository.NO_UNDO,
        forecast=Forecast(200, push.report(sent, asked), "application/x-git-receive-pack-result", effects),
    )

    def upload_pack(body: bytes) -> bytes | None:
        return proposal.fetch("POST", "../git-upload-pack", "", refs.UPLOAD_HEADERS, body)

    def dangers(forced: set[str]) -> list[str]:
        return [
            danger
            for each in sent.updates
            for danger in repository.dangers(each.ref, default, deletes=not each.new, forces=each.ref in forced)
        ]

    try:
        objects = Objects(pack, upload_pack, rehearsed.packs)
        unshown = {id for id in objects.pushed if objects[id][0] == "blob"}
        forced: set[str] = set()
        told = [_Comparison(objects, unshown, forced).of(each) for each in sent.updates]
    except (ValueError, LookupError, zlib.error, RecursionError) as error:
        why = str(error) if isinstance(error, ValueError) else "its pack is malformed"
        unseen = f"ITS CHANGES CANNOT BE SHOWN, since {why}"
        unknown = "Bulkhead cannot tell what this push changes, or whether it discards commits."
        summary = f"push to {name}, and {unseen}: {', '.join(wanted)}"
        return replace(found, summary=summary, decoded=f"{unseen}.", dangers=[*dangers(set()), unknown])
    lines = [*(f"push option: {each}" for each in sent.options), *(line for _, lines in told for line in lines)]
    if unshown:
        lines.insert(0, f"(NOT SHOWN: {counted(len(unshown), 'file version')} that it sends and the end result lacks)")
    # Git may compress the same objects differently in the real run.
    content = [[(each.ref, each.old, each.new) for each in sent.updates], sent.options, asked, sorted(objects.pushed)]
    return replace(
        found,
        summary=f"in {name}, {'; '.join(sentence for sentence, _ in told)}",
        decoded=_cut("\n".join(lines)) or "No commits.",
        dangers=dangers(forced),
        same_as=[facts.digest(content)],
    )


def file_diff(path: str, old: bytes | None, new: bytes | None, *, known: bool) -> str:
    """Show a change to one file through a forge's API. Unless the old file is `known`, all of the new one is shown."""
    if new is None:
        return f"deleted {path}"
    how = "added" if old is None else "changed"
    head = f"{how} {path}" if known else f"wrote {path} (its former content could not be read)"
    return _cut("\n".join([head, *_differences(old or b"", new)]))


def _cut(text: str) -> str:
    if len(text) <= _LONGEST_DIFF:
        return text
    return f"(ONLY THE FIRST {_LONGEST_DIFF:,} OF {len(text):,} CHARACTERS ARE SHOWN)\n{text[:_LONGEST_DIFF]}"


class _Comparison:
    def __init__(self, objects: Objects, unshown: set[str], forced: set[str]) -> None:
        """Each file that it shows is taken out of `unshown`, and a ref that may lose commits is put in `forced`."""
        self._objects, self._unshown, self._forced, self._entries = objects, unshown, forced, 0

    def of(self, update: Update) -> tuple[str, list[str]]:
        name = repository.named(update.ref)
        if not update.new:
            return f"DELETE {name}", []
        commits, bases = self._history(tip := self._commit(update.new))
        base = self._commit(update.old) if update.old else next(iter(bases), None)
        before, after = ((_FOLDER, self._header(each, "tree")[0]) if each else None for each in (base, tip))
        files = list(self._files(before, after, ""))
        what = f"{counted(len(commits), 'commit')}, changing {counted(len(files), 'file')}"
        if not update.old:
            sentence = f"create {name}{f' from {base[:10]}' if base else ''} with {what}"
        elif base in bases or base in commits:
            sentence = f"push to {name} {what}"
        else:
            self._forced.add(update.ref)
            sentence = f"move {name}, which MAY DISCARD COMMITS, with {what}"
        lines = [f"{each[:10]} {self._subject(each)}" for each in commits[:_MOST_COMMITS]]
        return sentence, [*lines, *(line for each in files for line in self._diff(*each))]

    def _commit(self, name: str) -> str:
        return self._commit(self._header(name, "object")[0]) if self._objects[name][0] == "tag" else name

    def _header(self, name: str, key: str) -> list[str]:
        kind, data = self._objects[name]
        if kind not in _HEADS or not (head := _HEADS[kind].match(data)):
            raise ValueError(f"{name[:10]} is not a well-formed commit")
        return re.findall(rf"(?m)^{key} (\w+)$", head[0].decode())

    def _subject(self, commit: str) -> str:
        return self._objects[commit][1].partition(b"\n\n")[2].partition(b"\n")[0][:200].decode(errors="replace")

    def _history(self, tip: str) -> tuple[list[str], list[str]]:
        """The commits that are new, and those of the server's that they rest on, first parents first."""
        seen: dict[str, bool] = {}
        waiting = [tip]
        while waiting:
            if (name := waiting.pop()) not in seen:
                seen[name] = name in self._objects.pushed
                waiting += reversed(self._header(name, "parent")) if seen[name] else ()
        return [name for name, new in seen.items() if new], [name for name, new in seen.items() if not new]

    def _files(
        self, old: Entry | None, new: Entry | None, path: str
    ) -> Iterator[tuple[str, Entry | None, Entry | None]]:
        self._entries += 1
        if self._entries > _MOST_ENTRIES:
            raise ValueError("it touches too many files")
        was, now = (None if each and each[0] == _FOLDER else each for each in (old, new))
        if was or now:
            yield path, was, now
        before, after = (self._tree(each[1]) if each and each[0] == _FOLDER else {} for each in (old, new))
        for name in sorted({*before, *after}):
            if before.get(name) != after.get(name):
                yield from self._files(before.get(name), after.get(name), f"{path}/{name}")

    def _tree(self, name: str) -> dict[str, Entry]:
        data, entries = self._objects[name][1], {}
        for found in re.finditer(rb"(?s)0?([0-7]{5,6}) ([^\0]{1,1000})\0(.{20})|.", data):
            mode = (found[1] or b"").decode()
            if mode not in _MODES or (file := ascii(found[2].decode(errors="surrogateescape"))[1:-1]) in entries:
                raise ValueError("a folder in it is malformed")
            entries[file] = (mode, found[3].hex())
        return entries

    def _diff(self, path: str, old: Entry | None, new: Entry | None) -> Iterator[str]:
        if not new:
            yield f"\ndeleted {path[1:]}"
            return
        if old:
            yield f"\nchanged {path[1:]}" + (f" (mode {old[0]} to {new[0]})" if old[0] != new[0] else "")
        else:
            yield f"\nadded {path[1:]}" + (f" (mode {new[0]})" if new[0] != "100644" else "")
        self._unshown.discard(new[1])
        yield from _differences(self._content(old) if old else b"", self._content(new))

    def _content(self, entry: Entry) -> bytes:
        """A submodule is shown as the commit that it points to."""
        mode, name = entry
        return name.encode() if mode == _SUBMODULE else self._objects[name][1]


def _differences(before: bytes, after: bytes) -> list[str]:
    if b"\0" in before + after or max(before.count(b"\n"), after.count(b"\n")) > _LONGEST_FILE:
        return [f"(NOT SHOWN, since it is binary or long: {len(before):,} to {len(after):,} bytes)"]
    return list(difflib.unified_diff(_lines(before), _lines(after), lineterm=""))[2:]


def _lines(data: bytes) -> list[str]:
    return data.decode(errors="backslashreplace").removesuffix("\n").split("\n") if data else []
