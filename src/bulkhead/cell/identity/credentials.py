"""Turns each server's secret into the credential that the proxy puts on the wire."""

import asyncio
import base64
import time
from collections import deque
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, urlsplit

from bulkhead.cell.identity.tokens import MintError, Token
from bulkhead.cell.messages.supervisor_identity import (
    Authentication,
    AwsSecret,
    EntraSecret,
    IdentitySettings,
    MintingSecret,
    MissingSecret,
    PluginSecret,
    Secret,
    SigningKey,
    SiteSettings,
    StaticSecret,
)
from bulkhead.common.credential import Credential
from bulkhead.common.errors import BulkheadError
from bulkhead.common.upstreams import MODEL
from bulkhead.store.database import Database

if TYPE_CHECKING:
    from bulkhead.cell.identity.lease import Lease
    from bulkhead.cell.identity.oauth import StoredLogin

_REMEMBERED_MASKS = 24


def on_the_wire(token: Token, form: Authentication, site: SiteSettings, *, minted: bool) -> Credential:
    """Put a token in the form that its server takes, and list the values that must not come back in a reply."""
    headers, masks = [*form.impersonation, *form.extra_keys], [value for _, value in form.extra_keys]
    if token.value:
        masks.append(token.value)
        username = form.username
        # Git on GitHub takes any token as Basic's password. Azure DevOps takes an Entra token only as a bearer token.
        from_entra = site.audience and (minted or token.value.startswith("eyJ"))
        if username is None and not from_entra:
            username = site.username
        if username is not None:
            encoded = base64.b64encode(f"{username}:{token.value}".encode()).decode()
            headers.append(("authorization", f"Basic {encoded}"))
            masks.append(encoded)
        elif form.header:
            headers.append((form.header.lower(), token.value))
            masks.append(token.value.rpartition(" ")[2])  # The value may start with a scheme, such as `Token`.
        else:
            headers.append(("authorization", f"Bearer {token.value}"))
    masks += (value for name, value in parse_qsl(token.query or "") if name == "sig")
    if form.target:
        masks.append(form.target)
    return Credential(headers, masks, token.query, form.target, token.certificate or form.certificate)


class CredentialSource:
    """One server's secret, as the supervisor read it, and the tokens that it has been exchanged for."""

    def __init__(
        self,
        name: str,
        settings: IdentitySettings,
        authentication: Authentication,
        db: Database,
        now: Callable[[], float],
    ) -> None:
        self.name, self.authentication, self.now = name, authentication, now
        self.url = settings.endpoints[name].url
        self._sites, self._db = settings.sites.get(name, {}), db
        # An Entra secret has a lease for each audience. Any other has one at most, under the empty name.
        self.leases: dict[str, Lease] = {}
        # The latest values that were, or may have been, sent to the server.
        self.masks: deque[str] = deque(maxlen=_REMEMBERED_MASKS)
        self._remember_static()

    @property
    def secret(self) -> Secret:
        return self.authentication.secret

    def site(self, name: str) -> SiteSettings:
        """A token's audience comes from here or from the secret, so it is always one that the settings name.

        AWS has no audiences. Its site is a region and a service, which aws_proofs.py checks.
        """
        if name and name not in self._sites and not isinstance(self.secret, AwsSecret):
            if isinstance(self.secret, MissingSecret):
                raise BulkheadError(self.secret.problem, "unavailable")
            raise BulkheadError(f"`{self.name}` has no site {name[:60]!r}.", "forbidden")
        return self._sites.get(name, SiteSettings())

    @cached_property
    def login(self) -> "StoredLogin":
        from bulkhead.cell.identity.oauth import StoredLogin

        return StoredLogin(self._db, self.name, self.url, self.now)

    def replace(self, authentication: Authentication) -> None:
        if authentication == self.authentication:
            return
        if isinstance(self.secret, PluginSecret):  # Another plugin, or other arguments, may mean another user.
            self.leases.clear()
        self.authentication = authentication
        self._remember_static()
        for lease in self.leases.values():
            lease.renew()

    async def credential(self, site_name: str) -> Credential:
        # The secret may be replaced while its token is fetched, and the token must keep the form that it belongs to.
        form, site = self.authentication, self.site(site_name)
        token = await self.token(site.audience)
        if token.aws and isinstance(form.secret, AwsSecret):
            from bulkhead.cell.identity import aws_proofs

            credential = aws_proofs.credential_for(form.secret, token.aws, site_name, self.now())
        else:
            credential = on_the_wire(token, form, site, minted=isinstance(form.secret, MintingSecret))
        self._remember(credential)
        return credential

    async def token(self, audience: str | None) -> Token:
        """Return what is sent to the server. That is the secret itself only if the secret is static."""
        secret = self.secret
        if isinstance(secret, MissingSecret):
            raise BulkheadError(secret.problem, "unavailable")
        if isinstance(secret, StaticSecret):
            return Token(secret.value)
        if isinstance(secret, SigningKey):
            return Token()
        audience = (audience or secret.audience) if isinstance(secret, EntraSecret) else ""
        if audience not in self.leases:
            from bulkhead.cell.identity import minting

            self.leases[audience] = minting.lease(self, secret, audience)
        return await self.leases[audience].get()

    def _remember_static(self) -> None:
        """A static secret is masked before its first use, since the server may know it from an earlier run."""
        if not isinstance(self.secret, MintingSecret):
            token = Token(self.secret.value) if isinstance(self.secret, StaticSecret) else Token()
            self._remember(on_the_wire(token, self.authentication, SiteSettings(), minted=False))

    def _remember(self, credential: Credential) -> None:
        for mask in credential.masks:
            if mask not in self.masks:
                self.masks.append(mask)


