"""Follows docs/tutorial.md as a reader would, with the installed command and a real control plane.

Each `sh` block runs in bash and must succeed. A `text` block after it is what it must print.
"""

import re
import subprocess
import time
from pathlib import Path

import pytest

from tests.rig.cluster import Cluster
from tests.rig.kubelet import Kubelet
from tests.rig.programs import until

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"
PAGE_PORT = "8700"
STEP = re.compile(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
ID = r"\b[a-z]-[0-9a-f]{12}\b"
TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"
# A reader repeats these until the cluster or the agent has caught up. Every other command runs once.
ONLY_LOOKS = re.compile(r"(kubectl -n \w+ get|bulkhead -C ops \w+ (list|show))\b.*\n")
PATIENCE_SECONDS = 60


def pattern_for(line):
    """A line of output on the page. Times and spacing may differ, `…` is any text, and each ID is captured."""
    pattern = ""
    for part in re.split(rf"({ID}|{TIME}|…| +)", line.strip()):
        if re.fullmatch(ID, part):
            pattern += rf"({part[0]}-[0-9a-f]{{12}})"
        elif re.fullmatch(TIME, part):
            pattern += TIME
        elif part == "…":
            pattern += ".*"
        elif part.isspace():
            pattern += " +"
        else:
            pattern += re.escape(part)
    return re.compile(pattern)


class Reader:
    def __init__(self, agent):
        self.agent = agent
        self.real_ids = {}

    def follow(self, commands, shown):
        for example, real in self.real_ids.items():
            commands = commands.replace(example, real)
        if commands == "bulkhead -C ops up\n":
            self.start_agent(shown)
            return
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            printed = self.run(commands)
            missing = self.first_missing(shown, printed)
            if not missing or not ONLY_LOOKS.fullmatch(commands) or time.monotonic() > deadline:
                break
            time.sleep(0.5)
        print(f"$ {commands}{printed}")
        assert not missing, f"{commands}did not print:\n{missing}"

    def run(self, commands):
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", commands],
            env=self.agent.env,
            cwd=self.agent.root,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE_SECONDS,
            check=False,
        )
        assert done.returncode == 0, f"{commands}{done.stdout}"
        return done.stdout

    def start_agent(self, shown):
        """The second terminal. The agent gets a free port, since other tests share this network."""
        agent = self.agent
        settings = agent.directory / "agent.toml"
        settings.write_text(settings.read_text().replace(f':{PAGE_PORT}"', f':{agent.port}"'))
        with (agent.root / "up.log").open("w") as log:
            agent.supervisor = agent.start("up", stdout=log, stderr=log)
        until(lambda: agent.supervisor.poll() is not None or not self.first_missing(shown, agent.logs), 100)
        assert agent.supervisor.poll() is None, agent.logs

    def first_missing(self, shown, printed):
        """The first line of `shown` that was not printed in its order. On the way, this learns the real IDs."""
        lines = iter(printed.splitlines())
        for expected in shown.splitlines():
            if expected.strip() in ("", "…"):
                continue
            matches = (pattern_for(expected).fullmatch(line.strip()) for line in lines)
            match = next(filter(None, matches), None)
            if not match:
                return expected
            self.real_ids.update(zip(re.findall(ID, expected), match.groups(), strict=True))
        return None


@pytest.fixture
def empty_cluster(tmp_path):
    """The shared cluster holds other tests' faults, which the tutorial's agent would find."""
    with Cluster(tmp_path) as cluster, Kubelet(cluster):
        yield cluster


def test_the_tutorial_leads_from_init_to_an_approved_fix(empty_cluster, make):
    agent = make()
    agent.directory = agent.root / "ops"
    kubeconfig = agent.root / ".kube" / "config"
    kubeconfig.parent.mkdir()
    kubeconfig.write_text(empty_cluster.kubeconfig(namespace="default"))
    page = PAGE.read_text().replace(f":{PAGE_PORT}", f":{agent.port}")
    steps = STEP.findall(page)
    blocks = [block for step in steps for block in step if block]
    assert 2 * len(blocks) == page.count("```"), "the page has a block that this test would skip"

    reader = Reader(agent)
    for commands, shown in steps:
        reader.follow(commands, shown)

    (container,) = empty_cluster.deployment("tutorial", "web")["spec"]["template"]["spec"]["containers"]
    assert container["image"] == "nginx:1.27"
