"""The path of a call's request: match, classify, decide, authenticate, relay, record."""

import logging
from contextlib import AsyncExitStack
from dataclasses import dataclass

import h11

from bulkhead.connectors import http
from bulkhead.connectors.kind import Operation, classify
from bulkhead.proxy import policy
from bulkhead.proxy.audit import Audit
from bulkhead.proxy.dialer import Dialer
from bulkhead.proxy.grant import Grant
from bulkhead.proxy.hold import Holding, Ticket
from bulkhead.proxy.pause import Pause
from bulkhead.proxy.refusal import Refusal
from bulkhead.proxy.relay import Outbound, Relay, refuse, whole_body
from bulkhead.proxy.request import parse
from bulkhead.proxy.routes import Address, Routes
from bulkhead.proxy.streams import Http
from bulkhead.wire import paths, rpc
from bulkhead.wire.errors import BulkheadError
from bulkhead.wire.words import Json

MAX_AUDITED_URL = 2000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Gate:
    routes: Routes
    rules: list[policy.OwnerRule]
    identity: rpc.Peer
    dialer: Dialer
    holding: Holding
    pause: Pause
    audit: Audit

    async def handle(self, client: Http, event: h11.Request, tunnel: Address | None, grant: Grant) -> None:
        target = event.target.decode()[:MAX_AUDITED_URL]
        record: Json = {"method": event.method.decode()[:20], "url": f"{tunnel or ''}{target}", "decision": "refuse"}
        try:
            await self._pass(client, event, tunnel, grant, record)
        except (OSError, h11.RemoteProtocolError):
            record["error"] = "the connection broke"
            raise
        except Exception as error:
            refusal = _as_refusal(error)
            record["error"] = str(refusal)
            route = self.routes.by_name.get(record.get("connector", ""))
            body = (route.kind if route else http.KIND).error(refusal.status, refusal.message)
            await refuse(client, refusal.status, body, record["method"])
        finally:
            self.audit.note("request", **grant.asker, **record)
            grant.tell({"type": "request", **record})

    async def _pass(self, client: Http, event: h11.Request, tunnel: Address | None, grant: Grant, record: Json) -> None:
        request = parse(event, tunnel)
        route, path = self.routes.match(request.origin, request.path)
        outbound = Outbound(request, route.upstream, path, client.body())
        record |= {"connector": route.name, "url": outbound.url[:MAX_AUDITED_URL]}
        if route.name not in grant.connectors:
            raise Refusal(403, f"this call's grant does not include the connector `{route.name}`")

        operation = Operation(request.method, paths.readings(path), request.query, bool(request.upgrade))
        nature = classify(route.table, operation)
        record["effect"] = nature.effect
        if objection := route.kind.objection(operation):
            raise Refusal(403, objection)

        rules = policy.applying(self.rules, route.name, operation, route.inside.prefix)
        decision = policy.decide(nature, self.pause.cap(grant.mode), rules)
        record |= {"decision": decision.verdict, "reason": decision.reason}
        if decision.verdict == "refuse":
            raise Refusal(403, decision.reason + self.pause.remark())
        self.audit.check()

        if decision.verdict == "ask" or request.length == 0:
            outbound = Outbound(request, route.upstream, path, await whole_body(client, request))
        async with AsyncExitStack() as stack:
            ticket: Ticket | None = None
            if decision.verdict == "ask":
                permit = self.holding.permit(client, grant, route.name, outbound, decision.reason)
                ticket = await stack.enter_async_context(permit)
                record["approval"] = ticket.id

            def commit() -> None:
                """The last look before the first byte: the agent may have been paused since the decision."""
                if (again := policy.decide(nature, self.pause.cap(grant.mode), rules)).verdict == "refuse":
                    raise Refusal(403, again.reason + self.pause.remark())
                if ticket:
                    ticket.spend()
                else:
                    with self.audit.commit("sending", **grant.asker, **record):
                        pass

            try:
                credential = await self.identity.call("credential", name=route.upstream.name)
            except BulkheadError as error:
                raise Refusal(502, str(error)) from None
            relay = stack.enter_context(Relay(self.dialer, outbound, credential))
            reply = await relay.send(commit if nature.writes or ticket else None)
            record |= {"status": reply.status_code, "identity": "agent"}
            if ticket:
                ticket.answered(reply.status_code)
            if reply.status_code == 401:
                await self.identity.call("rejected", name=route.upstream.name)
            await relay.answer(client, reply)


def _as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, BulkheadError):
        return Refusal(503, str(error))
    log.error("a request failed inside the proxy", exc_info=error)
    return Refusal(
        403, f"the proxy failed while it handled the request ({type(error).__name__}). The cell's log has more"
    )
