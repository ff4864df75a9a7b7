"""The main job, from an alert to an approved fix, with each of the agent's pods killed on the way."""

from lab import faults, shop
from lab.commands import say, wait_for
from lab.deploy.checks import expect
from lab.deploy.installs import ByManifests
from lab.deploy.pods import Pods
from lab.faults import FAULTS, Fault

_FAULT = FAULTS["bad-release"]
_OWN_TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token"


def play(pods: Pods) -> None:
    ByManifests(pods).install()
    pods.take_alerts()
    say(_FAULT.story)
    faults.inject(pods.cluster, _FAULT)
    released = generation(pods, _FAULT)
    wait_for("an incident", lambda: pods.get("/incidents"))
    incident = f"/incidents/{pods.get('/incidents')[0]['id']}"
    for part in ("core", "sandbox"):
        say(f"killing the {part} pod. The investigation is: {pods.get(incident)['investigation']}")
        pods.kill(part)

    wait_for("an approval", lambda: pods.get("/approvals"), 180, every=1)
    (approval,) = pods.get("/approvals")
    shown = pods.bulkhead("approvals", "show", approval["id"])
    expect("orders:1.1" in shown and "orders:1.0" in shown, "a rollback waits for approval", shown)
    for part in ("sandbox", "core"):
        say(f"killing the {part} pod while the approval waits")
        audit = pods.get("/audit?limit=1000")
        pods.kill(part)
        waiting = [(each["id"], each["digest"]) for each in pods.get("/approvals")]
        expect(waiting == [(approval["id"], approval["digest"])], "the same approval still waits", waiting)
        kept = pods.get("/audit?limit=1000")
        expect(audit and all(each in kept for each in audit), "the audit log has every entry that it had")
    expect(generation(pods, _FAULT) == released, "nothing was changed before the yes")

    say("approving, with the approver's own credential")
    pods.bulkhead("approvals", "approve", approval["id"], "--credential-file", _OWN_TOKEN)
    wait_for("the fix", lambda: generation(pods, _FAULT) > released)
    wait_for("the report", lambda: pods.get(incident)["investigation"] == "done", 180, every=1)
    say("killing the core pod after the fix")
    pods.kill("core")
    wait_for("the incident to resolve", lambda: pods.get(incident)["status"] == "resolved", 180, every=1)

    report = pods.get(incident)["report"]
    expect(_FAULT.culprit in report["cause"] and _FAULT.cause in report["cause"], "the report names the cause", report)
    ends = [each["state"] for each in report["done"]], report["check"]["result"]
    expect(ends == (["done"], "passed"), "the report has the one change, and its check passed", report)
    expect(generation(pods, _FAULT) == released + 1, "the Deployment was changed once")
    expect(shop.can_check_out(pods.cluster), "checkouts work again")
    expect(len(pods.get("/incidents")) == 1, "the alert made one incident, which is resolved")
    expect(pods.bulkhead("audit", "verify"), "the audit log's chain is whole")
    pods.verify()


def generation(pods: Pods, fault: Fault) -> int:
    """Return a number that goes up by one with each change to the Deployment that the fault breaks."""
    name = fault.culprit.rpartition("/")[2]
    return int(pods.cluster.get(f"/apis/apps/v1/namespaces/shop/deployments/{name}")["metadata"]["generation"])
