"""Whole changes by real kubectl, through a real cell, against a real API server."""

import itertools
import json
import random
import subprocess
import threading
import time
from collections import Counter

import pytest

from tests.rig.agent import Agent
from tests.rig.cluster import TOKENS
from tests.rig.programs import until

CONFIG = '[connectors.cluster]\nkind = "kubernetes"\nkubeconfig = "kubeconfig"\n'
_numbers = itertools.count()


@pytest.fixture(scope="module")
def running(cluster):
    with Agent(CONFIG, {"kubeconfig": cluster.kubeconfig()}) as agent:
        yield agent.up()


@pytest.fixture
def agent(running):
    yield running
    for approval in running.get("/approvals"):
        running.deny(approval)


@pytest.fixture
def space(cluster):
    cluster.namespace(name := f"change-{next(_numbers)}")
    return name


def script(space, text):
    return f'set -e; k() {{ kubectl -n {space} "$@"; }}\n{text}'


def asked(agent, call):
    """Returns the call's approval, or fails with the call's output if it ends without one."""
    until(lambda: call.done() or agent.get("/approvals"), 90)
    assert not call.done(), call.result()
    return agent.approval(agent.pending())


def summaries(approval):
    return [step["summary"] for step in approval["steps"]]


def finish(agent, call, approval):
    agent.approve(approval)
    until(lambda: call.done() or agent.get("/approvals"), 90)
    assert [each["summary"] for each in agent.get("/approvals")] == []
    assert call.result().exit_code == 0, call.result()
    assert agent.approval(approval)["state"] == "done", agent.approval(approval)["outcome"]


def undo(agent, approval):
    offer = agent.approval(agent.post(f"/approvals/{approval['id']}/undo"))
    agent.approve(offer)
    ended = until(lambda: (now := agent.approval(offer))["state"] not in ("approved", "sending") and now)
    assert ended["state"] == "done", ended["outcome"]
    return offer


def replicas(cluster, space, names):
    return [cluster.deployment(space, name)["spec"]["replicas"] for name in names]


def image(cluster, space):
    return cluster.deployment(space, "web")["spec"]["template"]["spec"]["containers"][0]["image"]


def release(cluster, space, tag):
    cluster.kubectl("-n", space, "set", "image", "deployment/web", f"app=shop/app:{tag}")
    wait_for_controller(cluster, space)


def wait_for_controller(cluster, space):
    def seen():
        now = cluster.deployment(space, "web")
        return now["status"].get("observedGeneration") == now["metadata"]["generation"]

    until(seen)


def test_scaling_and_restarting_three_deployments_is_one_approval_and_undo_restores_the_replicas(agent, cluster, space):
    for name in "abc":
        cluster.deploy(space, name)
    fix = "k scale deployment a b c --replicas 2; k rollout restart deployment a b c; k rollout status deployment"
    call = agent.later(script(space, fix), plan="ask")
    plan = asked(agent, call)
    assert summaries(plan) == [
        *(f"scale deployment {space}/{name} from 1 to 2" for name in "abc"),
        *(f"restart deployment {space}/{name}" for name in "abc"),
    ]
    assert [(step["checked"], bool(step["no_undo"])) for step in plan["steps"]] == [(True, False)] * 3 + [
        (True, True)
    ] * 3
    assert (plan["warnings"], replicas(cluster, space, "abc")) == ([], [1, 1, 1])
    finish(agent, call, plan)
    assert replicas(cluster, space, "abc") == [2, 2, 2]
    template = cluster.deployment(space, "a")["spec"]["template"]
    assert summaries(undo(agent, plan)) == [f"scale deployment {space}/{name} from 2 to 1" for name in "cba"]
    assert (replicas(cluster, space, "abc"), cluster.deployment(space, "a")["spec"]["template"]) == (
        [1, 1, 1],
        template,
    )
    assert "bulkhead-undo" in [each["manager"] for each in cluster.deployment(space, "a")["metadata"]["managedFields"]]


