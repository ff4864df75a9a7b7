"""A real Kubernetes control plane on loopback. There is no kubelet, so the tests write pod status themselves."""

import base64
import json
import ssl
import subprocess
from contextlib import ExitStack, suppress

import httpx2
import yaml

from tests.rig.certificates import Ca
from tests.rig.network import OWN_ADDRESS, free_port
from tests.rig.programs import need, until

TOKENS = {name: f"{name}-token-canary-5b2e8d" for name in ("admin", "agent", "viewer", "alice", "tenant")}
MERGE = {"Content-Type": "application/merge-patch+json"}
# Collecting garbage less often saves these programs a quarter of their CPU time, for about 150 MiB.
_ENV = {"GOGC": "400"}


class Cluster:
    def __init__(self, directory, *, whole=False):
        """A whole one also schedules, binds claims, and enforces quotas and service accounts."""
        self.whole = whole
        self.directory, self.ca = directory, Ca("cluster CA")
        self.url = f"https://127.0.0.1:{free_port()}"
        self._stack, self._processes = ExitStack(), []

    def __enter__(self):
        programs = {name: need(name) for name in ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl")}
        with ExitStack() as self._stack:
            self._start(programs)
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _start(self, programs):
        certificate, key = self.ca.issue()
        policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"]}
        policy["rules"] = [{"level": "None", "users": ["admin", "system:apiserver"]}, {"level": "Metadata"}]
        groups = {"admin": ',"system:masters"'}
        files = {
            "ca.pem": self.ca.pem,
            "server.pem": certificate,
            "server.key": key,
            "tokens.csv": "".join(f"{token},{name},{name}{groups.get(name, '')}\n" for name, token in TOKENS.items()),
            "audit.json": json.dumps(policy),
            "admin.yaml": self.kubeconfig({"token": TOKENS["admin"]}),
        }
        for name, text in files.items():
            (self.directory / name).write_text(text)
        etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._run(
            programs["etcd"],
            f"--listen-client-urls={etcd} --advertise-client-urls={etcd} --listen-peer-urls={peer} --unsafe-no-fsync",
        )
        self._run(
            programs["kube-apiserver"],
            f"""--etcd-servers={etcd} --bind-address=127.0.0.1 --secure-port={self.url.rpartition(":")[2]}
            --advertise-address={OWN_ADDRESS} --tls-cert-file=server.pem --tls-private-key-file=server.key
            --allow-privileged --client-ca-file=ca.pem --token-auth-file=tokens.csv --authorization-mode=RBAC --cert-dir=.
            --endpoint-reconciler-type=none --service-cluster-ip-range=198.51.100.0/24
            --service-account-issuer=https://cluster.invalid --service-account-key-file=server.key
            --service-account-signing-key-file=server.key
            {"" if self.whole else "--disable-admission-plugins=ServiceAccount"}
            --audit-policy-file=audit.json --audit-log-path=audit.log""",
        )
        self.api = httpx2.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {TOKENS['admin']}"},
            verify=ssl.create_default_context(cadata=self.ca.pem),
            trust_env=False,
        )
        until(self._ready, 90)
        more = ",serviceaccount,resourcequota,persistentvolume-binder" if self.whole else ""
        self._run(
            programs["kube-controller-manager"],
            f"""--kubeconfig=admin.yaml --leader-elect=false --secure-port=0
            --controllers=deployment,replicaset,endpoint,endpointslice,clusterrole-aggregation{more}""",
        )
        if self.whole:
            self._run(need("kube-scheduler"), "--kubeconfig=admin.yaml --secure-port=0")
        for user, role in (("agent", "cluster-admin"), ("alice", "cluster-admin"), ("viewer", "view")):
            self.kubectl("create", "clusterrolebinding", user, f"--clusterrole={role}", f"--user={user}")
        until(lambda: self.get("/apis/rbac.authorization.k8s.io/v1/clusterroles/view").get("rules"), 60)

    def _run(self, program, options):
        log = self._stack.enter_context((self.directory / f"{program.rpartition('/')[2]}.log").open("w"))
        process = subprocess.Popen([program, *options.split()], cwd=self.directory, env=_ENV, stdout=log, stderr=log)
        self._processes.append(process)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)

    def _ready(self):
        assert all(process.poll() is None for process in self._processes), f"see the logs in {self.directory}"
        with suppress(httpx2.TransportError):
            return self.api.get("/readyz").is_success
        return False

    def kubeconfig(self, user=None, namespace="shop"):
        cluster = {"server": self.url, "certificate-authority-data": base64.b64encode(self.ca.pem.encode()).decode()}
        return yaml.safe_dump(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": "prod",
                "clusters": [{"name": "prod", "cluster": cluster}],
                "users": [{"name": "me", "user": user or {"token": TOKENS["agent"]}}],
                "contexts": [{"name": "prod", "context": {"cluster": "prod", "user": "me", "namespace": namespace}}],
            }
        )

    def kubectl(self, *words):
        command = [need("kubectl"), "--kubeconfig=admin.yaml", "--cache-dir=cache", *words]
        return subprocess.run(command, cwd=self.directory, env=_ENV, capture_output=True, text=True, check=True).stdout

    def get(self, path, **params):
        return self.api.get(path, params=params).raise_for_status().json()

    def create(self, path, item):
        response = self.api.post(path, json=item)
        assert response.is_success or response.status_code == 409, response.text
        return response.json()

    def patch(self, path, patch):
        response = self.api.patch(path, json=patch, headers=MERGE)
        assert response.is_success or response.status_code == 404, response.text

    def namespace(self, name):
        self.create("/api/v1/namespaces", {"metadata": {"name": name}})

    def deploy(self, namespace, name, *arguments, **options):
        self.namespace(namespace)
        spec = self.deployment_spec(name, *arguments, **options)
        self.create(f"/apis/apps/v1/namespaces/{namespace}/deployments", {"metadata": {"name": name}, "spec": spec})

    @staticmethod
    def deployment_spec(name, image="shop/app:1", replicas=1, pod=(), **container):
        template = {
            "metadata": {"labels": {"app": name}},
            "spec": {"containers": [{"name": "app", "image": image, **container}], **dict(pod)},
        }
        return {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}

    def deployment(self, namespace, name):
        return self.get(f"/apis/apps/v1/namespaces/{namespace}/deployments/{name}")

    def audited(self):
        return [json.loads(line) for line in (self.directory / "audit.log").read_text().split("\n")[:-1]]

    def writes(self, namespace):
        """The changes that reached the server in a namespace, from anyone but the tests themselves."""
        changing = ("create", "update", "patch", "delete", "deletecollection")
        return [
            e for e in self.audited() if e["verb"] in changing and e.get("objectRef", {}).get("namespace") == namespace
        ]
