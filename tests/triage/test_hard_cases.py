"""Faults that are easy to take for another, and findings that must say no more than was seen."""

import pytest

from bulkhead.triage.finding import Ref
from bulkhead.triage.kubernetes.fault import Kind
from bulkhead.triage.kubernetes.snapshot import Signal
from tests.rig.estate import HOUR, NOW, App, ago

MISMATCH = "0/3 nodes are available: 1 node(s) were unschedulable, 2 node(s) didn't match Pod's node affinity/selector."
NO_LINK = "ERROR CommunicationsException: Communications link failure"


def top(estate, kind, name):
    found = estate.faults()[0]
    assert (found.kind, found.object.name) == (kind, name)
    return found


def gateway(estate, *routes):
    """Give it a route for each of three Services, and these, each as its ID, destination and path."""
    routes = (*((each, each, each) for each in ("web", "stock", "db")), *routes)
    text = "".join(
        f"- id: {id}\n  uri: lb://{to}\n  predicates:\n  - Path=/api/v1/{path}/**\n" for id, to, path in routes
    )
    estate.add("ConfigMap", "routes", data={"application.yml": text})
    app = App(estate, "gateway")
    app.spec["volumes"] = [{"configMap": {"name": "routes"}}]
    return app


def answers(app, path, status):
    app.logs('"GET /api/v1/web HTTP/1.1" 200 9', *[f'"GET /api/v1/{path}/7 HTTP/1.1" {status} 0'] * 5)


@pytest.mark.parametrize(
    ("route", "asked", "status"),
    [
        (("orders", "stock", "orders"), "orders", 403),
        (("orders", "gone", "orders"), "orders", 503),
        (("orders", "stock", "buy"), "buy", 404),
        (("r7", "${ORDERS_HOST:gone}", "buy"), "buy", 503),
        (("r7", "gone", "ord"), "ord", 503),
        (("orders", "orders", "old"), "orders", 404),
        (("orders-stock", "db", "stocks"), "stocks", 404),
    ],
)
def test_a_wrong_route_is_the_gateways_fault_and_affects_what_it_should_reach(estate, route, asked, status):
    answers(gateway(estate, route), asked, status)
    assert top(estate, Kind.MISROUTE, "gateway").affects == (estate.orders.ref,)


def test_a_route_whose_id_explains_where_it_leads_is_no_finding(estate):
    gateway(estate, ("orders", "orders", "orders"), ("orders-stock", "orders", "stocks"))
    assert estate.faults() == []


def test_a_failing_path_with_no_routes_to_read_is_only_a_lead(estate):
    answers(App(estate, "gateway"), "orders", 404)
    found = top(estate, Kind.MISROUTE, "gateway")
    assert found.affects == (estate.orders.ref,)
    assert found.confidence < 0.6


def series(estate, app, signal, value_at):
    """Record half an hour of a metric, as a function of how many seconds ago it was."""
    estate.metrics[app.ref, signal] = [(NOW.timestamp() - age, value_at(age)) for age in range(1800, -1, -30)]


def resends(app):
    return app.shifts(Signal.PACKETS, 3, 7).shifts(Signal.REQUESTS, 0, 0)


def test_a_slow_leaf_is_a_lead_that_says_what_was_ruled_out(estate):
    estate.web.shifts(Signal.SLOWEST, 20, 2000)
    estate.stock.set_env("DB_HOST", "db").shifts(Signal.SLOWEST, 20, 2000).shifts(Signal.CPU, 0.1, 0.1)
    estate.db.shifts(Signal.SLOWEST, 2, 2)
    found = top(estate, Kind.POD_DELAY, "stock")
    assert found.confidence < 0.6
    assert "starts at this workload" in found.cause
    assert "CPU use has not grown" in found.cause
    assert "network" not in found.cause


def test_what_was_not_measured_is_not_ruled_out(estate):
    estate.web.shifts(Signal.SLOWEST, 20, 2000)
    assert top(estate, Kind.POD_DELAY, "web").cause == "The delay can be traced as far as this workload"


