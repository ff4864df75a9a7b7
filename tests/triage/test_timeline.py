"""The timeline says what was changed, when, and in which order."""

import pytest

from bulkhead.triage.kubernetes import rollouts
from bulkhead.triage.kubernetes.diagnose import diagnose
from bulkhead.triage.kubernetes.parse import parse
from bulkhead.triage.kubernetes.timeline import condensed
from tests.rig.estate import HOUR, App, ago, written
from tests.triage.faults.performance import slow


def changes(estate):
    """Return each change as its age in seconds, its object's name and its text."""
    snapshot = estate.snapshot()
    return [(snapshot.age(e.when), e.object.name, e.what) for e in diagnose(snapshot).timeline if e.change]


def scaled(app, direction, replica_set, counts, age):
    said = f"Scaled {direction} replica set {app.name}-{replica_set} {counts}"
    app.estate.event(app.deployment, "ScalingReplicaSet", said, "Normal", age=age)


def test_the_timeline_has_changes_and_effects_in_order_and_no_password(estate):
    old = estate.add("ReplicaSet", "orders-0", owner=estate.orders.deployment, status={})
    old["spec"] = {
        "replicas": 0,
        "template": {"spec": estate.orders.spec | {"containers": [dict(estate.orders.container)]}},
    }
    estate.orders.replica_set["metadata"] |= {
        "creationTimestamp": ago(900),
        "annotations": {"deployment.kubernetes.io/revision": "2"},
    }
    estate.orders.set_env("DB_PASSWORD", "hunter2").crashes().event("BackOff", "Back-off restarting")
    written(estate.web.service, 1200, {"spec": ["type"]})
    estate.web.service["metadata"]["managedFields"].append({"time": ago(5), "subresource": "status"})
    slow(estate.web)
    diagnosis = diagnose(estate.snapshot())
    assert [f"{each.object.name}: {each.what[:24]}" for each in diagnosis.timeline] == [
        "web: spec.type changed (kubec",
        "orders: rolled out revision 2: c",
        "web: tail latency in ms rose ",
        "orders: BackOff: Back-off restar",
    ]
    assert "rollout undo" in diagnosis.faults[0].fix
    assert "DB_PASSWORD changed" in str(diagnosis.faults[0].evidence)
    assert "hunter2" not in str((diagnosis.faults, diagnosis.timeline))


@pytest.mark.parametrize(
    "setting",
    [
        {"args": ["--password", "hunter2"]},
        {"env": [{"name": "DB", "value": "me:hunter2@tcp(db)/shop"}]},
        {"name": "other", "env": [{"name": "MYSQL_PWD", "value": "hunter2"}]},
    ],
)
def test_what_a_rollout_changed_is_told_without_passwords(setting):
    old, changed = ({"spec": {"template": {"spec": {"containers": [{"name": "a"} | each]}}}} for each in ({}, setting))
    told = rollouts.changes(*(parse("ReplicaSet", {"metadata": {"name": "a"}} | each) for each in (old, changed)))
    assert told
    assert "hunter2" not in str(told)


def test_a_rollback_has_its_own_time_and_follows_the_rollout_that_it_undid(estate):
    app = estate.orders.rolled_out(old=(2,), new=(1, 3), age=9 * HOUR)
    app.former["metadata"]["creationTimestamp"] = ago(900)
    scaled(app, "up", 0, "from 0 to 1", 900)
    scaled(app, "down", 1, "from 1 to 0", 880)
    scaled(app, "up", 1, "from 0 to 1", 300)
    scaled(app, "down", 0, "from 1 to 0", 280)
    assert [(age, what.partition(":")[0]) for age, _, what in changes(estate)] == [
        (900, "rolled out revision 2"),
        (300, "rolled out revision 3, a rollback to revision 1"),
    ]


@pytest.mark.parametrize(
    ("started", "last_written", "told"),
    [(300, 100, [300]), (None, 100, []), (None, 300, [300])],
    ids=["an event tells", "only its scaling down is known", "it was never scaled down"],
)
def test_a_rollback_that_was_reverted_does_not_get_the_time_of_the_reversal(estate, started, last_written, told):
    app = estate.orders.rolled_out(old=(1, 3), new=(2, 4)).written_by("deployer", 100)
    app.former["metadata"]["managedFields"] = [{"manager": "kube-controller-manager", "time": ago(last_written)}]
    if started:
        scaled(app, "up", 0, "from 0 to 1", started)
        scaled(app, "down", 0, "from 1 to 0", 100)
    assert [age for age, _, what in changes(estate) if "rolled out revision 3" in what] == told


def test_scaling_is_a_change_but_the_first_pods_of_a_deployment_are_not(estate):
    estate.web.deployment["metadata"]["creationTimestamp"] = ago(900)
    estate.web.replica_set["metadata"]["creationTimestamp"] = ago(890)
    scaled(estate.web, "up", 1, "from 0 to 1", 889)
    scaled(estate.web, "up", 1, "from 1 to 4", 100)
    assert changes(estate) == [(900, "web", "created"), (100, "web", "scaled up from 1 to 4")]


