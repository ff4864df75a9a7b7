"""Who manages the object that a fix changes, and the fix that lasts."""

import json
import re
import shlex

import pytest

from bulkhead.cli import triage_snapshot
from bulkhead.common.findings import Finding
from bulkhead.triage import forges
from bulkhead.triage.kubernetes.diagnose import diagnose
from tests.rig import gitops
from tests.rig.estate import HOUR, NOW, Estate, ago
from tests.rig.gitops import ARGO, HELM, KUSTOMIZE, mark

GOOD, BAD = "a" * 40, "b" * 40
UNDO = "kubectl --context prod -n shop rollout undo deployment/orders --to-revision=1"


@pytest.fixture
def estate():
    """Revision 2 of orders was rolled out 900 seconds ago, and crashes."""
    estate = Estate()
    estate.orders.rolled_out().crashes("panic")
    return estate


def keep(estate, item):
    estate.items.append(item)
    return item


def top(estate, **options):
    return Finding.model_validate_json(estate.faults(**options)[0].line())


def said(estate, **options):
    return " ".join(top(estate, **options).advice)


def patched(command):
    """The kind and name of each object that a command patches, in order."""
    return [f"{kind}/{name}" for kind, name in re.findall(r"patch (\w+)[\w.]*/(\S+)", command)]


def releases(estate, *revisions):
    gitops.helm(estate.orders.deployment)
    for number, (status, age) in enumerate(revisions, 1):
        keep(estate, gitops.release_secret(number, status, ago(age), int(NOW.timestamp()) - age + 1))


def test_an_object_that_nothing_manages_gets_the_direct_fix_and_no_advice(estate):
    assert (top(estate).fix, top(estate).advice) == (UNDO, [])


@pytest.mark.parametrize("by", ["annotation", "app.kubernetes.io/instance", f"{ARGO}/instance", "example.com/own"])
def test_argo_cd_is_found_by_any_tracking_method_and_paused_before_the_rollback(estate, by):
    keep(estate, gitops.application(estate.orders.deployment, by=by))
    if by == "example.com/own":
        estate.orders.written_by("argocd-controller", 900)
    found = top(estate)
    assert (patched(found.fix), found.fix.endswith(f" && {UNDO}")) == (["applications/shop"], True)
    assert "managed by the Argo CD Application argocd/shop. It self-heals" in found.advice[0]
    resume = shlex.split(found.advice[-1].split("`")[1])
    assert json.loads(resume[-1]) == {"spec": {"syncPolicy": {"automated": gitops.HEALING}}}


@pytest.mark.parametrize(
    ("automated", "says", "pauses"),
    [
        ({}, "when the next commit arrives", True),
        (None, "stays until someone syncs it", False),
        ({"enabled": False, "selfHeal": True}, "stays until someone syncs it", False),
    ],
)
def test_what_argo_cd_does_about_a_change_follows_its_sync_policy(estate, automated, says, pauses):
    keep(estate, gitops.application(estate.orders.deployment, automated=automated))
    assert (says in said(estate), top(estate).fix != UNDO) == (True, pauses)


def test_a_copied_mark_does_not_make_a_manager(estate):
    keep(estate, gitops.application(estate.web.deployment))
    mark(estate.orders.deployment, "labels", {"app.kubernetes.io/instance": "shop"})
    assert top(estate).advice == []
    mark(estate.orders.deployment, "annotations", estate.web.deployment["metadata"]["annotations"])
    assert top(estate).advice == []
    inventory = {"entries": [{"id": "shop_web_apps_Deployment", "v": "v1"}]}
    status = {"inventory": inventory, "conditions": [{"type": "Ready", "status": "True"}]}
    keep(estate, gitops.flux(estate.orders.deployment))["status"] = status
    assert top(estate).advice == []


def test_an_application_that_deploys_to_another_cluster_is_never_paused(estate):
    keep(estate, gitops.application(estate.orders.deployment))["spec"]["destination"] = {"name": "staging"}
    assert (top(estate).fix, "cannot tell whether Argo CD will revert" in said(estate)) == (UNDO, True)


def test_what_cannot_be_read_is_said(estate):
    keep(estate, gitops.application(estate.orders.deployment))
    assert "cannot read Applications (they are not in the saved files)" in said(estate, withheld=["Application"])
    gitops.flux(estate.orders.deployment)
    assert "Expect Flux to revert a direct change" in said(estate)


