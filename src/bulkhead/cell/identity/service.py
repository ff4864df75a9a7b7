"""Identity's parts, and the requests that need more than one of them. A part that few cells use loads on first use."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from bulkhead.cell.identity.credentials import Credentials
from bulkhead.cell.identity.grants import Grants
from bulkhead.cell.identity.people import People
from bulkhead.cell.messages import proxy_identity as proxy
from bulkhead.cell.messages.gateway_identity import (
    CheckSignature,
    CredentialState,
    FinishSignIn,
    IssuedToken,
    OwnServer,
    UseLink,
)
from bulkhead.cell.messages.shared import Person
from bulkhead.cell.messages.supervisor_identity import CredentialReport, ExamineCredential, IdentitySettings, Secrets
from bulkhead.common.credential import Credential
from bulkhead.common.egress import Egress
from bulkhead.common.errors import BulkheadError
from bulkhead.common.ipc import rpc
from bulkhead.common.telemetry import trace
from bulkhead.common.types import Headers, Mode, Role
from bulkhead.common.upstreams import BLOBS, DATABASE, NETWORK
from bulkhead.store.database import Database

if TYPE_CHECKING:
    from bulkhead.cell.identity.access_log import AccessLog
    from bulkhead.cell.identity.accounts import Accounts
    from bulkhead.cell.identity.links import Links
    from bulkhead.cell.identity.logins import Logins
    from bulkhead.cell.identity.oidc import SignIn


class Identity:
    def __init__(self, settings: IdentitySettings, secrets: Secrets, db: Database, local_token: str) -> None:
        self._settings, self._secrets, self._db = settings, secrets, db
        self.people = People(db, local_token)
        self.grants = Grants(settings.mode, list(settings.credential_of))
        self.credentials = Credentials(settings, secrets.servers, db)
        self._sign_in: SignIn | None = None
        self._proxy: rpc.Peer | None = None
        self._configure_egress()

    def _configure_egress(self) -> None:
        if self._settings.egress != Egress():  # Without `[network]`, its defaults hold.
            from bulkhead.cell.identity.egress import egress

            egress.configure(self._settings.egress, self._secrets.servers[NETWORK])

    async def authorize(self, token: str, role: Role) -> str:
        return self.holder(token, role).name

    def holder(self, token: str, role: Role | None) -> Person:
        with self._checking("token"):
            return self.people.authorize(token, role)

    async def use_link(self, asked: UseLink) -> IssuedToken:
        with self._checking("link"):
            return await self.links.use_link(asked.code, asked.verifier)

    async def finish_sign_in(self, asked: FinishSignIn) -> IssuedToken:
        with self._checking("OIDC"):
            return await self.sign_in().finish(asked.redirect, asked.seed, asked.state, asked.code)

    @contextmanager
    def _checking(self, proof: str) -> Iterator[None]:
        """Record it if the block does not accept someone's proof of who they are."""
        try:
            yield
        except BulkheadError as error:
            # A valid token that lacks a role is no failed sign-in. An OIDC account that has none is.
            if error.code == "unauthenticated" or (error.code, proof) == ("forbidden", "OIDC"):
                self.access_log.failed(proof)
            raise

    def replace_secrets(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._configure_egress()
        self.credentials.replace(secrets.servers)
        if self._sign_in and secrets.oidc:
            self._sign_in.settings = secrets.oidc

    def proxy_started(self, _: proxy.ProxyStarted) -> dict[str, proxy.Endpoint]:
        self._proxy = rpc.caller.get()
        self.grants.close_all()
        return self._settings.endpoints

    def open_grant(self, person: str, mode: Mode | None, connectors: list[str] | None) -> proxy.Granted:
        with trace.Span("issue grant"):
            return self.grants.open(person, mode, connectors)

    async def get_credential(self, asked: proxy.GetCredential) -> Credential:
        self.grants.check(asked.grant, asked.connector)
        return await self.credentials.credential(self._settings.credential_of[asked.connector], asked.site)

    def credential_rejected(self, told: proxy.CredentialRejected) -> None:
        self.grants.check(told.grant, told.connector)
        self.credentials.rejected(self._settings.credential_of[told.connector])

    async def get_cell_credential(self, asked: proxy.GetCellCredential) -> Credential:
        if not asked.name.startswith("@"):
            raise BulkheadError("A connector's credential needs a grant.", "forbidden")
        return await self.credentials.credential(asked.name)

    async def sign_s3_request(self, asked: proxy.SignS3Request) -> Headers:
        from bulkhead.cell.identity import signatures

        return await signatures.for_s3(self.credentials.source(BLOBS), self._settings, asked)

    def sign_cosmos_request(self, asked: proxy.SignCosmosRequest) -> Headers:
        from bulkhead.cell.identity import signatures

        return signatures.for_cosmos(self.credentials.source(DATABASE), self._settings, asked)

    def check_signature(self, asked: CheckSignature) -> None:
        from bulkhead.cell.identity import signatures

        with self._checking("signature"):
            signatures.check_alert(self._secrets.signers, asked)

    def list_credentials(self) -> list[CredentialState]:
        from bulkhead.cell.identity import listing

        return listing.credentials(self.credentials)

    def list_own_servers(self) -> list[OwnServer]:
        from bulkhead.cell.identity import listing

        return listing.own_servers(self.credentials, self._secrets.oidc)

    async def examine(self, asked: ExamineCredential) -> CredentialReport:
        from bulkhead.cell.identity import doctor

        return await doctor.examine(self.credentials.source(asked.name))

    @cached_property
    def access_log(self) -> "AccessLog":
        from bulkhead.cell.identity.access_log import AccessLog

        return AccessLog(lambda: self._proxy)

    @cached_property
    def accounts(self) -> "Accounts":
        from bulkhead.cell.identity.accounts import Accounts

        return Accounts(self._db, self.people, self.access_log)

    @cached_property
    def links(self) -> "Links":
        from bulkhead.cell.identity.links import Links

        return Links(self.accounts)

    @cached_property
    def logins(self) -> "Logins":
        from bulkhead.cell.identity.logins import Logins

        return Logins(self.people, self.credentials, self.access_log)

    def sign_in(self) -> "SignIn":
        if not self._secrets.oidc:
            raise BulkheadError("This agent has no [oidc] in agent.toml.", "not_found")
        from bulkhead.cell.identity.oidc import SignIn

        self._sign_in = self._sign_in or SignIn(self._secrets.oidc, self.accounts)
        return self._sign_in
