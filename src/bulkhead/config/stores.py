"""`[store]`: where threads, incidents and memory are kept."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import Field, model_validator

from bulkhead.common.addresses import Reach, literal_reach
from bulkhead.common.upstreams import BLOBS, DATABASE
from bulkhead.config.aws import AwsCredential, with_defaults
from bulkhead.config.base import AnyCase, Table, checked_url, lower, mistake
from bulkhead.config.credentials import BlobSas, Entra, Service, Static
from bulkhead.config.regions import Regions

_EXAMPLES = {
    "postgres": "postgresql://USER@HOST:5432/DATABASE",
    "cosmos": "https://ACCOUNT.documents.azure.com/dbs/DATABASE",
    "azure-blob": "https://ACCOUNT.blob.core.windows.net/CONTAINER",
    "s3": "https://BUCKET.s3.REGION.amazonaws.com, or https://HOST/BUCKET",
}


class Backend(Service):
    kind: str
    url: str | None = None

    @property
    def remote(self) -> bool:
        return self.kind in _EXAMPLES

    @property
    def origin(self) -> str:
        """What the proxy dials, as an HTTP address."""
        return checked_url(self.url or "")

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        if not self.remote:
            if self.url or self.credential:
                raise mistake("kind", f"is {self.kind}, which is in state/ and takes no url or credential")
            return self
        advice = f"must be such as {_EXAMPLES[self.kind]}"
        try:
            if not self._url_is_complete():
                raise mistake("url", advice)
            origin = self.origin
        except ValueError as error:
            raise mistake("url", str(error) if self.kind != "postgres" else f"{advice}, with no password") from None
        self.check_transport("url", origin)
        if not self.credential and self.kind != "postgres":
            raise mistake("credential", f'is required with kind = "{self.kind}"')
        return self

    def _url_is_complete(self) -> bool:
        return bool(self.url)


class Database(Backend):
    kind: Annotated[Literal["sqlcipher", "postgres", "cosmos"], AnyCase] = "sqlcipher"
    # This is for PostgreSQL. By default, TLS is used unless the server is on loopback.
    tls: bool | None = None

    @property
    def name(self) -> str:
        return unquote(urlsplit(self.url or "").path.rstrip("/").rpartition("/")[2])

    @property
    def user(self) -> str:
        return unquote(urlsplit(self.url or "").username or "")

    @property
    def origin(self) -> str:
        url = urlsplit((self.url or "").strip())
        if self.kind != "postgres":
            return checked_url(url._replace(path="").geturl())
        tls = self.tls
        if tls is None:
            tls = literal_reach(url.hostname or "") is not Reach.LOOPBACK
        server = url.netloc.rpartition("@")[2]
        if url.port is None:
            server += ":5432"
        return checked_url(f"{'https' if tls else 'http'}://{server}")

    def _url_is_complete(self) -> bool:
        url = urlsplit(self.url or "")
        if self.kind == "cosmos":
            return bool(re.fullmatch(r"/dbs/[\w-]{1,200}/?", url.path, re.ASCII))
        plain = url.password is None and not url.query
        return url.scheme in ("postgres", "postgresql") and plain and bool(self.user and self.name)

    @model_validator(mode="after")
    def _can_sign_in(self) -> Self:
        if not isinstance(self.credential, Static | Entra | None):
            raise mistake("credential", "must be a password or key in `file` or `env`, or an Entra credential")
        return self

    def check_transport(self, key: str, address: str | None) -> None:
        if self.kind == "cosmos":  # PostgreSQL goes without TLS only where `tls = false` says so.
            super().check_transport(key, address)


class Blobs(Backend):
    takes_aws = True
    kind: Annotated[Literal["files", "azure-blob", "s3"], AnyCase] = "files"
    # These two are for S3. The secret key is in `credential`.
    access_key_id: str | None = Field(None, pattern=r"^[!-+\-.0-~]+$")
    signing_region: str = Field("us-east-1", pattern=r"^[a-z0-9-]+$")

    @model_validator(mode="before")
    @classmethod
    def _by_kind(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if lower(data.get("kind")) == "azure-blob" and isinstance(data.get("credential"), dict):
            return data | {"credential": {"kind": "blob-sas", "permissions": "rcwdl"} | data["credential"]}
        # The region is last in every form of S3's address: dual-stack, FIPS, an access point or a VPC endpoint.
        host = str(data.get("url")).strip().lower().partition("://")[2].partition("/")[0]
        if found := re.search(
            r"(?:\.|s3-|s3-fips-)([a-z]{2}(?:sc)?(?:-[a-z]+){1,2}-\d{1,2})\.(?:vpce\.)?amazonaws\.", host
        ):
            data = {"signing_region": found[1]} | data
        return with_defaults(data, region=data.get("signing_region") if found else None)

    def _url_is_complete(self) -> bool:
        url = urlsplit(self.url or "")
        return bool(url.path.strip("/") or (self.kind == "s3" and re.search(r"\.s3[.-]", url.hostname or "")))

    @model_validator(mode="after")
    def _can_sign_in(self) -> Self:
        if self.kind == "azure-blob" and not isinstance(self.credential, BlobSas):
            raise mistake("credential", "must be the account's key in `file` or `env`, or an Entra one in `delegate`")
        has_key = self.access_key_id and isinstance(self.credential, Static)
        if self.kind == "s3" and not (has_key or isinstance(self.credential, AwsCredential)):
            advice = "with the secret key in the credential's `file` or `env`, unless that is one of AWS's kinds"
            raise mistake("access_key_id", f"is required, {advice}")
        return self


class Store(Table):
    region: Regions = ()
    database: Database = Field(default_factory=Database)
    blobs: Blobs = Field(default_factory=Blobs)

    @property
    def remote(self) -> dict[str, Backend]:
        """The managed stores, by the names under which identity and the proxy know them."""
        return {name: each for name, each in ((DATABASE, self.database), (BLOBS, self.blobs)) if each.remote}
