"""Traces, events, metrics, logs and the use of tokens, as a collector and an operator get them."""

import asyncio
import json
import subprocess
from pathlib import Path
from unittest.mock import Mock

import pytest

from bulkhead.cell.gateway.export import MAX_QUEUED, ExportQueue
from bulkhead.cell.messages.gateway_proxy import ExportTelemetry
from bulkhead.cell.proxy.routes import collectors
from bulkhead.cell.supervisor import sources
from bulkhead.common.errors import BulkheadError
from bulkhead.common.telemetry import trace, tracebacks
from bulkhead.common.upstreams import OTLP
from bulkhead.config.load import load
from tests.rig.agent import Agent
from tests.rig.alerts import Channel, fire, reached
from tests.rig.collector import KEY, Collector
from tests.rig.issuer import SECRET, Issuer
from tests.rig.model import KEY as MODEL_KEY
from tests.rig.model import Fail, bash
from tests.rig.orders import CANARY
from tests.rig.programs import need, until

INSIGHTS = '[telemetry.application_insights]\nconnection_string = { file = "insights" }\n'
HOOK = '[[hooks]]\nevent = "PostToolUse"\nmatcher = "*"\ncommand = "grep -q result-canary && echo hook-canary >&2; exit 2"\n'
# What the command prints, and sends, is not in the command.
WORK = 'C=$(echo yranac | rev); echo result-$C; curl -sS "$ORDERS_URL/orders?sig=query-$C"; curl -sS -d body-$C $ORDERS_URL/orders # command-canary'


@pytest.fixture(scope="module")
def watched(model, orders_server):
    """An incident with a read, an approved write and a hook, then a turn that fails. The cell has been stopped."""
    with Collector() as collector, Channel() as channel:
        files = orders_server.files | {
            "insights": f"InstrumentationKey={KEY};IngestionEndpoint={collector.url}/\r\n",
            "otlp.key": "otlp-canary",
        }
        telemetry = collector.table('log_format = "JSON"\ncredential = { file = "otlp.key" }') + INSIGHTS
        notify = f'[notifications.chat]\nkind = "webhook"\nurl = "{channel.url}/webhook-canary"\n'
        with Agent(model.table() + orders_server.connector() + telemetry + HOOK + notify, files) as agent:
            model.play(bash(WORK), "It was answer-canary.", Fail(400, "Invalid content: result-canary"))
            agent.incident = fire(agent.up(), "Orders fail")
            agent.approve()
            reached(agent, agent.incident, "done")
            assert "hook-canary" in model.results[0]
            agent.answered("question-canary")
            until(lambda: len(channel.received) == 3)
            agent.metrics = agent.api.get("/metrics").text
            agent.down()
            yield agent, collector


def one(found):
    (only,) = found
    return only


def test_an_incident_is_one_trace_across_all_five_compartments(watched, orders_server):
    agent, collector = watched
    root = one(span for span in collector.spans if span.name == "POST /api/v1/alerts/generic")
    spans = {span.id: span for span in collector.spans if span.trace == root.trace}
    assert root.about["bulkhead.incident"] == agent.incident
    assert {span.service for span in spans.values()} == {"gateway", "runtime", "proxy", "identity", "sandbox"}
    assert [span for span in spans.values() if span.parent not in spans] == [root]
    span = write = one(span for span in spans.values() if span.about.get("url.full") == f"{orders_server.url}/orders")
    assert write.about.items() >= {"http.request.method": "POST", "server.port": orders_server.port}.items()
    assert write.about["http.response.status_code"] < 300
    assert write.seconds > 0
    above = [(span := spans[span.parent]).name for _ in range(5)]
    assert above == ["process", "call", "execute_tool bash", "invoke_agent test", root.name]
    chats = [span for span in spans.values() if span.name == "chat scripted"]
    assert [(each.about["gen_ai.usage.input_tokens"], each.about["gen_ai.usage.output_tokens"]) for each in chats] == [
        (100, 10)
    ] * 2
    assert {span.parent for span in spans.values() if span.about.get("bulkhead.upstream") == "@model"} == {
        each.id for each in chats
    }


