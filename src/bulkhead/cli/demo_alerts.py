"""The shop's monitoring, which has one alert for each storefront. Nothing in them says that they are related."""

import time

from bulkhead.cli.shared.session import Session
from bulkhead.common.types import Json
from bulkhead.demo.shop_process import ShopProcess


def fire(session: Session, shop: ShopProcess) -> dict[str, str]:
    """Send an alert for each storefront that is failing. Return what each says, by the ID of its incident."""
    fired = {}
    for storefront, rate in shop.failure_rates().items():
        if rate:
            alert, details = _alert(storefront), f"{rate:.0%} of its latest orders failed."
            (receipt,) = session.post("/alerts/generic", **alert, description=details)["alerts"]
            fired[receipt["incident"]] = f"{alert['title']}: {details}"
    return fired


def resolve(session: Session, shop: ShopProcess) -> None:
    """Resolve the alert of each storefront that is healthy."""
    for storefront, rate in shop.failure_rates().items():
        if not rate:
            session.post("/alerts/generic", **_alert(storefront), status="resolved")


def await_leaders(session: Session) -> list[Json]:
    """Wait until triage has grouped the alerts, or has left them apart. Return the incidents that lead a group."""
    while True:
        leaders = [each for each in session.get("/incidents") if not each["parent"]]
        is_one_group = len(leaders) == 1 and leaders[0]["members"]["count"]
        if is_one_group or not any(each["investigation"] in ("queued", "running") for each in leaders):
            return leaders
        time.sleep(0.1)


def _alert(storefront: str) -> Json:
    return {"title": f"Checkouts are failing on {storefront}", "severity": "critical", "labels": {"app": storefront}}
