"""The cell's life: temporary cells, `up`, crashes, and the master key."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from bulkhead import __version__
from tests.rig.model import bash
from tests.rig.programs import descendants, processes, running, until
from tests.rig.stores import connect, key_file, on_disk


def supervisors(agent):
    return [pid for pid, _, line in processes() if f"bulkhead.cell.supervisor {agent.directory}" in line]


def alive(pids):
    return {pid for pid, _, _ in processes()} & set(pids)


def test_a_temporary_cell_is_shared_and_ends_with_its_last_client(make, ordinary):
    agent = make("", ordinary=ordinary, cold=True)
    assert "No cell is running" in agent.fails("status")
    clients = [agent.start("exec", "--", "cat", stdin=-1) for _ in range(3)]
    until(lambda: len(running("cat")) >= 3 and len(supervisors(agent)) == 1)
    family = descendants(supervisors(agent)[0])
    assert agent.json("status")["url"] is None
    for number, client in enumerate(clients):
        assert client.communicate(f"client {number}")[0] == f"client {number}"
    until(lambda: not alive(family), 2)


def test_a_cell_that_is_started_for_a_question_loads_the_models_client_before_it_is_asked(make, model):
    agent = make(model.table(), cold=True)
    model.play()
    code = """
import pathlib, sys
from bulkhead.cli.shared.session import Session
with Session(pathlib.Path(sys.argv[1]), expect_question=True):
    print(flush=True)
    sys.stdin.read()
