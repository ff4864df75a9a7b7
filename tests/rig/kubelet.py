"""Writes the pod status that a kubelet and a scheduler would. A pod's image tag says how it fares."""

import threading

from tests.rig.network import OWN_ADDRESS


def _crashed(code, reason, message=""):
    ended = {"exitCode": code, "reason": reason, "message": message}
    return {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": ended}, "restartCount": 5}


FATES = {
    "missing": {"state": {"waiting": {"reason": "ImagePullBackOff", "message": "manifest unknown"}}},
    "crashes": _crashed(1, "Error", "starting\nFATAL: cannot parse DATABASE_URL"),
    "hungry": _crashed(137, "OOMKilled"),
}


def status_of(pod):
    container = pod["spec"]["containers"][0]
    if pod["spec"].get("nodeSelector"):
        why = "0/3 nodes are available: 3 node(s) didn't match Pod's node affinity/selector. preemption: not helpful"
        unschedulable = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": why}
        return {"phase": "Pending", "conditions": [unschedulable]}
    fate = FATES.get(container["image"].rpartition(":")[2])
    status = {
        "name": container["name"],
        "image": container["image"],
        "imageID": "",
        "ready": not fate,
        "restartCount": 0,
    }
    return {
        "phase": "Running",
        "podIP": OWN_ADDRESS,
        "podIPs": [{"ip": OWN_ADDRESS}],
        "conditions": [{"type": "Ready", "status": str(not fate)}],
        "containerStatuses": [status | (fate or {"state": {"running": {}}})],
    }


class Kubelet:
    def __init__(self, cluster):
        self._cluster, self._stop = cluster, threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def _run(self):
        while not self._stop.wait(0.2):
            for pod in self._cluster.get("/api/v1/pods")["items"]:
                if not pod["status"].get("conditions"):
                    path = "/api/v1/namespaces/{namespace}/pods/{name}/status".format(**pod["metadata"])
                    self._cluster.patch(path, {"status": status_of(pod)})
