"""Bulkhead beside HolmesGPT, Anthropic's sandbox-runtime and mitmproxy, in one run. `scripts/peers` installs them.

Policy, scrubbing and the audit log are on. All runs in a network namespace with nothing but loopback. Name some of
`steps`, `calls`, `requests`, `sizes` and `scale` to run only those.
"""

import asyncio
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import uvloop

from benchmarks.cell import bare_bubblewrap, caller
from benchmarks.rig import interleaved, mebibytes, report
from bulkhead.cell import call_client
from bulkhead.cell.messages.calls import ThreadCall
from bulkhead.store.documents import Document
from tests.rig import agent as agents
from tests.rig import network
from tests.rig.agent import Agent
from tests.rig.certificates import Ca
from tests.rig.model import Model, Use
from tests.rig.orders import Orders
from tests.rig.programs import descendants, until
from tests.rig.stores import connect

HERE = Path(__file__).parent
PEERS = HERE.parent / ".programs" / "peers"
STEPS = 30


class Timed(Model):
    checks = False

    def answer(self, request, out):
        self.times.append(time.perf_counter())
        super().answer(request, out)

    def steps(self, run, **more):
        """The median time from one request to the next, in ms."""
        self.times = []
        self.play(*(Use("bash", {"command": f"echo step-{n}", **more}) for n in range(STEPS)), "Done.")
        run()
        assert f"step-{STEPS - 1}\n" in self.results[-1].replace("\\n", "\n") + "\n", self.results[-1]
        return 1000 * statistics.median(later - earlier for earlier, later in pairwise(self.times))

    def steps_of(self, agent):
        """Nothing asks the agent for its thread meanwhile, since nothing asks the peer either."""

        def run():
            thread = agent.ask()
            until(lambda: len(self.times) > STEPS, 90)
            agent.ended(thread)

        return self.steps(run)


@contextmanager
def started(*command, **options):
    with subprocess.Popen(command, **{"env": {}, "text": True} | options) as process:
        try:
            yield process
        finally:
            process.terminate()


def steps():
    with Timed() as model, Agent(model.table()) as agent:
        env = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(agent.root),
            "OPENAI_API_KEY": "made-up",
            "ENABLE_TELEMETRY": "false",
        }
        env |= {"OPENAI_API_BASE": f"{model.url}/v1", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        options = ["--model", "openai/gpt-4o", "--no-interactive", "--bash-always-allow", "--max-steps", "100"]

        def holmes():
            command = [PEERS / "holmes/bin/holmes", "ask", "what is wrong?", *options]
            subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=True)

        def asked(run):
            def once():
                model.times = []
                model.play("Nothing.")
                run()
                assert len(model.received) == 1

            return once

        ours = asked(lambda: agent.run("ask", "what is wrong?"))
        asked(holmes)()  # Its first run looks for toolsets, and keeps what it found.
        cold = interleaved(5, theirs=asked(holmes), ours=ours)
        agent.up()
        warm = interleaved(10, ours=ours)["ours"]
        idle = mebibytes(descendants(agent.supervisor.pid))
        rounds = [(model.steps_of(agent), model.steps(holmes, suggested_prefixes=["echo"])) for _ in range(3)]
    step, theirs = map(statistics.median, zip(*rounds, strict=True))
    asking = f"HolmesGPT takes {cold['theirs'] / 1000:.1f} s, and Bulkhead"
    return [
        report("an agent step", step / theirs, 0.25, "of HolmesGPT's", f"{step:.1f} and {theirs:.1f} ms."),
        report(
            "ask with no cell", cold["ours"] / cold["theirs"], 0.33, "of it", f"{asking} {cold['ours'] / 1000:.2f}."
        ),
        report("ask with a cell", warm / cold["theirs"], 0.1, "of it", f"{asking} {warm / 1000:.2f}."),
        report("an idle cell", idle, 250, "MiB PSS"),
    ]


def calls():
    with Agent("") as agent:
        env = {"PATH": f"{os.environ['PATH']}:{PEERS}/tools/bin", "HOME": str(agent.root)}
        script = (HERE / "peer_sandbox.mjs").read_text()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 1}
        with started("node", "--input-type=module", "-e", script, cwd=PEERS / "srt", env=env, **pipes) as library:

            def theirs():
                print("true", file=library.stdin)
                assert library.stdout.readline() == "0\n"

            def ours():
                """On the runtime's socket, as a tool of the agent's makes it."""
                path = str(agent.directory / "state/run/runtime-proxy/calls")
                request = ThreadCall(thread="t-1", turn="u-1", person="owner", command="true")
                assert runner.run(call_client.run(path, request)).exit_code == 0

            with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
                ms = interleaved(300, ours=ours, api=caller(agent.up()), theirs=theirs, bare=bare_bubblewrap)
    detail = "{ours:.1f} ms, against {theirs:.1f} and {bare:.1f}. By the HTTP API it is {api:.1f}.".format(**ms)
    return [
        report("a sandboxed true", ms["ours"] / ms["theirs"], 0.3, "of sandbox-runtime's", detail),
        report("the same", ms["ours"] / ms["bare"], 2, "times bubblewrap's"),
    ]