def test_hooks_incidents_approvals_and_the_audit_head_are_events(watched):
    agent, collector = watched
    approvals, id = collector.events("bulkhead.approval"), trace.of(agent.incident)[:32]
    assert [(each["state"], each.get("by")) for each in approvals][:2] == [("pending", None), ("approved", "owner")]
    assert one(collector.events("bulkhead.hook"))["outcome"] == "blocked"
    assert [each["what"] for each in collector.events("bulkhead.incident")] == ["opened", "investigating"]
    assert {
        each["trace"] for name in ("approval", "hook", "incident") for each in collector.events(f"bulkhead.{name}")
    } == {id}
    head = collector.events("bulkhead.audit.head")[-1]["head"]
    assert agent.json("audit", "verify", "--head", head)["ok"]


def test_a_failed_turn_has_its_own_trace_with_the_exception(watched):
    _, collector = watched
    root = one(span for span in collector.spans if span.name == "POST /api/v1/threads")
    failed = {span.name: span.exception for span in collector.spans if span.trace == root.trace and span.exception}
    assert failed["invoke_agent test"]["exception.message"] == "The model scripted answered 400"
    assert failed["chat scripted"]["exception.message"].startswith("status_code: 400")
    assert "model/requests.py" in failed["chat scripted"]["exception.stacktrace"]


def test_no_credential_and_no_result_is_in_telemetry_or_the_log(watched):
    agent, collector = watched
    assert "canary" in CANARY
    assert "canary" in MODEL_KEY
    assert any(span.about.get("url.full", "").endswith("/orders?REDACTED") for span in collector.spans)
    assert any(span.about.get("bulkhead.upstream") == "@notifications.chat" for span in collector.spans)
    assert not [each.path for each in collector.received if b"canary" in each.body]
    assert "canary" not in agent.logs + agent.metrics
    assert {each.headers["Authorization"] for each in collector.received if each.path != "/v2.1/track"} == {
        "Bearer otlp-canary"
    }


def test_application_insights_gets_correlated_requests_dependencies_exceptions_and_custom_events(watched):
    agent, collector = watched
    assert {each["iKey"] for each in collector.envelopes} == {KEY}
    by_trace = {}
    for each in collector.envelopes:
        by_trace.setdefault(each["tags"]["ai.operation.id"], {}).setdefault(each["data"]["baseType"], []).append(each)
    incident = by_trace[trace.of(agent.incident)[:32]]
    ids = {
        each["data"]["baseData"]["id"] for kind in ("RequestData", "RemoteDependencyData") for each in incident[kind]
    }
    assert one(incident["RequestData"])["data"]["baseData"]["name"] == "POST /api/v1/alerts/generic"
    assert all(
        each["tags"]["ai.operation.parentId"] in ids
        for kind in ("RemoteDependencyData", "EventData")
        for each in incident[kind]
    )
    assert ("HTTP", "GET /orders", "200") in [
        tuple(map(each["data"]["baseData"].get, ("type", "name", "resultCode")))
        for each in incident["RemoteDependencyData"]
    ]
    assert "bulkhead.approval" in [each["data"]["baseData"]["name"] for each in incident["EventData"]]
    assert "RequestData" in one(kinds for kinds in by_trace.values() if "ExceptionData" in kinds)


def test_metrics_pass_promtool_and_count_what_happened(watched):
    agent, _ = watched
    promtool = Path(need("prometheus")).resolve().with_name("promtool")
    subprocess.run([promtool, "check", "metrics"], input=agent.metrics, text=True, check=True)
    assert {
        'bulkhead_requests_total{connector="orders",decision="ask",effect="write"} 1.0',
        'bulkhead_alerts_total{outcome="opened",sender="generic"} 1.0',
        'bulkhead_turn_seconds_count{status="failed",trigger="person"} 1.0',
        "bulkhead_sandbox_up 1.0",
    } <= {*agent.metrics.splitlines()}


def test_the_log_is_json_with_trace_ids(watched):
    agent, _ = watched
    lines = [json.loads(line) for line in (agent.root / "up.log").read_text().splitlines()]
    approved = one(line for line in lines if line.get("state") == "approved")
    assert (approved["compartment"], approved["trace_id"]) == ("proxy", trace.of(agent.incident)[:32])


