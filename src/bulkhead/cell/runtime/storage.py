"""Opens the stores that agent.toml names."""

import asyncio
import fcntl
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from bulkhead.cell.messages import sockets
from bulkhead.cell.messages.runtime_proxy import BlobRequest, CosmosRequest, GetDatabasePassword
from bulkhead.common.errors import BulkheadError
from bulkhead.common.ipc import rpc
from bulkhead.common.ipc.message import Message
from bulkhead.common.types import Json
from bulkhead.config.stores import Store
from bulkhead.store.blobs import Blobs, Folder, Sealed, write_whole
from bulkhead.store.documents import Documents
from bulkhead.store.mark import Mark
from bulkhead.store.outage import Outage
from bulkhead.store.seal import Seal
from bulkhead.store.sqlcipher import SqlcipherDocuments
from bulkhead.store.stamp import Stamp

if TYPE_CHECKING:
    from bulkhead.store.bucket import Method
    from bulkhead.store.tenancy import Tenancy

T = TypeVar("T")
_MOVE = (
    "To move it, run `bulkhead backup` with the old setting, and `bulkhead restore` with the new. Nothing was changed"
)


class Storage:
    documents: Documents
    blobs: Blobs

    def __init__(self, settings: Store, keys: Json, proxy: rpc.Peer, state: Path) -> None:
        self._settings, self._keys, self._proxy, self._state = settings, keys, proxy, state
        self._tenancy: Tenancy | None = None
        self._mark = Mark(keys["marks"], str(state), "runtime", keys["had_store"])
        self._resealers: list[Callable[[], Any]] = []

    async def open(self) -> None:
        record = self._state / "stores.json"
        kinds = {"database": self._settings.database.kind, "blobs": self._settings.blobs.kind}
        known: Json = json.loads(record.read_text()) if record.exists() else {}
        if not known and (self._state / "threads.db").exists():
            known = {"database": "sqlcipher", "blobs": "files"}
        for part, kind in known.items():
            if kind != kinds[part] and not await self._unused(part, kind):
                raise BulkheadError(f"store.{part} is {kinds[part]}, and this agent's data is in {kind}. {_MOVE}.")
        await self._open_database(known.get("database") == kinds["database"])
        await self._open_blobs(known.get("blobs") == kinds["blobs"])
        if not record.exists() or known != kinds:
            write_whole(record, json.dumps(kinds).encode())
        self._mark.end_acceptance()

    async def _unused(self, part: str, kind: str) -> bool:
        if kind == "sqlcipher":
            return not await anext(self._embedded().everything(), None)
        return kind == "files" and not any(each.is_file() for each in (self._state / "blobs").rglob("*"))

    def _embedded(self) -> SqlcipherDocuments:
        path = str(self._state / "threads.db")
        return SqlcipherDocuments(path, self._keys["key"], self._keys["previous_key"], self._mark)

    async def _open_database(self, known: bool) -> None:
        if not (database := self._settings.database).remote:
            self.documents = self._embedded()
            return
        from bulkhead.store.remote import RemoteDocuments
        from bulkhead.store.rows import Rows
        from bulkhead.store.tenancy import Tenancy

        loop = asyncio.get_running_loop()

        def ask(message: Message[T]) -> T:
            try:
                return asyncio.run_coroutine_threadsafe(self._proxy.ask(message), loop).result()
            except BulkheadError as error:
                raise Outage("database", str(error)) from None

        def send(method: str, target: str, headers: dict[str, str], body: bytes) -> tuple[int, dict[str, str], bytes]:
            reply = ask(CosmosRequest(method, target, headers, body))
            return reply.status, reply.headers, reply.body

        rows: Rows
        if database.kind == "postgres":
            from bulkhead.store.postgres import Postgres

            tunnel = str(Path(sockets.path("runtime", "proxy")).parent)
            rows = Postgres(tunnel, database.user, database.name, lambda: ask(GetDatabasePassword()))
        else:
            from bulkhead.store.cosmos import Cosmos

            rows = Cosmos(database.name, send)
        seal = Seal(self._keys["key"], self._keys["previous_key"])
        self._tenancy = Tenancy(rows, Stamp(self._keys["agent"], seal, "database", known), self._site())
        await self._tenancy.take()
        self.documents = documents = RemoteDocuments(self._tenancy, seal)
        self._resealers.append(documents.reseal)

    def _site(self) -> str:
        """Return a name for this copy of the state. The lock is never released, so no running cell shares the name."""
        lock = os.open(self._state / "site.lock", os.O_CREAT | os.O_RDWR, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BulkheadError("Another cell is using this agent's state. Two cells cannot run one agent.") from None
        boot, file = Path("/proc/sys/kernel/random/boot_id").read_text().strip(), os.fstat(lock)
        return f"{boot} {file.st_dev} {file.st_ino}"

    async def _open_blobs(self, known: bool) -> None:
        seal = Seal(self._keys["blob_key"], self._keys["previous_blob_key"])
        if not self._settings.blobs.remote:
            self._check_blob_folder()
            self.blobs = sealed = Sealed(Folder(self._state / "blobs"), seal)
            self._resealers.append(sealed.reseal)
            return
        from bulkhead.store.bucket import Bucket

        bucket, stamp = Bucket(self._blob_request), Stamp(self._keys["agent"], seal, "blob store", known)
        self.blobs = sealed = Sealed(bucket, seal)
        if (await bucket.claim(stamp))["key"] != seal.fingerprints[0]:
            self._resealers += (sealed.reseal, lambda: bucket.restamp(stamp))

    def _check_blob_folder(self) -> None:
        """The folder may have no file in it, so an empty folder inside it shows that it is still the same one."""
        inside, mark = self._state / "blobs" / "in-use", Path(self._keys["marks"], "had-blobs")
        if mark.exists() and not inside.exists():
            self._mark.report_loss("folder of threads' files and memories, blobs/, is missing or was emptied")
        inside.mkdir(parents=True, exist_ok=True)
        mark.touch()

    async def _blob_request(self, method: "Method", name: str, body: bytes, marker: str) -> tuple[int, bytes]:
        reply = await self._proxy.ask(BlobRequest(method, name, body, marker))
        return reply.status, reply.body

    @property
    def problem(self) -> str | None:
        return str(self._tenancy.outage) if self._tenancy and self._tenancy.outage else None

    async def keep(self) -> None:
        """Keep this cell's claim on a remote database. This never returns, and raises if another cell takes over."""
        await (self._tenancy.keep() if self._tenancy else asyncio.Future())

    async def reseal(self) -> None:
        """Put all that is still under the previous key under the present one."""
        if self._keys["previous_key"]:
            for resealer in self._resealers:
                await resealer()

    async def leave(self) -> None:
        if self._tenancy:
            await self._tenancy.leave()
        elif isinstance(self.documents, SqlcipherDocuments):
            self.documents.close()
