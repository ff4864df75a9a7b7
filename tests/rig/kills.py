"""Kills a real cell's compartments while it works. `benchmarks/faults.py` does so 200 times, and a test a few times.

Each write carries a mark, such as `fix-7-redis`, which its service keeps. The approver says yes to a mark in one
approval at most, however often the model asks. So a service that has a mark twice was sent it twice under one yes.
"""

import base64
import itertools
import os
import random
import re
import signal
import threading
import time
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx2

from bulkhead.cell.supervisor.cell_setup import COMPARTMENTS
from bulkhead.common.errors import BulkheadError
from tests.rig.agent import Agent
from tests.rig.alerts import prometheus
from tests.rig.databases import Postgres, Redis
from tests.rig.model import bash, change
from tests.rig.orders import Orders
from tests.rig.programs import descendants, need, processes, until
from tests.rig.tireless import Tireless

# A write is a step of a change, or a single one. Each service keeps the two kinds apart, so that a kill can wait for one.
_KINDS = ("steps", "singles")
_COMMANDS = {
    "http": "curl -sSf -X POST $ORDERS_URL/{kind}/{mark}",
    "postgres": """psql "$POSTGRES_URL" -c "INSERT INTO {kind} (mark) VALUES ('{mark}')" """,
    "redis": 'redis-cli -e -u "$REDIS_URL" RPUSH {kind} {mark}',
}
# The HTTP service and PostgreSQL take this long over a write, so that a kill can come before the reply.
_WRITE_SECONDS = 0.1
_TABLES = f"""
    CREATE TABLE steps (number serial, mark text);
    CREATE TABLE singles (number serial, mark text);
    CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_sleep({_WRITE_SECONDS}); RETURN NULL; END';
    CREATE TRIGGER linger AFTER INSERT ON steps EXECUTE FUNCTION linger();
    CREATE TRIGGER linger AFTER INSERT ON singles EXECUTE FUNCTION linger()
"""
# Their triage is not what is tested, and would take most of the time.
_NO_TRIAGE = {
    f"skills/{name}/SKILL.md": f"---\nname: {name}\ndescription: Fixes.\n---\n" for name in ("postgres", "redis")
}


def _fix(number):
    """Every second fix is a change with a step on each service. The others are one write. The services take turns."""
    kind = _KINDS[number % 2]
    commands = [command.format(kind=kind, mark=f"fix-{number}-{service}") for service, command in _COMMANDS.items()]
    first = number % len(commands)
    if kind == "singles":
        return bash(commands[first])
    return change("\n".join(["set -e", *commands[first:], *commands[:first]]))


class _SlowOrders(Orders):
    def answer(self, request, out):
        time.sleep(_WRITE_SECONDS)
        super().answer(request, out)


class _Services:
    """An HTTP service, a real PostgreSQL and a real Redis. They are asked directly what they have been sent."""

    def __init__(self, stack):
        need("psql")
        need("redis-cli")
        self._orders, postgres, redis = (stack.enter_context(each()) for each in (_SlowOrders, Postgres, Redis))
        postgres.sql(_TABLES)
        self._postgres, self._redis = stack.enter_context(postgres.connect()), stack.enter_context(redis.connect())
        self.files = self._orders.files | postgres.files | redis.files
        self.connectors = self._orders.connector() + postgres.connector("postgres") + redis.connector("redis")

    def applied(self):
        """Return how often each mark was applied."""
        marks = [request.path.rpartition("/")[2] for request in self._orders.writes]
        for kind in _KINDS:
            marks += [mark for (mark,) in self._postgres.execute(f"SELECT mark FROM {kind}")]
            marks += [mark.decode() for mark in self._redis.lrange(kind, 0, -1)]
        return Counter(marks)

    def _begun(self, kind):
        """Return how many writes of that kind each service has begun. A sequence shows an INSERT before it commits."""
        requests = sum(request.target.startswith(f"/{kind}/") for request in self._orders.received)
        ((inserts,),) = self._postgres.execute(f"SELECT coalesce(pg_sequence_last_value('{kind}_number_seq'), 0)")
        return requests, inserts, self._redis.llen(kind)

    def wait_for_writes(self, kind, count):
        """Return as soon as that many more have begun. `until` asks too seldom for that."""
        wanted, deadline = sum(self._begun(kind)) + count, time.monotonic() + 300
        while sum(self._begun(kind)) < wanted:
            assert time.monotonic() < deadline, "The agent has stopped making writes."
            time.sleep(0.01)


