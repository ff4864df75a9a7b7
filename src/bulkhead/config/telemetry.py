"""`[telemetry]`."""

import re
from typing import Annotated, Literal, Self

from pydantic import model_validator

from bulkhead.common.ids import GUID
from bulkhead.config.base import AnyCase, Source, Url, checked_url, mistake
from bulkhead.config.credentials import Entra, Service
from bulkhead.config.regions import Regions


class Insights(Service):
    connection_string: Source

    @model_validator(mode="after")
    def _by_entra(self) -> Self:
        if self.credential and not isinstance(self.credential, Entra):
            raise mistake(
                "credential", "must be of an Entra kind, and is needed only where local authentication is off"
            )
        return self

    def parse(self, text: str) -> tuple[str, str, str]:
        """Return a connection string's address, key and audience."""
        pairs = (pair.partition("=") for pair in text.strip("\"'").split(";"))
        fields = {name.strip().lower(): value.strip() for name, _, value in pairs}
        if not re.fullmatch(GUID, key := fields.get("instrumentationkey", "").lower()):
            raise ValueError("must be a connection string, with InstrumentationKey= and IngestionEndpoint=")
        # Without one, the exporter's default is a global address, which no region could be declared for.
        if not fields.get("ingestionendpoint"):
            raise ValueError("has no IngestionEndpoint. Copy the whole string from the resource's overview")
        url = checked_url(fields["ingestionendpoint"])
        self.check_transport("connection_string", url)
        given = isinstance(self.credential, Entra) and self.credential.audience
        return url, key, given or fields.get("aadaudience") or "https://monitor.azure.com/"


class Telemetry(Service):
    """`credential`, `ca_file` and the other keys of a Service apply to `otlp_endpoint`."""

    otlp_endpoint: Url | None = None
    application_insights: Insights | None = None
    log_format: Annotated[Literal["text", "json"], AnyCase] = "text"
    region: Regions = ()

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        if self.credential and not self.otlp_endpoint:
            raise mistake("otlp_endpoint", "is required with `credential`")
        self.check_transport("otlp_endpoint", self.otlp_endpoint)
        return self

    @property
    def url(self) -> str | None:
        """The address that each signal's path is added to, even if one was copied with it."""
        return self.otlp_endpoint and self.otlp_endpoint.removesuffix("/v1/traces").removesuffix("/v1/logs")

    @property
    def on(self) -> bool:
        return bool(self.otlp_endpoint or self.application_insights)

    def told(self, compartment: str) -> dict[str, object]:
        """Return the telemetry settings that every compartment is given."""
        return {"compartment": compartment, "exported": self.on, "as_json": self.log_format == "json"}
