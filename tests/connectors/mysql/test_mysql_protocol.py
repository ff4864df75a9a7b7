"""Seeded fuzzing of the parsers for both sides, in this process."""

import asyncio
import random
import struct
import tracemalloc
from collections import Counter
from contextlib import nullcontext, suppress
from types import SimpleNamespace

import pytest

from bulkhead.cell.proxy.refusal import Refusal
from bulkhead.cell.proxy.sql.mysql import front_end, results
from bulkhead.cell.proxy.sql.mysql.login import Handshake
from bulkhead.cell.proxy.sql.mysql.packets import Fields, Ok, counted
from bulkhead.cell.proxy.sql.mysql.prepared import Prepared
from bulkhead.cell.proxy.sql.mysql.server import MysqlServer
from bulkhead.cell.proxy.sql.wire import Malformed, Wire
from bulkhead.common.limits import MIB
from tests.connectors.mysql.rig import inspected, packet

HELLO = struct.pack("<IIB23x", 0x288208, 0, 45) + b"any\0\3abcorders\0caching_sha2_password\0"
# These are an int, a string, a datetime, a time, a double and a NULL.
BOUND = b"\x20\1\3\0\xfd\0\x0c\0\x0b\0\5\0\6\0" + b"\7\0\0\0\2ab\7\xe4\7\1\2\3\4\5\x08\1\1\0\0\0\2\3\4" + bytes(8)
COMMANDS = [b"\3select 1", b"\x16select ?, ?, ?, ?, ?, ?", b"\x17\1\0\0\0\0\1\0\0\0" + BOUND, b"\x18\1\0\0\0\1\0ab"]
COMMANDS += [b"\x1a\1\0\0\0", b"\x19\1\0\0\0", b"\2mysql", b"\x1f", b"\x0e", b"\4jobs\0", b"\x1b\0\0", b"\x09"]
EOF = b"\xfe\0\0\2\0"
RESULT = [b"\1", b"\3def\0\0\0\1a\0", EOF, b"\2ab", b"\xfb", b"\0", EOF]
GREETING = b"\x0a9.0\0" + struct.pack("<I8sxHBHHB10x13s", 7, b"n" * 8, 0xFFFF, 45, 2, 0xFF, 21, b"n" * 12)
LOGIN = [
    GREETING + b"caching_sha2_password\0",
    b"\xfecaching_sha2_password\0nonce",
    b"\1\4",
    b"\1\3",
    b"\0\0\0\2\0\0\0",
]


class Peer:
    def __init__(self, pieces):
        self._pieces, self.heard = iter(pieces), bytearray()

    async def read(self):
        return next(self._pieces, b"")

    async def write(self, data):
        self.heard += data


def wire_of(data, step):
    return Wire(Peer(data[at : at + step] for at in range(0, len(data), step)))


def numbered(payloads, first=1):
    return b"".join(packet(each, number) for number, each in enumerate(payloads, first))


def mutated(chance, sample):
    data = bytearray(sample)
    for _ in range(chance.randint(1, 2)):
        at = chance.randrange(len(data) + 1)
        piece = chance.choice([b"", b"\0", b"\xfb", b"\xfe", b"\xff", b"\xfe" + b"\xff" * 8, chance.randbytes(1)])
        data[at : at + chance.choice([0, 1, 1, 1, 50])] = piece
    return bytes(data)


def damaged(chance, payloads, frame=numbered):
    """Most damage leaves the framing whole, so that it reaches the parsers behind that."""
    if chance.random() < 0.2:
        return mutated(chance, frame(payloads))
    at = chance.randrange(len(payloads))
    return frame([*payloads[:at], mutated(chance, payloads[at]), *payloads[at + 1 :]])


class RefusingSession:
    """It judges with the real grammar, and refuses to run anything."""

    name, grant = "orders", SimpleNamespace(holding=lambda: nullcontext(lambda size: None))

    def __init__(self, client):
        self.client = client

    async def reader(self):
        return SimpleNamespace(version="9.0", is_mariadb=False, ignores_case=False)

    async def judge(self, statement):
        try:
            return inspected("judge", statement.text)
        except ValueError as error:
            raise Refusal(400, str(error)) from None

    async def refused(self, refusal, judgement=None):
        return refusal

    async def run(self, *_, **__):
        raise Refusal(403, "it reached the gate")

    async def switch_to(self, name):
        self.name = name

    def drop_reader(self):
        pass


