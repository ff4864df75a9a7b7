"""Takes OTLP, decoded with OpenTelemetry's own protobuf classes, and stands in for Application Insights' ingestion."""

import threading
from types import SimpleNamespace

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.rig.server import Server

KEY = "0badc0de-0000-4000-8000-00000000cafe"


def _plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


class Collector(Server):
    def __init__(self):
        self.awake = threading.Event()
        self.awake.set()
        super().__init__()

    def table(self, more=""):
        return f'[telemetry]\notlp_endpoint = "{self.url}"\n{more}\n'

    def answer(self, request, out):
        self.awake.wait()
        out.reply(b"")

    def _of(self, path):
        return [each.body for each in self.received if each.path == path]

    @property
    def spans(self):
        return [
            SimpleNamespace(
                name=span.name,
                service=_plain(group.resource.attributes)["service.name"].removeprefix("bulkhead-"),
                trace=span.trace_id.hex(),
                id=span.span_id.hex(),
                parent=span.parent_span_id.hex(),
                about=_plain(span.attributes),
                exception=_plain(span.events[0].attributes) if span.events else None,
                seconds=(span.end_time_unix_nano - span.start_time_unix_nano) / 1e9,
            )
            for body in self._of("/v1/traces")
            for group in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]

    def events(self, name):
        return [
            _plain(record.attributes) | {"trace": record.trace_id.hex()}
            for body in self._of("/v1/logs")
            for group in ExportLogsServiceRequest.FromString(body).resource_logs
            for scope in group.scope_logs
            for record in scope.log_records
            if record.event_name == name
        ]

    @property
    def envelopes(self):
        return [envelope for each in self.received if each.path == "/v2.1/track" for envelope in each.json]
