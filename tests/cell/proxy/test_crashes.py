"""The real gate and ledger under a seeded storm of requests, decisions and crashes at any step.

A step is a statement in the ledger or a write to the service's socket. After a crash the old process can do nothing
more, and a new one starts from whatever had been committed.
"""

import asyncio
import tempfile
from collections import Counter
from contextlib import suppress
from itertools import count
from types import SimpleNamespace

import h11
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bulkhead.cell.proxy.dialer import Dialer
from bulkhead.cell.proxy.gate.gate import Gate
from bulkhead.cell.proxy.gate.grant import Grant
from bulkhead.cell.proxy.gate.hold import Holding
from bulkhead.cell.proxy.gate.pause import Pause
from bulkhead.cell.proxy.gate.rate import Rate
from bulkhead.cell.proxy.http.front_end import FrontEnd
from bulkhead.cell.proxy.http.streams import Http
from bulkhead.cell.proxy.ledger.approvals import Approvals
from bulkhead.cell.proxy.ledger.audit import Audit
from bulkhead.cell.proxy.ledger.schema import MIGRATIONS
from bulkhead.common.credential import Credential
from bulkhead.common.errors import BulkheadError
from bulkhead.common.tasks import Clock
from bulkhead.store.database import Database
from tests.rig.proxy import routes_of

URL = "http://127.0.0.1:1"
ROUTES = routes_of({"orders": {"kind": "http", "url": URL}})


def grant_for(turn):
    return Grant("token", "c", "bob", "t", turn, "", "review", frozenset(["orders"]), Clock(9), lambda event: None)


class Crash(BaseException):
    pass


class Pipe:
    closed = False

    def __init__(self, on_write=lambda data: None):
        self.incoming, self._on_write = asyncio.Queue(), on_write

    async def read(self):
        return await self.incoming.get()

    async def write(self, data):
        self._on_write(data)

    def close(self):
        pass


class Process(Database, Dialer):
    """One life of the proxy, with itself for a ledger that can crash, a dialer, identity and the inspector."""

    def __init__(self, world):
        self.world, self.dead, self.clients, self.tasks = world, False, [], []
        Database.__init__(self, world.path, "ab" * 32, MIGRATIONS, "ledger")
        Dialer.__init__(self)

    def boot(self):
        self.audit = Audit(self)
        self.approvals = Approvals(self, self.audit, 100, lambda: self.world.now)
        self.pause = Pause(self, self.audit, self.approvals)
        self.gate = Gate({"orders": Rate("orders", None)}, self, Holding(self.approvals), self.pause, self.audit)
        self.front_end = FrontEnd(ROUTES, [], self.gate, self, self)

    def step(self):
        self.dead |= next(self.world.steps) in self.world.crashes
        if self.dead:
            raise Crash

    def execute(self, sql, *parameters):
        self.step()
        return super().execute(sql, *parameters)

    async def ask(self, message):
        return Credential()

    async def run(self, *job):
        raise ValueError("there is no inspector here, so each request gets the plain sentence")

    async def open(self, *_):
        await asyncio.sleep(0)

        def arrives(data):
            self.step()
            self.world.sent[data.split()[1].decode()] += 1
            pipe.incoming.put_nowait(self.world.reply)
            self.step()

        return (pipe := Pipe(arrives))

    async def request(self, path):
        self.clients.append(pipe := Pipe())
        client = Http(h11.SERVER, pipe, f"POST {URL}{path} HTTP/1.1\r\nHost: 127.0.0.1:1\r\n\r\n".encode())
        with suppress(Crash, OSError):
            await self.front_end.handle(client, await client.next(), None, grant_for(f"turn {len(self.clients)}"))


