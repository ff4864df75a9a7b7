"""The two ways to install an agent. They differ in who has its directory, and in how its keys reach the cluster."""

import json
import shutil
from dataclasses import dataclass

from lab.commands import say
from lab.deploy import manual
from lab.deploy.pods import NAMESPACE, URL, Pods

_PAGE = "deploy-kubernetes.md"
_SETTINGS = f"""
name = "shop"
public_url = "{URL}"
key = {{ file = "../master.key" }}

[connectors.cluster]
kind = "kubernetes"
kubeconfig = "KUBECONFIG"

[connectors.metrics]
kind = "prometheus"
url = "http://prometheus.monitoring.svc:9090"
plain_http = true
private = true
"""


@dataclass
class ByManifests:
    pods: Pods

    def install(self) -> None:
        say("installing an agent with `deploy kubernetes`")
        directory = self.pods.workplace / "shop"
        directory.mkdir()
        (directory / "agent.toml").write_text(_SETTINGS.replace("KUBECONFIG", str(self.pods.lab.folder.kubeconfig)))
        self._type_in(without=("docker build", "port-forward"))
        self.pods.enforce_policies()
        self.sign_in()

    def prepare_directory(self) -> None:
        """The owner has the directory already."""

    def load_keys(self) -> None:
        installed = json.loads(self.pods.secret("proxy", "keys.json"))["agent"]
        is_another = installed != json.loads((self.pods.workplace / "shop/state/agent.json").read_text())["id"]
        if is_another:
            shutil.rmtree(self.pods.workplace / "shop-secrets")
        self._type_in(without=("docker build", "port-forward", "create namespace"))
        if is_another:
            self.pods.cluster.kubectl("-n", NAMESPACE, "delete", "pod", "-l=app.kubernetes.io/component=sandbox")

    def sign_in(self) -> None:
        secrets = self.pods.workplace / "shop-secrets"
        self.pods.token = (secrets / "owner.token").read_text().strip()
        shutil.copyfile(secrets / "gateway-ca.pem", self.pods.gateway_ca)
        self.pods.wait_until_ready()

    def _type_in(self, without: tuple[str, ...]) -> None:
        lines = manual.block(_PAGE, "Deploying on Kubernetes").splitlines()
        manual.type_in(self.pods, "\n".join(line for line in lines if not any(each in line for each in without)))


@dataclass
class ByHelm:
    pods: Pods
    # What Helm printed after the install.
    notes: str = ""

    def install(self) -> None:
        say("installing an agent with Helm")
        self.notes = manual.type_in(self.pods, manual.block(_PAGE, "The Helm chart"))
        self.pods.enforce_policies()
        self.sign_in()

    def prepare_directory(self) -> None:
        shutil.rmtree(self.pods.workplace / "shop", ignore_errors=True)
        manual.take_steps(self.pods, "Make a directory for Helm's agent")

    def load_keys(self) -> None:
        manual.take_steps(self.pods, "Load the keys")

    def sign_in(self) -> None:
        self.pods.token = self.pods.secret("owner", "token")
        self.pods.gateway_ca.write_text(self.pods.secret("tls", "ca.crt"))
        self.pods.wait_until_ready()
