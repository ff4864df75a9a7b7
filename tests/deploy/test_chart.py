"""The Helm chart: it gives the objects of `deploy kubernetes`, and the real Helm installs it on a real API server."""

import base64
import json
import os
import ssl
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest
import yaml

from bulkhead import __version__
from bulkhead.cell.supervisor import pod_settings
from bulkhead.cell.supervisor.home import Home
from bulkhead.cell.supervisor.keys import Keys, unlock, write_private
from bulkhead.common.errors import BulkheadError
from bulkhead.config.agent import Agent
from bulkhead.config.base import Source
from bulkhead.deploy import chart
from bulkhead.deploy.manifests import Manifests
from bulkhead.deploy.settings import PodSettings
from tests.rig.cluster import Cluster
from tests.rig.helm import CHART, helm
from tests.rig.laptop import Laptop
from tests.rig.network import free_port
from tests.rig.pods import Pods
from tests.rig.programs import until

FEW = {"image": "example/bulkhead:1", "noRuntimeClass": True}
CREDENTIAL = {"file": "/run/bulkhead/credentials/model.credential"}
MANY = {
    "image": "example/bulkhead:1",
    "runtimeClass": "kata",
    "storageClass": "gp3",
    "credentialsSecret": "bulkhead-shop-credentials",
    "allowPorts": [9090],
    "allowNamespaces": ["monitoring"],
    "config": {
        "mode": "review",
        "instructions": 'Say "{{ .Values }}" and <b>\nGrüße',
        "sandbox": {"memory_mib": 2048, "cpus": 1},
        "limits": {"tokens": 20_000_000},
        "telemetry": {"otlp_endpoint": "https://otlp.example", "log_format": "json"},
        "model": {"provider": "anthropic", "name": "m", "credential": CREDENTIAL},
        "connectors": {
            "metrics": {"kind": "prometheus", "url": "http://prometheus.monitoring.svc:9090", "plain_http": True}
        },
    },
}


def test_the_committed_chart_is_what_the_code_makes():
    for name, text in chart.templates().items():
        assert (CHART / name).read_text() == text, "run scripts/chart"
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__


def comparable(objects):
    """The objects by name, with the settings that each container ends up with, and without their digest."""
    found = {(each["kind"], each["metadata"]["name"]): each for each in json.loads(json.dumps(objects))}
    for (kind, name), each in found.items():
        if kind == "ConfigMap":
            settings = json.loads(each["data"]["settings.json"])
            each["data"]["settings.json"] = pod_settings.completed(name.rpartition("-")[2], settings)
        if kind in ("StatefulSet", "Deployment"):
            assert each["spec"]["template"]["metadata"]["annotations"].pop("bulkhead/settings")
    return found


@pytest.mark.parametrize("values", [FEW, MANY], ids=["few", "many"])
def test_the_chart_and_the_command_give_the_same_objects(tmp_path, values):
    rendered = helm(tmp_path, "template", "shop", "--namespace=007", values=values | {"generateSecrets": False})
    config = {"name": "shop", "mode": "read-only"} | values.get("config", {})
    config["connectors"] = {"cluster": {"kind": "kubernetes", "kubeconfig": "none"}} | config.get("connectors", {})
    settings = PodSettings(tmp_path, Agent.model_validate(config), "007", None)
    made = list(Manifests(settings, values["image"], values.get("runtimeClass"), values.get("storageClass")))
    objects = list(filter(None, yaml.safe_load_all(rendered)))
    ours, theirs = comparable(objects), comparable(made)
    for each in (ours, theirs):  # The command writes a single file as text, and the schema as a list.
        for name in ("gateway", "runtime", "proxy", "identity"):
            told = each["ConfigMap", f"bulkhead-shop-{name}"]["data"]["settings.json"]
            told["config"] = Agent.model_validate(told["config"]).model_dump(mode="json")
    assert ours == theirs
    [sandbox] = (each["data"] for each in objects if "data" in each and each["metadata"]["name"].endswith("sandbox"))
    assert "http" not in str(sandbox)


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"image": ""}, "Set image"),
        ({"noRuntimeClass": False}, "Set either runtimeClass"),
        ({"runtimeClass": "kata"}, "Set either runtimeClass"),
        ({"storageclass": "gp3"}, "storageclass"),
        ({"config": {"sandbox": {"memory_mib": "4Gi"}}}, "memory_mib"),
        ({"generateSecrets": True}, "each run would replace the agent's keys"),
        ({"config": {"region": "westeurope"}}, "does not take config.region"),
        ({"config": {"model": {"credential": {"kind": "aws-pod-identity"}}}}, "does not take a credential"),
        ({"config": {"model": {"credential": {"env": "KEY"}}}}, "A pod has no variables"),
        ({"config": {"model": {"credential": CREDENTIAL}}}, "set credentialsSecret"),
        ({"config": {"model": {"credential": "canary"}}}, "holds a secret"),
        ({"config": {"notifications": {"chat": {"url": "https://hooks.example/canary"}}}}, "is a secret"),
    ],
)
def test_values_that_cannot_work_or_hold_a_secret_are_refused(tmp_path, values, said):
    error = helm(tmp_path, "template", "shop", values=FEW | {"generateSecrets": False} | values, check=False)
    assert (said in error, "canary" in error) == (True, False), error