def test_probes_that_time_out_are_a_second_sign_of_delay(estate):
    estate.stock.shifts(Signal.SLOWEST, 20, 2000).probe_fails("readiness", "context deadline exceeded")
    assert "probes time out" in top(estate, Kind.POD_DELAY, "stock").cause


def test_a_trickle_of_requests_does_not_hide_resent_packets(estate):
    estate.web.shifts(Signal.SLOWEST, 20, 60_000)
    estate.stock.shifts(Signal.PACKETS, 3, 9).shifts(Signal.REQUESTS, 0, 0.2)
    estate.orders.shifts(Signal.PACKETS, 3, 14).shifts(Signal.REQUESTS, 0, 1)
    assert top(estate, Kind.POD_DELAY, "stock").confidence >= 0.6


def test_a_burst_that_is_throttled_far_below_the_limit_does_not_explain_a_delay(estate):
    estate.web.shifts(Signal.SLOWEST, 20, 60_000)
    estate.orders.shifts(Signal.CPU, 0.003, 0.08).shifts(Signal.THROTTLING, 0, 0.14)
    resends(estate.stock)
    top(estate, Kind.POD_DELAY, "stock")


def test_a_callee_that_stalled_from_the_start_explains_its_callers_delay(estate):
    estate.edge.shifts(Signal.SLOWEST, 20, 60_000)
    series(estate, estate.web, Signal.SLOWEST, lambda age: 20 if age % 300 == 0 else 60_000)
    top(estate, Kind.POD_DELAY, "web")


def test_a_node_is_blamed_only_if_several_of_its_pods_resend(estate):
    estate.edge.shifts(Signal.SLOWEST, 20, 60_000)
    estate.measure(Ref("Node", "", "n1"), Signal.RETRANSMITS, 0.01, 0.8)
    resends(estate.stock)
    estate.orders.shifts(Signal.PACKETS, 3, 5).shifts(Signal.REQUESTS, 0, 0)
    top(estate, Kind.POD_DELAY, "stock")
    resends(estate.web)
    top(estate, Kind.NODE_DELAY, "n1")


def test_resent_packets_are_a_lead_without_a_known_caller_and_nothing_without_harm(estate):
    resends(App(estate, "mailer"))
    assert estate.faults() == []
    estate.web.logs(*["ERROR upstream timed out"] * 3)
    assert top(estate, Kind.POD_DELAY, "mailer").confidence < 0.6


