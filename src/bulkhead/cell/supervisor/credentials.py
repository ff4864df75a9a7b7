"""Turns a `credential` of agent.toml into the secret that identity is given."""

from bulkhead.cell.messages.supervisor_identity import (
    Authentication,
    AwsSecret,
    BlobSasSecret,
    ClientCredentialsSecret,
    EntraSecret,
    GitHubAppSecret,
    MissingSecret,
    OAuthSecret,
    Secret,
    StaticSecret,
)
from bulkhead.cell.supervisor import aws_profile
from bulkhead.cell.supervisor.source_reader import SourceReader, install_command, installed, variables
from bulkhead.config.aws import AwsCredential, AwsProfile, AwsRole, sts_url
from bulkhead.config.credentials import (
    AnyCredential,
    BlobSas,
    ClientCredentials,
    Entra,
    GitHubApp,
    OAuth,
    Static,
)

# How App Service, Container Apps and Service Fabric tell a process where its managed identity is.
_PLATFORM = ("IDENTITY_ENDPOINT", "IDENTITY_HEADER", "IDENTITY_SERVER_THUMBPRINT", "MSI_ENDPOINT", "MSI_SECRET")


def build_authentication(reader: SourceReader, credential: AnyCredential | None, key: str) -> Authentication:
    if credential is None:
        return Authentication(StaticSecret())
    secret = build_secret(reader, credential, key)
    if isinstance(credential, Static):
        return Authentication(secret, credential.username, credential.header)
    return Authentication(secret)


def build_secret(reader: SourceReader, credential: AnyCredential, key: str) -> Secret:
    value, kind = reader.value(credential, key), credential.kind or "static"
    if isinstance(credential, Static):
        if isinstance(value, MissingSecret):
            return MissingSecret(value.problem, kind)
        if value and not value.isprintable():
            place = credential.file or credential.env
            raise reader.mistake(key, f"{place} must hold the secret alone, on one line.")
        return StaticSecret(value, kind)
    if isinstance(credential, Entra | BlobSas) and not installed("azure.identity", "azure.storage.blob"):
        raise reader.mistake(key, f"this kind needs Azure's libraries: {install_command('azure')}")
    ca = reader.ca(credential.ca_file, key)
    if isinstance(value, MissingSecret):
        return MissingSecret(value.problem, kind)
    match credential:
        case AwsCredential():
            return _aws(reader, credential, value, ca, key)
        case Entra():
            return EntraSecret(
                kind=credential.kind,
                value=value,
                tenant=credential.tenant,
                client_id=credential.client_id,
                authority=credential.authority,
                audience=credential.audience or "",  # The default depends on the server, and is filled in later.
                platform=variables(*_PLATFORM) if credential.kind == "managed-identity" else {},
                ca=ca,
            )
        case ClientCredentials():
            return ClientCredentialsSecret(
                value, credential.client_id, credential.token_url, credential.scope, credential.audience, ca
            )
        case OAuth():
            assert credential.device_url and credential.token_url
            return OAuthSecret(
                value=value,
                client_id=credential.client_id,
                device_url=credential.device_url,
                token_url=credential.token_url,
                scope=credential.scope,
                scope_by_site=credential.provider == "entra",
                ca=ca,
            )
        case GitHubApp():
            assert value is not None
            return GitHubAppSecret(
                value=value,
                app_id=str(credential.app_id),
                installation_id=credential.installation_id,
                api_url=credential.api_url,
                repositories=None if credential.repositories is None else list(credential.repositories),
                permissions=credential.permissions,
                ca=ca,
            )
        case BlobSas():
            delegate = build_secret(reader, credential.delegate, f"{key}.delegate") if credential.delegate else None
            if isinstance(delegate, MissingSecret):
                return MissingSecret(delegate.problem, kind)
            assert isinstance(delegate, EntraSecret | None)
            return BlobSasSecret(value, delegate, credential.permissions, ca)


def _aws(reader: SourceReader, credential: AwsCredential, value: str | None, ca: str | None, key: str) -> Secret:
    reader.require("aws", "botocore", key)
    own = credential.model_dump(include={"kind", "region", "access_key_id", "role_arn", "external_id", "url"})
    secret = AwsSecret(value=value, sts_url=credential.endpoint_url or sts_url(credential.region), ca=ca, **own)
    if isinstance(credential, AwsProfile):
        with reader.about(key):
            aws_profile.fill(secret, credential, reader.read, reader.public)
    if isinstance(credential, AwsRole):
        source = build_secret(reader, credential.source, f"{key}.source")
        if not isinstance(source, AwsSecret):
            return MissingSecret(source.problem, credential.kind) if isinstance(source, MissingSecret) else source
        secret.source = source
    return secret
