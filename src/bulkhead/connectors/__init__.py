"""One module per kind of service: its rules as a table, its set-up in the sandbox, and its error shape."""

from bulkhead.connectors import alertmanager, azure, devops, github, http, kubernetes, kusto, loki, mcp, prometheus
from bulkhead.connectors.kind import Kind

KINDS: dict[str, Kind] = {
    "alertmanager": alertmanager.KIND,
    "azure": azure.KIND,
    "azure-devops": devops.KIND,
    "github": github.KIND,
    "http": http.KIND,
    "kubernetes": kubernetes.KIND,
    "kusto": kusto.KIND,
    "loki": loki.KIND,
    "mcp": mcp.KIND,
    "prometheus": prometheus.KIND,
}
