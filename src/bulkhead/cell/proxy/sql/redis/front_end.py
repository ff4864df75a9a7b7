"""Serves one client as Redis would. Commands about the connection itself are answered here, and never passed on."""

import asyncio
import re

from bulkhead.cell.proxy.refusal import Refusal
from bulkhead.cell.proxy.sql.redis import resp
from bulkhead.cell.proxy.sql.redis.exchange import Commands, statement_of
from bulkhead.cell.proxy.sql.redis.resp import Error, encoded
from bulkhead.cell.proxy.sql.redis.server import RedisServer
from bulkhead.cell.proxy.sql.session import MAX_MESSAGE, Session
from bulkhead.cell.proxy.sql.wire import Malformed
from bulkhead.connectors.redis.commands import name_of
from bulkhead.connectors.redis.text import Words, keyword

_OK = b"+OK\r\n"
_MAX_NAME = 200
_NO_WATCH = (
    "WATCH cannot hold while an approval waits. Read what you need, and then send MULTI, the commands and EXEC "
    "without it"
)


async def serve(session: Session[RedisServer]) -> None:
    client = _Client(session)
    while not client.done:
        try:
            words = await resp.read_command(session.client, MAX_MESSAGE)
            answer = await client.answer(words) if words else b""
        except Refusal as refusal:
            answer = resp.error(refusal.message)
        except Malformed as error:
            await session.refused(Refusal(400, f"protocol error: {error}"))
            answer, client.done = resp.error(f"Protocol error: {error}"), True
        if answer:
            await session.client.write(answer)


class _Client:
    def __init__(self, session: Session[RedisServer]) -> None:
        self._session, self.done = session, False
        self._protocol, self._name = 2, b""
        # The commands since MULTI. The server gets none of them before EXEC.
        self._queue: list[Words] | None = None
        self._queued_bytes = self._queued_words = 0
        self._spoiled = False

    async def answer(self, words: Words) -> bytes:
        """Return what the client is to be sent, unless it has been sent already."""
        name = name_of(words)
        if name == "QUIT":
            self.done = True
            return _OK
        if name == "RESET":
            self._protocol, self._name, self._queue = 2, b"", None
            self._session.use(self._session.options.database)
            return b"+RESET\r\n"
        if self._queue is not None:
            return await self._in_transaction(name, words, self._queue)
        match name, words[name.count(" ") + 1 :]:
            case ("AUTH", [_] | [_, _]) | ("UNWATCH", []) | ("CLIENT SETINFO", [_, _]) | ("CLIENT CAPA", [_, *_]):
                return _OK
            case "CLIENT SETNAME", [given]:
                self._name = given[:_MAX_NAME]
                return _OK
            case "CLIENT GETNAME", []:
                return encoded(self._name) if self._name else b"_\r\n" if self._protocol == 3 else encoded(None)
            case "CLIENT MAINT_NOTIFICATIONS", _:  # redis-py tries this as it connects.
                return resp.error("unknown subcommand 'MAINT_NOTIFICATIONS'")
            case "HELLO", arguments:
                return await self._hello(arguments)
            case "SELECT", [number]:
                return await self._select(number)
            case "MULTI", []:
                self._queue, self._queued_bytes, self._queued_words, self._spoiled = [], 0, 0, False
                return _OK
            case "EXEC" | "DISCARD", _:
                return resp.error(f"{name} without MULTI")
            case "WATCH", _:
                raise await self._session.refused(Refusal(403, _NO_WATCH))
            case "AUTH" | "UNWATCH" | "SELECT" | "MULTI" | "CLIENT SETNAME" | "CLIENT GETNAME" | "CLIENT SETINFO", _:
                return resp.error(f"wrong number of arguments for '{name.lower()}' command")
        return await self._run([words], is_transaction=False)

    async def _in_transaction(self, name: str, words: Words, queue: list[Words]) -> bytes:
        if name == "MULTI":
            return resp.error("MULTI calls can not be nested")
        if name in ("EXEC", "DISCARD"):
            self._queue = None
            if name == "DISCARD":
                return _OK
            if self._spoiled:
                return encoded(Error("EXECABORT Transaction discarded because of previous errors."))
            return await self._run(queue, is_transaction=True) if queue else encoded([])
        self._queued_bytes += sum(map(len, words))
        self._queued_words += len(words)
        if not self._spoiled and (self._queued_bytes > MAX_MESSAGE or self._queued_words > resp.MAX_WORDS):
            self._spoiled = True
            limits = f"{MAX_MESSAGE:,} bytes and {resp.MAX_WORDS:,} words"
            raise await self._session.refused(Refusal(413, f"a transaction may have {limits} at most. Split it"))
        if not self._spoiled:
            queue.append(words)
        return b"+QUEUED\r\n"

    async def _run(self, commands: list[Words], *, is_transaction: bool) -> bytes:
        statement = statement_of(commands, self._session.name, is_transaction=is_transaction)
        judgement = await self._session.judge(statement)
        exchange = Commands(commands, statement, judgement, self._protocol, is_transaction=is_transaction)
        await self._session.run(exchange, judgement)
        self.done = exchange.hangs_up
        return b""

    async def _select(self, number: bytes) -> bytes:
        if not re.fullmatch(rb"0|[1-9][0-9]{0,8}", number):
            return resp.error("DB index is out of range")
        if number.decode() != (self._session.name or "0"):
            await self._session.switch_to(number.decode())
        return _OK

    async def _hello(self, arguments: Words) -> bytes:
        if arguments and arguments[0] not in (b"2", b"3"):
            return encoded(Error("NOPROTO unsupported protocol version"))
        protocol, options, name = int(arguments[0]) if arguments else self._protocol, arguments[1:], self._name
        if len(options) >= 2 and keyword(options[0]) == "SETNAME":
            options = options[2:] + options[:2]
        if len(options) >= 3 and keyword(options[0]) == "AUTH":
            options = options[3:]
        if len(options) == 2 and keyword(options[0]) == "SETNAME":
            name = options[1][:_MAX_NAME]
        elif options:
            return resp.error("Syntax error in HELLO option")
        server = await self._session.reader()
        try:
            about = await asyncio.wait_for(server.hello(protocol), self._session.options.statement_seconds)
        except (OSError, EOFError, Malformed):
            self._session.drop_reader()
            raise await self._session.refused(Refusal(502, "the server did not answer HELLO")) from None
        if not isinstance(about, list):
            return encoded(Error("NOPROTO the server does not take HELLO"))
        self._protocol, self._name = protocol, name
        # A module's entry has its arguments, which may hold a credential.
        values: list[resp.Value] = [[] if isinstance(each, list) else each for each in about]
        head = b"%%%d\r\n" % (len(values) // 2) if protocol == 3 else b"*%d\r\n" % len(values)
        return head + b"".join(map(encoded, values))