class _People:
    """Senders of alerts, askers and an approver, who note what the agent acknowledged."""

    def __init__(self, agent):
        self._api, self._stopped = agent.api, threading.Event()
        self.alerts, self.questions, self.decisions = set(), {}, {}
        # The marks of each approval's steps, and for each mark the one approval that was given a yes.
        self.marks, self.yeses = {}, {}

    @contextmanager
    def at_work(self):
        with ThreadPoolExecutor(3) as pool:
            paces = ((self._alert, 0.7), (self._ask, 0.7), (self._decide, 0.05))
            works = [pool.submit(self._repeat, work, pause) for work, pause in paces]
            try:
                yield
            finally:
                self._stopped.set()
                for work in works:
                    work.result()

    def _repeat(self, work, pause):
        for number in itertools.count():
            if self._stopped.wait(pause):
                return
            with suppress(httpx2.HTTPError):  # The agent may refuse or drop a request while it restarts.
                work(number)

    def _send(self, method, path, body=None):
        return self._api.request(method, path, json=body).raise_for_status().json()

    def _alert(self, number):
        reply = self._send("POST", "/alerts/alertmanager", prometheus(f"Alert{number}"))
        self.alerts.add(reply["alerts"][0]["incident"])

    def _ask(self, number):
        text = f"question {number}"
        self.questions[self._send("POST", "/threads", {"text": text})["id"]] = text

    def _decide(self, _):
        """Approve three in four, but never a second approval for the same write."""
        for id in [each["id"] for each in self._send("GET", "/approvals")]:
            approval = self._send("GET", f"/approvals/{id}")
            if approval["state"] != "pending":
                continue
            marks = self.marks[id] = [_mark_of(step) for step in approval["steps"]]
            yes = zlib.crc32(marks[0].encode()) % 4 > 0 and all(self.yeses.get(mark, id) == id for mark in marks)
            if yes:
                self.yeses |= dict.fromkeys(marks, id)  # This comes first, since the reply to the yes may be lost.
                self._send("POST", f"/approvals/{id}/approve", {"digest": approval["digest"]})
            else:
                self._send("POST", f"/approvals/{id}/deny", {})
            self.decisions[id] = yes


def _mark_of(step):
    request = step["url"] + base64.b64decode(step["body_base64"]).decode()
    return re.search(rf"fix-\d+-({'|'.join(_COMMANDS)})", request)[0]


def kills(count, seed):
    """Kill a compartment at random, again and again, and then check every promise. Return counts of what happened."""
    chance = random.Random(seed)
    with ExitStack() as stack:
        model, services = stack.enter_context(Tireless(_fix)), _Services(stack)
        agent = stack.enter_context(Agent(model.table() + services.connectors, services.files | _NO_TRIAGE)).up()
        people, idle, seen = _People(agent), len(descendants(agent.supervisor.pid)), set()
        with people.at_work():
            for _ in range(count):
                seen.update(descendants(agent.supervisor.pid))
                _kill_one(agent, services, chance)
            _wait_for_a_whole_change(agent)
        agent.post("/pause")
        until(lambda: _has_settled(agent, idle), 300)

        _check_nothing_is_lost(agent, people)
        counts = _check_writes(agent, people, services.applied())
        assert agent.get("/audit/verify")["ok"]
        assert "Traceback" not in agent.logs
        seen.update(descendants(agent.supervisor.pid))
        agent.down()
        until(lambda: not _still_running(seen, agent))
    acknowledged = {"alerts": people.alerts, "questions": people.questions, "decisions": people.decisions}
    return {name: len(each) for name, each in acknowledged.items()} | counts


