"""Rewrites an agent's settings for a pod. Each file that they name moves to a mount, and no secret is copied."""

import base64
import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from bulkhead.cell.messages.supervisor_identity import PluginSecret
from bulkhead.cell.supervisor import keys, kubeconfig, pod_settings, skills
from bulkhead.cell.supervisor.pod_mounts import CREDENTIALS, OWN_KUBECONFIG, SETTINGS, TOKENS
from bulkhead.common.addresses import Reach, literal_reach
from bulkhead.common.errors import BulkheadError
from bulkhead.common.types import Json
from bulkhead.config.agent import Agent
from bulkhead.config.aws import AwsInstanceRole, AwsPodIdentity, AwsProfile
from bulkhead.config.base import Source, Table, nearest
from bulkhead.config.credentials import Entra
from bulkhead.config.databases import DatabaseConnector
from bulkhead.config.load import read_text
from bulkhead.config.oncall import Channel
from bulkhead.config.stores import Backend
from bulkhead.connectors.kubernetes.settings import KubernetesConnector

_URLS = ("url", "base_url", "otlp_endpoint", "issuer", "proxy", "token_url", "api_url", "authority", "endpoint_url")
# The kinds of credential that take a ServiceAccount's token, each with its file's name and its audience.
_TOKENS = {
    "workload-identity": ("azure", "api://AzureADTokenExchange"),
    "aws-web-identity": ("aws", "sts.amazonaws.com"),
    "aws-pod-identity": ("eks", "pods.eks.amazonaws.com"),
}


def service_name(config: Agent) -> str:
    """Return a name that is valid for a Service and for a user. A name that had to be changed gets a digest."""
    plain = re.sub("[^a-z0-9]+", "-", config.name.lower())
    if plain == config.name and len(plain) <= 22 and plain == plain.strip("-"):
        return f"bulkhead-{plain}"
    start = plain[:17].strip("-")
    digest = hashlib.sha256(config.name.encode()).hexdigest()[:4]
    return f"bulkhead-{start}-{digest}" if start else f"bulkhead-{digest}"