def test_a_container_explains_a_mistake_in_the_charts_config():
    with pytest.raises(BulkheadError, match=r"The chart's config: modle: unknown key\. Did you mean `mode`"):
        pod_settings.completed("proxy", {"values": {"modle": {}}})


@pytest.mark.extended
@pytest.mark.xdist_group("deploy")
def test_one_install_gives_a_read_only_agent_whose_keys_outlast_upgrades_rollbacks_and_the_release(tmp_path):
    if os.getuid() or Path("/proc/self/uid_map").read_text().split()[2] == "1":
        pytest.skip("only root can stand in for a container engine")
    with Cluster(tmp_path) as cluster:

        def run(*words, **options):
            return helm(tmp_path, *words, "--namespace=ops", cluster=cluster, **options)

        def secrets():
            found = cluster.get("/api/v1/namespaces/ops/secrets", labelSelector="app.kubernetes.io/name=bulkhead")
            return {
                each["metadata"]["name"].removeprefix("bulkhead-shop-"): {
                    key: base64.b64decode(data).decode() for key, data in each["data"].items()
                }
                for each in found["items"]
            }

        def workloads():
            paths = ("statefulsets/bulkhead-shop", "deployments/bulkhead-shop-sandbox")
            return [cluster.get(f"/apis/apps/v1/namespaces/ops/{path}") for path in paths]

        def pod_templates():
            return [each["spec"]["template"] for each in workloads()]

        notes = run("install", "shop", "--create-namespace", values=FEW)
        first, installed = secrets(), pod_templates()
        keys = Keys(first["master"]["agent"], None, first["master"]["master.key"])
        token = f"bh_{keys.derive('owner token')}"
        for name, more in (("runtime", {}), ("proxy", {}), ("identity", {"local_token": token})):
            assert json.loads(first[name]["keys.json"]) == keys.of(name) | more
        assert unlocked_on_a_host(tmp_path / "on-a-host", first).of("runtime") == keys.of("runtime")
        assert "bulkhead-shop-master" not in str(installed)
        shown = notes + run("get", "values", "shop", "--all") + str(cluster.get("/api/v1/namespaces/ops/configmaps"))
        assert not [each for each in (keys.master, token, "PRIVATE KEY") if each in shown]
        assert [greets(tmp_path, first, client) for client in ("proxy", "sandbox")] == [True, False]

        page = (CHART.parent / "docs/deploy-kubernetes.md").read_text()
        run("upgrade", "shop", "--reuse-values", values=yaml.safe_load(page.split("```yaml")[1].split("```")[0]))
        told = cluster.get("/api/v1/namespaces/ops/configmaps/bulkhead-shop-runtime")["data"]["settings.json"]
        skills = pod_settings.completed("runtime", json.loads(told))["skills"]
        assert [each["name"] for each in skills] == ["kubernetes", "prometheus"]
        assert (secrets(), pod_templates()[0] != installed[0]) == (first, True)
        run("rollback", "shop", "1")
        assert (secrets(), pod_templates()) == (first, installed)
        works_read_only(cluster, tmp_path, workloads(), first)

        cluster.kubectl("-n", "ops", "delete", "secret", "bulkhead-shop-sandbox", "bulkhead-shop-tls")
        run("upgrade", "shop", "--force-conflicts", values=FEW)  # The gateway's port was changed by hand.
        renewed = secrets()
        assert {name for name in first if renewed[name] != first[name]} == {"proxy", "sandbox", "tls"}
        assert greets(tmp_path, renewed, "proxy")

        own_secrets = FEW | {"generateSecrets": False}
        assert "would now delete them" in run("upgrade", "shop", values=own_secrets, check=False)

        run("uninstall", "shop")
        assert secrets() == {"master": first["master"]}
        run("install", "shop", values=FEW)
        again = secrets()
        assert (again["runtime"], again["owner"]) == (first["runtime"], first["owner"])
        cluster.kubectl("-n", "ops", "delete", "secret", "bulkhead-shop-master")
        assert "a new key would not open" in run("upgrade", "shop", values=FEW, check=False)
        assert secrets()["runtime"] == first["runtime"]

        before = secrets()
        cure = run("upgrade", "shop", values=own_secrets, check=False).partition("First run: kubectl ")[2]
        cluster.kubectl(*cure.splitlines()[0].split())
        run("upgrade", "shop", values=own_secrets)
        assert secrets() == before


