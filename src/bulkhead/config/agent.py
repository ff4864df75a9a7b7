"""The top of `agent.toml`."""

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, cast
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from bulkhead.common.addresses import Reach, literal_reach
from bulkhead.common.limits import MAX_CALL_SECONDS, MIB
from bulkhead.common.types import Mode, lowest
from bulkhead.config import bedrock, regions
from bulkhead.config.access import Oidc, Tls
from bulkhead.config.aws import AwsCredential, AwsRegion, with_defaults
from bulkhead.config.base import AnyCase, LocalPath, SafeUrl, Source, Table, Url, lower, mistake, nearest
from bulkhead.config.connectors import AnyConnector, AnyRule, Platform, WebConnector
from bulkhead.config.credentials import Service
from bulkhead.config.hooks import Hook
from bulkhead.config.mcp import McpServer
from bulkhead.config.network import Network
from bulkhead.config.oncall import Alerts, Channel, Incidents, Plan, Schedule, Work
from bulkhead.config.regions import Region, Regions
from bulkhead.config.slack import Slack
from bulkhead.config.stores import Store
from bulkhead.config.telemetry import Telemetry
from bulkhead.connectors.base.kind import variable

if TYPE_CHECKING:
    from bulkhead.connectors.kubernetes.settings import KubernetesConnector

_SMALLEST_VM = 384
_PROVIDERS = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}