class Credentials:
    """The credential sources of all servers: the connectors', and the cell's own."""

    def __init__(
        self,
        settings: IdentitySettings,
        servers: dict[str, Authentication],
        db: Database,
        now: Callable[[], float] = time.time,
    ) -> None:
        self.sources = {name: CredentialSource(name, settings, each, db, now) for name, each in servers.items()}
        self._by_host: dict[str, list[CredentialSource]] = {}
        for source in self.sources.values():
            self._by_host.setdefault(urlsplit(source.url).netloc, []).append(source)

    def source(self, name: str) -> CredentialSource:
        if name not in self.sources:
            raise BulkheadError(f"This agent has no credential for {name[:60]!r}.", "not_found")
        return self.sources[name]

    def replace(self, servers: dict[str, Authentication]) -> None:
        for name, authentication in servers.items():
            self.sources[name].replace(authentication)

    async def credential(self, name: str, site: str = "") -> Credential:
        try:
            credential = await self.source(name).credential(site)
        except MintError as error:
            whose = "the model" if name == MODEL else f"`{name.removeprefix('@')}`"
            raise BulkheadError(
                f"There is no credential for {whose}. {error} `bulkhead doctor` says more.", error.code
            ) from None
        credential.masks = self.masks(name)
        return credential

    def masks(self, name: str) -> list[str]:
        """Return the masks of every source on the same host. A server can echo what any of them sent it earlier."""
        neighbours = self._by_host[urlsplit(self.sources[name].url).netloc]
        return [mask for source in neighbours for mask in source.masks]

    def rejected(self, name: str) -> None:
        for lease in self.sources[name].leases.values():
            lease.rejected()

    async def keep_fresh(self) -> None:
        while True:
            await asyncio.sleep(1)
            self.tick()

    def tick(self) -> None:
        """Begin to refresh each token that is due."""
        for lease in self._leases():
            lease.tick()

    async def settled(self) -> None:
        """Wait for the refreshes that are under way. One that is cut off could lose a rotated refresh token."""
        for lease in self._leases():
            await lease.settled()

    def _leases(self) -> "list[Lease]":
        return [lease for source in self.sources.values() for lease in source.leases.values()]
