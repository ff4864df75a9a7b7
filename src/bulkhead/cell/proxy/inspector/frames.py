"""The inspector's end of its one socket."""

from collections.abc import Callable
from dataclasses import dataclass
from io import BufferedReader, BufferedWriter

from bulkhead.cell.messages.proxy_inspector import LENGTH, Found, Invalid
from bulkhead.common.ipc.message import encode


@dataclass(frozen=True)
class Frames:
    reader: BufferedReader
    writer: BufferedWriter

    def receive(self) -> bytes:
        return self.reader.read(LENGTH.unpack(self.reader.read(LENGTH.size))[0])

    def send(self, data: bytes) -> None:
        self.writer.write(LENGTH.pack(len(data)) + data)
        self.writer.flush()

    def answer(self, work: Callable[[], object]) -> None:
        """Send what a parser finds, or why it failed. Only a ValueError's own words are passed on."""
        try:
            reply = encode(Found(work()))
        except MemoryError:
            raise
        except Exception as error:
            reason = str(error) if isinstance(error, ValueError) else f"it could not be read ({type(error).__name__})"
            reply = encode(Invalid(reason[:2000]))
        self.send(reply)
