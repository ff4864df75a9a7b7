"""One module per kind of service: its rules as a table, its set-up in the sandbox, and its error shape."""

from bulkhead.connectors import http, kubernetes, mcp, prometheus
from bulkhead.connectors.kind import Kind

KINDS: dict[str, Kind] = {
    "http": http.KIND,
    "kubernetes": kubernetes.KIND,
    "mcp": mcp.KIND,
    "prometheus": prometheus.KIND,
}
