"""A client of a running lab's cluster: kubectl, Helm and plain requests to the API server."""

import base64
import json
import ssl
from pathlib import Path
from typing import Any

import httpx2

from lab import programs
from lab.commands import SYSTEM_PATH, Timeout, run, wait_for
from lab.folder import Folder

# Everything that a situation makes has this label, so that it can be recorded and removed.
STAGE_LABEL = "lab.test/stage"
_CHARTS = Path(__file__).with_name("charts")


class Cluster:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        # Both programs keep caches under HOME, and these must go when the lab does.
        self._env = {"KUBECONFIG": str(folder.kubeconfig), "HOME": str(folder.path / "home")}
        kubeconfig = json.loads(folder.kubeconfig.read_text())
        cluster, user = kubeconfig["clusters"][0]["cluster"], kubeconfig["users"][0]["user"]
        authority = base64.b64decode(cluster["certificate-authority-data"]).decode()
        self.api = httpx2.Client(
            base_url=cluster["server"],
            headers={"Authorization": f"Bearer {user['token']}"},
            verify=ssl.create_default_context(cadata=authority),
            trust_env=False,
            timeout=30,
        )

    def kubectl(self, *words: str) -> str:
        return run(programs.KUBERNETES / "bin/kubectl", *words, env=self._env)

    def shell(self, script: str) -> str:
        """Run a script in which `kubectl` and `helm` reach this cluster."""
        return run("bash", "-c", script, env=self._env | {"PATH": f"{programs.KUBERNETES / 'bin'}:{SYSTEM_PATH}"})

    def helm(self, *words: str | Path) -> str:
        return run(programs.KUBERNETES / "bin/helm", *words, env=self._env)

    def release(self, chart: str, *settings: str) -> None:
        """Install or upgrade a chart in the namespace of the same name. What kubectl has changed is put back."""
        options = ["--install", "--create-namespace", "--reset-values", "--force-conflicts", f"--namespace={chart}"]
        self.helm("upgrade", chart, _CHARTS / chart, *options, *(f"--set-string={each}" for each in settings))

    def get(self, path: str) -> Any:
        return self.api.get(path).raise_for_status().json()

    def resources(self) -> list[tuple[str, str, bool]]:
        """Return the path and kind of everything that can be listed, and whether it has a namespace."""
        accept = {"Accept": "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"}
        found = []
        for root in ("/api", "/apis"):
            for group in self.api.get(root, headers=accept).raise_for_status().json()["items"]:
                version = group["versions"][0]
                prefix = "/".join(filter(None, (root, group["metadata"].get("name"), version["version"])))
                found += [
                    (f"{prefix}/{each['resource']}", each["responseKind"]["kind"], each["scope"] == "Namespaced")
                    for each in version.get("resources", ())
                    if "list" in each["verbs"]
                ]
        return found

    def service_path(self, namespace: str, name: str) -> str:
        """Return the path under which the API server passes requests on to a Service's port named `http`."""
        return f"/api/v1/namespaces/{namespace}/services/{name}:http/proxy"

    def unfinished_rollouts(self, namespace: str) -> list[str]:
        """Name the Deployments that do not yet run exactly the pods that they should, all of them ready."""
        unfinished = []
        for deployment in self.get(f"/apis/apps/v1/namespaces/{namespace}/deployments")["items"]:
            status = deployment["status"]
            counts = {status.get(name, 0) for name in ("replicas", "updatedReplicas", "readyReplicas")}
            is_current = status.get("observedGeneration") == deployment["metadata"]["generation"]
            if not is_current or counts != {deployment["spec"]["replicas"]}:
                unfinished.append(deployment["metadata"]["name"])
        return unfinished

    def wait_for_rollouts(self, namespace: str) -> None:
        try:
            wait_for(f"the pods in {namespace}", lambda: not self.unfinished_rollouts(namespace))
        except Timeout as error:
            raise Timeout(f"{error}\n{self.kubectl('get', 'pods', f'--namespace={namespace}')}") from None
