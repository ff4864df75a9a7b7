"""Works out the server's address, trust and authentication for each table of agent.toml that names a secret."""

import re
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, cast
from urllib.parse import urlsplit

from bulkhead.cell.messages.proxy_identity import Endpoint
from bulkhead.cell.messages.supervisor_identity import (
    Authentication,
    AwsSecret,
    ClientCredentialsSecret,
    EntraSecret,
    MissingSecret,
    OAuthSecret,
    OidcSettings,
    PluginSecret,
    Secret,
    SigningKey,
    StaticSecret,
)
from bulkhead.cell.supervisor import kubeconfig
from bulkhead.cell.supervisor.credentials import build_authentication, build_secret
from bulkhead.cell.supervisor.source_reader import SourceReader, check_ca, install_command, installed, variables
from bulkhead.common.egress import Egress
from bulkhead.common.errors import BulkheadError
from bulkhead.common.linux.certificates import load_certificate
from bulkhead.common.upstreams import CHANNEL, INSIGHTS, MODEL, NETWORK, OIDC, OTLP, SIGNER, SLACK_APP, SLACK_BOT
from bulkhead.config.access import Oidc, Tls
from bulkhead.config.agent import Agent, Model
from bulkhead.config.base import checked_url
from bulkhead.config.connectors import ConnectorSettings, Platform
from bulkhead.config.credentials import (
    Service,
    Static,
)
from bulkhead.config.databases import DatabaseConnector
from bulkhead.config.load import read_text
from bulkhead.config.network import Network
from bulkhead.config.oncall import Channel, Signer
from bulkhead.config.slack import Slack
from bulkhead.config.stores import Backend
from bulkhead.config.telemetry import Insights

if TYPE_CHECKING:
    from bulkhead.connectors.kubernetes.settings import KubernetesConnector

# The tables of agent.toml that name a secret.
SecretTable: TypeAlias = "Service | KubernetesConnector | Oidc | Signer | Network | Slack"

# The extra that a store needs, a module of that, and the audience of its Entra tokens.
_STORES = {
    "postgres": ("postgres", "psycopg", "https://ossrdbms-aad.database.windows.net"),
    "cosmos": ("cosmos", "azure.cosmos", "https://cosmos.azure.com"),
}
_MODEL_AUDIENCE = "https://cognitiveservices.azure.com"
# It stands in for an address that is part of a missing secret.
_UNSET_URL = "https://unset.invalid"
_KEY_HEADERS = {"anthropic": "x-api-key", "azure-openai": "api-key"}


@dataclass(frozen=True, repr=False)
class Loaded:
    """What was read for one table. A server has an endpoint and an authentication, and the others one field each."""

    endpoint: Endpoint | None = None
    authentication: Authentication | None = None
    oidc: OidcSettings | None = None
    signing_secret: str | None = None
    # Why its secret is missing.
    problem: str | None = None


def secret_tables(config: Agent) -> dict[str, SecretTable]:
    """Return the tables that may name a secret, under the names by which identity knows them."""
    tables: dict[str, SecretTable | None] = {
        name: cast(SecretTable, each)
        for name, each in config.connectors.items()
        if (isinstance(each, Service) or each.kind == "kubernetes") and not getattr(each, "via", None)
    }
    tables |= {MODEL: config.model, OIDC: config.oidc, NETWORK: config.network, **config.store.remote}
    tables[OTLP] = config.telemetry if config.telemetry.url else None
    tables[INSIGHTS] = config.telemetry.application_insights
    tables |= {CHANNEL + name: channel for name, channel in config.notifications.items()}
    tables |= {SLACK_BOT: config.slack, SLACK_APP: config.slack}
    tables |= {SIGNER + name: signer for name, signer in config.alerts}
    return {name: table for name, table in tables.items() if table}


