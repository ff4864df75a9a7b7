"""The protocol's packets and the fields in them. Both sides use the 4.1 protocol with EOF packets."""

import struct
from dataclasses import dataclass

from bulkhead.cell.proxy.sql.wire import Malformed, Wire

# A payload of this size goes on in the next packet.
FULL = 0xFFFFFF
UTF8MB4 = 45

# Capabilities. Without the first, MariaDB would use its own extensions.
LONG_PASSWORD, LONG_FLAG, CONNECT_WITH_DB, PROTOCOL_41, SSL, TRANSACTIONS = 1, 4, 8, 1 << 9, 1 << 11, 1 << 13
SECURE_CONNECTION, MULTI_STATEMENTS, MULTI_RESULTS, PS_MULTI_RESULTS = 1 << 15, 1 << 16, 1 << 17, 1 << 18
PLUGIN_AUTH, LONG_AUTH_DATA = 1 << 19, 1 << 21
BASIC = LONG_PASSWORD | LONG_FLAG | PROTOCOL_41 | TRANSACTIONS | SECURE_CONNECTION | MULTI_RESULTS | PS_MULTI_RESULTS

# The flags of a session's status.
IN_TRANSACTION, AUTOCOMMIT, MORE_RESULTS = 1, 2, 8

QUIT, INIT_DB, QUERY, FIELD_LIST, STATISTICS, PING = 1, 2, 3, 4, 9, 14
PREPARE, EXECUTE, SEND_LONG_DATA, CLOSE, RESET, SET_OPTION, RESET_CONNECTION = 22, 23, 24, 25, 26, 27, 31

_WIDTHS = {0xFC: 2, 0xFD: 3, 0xFE: 8}


class Fields:
    """Reads a payload from its start. Raises Malformed where that ends too early."""

    def __init__(self, payload: bytes) -> None:
        self._payload, self._position = payload, 0

    @property
    def left(self) -> int:
        return len(self._payload) - self._position

    def take(self, size: int) -> bytes:
        if size > self.left:
            raise Malformed("a packet ends too early")
        self._position += size
        return self._payload[self._position - size : self._position]

    def rest(self) -> bytes:
        return self.take(self.left)

    def integer(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def length(self) -> int:
        first = self.integer(1)
        if first in (0xFB, 0xFF):
            raise Malformed("a packet has no length where one belongs")
        return self.integer(_WIDTHS[first]) if first in _WIDTHS else first

    def counted(self) -> bytes:
        return self.take(self.length())

    def nullable(self) -> bytes | None:
        if self._payload[self._position : self._position + 1] != b"\xfb":
            return self.counted()
        self.take(1)
        return None

    def terminated(self) -> bytes:
        """Some peers leave out the NUL after a packet's last field."""
        value = self._payload[self._position :].partition(b"\0")[0]
        self.take(min(len(value) + 1, self.left))
        return value


def length(number: int) -> bytes:
    if number < 0xFB:
        return bytes([number])
    first, width = next((first, width) for first, width in _WIDTHS.items() if number < 256**width)
    return bytes([first]) + number.to_bytes(width, "little")


def counted(value: bytes) -> bytes:
    return length(len(value)) + value


def framed(payload: bytes, sequence: int) -> bytes:
    return len(payload).to_bytes(3, "little") + bytes([sequence % 256]) + payload


async def read_packet(wire: Wire, limit: int) -> tuple[int, bytes]:
    """Return the next packet's sequence number and payload. `limit` must be below FULL."""
    header = await wire.exactly(4)
    if (size := int.from_bytes(header[:3], "little")) > limit:
        raise Malformed(f"a packet is larger than {limit:,} bytes")
    return header[3], await wire.exactly(size)


@dataclass(frozen=True)
class Ok:
    """The end of a statement that worked. After rows, it is sent as an EOF packet."""

    rows: int = 0
    last_id: int = 0
    status: int = 0
    warnings: int = 0
    info: bytes = b""
    after_rows: bool = False

    def payload(self, status: int) -> bytes:
        if self.after_rows:
            return struct.pack("<BHH", 0xFE, self.warnings, status)
        start = b"\0" + length(self.rows) + length(self.last_id) + struct.pack("<HH", status, self.warnings)
        return start + (counted(self.info) if self.info else b"")


@dataclass(frozen=True)
class Error:
    code: int
    message: str
    state: str = "HY000"

    def payload(self) -> bytes:
        # The clients keep 512 bytes of a message.
        return struct.pack("<BHc5s", 0xFF, self.code, b"#", self.state.encode()) + self.message.encode()[:2000]


def is_eof(payload: bytes) -> bool:
    return payload[:1] == b"\xfe" and len(payload) < 9


def ending(payload: bytes) -> Ok | Error:
    """Read an OK, EOF or error packet."""
    fields = Fields(payload)
    first = fields.integer(1)
    if first == 0xFF:
        code = fields.integer(2)
        state = fields.take(6)[1:].decode(errors="replace") if payload[3:4] == b"#" else "HY000"
        return Error(code, fields.rest().decode(errors="replace"), state)
    if is_eof(payload):
        return Ok(warnings=fields.integer(2), status=fields.integer(2), after_rows=True)
    if first:
        raise Malformed("a packet is not of the kind that was expected")
    return Ok(
        fields.length(), fields.length(), fields.integer(2), fields.integer(2), fields.counted() if fields.left else b""
    )


def utf8(data: bytes) -> str:
    """Raises ValueError, with advice."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise ValueError("it is not in UTF-8. Give binary values in hex, or as a prepared statement's") from None