def test_an_undo_takes_a_persons_credential_with_its_yes_and_is_made_once(agent, cluster, space):
    cluster.deploy(space, "web", replicas=0)
    call = agent.later(script(space, "k label deployment web a=b"), plan="ask")
    finish(agent, call, plan := asked(agent, call))
    offer = agent.approve(agent.post(f"/approvals/{plan['id']}/undo"), credential={"secret": TOKENS["alice"]})
    ended = until(lambda: (now := agent.approval(offer))["ended"] and now)
    assert (ended["state"], ended["steps"][0]["sent_as"]) == ("done", "owner")
    until(lambda: "alice" in [each["user"]["username"] for each in cluster.writes(space)])
    assert f"undone already, by approval {offer['id']}" in agent.api.post(f"/approvals/{plan['id']}/undo").text


def test_an_undo_leaves_alone_what_has_had_a_hotfix(agent, cluster, space):
    for name in "ab":
        cluster.deploy(space, name, replicas=0)
    call = agent.later(script(space, "k scale deployment a b --replicas 1"), plan="ask")
    finish(agent, call, plan := asked(agent, call))
    cluster.patch(f"/apis/apps/v1/namespaces/{space}/deployments/b", {"spec": {"replicas": 2}})
    (warning,) = undo(agent, plan)["warnings"]
    assert warning.endswith(f"spec.replicas of deployment {space}/b has changed from 1 to 2.")
    assert replicas(cluster, space, "ab") == [0, 2]


@pytest.mark.parametrize("plan", [None, "ask"])
def test_a_pending_rollback_never_overwrites_a_hotfix(agent, cluster, space, plan):
    cluster.deploy(space, "web", replicas=0)
    wait_for_controller(cluster, space)
    release(cluster, space, "bad")
    call = agent.later(script(space, "k rollout undo deployment/web"), plan=plan)
    approval = asked(agent, call)
    release(cluster, space, "hotfix")
    agent.approve(approval)
    assert (call.result().exit_code != 0, image(cluster, space)) == (True, "shop/app:hotfix")
    ended = agent.approval(approval)
    assert ended["state"] == "cancelled"
    assert f"image of deployment {space}/web has changed from shop/app:bad to shop/app:hotfix" in ended["outcome"]


@pytest.mark.extended
def test_a_late_yes_fits_a_restart(agent, cluster, space):
    cluster.deploy(space, "web", replicas=0)
    command = f"kubectl -n {space} rollout restart deployment/web"
    client = agent.start("exec", "--", *command.split())
    approval = agent.pending()
    client.kill()
    until(lambda: not agent.approval(approval)["held"])
    agent.approve(approval)
    time.sleep(1)  # The body's timestamp counts in seconds.
    assert (agent.call(command).exit_code, agent.approval(approval)["state"]) == (0, "done")


class Drained:
    """A node with three pods. A budget refuses the eviction of `c` until it is released."""

    def __init__(self, cluster, space):
        self._cluster, self._space, self.path = cluster, space, f"/api/v1/nodes/{space}"
        self._pods = f"/api/v1/namespaces/{space}/pods"
        cluster.create("/api/v1/nodes", {"metadata": {"name": space}})
        for name in "abc":
            spec = {"nodeName": space, "containers": [{"name": "app", "image": "shop/app:1"}]}
            cluster.create(self._pods, {"metadata": {"name": name, "labels": {"app": name}}, "spec": spec})
        until(lambda: all(each["status"]["phase"] == "Running" for each in cluster.get(self._pods)["items"]))
        self._budgets = f"/apis/policy/v1/namespaces/{space}/poddisruptionbudgets"
        spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "c"}}}
        cluster.create(self._budgets, {"metadata": {"name": "c"}, "spec": spec})
        self.allow(0)

    def allow(self, count):
        """The test cluster has no disruption controller, so this writes what one would."""
        status = {"observedGeneration": 1, "disruptionsAllowed": count, "desiredHealthy": 1}
        self._cluster.patch(
            f"{self._budgets}/c/status", {"status": status | {"currentHealthy": 1 + count, "expectedPods": 1}}
        )

    def pods(self):
        return [each["metadata"]["name"] for each in self._cluster.get(self._pods)["items"]]

    def refusals(self):
        return sum(each["responseStatus"]["code"] == 429 for each in self._cluster.writes(self._space))


