"""The kinds of credential. Each is named outright: nothing is ever found by trying one source after another."""

import re
from typing import Annotated, Any, ClassVar, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, GetPydanticSchema, SerializeAsAny, ValidationInfo, model_validator

from bulkhead.common.addresses import Reach, literal_reach
from bulkhead.common.types import EntraKind
from bulkhead.config import aws
from bulkhead.config.base import AnyCase, LocalPath, SafeUrl, Source, Table, lower, mistake, nearest
from bulkhead.connectors.base.kind import Trust

DEVOPS = "499b84ac-1321-427f-aa17-267ca6975798"
_ENTRA = "https://login.microsoftonline.com"


Tenant = Annotated[str, Field(pattern=r"^[A-Za-z0-9.-]+$")]


class Static(Source):
    kind: Literal["bearer", "basic", "header"] | None = None
    username: str | None = None
    header: str | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        for kind, key in (("basic", "username"), ("header", "header")):
            if self.kind == kind and getattr(self, key) is None:
                raise mistake(key, f'is required with kind = "{kind}"')
            if self.kind not in (None, kind) and getattr(self, key) is not None:
                raise mistake(key, f'goes only with kind = "{kind}"')
        if self.username is not None and self.header is not None:
            raise ValueError("takes `username` (Basic) or `header`, and not both")
        if self.header is not None and not re.fullmatch(r"[A-Za-z0-9_-]+", self.header):
            raise mistake("header", "must be a header's name alone, such as X-Api-Key")
        return self


class Minted(Source):
    """Identity exchanges its secret, which `file` or `env` names, for a short-lived token."""

    # Trusted for the server that issues the token.
    ca_file: LocalPath | None = None


class Entra(Minted):
    optional: ClassVar[bool] = True

    kind: EntraKind
    tenant: Tenant | None = None
    client_id: str | None = None
    audience: str | None = None
    authority: SafeUrl = _ENTRA

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.kind == "managed-identity":
            if self.file or self.env:
                raise mistake(
                    "file" if self.file else "env", "does not go with a managed identity, which has no secret"
                )
            return self
        for key in ("tenant", "client_id"):
            if not getattr(self, key):
                raise mistake(key, f'is required with kind = "{self.kind}"')
        if not (self.file or self.env):
            raise mistake("file", f'or `env` is required with kind = "{self.kind}"')
        return self


class ClientCredentials(Minted):
    kind: Literal["client-credentials"]
    token_url: SafeUrl
    client_id: str
    scope: str | None = None
    audience: str | None = None


class OAuth(Minted):
    """A person signs in by the device flow. `file` or `env` is the client's secret, if it has one."""

    optional: ClassVar[bool] = True

    kind: Literal["oauth"] = "oauth"
    client_id: str
    provider: Annotated[Literal["github", "azure-devops", "entra"], AnyCase] | None = None
    # GitHub Enterprise Server, or a sovereign cloud's sign-in host.
    authority: SafeUrl | None = None
    tenant: Tenant = "organizations"
    device_url: SafeUrl | None = None
    token_url: SafeUrl | None = None
    scope: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _by_provider(cls, data: Any) -> Any:
        if not isinstance(data, dict) or not (provider := lower(data.get("provider"))):
            return data
        host = str(data.get("authority") or ("https://github.com" if provider == "github" else _ENTRA)).rstrip("/")
        if provider == "github":
            return {"device_url": f"{host}/login/device/code", "token_url": f"{host}/login/oauth/access_token"} | data
        base = f"{host}/{data.get('tenant', 'organizations')}/oauth2/v2.0"
        scope = {"scope": f"{DEVOPS}/.default offline_access"} if provider == "azure-devops" else {}
        return {"device_url": f"{base}/devicecode", "token_url": f"{base}/token"} | scope | data

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        if not (self.device_url and self.token_url):
            raise mistake("provider", "is required, unless `device_url` and `token_url` are given")
        if self.provider == "entra" and not self.scope:
            raise mistake("scope", 'is required with provider = "entra"')
        return self


class GitHubApp(Minted):
    kind: Literal["github-app"]
    app_id: int | str
    installation_id: int
    api_url: SafeUrl = "https://api.github.com"
    repositories: tuple[str, ...] | None = None
    permissions: dict[str, str] | None = None


class BlobSas(Minted):
    """For the container that the connector's URL names. `file` or `env` is the account's key."""

    optional: ClassVar[bool] = True

    kind: Literal["blob-sas"]
    delegate: Entra | None = None
    permissions: str = Field("rl", pattern=r"^[racwdl]+$")

    @model_validator(mode="after")
    def _one_signer(self) -> Self:
        if bool(self.file or self.env) == bool(self.delegate):
            raise ValueError("needs either the account's key in `file` or `env`, or an Entra credential in `delegate`")
        return self


AnyCredential = Static | Entra | ClientCredentials | OAuth | GitHubApp | BlobSas | aws.AwsCredential

_KINDS: dict[str, type[AnyCredential]] = {
    **dict.fromkeys(("bearer", "basic", "header"), Static),
    **dict.fromkeys(get_args(EntraKind), Entra),
    "client-credentials": ClientCredentials,
    "oauth": OAuth,
    "github-app": GitHubApp,
    "blob-sas": BlobSas,
    **aws.KINDS,
}


def _by_kind(data: Any, info: ValidationInfo) -> AnyCredential:
    if not isinstance(data, dict) or data.get("kind") is None:
        return Static.model_validate(data, context=info.context)
    if (kind := str(lower(data["kind"]))) not in _KINDS:
        raise mistake("kind", f"unknown kind. {nearest(kind, list(_KINDS))}")
    return _KINDS[kind].model_validate(data | {"kind": kind}, context=info.context)


# `_by_kind` has checked the value, so its schema is only that of the base class. A kind's own is built if it is used.
_AS_SOURCE = GetPydanticSchema(lambda _, schema_of: schema_of(Source))
Credential = Annotated[AnyCredential, _AS_SOURCE, SerializeAsAny(), BeforeValidator(_by_kind)]


class Service(Table):
    """The keys that any server with a URL has, whether it is a connector, the model or a store."""

    # Whether its requests can be signed with AWS's keys.
    takes_aws: ClassVar[bool] = False

    credential: Credential | None = None
    ca_file: LocalPath | None = None
    private: bool = False
    plain_http: bool = False

    @model_validator(mode="after")
    def _aws_fits(self) -> Self:
        if isinstance(self.credential, aws.AwsCredential) and not self.takes_aws:
            raise mistake("credential", "is one of AWS's kinds, which go only with AWS, S3, EKS and Bedrock")
        return self

    @property
    def trust(self) -> Trust:
        return Trust(self.private, self.plain_http)

    def extra_keys(self) -> list[tuple[str, str, Source]]:
        """Return the secrets that are sent beside `credential`: each one's key in agent.toml, header and source."""
        return []

    def check_transport(self, key: str, address: str | None) -> None:
        url = urlsplit(address or "")
        if url.scheme == "http" and not self.plain_http and literal_reach(url.hostname or "") is not Reach.LOOPBACK:
            raise mistake(key, "is plain HTTP to another machine. Use https://, or accept that with plain_http = true")
        if isinstance(self.credential, BlobSas) and not url.path.strip("/"):
            raise mistake(key, "must name the container: https://ACCOUNT.blob.core.windows.net/CONTAINER")
