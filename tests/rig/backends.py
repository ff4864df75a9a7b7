"""The stores' servers, on loopback: PostgreSQL, SeaweedFS, Azurite, and a third party's server for Cosmos DB's API."""

import base64
import itertools
import json
import os
import socket
import subprocess
import tempfile
import threading
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path

import httpx2
from azure.storage.blob import BlobServiceClient

from tests.rig.certificates import Ca
from tests.rig.databases import Postgres
from tests.rig.network import PLAIN, free_port, listens
from tests.rig.programs import need, until

PASSWORD = "store-password-canary-41c7"
ACCOUNT_KEY = base64.b64encode(b"store-account-key-canary-9d2e-0123456789").decode()
_numbers = itertools.count()


class Valve:
    """A TCP relay that a test can shut, for an outage. It keeps all that passed through."""

    def __init__(self, target):
        self._target, self._open, self.passed, self.shut = target, [], bytearray(), False
        self._listener = socket.create_server(("127.0.0.1", free_port()))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            if self.shut:
                client.close()
                continue
            server = socket.create_connection(("127.0.0.1", self._target))
            self._open += (client, server)
            for ends in ((client, server), (server, client)):
                ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 18):
                self.passed += data
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()

    def close(self):
        self.shut = True
        for each in self._open:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


class Backends:
    """Each server is started when it is first needed."""

    def __init__(self):
        self._stack, self.ca = ExitStack(), Ca()
        self.directory = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="bulkhead-stores-")))
        self.valves = {}
        self.files = {"store.password": f"{PASSWORD}\n", "store.key": f"{ACCOUNT_KEY}\n", "store.pem": self.ca.pem}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _run(self, command, port, env=()):
        log = self._stack.enter_context((self.directory / f"{Path(command[0]).name}.log").open("w"))
        env = {"PATH": os.environ["PATH"], **dict(env)}
        process = subprocess.Popen(command, cwd=self.directory, env=env, stdout=log, stderr=log)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        until(lambda: process.poll() is not None or listens(port), 90)
        assert process.poll() is None, Path(log.name).read_text()
        return port

    @cached_property
    def postgres(self):
        server = self._stack.enter_context(Postgres(ca=self.ca))
        server.sql(f"CREATE ROLE agent SUPERUSER LOGIN PASSWORD '{PASSWORD}'")
        return server

    @cached_property
    def cosmos(self):
        port = free_port()
        return self._run([need("cosmosdb-server"), "--no-ssl", "--host", "127.0.0.1", "-p", str(port)], port)

    @cached_property
    def azurite(self):
        options = f"--disableTelemetry --skipApiVersionCheck --inMemoryPersistence --silent --blobPort {(port := free_port())}"
        return self._run([need("azurite-blob"), *options.split()], port, {"AZURITE_ACCOUNTS": f"agents:{ACCOUNT_KEY}"})

    @cached_property
    def s3(self):
        credentials = [{"accessKey": "AGENT", "secretKey": PASSWORD}]
        identity = {"name": "agent", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
        (self.directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        ports = {
            f"{part}.port{grpc}": free_port() for part in ("master", "volume", "filer", "s3") for grpc in ("", ".grpc")
        }
        options = "-dir=. -ip=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=64 -volume.max=500"
        options += " -s3 -s3.config=s3.json -s3.port.iceberg=0 -volume.preStopSeconds=0"
        self._filer = ports["filer.port"]
        command = [need("weed"), "server", *options.split(), *(f"-{k}={v}" for k, v in ports.items())]
        # Before it makes a second volume, a new server waits for others to join.
        return self._run(command, ports["s3.port"], {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"})

    def _behind_valve(self, kind, port):
        self.valves[kind] = Valve(port)
        return f"127.0.0.1:{self.valves[kind].port}"

    def table(self, *kinds):
        """The tables of agent.toml for a new, empty store of each of these kinds."""
        return "".join(getattr(self, f"_{kind.replace('-', '_')}")(f"agent{next(_numbers)}") for kind in kinds)

    def _sqlcipher(self, name):
        return ""

    _files = _sqlcipher

    def _postgres(self, name):
        self.postgres.sql(f"CREATE DATABASE {name}")
        url = f"postgresql://agent@{self._behind_valve('postgres', self.postgres.port)}/{name}"
        more = 'tls = true\nca_file = "store.pem"\ncredential = { file = "store.password" }'
        return f'[store.database]\nkind = "postgres"\nurl = "{url}"\n{more}\n'

    def _cosmos(self, name):
        url = f"http://{self._behind_valve('cosmos', self.cosmos)}/dbs/{name}"
        return f'[store.database]\nkind = "cosmos"\nurl = "{url}"\ncredential = {{ file = "store.key" }}\n'

    def _azure_blob(self, name):
        signer = {"account_name": "agents", "account_key": ACCOUNT_KEY}
        BlobServiceClient(f"http://127.0.0.1:{self.azurite}/agents", signer).create_container(name)
        url = f"http://{self._behind_valve('azure-blob', self.azurite)}/agents/{name}"
        return f'[store.blobs]\nkind = "azure-blob"\nurl = "{url}"\ncredential = {{ file = "store.key" }}\n'

    def _s3(self, name):
        url = f"http://{self._behind_valve('s3', self.s3)}/{name}"
        httpx2.post(f"http://127.0.0.1:{self._filer}/buckets/{name}/", **PLAIN).raise_for_status()
        more = 'access_key_id = "AGENT"\ncredential = { file = "store.password" }'
        return f'[store.blobs]\nkind = "s3"\nurl = "{url}"\n{more}\n'
