"""The compartments' notes, as OpenTelemetry's own spans and log records."""

from functools import cache

from opentelemetry._logs import LogRecord, SeverityNumber
from opentelemetry.sdk._logs import ReadableLogRecord
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import (
    NonRecordingSpan,
    SpanContext,
    SpanKind,
    Status,
    StatusCode,
    TraceFlags,
    set_span_in_context,
)

from bulkhead import __version__
from bulkhead.common.types import Json

_SCOPE = InstrumentationScope("bulkhead", __version__)


class RecordBuilder:
    def __init__(self, agent: str, region: str | None) -> None:
        shared = {"service.namespace": agent, "service.instance.id": agent, "service.version": _SCOPE.version or ""}
        shared |= {"cloud.region": region} if region else {}
        self._resource = cache(lambda compartment: Resource(shared | {"service.name": f"bulkhead-{compartment}"}))

    def spans(self, notes: list[Json]) -> list[ReadableSpan]:
        return [
            ReadableSpan(
                note["name"],
                _context(note["context"]),
                _context(note["parent"]) if note["parent"] else None,
                self._resource(note["compartment"]),
                note["attributes"],
                [Event("exception", note["exception"], note["end"])] if note["exception"] else [],
                kind=SpanKind[note["kind"].upper()],
                status=Status(StatusCode.ERROR if "error.type" in note["attributes"] else StatusCode.UNSET),
                start_time=note["start"],
                end_time=note["end"],
                instrumentation_scope=_SCOPE,
            )
            for note in notes
        ]

    def events(self, notes: list[Json]) -> list[ReadableLogRecord]:
        return [ReadableLogRecord(_record(note), self._resource(note["compartment"]), _SCOPE) for note in notes]


def _record(note: Json) -> LogRecord:
    exception = note.get("exception")
    return LogRecord(
        timestamp=note["start"],
        context=set_span_in_context(NonRecordingSpan(_context(note["context"] or "0-0"))),
        event_name=note["name"],
        severity_number=SeverityNumber.ERROR if exception else SeverityNumber.INFO,
        body=exception["exception.message"] if exception else note["name"],
        # The second is how Application Insights tells a custom event from a line of a log.
        attributes=exception or note["attributes"] | {"microsoft.custom_event.name": note["name"]},
    )


def _context(text: str) -> SpanContext:
    trace, span = (int(part, 16) for part in text.split("-"))
    return SpanContext(trace, span, is_remote=False, trace_flags=TraceFlags(TraceFlags.SAMPLED))
