"""Turns each connector's secret into the credential that the proxy puts on the wire."""

import asyncio
import base64
import time

from bulkhead.identity import plugin
from bulkhead.wire.errors import BulkheadError
from bulkhead.wire.words import Json

_MARGIN_SECONDS = 60


class Keeper:
    """One connector's secret, as the supervisor read it."""

    def __init__(self, secret: Json) -> None:
        self.secret = secret
        self._lock = asyncio.Lock()
        self._minted: Json = {}
        self._renew_at = 0.0

    async def credential(self) -> Json:
        """`headers` and `certificate` go on the wire, and `masks` are what must not come back."""
        secret = self.secret
        if "problem" in secret:
            raise BulkheadError(secret["problem"], "unavailable")
        if "plugin" in secret:
            secret = secret | await self._from_plugin(secret["plugin"])
        headers, masks = list(secret.get("headers", ())), []
        if value := secret.get("value"):
            masks.append(value)
            if secret.get("username") is not None:
                masks.append(base64.b64encode(f"{secret['username']}:{value}".encode()).decode())
                headers.append(("authorization", f"Basic {masks[-1]}"))
            elif header := secret.get("header"):
                headers.append((header.lower(), value))
                masks.append(value.rpartition(" ")[2])  # The value may start with a scheme, such as `Token`.
            else:
                headers.append(("authorization", f"Bearer {value}"))
        return {"headers": headers, "certificate": secret.get("certificate"), "masks": masks}

    def rejected(self) -> None:
        """The service answered 401, so a plugin's token is no good, whatever its expiry says."""
        self._renew_at = min(self._renew_at, time.time() + 1)

    async def _from_plugin(self, settings: Json) -> Json:
        async with self._lock:
            if time.time() >= self._renew_at:
                status, expiry = await plugin.run(settings)
                self._minted = {"value": status.get("token")}
                if status.get("clientKeyData"):
                    self._minted["certificate"] = f"{status['clientCertificateData']}\n{status['clientKeyData']}"
                self._renew_at = expiry - min(_MARGIN_SECONDS, (expiry - time.time()) / 2)
            return self._minted


class Credentials:
    def __init__(self, secrets: Json) -> None:
        self._keepers: dict[str, Keeper] = {}
        self.replace(secrets)

    def replace(self, secrets: Json) -> None:
        for name, secret in secrets.items():
            if name not in self._keepers or self._keepers[name].secret != secret:
                self._keepers[name] = Keeper(secret)

    async def credential(self, name: str) -> Json:
        return await self._keepers[name].credential()

    def rejected(self, name: str) -> None:
        self._keepers[name].rejected()

    async def trouble(self, name: str) -> str | None:
        """For the owner alone."""
        try:
            await self.credential(name)
        except plugin.PluginError as error:
            return f"{error} It said: {error.detail or 'nothing'}"
        except BulkheadError as error:
            return str(error)
        return None
