"""The azure skill's triage: what is unhealthy or failing requests, and what was changed just before."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from bulkhead.triage import web
from bulkhead.triage.finding import Finding, Ref, connectors, setting
from bulkhead.triage.times import stamp

_HEALTH = "/providers/microsoft.resourcehealth/availabilitystatuses"
_CHANGES, _BEFORE_ONSET = timedelta(hours=6), timedelta(hours=1)
_MOST_PAGES, _MOST_APPS, _MOST_SCOPES = 5, 20, 20
# Fewer failures than this in an hour, or a smaller share, is what a healthy service has.
_FAILURES, _SHARE = 5, 0.02
_FAILING = (
    "requests | summarize total = sum(itemCount), failed = sumif(itemCount, success == false),"
    " since = minif(timestamp, success == false), code = take_anyif(resultCode, success == false)"
    " by cloud_RoleName, name | where failed > 0 | top 10 by failed"
)


@dataclass(frozen=True)
class Symptom:
    resource: str
    # The name of what is failing, which for Application Insights is not the resource's.
    service: str
    said: str
    evidence: str
    since: datetime | None
    confidence: float


@dataclass(frozen=True)
class Change:
    resource: str
    operation: str
    caller: str
    when: datetime
    failed: bool

    def __str__(self) -> str:
        outcome = " (failed)" if self.failed else ""
        return f"{self.operation}{outcome} by {self.caller}, {web.ago(self.when)}"


def _pages(url: str, query: dict[str, str], looks: web.Looks) -> Iterator[Any]:
    page = web.fetch(url, query)
    for _ in range(_MOST_PAGES - 1):
        yield from page["value"]
        if not page.get("nextLink"):
            return
        try:
            page = web.fetch(page["nextLink"])
        except OSError:
            break
    else:
        yield from page["value"]
    if page.get("nextLink"):
        looks.gaps.append(f"{url.rpartition('/providers/')[2]}: only its first pages were read")


def _health(base: str, looks: web.Looks) -> list[Symptom]:
    return looks.each("Resource Health", _pages(base + _HEALTH, {"api-version": "2024-02-01"}, looks), _unhealthy)


def _unhealthy(status: Any) -> Symptom | None:
    about = status["properties"]
    state = about["availabilityState"]
    if state not in ("Unavailable", "Degraded"):
        return None
    id, since = status["id"][: status["id"].lower().index(_HEALTH)], about.get("occuredTime")  # Azure's spelling.
    evidence = f"Resource Health: {state} ({about.get('reasonType') or 'no reason'}): {about.get('summary')}"
    sure = 0.7 if state == "Unavailable" else 0.55
    return Symptom(id, _ref(id).name, f"is {state.lower()}", evidence, since and web.moment(since), sure)


def _changes(arm: str, scope: str, looks: web.Looks) -> list[Change]:
    _, _, subscription, *group = scope.split("/")
    wanted = f"eventTimestamp ge '{stamp(datetime.now(UTC) - _CHANGES)}'"
    if group:
        wanted += f" and resourceGroupName eq '{group[1]}'"
    url = f"{arm}/subscriptions/{subscription}/providers/Microsoft.Insights/eventtypes/management/values"
    events = _pages(url, {"api-version": "2015-04-01", "$filter": wanted}, looks)
    return looks.each(f"the activity log of {scope}", events, partial(_change, scope))


def _change(scope: str, event: Any) -> Change | None:
    if event["category"]["value"] != "Administrative" or event["status"]["value"] not in ("Succeeded", "Failed"):
        return None
    operation = event["operationName"]["value"]
    if operation.lower().rpartition("/")[0].rpartition("/")[2].startswith(("list", "publishxml")):  # These only read.
        return None
    resource = event.get("resourceId") or event.get("resourceUri") or scope
    caller, failed = event.get("caller") or "Azure", event["status"]["value"] == "Failed"
    return Change(resource, operation, caller, web.moment(event["eventTimestamp"]), failed)


def _apps(base: str, looks: web.Looks) -> list[Any]:
    wanted = "resourceType eq 'Microsoft.Insights/components' or resourceType eq 'Microsoft.Web/sites'"
    return list(_pages(f"{base}/resources", {"api-version": "2021-04-01", "$filter": wanted}, looks))


def _requests(logs: str, id: str, looks: web.Looks) -> list[Symptom]:
    reply = web.fetch(f"{logs}/v1{id}/query", body={"query": _FAILING, "timespan": "PT1H"})
    if reply.get("error"):  # A query that fails after it has begun still gets a 200.
        looks.gaps.append(f"the requests of {_ref(id)}: the query failed in part, so some may be missing")
    (table, *_) = reply["tables"]
    rows = (dict(zip((column["name"] for column in table["columns"]), row, strict=True)) for row in table["rows"])
    return [
        _failing(
            id, row["cloud_RoleName"] or _ref(id).name, row["failed"], row["total"], what, web.moment(row["since"])
        )
        for row in rows
        for what in [f"{row['name']}, such as with {row['code']}"]
        if row["failed"] >= max(_FAILURES, _SHARE * row["total"])
    ]


def _server_errors(arm: str, id: str) -> list[Symptom]:
    query = {"api-version": "2023-10-01", "metricnames": "Http5xx,Requests", "aggregation": "Total", "interval": "PT5M"}
    points = {
        metric["name"]["value"]: [point for series in metric["timeseries"] for point in series["data"]]
        for metric in web.fetch(f"{arm}{id}/providers/Microsoft.Insights/metrics", query)["value"]  # The last hour.
    }
    failed, total = (int(sum(each.get("total") or 0 for each in points[name])) for name in ("Http5xx", "Requests"))
    if failed < max(_FAILURES, _SHARE * total):
        return []
    since = next(web.moment(each["timeStamp"]) for each in points["Http5xx"] if each.get("total"))
    # The first failure was somewhere in those five minutes.
    return [_failing(id, _ref(id).name, failed, total, "Http5xx", since + timedelta(minutes=5))]


def _failing(id: str, service: str, failed: int, total: int, what: str, since: datetime) -> Symptom:
    evidence = f"{what}: {failed:,} of {total:,} failed in the last hour"
    share = failed / max(total, failed)
    return Symptom(id, service, f"fails {share:.0%} of its requests", evidence, since, 0.45 + 0.2 * share)


def _ref(id: str) -> Ref:
    """Return the resource that an Azure ID belongs to. A slot or a setting counts as its parent resource."""
    parts = [*id.strip("/").split("/"), *[""] * 8]
    return Ref(f"{parts[5]}/{parts[6]}" if parts[7] else "ResourceGroup", parts[3].lower(), parts[7].lower())


def explain(symptoms: list[Symptom], changes: list[Change]) -> list[Finding]:
    """Blame each symptom on a change in the hour before it: to the same service, or else in its resource group."""
    findings, blamed, latest_first = dict[Ref, Finding](), set[Ref](), sorted(changes, key=lambda each: each.when)[::-1]
    for symptom in sorted(symptoms, key=lambda each: each.confidence):
        where, onset = _ref(symptom.resource), symptom.since or datetime.now(UTC)
        before = [each for each in latest_first if timedelta(0) <= onset - each.when <= _BEFORE_ONSET]
        own = [each for each in before if _ref(each.resource).name == symptom.service.lower()]
        near = [each for each in before if _ref(each.resource).namespace == where.namespace and each not in own]
        where = _ref(own[0].resource) if own else where
        cause = f"{symptom.service} {symptom.said}"
        if own or near:
            suspect = (own or near)[0]
            cause += f", and that began after {suspect}" + ("" if own else f", on {_ref(suspect.resource)}")
            blamed.add(_ref(suspect.resource))
        evidence = [symptom.evidence, *(f"Activity log: {_ref(each.resource)}: {each}" for each in (own + near)[:5])]
        if where in findings:
            evidence += (line for line in findings[where].evidence if line not in evidence)
        confidence = symptom.confidence
        if own:
            confidence += 0.25
        elif near:
            confidence += 0.1
        findings[where] = Finding(where, cause, evidence, confidence)
    others = {_ref(each.resource): each for each in latest_first[::-1] if _ref(each.resource) not in blamed}
    return [
        *findings.values(),
        *(
            Finding(where, f"No fault was tied to it, but it was changed: {each}", [], 0.35 if each.failed else 0.2)
            for where, each in sorted(others.items(), key=lambda pair: pair[1].when)[-5:]
            if where not in findings
        ),
    ]


def _survey(name: str, looks: web.Looks) -> list[Finding]:
    arm, logs, scopes = setting(name, "URL"), setting(name, "LOGS"), setting(name, "SCOPE").splitlines()
    first: dict[str, Callable[[], list[Any]]] = {}
    for scope in scopes[:_MOST_SCOPES]:
        first[f"the health of {scope}"] = partial(_health, arm + scope, looks)
        first[f"the activity log of {scope}"] = partial(_changes, arm, scope, looks)
        first[f"the resources of {scope}"] = partial(_apps, arm + scope, looks)
    found = looks.gather(first)
    apps = {each["id"]: each["type"].lower() == "microsoft.web/sites" for each in found if isinstance(each, dict)}
    if len(apps) > _MOST_APPS or len(scopes) > _MOST_SCOPES:
        looks.gaps.append(
            f"only the first {_MOST_SCOPES} scopes and {_MOST_APPS} applications of {name} were looked at"
        )
    found += looks.gather(
        {
            f"the requests of {_ref(id)}": partial(_server_errors, arm, id)
            if site
            else partial(_requests, logs, id, looks)
            for id, site in list(apps.items())[:_MOST_APPS]
            if site or logs
        }
    )
    return explain([each for each in found if isinstance(each, Symptom)], [e for e in found if isinstance(e, Change)])


def main() -> int:
    looks = web.Looks()
    return looks.report([finding for name in connectors("azure") for finding in _survey(name, looks)])