def test_parents_are_paused_first_and_resumed_last_and_one_that_manages_itself_only_once(estate):
    app = keep(estate, gitops.application(estate.orders.deployment))
    app["metadata"]["ownerReferences"] = [{"kind": "ApplicationSet", "name": "teams", "controller": True}]
    teams = keep(estate, gitops.resource("ApplicationSet", "teams", "argocd", {}))
    root = keep(estate, gitops.application(teams, "root"))
    root["status"]["resources"] += gitops.application(root, "root")["status"]["resources"]
    order = ["applications/root", "applicationsets/teams", "applications/shop"]
    assert (patched(top(estate).fix), patched(top(estate).advice[-1])) == (order, order[::-1])
    teams["spec"]["ignoreApplicationDifferences"] = [{"jsonPointers": ["/spec/syncPolicy"]}]
    assert patched(top(estate).fix) == ["applications/shop"]


@pytest.mark.parametrize(("mode", "says"), [("enabled", "Every 10m, it reverts"), ("warn", "corrects no drift")])
def test_a_helm_release_of_flux_is_suspended_after_its_kustomization_and_gets_no_helm_rollback(estate, mode, says):
    releases(estate, ("superseded", 9 * HOUR), ("deployed", 901))
    release = keep(estate, gitops.flux(estate.orders.deployment, "HelmRelease", "shop", driftDetection={"mode": mode}))
    keep(estate, gitops.flux(release))
    assert patched(top(estate).fix) == ["kustomizations/apps", "helmreleases/shop"]
    assert (says in said(estate), "helm rollback" in said(estate)) == (True, False)
    mark(estate.orders.deployment, "annotations", {f"{HELM}/driftDetection": "disabled"})
    assert "corrects no drift" in said(estate)


def test_flux_is_not_suspended_if_it_would_leave_the_change_alone(estate):
    apps = keep(estate, gitops.flux(estate.orders.deployment, suspend=True))
    assert (top(estate).fix, "until it is resumed" in said(estate)) == (UNDO, True)
    del apps["spec"]["suspend"]
    mark(estate.orders.deployment, "annotations", {f"{KUSTOMIZE}/reconcile": "disabled"})
    assert (top(estate).fix, "leave alone" in said(estate)) == (UNDO, True)


def test_other_fixes_follow_the_manager_of_the_object_that_they_change():
    estate = Estate()
    estate.orders.service["spec"]["selector"] = {"app": "order"}
    keep(estate, gitops.application(estate.orders.deployment))
    assert patched(top(estate).fix) == ["service/orders"]
    keep(estate, gitops.flux(estate.orders.service))
    assert patched(top(estate).fix) == ["kustomizations/apps", "service/orders"]
    estate = Estate()
    estate.orders.without_pods('serviceaccount "robot" not found').spec["serviceAccountName"] = "robot"
    keep(estate, gitops.application(estate.orders.deployment))
    assert (patched(top(estate).fix), "Add that object to the same source" in said(estate)) == ([], True)


@pytest.mark.parametrize("name", ["x; touch y", "--kubeconfig=y", "a` and run `y", "../secrets"])
def test_a_name_that_no_object_can_have_reaches_no_command(estate, name):
    gitops.helm(estate.orders.deployment, name)
    gitops.flux(estate.orders.deployment, name=name)
    keep(estate, gitops.application(estate.orders.deployment, name))
    assert (top(estate).fix, name in said(estate)) == (UNDO, False)


def test_an_odd_custom_resource_costs_the_fix_and_not_the_finding(estate):
    keep(estate, gitops.application(estate.orders.deployment))["spec"]["syncPolicy"] = "yes"
    diagnosis = diagnose(estate.snapshot())
    assert (diagnosis.faults[0].fix, "what manages Deployment shop/orders" in diagnosis.gaps[0]) == (None, True)


