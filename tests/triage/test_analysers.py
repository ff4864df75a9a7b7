"""Each kind of fault, made in a healthy system, is the top finding: on its object, and above its victims."""

import random
import time

import pytest

from bulkhead.triage.kubernetes.diagnose import diagnose
from bulkhead.triage.kubernetes.fault import Kind
from bulkhead.triage.kubernetes.question import weighed
from tests.rig.estate import App, Estate

# Importing a module registers its cases.
from tests.triage.faults import CASES, cluster, databases, network, performance, placement  # noqa: F401
from tests.triage.faults.pods import crash_with_a_louder_victim, oom, scaled_to_zero


@pytest.mark.parametrize(("make", "arguments", "kind", "name", "says"), CASES)
def test_the_fault_is_the_top_finding(estate, make, arguments, kind, name, says):
    make(estate, *arguments)
    top, *others = faults = estate.faults()
    assert (top.kind, top.object.name) == (kind, name)
    assert says in top.cause
    assert top.evidence
    assert all(each.confidence < top.confidence for each in others)
    assert "hunter2" not in str(faults)
    random.Random(0).shuffle(estate.items)
    assert estate.faults() == faults


def test_every_kind_of_fault_has_a_case():
    assert set(Kind) - {each.values[2] for each in CASES} == {Kind.NO_ENDPOINTS}


@pytest.mark.parametrize("line", ["ERROR " + "a--" * 700, '"GET /' + "a" * 1900 + '" HTTP/'])
def test_long_odd_lines_are_read_quickly(estate, line):
    App(estate, "gateway").logs(*[line] * 250)
    began = time.process_time()
    estate.faults()
    assert time.process_time() - began < 2


def test_a_victim_loses_its_fix_and_names_the_cause(estate):
    crash_with_a_louder_victim(estate)
    victims = [each for each in estate.faults() if each.object.kind == "Deployment"][1:]
    assert {each.object.name for each in victims} == {"web", "edge"}
    assert all(each.confidence < 0.6 and not each.fix for each in victims)
    assert any("an effect of the fault in Deployment shop/orders" in line for line in victims[-1].evidence)


def test_two_that_call_each_other_are_not_both_taken_for_victims(estate):
    estate.orders.set_env("WEB_ADDR", "web:8080").crashes("panic")
    estate.web.crashes("panic")
    assert estate.faults()[0].confidence == 0.8


def test_a_question_about_a_victim_keeps_its_cause_and_halves_the_rest(estate):
    oom(estate)
    App(estate, "batch").crashes(reason="OOMKilled")
    snapshot = estate.snapshot()
    found = weighed([(snapshot, diagnose(snapshot))], "why is edge failing?")
    assert [(each.object.name, each.confidence) for _, each in found[:2]] == [("orders", 0.86), ("batch", 0.43)]


def test_a_fix_is_offered_only_where_it_is_safe(estate):
    scaled_to_zero(estate)
    assert estate.faults()[0].fix.endswith("scale deployment/orders --current-replicas=0 --replicas=3")
    estate.logs.clear()
    estate.web.pod["status"] = estate.edge.pod["status"]
    assert not estate.faults()[0].fix, "nobody is seen to miss it"
    estate = Estate()
    estate.web.set_env("ORDERS_URL", "http://me:hunter2@orderss:8080").logs("ERROR lookup orderss: no such host")
    assert not estate.faults()[0].fix, "it would show the password"


def test_a_rollout_that_a_broken_webhook_stops_is_not_rolled_back(estate):
    cluster.webhook_whose_own_pod_is_down(estate)
    assert {each.fix for each in estate.faults()} == {None}


def test_a_crash_loop_with_no_record_of_its_last_run_gives_no_exit_status(estate):
    estate.web.waits("CrashLoopBackOff")
    assert estate.faults()[0].cause == "Container web is in a crash loop"
