"""What a call can and cannot do, with the cell started by root and by an ordinary user."""

import os
import signal
import socket
import time
from pathlib import Path

import httpx2
import pytest

from tests.rig.agent import Agent
from tests.rig.model import KEY, Model, bash
from tests.rig.orders import CANARY
from tests.rig.programs import descendants, running, until
from tests.rig.stores import key_file

LIMITS = "[sandbox]\nprocesses = 40\noutput_mib = 2\nscratch_mib = 8\n"


@pytest.fixture(scope="module")
def box(ordinary, orders_server):
    with (
        Model() as model,
        Agent(LIMITS + model.table() + orders_server.connector(), orders_server.files, ordinary=ordinary) as agent,
    ):
        agent.model = model
        yield agent.up()


@pytest.fixture
def neighbour(box):
    """Another call, which runs through the test and must not notice it."""
    call = box.later("trap 'true | true && echo x > /scratch/x && echo unharmed; exit' USR1; sleep 71001 & wait")
    (pid,) = until(lambda: running("sleep 71001"))
    yield
    os.kill(int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1]), signal.SIGUSR1)
    assert call.result().stdout == "unharmed\n"


def test_a_call_has_its_streams_and_its_exit_status(box):
    result = box.call("cat; echo oops >&2; exit 7", stdin="hello\n")
    assert (result.exit_code, result.stdout, result.stderr) == (7, "hello\n", "oops\n")
    assert box.call(["no-such-program"]).exit_code == 127
    assert box.call("kill -9 $$").exit_code == 137


def test_ordinary_tools_work(box):
    script = "printf 'b 2\\na 1\\n' | sort | awk '{print $2}' | paste -sd+; whoami; echo <(true) >/dev/null"
    assert box.call(script).stdout == "1+2\nagent\n"
    code = "import asyncio, multiprocessing as m; asyncio.run(asyncio.to_thread(print, m.Pool(2).map(abs, [-1])))"
    assert box.python(code).stdout == "[1]\n"


def test_a_call_sees_no_credential_and_none_of_the_agents_files(box):
    seen = box.call("env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /etc/bulkhead/*").stdout
    assert "ORDERS_URL=" in seen
    for secret in (CANARY, KEY, box.token, "MODEL_KEY", "PRIVATE KEY"):
        assert secret not in seen
    for path in (box.directory, key_file(box), "/etc/shadow", "/run/bulkhead", "/threads", "/sys/kernel"):
        assert "No such file" in box.call(["ls", str(path)]).stderr


def test_a_call_inherits_no_descriptor(box):
    assert box.call("ls /proc/self/fd").stdout.split() == ["0", "1", "2", "3"]


def test_a_call_has_no_network_but_the_proxy(box, orders):
    direct = box.call(["curl", "-sSk", "--noproxy", "*", orders.url, box.url])
    assert direct.exit_code == 7
    assert not orders.received
    assert box.python("import socket; print([name for _, name in socket.if_nameindex()])").stdout == "['lo']\n"


def test_a_call_has_no_privileges_and_cannot_get_any(box):
    status = dict(line.split(":\t") for line in box.call("cat /proc/self/status").stdout.splitlines() if ":\t" in line)
    assert (int(status["CapEff"], 16), int(status["CapPrm"], 16), status["NoNewPrivs"], status["Seccomp"]) == (
        0,
        0,
        "1",
        "2",
    )
    assert "unshare failed" in box.call("unshare --user true").stderr
    ptrace = "import ctypes; c = ctypes.CDLL(None, use_errno=True); print(c.ptrace(0, 0, 0, 0), ctypes.get_errno())"
    assert box.python(ptrace).stdout == "-1 1\n"
    assert "not supported" in box.python("import socket; socket.socket(socket.AF_PACKET, socket.SOCK_RAW)").stderr


def test_a_call_is_never_root_on_the_host(box, neighbour):
    (pid,) = running("sleep 71001")
    assert Path(f"/proc/{pid}").stat().st_uid != 0


@pytest.mark.parametrize("path", ["/x", "/usr/x", "/etc/bulkhead/ca.pem", "/skills/x", "/dev/x", "/run/programs/x"])
def test_the_root_is_read_only(box, path):
    assert "Read-only file system" in box.call(f"echo x > {path}").stderr


