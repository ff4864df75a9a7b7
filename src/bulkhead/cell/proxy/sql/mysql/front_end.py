"""Speaks to one client as a MySQL server would."""

import asyncio
import struct
from contextlib import ExitStack
from itertools import count

from bulkhead.cell.proxy.refusal import Refusal
from bulkhead.cell.proxy.sql.mysql import greeting, packets
from bulkhead.cell.proxy.sql.mysql.exchange import REFUSED, Read, Write
from bulkhead.cell.proxy.sql.mysql.packets import Error, Fields, Ok
from bulkhead.cell.proxy.sql.mysql.plan import SENT, Plan, Transaction
from bulkhead.cell.proxy.sql.mysql.prepared import Prepared
from bulkhead.cell.proxy.sql.mysql.results import Output
from bulkhead.cell.proxy.sql.mysql.server import MysqlServer
from bulkhead.cell.proxy.sql.server import LoginRefused
from bulkhead.cell.proxy.sql.session import MAX_MESSAGE, Session
from bulkhead.cell.proxy.sql.wire import Malformed
from bulkhead.common.ipc.message import typed
from bulkhead.connectors.base.database import Judgement, Parameter, Statement

_LOGIN_SECONDS = 30
_MAX_HELLO = 65536
_MAX_PREPARED, _MAX_PARAMETERS = 1000, 65535
_TOO_MANY_CONNECTIONS, _SYNTAX, _BAD_PACKET, _NO_SUCH_STATEMENT = 1040, 1064, 1835, 1243
# MySQL's client sends this as it connects, and learns from the error that the server knows dollar quotes.
_DOLLAR_PROBE = b"select $$"
_PARAMETER = b"\3def\0\0\0\1?\0\x0c" + struct.pack("<HIBHB2x", 63, 0, 253, 128, 0)


async def serve(session: Session[MysqlServer]) -> None:
    front_end = FrontEnd(session)
    try:
        if await front_end.log_in():
            while await front_end.serve_command():
                pass
    except Malformed as error:
        refusal = await session.refused(Refusal(400, str(error)))
        await front_end.send(Error(_BAD_PACKET, refusal.message, "08S01").payload())
    finally:
        front_end.forget_statements()


