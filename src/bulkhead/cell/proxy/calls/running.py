"""Carries the streams of one call between its caller and the guest. Nothing that the guest sends is trusted."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from typing import Any

from websockets.asyncio.server import ServerConnection

from bulkhead.cell.messages.calls import CallEnd
from bulkhead.cell.messages.sandbox_proxy import CallExit, StartCall
from bulkhead.cell.messages.supervisor_proxy import CallLimits
from bulkhead.cell.proxy.calls.call_input import CallInput
from bulkhead.cell.proxy.calls.turns import TakingTurns, Turns
from bulkhead.cell.proxy.gate.grant import Grant
from bulkhead.common.ids import new_id
from bulkhead.common.ipc.frames import (
    CHUNK,
    FAILED,
    MAX_CONNECTIONS,
    SANDBOX_STOPPED,
    TIMED_OUT,
    WORK_SECONDS,
    Channel,
    pack,
)
from bulkhead.common.ipc.link import Link, Stream
from bulkhead.common.ipc.message import decode, encode
from bulkhead.common.limits import MIB
from bulkhead.common.tasks import Clock, Tasks, race

_MAX_PROBLEM = 1000
# Serves one connection that a call has made to the proxy, at this loopback address.
Serve = Callable[[Grant, TakingTurns, str], Coroutine[Any, Any, None]]
Output = Callable[[bytes], Awaitable[None]]


class RunningCall:
    def __init__(
        self,
        caller: ServerConnection,
        link: Link,
        serve: Serve,
        grant: Grant,
        start: StartCall,
        limits: CallLimits,
    ) -> None:
        self._link, self._serve, self._grant, self._start, self._limits = link, serve, grant, start, limits
        self.input, self.tell_caller = CallInput(caller), caller.send
        self._seconds = grant.clock.seconds
        self._connections, self._turns = Tasks(), Turns()

    def replace_command(self, argv: list[str], data: bytes) -> None:
        """Run a command of the proxy's own choice, with this as its whole input."""
        self._start = replace(self._start, argv=argv, stdin=True)
        pieces = [data[start : start + CHUNK] for start in range(0, len(data), CHUNK)]
        self.input.kept = [pack(Channel.STDIN, piece) for piece in (*pieces, b"")]

    async def run(self) -> CallEnd:
        return await self._run(self._start, self.tell_caller, None)

    async def rehearse(self, output: Output, take_memory: Callable[[int], None]) -> CallEnd:
        """Run the command on a copy of its /scratch, and keep its input for the real run."""
        # A commit that the command makes must have the same ID in both runs, or its push would ask afresh.
        dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"@{int(time.time())} +0000")
        self._start = replace(self._start, env=dates | self._start.env)
        return await self._run(replace(self._start, rehearsal=True), output, take_memory)

    async def _run(self, start: StartCall, output: Output, keep: Callable[[int], None] | None) -> CallEnd:
        """When this returns, the command's processes and connections are gone."""
        # The name on the link is the proxy's own, so that no caller can pick one that another call has.
        name, stream = new_id("c"), None
        self._grant.clock = Clock(self._seconds)
        try:
            # However many approvals it asks for, a call waits no longer in all than one of them lasts.
            async with asyncio.timeout(self._seconds + self._limits.approval_seconds), self._grant.clock.running():
                stream = self._link.open(f"/call/{name}")
                await stream.send(encode(start))
                reading = self._from_guest(name, stream, output)
                end: CallEnd = await (race(reading, self.input.feed(stream, keep)) if start.stdin else reading)
                return end
        except TimeoutError:
            return CallEnd(TIMED_OUT, f"The call was ended at its time limit of {self._seconds:g} s.")
        except (ConnectionError, ValueError):
            return CallEnd(FAILED, SANDBOX_STOPPED)
        finally:
            if stream:  # The guest kills a call's processes when its stream closes.
                stream.close()
            await self._connections.stop()

    async def _from_guest(self, name: str, stream: Stream, output: Output) -> CallEnd:
        """Pass on the call's output until it ends. Raises ValueError if the guest breaks the protocol."""
        room = self._limits.output_mib * MIB
        while True:
            frame = await stream.receive()
            channel, payload = frame[0], frame[1:]
            if channel in (Channel.STDOUT, Channel.STDERR):
                await output(frame[: room + 1])
                await asyncio.sleep(0)  # A call that prints without pause must not keep the loop to itself.
                room -= len(payload)
                if room < 0:
                    passed = f"its output passed {self._limits.output_mib} MiB"
                    return CallEnd(FAILED, f"The call was ended when {passed}. Filter it, or write it to /scratch.")
            elif channel == Channel.CONNECTION:
                number, _, address = payload[:40].decode().partition(" ")
                self._accept(self._link.open(f"/connection/{name}/{int(number)}"), address)
            elif channel == Channel.WORKING:
                self._grant.clock.count_anyway(WORK_SECONDS)
            elif channel == Channel.EXIT:
                said = decode(payload, CallExit)
                return CallEnd(said.exit_code & 0xFF, said.problem and said.problem[:_MAX_PROBLEM])
            else:
                raise ValueError("the guest sent a frame of no known kind")

    def _accept(self, connection: Stream, address: str) -> None:
        if len(self._connections) >= 2 * MAX_CONNECTIONS:
            connection.close()
        else:
            self._connections.start(self._serve(self._grant, TakingTurns(connection, self._turns), address))
