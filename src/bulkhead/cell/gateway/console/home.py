"""The home page, the list of incidents, and what a person can do to an incident."""

import json
import shlex

from fastapi import APIRouter, Response

from bulkhead.cell.gateway.access import PREFIX
from bulkhead.cell.gateway.console import rows
from bulkhead.cell.gateway.console.page_request import Refused, SignedIn
from bulkhead.cell.gateway.console.render import page, redirect
from bulkhead.common.alerts import rank

router = APIRouter()
_PAGE, _OPEN, _RECENT = 50, 200, 5
_TEST_ALERT = {"title": "Test alert", "severity": "info"}


@router.get("/")
async def home(browser: SignedIn) -> Response:
    approvals = await browser.get("/approvals")
    leaders = await browser.get("/incidents", status="open", leaders=True, limit=1000)
    groups = [rows.as_group(each, approvals) for each in leaders]
    latest = await browser.get("/incidents", limit=2)
    alerts_url = f"{browser.site.cell.url}{PREFIX}/alerts"
    return page(
        browser.request,
        "home",
        status=await browser.get("/status"),
        approvals=await rows.with_subjects(browser, approvals, leaders),
        incidents=sorted(groups, key=lambda each: rank(each["severity"]))[:_OPEN],
        more=len(groups) > _OPEN,
        ever=bool(latest),
        # Whoever has sent only the test still needs the webhook's address.
        has_sender=any(each["title"] != _TEST_ALERT["title"] for each in latest),
        threads=rows.with_waiting(await browser.get("/threads", limit=_RECENT), approvals),
        alerts_url=alerts_url,
        test_alert=f"curl -sS {shlex.quote(f'{alerts_url}/generic')} \\\n"
        '  -H "Authorization: Bearer $(cat alerts.token)" \\\n'
        f"  -d {shlex.quote(json.dumps(_TEST_ALERT))}",
    )


@router.get("/incidents")
async def incidents(browser: SignedIn, before: int | None = None) -> Response:
    found = await browser.get("/incidents", leaders=True, limit=_PAGE + 1, before=before)
    approvals = await browser.get("/approvals")
    groups = [rows.as_group(each, approvals) for each in found[:_PAGE]]
    return page(browser.request, "incidents", incidents=groups, more=found[_PAGE:])


@router.get("/incidents/{id}/merge")
async def choose_merge(browser: SignedIn, id: str) -> Response:
    found = await browser.get("/incidents/{}", id)
    leaders = await browser.get("/incidents", status="open", leaders=True, limit=_OPEN + 1)
    others = [rows.as_group(each, []) for each in leaders[:_OPEN] if each["id"] not in (found["id"], found["parent"])]
    return page(browser.request, "merge", incident=found, others=others, more=len(leaders) > _OPEN)


@router.post("/incidents/{id}/merge")
async def merge(browser: SignedIn, id: str) -> Response:
    if not (into := browser.form_text("into")):
        raise Refused(422, "Choose the incident to merge this one into.")
    incident = await browser.post("/incidents/{}/merge", id, into=into)
    return redirect(browser.request, f"/incidents/{incident['parent'] or incident['id']}")


@router.post("/incidents/{id}/split")
async def split(browser: SignedIn, id: str) -> Response:
    incident = await browser.post("/incidents/{}/split", id)
    return redirect(browser.request, f"/incidents/{incident['id']}")


@router.post("/incidents/{id}/close")
async def close(browser: SignedIn, id: str, group: bool = False) -> Response:
    incident = (await browser.fetch("POST", "/incidents/{}/close", id, params={"group": group})).json()
    return redirect(browser.request, f"/incidents/{incident['id']}")


@router.post("/incidents/{id}/retry")
async def retry(browser: SignedIn, id: str) -> Response:
    incident = await browser.post("/incidents/{}/retry", id)
    return redirect(browser.request, f"/incidents/{incident['id']}")
