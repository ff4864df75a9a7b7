"""`revert-pr`: opens a pull request that restores a folder's files to how an earlier commit had them.

It runs as a rehearsed change, so it must write the same bytes in both runs. Its branch therefore starts at the bad
commit, which cannot move, and nothing that it writes has a time in it.
"""

import argparse
import hashlib
import posixpath
import re
import shlex
import sys
from dataclasses import dataclass
from functools import cache

from bulkhead.common.text.figures import counted
from bulkhead.triage import forges
from bulkhead.triage.forges import File, Repository, Unsuitable

# Each file is a step that a person has to read.
MAX_FILES, MAX_BYTES = 20, 512 * 1024


@dataclass(frozen=True)
class Revert:
    repository: Repository
    good: str
    bad: str
    # Empty for the repository's root, and for its default branch.
    path: str = ""
    base: str = ""

    @property
    def branch(self) -> str:
        """One commit may have broken several folders, and each gets a branch of its own."""
        return f"bulkhead/revert-{self.bad[:12]}-{hashlib.sha256(f'{self.base}:{self.path}'.encode()).hexdigest()[:6]}"

    def command(self) -> str:
        options = {"good": self.good, "bad": self.bad, "path": self.path, "base": self.base}
        words = [f"--{key}={value}" for key, value in options.items() if value]
        return shlex.join(["revert-pr", self.repository.connector, self.repository.name, *words])


@dataclass(frozen=True)
class Prepared:
    base: str
    files: list[File]
    summary: str


@cache  # Every workload that one commit broke leads to the same revert.
def prepare(revert: Revert) -> Prepared | str:
    """Read all that the pull request needs, and write nothing. If there can be none, return the reason."""
    try:
        return _prepared(revert)
    except Unsuitable as why:
        return str(why)
    except OSError as error:
        return f"{revert.repository.name} cannot be read ({error})"
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        return f"a reply about {revert.repository.name} has another shape than the API's ({error!r:.100})"


def _prepared(revert: Revert) -> Prepared:
    repository, good, bad = revert.repository, revert.good[:12], revert.bad[:12]
    base = revert.base or repository.default_branch()
    if ".." in base or not (head := repository.head(base)):
        raise Unsuitable(f"{base} is not a branch of {repository.name}")
    if repository.head(revert.branch):
        raise Unsuitable(f"the branch {revert.branch} exists already. Merge its pull request, or delete the branch")
    if head != revert.bad and not repository.compare(revert.bad, head)[0]:
        raise Unsuitable(f"{bad} is not on the branch {base}")
    descends, changed = repository.compare(revert.good, revert.bad)
    if not descends:
        raise Unsuitable(f"{good} is not an ancestor of {bad}")
    if changed is None:
        raise Unsuitable(f"too many files differ between {good} and {bad} for the server to list them")
    paths = sorted(each for each in changed if not revert.path or each.startswith(f"{revert.path}/"))
    where = f" below {revert.path}" if revert.path else ""
    if len(paths) > MAX_FILES:
        raise Unsuitable(f"{len(paths)} files{where} differ, and the limit is {MAX_FILES}")
    files = [file for path in paths if (file := _file(revert, path, head))]
    if not files:
        raise Unsuitable(f"no file{where} differs between {good} and {bad}")
    summary = f"It restores {counted(len(files), 'file')}{where} from {bad} to {good}."
    if others := len(changed) - len(paths):
        summary += f" It leaves {counted(others, 'file')} that changed elsewhere, where the cause may also lie."
    return Prepared(base, files, summary)


def _file(revert: Revert, path: str, head: str) -> File | None:
    repository = revert.repository
    before, after = repository.blob(path, revert.good), repository.blob(path, revert.bad)
    if before == after:
        return None
    if head != revert.bad and repository.blob(path, head) != after:
        raise Unsuitable(f"{path} has changed again since {revert.bad[:12]}, so someone may have fixed it already")
    content = repository.content(before) if before else None
    if content and len(content) > MAX_BYTES:
        raise Unsuitable(f"{path} has more than {MAX_BYTES // 1024} KiB")
    return File(path, after, content)


def _commit(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{40}", text := text.lower()):
        raise argparse.ArgumentTypeError("give a commit's full hash")
    return text


def main() -> None:
    what = "Open a pull request that restores the files that changed between two commits."
    parser = argparse.ArgumentParser("revert-pr", description=what)
    parser.add_argument("connector", help="a github or azure-devops connector")
    parser.add_argument("repository", help="OWNER/NAME or PROJECT/NAME")
    parser.add_argument("--good", type=_commit, required=True, metavar="HASH", help="the commit to return to")
    parser.add_argument("--bad", type=_commit, required=True, metavar="HASH", help="the last commit to revert")
    parser.add_argument("--path", default="", metavar="FOLDER", help="restore only the files below this folder")
    parser.add_argument("--base", default="", metavar="BRANCH", help="the branch to merge into (default: the default)")
    options = parser.parse_args()
    if not (repository := forges.listed(options.connector, options.repository)):
        sys.exit(f"This call has no github or azure-devops connector {options.connector} with {options.repository}.")
    folder = posixpath.normpath(f"/{options.path}").strip("/")
    revert = Revert(repository, options.good, options.bad, folder, options.base)
    if isinstance(prepared := prepare(revert), str):
        sys.exit(f"Nothing was written: {prepared}.")
    title = f"Revert {folder or 'the repository'} to {revert.good[:12]}"
    text = f"Bulkhead proposes to revert {revert.good}..{revert.bad}.\n\n{prepared.summary}"
    try:
        repository.commit(revert.branch, revert.bad, prepared.files, title)
        number = repository.open_pull_request(revert.branch, prepared.base, title, text)
    except OSError as error:
        sys.exit(f"A write failed: {error}. The branch {revert.branch} may exist. Delete it before you try again.")
    opened = f"pull request {number}" if number else "a pull request"
    print(f"Opened {opened} in {repository.name}, from {revert.branch} into {prepared.base}. {prepared.summary}")