class World:
    def __init__(self, directory, crashes):
        self.path, self.crashes, self.steps = f"{directory}/ledger.db", crashes, count()
        self.now, self.sent, self.yeses = 1e9, Counter(), Counter()
        self.reply = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
        self.process = None

    async def play(self, actions):
        asyncio.get_running_loop().set_exception_handler(lambda *_: None)
        for action, argument in actions:
            while not self.process or self.process.dead:
                await self.restart()
            with suppress(Crash, BulkheadError):
                self.act(self.process, action, argument)
            for _ in range(argument * 15):  # Sometimes the next action comes in the middle of this one.
                await asyncio.sleep(0)
            assert all(self.sent[path] <= self.yeses[path] for path in self.sent), "a send without its own yes"
        for _ in range(50):
            await asyncio.sleep(0)
        steps, self.crashes = next(self.steps), ()
        await self.restart()
        self.check(self.process)
        await self.stop()
        return steps

    def act(self, process, action, argument):
        approvals = process.approvals
        if action == "request":
            process.tasks.append(asyncio.create_task(process.request(f"/{argument % 2}")))
        elif action in ("approved", "denied") and (
            known := approvals.listing("pending", 9) or approvals.listing(None, 9)
        ):
            chosen = known[argument % len(known)]
            self.yeses[chosen.url.removeprefix(URL)] += action == "approved" and chosen.state == "pending"
            approvals.decide(chosen.id, chosen.digest, action, "alice")
        elif action == "leave" and process.clients:
            process.clients[argument % len(process.clients)].incoming.put_nowait(b"")
        elif action == "cancel" and process.tasks:
            process.tasks[argument % len(process.tasks)].cancel()
        elif action == "pause":
            process.pause.pause("alice")
            process.pause.resume("alice")
        elif action == "wait":
            self.now += 60
        elif action == "hang up":
            self.reply = b""

    async def stop(self):
        if old := self.process:
            old.dead = True
            for task in old.tasks:
                task.cancel()
            await asyncio.gather(*old.tasks, return_exceptions=True)
            old.close()

    async def restart(self):
        await self.stop()
        self.process = Process(self)
        with suppress(Crash):
            self.process.boot()

    def check(self, process):
        approvals = process.approvals.listing(None, 999)
        spent = Counter(
            each.url.removeprefix(URL) for each in approvals if each.state in ("done", "unknown") and each.decided_by
        )
        assert self.sent <= spent, "a send that the ledger does not admit to"
        assert Counter(each.url.removeprefix(URL) for each in approvals if each.state == "done") <= self.sent
        assert not [each for each in approvals if each.state == "sending"]


def play(actions, crashes):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        world = World(directory, crashes)
        return asyncio.run(world.play(actions)), world


def test_a_crash_at_every_single_step_of_an_approval_never_sends_twice():
    actions = [("request", 2), ("request", 2), ("approved", 2), ("request", 2), ("request", 2)]
    steps, undisturbed = play(actions, ())
    assert undisturbed.sent == {"/0": 1}
    assert {play(actions, {step})[1].sent["/0"] for step in range(steps)} == {0, 1}


@pytest.mark.parametrize("part", ["rule", "identity", "audit log"])
def test_a_part_that_fails_refuses_the_request(tmp_path, part):
    def broken(*_, **__):
        raise ZeroDivisionError

    async def scenario():
        await (world := World(tmp_path, ())).restart()
        gate, front_end, answers = world.process.gate, world.process.front_end, []
        if part == "rule":
            front_end.rules.append(SimpleNamespace(rule=SimpleNamespace(action="deny"), matches=broken))
        else:
            setattr(*((gate.identity, "ask") if part == "identity" else (gate.audit, "check")), broken)
        client = Http(h11.SERVER, Pipe(answers.append), f"GET {URL}/ HTTP/1.1\r\nHost: 127.0.0.1:1\r\n\r\n".encode())
        await front_end.handle(client, await client.next(), None, grant_for("turn"))
        assert answers[0].startswith(b"HTTP/1.1 403")
        assert not world.sent

    asyncio.run(scenario())


ACTIONS = st.sampled_from(
    ["request"] * 4 + ["approved"] * 3 + ["denied", "leave", "cancel", "pause", "wait", "hang up"]
)


@pytest.mark.extended
@settings(max_examples=300)
@given(
    st.lists(st.tuples(ACTIONS, st.integers(0, 3)), min_size=4, max_size=25), st.sets(st.integers(0, 300), max_size=6)
)
def test_never_two_sends_for_one_yes_and_never_a_send_without_one(actions, crashes):
    _, world = play(actions, crashes)
    assert world.sent <= world.yeses
