"""What a client with no token can take of a running gateway."""

from contextlib import ExitStack

import httpx2
import pytest

from bulkhead.cell.gateway.connections import MAX_STRANGERS
from bulkhead.cell.gateway.signed_bodies import MAX_HELD
from tests.rig.agent import Agent
from tests.rig.network import PLAIN
from tests.rig.programs import until
from tests.rig.stalling import MIB, connect, has_news, head, signed_delivery, stalled_delivery, until_closed
from tests.rig.stores import connect as open_store

pytestmark = pytest.mark.extended
SECRET = "made-up-signing-secret"
CONFIG = '[[plans]]\ntitle = "never this"\n[alerts.pagerduty]\nsignature = { file = "secret" }\n'


@pytest.fixture(scope="module")
def agent():
    with Agent(CONFIG, {"secret": SECRET}) as started:
        yield started.up()


@pytest.fixture
def keep():
    with ExitStack() as clients:
        yield clients.enter_context


def deliver(agent, id, size):
    return httpx2.post(f"{agent.url}/api/v1/alerts/pagerduty", **signed_delivery(SECRET, id, size), timeout=60, **PLAIN)


def test_stalled_deliveries_are_dropped_and_a_real_one_of_the_largest_size_gets_through(agent, keep):
    stalled = [keep(stalled_delivery(agent.port)) for _ in range(MAX_HELD // (8 * MIB) + 2)]
    assert deliver(agent, "large", 8 * MIB).json()["alerts"][0]["outcome"] == "opened"
    assert [each.recv(1000).split()[1] for each in stalled[:3]] == [b"503"] * 3
    refused = deliver(agent, "too large", 8 * MIB + 1)
    assert (refused.status_code, "8 MiB" in refused.text) == (413, True)


def test_silent_connections_push_out_one_another_and_nobody_else(agent, keep):
    running = agent.later("sleep 2; echo still here")
    until(lambda: agent.get("/audit", event="call"))
    neighbour = keep(connect(agent.port, source="127.0.0.2"))
    silent = [keep(connect(agent.port)) for _ in range(MAX_STRANGERS + 50)]
    with agent.client(agent.token) as fresh:
        assert fresh.post("/pause").json()["paused"]
    assert all(map(has_news, silent[:50]))
    neighbour.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert neighbour.recv(100).startswith(b"HTTP/1.1 200")
    assert deliver(agent, "crowded", 1000).status_code == 200
    agent.run("resume")
    assert running.result().stdout == "still here\n"
    assert 1 <= agent.logs.count("may be unauthenticated") <= 2


def test_a_stranger_who_stalls_anywhere_is_closed(agent, keep):
    form = head("/sign-in", 100, "Origin: http://localhost") + b"token="
    unread = head("/api/v1/threads", 100) + b"{"
    second = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\nGET /hea"
    clients = [keep(connect(agent.port, data)) for data in (b"", b"GET / HTTP/1.1\r\nHo", form, unread, second)]
    clients.append(keep(stalled_delivery(agent.port, 1000)))
    assert [until_closed(each)[9:12] for each in clients] == [b"", b"", b"408", b"401", b"200", b"408"]
    assert "Traceback" not in agent.logs


def test_failed_sign_ins_are_recorded_in_few_entries_and_a_good_token_still_works(agent):
    guess = (
        b"GET /api/v1/whoami HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer guess\r\nConnection: close\r\n\r\n"
    )
    clients = [connect(agent.port, guess) for _ in range(60)]
    assert agent.get("/whoami")["name"] == "owner"
    assert {until_closed(each)[9:12] for each in clients} == {b"401"}
    entries = [each for each in agent.get("/audit", event="access") if each["action"] == "failed_sign_in"]
    assert [each["about"].partition(",")[0] for each in entries] == ["token"]
    assert "From 127.0.0.1: a sign-in failed." in agent.logs
    assert agent.client("guess").post("/alerts/alertmanager", json={}).status_code == 401
    assert "From 127.0.0.1: an alert was refused for its token or signature." in agent.logs


def test_with_a_ledger_that_cannot_be_written_nobody_is_added_and_a_token_is_still_revoked(agent):
    leaver = agent.post("/users", name="leaver", role="user")
    ledger = open_store(agent, "proxy")
    ledger.execute("CREATE TRIGGER broken BEFORE INSERT ON audit BEGIN SELECT RAISE(FAIL, 'the disk is full'); END")
    try:
        assert "Nothing was changed" in agent.fails("users", "add", "joiner")
        assert "was revoked" in agent.fails("users", "revoke", "leaver")
        assert agent.client(leaver["token"]).get("/whoami").status_code == 401
    finally:
        ledger.execute("DROP TRIGGER broken")
        ledger.close()
    agent.run("users", "add", "joiner")
    entries = [each for each in agent.get("/audit", event="access") if each["about"] in ("leaver", "joiner")]
    assert [(each["action"], each["by"], each["about"], each.get("role")) for each in entries] == [
        ("add", "owner", "leaver", "user"),
        ("revoke", "owner", "leaver", None),
        ("add", "owner", "joiner", "reader"),
    ]
