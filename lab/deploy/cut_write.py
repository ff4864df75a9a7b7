"""Kills the core pod while an approved fix is on its way. An admission webhook holds the write in the API server."""

import base64
import json
import time

from lab import faults
from lab.commands import say, wait_for
from lab.deploy.checks import expect
from lab.deploy.incident import generation
from lab.deploy.installs import ByManifests
from lab.deploy.pods import NAME, NAMESPACE, Pods
from lab.faults import FAULTS
from lab.situations import parts, tls

# This is not the fault of the stage `incident`, since triage does not offer a rollback again that was reverted.
_FAULT = FAULTS["missing-image"]
_ACCOUNT = f"{NAMESPACE}:{NAME}"
_HOLDER = "holder"
# It logs each write that reaches it. It holds the first for longer than the API server waits, and allows any other.
_HANDLER = """
import itertools, time
numbers = itertools.count(1)
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        if not request["dryRun"]:
            print("a write arrived", flush=True)
            if next(numbers) == 1:
                time.sleep(60)
        review["response"] = {"uid": request["uid"], "allowed": True}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())
"""


def play(pods: Pods) -> None:
    ByManifests(pods).install()
    pods.take_alerts()
    # The agent's own account may write here. A lent credential dies with the pod, which would hide a second try.
    pods.cluster.kubectl("-n", "shop", "create", "rolebinding", NAME, "--role=deployer", f"--serviceaccount={_ACCOUNT}")
    _hold_the_agents_writes(pods)
    say(_FAULT.story)
    faults.inject(pods.cluster, _FAULT)
    released = generation(pods, _FAULT)
    wait_for("an approval", lambda: pods.get("/approvals"), 180, every=1)
    (approval,) = pods.get("/approvals")
    incident = f"/incidents/{pods.get('/incidents')[0]['id']}"

    say("approving, and killing the core pod while the API server holds the write")
    pods.post(f"/approvals/{approval['id']}/approve", {"digest": approval["digest"]})
    wait_for("the write to arrive", lambda: _writes(pods))
    state = pods.get(f"/approvals/{approval['id']}")["state"]
    expect(state == "sending", "the write is on its way", state)
    pods.kill("core")
    wait_for("the report", lambda: pods.get(incident)["investigation"] in ("done", "failed"), 180, every=1)
    time.sleep(15)  # Alertmanager repeats its alert in this time, which must not bring the write again.

    ended = pods.get(f"/approvals/{approval['id']}")
    steps = [(each["state"], each["outcome"]) for each in ended["steps"]]
    cut_off = [("unknown", "The cell stopped while this was being sent. Check the service.")]
    expect((ended["state"], steps) == ("unknown", cut_off), "the approval says that its outcome is unknown", ended)
    report = pods.get(incident)["report"]
    expect([each["state"] for each in report["done"]] == ["unknown"], "the incident's report says the same", report)
    expect(_writes(pods) == 1, "the write reached the API server once", _writes(pods))
    expect(generation(pods, _FAULT) == released, "the Deployment is unchanged, since that write was held")
    expect(pods.bulkhead("audit", "verify"), "the audit log's chain is whole")

    pods.cluster.kubectl("delete", f"validatingwebhookconfiguration/{_HOLDER}", f"namespace/{_HOLDER}")
    pods.cluster.kubectl("-n", "shop", "delete", "rolebinding", NAME)
    faults.mend(pods.cluster, _FAULT)


def _hold_the_agents_writes(pods: Pods) -> None:
    secret = tls.secret(f"{_HOLDER}-tls", f"{_HOLDER}.{_HOLDER}.svc")
    is_agent = f"request.userInfo.username == 'system:serviceaccount:{_ACCOUNT}'"
    webhook = {
        "name": f"{_HOLDER}.lab.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
        "clientConfig": {
            "service": {"namespace": _HOLDER, "name": _HOLDER},
            "caBundle": base64.b64encode(secret["stringData"]["tls.crt"].encode()).decode(),
        },
        "rules": [{"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["*"]}],
        "matchConditions": [{"name": "by-the-agent", "expression": is_agent}],
    }
    kind = "ValidatingWebhookConfiguration"
    configuration = parts.resource("admissionregistration.k8s.io/v1", kind, _HOLDER, webhooks=[webhook])
    file = pods.workplace / "holder.json"
    items = [secret, *tls.server(_HOLDER, _HANDLER), configuration]
    file.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    pods.cluster.kubectl("create", "namespace", _HOLDER)
    pods.cluster.kubectl("-n", _HOLDER, "apply", f"--filename={file}")
    pods.cluster.wait_for_rollouts(_HOLDER)


def _writes(pods: Pods) -> int:
    return pods.cluster.kubectl("-n", _HOLDER, "logs", f"deployment/{_HOLDER}").count("a write arrived")