@pytest.mark.parametrize(
    ("revisions", "client", "says"),
    [
        ([("superseded", 9 * HOUR), ("deployed", 901)], None, "`helm rollback shop 1 -n shop`"),
        ([("superseded", 9 * HOUR), ("failed", HOUR), ("deployed", 901)], "helm", "`helm rollback shop 1 -n shop`"),
        ([("superseded", 2000), ("superseded", 901), ("deployed", 60)], "helm", "`helm rollback shop 1 -n shop`"),
        ([("superseded", 9 * HOUR), ("deployed", HOUR), ("failed", 901)], "helm", "`helm rollback shop 2 -n shop`"),
        ([("superseded", 9 * HOUR), ("deployed", 960)], None, "Nothing ties this rollout to a Helm revision"),
        ([("superseded", 9 * HOUR), ("deployed", 901)], "kubectl-set", "last written by the client kubectl-set"),
        ([("failed", HOUR), ("deployed", 901)], "helm", "kept no deployed revision from before it"),
        ([], "helm", "cannot list Helm's release Secrets"),
    ],
)
def test_helm_rollback_names_the_last_revision_deployed_before_a_change_that_helm_made(estate, revisions, client, says):
    releases(estate, *revisions)
    if client:
        estate.orders.written_by(client, 900)
    assert (top(estate).fix, "until the next `helm upgrade`" in said(estate)) == (UNDO, True)
    assert says in said(estate)
    assert ("helm rollback shop" in said(estate)) == says.startswith("`")


def came_back(client, age=900):
    estate = Estate()
    estate.orders.rolled_out((1, 3), (2, 4), age).written_by(client, 60).crashes("panic")
    estate.orders.deployment["status"]["conditions"] = [{"type": "Progressing", "reason": "NewReplicaSetAvailable"}]
    return estate


@pytest.mark.parametrize("age", [900, 5 * HOUR])
def test_a_rollback_that_was_reverted_is_said_and_not_offered_again(age):
    found = top(came_back("deployer", age))
    assert found.cause.startswith("An earlier rollback was reverted by the client deployer, and the rollout of")
    assert (found.fix, found.check, "did not last" in found.advice[-1]) == (None, None, True)


def test_a_fix_that_a_person_had_undone_is_not_blamed_on_a_deployer_and_is_left_to_them():
    found = top(came_back("bulkhead-undo"))
    assert found.cause.startswith("An earlier rollback was reverted by Bulkhead's undo, and the rollout of")
    assert (found.fix, "did not last" in str(found.advice)) == (None, False)
    assert f"a person has had it undone. To apply it again, run `{UNDO.replace('=1', '=3')}`" in found.advice[-1]


def test_after_argo_cd_has_reverted_a_rollback_only_one_with_a_pause_is_offered():
    estate = came_back("argocd-controller")
    app = keep(estate, gitops.application(estate.orders.deployment))
    assert ("reverted by Argo CD" in top(estate).cause, patched(top(estate).fix)) == (True, ["applications/shop"])
    app["spec"]["syncPolicy"] = {}
    assert top(estate).fix is None


@pytest.mark.parametrize("between", [None, 800, 300])
def test_helm_has_reverted_a_rollback_unless_an_upgrade_since_then_went_without_the_bad_template(between):
    estate = came_back("helm")
    estate.event(estate.orders.deployment, "ScalingReplicaSet", "Scaled down replica set orders-1 from 1 to 0", age=600)
    releases(estate, *[("superseded", age) for age in (HOUR, 901, between) if age], ("deployed", 61))
    anew = between == 300
    assert (bool(top(estate).fix), "reverted by Helm" in top(estate).cause) == (anew, not anew)
    assert f"`helm rollback shop {3 if anew else 1} -n shop`" in said(estate)


def test_a_persons_own_rollback_is_not_taken_back():
    estate = Estate()
    estate.orders.rolled_out((2,), (1, 3)).written_by("kubectl", 60).crashes("panic")
    keep(estate, gitops.application(estate.orders.deployment))
    assert (top(estate).fix, "take back a rollback" in said(estate)) == (None, True)


def test_a_reverted_fix_of_one_field_or_of_the_replicas_is_not_offered_again():
    estate = Estate()
    estate.orders.rolled_out((2,), (1, 3), 5 * HOUR).written_by("helm", 60)
    estate.orders.deployment["status"]["conditions"] = [{"type": "Progressing", "reason": "NewReplicaSetAvailable"}]
    estate.orders.container["readinessProbe"] = {"httpGet": {"port": 81, "path": "/ready"}}
    estate.orders.probe_fails("readiness", "dial tcp 10.0.0.1:81: connect: connection refused")
    assert (top(estate).fix, "change in revision 2 was reverted by Helm" in top(estate).cause) == (None, True)
    for times in (1, 2):
        estate = Estate()
        estate.orders.without_pods().deployment["spec"]["replicas"] = 0
        estate.web.logs(*["ERROR dial tcp orders:8080: connection refused"] * 3)
        down = "Scaled down replica set orders-1 from 3 to 0"
        estate.event(estate.orders.deployment, "ScalingReplicaSet", down, "Normal", count=times)
        assert (bool(top(estate).fix), "scale-up was reverted" in top(estate).cause) == (times == 1, times == 2)