class PodSettings:
    def __init__(self, directory: Path, config: Agent, namespace: str, own_cluster: str | None) -> None:
        self.config, self.namespace, self._directory = config, namespace, directory
        self.name = service_name(config)
        self.warnings: list[str] = []
        # For each key of identity's Secret, this has its source on this machine, or its value if agent.toml has that.
        self.credentials: dict[str, Source | str] = {}
        # The public files that go into identity's ConfigMap, by name.
        self.files: dict[str, str] = {}
        # The ports that the proxy and identity dial. An API server listens on one of these behind its Service.
        self.ports = {443, 6443}
        # The namespaces of the Services that they dial.
        self.namespaces: set[str] = set()
        # The address and port of each server on the node that identity asks for AWS's keys.
        self.on_node: set[tuple[str, int]] = set()
        # The audience of each token that identity needs, by its file's name.
        self.tokens: dict[str, str] = {}
        self.own_cluster = self._own_cluster(own_cluster)
        self._moved: Json = config.model_dump(mode="json")
        self._moved |= {"key": None, "tls": {"ends_in_front": True}}
        self._moved["sandbox"] |= {"backend": "namespaces", "image": None, "paths": []}
        self._moved["network"] |= {"namespace": None, "source_address": None}
        self.tls = bool(config.tls.certificate) or not config.tls.ends_in_front
        scheme = "https" if self.tls else "http"
        self.url = config.public_url or f"{scheme}://127.0.0.1:{config.address[1]}"
        self._moved["public_url"] = self.url
        for key in Agent.model_fields.keys() - {"key", "tls"}:
            self._move(getattr(config, key), self._moved[key], key)
        self.warnings = sorted({*self.warnings, *self._left_behind()})

    def _own_cluster(self, asked: str | None) -> str | None:
        clusters = [name for name, each in self.config.connectors.items() if isinstance(each, KubernetesConnector)]
        if asked and asked not in clusters:
            raise BulkheadError(f"--own-cluster must name a kubernetes connector. {nearest(asked, clusters)}")
        # A connector with `eks_cluster` has said how it signs in.
        if (
            asked is None
            and len(clusters) == 1
            and not getattr(self.config.connectors[clusters[0]], "eks_cluster", None)
        ):
            self.warnings.append(
                f"connectors.{clusters[0]}: it will read the cluster that the pod runs in, as the agent's "
                "ServiceAccount. If it means another cluster, give --own-cluster ''."
            )
            return clusters[0]
        return asked or None

    def _move(self, value: object, moved: Any, where: str) -> None:
        """Walk the settings below `value`, and rewrite `moved`, which is their copy as JSON. `where` is their key."""
        if isinstance(value, dict | tuple):
            for key, each in value.items() if isinstance(value, dict) else enumerate(value):
                self._move(each, moved[key], f"{where}.{key}")
        if not isinstance(value, Table):
            return
        if isinstance(value, AwsProfile):
            advice = 'Use kind = "aws-pod-identity" or "aws-web-identity"'
            raise BulkheadError(f"{where}: a pod has neither this machine's profiles nor its logins. {advice}.")
        if isinstance(value, KubernetesConnector) and where == f"connectors.{self.own_cluster}":
            value = value.model_copy(update={"credential": None})
            moved |= {"credential": None, "eks_cluster": None}
        for key, each in value:
            self._move(each, moved[key], f"{where}.{key}")
            if key == "url" and isinstance(value, AwsInstanceRole | AwsPodIdentity):
                self._from_node(value, moved, where)
            elif key in _URLS and isinstance(each, str):
                self._dialled(
                    value.origin if isinstance(value, Backend | DatabaseConnector) else each, f"{where}.{key}"
                )
        if ca := getattr(value, "ca_file", None):
            moved["ca_file"] = self._public(f"{where}.ca.pem", read_text(ca))
        if isinstance(value, Source) and (token := _TOKENS.get(getattr(value, "kind", ""))):
            self.tokens[token[0]] = token[1]
            moved |= {"file": str(TOKENS / token[0]), "env": None}
        elif isinstance(value, Entra) and value.kind == "managed-identity":
            self.warnings.append(f'{where}: a pod is kept from the node\'s identity. Use kind = "workload-identity".')
        elif isinstance(value, Source) and (value.file or value.env):
            moved |= {"file": self._secret(where, value), "env": None}
        elif isinstance(value, Channel) and isinstance(value.url, str):
            moved["url"] = {"file": self._secret(f"{where}.url", value.url)}
        elif isinstance(value, KubernetesConnector):
            self._cluster(value, moved, where)
        if getattr(value, "via", None) and getattr(value, "via", None) == self.own_cluster:
            cure = "Give the Service's url, with private = true, and plain_http = true if it has no TLS."
            self.warnings.append(f"{where}.via: the ServiceAccount may not use services/proxy. {cure}")

    def _from_node(self, credential: AwsInstanceRole | AwsPodIdentity, moved: Json, where: str) -> None:
        url = urlsplit(credential.url)
        if "url" not in credential.model_fields_set:
            del moved["url"]
        if url.hostname and literal_reach(url.hostname) not in (None, Reach.LOOPBACK):
            self.on_node.add((url.hostname, url.port or (80 if url.scheme == "http" else 443)))
        else:
            self._dialled(credential.url, f"{where}.url")
        if isinstance(credential, AwsInstanceRole):
            self.warnings.append(
                f"{where}: in a pod this is the node's role, which the proxy's container could get too, and it needs "
                'a hop limit of 2. kind = "aws-pod-identity" gives the agent a role of its own.'
            )

    def _cluster(self, cluster: KubernetesConnector, moved: Json, where: str) -> None:
        moved |= {"exec_paths": [], "exec_cache_paths": []}
        if where == f"connectors.{self.own_cluster}":
            server = {"server": f"https://{pod_settings.OWN_CLUSTER}", "certificate-authority": str(TOKENS / "ca.crt")}
            own = {
                "clusters": [{"name": "own", "cluster": server}],
                "users": [{"name": "own", "user": {"tokenFile": str(TOKENS / "token")}}],
                "contexts": [
                    {"name": "own", "context": {"cluster": "own", "user": "own", "namespace": self.namespace}}
                ],
            }
            moved |= {"kubeconfig": self._public(OWN_KUBECONFIG.name, json.dumps(own)), "context": None}
            return
        read: list[Path] = []

        def noted(path: Path) -> str:
            read.append(path)
            return read_text(path)

        context = kubeconfig.resolve(cluster.kubeconfig, cluster.context, noted, with_user=not cluster.credential)
        self._dialled(context.server.url, f"{where}.kubeconfig")
        if cluster.credential:
            moved |= {"kubeconfig": self._public(f"{where}.kubeconfig", _without_user(context)), "context": None}
            return
        if (
            set(read) - set(cluster.kubeconfig)
            or isinstance(context.authentication.secret, PluginSecret)
            or context.others
        ):
            advice = (
                "Give it one that `kubectl config view --minify --flatten` made, for a user with a token or certificate"
            )
            self.warnings.append(
                f"{where}.kubeconfig: it has other contexts, or needs other files or a plugin. {advice}."
            )
        first, *more = (Source(file=file) for file in context.files)
        files = [self._secret(where, first), *(self._secret(f"{where}.{n}", each) for n, each in enumerate(more, 2))]
        moved |= {"kubeconfig": files if more else files[0], "context": context.name}

    def _dialled(self, url: str, where: str) -> None:
        """Note what the NetworkPolicy must allow for the pod to reach this URL."""
        parts = urlsplit(url)
        self.ports.add(parts.port or (80 if parts.scheme == "http" else 443))
        host = (parts.hostname or "").rstrip(".")
        labels, reach = host.split("."), literal_reach(host)
        if reach is Reach.LOOPBACK:
            self.warnings.append(f"{where}: {parts.hostname} is loopback, which in a pod is the pod itself.")
        elif reach or host in self.config.network.hosts:
            return
        elif "svc" in labels[2:4]:  # A StatefulSet's pod has one more label in front of its Service's name.
            self.namespaces.add(labels[labels.index("svc", 2) - 1])
        elif len(labels) == 1:
            self.namespaces.add(self.namespace)
        elif len(labels) == 2 and (parts.port or parts.scheme == "http"):
            self.warnings.append(f"{where}: if {host} is a Service, write {host}.svc, so that its pods may be reached.")

    def _public(self, name: str, text: str) -> str:
        self.files[name] = _without_keys(text)
        return str(SETTINGS / name)

    def _secret(self, name: str, source: Source | str) -> str:
        self.credentials[name] = source
        return str(CREDENTIALS / name)

    def _left_behind(self) -> Iterator[str]:
        """Yield a warning for each setting that does not carry over to a pod."""
        sandbox, network = self.config.sandbox, self.config.network
        if sandbox.image or sandbox.paths:
            yield "sandbox: its backend, image and paths are the host's. In a pod, calls see the container's image."
        for key in ("namespace", "source_address", "dns"):
            if getattr(network, key):
                yield f"network.{key}: a pod's network is the cluster's to arrange."
        if self.config.oidc and not self.config.public_url:
            yield "public_url: without it, signing in works only through `kubectl port-forward`."

    def of_containers(self) -> dict[str, Json]:
        """Return each container's settings.json. It holds no keys, and the pod's entry point compiles it."""
        config = self.config
        hidden = {each.file for each in self.credentials.values() if isinstance(each, Source) and each.file}
        hidden |= {
            keys.default_directory(),
            *(each.file for each in (config.key, config.tls.key) if each and each.file),
        }
        found, ca = skills.load(self._directory, config, hidden), self.files.get("network.ca.pem")
        self.warnings += [each for each in found.warnings if each not in self.warnings]
        hooks = skills.hook_scripts(config, hidden)
        settings = pod_settings.of_containers(config, self._moved, found, hooks, self.name, tls=self.tls)
        for name in ("proxy", "identity"):
            settings[name]["network_ca"] = ca
        return settings


def _without_keys(pem: str) -> str:
    """A CA's file may hold its key too."""
    return re.sub(r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?-----END [A-Z ]*-----", "", pem)


def _without_user(context: kubeconfig.Context) -> str:
    """Return a kubeconfig that only says where a cluster is, so that no user's secret is copied for nothing."""
    server = context.server
    cluster = {
        "server": server.url,
        "certificate-authority-data": base64.b64encode(_without_keys(server.ca or "").encode()).decode(),
        "tls-server-name": server.server_name,
        "proxy-url": context.proxy,
    }
    contexts = [{"name": context.name, "context": {"cluster": "eks", "namespace": server.namespace}}]
    return json.dumps({"clusters": [{"name": "eks", "cluster": cluster}], "contexts": contexts})
