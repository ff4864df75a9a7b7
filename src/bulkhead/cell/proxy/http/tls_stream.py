"""The server's side of TLS, over a stream of the link."""

import ssl
from contextlib import suppress

from bulkhead.cell.proxy.http.streams import Duplex
from bulkhead.common.ipc.frames import CHUNK


class Tls:
    def __init__(self, stream: Duplex, context: ssl.SSLContext, received: bytes) -> None:
        self._stream = stream
        self._in, self._out = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._in, self._out, server_side=True)
        self._in.write(received)

    async def handshake(self) -> str | None:
        """Return the server name that the client sent, if any."""
        while True:
            try:
                self._tls.do_handshake()
                return getattr(self._tls, "sent_name", None)
            except ssl.SSLWantReadError:
                pass
            finally:
                await self._flush()
            if not await self._fill():
                raise ConnectionResetError("the client left during the handshake")

    async def read(self) -> bytes:
        while True:
            try:
                return self._tls.read(CHUNK)
            except ssl.SSLWantReadError:
                if not await self._fill():
                    return b""
            except ssl.SSLError:
                return b""

    async def write(self, data: bytes) -> None:
        self._tls.write(data)
        await self._flush()

    async def finish(self) -> None:
        with suppress(ssl.SSLError):
            self._tls.unwrap()
        await self._flush()

    def close(self) -> None:
        self._stream.close()

    async def _fill(self) -> int:
        return self._in.write(await self._stream.read())

    async def _flush(self) -> None:
        if data := self._out.read():
            await self._stream.write(data)
