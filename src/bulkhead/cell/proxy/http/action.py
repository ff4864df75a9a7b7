"""One HTTP request as the gate's action: how it is shown, sent, settled and answered."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Self

from bulkhead.cell.messages.calls import ActionRecord
from bulkhead.cell.messages.gateway_proxy import StepSubject
from bulkhead.cell.proxy.dialer import Dialer
from bulkhead.cell.proxy.gate.action import Action, Answer, keys_of
from bulkhead.cell.proxy.gate.policy import Part
from bulkhead.cell.proxy.http.client import respond, whole_body
from bulkhead.cell.proxy.http.questions import Inspection
from bulkhead.cell.proxy.http.relay import Outbound, Relay
from bulkhead.cell.proxy.http.request import with_own_headers
from bulkhead.cell.proxy.http.streams import Http
from bulkhead.cell.proxy.ledger.steps import Draft
from bulkhead.cell.proxy.refusal import Refusal
from bulkhead.common.credential import Credential
from bulkhead.common.limits import KIB, MAX_PARSED_BODY, MIB
from bulkhead.common.tasks import aside
from bulkhead.common.text.safe import one_line
from bulkhead.connectors.base.http import LocalReply
from bulkhead.connectors.base.inspection import Fetched
from bulkhead.connectors.base.kind import Description, Forecast, Outcome

# These headers differ between two runs of one command and mean nothing to the service. A yes covers all others.
_INCIDENTAL = {
    *("user-agent", "kubectl-command", "kubectl-session", "sec-websocket-key", "date"),
    *("traceparent", "tracestate", "x-request-id", "x-ms-client-request-id", "mcp-session-id"),
    *("x-ms-correlation-request-id", "x-tfs-session"),
}
_MAX_DANGERS = 20
_MAX_REDUCED = 32 * MIB
_NO_UNDO = "Bulkhead does not know how to reverse this request."


class HttpAction(Action):
    """Leaving its `with` block closes or returns the connections that it has used."""

    _relay: Relay
    _explanation: str | None = None

    def __init__(
        self,
        client: Http,
        outbound: Outbound,
        parts: list[Part],
        record: ActionRecord,
        dialer: Dialer,
        inspection: Inspection,
    ) -> None:
        self._route, self._operation = inspection.route, inspection.operation
        super().__init__(self._route.name, self._route.upstream.site, parts, record)
        self._client, self._dialer, self._inspection = client, dialer, inspection
        self.outbound = outbound
        # The request with the proxy's own precondition, which is sent in its place.
        self._conditional: Outbound | None = None
        self._relays = ExitStack()
        self.description = Description(f"{outbound.request.method} {outbound.path or '/'} on {self.connector}")
        self._plain_description = self.description
        self.has_fallback = bool(outbound.request.upgrade)  # When its WebSocket is refused, kubectl tries SPDY.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._relays.__exit__(*error)  # type: ignore[arg-type]

    async def hold_body(self, take_memory: Callable[[int], None]) -> None:
        """Read the whole body, so that it can be approved, or sent a second time."""
        if not isinstance(self.outbound.body, bytes):
            self.outbound = replace(
                self.outbound, body=await whole_body(self._client, self.outbound.request, take_memory)
            )

    async def present(self, forecasts: Mapping[str, str] | None = None) -> Draft:
        outbound, request = self.outbound, self.outbound.request
        self._conditional = None
        self.description = found = await self._inspection.describe(outbound.held, forecasts) or self._plain_description
        headers = [header for header in request.headers if header[0] not in _INCIDENTAL]
        if request.upgrade:
            headers.append(("upgrade", request.upgrade))
        reversible = found.former is not None and not self.classification.secret
        subject = StepSubject(
            connector=self.connector,
            upstream=str(self._route.main),
            site=self.site,
            credential_of=outbound.upstream.name,
            summary=one_line(found.summary or self._plain_description.summary, 500),
            method=request.method,
            url=outbound.url,
            headers=sorted(headers, key=lambda header: header[0]),
            body_bytes=len(outbound.held),
            writes=self.classification.writes,
            dangers=[one_line(each, 500) for each in found.dangers[:_MAX_DANGERS]],
            checked=found.facts is not None,
            no_undo=None if reversible else one_line(found.no_undo or _NO_UNDO),
        )
        keys = await aside(lambda body: keys_of(subject, body, found.same_as[:4]), outbound.held)
        return Draft(subject, keys, outbound.held, found)

    def add_precondition(self) -> None:
        # The client's own condition was approved with the request, so it is not replaced.
        has_its_own = any(name in ("if-match", "if-none-match") for name, _ in self.outbound.request.headers)
        if (wanted := self.description.precondition) and not (wanted.if_match and has_its_own):
            request = with_own_headers(self.outbound.request, {"if-match": wanted.if_match} if wanted.if_match else {})
            self._conditional = replace(self.outbound, request=request, body=wanted.body or self.outbound.held)

    async def pretend(self) -> None:
        await self._answer_with(self.description.forecast or Forecast(200, "{}"))

    async def foresee(self, forecasts: Mapping[str, str]) -> bool:
        forecast = None if self.classification.secret else await self._inspection.foresee(forecasts)
        if forecast:
            self.record.decision, self.record.reason = "rehearse", "a read that the rehearsed writes would change"
            await self._answer_with(forecast)
        return forecast is not None

    async def _answer_with(self, forecast: Forecast) -> None:
        from bulkhead.cell.proxy.http.forecast import answer

        self.record.bytes = len(forecast.body)
        await answer(self._client, self.outbound.request, forecast)

    async def client_left(self) -> None:
        await self._client.departure()

    async def send(self, credential: Credential, commit: Callable[[], None] | None) -> Answer:
        kind = self._route.kind
        relay = Relay(
            self._dialer,
            self._conditional or self.outbound,
            credential,
            self._route.authenticator.authenticate,
            lambda body: kind.mask_reply(self._operation, body),
            lambda header: kind.links(self._operation, header),
        )
        self._relay = self._relays.enter_context(relay)
        status = await relay.send(commit)
        wait = relay.headers.get("retry-after", "")[:9] if status in (403, 429) else ""  # GitHub throttles with a 403.
        retry_after = int(wait) if wait.isdecimal() else None
        conflict = self._conditional is not None and status == (
            409 if self._conditional.body != self.outbound.body else 412
        )
        if kind.explains_errors and 400 <= status < 500:
            meaning = kind.meaning(status, relay.headers, await relay.peek(4 * KIB))
            self._explanation = meaning.explanation
            return Answer(status, meaning.credential_rejected, meaning.forbidden, retry_after, meaning.not_applied)
        self._explanation = None
        not_applied = conflict or kind.did_not_apply(self._operation, status)
        return Answer(status, status == 401, status == 403, retry_after, not_applied, conflict)

    async def settle(self, known: Callable[[Outcome], None]) -> None:
        kind, relay, status = self._route.kind, self._relay, self._relay.status
        messages_in = kind.stream_outcome()
        if messages_in and status == 200:  # Only the body tells, so it is watched while it is relayed.

            async def watch(data: bytes) -> None:
                for message in [] if self.record.state else messages_in(data):
                    if outcome := await self._inspection.outcome(status, relay.headers, message):
                        known(outcome)
                        return

            self.record.bytes = await relay.answer(self._client, watch)
            return
        outcome = _by_status(status)
        if kind.reads_outcomes and not messages_in and status < 300:
            outcome = await self._inspection.outcome(status, relay.headers, await relay.peek(MIB)) or outcome
        try:
            if status >= 400 and not self.classification.secret and (body := await relay.peek(8 * KIB)):
                if message := await self._inspection.error_message(body):
                    outcome = Outcome(outcome.state, f"The service answered {status}: {message}")
            elif 200 <= status < 300 and self.description.former is not None and not self.classification.secret:
                undo = await self._inspection.reverse(self.description.former, await relay.peek(MAX_PARSED_BODY))
                outcome = Outcome(outcome.state, outcome.text, undo)
        finally:
            known(outcome)

    async def lacks_permission(self) -> bool:
        if not isinstance(self.outbound.body, bytes):
            return False
        return self._route.authenticator.lacks_permission(self._relay.headers, await self._relay.peek(64 * KIB))

    async def fetched(self) -> Fetched:
        """Return the reply for the inspector."""
        reduces = self._route.kind.reduced_accept(self._operation)
        body = await self._reduced() if reduces else await self._relay.peek(MAX_PARSED_BODY)
        return Fetched(self._relay.status, body, self._relay.headers.get("etag", ""))

    async def _reduced(self) -> bytes:
        return await self._inspection.reduce(await self._relay.peek(_MAX_REDUCED))

    async def relay_reply(self) -> None:
        if self.record.bytes is not None:
            return
        if self._explanation:
            raise Refusal(502, self._explanation)
        if self._route.kind.reduced_accept(self._operation):
            reply = LocalReply(self._relay.status, "application/json", await self._reduced())
            self.record.bytes = len(reply.body)
            await respond(self._client, reply, [], self.outbound.request.method)
        else:
            self.record.bytes = await self._relay.answer(self._client)


def _by_status(status: int) -> Outcome:
    if status == 202:
        return Outcome("accepted", "The service answered 202: it has taken the request, and has not finished it.")
    text = f"The service answered {status}."
    if status >= 500:  # A server's own error does not say whether it had acted by then.
        return Outcome("unknown", text)
    return Outcome("failed" if status >= 400 else "done", text)
