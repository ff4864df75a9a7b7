"""What the `[connectors.NAME]` tables have in common. Each kind's own keys are in its folder under connectors/."""

import re
from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, Field, SerializeAsAny, ValidationInfo, model_validator

from bulkhead import connectors
from bulkhead.common.ipc.message import Record, plain
from bulkhead.common.types import Effect, Json
from bulkhead.config.base import OneOrMore, Table, Url, lower, mistake, nearest
from bulkhead.config.credentials import OAuth, Service
from bulkhead.config.rules import Rule, checked_method, checked_pattern
from bulkhead.connectors.base.kind import Connector, Site


class ConnectorSettings(Table):
    # The class of a rule that names this kind of connector.
    rule: ClassVar[type[Rule]] = Rule
    kind: str
    description: str = Field("", max_length=500)
    requests_per_second: float | None = Field(None, gt=0)
    sign_in: OAuth | None = None

    def compiled(self, name: str) -> Connector:
        """Return what the proxy needs to know of the connector."""
        common: Json = {"name": name, "kind": self.kind, "requests_per_second": self.requests_per_second}
        return Connector(**(common | self.addressing()), options=plain(self.options() or {}))

    @abstractmethod
    def addressing(self) -> Json:
        """Return the fields of a compiled Connector that say where it is and what it is held to."""

    def options(self) -> Record | None:
        """Return the settings that only the kind's own class knows."""
        return None


class WebConnector(ConnectorSettings, Service):
    """A connector that is reached at a URL, or through a cluster."""

    url: Url | None = None
    via: str | None = None
    service: str | None = None

    @model_validator(mode="after")
    def _one_address(self) -> Self:
        if self.via is None:
            if self.service is not None:
                raise mistake("via", "is required with `service`, and names a kubernetes connector")
            if self.url is None:
                raise mistake("url", "is required, unless `via` and `service` lead there through a cluster")
            self.check_transport("url", self.url)
            return self
        if not re.fullmatch(r"[a-z0-9-]+/(https:)?[a-z0-9-]+:[a-z0-9-]+", self.service or ""):
            raise mistake("service", 'must be NAMESPACE/NAME:PORT, such as "monitoring/prometheus:9090"')
        for key in ("url", "credential", "ca_file", "sign_in"):
            if getattr(self, key) is not None:
                raise mistake(key, "does not go with `via`, which uses the cluster's address and credential")
        return self

    def addressing(self) -> Json:
        return {"trust": self.trust, "url": self.url, "via": self.via, "service": self.service}


def _operation(text: str) -> str:
    words = text.split()
    if len(words) != 2:
        raise ValueError('must be a method and a path, such as "POST /search"')
    return f"{checked_method(words[0])} {checked_pattern(words[1])}"


Operations = Annotated[tuple[Annotated[str, AfterValidator(_operation)], ...], OneOrMore]
# It is sent in a header, so it has only visible ASCII characters.
Tenant = Annotated[str | None, Field(pattern=r"^[!-~]+$", max_length=2000)]


class Correctable(WebConnector):
    """A connector whose table the owner can add to."""

    read: Operations = ()
    write: Operations = ()
    secret: Operations = ()

    def addressing(self) -> Json:
        listed: dict[Effect, tuple[str, ...]] = {"read": self.read, "write": self.write, "secret": self.secret}
        rows = [(effect, *operation.split()) for effect, operations in listed.items() for operation in operations]
        return super().addressing() | {"rows": rows}


class Platform(ConnectorSettings, Service):
    """A connector that spans several hosts, and is held to what its owner lists."""

    @property
    @abstractmethod
    def sites(self) -> dict[str, Site]:
        """Its addresses, by the names that its kind knows them by. The main one's name is empty."""

    @property
    @abstractmethod
    def scopes(self) -> list[str]:
        """What its owner lists."""

    def addressing(self) -> Json:
        return {"trust": self.trust, "sites": self.sites, "scopes": self.scopes}


def with_credential_defaults(data: Any, defaults: dict[str, dict[str, str]]) -> Any:
    """Fill in a connector's `credential` and `sign_in`. `defaults` are by their `provider`, or else their `kind`."""
    for key in ("credential", "sign_in"):
        given = data.get(key)
        if isinstance(given, dict):
            data = data | {key: defaults.get(str(lower(given.get("provider") or given.get("kind"))), {}) | given}
    return data


def settings_class(kind: str) -> type[ConnectorSettings]:
    found: type[ConnectorSettings] = connectors.part(kind, "settings").SETTINGS
    return found


def _by_kind(data: Any, info: ValidationInfo) -> ConnectorSettings:
    if not isinstance(data, dict):
        raise ValueError('must be a table: write [connectors.NAME], and under it kind = "…"')
    kind = lower(data.get("kind"))
    if kind not in connectors.KINDS:
        problem = "is required" if kind is None else "unknown kind"
        raise mistake("kind", f"{problem}. {nearest(str(kind), list(connectors.KINDS))}")
    return settings_class(kind).model_validate(data | {"kind": kind}, context=info.context)


AnyConnector = Annotated[SerializeAsAny[ConnectorSettings], BeforeValidator(_by_kind)]


def _by_connector(data: Any, info: ValidationInfo) -> Rule:
    """A rule may have the keys of the kind of connector that it names."""
    declared: dict[str, ConnectorSettings] | None = (info.data or {}).get("connectors")
    if not isinstance(data, dict):
        return Rule.model_validate(data)
    if declared is None:  # A connector has a mistake, which is reported. Until it is mended, its keys are unknown.
        return Rule.model_validate({key: value for key, value in data.items() if key in Rule.model_fields})
    connector = declared.get(str(data.get("connector")))
    rule = connector.rule if connector else Rule
    for key in data.keys() - rule.model_fields.keys():
        for kind in connectors.KINDS:
            if key in settings_class(kind).rule.model_fields:
                raise mistake("connector", f"must name a connector of the kind {kind} to have a `{key}`")
    return rule.model_validate(data, context=info.context)


AnyRule = Annotated[SerializeAsAny[Rule], BeforeValidator(_by_connector)]