def test_tokens_are_added_up_by_trigger_person_and_thread(make, model):
    agent = make(model.table()).up()
    model.play("One.", "Two.", "Three.")
    first, second = agent.answered()["id"], agent.answered()["id"]
    with agent.client(agent.run("users", "add", "ada", "--role", "user").stdout.strip()) as ada:
        ada.post(f"/threads/{first}/messages", json={"text": "and?"}).raise_for_status()
    agent.ended(first)

    def used(by):
        return [(each["name"], each["tokens"], each["turns"]) for each in agent.json("usage", "--by", by)]

    assert used("person") == [("owner", 220, 2), ("ada", 110, 1)]
    assert used("thread") == [(first, 220, 2), (second, 110, 1)]
    assert 'bulkhead_tokens_total{person="ada",trigger="person"} 110.0' in agent.api.get("/metrics").text
    assert "330" in agent.run("usage").stdout.split()
    assert agent.get("/usage", days=1e-9) == []


def test_a_collector_that_hangs_holds_up_no_call_and_gets_the_rest_later(make):
    with Collector() as collector:
        collector.awake.clear()
        agent = make(collector.table()).up()
        agent.call("true")
        until(lambda: collector.spans)
        assert [agent.call("true").exit_code for _ in range(20)] == [0] * 20
        collector.awake.set()
        until(lambda: len({span.id for span in collector.spans if span.name == "process"}) == 21)


def test_a_dead_collector_is_logged_and_the_queues_are_bounded(make, monkeypatch):
    agent = make('[telemetry]\notlp_endpoint = "http://127.0.0.1:1"').up()
    assert agent.call("true").exit_code == 0
    until(lambda: "unreachable" in agent.logs)
    queue = ExportQueue(None, "", "", None, of_events=False)
    queue.add([{"n": n} for n in range(MAX_QUEUED + 5)])
    assert (len(queue.waiting), queue.waiting[0]) == (MAX_QUEUED, {"n": 5})
    monkeypatch.setattr(trace.Settings, "exported", True)
    for _ in range(trace.MAX_WAITING + 5):
        trace.event("x", {})
    assert len(trace.drain()) == trace.MAX_WAITING


def test_a_collector_that_is_too_slow_is_said_to_be(monkeypatch):
    monkeypatch.setattr(collectors, "_SECONDS", 0)
    route = collectors.Collectors({OTLP: Mock()}, Mock(ask=lambda _: asyncio.sleep(1)), None)
    with pytest.raises(BulkheadError, match="did not answer in 0 s"):
        asyncio.run(route.export(ExportTelemetry(OTLP, "/v1/traces", b"")))


def test_an_exceptions_message_ends_where_it_begins_to_quote():
    secret = "can" + "ary"
    with pytest.raises(ValueError, match="invalid literal") as raised:
        int(secret)
    said = tracebacks.describe(raised.value)
    assert said["exception.message"] == "invalid literal for int() with base 10: …"
    assert "canary" not in said["exception.stacktrace"]


def test_ingestion_can_be_authenticated_by_entra(make):
    with Collector() as collector, Issuer() as issuer:
        credential = f'credential = {{ kind = "client-secret", tenant = "t", client_id = "c", file = "secret", authority = "{issuer.url}", ca_file = "ca.pem" }}'
        files = {
            "insights": f"instrumentationkey={KEY};ingestionendpoint={collector.url}",
            "secret": SECRET,
            "ca.pem": issuer.ca.pem,
        }
        make(INSIGHTS + credential, files).up().run("exec", "--", "true")
        until(lambda: collector.envelopes)
        assert collector.received[0].headers["Authorization"] == "Bearer minted-1-token"
        assert b"monitor.azure.com%2F%2F.default" in issuer.issued[0].body


def test_a_missing_extra_gives_the_install_command_and_a_bare_key_is_explained(tmp_path, monkeypatch):
    (tmp_path / "agent.toml").write_text(INSIGHTS)
    (tmp_path / "insights").write_text(KEY)
    with pytest.raises(BulkheadError, match="must be a connection string"):
        sources.Sources(load(tmp_path), tmp_path)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(BulkheadError, match=r"pip install 'bulkhead-sre\[azure\]'"):
        sources.Sources(load(tmp_path), tmp_path)