@pytest.fixture
def node(cluster, space):
    yield (drained := Drained(cluster, space))
    cluster.api.delete(drained.path)


@pytest.mark.extended
def test_a_drain_that_a_budget_delays_is_one_approval_and_undo_uncordons(agent, cluster, space, node):
    fix = f"k cordon {space}; k taint node {space} repair=1:NoSchedule; k drain {space} --force"
    before = cluster.get(node.path)["spec"]
    call = agent.later(script(space, fix), plan="ask")
    plan = asked(agent, call)
    assert summaries(plan)[0] == f"cordon node {space}"
    assert sorted(summaries(plan)[2:]) == [f"evict pod {space}/{name}" for name in "abc"]
    assert (plan["warnings"], node.pods(), cluster.get(node.path)["spec"]) == ([], ["a", "b", "c"], before)
    agent.approve(plan)
    until(lambda: node.refusals() and node.pods() == ["c"])
    node.allow(1)
    assert (call.result().exit_code, node.pods(), agent.approval(plan)["state"]) == (0, [], "done")
    assert summaries(undo(agent, plan))[-1] == f"uncordon node {space}"
    assert cluster.get(node.path)["spec"] == before


@pytest.mark.extended
def test_a_plain_drain_that_a_budget_blocks_asks_once_for_the_eviction(agent, cluster, space, node):
    cluster.patch(node.path, {"spec": {"unschedulable": True}})
    call = agent.later(script(space, f"k drain {space} --force --pod-selector app=c"))
    agent.approve(approval := asked(agent, call))
    until(lambda: node.refusals() >= 2)
    assert agent.get("/approvals") == []
    node.allow(1)
    assert (call.result().exit_code, node.pods(), agent.approval(approval)["state"]) == (0, ["a", "b"], "done")


MANIFEST = "k create deployment new --image shop/app:{} --dry-run=client -o yaml"
SCRIPTS = {
    "rollback": "k rollout undo deployment/web; k rollout status deployment/web; k label deployment web a=b\n"
    "k annotate deployment web c=d; k get deployment -l a=b -o wide | grep 'web .*1/1.*app:1'",
    "create": 'k create configmap c --from-literal a=1; k patch configmap c -p \'{"data": {"b": "2"}}\'\n'
    "k get configmap c | grep '^c  *2'; k create deployment new --image shop/app:1; k set env deployment/new A=1\n"
    "k wait --for condition=Available deployment/new; k expose deployment new --port 80",
    "apply": "; ".join(f"{MANIFEST.format(tag)} | k apply -f -" for tag in (1, 2))
    + "; k rollout status deployment/new",
    "apply on the server": "; ".join(f"{MANIFEST.format(tag)} | k apply --server-side -f -" for tag in (1, 2)),
    "replace": "k scale deployment web --current-replicas 1 --replicas 0; k wait --for delete pod -l app=web\n"
    "k get deployment web -o json | sed 's/app:2/app:3/' | k replace -f -",
    "delete": 'k delete configmap old; test -z "$(k get configmap -o name)"',
}


@pytest.mark.extended
@pytest.mark.parametrize("text", SCRIPTS.values(), ids=SCRIPTS)
def test_a_script_is_rehearsed_to_its_end_runs_on_one_yes_and_is_undone(agent, cluster, space, text):
    def state():
        items = json.loads(cluster.kubectl("-n", space, "get", "deployment,service,configmap", "-o", "json"))["items"]
        return [(each["metadata"].get("labels"), each.get("spec"), each.get("data")) for each in items]

    cluster.deploy(space, "web", readinessProbe={"httpGet": {"port": 80}})
    wait_for_controller(cluster, space)
    release(cluster, space, "2")
    cluster.create(f"/api/v1/namespaces/{space}/configmaps", {"metadata": {"name": "old"}, "data": {"a": "1"}})
    cluster.kubectl("-n", space, "rollout", "status", "deployment/web")
    before = state()
    call = agent.later(script(space, text), plan="ask")
    plan = asked(agent, call)
    assert (plan["warnings"], state()) == ([], before)
    finish(agent, call, plan)
    assert state() != before
    assert (undo(agent, plan)["warnings"], state()) == ([], before)