@pytest.mark.parametrize("doubt", [None, "time", "client", "parameter", "same commit"])
def test_a_commit_is_named_only_if_its_sync_made_the_rollout(estate, doubt):
    app, age = keep(estate, gitops.application(estate.orders.deployment)), 1000 if doubt == "time" else 901
    gitops.synced(app, (BAD if doubt == "same commit" else GOOD, ago(HOUR), ago(HOUR)), (BAD, ago(age), ago(age - 1)))
    estate.orders.written_by("kubectl-set" if doubt == "client" else "argocd-controller", 900)
    if doubt == "parameter":
        app["status"]["history"][0]["source"]["kustomize"] = {"images": ["orders:0"]}
    assert ("as it synced commit" in said(estate)) == (doubt is None)


def test_flux_s_history_names_the_commits_although_the_health_check_failed(estate):
    def entry(digest, commit, first, took):
        times = {"firstReconciled": ago(first), "lastReconciledDuration": took}
        return times | {"digest": digest, "metadata": {"revision": f"main@sha1:{commit}"}}

    apps = keep(estate, gitops.flux(estate.orders.deployment, sourceRef={"kind": "GitRepository", "name": "shop"}))
    apps["status"]["history"] = [entry("2", BAD, 600, "5m0.2s"), entry("1", GOOD, HOUR, "812.5ms")]
    assert "cannot read GitRepositories" in said(estate)
    source = {"url": "https://me:hunter2@github.com/acme/shop", "ref": {"branch": "main"}}
    keep(estate, gitops.resource("GitRepository", "shop", "flux-system", source))
    assert f"synced commit {BAD[:12]}. The commit before that was {GOOD[:12]}" in said(estate)
    assert "hunter2" not in top(estate).model_dump_json()


@pytest.mark.parametrize(
    ("remote", "found"),
    [
        ("https://github.com/Acme/Shop.git", ("hub", "Acme/Shop")),
        ("git@github.com:acme/shop.git", ("hub", "acme/shop")),
        ("ssh://git@ghe.example:2222/acme/any/", ("ghe", "acme/any")),
        ("https://acme@dev.azure.com/acme/My%20Store/_git/shop", ("devops", "My Store/shop")),
        ("git@ssh.dev.azure.com:v3/acme/My%20Store/shop", ("devops", "My Store/shop")),
        ("https://dev.azure.com/acme/_git/Tools", ("devops", "Tools/Tools")),
        ("https://dev.azure.com/other/My%20Store/_git/shop", None),
        ("https://github.com/acme/other", None),
        ("https://github.com.example/acme/shop", None),
        ("https://ghe.example/acme/../other", None),
    ],
)
def test_a_source_is_matched_to_the_connector_that_covers_it(monkeypatch, remote, found):
    monkeypatch.setenv("BULKHEAD_CONNECTORS", "hub:github ghe:github devops:azure-devops")
    for name, url, scope in (
        ("HUB", "https://api.github.com", "acme/shop"),
        ("GHE", "https://ghe.example/api/v3", "acme/*"),
        ("DEVOPS", "https://dev.azure.com/acme", "my store/shop\ntools/tools"),
    ):
        monkeypatch.setenv(f"{name}_URL", url)
        monkeypatch.setenv(f"{name}_SCOPE", scope)
    repository = forges.covering(remote)
    assert (repository and (repository.connector, repository.name)) == found


def test_saved_files_can_hold_the_custom_resources_and_helm_s_secrets(estate, tmp_path):
    def advice():
        (tmp_path / "all").write_text(json.dumps(estate.items))
        return " ".join(diagnose(triage_snapshot.load(tmp_path / "all")).faults[0].advice)

    releases(estate, ("superseded", HOUR), ("deployed", 901))
    assert "`helm rollback shop 1 -n shop`" in advice()
    keep(estate, gitops.application(estate.orders.deployment))
    assert "`kubectl -n argocd patch applications.argoproj.io/shop" in advice()
