"""Prometheus Alertmanager."""

from bulkhead.connectors import bodies
from bulkhead.connectors.kind import Description, Kind, Proposal, read, secret

TABLE = (
    secret("*", "/api/*/status"),  # its configuration, where webhook addresses are not always masked
    read("GET", "/api/v2/{alerts,alerts/groups,silences,silence/*,receivers}"),
    read("GET", "/{-/healthy,-/ready,metrics}"),
)
_SIGNS = {(True, False): "=", (False, False): "!=", (True, True): "=~", (False, True): "!~"}


def describe(proposal: Proposal) -> Description | None:
    match proposal.operation.method, *proposal.operation.path:
        case "DELETE", ("api", "v2", "silence", id):
            return Description(f"end the silence {id}")
        case "POST", ("api", "v2", "silences"):
            silence = bodies.fields(bodies.loosely(proposal.body))
            matchers = (
                f"{each['name']}{_SIGNS[each.get('isequal', True), each['isregex']]}{each['value']}"
                for each in map(bodies.fields, silence["matchers"])
            )
            replacing = f", in place of the silence {silence['id']}" if silence.get("id") else ""
            return Description(f"silence alerts with {', '.join(matchers)} until {silence['endsat']}{replacing}")
    return None


KIND = Kind(
    TABLE,
    lambda status, message: message,
    probe="/api/v2/receivers",
    usage="Alertmanager: curl -sS ${variable}/api/v2/alerts",
    describe=describe,
)
