"""One client's connection to a database connector. A protocol's front end takes each statement through it.

Reads run on one read-only connection to the database. Each write runs on a new one, which is made after the yes and
closed after the reply. So nothing that a write sets can reach a read, and no write's transaction waits for a person.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Generic

from bulkhead.cell.messages.calls import ActionRecord
from bulkhead.cell.proxy.gate.grant import Grant
from bulkhead.cell.proxy.refusal import Refusal, as_refusal
from bulkhead.cell.proxy.sql.actions import GRACE_SECONDS, ClientCutOff, LoginAction, StatementAction
from bulkhead.cell.proxy.sql.exchange import Exchange, Result, S
from bulkhead.cell.proxy.sql.inspector import StatementInspector
from bulkhead.cell.proxy.sql.server import CodedRefusal
from bulkhead.cell.proxy.sql.wire import Malformed, Wire
from bulkhead.common.limits import MAX_SHOWN_BODY
from bulkhead.common.text.safe import one_line
from bulkhead.connectors.base.database import Judgement, Rows, Statement

if TYPE_CHECKING:
    from bulkhead.cell.proxy.sql.database import Database

# No message from a client may be larger, so that an approval can show any statement whole.
MAX_MESSAGE = MAX_SHOWN_BODY
_MAX_AUDITED_ERROR = 1000


class Session(Generic[S]):
    """Each method that raises a Refusal has recorded it. The front end gives the client its `message`."""

    def __init__(self, database: "Database", grant: Grant, client: Wire) -> None:
        self.database, self.grant, self.client, self.options = database, grant, client, database.options
        # The name of the database that statements run in.
        self.name = self.options.database
        self.reading: S | None = None
        # The connection on which a statement is running now.
        self.running: S | None = None
        self.cancelled = asyncio.Event()
        # The protocol's own name for this session, by which its client can cancel a statement.
        self.key: object = None
        self.masks: list[str] = []
        self._held = ExitStack()
        self._inspector = StatementInspector(database.inspector, database.kind)
        # Takes memory from the call's budget until the session ends, as for a prepared statement.
        self.take_memory = self._held.enter_context(grant.holding())

    async def reader(self) -> S:
        """Return the read-only connection. It is logged in to when it is first needed, and again if it was lost."""
        if self.reading and not self.reading.closed:
            return self.reading
        self.drop_reader()
        action: LoginAction[S] = LoginAction(self.database, self.name)
        async with self._recorded(action.record):
            if self not in self.database.sessions:
                self._held.enter_context(self.database.place_for(self))
            decision = await self.database.gate.admit(self.grant, action)
            await self.database.gate.carry_out(self.grant, action, decision)
            self.reading, self.masks = action.result(), action.masks
        return self.reading

    def drop_reader(self) -> None:
        if self.reading:
            self.reading.close()
        self.reading = None

    def use(self, name: str) -> None:
        """Run later statements in another database of the same server."""
        self.name = name
        self.drop_reader()
        self._inspector.close()

    async def switch_to(self, name: str) -> None:
        """Use another database, and log in to it now. After a Refusal, the session is still in the former one."""
        former = self.name
        self.use(name)
        try:
            await self.reader()
        except Refusal:
            self.use(former)
            raise

    async def judge(self, statement: Statement) -> Judgement:
        """This sends nothing of the statement. The read-only connection must be idle, since lookups use it."""
        await self.reader()
        try:
            return await self._inspector.judge(statement, self._look_up)
        except ValueError as error:
            refusal = Refusal(400, f"it cannot be judged: {one_line(str(error), 500)}")
        except Refusal as error:
            refusal = error
        raise await self.refused(refusal)

    async def refused(self, refusal: Refusal, judgement: Judgement | None = None) -> Refusal:
        """Record that the front end itself refuses a statement, and return the refusal for it to raise or send."""
        record = self._record_of(judgement)
        record.error = str(refusal)[:_MAX_AUDITED_ERROR]
        self.database.gate.record(self.grant, record)
        await self.database.gate.slow_down(self.grant)
        return refusal

    async def run(
        self,
        exchange: Exchange[S],
        judgement: Judgement,
        *,
        objection: str | None = None,
        cannot_wait: str | None = None,
    ) -> Result:
        """Take a statement through the gate. When this returns, the client has been sent the whole reply.

        After a Refusal, it has been sent none of it. `objection` is the front end's own reason why it cannot run now,
        which is given only if the gate would not refuse it anyway. `cannot_wait` is given only if the gate would ask.
        """
        self.cancelled.clear()
        if not judgement.writes:
            await self.reader()
        async with self._recorded(record := self._record_of(judgement)):
            with self.grant.holding() as take_memory:
                take_memory(len(exchange.statement.text) + len(exchange.exact))
                action = StatementAction(self, exchange, judgement, record, take_memory)
                if judgement.objection:
                    raise CodedRefusal(403, one_line(judgement.objection, 800), judgement.code)
                decision = await self.database.gate.admit(self.grant, action)
                if objection := objection or (cannot_wait if decision.verdict == "ask" else None):
                    record.decision = "refuse"
                    raise Refusal(409, objection)
                try:
                    await self.database.gate.carry_out(self.grant, action, decision)
                finally:
                    if judgement.writes and record.identity:  # What the inspector has looked up may have changed.
                        self._inspector.close()
                return await action.relay_reply()

    def find(self, key: object) -> "Session[S] | None":
        """Return the session of this call that has this key. No call can reach another's."""
        return next((each for each in self.database.sessions if each.grant is self.grant and each.key == key), None)

    async def cancel(self) -> None:
        """Stop the session's statement, or its wait for an approval."""
        self.cancelled.set()
        if self.running:
            await self.database.cancel(self.running)

    def close(self) -> None:
        self.drop_reader()
        self._inspector.close()
        self._held.close()
        self.client.close()

    async def _look_up(self, query: str, arguments: list[str]) -> Rows | None:
        server = await self.reader()
        try:
            return await asyncio.wait_for(
                server.look_up(query, arguments), self.options.statement_seconds + GRACE_SECONDS
            )
        except (OSError, EOFError, Malformed):
            self.drop_reader()
            return None

    def _record_of(self, judgement: Judgement | None) -> ActionRecord:
        record = ActionRecord("STATEMENT", self.database.url(self.name), "refuse", self.database.name)
        if judgement:
            record.method, record.operation = judgement.verbs[0], one_line(judgement.outline, 500) or None
            record.effect = "secret" if judgement.secret else "write" if judgement.writes else "read"
        return record

    @asynccontextmanager
    async def _recorded(self, record: ActionRecord) -> AsyncIterator[None]:
        try:
            yield
        except (OSError, EOFError, ClientCutOff) as error:
            record.error = str(error) if isinstance(error, ClientCutOff) else "the connection broke"
            raise ConnectionAbortedError from None
        except Exception as error:
            refusal = as_refusal(error)
            record.error = str(refusal)[:_MAX_AUDITED_ERROR]
            await self.database.gate.slow_down(self.grant)
            raise refusal from None
        finally:
            self.database.gate.record(self.grant, record)