class TableReader:
    """Reads one table, at first and again whenever one of its `files` has changed."""

    def __init__(self, config_file: Path, name: str, egress: Egress) -> None:
        self.files = SourceReader(config_file)
        self._name, self._egress = name, egress
        # The table's key in agent.toml, for messages.
        self._key = name[1:] if name.startswith("@") else f"connectors.{name}"
        self._context: str | None = None

    def load(self, table: SecretTable) -> Loaded:
        self.files.versions = {}
        if isinstance(table, Oidc):
            return self._oidc(table)
        if isinstance(table, Signer):
            value = self.files.value(table.signature, f"{self._key}.signature")
            return Loaded(problem=value.problem) if isinstance(value, MissingSecret) else Loaded(signing_secret=value)
        if isinstance(table, Network):
            authentication = build_authentication(self.files, table.proxy_credential, f"{self._key}.proxy_credential")
            endpoint = Endpoint(table.proxy or "", self.files.ca(table.ca_file, self._key))
        elif isinstance(table, Slack):
            self.files.require("slack", "slack_sdk", self._key)
            token = table.bot_token if self._name == SLACK_BOT else table.app_token
            authentication = build_authentication(self.files, Static(file=token.file, env=token.env), self._key)
            endpoint = Endpoint(table.url, self.files.ca(table.ca_file, "slack"))
        elif isinstance(table, Service):
            endpoint, authentication = self._service(table)
        else:
            endpoint, authentication = self._cluster(table)
        if sign_in := getattr(table, "sign_in", None):
            application = build_secret(self.files, sign_in, f"{self._key}.sign_in")
            assert isinstance(application, OAuthSecret | MissingSecret)
            authentication.sign_in = application
        secret = authentication.secret
        return Loaded(endpoint, authentication, problem=secret.problem if isinstance(secret, MissingSecret) else None)

    def gateway_certificate(self, tls: Tls) -> str | None:
        if not (tls.certificate and tls.key):
            return None
        key = self.files.value(tls.key, "tls.key")
        with self.files.about("tls"):
            pem = f"{read_text(tls.certificate)}\n{key if isinstance(key, str) else ''}\n"
            try:
                load_certificate(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), pem.encode())
            except ssl.SSLError:
                if isinstance(key, MissingSecret):
                    raise BulkheadError(key.problem) from None
                raise BulkheadError("the certificate and its key must be a pair, in PEM, with no password.") from None
        return pem

    def _oidc(self, oidc: Oidc) -> Loaded:
        value = self.files.value(oidc.client_secret, f"{self._key}.client_secret")
        settings = OidcSettings(
            issuer=oidc.issuer,
            client_id=oidc.client_id,
            client_secret=None if isinstance(value, MissingSecret) else value,
            ca=self.files.ca(oidc.ca_file, self._key),
            tenant=oidc.tenant,
            scope=oidc.scope,
            groups_claim=oidc.groups_claim,
            groups={"admin": list(oidc.roles.admin), "user": list(oidc.roles.user), "reader": list(oidc.roles.reader)},
            session_seconds=oidc.session_hours * 3600,
            hosted_domain=oidc.hosted_domain,
        )
        return Loaded(oidc=settings, problem=value.problem if isinstance(value, MissingSecret) else None)

    def _cluster(self, cluster: "KubernetesConnector") -> tuple[Endpoint, Authentication]:
        with self.files.about(f"{self._key}.kubeconfig"):
            # A `kubectl config use-context` on the host must not give a running agent another user's rights.
            name = self._context or cluster.context
            context = kubeconfig.resolve(cluster.kubeconfig, name, self.files.read, with_user=not cluster.credential)
            check_ca(context.server.ca, "its certificate authority")
            kubeconfig.check_proxy(context, self._egress)
        self._context = context.name
        if cluster.credential:
            authentication = build_authentication(self.files, cluster.credential, f"{self._key}.credential")
            if isinstance(authentication.secret, AwsSecret):
                authentication.secret.eks_cluster = cluster.eks_cluster
            return context.server, authentication
        secret = context.authentication.secret
        if isinstance(secret, PluginSecret):
            secret.env = {"HOME": str(Path.home())} | variables("PATH", *cluster.exec_env) | secret.env
        return context.server, context.authentication

    def _service(self, service: Service) -> tuple[Endpoint, Authentication]:
        ca, credential = self.files.ca(service.ca_file, self._key), service.credential
        authentication = build_authentication(self.files, credential, f"{self._key}.credential")
        if isinstance(credential, Static) and not (credential.header or credential.kind):
            authentication.header = _KEY_HEADERS.get(getattr(service, "provider", ""))
        self._add_extra_keys(service, authentication)
        if isinstance(service, Model) and service.provider == "bedrock":
            self.files.require("aws", "botocore", self._key)
        if isinstance(service, Platform):
            url = service.sites[""].url
        elif isinstance(service, DatabaseConnector):
            url = service.origin
            self.files.require(service.kind, service.library, self._key)
        elif isinstance(service, Backend):
            url = service.origin
            authentication.secret = self._for_store(service, authentication.secret)
        elif isinstance(service, Channel):
            url = self._add_webhook(service, authentication)
        elif isinstance(service, Insights):
            url = self._add_connection_string(service, authentication)
        else:
            url = getattr(service, "url", "")
        secret = authentication.secret
        if isinstance(secret, AwsSecret) and isinstance(service, ConnectorSettings):
            secret.site, secret.accounts = None, list(getattr(service, "accounts", ()))
        elif isinstance(secret, AwsSecret) and isinstance(service, Model):
            secret.site = f"{service.aws_region}/bedrock"
        if isinstance(secret, EntraSecret) and not secret.audience:
            parts = urlsplit(url)
            secret.audience = _MODEL_AUDIENCE if self._name == MODEL else f"{parts.scheme}://{parts.netloc}"
        return Endpoint(url, ca), authentication

    def _add_extra_keys(self, service: Service, authentication: Authentication) -> None:
        for key, header, source in service.extra_keys():
            secret = build_secret(self.files, Static(file=source.file, env=source.env), f"{self._key}.{key}")
            if isinstance(secret, StaticSecret) and secret.value:
                authentication.extra_keys.append((header, secret.value))
            else:  # One key is of no use without the other.
                authentication.secret = secret

    def _for_store(self, store: Backend, secret: Secret) -> Secret:
        if store.kind in _STORES:
            extra, module, audience = _STORES[store.kind]
            self.files.require(extra, module, self._key)
            if isinstance(secret, EntraSecret):
                secret.audience = secret.audience or audience
        if store.kind not in ("cosmos", "s3") or not isinstance(secret, StaticSecret) or not secret.value:
            return secret
        if store.kind == "cosmos" and not re.fullmatch(r"([\w+/]{4})*([\w+/]{2}[\w+/=]=)?", secret.value, re.ASCII):
            raise self.files.mistake(f"{self._key}.credential", "must be the account's key alone, in base64.")
        return SigningKey(secret.value)

    def _add_webhook(self, channel: Channel, authentication: Authentication) -> str:
        """Return the webhook's server. The rest of its URL is secret, and becomes part of `authentication`."""
        key = f"{self._key}.url"
        value = channel.url if isinstance(channel.url, str) else self.files.value(channel.url, key)
        if isinstance(value, MissingSecret):
            authentication.secret = MissingSecret(value.problem, authentication.secret.kind)
            return _UNSET_URL
        assert value is not None
        try:
            url = urlsplit(value)
            server = checked_url(f"{url.scheme}://{url.netloc}")
            channel.check_transport("url", server)
            if not re.fullmatch(r"[!-~]+", value):
                raise ValueError("must be the URL alone, on one line")
        except ValueError as error:
            raise self.files.mistake(key, f"{error}.") from None
        authentication.target = url._replace(scheme="", netloc="", fragment="").geturl() or "/"
        return server

    def _add_connection_string(self, insights: Insights, authentication: Authentication) -> str:
        """Return the server that the connection string names. Its key becomes part of `authentication`."""
        key = f"{self._key}.connection_string"
        if not installed("azure.monitor.opentelemetry.exporter"):
            raise self.files.mistake(key, f"this needs Azure's libraries: {install_command('azure')}")
        value = self.files.value(insights.connection_string, key)
        if isinstance(value, MissingSecret):
            authentication.secret = MissingSecret(value.problem, authentication.secret.kind)
            return _UNSET_URL
        assert value is not None
        try:
            url, authentication.target, audience = insights.parse(value)
        except ValueError as error:
            raise self.files.mistake(key, f"{error}.") from None
        if isinstance(authentication.secret, EntraSecret | ClientCredentialsSecret):
            authentication.secret.audience = audience
        return url
