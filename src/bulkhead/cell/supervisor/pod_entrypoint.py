"""python -m bulkhead.cell.supervisor.pod_entrypoint NAME: one compartment, as the only work of its container.

The container gives it what bubblewrap does on a host: its own processes, mounts and secrets. This adds the seccomp
filters, and starts it again when it ends or hangs. It also does so when the compartment loses its link to one that it
calls, so the cell recovers from the bottom up.
"""

import asyncio
import json
import logging
import os
import resource
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

from bulkhead.cell.messages.supervisor_compartment import Stop
from bulkhead.cell.messages.supervisor_identity import ReplaceSecrets
from bulkhead.cell.messages.supervisor_proxy import AwaitGuestLoss
from bulkhead.cell.messages.supervisor_runtime import Reseal
from bulkhead.cell.supervisor import pod_link, pod_settings, visible_files, watchdog
from bulkhead.cell.supervisor.identity_settings import compile_for_identity
from bulkhead.cell.supervisor.pod_mounts import ALIVE, KEYS, READY, SETTINGS, TLS
from bulkhead.cell.supervisor.proxy_settings import compile_for_proxy
from bulkhead.cell.supervisor.sources import Sources
from bulkhead.cell.supervisor.start_messages import start_message
from bulkhead.common.backoff import Backoff
from bulkhead.common.errors import BulkheadError
from bulkhead.common.ipc import rpc
from bulkhead.common.linux import process_filters, seccomp
from bulkhead.common.tasks import race
from bulkhead.config.agent import Agent
from bulkhead.config.load import read_text

log = logging.getLogger(__name__)


class Container:
    def __init__(self, name: str) -> None:
        self._name = name
        # The descriptors that the compartment inherits. Only the gateway has one, which is its listening socket.
        self._inherited: list[int] = []
        self._settings = pod_settings.read(name)
        self._env = {"PATH": "/usr/bin:/bin", "HOME": "/tmp", "LANG": "C.UTF-8", **visible_files.python_env()}
        self._peer: rpc.Peer | None = None
        self._stopping = False
        if name in ("proxy", "identity"):
            self._trust(self._settings.pop("network_ca"))
        if name == "gateway":
            dual = socket.has_dualstack_ipv6()
            family = socket.AF_INET6 if dual else socket.AF_INET
            address = ("", self._settings.pop("port"))
            self._listener = socket.create_server(address, family=family, dualstack_ipv6=dual, backlog=1024)
            self._inherited.append(self._listener.fileno())
        seccomp.install(process_filters.for_processes())
        if name in ("gateway", "runtime"):
            process_filters.forbid_network()  # A pod's containers share its network.

    def _trust(self, ca: str | None) -> None:
        self._env |= visible_files.VisibleFiles(system=False).add_network()
        if ca:
            system = Path(self._env["SSL_CERT_FILE"]).read_text() if "SSL_CERT_FILE" in self._env else ""
            bundle = Path("/tmp/trusted.pem")
            bundle.write_text(f"{system}\n{ca}")
            self._env |= dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), str(bundle))

    async def run(self) -> None:
        link = [pod_link.dial(*self._settings.pop("sandbox"))] if self._name == "proxy" else []
        await race(self._keep_running(), *link)

    async def stop(self) -> None:
        self._stopping = True
        # Every container is told at once, and the runtime needs these two to give up its database.
        if self._name in ("proxy", "identity"):
            await asyncio.sleep(1)
        await self._ask_to_stop()

    async def _ask_to_stop(self) -> None:
        with suppress(BulkheadError, TimeoutError):
            if self._peer:
                await asyncio.wait_for(self._peer.ask(Stop()), 2)

    async def _keep_running(self) -> None:
        backoff = Backoff(first=0.2, longest=10)
        while True:
            try:
                await self._run_once()
                backoff.reset()
                pause = 0.1
            except BulkheadError as error:
                pause = backoff.next()
                log.error("%s", error)
            READY.unlink(missing_ok=True)
            await asyncio.sleep(pause)

    async def _run_once(self) -> None:
        settings, sources = self._settings, None
        if self._name == "gateway":
            pem = "\n".join(read_text(TLS / each) for each in ("tls.crt", "tls.key")) if settings["tls"] else None
            settings = settings | {"listeners": self._inherited, "tls": pem}
        else:
            settings = settings | json.loads(read_text(KEYS / "keys.json"))
        # settings.json holds agent.toml itself, so that manifests from an earlier release keep working.
        if self._name == "proxy":
            settings["settings"] = compile_for_proxy(Agent.model_validate(settings.pop("config")))
        if self._name == "identity":
            config = Agent.model_validate(settings.pop("config"))
            sources = Sources(config, SETTINGS)
            settings |= {"settings": compile_for_identity(config, sources.endpoints), "secrets": sources.secrets}
        ours, theirs = socket.socketpair()
        with theirs:
            command = (sys.executable, "-P", "-m", f"bulkhead.cell.{self._name}")
            child = await asyncio.create_subprocess_exec(
                *command, stdin=theirs.fileno(), pass_fds=self._inherited, env=self._env
            )
        self._peer = peer = await rpc.Peer.over(self._name, ours, {})
        try:
            watch = watchdog.Watchdog(peer, lambda: child.pid)
            await watch.start(self._name, start_message(self._name, settings))
            READY.touch()
            why = await race(watch.fault(), self._follow_secrets(peer, sources), self._look_after(peer))
            READY.unlink(missing_ok=True)
            if self._stopping:  # The other containers are ending too, and `stop` ends this one in its turn.
                await asyncio.Future()
            log.warning("The %s failed: %s. Restarting it.", self._name, why or await watchdog.ending(child))
            await self._ask_to_stop()
        finally:
            peer.close()
            with suppress(ProcessLookupError):
                child.kill()
            await child.wait()

    async def _follow_secrets(self, peer: rpc.Peer, sources: Sources | None) -> None:
        """Pass on the secrets that the kubelet renews in their files."""
        while True:
            await asyncio.sleep(1)
            if sources and sources.refresh():
                with suppress(BulkheadError):  # An identity that has died gets them when it is started again.
                    await peer.ask(ReplaceSecrets(sources.secrets))

    async def _look_after(self, peer: rpc.Peer) -> None:
        """Do what a host's supervisor does for the runtime and for the proxy. This never returns."""
        if self._name == "runtime":
            await peer.ask(Reseal())
        with suppress(BulkheadError):
            while self._name == "proxy":
                if why := await peer.ask(AwaitGuestLoss()):
                    log.warning("The proxy dropped the sandbox: %s.", why)
                await asyncio.sleep(1)
        await asyncio.Future()


async def _touch_liveness_file() -> None:
    while True:
        ALIVE.touch()
        await asyncio.sleep(10)


async def main(name: str) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])  # `bulkhead compartment` blocked it until now.
    READY.unlink(missing_ok=True)
    container = None if name == "sandbox" else Container(name)

    async def stop() -> None:
        await stopping.wait()
        if container:
            await container.stop()

    await race(container.run() if container else pod_link.serve(), stop(), _touch_liveness_file())


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    os.umask(0o077)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        asyncio.run(main(sys.argv[1]))
    except BulkheadError as error:
        sys.exit(f"Error: {error}")
