"""Work that nobody types: `[alerts]`, `[incidents]`, `[[plans]]`, `[notifications]` and `[schedules]`."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self, get_args
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from bulkhead.common.alerts import Alert, Sender, Severity, label, severity_of, title_forms
from bulkhead.common.types import Mode
from bulkhead.config.base import AnyCase, OneOrMore, Regex, Source, Table, checked_url, mistake, nearest
from bulkhead.config.credentials import Service
from bulkhead.config.patterns import fits

News = Literal["opened", "approval", "ended", "resolved", "budget"]

_SHORTHAND = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}


class Signer(Table):
    signature: Source


class GrafanaSigner(Signer):
    timestamp_header: str | None = None


class Alerts(Table):
    grafana: GrafanaSigner | None = None
    pagerduty: Signer | None = None


class Incidents(Table):
    cooldown_seconds: float = Field(900, ge=0)
    expire_seconds: float = Field(86_400, gt=0)
    concurrent: int = Field(3, ge=1, le=50)
    tokens_per_day: int = Field(20_000_000, ge=1)
    critical_percent: int = Field(20, ge=0, le=100)
    recheck_seconds: float = Field(600, gt=0)
    flap_count: int = Field(3, ge=2, le=100)
    flap_seconds: float = Field(14_400, ge=0)


class Work(Table):
    """What a plan and a schedule both choose."""

    skills: Annotated[tuple[str, ...], OneOrMore] | None = None
    mode: Annotated[Mode, AnyCase] | None = None
    connectors: Annotated[tuple[str, ...], OneOrMore] | None = None


def _severity(word: Any) -> Any:
    """Accept other words for a severity. An unknown one is left as it is, and the schema then refuses it."""
    if isinstance(word, str):
        return severity_of(word) or word
    return word


def _fits_any(pattern: str, texts: list[str], whole: bool) -> bool | None:
    """The answer is None if no text matched and one was given up."""
    found = [fits(pattern, text, whole=whole, any_case=True) for text in texts]
    if any(found):
        return True
    return None if None in found else False


class Plan(Work):
    name: str = Field("", max_length=100)
    source: Annotated[tuple[Annotated[Sender, AnyCase], ...], OneOrMore] = get_args(Sender)
    severity: Annotated[tuple[Annotated[Severity, BeforeValidator(_severity)], ...], OneOrMore] = get_args(Severity)
    title: Regex = ""
    labels: dict[str, Regex] = Field(default_factory=dict)
    instructions: str = Field("", max_length=20_000)

    def matches(self, alert: Alert) -> bool | None:
        """None means that it might: nothing rules the alert out, and a pattern took too long."""
        if alert.source not in self.source or alert.severity not in self.severity:
            return False
        tests = [(pattern, [str(label(alert.labels, name) or "")], True) for name, pattern in self.labels.items()]
        if self.title:
            tests.append((self.title, title_forms(alert.title), False))
        verdict: bool | None = True
        for pattern, texts, whole in tests:
            found = _fits_any(pattern, texts, whole)
            if found is False:
                return False
            verdict = verdict and found
        return verdict


def _address(value: Any, info: ValidationInfo) -> str | Source:
    """A URL with a query may hold a secret, so it must be given by a file or a variable."""
    if isinstance(value, str) and "?" not in value:
        return checked_url(value)
    return Source.model_validate(value, context=info.context)


class Channel(Service):
    kind: Annotated[Literal["slack", "teams", "webhook"], AnyCase]
    url: Annotated[str | Source, BeforeValidator(_address)]
    events: Annotated[tuple[Annotated[News, AnyCase], ...], OneOrMore] = get_args(News)

    @model_validator(mode="after")
    def _keeps_its_secret(self) -> Self:
        if isinstance(self.url, str):
            if self.kind != "webhook":
                raise mistake("url", 'is a secret, so say where it is: { file = "PATH" } or { env = "NAME" }')
            self.check_transport("url", self.url)
        return self


def _cron(text: str) -> str:
    text = _SHORTHAND.get(text.strip().lower(), text)
    try:
        next(CronSim(text, datetime.now(UTC)))
    except (CronSimError, StopIteration) as error:
        example = 'Write minute, hour, day, month and weekday, such as "30 8 * * mon-fri"'
        raise ValueError(f"{str(error) or 'That time never comes'}. {example}") from None
    return text


def _zone(name: str) -> str:
    if name == "UTC":
        return name
    known = {each.lower(): each for each in available_timezones()}
    if name.lower() not in known:
        advice = nearest(name, list(known))
        raise ValueError(
            f'must be a zone such as "Europe/Berlin". {advice if advice.startswith("Did") else ""}'.strip()
        )
    return known[name.lower()]


class Schedule(Work):
    cron: Annotated[str, AfterValidator(_cron)]
    time_zone: Annotated[str, AfterValidator(_zone)] = "UTC"
    task: str = Field(pattern=r"\S", max_length=20_000)

    def after(self, moment: float) -> float:
        """Return the first time that it is due after `moment`."""
        times = CronSim(self.cron, datetime.fromtimestamp(moment, ZoneInfo(self.time_zone)))
        # In the hour that the clocks repeat, a time that has passed can look as if it were still to come.
        return next(due for each in times if (due := each.timestamp()) > moment)
