"""The github and azure-devops skills' triage: what was deployed or committed in the last hours.

Nothing here shows that a change did harm, so each finding is a lead, and stays below what counts as a cause.
"""

import os
import re
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from bulkhead.triage import web
from bulkhead.triage.finding import Finding, Ref, connectors, setting
from bulkhead.triage.times import stamp

_RECENT = timedelta(hours=6)
_MOST_REPOSITORIES = 20

# An entry has a time, a commit's hash, and a description.
Entry = tuple[datetime, str, str]


def _github(url: str, repository: str, since: str, looks: web.Looks) -> tuple[list[Entry], list[Entry]]:
    def deployed(each: Any) -> Entry:
        return web.moment(each["created_at"]), each["sha"], f"to {each['environment']}"

    def committed(each: Any) -> Entry:
        return _commit(each["sha"], each["commit"], each["commit"]["message"])

    commits = web.fetch(f"{url}/repos/{repository}/commits", {"since": since, "per_page": "10"})
    deployments = web.fetch(f"{url}/repos/{repository}/deployments", {"per_page": "5"})
    return (
        looks.each(f"the deployments of {repository}", deployments, deployed),
        looks.each(f"the commits of {repository}", commits, committed),
    )


def _devops(url: str, repository: str, since: str, looks: web.Looks) -> tuple[list[Entry], list[Entry]]:
    project, name = repository.split("/")

    def built(each: Any) -> Entry | None:
        if each["repository"].get("name", "").lower() != name or each.get("reason") == "pullRequest":
            return None
        what = f"by {each['definition']['name']} ({each['result']})"
        return web.moment(each["finishTime"]), each["sourceVersion"], what

    def committed(each: Any) -> Entry:
        return _commit(each["commitId"], each, each["comment"])

    wanted = {"api-version": "7.1", "searchCriteria.fromDate": since, "searchCriteria.$top": "10"}
    commits = web.fetch(f"{url}/{project}/_apis/git/repositories/{name}/commits", wanted)["value"]
    wanted = {"api-version": "7.1", "minTime": since, "statusFilter": "completed", "queryOrder": "finishTimeDescending"}
    builds = web.fetch(f"{url}/{project}/_apis/build/builds", wanted | {"$top": "50"})["value"]
    return (
        looks.each(f"the builds of {project}", builds, built),
        looks.each(f"the commits of {repository}", commits, committed),
    )


def _commit(sha: str, about: dict[str, dict[str, str]], message: str) -> Entry:
    subject = message.partition("\n")[0][:200]
    return web.moment(about["committer"]["date"]), sha, f"{subject} ({about['author']['name']})"


def _look(kind: str, url: str, repository: str, looks: web.Looks) -> list[Finding]:
    since = datetime.now(UTC) - _RECENT
    found = (_github if kind == "github" else _devops)(url, repository, stamp(since), looks)
    deployed, commits = (sorted((each for each in entries if each[0] >= since), reverse=True) for entries in found)
    if not (deployed or commits):
        return []
    when, sha, what = (deployed or commits)[0]
    verb = "committed:"
    if deployed:
        verb = "deployed" if kind == "github" else "built"
    subject = next((f": {said}" for _, other, said in commits if other == sha and deployed), "")
    evidence = [f"{sha[:10]} {what}, {web.ago(when)}" for when, sha, what in (*deployed[:3], *commits)]
    owner, name = repository.split("/")
    named = name in re.findall(r"[\w.-]*\w", os.environ.get("BULKHEAD_QUESTION", "").lower())
    cause = f"{web.ago(when)}, {sha[:10]} was {verb} {what}{subject}"
    return [Finding(Ref("Repository", owner, name), cause, evidence, 0.2 + 0.1 * bool(deployed) + 0.15 * named)]


def main(kind: str) -> int:
    looks = web.Looks()
    listed = [(name, each) for name in connectors(kind) for each in setting(name, "SCOPE").splitlines()]
    named = [(name, each) for name, each in listed if "*" not in each][:_MOST_REPOSITORIES]
    if unseen := [each for name, each in listed if (name, each) not in named]:
        looks.gaps.append(
            f"{', '.join(unseen[:10])}: triage looks at {_MOST_REPOSITORIES} repositories, listed by name"
        )
    found = looks.gather({each: partial(_look, kind, setting(name, "URL"), each, looks) for name, each in named})
    return looks.report(found)
