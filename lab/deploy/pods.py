"""An agent's pods in the lab, what they need around them, and a person who uses the agent from another pod."""

import base64
import json
import secrets
import shutil
from typing import Any

from lab import addresses, monitoring, programs, shop
from lab.cluster import STAGE_LABEL
from lab.commands import LabError, run, wait_for
from lab.deploy import image
from lab.deploy.checks import expect
from lab.running import Lab
from lab.situations import tls

NAMESPACE = "shop-agent"
NAME = "bulkhead-shop"
URL = f"https://{NAME}.{NAMESPACE}.svc:8700"
# This class is plain runc. The lab has no Kata, and its containerd cannot give a pod a user namespace.
RUNTIME_CLASS = "stand-in"
_DESK = "on-call"


class Pods:
    def __init__(self, lab: Lab) -> None:
        self.lab, self.cluster = lab, lab.cluster
        # The folder in which the owner types commands.
        self.workplace = lab.folder.path / "workplace"
        # Alertmanager and the person's pod both mount this file's folder.
        self.gateway_ca = lab.folder.alert_token.with_name("ca.pem")
        self.token = ""

    def prepare_cluster(self) -> None:
        """Make what a real cluster would have already: a RuntimeClass, monitoring, and the person's pod."""
        for name in (_DESK, "monitoring"):
            self._create("/api/v1/namespaces", name, {STAGE_LABEL: "deploy", "bulkhead/may-call": "true"})
        self._create("/apis/node.k8s.io/v1/runtimeclasses", RUNTIME_CLASS, handler="runc")
        # Alertmanager does not start without a CA, and no agent has one yet.
        self.gateway_ca.write_text(tls.secret("none", "none.test")["stringData"]["tls.crt"])
        monitoring.install(self.cluster, self.lab.folder, agent=URL)
        self._open_desk()
        shop.wait_until_healthy(self.cluster)
        monitoring.wait_until_quiet(self.cluster)

    def _open_desk(self) -> None:
        """Start the person's pod. Its account may change the shop's Deployments."""
        self.cluster.shell(f"""set -e
            kubectl -n {_DESK} create serviceaccount dana
            kubectl -n shop create role deployer --verb=get,patch --resource=deployments
            kubectl -n shop create rolebinding dana --role=deployer --serviceaccount={_DESK}:dana""")
        variables = {"BULKHEAD_URL": URL, "BULKHEAD_CA_FILE": f"/agent/{self.gateway_ca.name}", "HOME": "/tmp"}
        container = {
            "name": "desk",
            "image": image.NAME,
            "command": ["sleep", "inf"],
            "env": [{"name": name, "value": value} for name, value in variables.items()],
            "volumeMounts": [{"name": "agent", "mountPath": "/agent", "readOnly": True}],
        }
        volumes = [{"name": "agent", "hostPath": {"path": str(self.gateway_ca.parent)}}]
        spec = {"serviceAccountName": "dana", "containers": [container], "volumes": volumes}
        self._create(f"/api/v1/namespaces/{_DESK}/pods", "desk", spec=spec)
        self.cluster.kubectl("-n", _DESK, "wait", "--for=condition=Ready", "--timeout=120s", "pod/desk")

    def clear(self) -> None:
        """Remove the agent and all that its owner had, and put an empty disk in the cluster for the next one."""
        self.cluster.kubectl("delete", "namespace", NAMESPACE, "--ignore-not-found")
        self.cluster.kubectl("delete", "clusterroles,clusterrolebindings", f"-l=app.kubernetes.io/instance={NAME}")
        shutil.rmtree(self.workplace, ignore_errors=True)
        self.workplace.mkdir()
        disk = self.lab.folder.path / f"disk-{secrets.token_hex(4)}"
        disk.mkdir()
        node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [addresses.NODE_NAME]}
        spec = {
            "capacity": {"storage": "10Gi"},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": str(disk)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [node]}]}},
        }
        self._create("/api/v1/persistentvolumes", disk.name, spec=spec)

    def enforce_policies(self) -> None:
        """The lab enforces NetworkPolicies between the namespaces that share this label."""
        self.cluster.kubectl("label", "namespace", NAMESPACE, f"{STAGE_LABEL}=deploy")

    def take_alerts(self) -> None:
        self.lab.folder.alert_token.write_text(self.bulkhead("users", "add", "alertmanager", "--role", "ingest"))

    def bulkhead(self, *words: str) -> str:
        return self._at_desk(self.token, "bulkhead", *words)

    def get(self, path: str, token: str = "") -> Any:
        return self._curl(token or self.token, path)

    def post(self, path: str, body: object) -> Any:
        return self._curl(self.token, path, "--json", json.dumps(body))

    def _curl(self, token: str, path: str, *options: str) -> Any:
        """Call the agent's API with curl, which starts much sooner than the command."""
        curl = 'curl -sS --fail-with-body -m 20 --cacert "$BULKHEAD_CA_FILE" -H "Authorization: Bearer $BULKHEAD_TOKEN"'
        return json.loads(self._at_desk(token, "sh", "-c", f'{curl} "$BULKHEAD_URL/api/v1$0" "$@"', path, *options))

    def _at_desk(self, token: str, *words: str) -> str:
        return self.cluster.kubectl("-n", _DESK, "exec", "desk", "--", "env", f"BULKHEAD_TOKEN={token}", *words)

    def secret(self, suffix: str, key: str) -> str:
        """Return one value from one of the agent's Secrets."""
        found = self.cluster.get(f"/api/v1/namespaces/{NAMESPACE}/secrets/{NAME}-{suffix}")
        return base64.b64decode(found["data"][key]).decode()

    def verify(self) -> None:
        checked = self.bulkhead("verify", "--running")
        expect("checks passed" in checked, "`bulkhead verify --running` passes", checked)

    def wait_until_ready(self) -> None:
        def is_ready() -> bool:
            statuses = [each for pod in self._pods() for each in pod["status"].get("containerStatuses", ())]
            if [each["ready"] for each in statuses] != [True] * 5:
                return False
            try:
                return self.get("/threads") is not None
            except LabError:  # The Service and the policies follow a new pod by a few seconds.
                return False

        wait_for("the agent's pods", is_ready, 180, every=1)

    def kill(self, part: str) -> None:
        """Send SIGKILL to each container of the core or the sandbox, and have its pod replaced."""
        (pod,) = self._pods(part)
        ids = [each["containerID"].partition("://")[2] for each in pod["status"]["containerStatuses"]]
        script = 'for id; do ctr --namespace=k8s.io tasks kill --all --signal=KILL "$id"; done'
        on_node = ("nsenter", f"--target={self.lab.node.pid}", "--mount")
        run(*on_node, "sh", "-ec", script, "kill", *ids, env=programs.NODE_ENV)
        self.cluster.kubectl("-n", NAMESPACE, "delete", "pod", pod["metadata"]["name"], "--now")
        self.wait_until_ready()

    def describe(self) -> str:
        """Return the state and the logs of the pods, for when something has gone wrong."""
        return self.cluster.shell(f"""kubectl -n {NAMESPACE} get pods,events
            kubectl -n {NAMESPACE} logs -l app.kubernetes.io/name --all-containers --prefix --tail=20 2>&1; true""")

    def _pods(self, part: str = "") -> Any:
        selector = f"?labelSelector=app.kubernetes.io/component={part}" if part else ""
        return self.cluster.get(f"/api/v1/namespaces/{NAMESPACE}/pods{selector}")["items"]

    def _create(self, path: str, name: str, labels: dict[str, str] | None = None, **fields: object) -> None:
        self.cluster.api.post(path, json={"metadata": {"name": name, "labels": labels}, **fields}).raise_for_status()