@pytest.mark.extended
def test_a_rehearsal_waits_for_no_pod_and_runs_no_command(agent, cluster, space):
    cluster.deploy(space, "web", image="shop/app:crashes")
    until(lambda: cluster.get(f"/api/v1/namespaces/{space}/pods")["items"])
    text = """k exec deployment/web -- rm /lock; k delete pod -l app=web; k wait --for condition=Ready pod -l app=web
    k create job once --image shop/app:1; k wait --for condition=Complete job/once; k get pods --watch | grep Running"""
    call = agent.later(script(space, text), plan="ask")
    plan = asked(agent, call)
    assert (plan["warnings"], [each.split()[0] for each in summaries(plan)]) == ([], ["run", "delete", "create"])
    assert [bool(step["no_undo"]) for step in plan["steps"]] == [True, True, False]
    assert not [each for each in cluster.writes(space) if each["user"]["username"] == "agent"]


RACER = """
import json, os, urllib.error, urllib.request
for number in range({tries}):
    url = os.environ["CLUSTER_URL"] + "{maps}/try-%d" % number
    media_type, method, body = [
        ("application/merge-patch+json", "PATCH", {{"data": {{"release": "old"}}}}),
        ("application/json-patch+json", "PATCH", [{{"op": "replace", "path": "/data", "value": {{"release": "old"}}}}]),
        ("application/json", "PUT", {{"metadata": {{"name": "try-%d" % number}}, "data": {{"release": "old"}}}}),
    ][number % 3]
    request = urllib.request.Request(url, json.dumps(body).encode(), {{"Content-Type": media_type}}, method=method)
    try:
        print(urllib.request.urlopen(request).status)
    except urllib.error.HTTPError as error:
        print(error.code)
"""


@pytest.mark.extended
def test_a_hotfix_at_any_moment_between_the_request_and_the_write_is_never_overwritten(agent, cluster, space):
    tries, maps, chance = 200, f"/api/v1/namespaces/{space}/configmaps", random.Random(17)
    for number in range(tries):
        cluster.create(maps, {"metadata": {"name": f"try-{number}"}, "data": {"release": "bad"}})
    call = agent.start(
        "exec",
        "--timeout",
        "600",
        "--",
        "python3",
        "-c",
        RACER.format(tries=tries, maps=maps),
        stderr=subprocess.DEVNULL,
    )
    # This follows the time from the yes to the write, so that on any machine the hotfixes land on both sides of it.
    window = 0.02
    for number in range(tries):
        while not (pending := agent.get("/approvals")):
            assert call.poll() is None
            time.sleep(0.005)
        hotfix = (f"{maps}/try-{number}", {"data": {"release": "hotfix"}})
        timer = threading.Timer(chance.uniform(0, 2 * window), cluster.patch, hotfix)
        timer.start()
        agent.approve(pending[0])
        timer.join()
        while (state := agent.approval(pending[0])["state"]) in ("approved", "sending"):
            time.sleep(0.005)
        window *= 0.9 if state == "done" else 1.1
    answers = Counter(call.communicate()[0].split())
    assert [each["data"] for each in cluster.get(maps)["items"]] == [{"release": "hotfix"}] * tries
    conflicts = [each for each in cluster.writes(space) if each["responseStatus"]["code"] == 409]
    print(f"{answers}, and {len(conflicts)} hotfixes came between the last check and the write")
    assert (set(answers), bool(conflicts)) == ({"200", "403"}, True)