"""
    command = [sys.executable, "-c", code, agent.directory]
    with subprocess.Popen(command, env=agent.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        assert client.stdout.readline() == b"\n"
        libraries = Path(f"/proc/{agent.pids()['runtime']}/maps")
        until(lambda: "/jiter/" in libraries.read_text(), 100)  # Only the providers' SDKs use this parser.
    assert not model.received


def test_up_takes_over_from_a_temporary_cell_and_its_client_is_told(make, model):
    agent = make(model.table())
    agent.launcher = None  # The supervisor is found by its command line.
    model.play(bash("sleep 71020"))
    client = agent.start("ask", "--json", "wait")
    until(lambda: running("sleep 71020"))
    agent.up()
    result = json.loads(client.communicate()[0])
    assert result["status"] == "failed"
    assert "No call was run again" in result["error"]
    assert supervisors(agent) == [agent.supervisor.pid]
    assert "up already" in agent.fails("up")


def test_the_cell_dies_with_its_supervisor(make, ordinary):
    agent = make("", ordinary=ordinary, cold=True).up()
    agent.later("sleep 71021")
    until(lambda: running("sleep 71021"))
    # `up` says that there is no cap exactly when the sandbox has no cgroup of its own.
    until(lambda: "is up in" in agent.logs)
    capped = f"-{agent.pids()['supervisor']}\n" in Path(f"/proc/{agent.pids()['sandbox']}/cgroup").read_text()
    assert ("memory is not capped" in agent.logs) != capped
    family = descendants(supervisor := agent.pids()["supervisor"])
    os.kill(supervisor, signal.SIGKILL)
    until(lambda: not alive(family), 5)
    assert agent.run("exec", "--", "echo", "again").stdout == "again\n"


def test_a_dead_guest_is_restarted_alone_and_its_call_is_reported_not_rerun(make, orders):
    agent = make(orders.connector(), orders.files).up()
    before = agent.pids()
    call = agent.later("curl -sS $ORDERS_URL/once; sleep 71022")
    until(lambda: running("sleep 71022"))
    agent.kill("sandbox")
    assert (call.result().exit_code, len(orders.received)) == (125, 1)
    assert "not run again" in call.result().problem
    assert not running("sleep 71022")
    assert [name for name, pid in agent.pids().items() if pid != before[name]] == ["sandbox"]
    assert agent.call("curl -fsS $ORDERS_URL").exit_code == 0


def test_any_other_death_restarts_the_cell_and_loses_no_thread(make, model):
    agent = make(model.table()).up()
    for compartment in ("gateway", "runtime", "proxy", "identity"):
        before = agent.pids()
        model.play(bash(f"echo {compartment}"), bash("sleep 71023"))
        client = agent.start("ask", "--json", "wait")
        until(lambda: running("sleep 71023"))
        agent.kill(compartment)
        result = json.loads(client.communicate()[0])
        assert result["status"] == "failed"
        assert [name for name, pid in agent.pids().items() if pid == before[name]] == ["supervisor"]
        model.play("Going on.")
        assert agent.json("ask", "--thread", result["thread"], "go on")["status"] == "done"
        assert model.results[0] == compartment


def test_a_late_yes_with_no_cell_running_wakes_the_thread_and_sees_it_through(make, model, orders):
    agent = make(model.table() + orders.connector(), orders.files)
    command = orders.abandoned(
        "curl -sS -d 7 $ORDERS_URL/refunds", lambda: orders.received and agent.json("approvals", "list")
    )
    model.play(bash(command), "It waits.")
    agent.run("ask", "refund it")
    (approval,) = agent.json("approvals", "list")
    model.play(bash("curl -sS -d 7 $ORDERS_URL/refunds"), "Refunded.")
    assert "Refunded." in agent.run("approvals", "approve", approval["id"]).stdout
    assert len(orders.writes) == 1


def test_a_mistake_at_reload_leaves_the_cell_as_it_was(make):
    agent = make("").up()
    before = agent.pids()
    agent.configure('mode = "yolo"')
    assert "agent.toml: mode: " in agent.fails("reload")
    assert agent.pids() == before
    agent.configure('mode = "read-only"')
    agent.run("reload")
    assert agent.get("/status")["mode"] == "read-only"


def test_a_reload_that_cannot_start_falls_back_to_the_earlier_settings(make):
    agent = make("").up()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        agent.write("agent.toml", f'listen = "127.0.0.1:{taken.getsockname()[1]}"')
        assert "earlier settings" in agent.fails("reload")
    assert agent.healthy()
    agent.write("agent.toml", f'listen = "localhost:{agent.port}"')
    agent.run("reload")
    assert agent.healthy()


def test_a_port_in_use_is_explained(make):
    agent = make("")
    with socket.create_server(("127.0.0.1", agent.port)):
        assert "Choose another `listen`" in agent.fails("up")
        agent.run("exec", "--", "true")


def test_the_stores_are_encrypted_and_a_copy_of_the_directory_is_unreadable(make):
    agent, thief = make(""), make()
    agent.run("ask", "plaintext-marker")
    assert b"plaintext-marker" not in on_disk(agent)
    assert b"SQLite format" not in on_disk(agent)
    assert (agent.directory / "state").stat().st_mode & 0o077 == key_file(agent).stat().st_mode & 0o077 == 0
    shutil.copytree(agent.directory, thief.directory, ignore=shutil.ignore_patterns("run"))
    assert "master key" in thief.fails("threads", "list")


@pytest.mark.parametrize(("replacement", "said"), [(None, "is missing"), ("0" * 64, "not the one of this agent")])
def test_a_lost_master_key_gives_one_message_and_loses_no_thread(make, replacement, said):
    agent = make("")
    agent.run("ask", "keep me")
    file, stored = key_file(agent), on_disk(agent)
    key = file.read_text()
    file.write_text(replacement) if replacement else file.unlink()
    (message,) = agent.fails("threads", "list").splitlines()
    assert said in message
    assert str(file) in message
    assert on_disk(agent) == stored
    file.write_bytes(f"\ufeff{key.strip()}\r\n".encode())
    assert [thread["title"] for thread in agent.json("threads", "list")] == ["keep me"]


def test_the_master_key_can_come_from_the_environment(make):
    agent = make('key = { env = "MASTER" }', env={"MASTER": "short"})
    assert "32 random characters" in agent.fails("threads", "list")
    agent.env["MASTER"] = "a" * 32
    agent.run("ask", "hello")
    assert not (agent.root / ".config").exists()


def test_a_store_from_a_newer_release_is_refused_untouched(make):
    agent = make("")
    agent.run("ask", "hello")
    connect(agent, "runtime").execute("PRAGMA user_version = 99")
    assert "from a newer Bulkhead" in agent.fails("threads", "list")
    assert connect(agent, "runtime").execute("PRAGMA user_version").fetchone() == (99,)


def test_a_directory_may_be_deep_and_oddly_named_and_come_from_the_environment(make):
    agent = make()
    agent.directory = agent.root / ("long " * 30) / "caf\u00e9 $x 'q'"
    agent.run("init")
    command = [word for word in agent.argv("exec", "--", "echo", "ok") if word not in ("-C", str(agent.directory))]
    env = agent.env | {"BULKHEAD_AGENT": str(agent.directory)}
    assert subprocess.run(command, env=env, input=b"", capture_output=True).stdout == b"ok\n"


def test_exec_passes_bytes_both_ways_and_the_exit_status(cell):
    data = os.urandom(5_000_000)
    done = cell.run("exec", "--", "sh", "-c", "cat; echo warned >&2; exit 9", input=data, check=False)
    assert (done.returncode, done.stdout == data, done.stderr) == (9, True, b"warned\n")
    timed = cell.run("exec", "--timeout", "0.3", "--", "sleep", "9", check=False)
    assert timed.returncode == 124
    assert "time limit of 0.3 s" in timed.stderr


def test_exec_ends_on_ctrl_c_even_with_unread_input_and_when_its_reader_leaves(cell):
    with open("/dev/zero", "rb") as endless:  # noqa: PTH123
        client = cell.start("exec", "--", "sleep", "71024", stdin=endless)
    until(lambda: running("sleep 71024"))
    client.send_signal(signal.SIGINT)
    assert client.wait(10) == 130
    talker = cell.start("exec", "--", "yes", "71025")
    talker.stdout.readline()
    talker.stdout.close()
    assert (talker.wait(10), talker.stderr.read()) == (141, "")
    until(lambda: not running("sleep 71024") and not running("yes 71025"))


def test_doctor_warns_while_the_cell_runs_another_version_than_the_command(cell):
    newer = "import bulkhead; bulkhead.__version__ = '99.0'; from bulkhead.cli import main; main()"
    said = cell.run_code(newer, "-C", cell.directory, "doctor").stdout
    assert f"It still runs Bulkhead {__version__}, and this is 99.0" in " ".join(said.split())
    assert "still runs" not in cell.run("doctor", check=False).stdout
