"""Examines a credential for `bulkhead doctor`. Only the owner sees the report, so it quotes what the issuer said."""

from bulkhead.cell.identity.credentials import CredentialSource
from bulkhead.cell.identity.tokens import MintError
from bulkhead.cell.messages.supervisor_identity import (
    AwsSecret,
    BlobSasSecret,
    CredentialReport,
    MissingSecret,
    PluginSecret,
    Secret,
)
from bulkhead.common.errors import BulkheadError


async def examine(source: CredentialSource) -> CredentialReport:
    report = CredentialReport(source.secret.kind)
    try:
        await source.token(source.site("").audience)
    except BulkheadError as error:
        report.problem = _in_full(error, source.secret)
    for lease in source.leases.values():
        report.expires = lease.expires
        if lease.failure and lease.expires:
            why = _in_full(lease.failure, source.secret)
            report.warning = f"Its token is good until {lease.expires}, but a refresh failed. {why}"
    return report


def _in_full(error: BulkheadError, secret: Secret) -> str:
    if isinstance(error, MintError) and error.detail:
        return _without(secret, f"{error} It said: {error.detail}")
    return _without(secret, str(error))


def _without(secret: Secret, text: str) -> str:
    """Remove the secret from a text, since an issuer may echo what it was sent."""
    if isinstance(secret, BlobSasSecret) and secret.delegate:
        return _without(secret.delegate, text)
    if isinstance(secret, AwsSecret) and secret.source:
        text = _without(secret.source, text)
    if isinstance(secret, MissingSecret | PluginSecret) or not secret.value:
        return text
    return text.replace(secret.value, "…")
