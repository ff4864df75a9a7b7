"""Installs the Helm chart, uses the agent as Helm's notes say, and then upgrades it and rolls it back."""

import json
import socket

import yaml

from lab.commands import say
from lab.deploy import manual
from lab.deploy.checks import expect, failure_of
from lab.deploy.installs import ByHelm
from lab.deploy.pods import NAMESPACE, Pods
from lab.programs import REPOSITORY


def play(pods: Pods) -> None:
    way = ByHelm(pods)
    way.install()
    status = _follow_notes(pods, way.notes)
    expect("read-only" in status, "the commands in Helm's notes reach a read-only agent", status)
    listed = pods.bulkhead("exec", "--", "kubectl", "-n", "shop", "get", "deployments")
    expect("orders" in listed, "a call reads the cluster", listed)
    refusal = failure_of(lambda: pods.bulkhead("exec", "--", "kubectl", "-n", "shop", "delete", "service", "orders"))
    expect("read-only" in refusal, "a write is refused", refusal)
    pods.verify()
    threads = [_ask(pods)]

    say("upgrading, to add Prometheus")
    values = pods.workplace / "more.yaml"
    values.write_text(json.dumps(_more_values()))
    _helm(pods, "upgrade", "shop", f"{REPOSITORY}/chart", "--reuse-values", f"--values={values}")
    series = pods.bulkhead("exec", "--", "sh", "-c", 'curl -sS "$METRICS_URL/api/v1/query?query=up"')
    expect('"__name__":"up"' in series, "a call reads Prometheus", series)
    expect(_threads(pods) == dict(threads), "the upgraded agent has its thread, and takes the same token")
    threads.append(_ask(pods))

    say("rolling back")
    _helm(pods, "rollback", "shop", "1")
    expect("METRICS_URL" not in pods.bulkhead("exec", "--", "env"), "the connector is gone again")
    expect(_threads(pods) == dict(threads), "the agent has the threads of both revisions")

    say("uninstalling, and installing again")
    pods.cluster.helm("uninstall", "shop", f"--namespace={NAMESPACE}", "--wait", "--cascade=foreground")
    way.install()
    expect(_threads(pods) == dict(threads), "the new release has the threads of the old")


def _more_values() -> object:
    """Return the manual's example of more values, with the lab's Prometheus and without the model."""
    values = yaml.safe_load(manual.block("deploy-kubernetes.md", "The Helm chart", "yaml"))
    del values["credentialsSecret"], values["config"]["model"]
    values["config"]["connectors"]["metrics"]["url"] = "http://prometheus.monitoring.svc:9090"
    return values


def _follow_notes(pods: Pods, notes: str) -> str:
    """Run the indented lines of the notes. Only the local port differs, since 8700 may be taken on this machine."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    forward, *rest = (line for line in notes.splitlines() if line.startswith("  "))
    lines = [
        forward.replace("8700 &", f"{port}:8700 >forward.log 2>&1 &"),
        'trap "kill $!" EXIT',
        "timeout 60 sh -c 'until grep -qs Forwarding forward.log; do sleep 0.2; done'",
        *(line.replace(":8700", f":{port}") for line in rest),
    ]
    return manual.type_in(pods, "\n".join(lines))


def _helm(pods: Pods, *words: str) -> None:
    pods.cluster.helm(*words, f"--namespace={NAMESPACE}", "--wait")
    pods.wait_until_ready()


def _ask(pods: Pods) -> tuple[str, str]:
    """Ask a question, and return its thread's ID and the answer."""
    asked = json.loads(pods.bulkhead("ask", "--json", "what is unhealthy in shop?"))
    expect(asked["status"] == "done" and asked["answer"], "a question gets an answer", asked)
    return asked["thread"], asked["answer"]


def _threads(pods: Pods) -> dict[str, str]:
    return {each["id"]: pods.get(f"/threads/{each['id']}")["answer"] for each in pods.get("/threads")}