class Model(Service):
    takes_aws = True
    provider: Annotated[Literal["openai", "azure-openai", "anthropic", "bedrock"], AnyCase]
    name: str = Field(min_length=1)
    base_url: Url | None = None
    api: Annotated[Literal["auto", "responses", "chat"], AnyCase] = "auto"
    api_version: str | None = None
    effort: Annotated[Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"], AnyCase] | None = None
    context_tokens: int = Field(128_000, ge=4_000)
    timeout_seconds: float = Field(300, gt=0)
    retry_seconds: float = Field(180, ge=0, le=3600)
    # Where the conversation may be processed. Bedrock is asked in `aws_region`, and may pass a request on.
    region: Regions = ()
    aws_region: AwsRegion | None = None
    # The ID of the model behind an ARN that does not name it.
    base_model: str | None = Field(None, min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _aws_region_follows(cls, data: Any) -> Any:
        if not isinstance(data, dict) or lower(data.get("provider")) != "bedrock":
            return data
        region = bedrock.region_of(data)
        return with_defaults(data | {"aws_region": region}, region=region)

    @model_validator(mode="after")
    def _fits_bedrock(self) -> Self:
        if self.provider != "bedrock":
            for key in ("aws_region", "base_model"):
                if getattr(self, key):
                    raise mistake(key, 'goes only with provider = "bedrock"')
            if isinstance(self.credential, AwsCredential):
                raise mistake("credential", 'is one of AWS\'s kinds, which go only with provider = "bedrock"')
            return self
        if not self.aws_region:
            raise mistake("aws_region", "is required, such as us-east-1. `region` only declares where data may be")
        if not re.fullmatch(r"[A-Za-z0-9][\w.:/-]*", self.name, re.ASCII):
            raise mistake("name", "must be the ID or the ARN of a model or of an inference profile")
        for key, region in bedrock.named_regions(self.name, self.base_url).items():
            if region != self.aws_region:
                raise mistake(key, f"is in {region}, but the model is asked in {self.aws_region}")
        if self.aws_region not in self.region and any(re.fullmatch(bedrock.REGION, each) for each in self.region):
            raise mistake("region", f"must include {self.aws_region}, where the model is asked")
        if bedrock.is_opaque(self.name) and not self.base_model:
            raise mistake("base_model", "is required with this ARN, and is the ID of the model that it leads to")
        if not self.base_url and not self.credential:
            examples = '{ kind = "aws-instance-role" } or { env = "AWS_BEARER_TOKEN_BEDROCK" }'
            raise mistake("credential", f"is required, such as {examples}")
        return self

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        if self.provider == "azure-openai" and not self.base_url:
            raise mistake("base_url", "is required for azure-openai: https://RESOURCE.openai.azure.com")
        if self.api_version and self.provider != "azure-openai":
            raise mistake("api_version", 'goes only with provider = "azure-openai"')
        if self.api != "auto" and self.speaks_messages:
            raise mistake("api", "chooses between OpenAI's two APIs. Anthropic has one, so leave it out")
        if not self.base_url and not self.credential:
            raise mistake("credential", f'is required, such as {{ env = "{self.provider.upper()}_API_KEY" }}')
        self.check_transport("base_url", self.base_url)
        return self

    @property
    def speaks_messages(self) -> bool:
        """Whether it takes Anthropic's API, and not one of OpenAI's."""
        return bedrock.is_claude(self.base_model or self.name) if self.aws_region else self.provider == "anthropic"

    @property
    def url(self) -> str:
        """The address that the provider's SDK adds its own paths to, however much of them `base_url` has already."""
        url = self.base_url or (bedrock.url(self.aws_region) if self.aws_region else _PROVIDERS[self.provider])
        return url if self.provider == "openai" else url.removesuffix("/v1").removesuffix("/openai")


class Sandbox(Table):
    backend: Annotated[Literal["namespaces", "microvm"], AnyCase] = "namespaces"
    image: LocalPath | None = None
    accel: Annotated[Literal["kvm", "tcg"], AnyCase] = "kvm"
    cpus: int = Field(2, ge=1, le=64)
    paths: tuple[LocalPath, ...] = ()
    timeout_seconds: float = Field(120, gt=0, le=MAX_CALL_SECONDS)
    output_mib: int = Field(64, ge=1, le=1024)
    scratch_mib: int = Field(512, ge=1)
    memory_mib: int = Field(4096, ge=128)
    processes: int = Field(256, ge=16)
    calls: int = Field(64, ge=1, le=250)
    region: Regions = ()

    @model_validator(mode="after")
    def _fits_its_backend(self) -> Self:
        if self.backend == "microvm":
            if not self.image:
                raise mistake("image", "is required for a micro VM. `bulkhead image build --output DIR` makes one")
            if self.paths:
                advice = "Add what it needs to the image, with `bulkhead image build --apt`, `--pip` or `--program`"
                raise mistake("paths", f"a micro VM shares no folder with the host. {advice}")
            if self.memory_mib < _SMALLEST_VM:
                raise mistake("memory_mib", f"must be at least {_SMALLEST_VM} for a micro VM")
        return self

    @property
    def scratch_bytes(self) -> int:
        """Files are memory. A /scratch that could take it all would leave none for the call that empties it."""
        return min(self.scratch_mib, self.memory_mib // 2) * MIB


class Limits(Table):
    """For one turn, and for the wait after it until its conversation counts as ended."""

    steps: int = Field(100, ge=1)
    tokens: int = Field(5_000_000, ge=1)
    seconds: float = Field(1800, gt=0)
    idle_seconds: float = Field(1800, gt=0)


class Approvals(Table):
    expire_seconds: float = Field(3600, gt=0, le=7 * 86_400)
    allow_own: bool = True


class Retention(Table):
    """The age at which each kind of record is deleted. Without one, it is kept for good."""

    threads_days: float | None = Field(None, gt=0, le=36_500)
    incidents_days: float | None = Field(None, gt=0, le=36_500)
    audit_days: float | None = Field(None, gt=0, le=36_500)


class Agent(Table):
    name: str = Field("agent", min_length=1, max_length=100)
    mode: Annotated[Mode, AnyCase] = "review"
    residency: Annotated[Literal["excerpts", "strict"], AnyCase] = "excerpts"
    listen: str = "127.0.0.1:8700"
    instructions: str = Field("", max_length=20_000)
    key: Source | None = None
    public_url: SafeUrl | None = None
    region: Region | None = None
    allowed_regions: Regions = ()
    store: Store = Field(default_factory=Store)
    network: Network = Field(default_factory=Network)
    tls: Tls = Field(default_factory=Tls)
    oidc: Oidc | None = None
    model: Model | None = None
    sandbox: Sandbox = Field(default_factory=Sandbox)
    limits: Limits = Field(default_factory=Limits)
    approvals: Approvals = Field(default_factory=Approvals)
    retention: Retention = Field(default_factory=Retention)
    telemetry: Telemetry = Field(default_factory=Telemetry)
    connectors: dict[str, AnyConnector] = Field(default_factory=dict, max_length=200)
    mcp: dict[str, McpServer] = Field(default_factory=dict, max_length=100)
    rules: tuple[AnyRule, ...] = Field((), max_length=1000)
    hooks: tuple[Hook, ...] = Field((), max_length=100)
    alerts: Alerts = Field(default_factory=Alerts)
    incidents: Incidents = Field(default_factory=Incidents)
    plans: tuple[Plan, ...] = Field((), max_length=1000)
    notifications: dict[str, Channel] = Field(default_factory=dict, max_length=50)
    slack: Slack | None = None
    schedules: dict[str, Schedule] = Field(default_factory=dict, max_length=200)

    @property
    def url(self) -> str:
        """Where people reach the gateway."""
        return self.public_url or f"{'https' if self.tls.certificate else 'http'}://{self.listen}"

    @property
    def works(self) -> dict[str, Work]:
        """The plans and the schedules, by their places in agent.toml."""
        plans = {f"plans[{number}]": plan for number, plan in enumerate(self.plans, 1)}
        return {**plans, **{f"schedules.{name}": schedule for name, schedule in self.schedules.items()}}

    @property
    def address(self) -> tuple[str, int]:
        url = urlsplit(f"//{self.listen}")
        if not url.hostname or url.port is None:
            raise ValueError(self.listen)
        return url.hostname, url.port

    @property
    def clusters(self) -> "dict[str, KubernetesConnector]":
        found = {name: connector for name, connector in self.connectors.items() if connector.kind == "kubernetes"}
        return cast("dict[str, KubernetesConnector]", found)

    @property
    def remote_mcp(self) -> list[str]:
        return [name for name, connector in self.connectors.items() if connector.kind == "mcp"]

    @model_validator(mode="after")
    def _listens_safely(self) -> Self:
        try:
            host, _ = self.address
        except ValueError:
            raise mistake("listen", 'must be HOST:PORT, such as "127.0.0.1:8700"') from None
        if literal_reach(host) is not Reach.LOOPBACK:
            if not (self.tls.certificate or self.tls.ends_in_front):
                advice = (
                    "Give [tls] a certificate and a key, or ends_in_front = true if a proxy in front of it ends TLS"
                )
                raise mistake(
                    "listen", f"is not loopback, so API tokens would cross the network in the clear. {advice}"
                )
            if self.oidc and not self.public_url:
                raise mistake("public_url", "is required with [oidc], as the address that browsers come back to")
        return self

    @model_validator(mode="after")
    def _stays_in_its_regions(self) -> Self:
        parts = {"sandbox": self.sandbox.region, "store": self.store.region}
        parts |= {"model": self.model.region} if self.model else {}
        parts |= {"telemetry": self.telemetry.region} if self.telemetry.on else {}
        regions.check(self.region, self.allowed_regions, parts)
        return self

    @model_validator(mode="after")
    def _owns_its_hosts(self) -> Self:
        """az and git go to the real address, so there that must say whose credential and scope are meant."""
        urls = [(c.url, name) for name, c in self.connectors.items() if isinstance(c, WebConnector) and c.url]
        for name, connector in self.connectors.items():
            own = [site.url for site in connector.sites.values()] if isinstance(connector, Platform) else []
            for site in own:
                for url, other in urls:
                    if f"{url}/".startswith(f"{site}/"):
                        raise mistake(f"connectors.{name}", f"would share {site} with `{other}`. List all in one")
            urls += ((site, name) for site in own)
        return self

    @model_validator(mode="after")
    def _can_work_unattended(self) -> Self:
        for where, work in self.works.items():
            if work.mode and lowest(work.mode, self.mode) != work.mode:
                raise mistake(f"{where}.mode", f"cannot be above the agent's mode, which is {self.mode}")
            for name in work.connectors or ():
                if name not in self.connectors:
                    advice = nearest(name, list(self.connectors))
                    raise mistake(f"{where}.connectors", f"there is no connector `{name}`. {advice}")
        for number, hook in enumerate(self.hooks, 1):
            if hook.prompt and not self.model:
                raise mistake(f"hooks[{number}].prompt", "needs a [model] to judge it")
        for table in ("notifications", "schedules"):
            for name in getattr(self, table):
                _check_name(table, name)
        return self

    @model_validator(mode="after")
    def _names_fit(self) -> Self:
        clusters = list(self.clusters)
        variables: dict[str, str] = {}
        for name, connector in self.connectors.items():
            _check_name("connectors", name)
            if (other := variables.setdefault(variable(name), name)) != name:
                raise mistake(f"connectors.{name}", f"would share ${variable(name)} with `{other}`. Rename one")
            if isinstance(connector, WebConnector) and connector.via is not None and connector.via not in clusters:
                advice = f"must name a kubernetes connector. {nearest(connector.via, clusters)}"
                raise mistake(f"connectors.{name}.via", advice)
        for name in self.mcp:
            _check_name("mcp", name)
            if name in self.remote_mcp:
                raise mistake(f"mcp.{name}", "a remote MCP server has that name. Rename one")
        for number, rule in enumerate(self.rules, 1):
            if rule.connector not in self.connectors and (rule.connector != "*" or rule.action == "allow"):
                advice = f"must name a connector. {nearest(rule.connector, list(self.connectors))}"
                raise mistake(f"rules[{number}].connector", advice)
        return self


def _check_name(table: str, name: str) -> None:
    if not re.fullmatch(r"[A-Za-z]([A-Za-z0-9_-]{0,48}[A-Za-z0-9])?", name):
        raise mistake(f"{table}.{name}", "a name has up to 50 letters, digits, - and _, a letter first")