def test_what_an_autoscaler_did_is_told_once(estate):
    target = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}}
    estate.event(
        estate.add("HorizontalPodAutoscaler", "load", spec=target),
        "SuccessfulRescale",
        "New size: 4",
        "Normal",
        age=100,
    )
    scaled(estate.web, "up", 1, "from 1 to 4", 99)
    assert changes(estate) == [(100, "load", "scaled Deployment shop/web. New size: 4")]


def test_a_network_policy_is_there_when_it_is_made_and_when_it_is_edited(estate):
    policy = estate.add("NetworkPolicy", "fence", spec={"podSelector": {}})
    policy["metadata"]["creationTimestamp"] = ago(600)
    written(policy, 60, {"spec": ["ingress"]})
    assert changes(estate) == [(600, "fence", "created"), (60, "fence", "spec.ingress changed (kubectl-edit)")]


def test_a_drain_names_the_pods_that_it_stopped(estate):
    estate.nodes["n2"]["spec"]["unschedulable"] = True
    written(estate.nodes["n2"], 120, {"spec": ["unschedulable"]})
    for age, app, node in ((900, estate.db, "n2"), (118, estate.orders, "n2"), (117, estate.web, "n1")):
        app.event("Killing", f"Stopping container {app.name}", "Normal", age=age)
        estate.items[-1]["source"] = {"host": node}
    assert changes(estate) == [
        (120, "n2", "cordoned"),
        (118, "n2", "probably drained: after the cordon, these pods were stopped: shop/orders-1-0"),
    ]


def test_a_stateful_sets_new_image_is_named(estate):
    owner = estate.add("StatefulSet", "queue", spec={"replicas": 0})
    for number, age in ((1, 9 * HOUR), (2, 200)):
        data = {"spec": {"template": {"spec": {"containers": [{"name": "queue", "image": f"queue:{number}"}]}}}}
        revision = estate.add("ControllerRevision", f"queue-{number}", owner=owner, revision=number, data=data)
        revision["metadata"]["creationTimestamp"] = ago(age)
    assert changes(estate) == [(200, "queue", "rolled out revision 2: containers.queue.image was queue:1, is queue:2")]


@pytest.mark.parametrize(
    ("keys", "applied", "told"),
    [
        (["POOL"], None, "data.POOL changed"),
        (["LEVEL", "POOL"], None, "one or more of data.LEVEL, data.POOL changed"),
        (["LEVEL", "POOL"], '{"data": {"LEVEL": "info", "POOL": "10"}}', "data.POOL changed from 10 to 0"),
        (["PASSWORD"], '{"data": {"PASSWORD": "hunter1"}}', "data.PASSWORD changed"),
    ],
)
def test_a_config_maps_key_is_named_as_far_as_the_cluster_records_it(estate, keys, applied, told):
    settings = estate.add("ConfigMap", "settings", data={"LEVEL": "info", "POOL": "0", "PASSWORD": "hunter2"})
    written(settings, 60, {"data": keys})
    if applied:
        settings["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": applied}
    assert changes(estate) == [(60, "settings", f"{told} (kubectl-edit)")]


def test_a_client_that_owns_every_field_does_not_have_them_listed(estate):
    written(estate.web.service, 60, {"spec": ["type", "ports", "selector", "sessionAffinity", "ipFamilies"]})
    assert changes(estate) == [(60, "web", "changed, and the cluster does not record in which field (kubectl-edit)")]


def test_long_values_are_shown_where_they_differ(estate):
    app = estate.orders.rolled_out()
    app.former["spec"]["template"]["spec"]["containers"] = [app.container | {"args": ["x" * 300, "--workers=2"]}]
    app.container["args"] = ["x" * 300, "--workers=0"]
    ((_, _, told),) = changes(estate)
    assert "--workers=2" in told
    assert "--workers=0" in told


def test_objects_that_were_created_together_take_one_entry(estate):
    for name, age in (("a", 600), ("b", 599), ("c", 598), ("later", 100)):
        estate.add("ConfigMap", name)["metadata"]["creationTimestamp"] = ago(age)
    assert [(each.object.name, each.what) for each in condensed(diagnose(estate.snapshot()).timeline)] == [
        ("a", "created, together with ConfigMap b, ConfigMap c"),
        ("later", "created"),
    ]


@pytest.mark.parametrize(("edited", "blamed"), [("queue", "queue"), ("cache", "orders")])
def test_a_variable_in_a_log_points_only_to_the_config_map_that_sets_it(estate, edited, blamed):
    for name in ("queue", "cache"):
        settings = estate.add("ConfigMap", name, data={"size": "0"})
        source = {"configMapKeyRef": {"name": name, "key": "size"}}
        estate.orders.container["env"].append({"name": f"{name.upper()}_SLOTS", "valueFrom": source})
        if name == edited:
            written(settings, 3 * HOUR, {"data": ["size"]})
    estate.orders.crashes("FATAL QUEUE_SLOTS must be positive")
    assert estate.faults()[0].object.name == blamed


def test_a_policy_that_cuts_off_several_callers_always_names_the_same_one(estate):
    estate.add("NetworkPolicy", "fence", spec={"podSelector": {}, "policyTypes": ["Egress"]})
    for name in "zyxwvutsrqponmlkjihgfedcba":
        App(estate, name * 3).logs(*["ERROR dial tcp: lookup example.com: i/o timeout"] * 5)
    assert "traffic of aaa to DNS" in estate.faults()[0].cause
