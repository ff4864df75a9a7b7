"""Takes a snapshot with kubectl: one list request for each kind, side by side, and the logs of what has crashed."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from bulkhead.triage import pods
from bulkhead.triage.finding import Ref
from bulkhead.triage.snapshot import Snapshot, ref
from bulkhead.wire.words import Json

_LISTS = {
    "Pod": ("/api/v1", "pods"),
    "Service": ("/api/v1", "services"),
    "Event": ("/api/v1", "events?fieldSelector=type%3DWarning"),
    "Deployment": ("/apis/apps/v1", "deployments"),
    "ReplicaSet": ("/apis/apps/v1", "replicasets"),
    "StatefulSet": ("/apis/apps/v1", "statefulsets"),
    "DaemonSet": ("/apis/apps/v1", "daemonsets"),
}
_MOST_LOGS = 12


class Unseen(Exception):
    pass


def collect(context: str) -> tuple[Snapshot, list[str]]:
    """The snapshot, and what is missing from it."""
    snapshot = Snapshot(context, datetime.now(UTC), {})
    gaps: dict[str, list[str]] = {}

    def fetch(kind: str) -> None:
        try:
            snapshot.items[kind], gap = _list(context, *_LISTS[kind])
        except Unseen as error:
            gap = str(error)
        if gap:
            gaps.setdefault(gap, []).append(f"{kind}s")

    def fetch_log(pod: Ref, container: str) -> None:
        for which in (["--previous"], []):
            try:
                text = _kubectl(
                    context, 10, "logs", "-n", pod.namespace, pod.name, "-c", container, "--tail=40", *which
                )
            except Unseen:
                continue
            if lines := text.strip().splitlines():
                snapshot.logs[pod, container] = lines
                return

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fetch, _LISTS))
        crashed = {
            snapshot.workload_of(pod): (ref("Pod", pod), trouble.container)
            for pod in reversed(snapshot.of("Pod"))
            if (trouble := pods.trouble(pod, snapshot)) and trouble.kind == "crash"
        }
        list(pool.map(lambda wanted: fetch_log(*wanted), list(crashed.values())[:_MOST_LOGS]))
    return snapshot, [f"{', '.join(sorted(kinds))} of {context}: {gap}" for gap, kinds in gaps.items()]


def _list(context: str, group: str, resource: str) -> tuple[list[Json], str | None]:
    try:
        return json.loads(_kubectl(context, 45, "get", "--raw", f"{group}/{resource}"))["items"] or [], None
    except Unseen as error:
        if "(Forbidden)" not in str(error):
            raise
    namespace = _kubectl(context, 10, "config", "view", "--minify", "-o", "jsonpath={..namespace}")
    found = json.loads(_kubectl(context, 45, "get", "--raw", f"{group}/namespaces/{namespace}/{resource}"))
    return found["items"] or [], f"RBAC allows no list across namespaces, so only {namespace} was seen"


def _kubectl(context: str, seconds: int, *words: str) -> str:
    command = ["kubectl", "--context", context, *words]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=seconds, check=False)
    except FileNotFoundError:
        raise Unseen("kubectl is not installed on the host") from None
    except subprocess.TimeoutExpired:
        raise Unseen(f"no answer in {seconds} s") from None
    if done.returncode:
        raise Unseen((done.stderr.strip().splitlines() or ["kubectl failed"])[-1])
    return done.stdout