def unlocked_on_a_host(folder, secrets):
    """The keys that a command gets in a directory that was made from the chart's Secrets, as for a backup."""
    home, key = Home(folder), folder / "master.key"
    write_private(home.stamp, secrets["owner"]["agent.json"])
    write_private(key, secrets["master"]["master.key"])
    return unlock(home, Source(file=key))


def greets(folder, secrets, client):
    """Whether the sandbox's end takes this client's certificate, under the strict checks of Python 3.13."""
    ends = []
    for own, trust, purpose in ((client, "proxy", "SERVER_AUTH"), ("sandbox", "sandbox", "CLIENT_AUTH")):
        context = ssl.create_default_context(ssl.Purpose[purpose], cadata=secrets[trust]["link-ca.pem"])
        (folder / "link.pem").write_text(secrets[own]["link.pem"])
        context.load_cert_chain(folder / "link.pem")
        context.verify_mode, context.verify_flags = ssl.CERT_REQUIRED, ssl.VERIFY_X509_STRICT
        ends.append(context)
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    dialling = ends[0].wrap_bio(down, up, server_hostname="sandbox.bulkhead.internal")
    listening = ends[1].wrap_bio(up, down, server_side=True)
    with suppress(ssl.SSLCertVerificationError):
        for end in (dialling, listening) * 3:
            with suppress(ssl.SSLWantReadError):
                end.do_handshake()
        return bool(listening.getpeercert())
    return False


def works_read_only(cluster, folder, workloads, secrets):
    core, sandbox = workloads
    ready = sandbox["spec"]["template"]["spec"]["containers"][0]["readinessProbe"]["exec"]["command"]
    (folder / "pods").mkdir()
    (ca := folder / "gateway-ca.pem").write_text(secrets["tls"]["ca.crt"])
    address = f"127.0.0.1:{free_port()}"
    url, trust = f"https://{address}", ssl.create_default_context(cafile=ca)
    # The one thing that differs: these pods share their network with other tests, so the port is not 8700.
    path = "/api/v1/namespaces/ops/configmaps/bulkhead-shop-gateway"
    told = json.loads(cluster.get(path)["data"]["settings.json"])
    told["values"] |= {"listen": address, "public_url": url}
    cluster.patch(path, {"data": {"settings.json": json.dumps(told)}})

    def healthy():
        with suppress(httpx2.TransportError):
            return httpx2.get(f"{url}/healthz", verify=trust, trust_env=False).is_success

    with Pods(cluster, "ops", folder / "pods") as pods:
        pods.wire()
        pods.hosts += f"{pods.far} bulkhead-shop-sandbox\n"
        pods.start(sandbox, "sandbox")
        until(lambda: list(pods.directory.glob("*-sandbox-tmp/ready")), 90)
        assert not pods.probe("sandbox", ready)  # It listens, but no call has been tried.
        for name in ("gateway", "runtime", "proxy", "identity"):
            pods.start(core, name)
        until(healthy, 120)
        until(lambda: pods.probe("sandbox", ready))
        service = cluster.get("/api/v1/namespaces/ops/services/bulkhead-shop-sandbox")
        assert service["spec"]["publishNotReadyAddresses"]  # Or the proxy could never bring that call about.
        with Laptop(url, secrets["owner"]["token"], BULKHEAD_CA_FILE=str(ca)) as laptop:
            assert "read-only" in laptop.run("status").stdout
            script = "kubectl get namespace ops -o name; ls /skills; kubectl delete service bulkhead-shop 2>&1; true"
            said = laptop.run("exec", "--", "sh", "-c", script).stdout
        assert all(each in said for each in ("namespace/ops", "kubernetes\n", "read-only")), said