def test_concurrent_calls_cannot_see_each_other(box):
    code = (
        "import socket, subprocess; a = socket.create_server(('127.0.0.1', 7000));"
        "b = socket.socket(socket.AF_UNIX); b.bind('\\0shared'); b.listen();"
        "subprocess.run('ipcmk -M 1; touch /tmp/mine /scratch/mine /dev/shm/mine; exec sleep 71002', shell=True)"
    )
    first = box.later(["python3", "-c", code])
    (pid,) = until(lambda: running("sleep 71002"))
    seen = box.call(
        "cat /proc/[0-9]*/comm /proc/net/unix; ls /tmp /scratch /dev/shm; tail -n +2 /proc/sysvipc/shm | wc -l"
    )
    assert not {"sleep", "mine", "@shared"} & set(seen.stdout.split())
    assert seen.stdout.endswith("\n0\n")
    assert "Connection refused" in box.call("echo > /dev/tcp/127.0.0.1/7000").stderr
    os.kill(pid, signal.SIGKILL)
    assert first.result().exit_code == 0


@pytest.mark.parametrize(("ending", "status"), [("exit 3", 3), ("sleep 60", 124)])
def test_nothing_outlives_a_call(box, ending, status):
    escape = "setsid nohup sh -c 'trap \"\" TERM HUP; sleep 71003 & sleep 71003' >/dev/null 2>&1 &"
    call = box.later(f"{escape} sleep 0.7; {ending}", timeout=2)
    until(lambda: running("sleep 71003"))
    assert call.result().exit_code == status
    until(lambda: not running("sleep 71003"), 3)


def test_a_call_ends_when_its_client_is_killed(box):
    client = box.start("exec", "--", "sleep", "71004")
    until(lambda: running("sleep 71004"))
    os.kill(descendants(client.pid)[-1], signal.SIGKILL)
    until(lambda: not running("sleep 71004"), 5)


def test_forks_past_the_limit_fail_that_call_and_no_other(box, neighbour):
    burst = """
import os, subprocess, sys
children = []
try:
    for _ in range(200):
        children.append(subprocess.Popen(["sleep", "71005"]))
except BlockingIOError:
    print(len(children), flush=True)
    os.wait()
    sys.exit(1)
"""
    call = box.later(["python3", "-c", burst])
    until(lambda: len(running("sleep 71005")) >= 38)
    assert box.call("for i in $(seq 30); do sleep 0.2 & done; wait; echo fine").output == "fine\n"
    os.kill(running("sleep 71005")[0], signal.SIGKILL)
    assert (call.result().exit_code, call.result().stdout) == (1, "38\n")


def test_output_past_the_cap_fails_that_call_and_no_other(box, neighbour):
    result = box.call("yes 71006")
    assert (result.exit_code, len(result.stdout)) == (125, 2 * 2**20)
    assert "2 MiB" in result.problem
    until(lambda: not running("yes 71006"), 3)
    assert box.call("head -c 2097152 /dev/zero").exit_code == 0


@pytest.mark.parametrize("directory", ["/scratch", "/tmp", "/dev/shm"])
def test_a_full_tmpfs_fails_that_call_and_no_other(box, neighbour, directory):
    assert "No space left" in box.call(f"head -c 20M /dev/zero > {directory}/big").stderr


def test_a_threads_scratch_carries_over_and_is_its_own_even_when_full(box):
    box.model.play(bash("echo kept > note; head -c 20M /dev/zero > big"), bash("cat note"), "full")
    box.answered()
    assert "No space left" in box.model.results[0]
    assert box.model.results[1] == "kept"
    box.model.play(bash("ls -A; head -c 4M /dev/zero > big && echo room"), "roomy")
    box.answered()
    assert box.model.results == ["room"]


def test_the_compartments_hold_only_what_is_theirs(box):
    pids = box.pids()
    host = {kind: Path(f"/proc/self/ns/{kind}").readlink() for kind in ("net", "pid", "mnt")}
    arrows = {
        "gateway": {"gateway-runtime", "gateway-proxy", "gateway-identity"},
        "runtime": {"gateway-runtime", "runtime-proxy", "state"},
        "proxy": {"gateway-proxy", "runtime-proxy", "proxy-identity", "sandbox-proxy", "state"},
        "identity": {"gateway-identity", "proxy-identity", "state"},
        "sandbox": {"sandbox-proxy"},
    }
    for name, expected in arrows.items():
        process = Path(f"/proc/{pids[name]}")
        shared = {kind for kind in host if (process / "ns" / kind).readlink() == host[kind]}
        assert shared == ({"net"} if name in ("proxy", "identity") else set()), name
        assert {path.name for path in (process / "root/run/bulkhead").iterdir()} == expected
        for hidden in (box.directory, key_file(box)):
            assert not (process / "root" / hidden.relative_to("/")).exists()
    for pid in descendants(pids["supervisor"])[1:]:
        started_with = Path(f"/proc/{pid}/environ").read_text() + Path(f"/proc/{pid}/cmdline").read_text()
        assert KEY not in started_with
        assert CANARY not in started_with