class FrontEnd:
    def __init__(self, session: Session[MysqlServer]) -> None:
        self._session, self._transaction = session, Transaction()
        self._sequence = 0
        self._context: dict[str, bool] = {}
        self._ids = count(1)
        # Each has the memory that it takes from the call's budget.
        self._prepared: dict[int, tuple[Prepared, ExitStack]] = {}
        self._long_data, self._long_bytes = ExitStack(), 0

    async def send(self, *payloads: bytes) -> None:
        first, self._sequence = self._sequence, self._sequence + len(payloads)
        await self._session.client.write(b"".join(map(packets.framed, payloads, count(first))))

    async def _ok(self) -> None:
        await self.send(Ok().payload(self._transaction.status))

    async def _receive(self, sequence: int, limit: int) -> bytes:
        self._sequence = sequence + 1
        found, payload = await packets.read_packet(self._session.client, limit)
        if found != sequence:
            raise Malformed("a packet is out of order")
        return payload

    async def log_in(self) -> bool:
        """Drivers adapt to the version in the greeting, so the proxy logs in to the real server first."""
        session, refusal, version = self._session, None, "8.0.0"
        try:
            server = await session.reader()
            version, self._context = server.version, {"mariadb": server.is_mariadb, "ignores_case": server.ignores_case}
        except Refusal as error:
            refusal = error  # Some clients hide an error that comes in place of the greeting.
        session.key = connection_id = greeting.new_id()
        await self.send(greeting.greeting(version, connection_id))
        hello = greeting.read_hello(await asyncio.wait_for(self._receive(1, _MAX_HELLO), _LOGIN_SECONDS))
        try:
            if refusal:
                raise refusal
            await self._use(hello.database or session.name)
        except Refusal as error:
            await self.send(_as_error(error, logging_in=True).payload())
            return False
        await self.send(*([b"\x01\x03"] if hello.awaits_fast_path else []), Ok().payload(self._transaction.status))
        return True

    async def serve_command(self) -> bool:
        """Return whether the client stays."""
        fields = Fields(await self._receive(0, min(MAX_MESSAGE, packets.FULL - 1)))
        if (command := fields.integer(1)) == packets.QUIT:
            return False
        try:
            await self._command(command, fields)
        except Refusal as refusal:
            await self.send(_as_error(refusal).payload())
        return True

    async def _command(self, command: int, fields: Fields) -> None:
        match command:
            case packets.QUERY:
                if (data := fields.rest()) == _DOLLAR_PROBE:
                    await self.send(Error(_SYNTAX, "You have an error in your SQL syntax", "42000").payload())
                else:
                    await self._run(await self._text(data), [], None)
            case packets.PREPARE:
                await self._prepare(await self._text(fields.rest()))
            case packets.EXECUTE:
                await self._execute(fields)
            case packets.SEND_LONG_DATA:
                self._add_long_data(fields)
            case packets.CLOSE:
                if found := self._prepared.pop(fields.integer(4), None):
                    found[1].close()
                    self._release_long_data()
            case packets.RESET:
                if prepared := await self._find(fields):
                    prepared.long_data.clear()
                    self._release_long_data()
                    await self._ok()
            case packets.INIT_DB:
                await self._use(greeting.database_name(fields.rest()))
                await self._ok()
            case packets.RESET_CONNECTION:
                self.forget_statements()
                self._transaction = Transaction()
                self._session.drop_reader()
                await self._ok()
            case packets.PING:
                await self._session.reader()
                await self._ok()
            case packets.FIELD_LIST | packets.SET_OPTION:  # The first only serves the client's completion of names.
                await self.send(Ok(after_rows=True).payload(self._transaction.status))
            case packets.STATISTICS:
                await self.send(b"Bulkhead's proxy keeps no statistics. Use SHOW GLOBAL STATUS.")
            case _ if command <= packets.RESET_CONNECTION + 1:
                reason = f"the protocol's command {command} is not offered. Use SQL, or open a new connection"
                raise await self._session.refused(Refusal(403, reason))
            case _:
                raise Malformed(f"the protocol has no command {command}")

    async def _text(self, data: bytes) -> str:
        try:
            return packets.utf8(data)
        except ValueError as error:
            raise await self._session.refused(Refusal(400, str(error))) from None

    async def _judge(self, text: str, parameters: list[Parameter]) -> tuple[Statement, Judgement, Plan]:
        statement = Statement(text, self._session.name, parameters, self._context)
        judgement = await self._session.judge(statement)
        try:
            return statement, judgement, typed(judgement.details, Plan)
        except ValueError:
            raise await self._session.refused(Refusal(403, "the inspector gave no plan for it"), judgement) from None

    async def _run(self, text: str, parameters: list[Parameter], bound: bytes | None) -> None:
        session, transaction = self._session, self._transaction
        statement, judgement, plan = await self._judge(text, parameters)
        if judgement.writes:
            is_kill = judgement.verbs == ["KILL"]  # No transaction has a part in that.
            if not (is_kill and await self._kill_own(plan)):
                write = Write(statement, plan, transaction, bound, opaque=judgement.opaque)
                await session.run(write, judgement, objection=None if is_kill else transaction.objection(plan))
            return
        read = Read(statement, plan, transaction, bound)
        if judgement.objection or judgement.secret or any(step.handling in SENT for step in plan.steps):
            await session.run(read, judgement)
            return
        if plan.steps[0].handling == "use":
            await self._use(greeting.database_name(plan.steps[0].argument.encode()))
        await read.acknowledge(Output(session.client.write, MAX_MESSAGE))

    async def _kill_own(self, plan: Plan) -> bool:
        """A client cancels a statement with a KILL for the ID in its greeting, which the server never sees."""
        number = plan.steps[0].argument
        if len(plan.steps) > 1 or len(number) != 10 or not number.isdecimal():
            return False
        if not (other := self._session.find(int(number))):
            return False
        await other.cancel()
        await self._ok()
        if not plan.only_query:
            other.client.close()
        return True

    async def _use(self, name: str) -> None:
        if name != self._session.name:
            await self._session.switch_to(name)

    async def _prepare(self, text: str) -> None:
        """The reply names no columns. Clients take them from each result, as they must for SHOW."""
        session = self._session
        _, judgement, plan = await self._judge(text, [])
        if len(plan.steps) > 1 or plan.parameters > _MAX_PARAMETERS:
            reason = f"only one statement can be prepared at a time, with up to {_MAX_PARAMETERS:,} parameters"
            raise await session.refused(Refusal(400, reason), judgement)
        if len(self._prepared) >= _MAX_PREPARED:
            reason = f"a connection may have {_MAX_PREPARED:,} prepared statements. Close some first"
            raise await session.refused(Refusal(429, reason), judgement)
        with ExitStack() as held:
            held.enter_context(session.grant.holding())(len(text) + 64 * plan.parameters)
            number = next(self._ids)
            self._prepared[number] = Prepared(text, session.name, plan.parameters), held.pop_all()
        definitions = [_PARAMETER] * plan.parameters
        end = [Ok(after_rows=True).payload(self._transaction.status)] if definitions else []
        await self.send(struct.pack("<xIHH3x", number, 0, plan.parameters), *definitions, *end)

    async def _find(self, fields: Fields) -> Prepared | None:
        if found := self._prepared.get(fields.integer(4)):
            return found[0]
        await self.send(Error(_NO_SUCH_STATEMENT, "Unknown prepared statement handler").payload())
        return None

    async def _execute(self, fields: Fields) -> None:
        if not (prepared := await self._find(fields)):
            return
        fields.take(5)  # A client that asks for a cursor takes a whole result too.
        parameters, bound = prepared.bind(fields)
        self._release_long_data()
        if prepared.database != self._session.name:
            raise await self._session.refused(Refusal(409, "it was prepared in another database. Prepare it again"))
        await self._run(prepared.text, parameters, bound)

    def _add_long_data(self, fields: Fields) -> None:
        """This command has no reply, so whatever is wrong with it ends the connection."""
        found, position, data = self._prepared.get(fields.integer(4)), fields.integer(2), fields.rest()
        if not found or position >= found[0].count:
            raise Malformed("data was sent for a parameter that does not exist")
        self._long_bytes += len(data) + 64
        if self._long_bytes > MAX_MESSAGE:
            raise Malformed(f"the parameters that were sent ahead are larger than {MAX_MESSAGE:,} bytes")
        try:
            self._long_data.enter_context(self._session.grant.holding())(len(data) + 64)
        except Refusal as refusal:
            raise Malformed(str(refusal)) from None
        found[0].long_data.setdefault(position, bytearray()).extend(data)

    def _release_long_data(self) -> None:
        if self._long_bytes and not any(prepared.long_data for prepared, _ in self._prepared.values()):
            self._long_data.close()
            self._long_bytes = 0

    def forget_statements(self) -> None:
        while self._prepared:
            self._prepared.popitem()[1][1].close()
        self._release_long_data()


def _as_error(refusal: Refusal, *, logging_in: bool = False) -> Error:
    if isinstance(refusal, LoginRefused):
        return Error(int(refusal.code), refusal.message)
    return Error(_TOO_MANY_CONNECTIONS if logging_in and refusal.status == 429 else REFUSED, refusal.message)