def test_whatever_a_client_sends_is_answered_in_whole_packets_or_ends_with_an_error():
    def frame(payloads):
        return packet(payloads[0], 1) + b"".join(map(packet, payloads[1:]))

    async def fuzz():
        chance, seen = random.Random(21), Counter()
        for _ in range(800):
            payloads = [HELLO, COMMANDS[1], *chance.choices(COMMANDS, k=2), COMMANDS[2]]
            wire = wire_of(damaged(chance, payloads, frame) + packet(b"\1"), chance.randint(1, 60))
            with suppress(EOFError):
                await front_end.serve(RefusingSession(wire))
            fields, replies = Fields(bytes(wire.stream.heard)), []
            while fields.left:
                replies.append(fields.take(fields.integer(4) & 0xFFFFFF))
            broken = [each for each in replies if each.startswith(b"\xff\x2b\x07#08S01")]
            assert broken in ([], replies[-1:])
            seen.update(broken=len(broken), gate=b"reached the gate" in replies[-1])
        return seen

    assert min(asyncio.run(fuzz()).values()) > 40


def test_the_server_gets_exactly_the_parameters_that_the_approver_sees():
    shown, _ = Prepared("", "", 6).bind(Fields(BOUND))
    assert [each.value for each in shown] == ["7", "ab", "2020-01-02 03:04:05", "-26:03:04", "0.0", None]
    chance, parsed = random.Random(21), 0
    for _ in range(3000):
        try:
            shown, sent = Prepared("", "", 6).bind(Fields(mutated(chance, BOUND)))
        except Malformed:
            continue
        assert Prepared("", "", 6).bind(Fields(sent)) == (shown, sent)
        parsed += 1
    assert parsed > 200


async def relayed(wire, room=MIB, **options):
    client = Peer([])
    end = await results.relay(MysqlServer(wire, None), results.Output(client.write, room), 2, **options)
    return bytes(client.heard), end


def test_whatever_a_server_sends_is_a_result_or_is_malformed():
    async def fuzz():
        chance, passed = random.Random(21), 0
        for _ in range(2000):
            data, step = damaged(chance, RESULT), chance.randint(1, 30)
            with suppress(Malformed, EOFError):
                await MysqlServer(wire_of(data, step), None).look_up("", [])
            with suppress(Malformed, EOFError):
                await MysqlServer(wire_of(data, step), None).prepare("")
            with suppress(Malformed, EOFError, results.TooLarge):
                sent, _ = await relayed(wire_of(data, step), masked=chance.random() < 0.3)
                assert len(sent) <= len(data)
                passed += 1
        return passed

    assert 200 < asyncio.run(fuzz()) < 1900


def test_whatever_a_server_says_in_a_login_never_gets_the_password_without_tls():
    way = SimpleNamespace(tls=False, upstream=SimpleNamespace(label="it"))
    login = SimpleNamespace(way=way, options=SimpleNamespace(username="a"), database="b", password="canary-password")
    switches = [b"\xfemysql_clear_password\0", b"\xfesha256_password\0", b"\1-----BEGIN PUBLIC KEY-----", LOGIN[1]]

    async def fuzz():
        chance, passed = random.Random(21), 0
        for _ in range(2000):
            wire = wire_of(damaged(chance, [LOGIN[0], chance.choice(switches), *LOGIN[2:]]), chance.randint(1, 30))
            with suppress(Malformed, EOFError, Refusal):
                await Handshake(wire, login).run()
                passed += 1
            assert b"canary" not in wire.stream.heard
        return passed

    assert 50 < asyncio.run(fuzz()) < 1900


@pytest.mark.parametrize("step", [1, 3, 1000])
def test_exactly_one_result_is_relayed_however_it_arrives(step):
    wire = wire_of(numbered(RESULT) + numbered(RESULT), step)
    assert asyncio.run(relayed(wire)) == (numbered(RESULT[:-1]), Ok(status=2, after_rows=True))


def test_a_servers_request_for_a_local_file_never_reaches_the_client():
    with pytest.raises(Malformed):
        asyncio.run(relayed(wire_of(packet(b"\xfbnotes.txt", 1), 100)))


def test_a_large_result_is_relayed_in_constant_memory():
    async def drop(data):
        pass

    rows, piece = packet(counted(b"x" * 1000)) * 64, b"x" * 65536
    wide = [(8 * MIB).to_bytes(4, "little"), *[piece] * 128]
    server = MysqlServer(Wire(Peer([numbered(RESULT[:3]), *[rows] * 256, *wide, packet(EOF)])), None)
    output = results.Output(drop, 100 * MIB)
    tracemalloc.start()
    try:
        assert asyncio.run(results.relay(server, output, 2)).after_rows
        assert tracemalloc.get_traced_memory()[1] < MIB
    finally:
        tracemalloc.stop()
    assert output.room < 77 * MIB