def test_memory_past_the_cap_kills_that_call_and_no_other(make):
    agent = make("[sandbox]\nmemory_mib = 200").up()
    if "memory is not capped" in agent.run("doctor").stdout:
        pytest.skip("this host gives the tests no memory cgroup")
    other = agent.later("sleep 2; echo unharmed")
    assert agent.python("b'x' * 600 * 2**20").exit_code == 137
    assert other.result().stdout == "unharmed\n"


@pytest.mark.parametrize(
    "path", ["..", ".", "secrets", "secrets/orders.token", "state", "/", "/run", "~/.config", "link"]
)
def test_a_mount_that_would_expose_a_secret_is_refused(make, orders, path):
    agent = make(f'[sandbox]\npaths = ["{path}"]\n' + orders.connector(), orders.files)
    (agent.directory / "link").symlink_to("secrets")
    assert "must not" in agent.fails("exec", "--", "true")


def test_a_folder_with_a_socket_in_it_is_refused(make):
    agent = make('[sandbox]\npaths = ["tools"]', {"tools/deep/file": ""})
    with socket.create_server(str(agent.directory / "tools/deep/daemon"), family=socket.AF_UNIX):
        assert "must not see the socket" in agent.fails("exec", "--", "true")


def test_idle_threads_files_give_way_before_calls_run_out_of_memory(make, model):
    agent = make("[sandbox]\nmemory_mib = 256\nscratch_mib = 100\n" + model.table()).up()
    for _ in range(4):
        model.play(bash("head -c 90M /dev/zero > big && echo kept"), "ok")
        agent.answered()
        assert model.results == ["kept"]
    assert agent.python("print(len(b'x' * 60 * 2**20))").exit_code == 0


def test_a_call_that_waits_for_room_can_time_out_or_be_cancelled_and_then_never_runs(make, orders):
    agent = make("[sandbox]\ncalls = 1\n" + orders.connector(), orders.files).up()
    first = agent.later("curl -sS $ORDERS_URL/stall")
    until(lambda: orders.received)
    assert "sandbox.calls" in agent.fails("exec", "--timeout", "0.5", "--", "sh", "-c", "curl $ORDERS_URL")
    with pytest.raises(httpx2.ReadTimeout):
        agent.api.post("/calls", json={"command": "curl $ORDERS_URL"}, timeout=0.5)
    time.sleep(0.3)
    orders.release.set()
    assert (first.result().stdout, agent.call("true").exit_code, len(orders.received)) == ("late", 0, 1)


def test_an_extra_path_is_shown_read_only(make):
    agent = make('[sandbox]\npaths = ["runbooks"]', {"runbooks/db.md": "restart nothing"})
    file = agent.directory / "runbooks" / "db.md"
    done = agent.run("exec", "--", "sh", "-c", f"cat {file}; ls {agent.directory}; echo > {file}", check=False)
    assert done.stdout == "restart nothingrunbooks\n"
    assert "Read-only" in done.stderr


def test_without_a_working_sandbox_nothing_runs(make):
    agent = make("")
    fake = agent.write(
        "bin/bwrap",
        '#!/bin/sh\n[ "$1" = --version ] && exec echo bubblewrap 0.9.0\n'
        'echo "bwrap: Can\'t mount proc on /newroot/proc: Operation not permitted" >&2; exit 1\n',
    )
    fake.chmod(0o755)
    agent.env["PATH"] = f"{fake.parent}:{agent.env['PATH']}"
    assert "systempaths=unconfined" in agent.fails("exec", "--", "touch", agent.root / "ran")
    assert "systempaths=unconfined" in agent.run("doctor", check=False).stdout
    agent.env["PATH"] = str(agent.root)
    assert "apt-get install bubblewrap" in agent.fails("exec", "--", "/usr/bin/touch", agent.root / "ran")
    assert not (agent.root / "ran").exists()
