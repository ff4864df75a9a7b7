"""The base of every kind of connector that speaks HTTP. A simple kind sets only `table`, `probe_path` and `usage`."""

import json
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar
from urllib.parse import parse_qsl, unquote

from bulkhead.common.credential import Credential
from bulkhead.common.limits import MAX_SHOWN_BODY
from bulkhead.common.types import Headers, Json
from bulkhead.common.url_paths import Pattern
from bulkhead.connectors.base.kind import Classification, Connector, Kind
from bulkhead.connectors.base.table import Operation, Row, classify


@dataclass(frozen=True)
class LocalReply:
    """A reply that the proxy makes itself."""

    status: int
    media_type: str
    body: bytes

    @classmethod
    def json(cls, status: int, value: object) -> "LocalReply":
        return cls(status, "application/json", json.dumps(value).encode() + b"\n")


@dataclass(frozen=True)
class FinalRequest:
    """A request just as it will be sent. `body` is None if it is streamed."""

    method: str
    target: str
    headers: Headers
    body: bytes | None


@dataclass(frozen=True)
class Directed:
    """Where a kind sends a request, and with which headers. The operation's `site` is what its credential is for."""

    operation: Operation
    url: str
    path: str
    headers: Headers


@dataclass(frozen=True)
class ErrorMeaning:
    """What a 4xx means, for a service whose statuses do not say. The client is given an `explanation` in its place."""

    credential_rejected: bool = False
    forbidden: bool = False
    not_applied: bool = False
    explanation: str | None = None


def add_credential(request: FinalRequest, credential: Credential) -> FinalRequest:
    """Add the credential's headers and parameters, in place of any that the client sent under the same names."""
    taken = {name.replace("_", "-") for name, _ in credential.headers}
    headers = [header for header in request.headers if header[0].replace("_", "-") not in taken]
    headers += ((name, value.encode().decode("latin-1")) for name, value in credential.headers)
    target = request.target
    if credential.query:
        path, _, query = target.partition("?")
        signed = {name for name, _ in parse_qsl(credential.query)}
        kept = [pair for pair in query.split("&") if pair and unquote(pair.partition("=")[0]).lower() not in signed]
        target = f"{path}?{'&'.join([*kept, credential.query])}"
    return replace(request, target=target, headers=headers)


class HttpKind(Kind):
    table: ClassVar[tuple[Row, ...]] = ()
    # `doctor` sends a GET for this, to see whether the address and the credential work.
    probe_path: ClassVar[str] = "/"
    # With this, it sends the query as a form, as the service's own clients do.
    probes_by_form: ClassVar[bool] = False
    # By origin: functions that answer a call in the proxy, from the query alone. Nothing is sent anywhere.
    local_services: ClassVar[Mapping[str, Callable[[str], LocalReply]]] = {}

    # These three say what the kind's inspection.py has. `content_type` is the type that its `parse` returns.
    content_type: ClassVar[Any] = None
    describes: ClassVar[bool] = False
    reads_outcomes: ClassVar[bool] = False
    # If nearly every request must be parsed, a call keeps its inspector, since starting one takes milliseconds.
    keeps_inspector: ClassVar[bool] = False
    # Whether it defines `meaning`. Only then does the proxy wait for the body of a 4xx before it relays the status.
    explains_errors: ClassVar[bool] = False

    def __init__(self, connector: Connector) -> None:
        super().__init__(connector)
        self.rows = (*self.table, *(Row(effect, method, Pattern(path)) for effect, method, path in connector.rows))

    def probe(self) -> str:
        return self.probe_path

    def check(self, operation: Operation) -> None:
        """Raise ValueError if the service could take the request's path to mean something else."""

    def direct(self, operation: Operation, path: str, headers: Headers, withheld: Mapping[str, str]) -> Directed | None:
        """For a kind that has many hosts behind one address in the sandbox, choose the host. Raises ValueError."""
        return None

    def needs_parsing(self, operation: Operation) -> bool:
        """Whether the inspector must parse this request before it can be judged."""
        return self.content_type is not None

    def members(self, operation: Operation) -> Sequence[Operation]:
        """Return the requests inside a batch. Each is judged as if it came alone, and the worst decides."""
        return ()

    def objection(self, operation: Operation) -> str | None:
        """Say why the request cannot pass in any mode, if there is a reason."""
        return "this connector takes no WebSocket or other upgraded connection" if operation.upgrade else None

    def out_of_scope(self, operation: Operation) -> str | None:
        """Say why the request goes beyond what the owner lists for this connector, if it does."""
        return None

    def classify(self, operation: Operation) -> Classification:
        return classify(self.rows, operation)

    def matches_rule(self, keys: Json, permits: bool, operation: Operation) -> bool:
        """Match a rule's keys that only this kind knows. Be strict if the rule `permits`, and broad if not."""
        return False

    def can_describe(self, operation: Operation, body_size: int) -> bool:
        return self.describes and body_size <= MAX_SHOWN_BODY

    def foresees(self, operation: Operation) -> bool:
        """Whether a rehearsed write could change the reply to this read."""
        return False

    def did_not_apply(self, operation: Operation, status: int) -> bool:
        """Whether this status proves that a write had no effect, and could succeed later. It may then be sent again."""
        return False

    def reduced_accept(self, operation: Operation) -> str | None:
        """For a read whose reply must pass the inspector's `reduce`, return the Accept header to send."""
        return None

    def own_headers(self, classification: Classification) -> Mapping[str, str | None]:
        """Return headers to send in place of the client's of the same names. None only removes the client's."""
        return {}

    def authenticate(self, request: FinalRequest, credential: Credential) -> FinalRequest:
        """This is the last step before sending, so a kind can sign the request here."""
        return add_credential(request, credential)

    def mask_reply(self, operation: Operation, body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Hide the credentials that the service adds to an otherwise harmless reply. The length must not change."""
        return body

    def links(self, operation: Operation, header: bytes) -> bytes:
        """Return a reply's Link header, with its addresses spelled in a way that a call may follow."""
        return header

    def stream_outcome(self) -> Callable[[bytes], list[bytes]] | None:
        """For a service that begins its reply before it has acted, return a function that is fed that reply.

        The function returns each complete message that may hold the outcome, and the inspector reads those.
        """
        return None

    def lacks_permission(self, headers: dict[str, str], body: bytes) -> bool:
        """Whether a 403 means that the agent's identity lacks permission, so that a person's might have it."""
        throttled = "retry-after" in headers or headers.get("x-ratelimit-remaining") == "0"
        return not throttled and b"rate limit" not in body.lower()

    def meaning(self, status: int, headers: dict[str, str], body: bytes) -> ErrorMeaning:
        """This is given the start of a 4xx's body."""
        raise NotImplementedError

    def refusal_reply(self, status: int, message: str, headers: Mapping[str, str]) -> LocalReply | None:
        """Write a refusal, if the form that a client prints depends on its request. Otherwise `error` does."""
        return None

    @staticmethod
    def error(status: int, message: str) -> object:
        """Return the JSON of one of the proxy's refusals, in a shape that the service's own clients print."""
        return {"error": message}