def requests():
    ca, port, theirs, script = Ca(), network.free_port(), network.free_port(), (HERE / "peer_http.py").read_text()
    url = f"https://127.0.0.1:{port}"
    config = f'[connectors.s]\nkind = "http"\nurl = "{url}"\nca_file = "ca.pem"\ncredential = {{ file = "token" }}'
    addon = "def request(flow):\n    flow.request.headers['authorization'] = 'Bearer made-up-token'\n"
    files = {"ca.pem": ca.pem, "server.pem": "".join(ca.issue()), "token": "made-up-token", "addon.py": addon}
    with Agent(config, files) as agent, ExitStack() as stack:
        here = {"cwd": agent.directory}
        stack.enter_context(started(sys.executable, "-c", script, "serve", str(port), **here))
        options = f"-q -s addon.py --listen-host 127.0.0.1 -p {theirs} --set confdir=mitm"
        options += " --set ssl_verify_upstream_trusted_ca=ca.pem"
        stack.enter_context(started(PEERS / "mitm/bin/mitmdump", *options.split(), **here))
        for each in (port, theirs):
            until(lambda each=each: _listens(each))

        def outside(**env):
            return subprocess.check_output([sys.executable, "-c", script, "load", url], env=env, **here)

        ways = {
            "direct": lambda: outside(SSL_CERT_FILE="ca.pem"),
            "theirs": lambda: outside(
                SSL_CERT_FILE="mitm/mitmproxy-ca-cert.pem", HTTPS_PROXY=f"http://127.0.0.1:{theirs}"
            ),
            "ours": lambda: agent.call(["python3", "-c", script, "load", url]).stdout,
        }
        agent.up()
        rounds = [{name: json.loads(way()) for name, way in ways.items()} for _ in range(11)]
    ms, rate = ({name: statistics.median(each[name][part] for each in rounds) for name in ways} for part in (0, 1))
    ours, theirs = ms["ours"] - ms["direct"], ms["theirs"] - ms["direct"]
    rates = "{ours:,.0f} and {theirs:,.0f} a second.".format(**rate)
    return [
        report("latency added to a request", ours / theirs, 0.5, "of mitmproxy's", f"{ours:.2f} and {theirs:.2f} ms."),
        report("mitmproxy's requests on 8 connections", rate["theirs"] / rate["ours"], 0.4, "of Bulkhead's", rates),
    ]


def _listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


def sizes():
    def size(name, *left_out):
        """On the disk, without what every environment starts with."""
        options = [f"--exclude={each}" for each in ("pip", "pip-*", "setuptools", "pkg_resources", *left_out)]
        return int(subprocess.check_output(["du", "-sk", *options, PEERS / name]).split()[0]) / 1024

    compiled = f"With bytecode, {size('core'):.0f} and {size('holmes'):.0f}."
    detail = f"HolmesGPT's is {size('holmes', '__pycache__'):.0f}. {compiled}"
    return [report("the core install", size("core", "__pycache__"), 160, "MiB", detail)]


def scale():
    """What must not grow: a step with the number of threads, and memory with the size of a reply."""
    with Timed() as model, Orders() as orders, ExitStack() as stack:
        few, many = (stack.enter_context(Agent(model.table() + orders.connector(), orders.files)) for _ in range(2))
        many.run("threads", "list")
        db = connect(many, "runtime")
        documents = (
            (f"t-{number}", Document(kind, str(seq), seq, {"text": "x" * 400, "order": seq}))
            for number in range(10_000)
            for kind, seq in [("thread", number), *(("event", seq) for seq in range(10))]
        )
        db.execute("BEGIN")
        rows = ((partition, each.kind, each.id, each.order, json.dumps(each.body)) for partition, each in documents)
        db.executemany("INSERT INTO documents VALUES (?, ?, ?, ?, ?)", rows)
        db.execute("COMMIT")
        db.close()
        few.up(), many.up()
        rounds = [(model.steps_of(few), model.steps_of(many)) for _ in range(7)]
        empty, full = map(statistics.median, zip(*rounds, strict=True))

        def peak(mib):
            assert few.call(f"curl -sS $ORDERS_URL/big?mib={mib} | wc -c").stdout == f"{mib << 20}\n"
            peaks = (Path(f"/proc/{pid}/status").read_text() for pid in few.pids().values())
            return sum(int(re.search(r"VmHWM:\s+(\d+)", each)[1]) for each in peaks) / 1024

        small, large = peak(16), peak(1024)
    return [
        report("a step with 10,000 threads stored", full / empty, 1.1, "times one with none", f"{full:.1f} ms."),
        report("the peak for a reply of 1 GiB", large - small, 20, "MiB above that for 16 MiB"),
    ]


def main():
    network.isolate()
    agents.COMMAND = str(PEERS / "core/bin/bulkhead")  # As users have it, without the tests' libraries.
    chosen = [each for each in (steps, calls, requests, sizes, scale) if each.__name__ in sys.argv or not sys.argv[1:]]
    return int(not all([met for part in chosen for met in part()]))  # noqa: C419 (all are run)


if __name__ == "__main__":
    sys.exit(main())
