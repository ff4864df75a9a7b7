"""The path of an HTTP request: match it to a connector, classify it, take it through the gate, relay the reply."""

from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import h11
from msgspec import structs

from bulkhead.cell.messages.calls import ActionRecord
from bulkhead.cell.proxy.dialer import Dialer
from bulkhead.cell.proxy.gate.gate import Gate
from bulkhead.cell.proxy.gate.grant import Grant
from bulkhead.cell.proxy.http import judge
from bulkhead.cell.proxy.http.action import HttpAction
from bulkhead.cell.proxy.http.addressing import Routes
from bulkhead.cell.proxy.http.client import cancel_on_departure, error_reply, refuse, respond, whole_body
from bulkhead.cell.proxy.http.questions import Inspection
from bulkhead.cell.proxy.http.relay import Outbound
from bulkhead.cell.proxy.http.request import Request, parse, with_own_headers
from bulkhead.cell.proxy.http.streams import Http
from bulkhead.cell.proxy.inspector.client import Inspector
from bulkhead.cell.proxy.refusal import Refusal, as_refusal
from bulkhead.cell.proxy.upstream import Address
from bulkhead.common.limits import KIB
from bulkhead.common.text.safe import one_line
from bulkhead.connectors.base.http import HttpKind
from bulkhead.connectors.base.inspection import Fetched

MAX_AUDITED_URL = 2000
_MAX_AUDITED_ERROR = 1000


@dataclass(frozen=True)
class FrontEnd:
    routes: Routes
    rules: list[judge.HttpRule]
    gate: Gate
    dialer: Dialer
    inspector: Inspector

    async def handle(self, client: Http, event: h11.Request, tunnel: Address | None, grant: Grant) -> None:
        target = event.target.decode()[:MAX_AUDITED_URL]
        record = ActionRecord(event.method.decode()[:20], f"{tunnel or ''}{target}", "refuse")
        try:
            with grant.holding() as take_memory:
                await self._pass(client, parse(event, tunnel), grant, record, take_memory)
        except (OSError, h11.RemoteProtocolError):
            record.error = "the connection broke"
            raise
        except Exception as error:
            refusal = as_refusal(error)
            record.error = str(refusal)[:_MAX_AUDITED_ERROR]
            await self.gate.slow_down(grant)
            kind = self.routes.by_name[record.connector].kind if record.connector else None
            headers = {name.decode(): value.decode("latin-1") for name, value in event.headers}
            reply = kind.refusal_reply(refusal.status, refusal.message, headers) if kind else None
            reply = reply or error_reply(refusal, target, (kind or HttpKind).error)
            await refuse(client, refusal, reply, record.method)
        finally:
            self.gate.record(grant, record)

    async def _pass(
        self, client: Http, request: Request, grant: Grant, record: ActionRecord, take_memory: Callable[[int], None]
    ) -> None:
        if answer_here := self.routes.local_services.get(request.origin.origin):
            grant.charge_ledger(len(record.url) + KIB)
            reply = answer_here(request.query)
            record.decision, record.reason = "pass", "a placeholder token, made here"
            record.effect, record.status = "read", reply.status
            await respond(client, reply, [], request.method)
            return
        read_body = partial(whole_body, client, request, take_memory)
        with await self.classify(client, grant, request, read_body, record) as action, ExitStack() as watching:
            decision = await self.gate.admit(grant, action)
            is_a_step = grant.change is not None and action.classification.writes
            if decision.verdict == "ask" or is_a_step or grant.escalates or request.length == 0:
                await action.hold_body(take_memory)
            plain_read = decision.verdict == "pass" and not (action.classification.writes or grant.escalates)
            if plain_read and request.length == 0:  # A silent server would otherwise keep its connection.
                watching.enter_context(cancel_on_departure(client))
            await self.gate.carry_out(grant, action, decision)
            await action.relay_reply()

    async def classify(
        self,
        client: Http,
        grant: Grant,
        request: Request,
        body: bytes | Callable[[], Awaitable[bytes]],
        record: ActionRecord,
    ) -> HttpAction:
        """`body` may be a function that reads the client's. It is called here only if the inspector must see it."""
        route, path = self.routes.match(request.origin, request.path)
        record.connector = route.name
        record.url = Outbound(request, route.upstream, path, b"").url[:MAX_AUDITED_URL]
        self.gate.check_grant(grant, route.name)
        try:
            route, request, path, operation = judge.directed(route, request, path, body)
            if operation.content is not None:
                record.url = Outbound(request, route.upstream, path, b"").url[:MAX_AUDITED_URL]
            if route.kind.needs_parsing(operation):
                body = body if isinstance(body, bytes) else await body()
                kept = grant.inspectors if route.kind.keeps_inspector else None
                content = await self.inspector.parse(grant.scope, route.kind, operation, request.headers, body, kept)
                operation = structs.replace(operation, content=content)
            record.operation = one_line(str(operation.content)) if operation.content else None
        except ValueError as error:
            raise Refusal(400, f"it cannot be judged: {one_line(str(error))}") from None
        parts, objection = judge.judge(route, operation, self.rules)
        outbound = Outbound(request, route.upstream, path, body if isinstance(body, bytes) else client.body())
        read = partial(self._read_for_approver, client, grant)
        inspection = Inspection(self.inspector, grant.scope, route, request, operation, read)
        action = HttpAction(client, outbound, parts, record, self.dialer, inspection)
        record.effect = action.classification.effect
        if objection:
            raise Refusal(403, objection)
        sent = with_own_headers(request, route.kind.own_headers(action.classification))
        if accept := route.kind.reduced_accept(operation):
            sent = with_own_headers(sent, {"accept": accept})
        action.outbound = replace(outbound, request=sent)
        return action

    async def _read_for_approver(self, client: Http, grant: Grant, request: Request, body: bytes) -> Fetched:
        """This read is judged and recorded like one from the call itself."""
        record = ActionRecord(request.method, "", "pass", reason="to show a diff")
        with await self.classify(client, grant, request, body, record) as action:
            await self.gate.read_for_approver(grant, action)
            return await action.fetched()