def _kill_one(agent, services, chance):
    """Half of the kills come at any time. Of the rest, two in three come during a step, and one in a single write."""
    compartment = chance.choice(COMPARTMENTS)
    pid = agent.pids()[compartment]  # Finding it takes longer than a write.
    if chance.random() < 1 / 2:
        time.sleep(chance.uniform(0, 1.5))
    elif chance.random() < 2 / 3:
        services.wait_for_writes("steps", chance.randint(1, len(_COMMANDS)))
    else:
        services.wait_for_writes("singles", 1)
    os.kill(pid, signal.SIGKILL)
    until(lambda: _has_recovered(agent, compartment, pid), 300)


def _has_recovered(agent, compartment, killed):
    with suppress(BulkheadError, IndexError, httpx2.HTTPError):  # These come while the cell is only partly there.
        if agent.pids()[compartment] != killed:
            return all(agent.api.get("/status").raise_for_status().json()["compartments"].values())
    return False


def _wait_for_a_whole_change(agent):
    def done():
        return {each["id"] for each in agent.get("/approvals", state="done") if each["kind"] == "plan"}

    before = done()
    until(lambda: done() - before, 300)


def _has_settled(agent, idle):
    """Deny what a call that was under way at the pause has asked for, and see whether all work has ended."""
    for approval in agent.get("/approvals"):
        agent.deny(approval)
    return not agent.get("/status")["running_threads"] and len(descendants(agent.supervisor.pid)) == idle


def _check_nothing_is_lost(agent, people):
    for id in people.alerts:
        agent.get(f"/incidents/{id}")
    for id, text in people.questions.items():
        thread = agent.ended(id)
        assert thread["log"][0]["text"] == text
        assert thread["answer"] or thread["error"], thread
    for id, yes in people.decisions.items():
        found = agent.get(f"/approvals/{id}")
        assert (found["decided_by"], found["state"] == "denied") == ("owner", not yes), found


def _check_writes(agent, people, applied):
    """Compare what the services have with what the ledger says of each step."""
    assert not applied.keys() - people.yeses.keys(), f"Sent with no yes: {applied.keys() - people.yeses.keys()}"
    assert set(applied.values()) == {1}, f"Sent twice: {applied.most_common(3)}"
    counts = {f"writes to {service}": sum(mark.endswith(service) for mark in applied) for service in _COMMANDS}
    counts |= {"whole changes": 0, "changes cut short": 0, "writes of unknown outcome": 0}
    for id, marks in people.marks.items():
        approval = agent.get(f"/approvals/{id}")
        states = [step["state"] for step in approval["steps"]]
        for mark, state in zip(marks, states, strict=True):
            if mark in applied and people.yeses[mark] == id:
                assert approval["decided_by"] == "owner", f"{mark} was applied, and the ledger has no yes: {approval}"
                assert state in ("done", "unknown"), f"{mark} was applied, and the ledger denies it: {approval}"
            else:
                assert state in ("skipped", "failed", "unknown"), f"{mark} was not applied: {approval}"
        counts["writes of unknown outcome"] += states.count("unknown")
        if approval["kind"] == "plan" and set(states) != {"skipped"}:
            counts["whole changes" if approval["state"] == "done" else "changes cut short"] += 1
    return counts


def _still_running(pids, agent):
    """An ID may have gone to another process since, which then has other mounts or is another program."""
    found = []
    for pid, _, line in processes():
        if pid in pids and re.search("bwrap|bulkhead|curl|psql|redis-cli", line):
            with suppress(OSError):
                if str(agent.directory) in Path(f"/proc/{pid}/mountinfo").read_text():
                    found.append(line)
    return found
