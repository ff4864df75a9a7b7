"""Faults end in a clear message and a working agent. `benchmarks/faults.py` runs the first two at full size."""

import os
import socket
import subprocess
import time
from pathlib import Path

import pytest

from tests.rig.alerts import prometheus
from tests.rig.endurance import endurance
from tests.rig.kills import kills
from tests.rig.model import bash
from tests.rig.programs import need, until


@pytest.mark.databases
def test_kills_at_random_lose_nothing_and_send_nothing_twice():
    happened = kills(4, seed=1)
    for what in ("alerts", "questions", "decisions", "writes to http", "writes to postgres", "writes to redis"):
        assert happened[what], happened
    assert happened["whole changes"], happened


@pytest.mark.extended
def test_threads_at_once_and_calls_in_a_row_leave_no_descriptor_behind():
    _, (_, before), (_, after) = endurance(8, 120)
    assert after <= before + 8  # Idle connections come and go.


@pytest.fixture
def small_disk(make):
    """An agent whose state/ is a tmpfs of 8 MiB."""
    if os.getuid() or Path("/proc/self/uid_map").read_text().split()[2] == "1":
        pytest.skip("only root can mount a small disk")
    agent = make()
    (state := agent.directory / "state").mkdir(parents=True)
    subprocess.run([need("mount"), "-t", "tmpfs", "-o", "size=8m", "tmpfs", state], check=True)
    yield agent
    agent.down()
    subprocess.run([need("umount"), "--lazy", state], check=True)


def test_a_full_disk_refuses_alerts_and_writes_in_words_and_all_works_when_there_is_room(small_disk, model, orders):
    agent = small_disk
    agent.configure(model.table() + orders.connector())
    for name, text in orders.files.items():
        agent.write(name, text)
    model.play(bash("curl -sS -X POST $ORDERS_URL/restart"), "Restarted.")
    thread, approval = agent.up().ask(), agent.pending()
    with pytest.raises(OSError, match="No space"):
        agent.write("state/filler", bytes(9 << 20))
    for path, body in [
        ("/alerts/alertmanager", prometheus()),
        ("/threads", {"text": "why?"}),
        (f"/approvals/{approval['id']}/approve", {"digest": approval["digest"]}),
    ]:
        refusal = agent.api.post(path, json=body)
        assert (refusal.status_code, "disk is full" in refusal.text) == (503, True), refusal.text
    assert not orders.writes
    (agent.directory / "state/filler").unlink()
    agent.approve(approval)
    assert agent.ended(thread)["status"] == "done"
    assert agent.api.post("/alerts/alertmanager", json=prometheus()).is_success
    assert (len(orders.writes), agent.get("/audit/verify")["ok"]) == (1, True)


def test_a_slow_model_ends_the_turn_in_words_and_the_thread_goes_on(make, model):
    agent = make(model.table(more="timeout_seconds = 0.3")).up()
    model.play(*[lambda _: time.sleep(1) or "Too late."] * 3)
    assert "did not answer within model.timeout_seconds" in (ended := agent.answered())["error"]
    model.play("In time.")
    assert agent.answered(thread=ended["id"])["answer"] == "In time."


def test_clients_that_stall_hold_up_nobody(cell, model):
    head = f"HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {cell.token}\r\nContent-Type: application/json\r\n"
    command = '{"command": "head -c 20000000 /dev/zero | tr \'\\\\0\' x"}'
    stalls = [
        "",
        "GET /api/v1/threads HTT",
        f'POST /api/v1/threads {head}Content-Length: 99\r\n\r\n{{"text":',
        f"POST /api/v1/calls {head}Content-Length: {len(command)}\r\n\r\n{command}",  # It never reads the answer.
    ]
    clients = [socket.create_connection(("127.0.0.1", cell.port)) for _ in range(60)]
    for client, sent in zip(clients, [*stalls, *stalls[:3] * 20], strict=False):
        client.sendall(sent.encode())
    until(lambda: clients[3].recv(12, socket.MSG_PEEK) == b"HTTP/1.1 200")
    model.play(bash("echo fine"), lambda result: result)
    assert "fine" in cell.answered()["answer"]
    for client in clients:
        client.close()
