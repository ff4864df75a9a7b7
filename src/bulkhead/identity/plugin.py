"""Runs a kubeconfig's exec credential plugin, by the client.authentication.k8s.io protocol."""

import asyncio
import json
import math
from datetime import datetime

from bulkhead.wire.errors import BulkheadError
from bulkhead.wire.text import one_line
from bulkhead.wire.words import Json

_TIMEOUT_SECONDS = 60


class PluginError(BulkheadError):
    """What a plugin prints may hold a secret, so it stays out of the message. Only `doctor` shows `detail`."""

    def __init__(self, command: str, what: str, detail: bytes = b"") -> None:
        advice = "Sign in again on the host, or check exec_paths and exec_env. `bulkhead doctor` shows what it said."
        super().__init__(f"The credential plugin {command} {what}. {advice}", "unavailable")
        self.detail = one_line(detail.decode(errors="replace"), 500)


async def run(plugin: Json) -> tuple[Json, float]:
    """The `status` of the plugin's ExecCredential, and when it expires."""
    command = plugin["argv"][0]
    request = {"apiVersion": plugin["api_version"], "kind": "ExecCredential", "spec": plugin["spec"]}
    try:
        process = await asyncio.create_subprocess_exec(
            *plugin["argv"],
            env=plugin["env"] | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
    except OSError as error:
        raise PluginError(command, f"cannot be started: {error.strerror}") from None
    try:
        stdout, stderr = await asyncio.wait_for(process.communicate(), _TIMEOUT_SECONDS)
    except TimeoutError:
        process.kill()
        raise PluginError(command, f"did not answer in {_TIMEOUT_SECONDS} s") from None
    if process.returncode:
        raise PluginError(command, f"failed with status {process.returncode}", stderr)
    try:
        status = json.loads(stdout)["status"]
        if not (status.get("token") or (status["clientCertificateData"] and status["clientKeyData"])):
            raise KeyError("token")
        expiry = status.get("expirationTimestamp")
        return status, datetime.fromisoformat(expiry).timestamp() if expiry else math.inf
    except (ValueError, KeyError, TypeError, AttributeError):
        raise PluginError(command, "did not print an ExecCredential", stderr) from None