def wants(app, key, operator, *values):
    terms = [{"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    app.pending(MISMATCH).spec["affinity"] = {"nodeAffinity": required}


def test_an_affinity_that_leaves_only_the_cordoned_control_plane_is_the_cause(estate):
    estate.master["spec"] = {"unschedulable": True}
    wants(estate.orders, "host", "NotIn", "n1", "n2")
    found = top(estate, Kind.NODE_AFFINITY, "orders")
    assert "only the cordoned control plane (m)" in found.cause
    assert "nodes are available" not in found.cause
    assert MISMATCH in str(found.evidence)
    estate.event(estate.master, "NodeNotSchedulable", "Node m status is now: NodeNotSchedulable", "Normal")
    estate.items[-1]["involvedObject"]["namespace"] = ""
    top(estate, Kind.CORDON, "orders")


def test_a_cordon_names_its_node_and_not_the_control_plane(estate):
    estate.master["spec"] = {"unschedulable": True}
    estate.nodes["n2"]["spec"]["unschedulable"] = True
    wants(estate.orders, "host", "NotIn", "n1")
    found = top(estate, Kind.CORDON, "orders")
    assert found.cause.endswith("cordoned (n2)")
    assert found.suspects == (Ref("Node", "", "n2"),)


def test_only_a_node_that_was_tainted_lately_is_a_suspect(estate):
    for node, age in zip(estate.nodes.values(), (5 * HOUR, 120), strict=True):
        node["spec"]["taints"] = [{"key": "repair", "effect": "NoSchedule"}]
        node["metadata"]["managedFields"] = [{"manager": "kubectl-taint", "time": ago(age)}]
    estate.orders.pending("3 node(s) had untolerated taint")
    found = top(estate, Kind.TAINT, "orders")
    assert found.cause.endswith("repair:NoSchedule on n1, n2")
    assert found.suspects == (Ref("Node", "", "n2"),)


@pytest.mark.parametrize(
    ("said", "cause"),
    [
        ("2 node(s) didn't match pod topology spread constraints", "topology spread constraints rule out"),
        ("2 node(s) didn't match pod topology spread constraints (missing required label)", "lack the label"),
        ("2 node(s) didn't have free ports for the requested pod ports", "a host port"),
        ("1 Insufficient cpu, 2 Too many pods", "as many pods as it may"),
        ("2 Insufficient cpu, 2 Insufficient example.com/gpu", "the example.com/gpu that it requests"),
        ("2 node(s) had volume node affinity conflict", "its volume is tied"),
        ("2 node(s) didn't match PersistentVolume's node affinity", "its volume is tied"),
    ],
)
def test_the_schedulers_reason_is_put_plainly(estate, said, cause):
    estate.orders.pending(f"0/3 nodes are available: 1 node(s) had untolerated taint, {said}.")
    found = top(estate, Kind.UNSCHEDULABLE, "orders")
    assert cause in found.cause
    assert "0/3" not in found.cause
    assert said in str(found.evidence)


def test_an_unknown_reason_of_the_scheduler_is_quoted(estate):
    estate.orders.pending("3 node(s) are out of season")
    assert "out of season" in top(estate, Kind.UNSCHEDULABLE, "orders").cause


def test_a_roomy_old_quota_is_not_blamed_for_a_missing_claim(estate):
    estate.db.pending('persistentvolumeclaim "data" not found').spec["volumes"] = [
        {"persistentVolumeClaim": {"claimName": "data"}}
    ]
    quota = estate.add("ResourceQuota", "team", status={"hard": {"requests.storage": "50Gi"}})
    top(estate, Kind.CLAIM_MISSING, "db")
    quota["metadata"]["creationTimestamp"] = ago(120)
    top(estate, Kind.STORAGE_QUOTA, "team")


def test_a_client_with_its_own_resolver_does_not_lack_a_secret(estate):
    billing = App(estate, "billing").crashes("jdbc: UnknownHostException: billing-mysql", NO_LINK)
    billing.spec.update(dnsPolicy="None", dnsConfig={"nameservers": ["192.0.2.53"]})
    top(estate, Kind.DNS, "billing")


def test_a_client_that_cannot_resolve_a_service_does_not_lack_a_secret(estate):
    App(estate, "billing").crashes("jdbc: UnknownHostException: db", NO_LINK)
    top(estate, Kind.DNS, "billing")


@pytest.mark.parametrize("host", ["mysql-old", "mysql.corp.example"])
def test_a_client_that_was_given_its_address_does_not_lack_a_secret(estate, host):
    App(estate, "billing", args=[f"--url=jdbc:mysql://{host}/b"]).crashes(f"UnknownHostException: {host}", NO_LINK)
    assert host in top(estate, Kind.DNS, "billing").cause


def test_a_caller_that_quotes_a_database_error_does_not_lack_a_secret(estate):
    estate.orders.logs(*["java.net.UnknownHostException: db", NO_LINK] * 3)
    estate.web.logs(*[f"ERROR 500 from upstream: {NO_LINK}"] * 3)
    top(estate, Kind.DNS, "orders")
    assert Kind.SECRET not in {each.kind for each in estate.faults()}


def test_a_client_that_cannot_connect_is_not_told_that_its_port_is_wrong(estate):
    estate.orders.crashes(NO_LINK)
    assert "port" not in top(estate, Kind.DATABASE_PORT, "orders").cause


@pytest.mark.parametrize(("packets_since", "is_found"), [(60, False), (150, True)])
def test_traffic_that_was_still_building_up_when_the_metrics_begin_is_no_resending(estate, packets_since, is_found):
    def built_up(age):
        return min((1830 - age) / 480, 1)

    estate.web.shifts(Signal.SLOWEST, 20, 60_000)
    series(estate, estate.stock, Signal.REQUESTS, lambda age: 3 * built_up(age))
    series(estate, estate.stock, Signal.PACKETS, lambda age: packets_since if age < 1200 else 60 * built_up(age))
    assert any("more packets" in each.cause for each in estate.faults()) == is_found
