import asyncio

import pytest

from bulkhead.config.agent import Agent
from bulkhead.runtime.threads import Threads
from bulkhead.store.database import Database
from bulkhead.store.documents import Document
from bulkhead.store.sqlcipher import SqlcipherDocuments
from bulkhead.wire.errors import BulkheadError

KEY = "ab" * 32
FIRST = "CREATE TABLE notes (text); INSERT INTO notes VALUES ('kept')"


def test_migrations_run_once_in_order_and_a_failed_one_changes_nothing(tmp_path):
    path = str(tmp_path / "db")
    Database(path, KEY, [FIRST], "store").close()
    with pytest.raises(BulkheadError):
        Database(path, KEY, [FIRST, "DELETE FROM notes; nonsense"], "store")
    db = Database(path, KEY, [FIRST, "ALTER TABLE notes ADD author DEFAULT 'nobody'"], "store")
    assert [tuple(row) for row in db.execute("SELECT * FROM notes")] == [("kept", "nobody")]


def test_another_key_opens_nothing(tmp_path):
    Database(str(tmp_path / "db"), KEY, [FIRST], "store").close()
    with pytest.raises(BulkheadError, match="The store cannot be used"):
        Database(str(tmp_path / "db"), "cd" * 32, [FIRST], "store")


def test_documents_keep_to_their_partitions_and_their_order(tmp_path):
    async def scenario():
        store = SqlcipherDocuments(str(tmp_path / "db"), KEY)
        await store.put("a", [Document("event", str(n), n, {"n": n}) for n in (3, 1, 2)])
        await store.put("b", [Document("event", "1", 9, {"n": 9}), Document("thread", "b", 0, {})])
        with pytest.raises(TypeError):
            await store.put("a", [Document("event", "1", 1, {"n": "half"}), Document("event", "4", 4, {"n": object()})])
        assert await store.scan("a", "event") == [{"n": 1}, {"n": 2}, {"n": 3}]
        assert await store.scan("a", "event", after=1, limit=1) == [{"n": 2}]
        assert await store.latest("event", before=10, limit=2) == [{"n": 9}, {"n": 3}]
        await store.remove("a")
        await store.remove("b", "thread")
        assert (await store.latest("event", limit=9), await store.get("b", "thread", "b")) == ([{"n": 9}], None)

    asyncio.run(scenario())


def test_an_idle_threads_scratch_and_raw_results_are_dropped(tmp_path):
    class Proxy:
        released = ()

        async def call(self, method, thread):
            self.released += (thread,) * (method == "release")
            return []

    class Investigator:
        async def run(self, turn, text, attachment):
            return {"status": "done", "answer": "bare", "raw": {"answer": "with evidence"}}

    async def scenario():
        store, proxy = SqlcipherDocuments(str(tmp_path / "db"), KEY), Proxy()
        threads = Threads(Agent(residency="strict"), store, proxy, Investigator())
        id = (await threads.ask(None, "why?", None, None, "owner"))["id"]
        await asyncio.sleep(0.1)
        await threads.drop_idle(60)
        assert ((await threads.show(id))["answer"], proxy.released) == ("with evidence", ())
        await threads.drop_idle(0)
        assert ((await threads.show(id))["answer"], proxy.released) == ("bare", (id,))

    asyncio.run(scenario())
