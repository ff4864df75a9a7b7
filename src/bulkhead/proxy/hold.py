"""Holds a request while a person decides, and keeps its approval's state true to what became of it."""

import hashlib
import json
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from bulkhead.proxy.approvals import Approvals
from bulkhead.proxy.grant import Grant
from bulkhead.proxy.refusal import Refusal
from bulkhead.proxy.relay import Outbound
from bulkhead.proxy.request import Headers
from bulkhead.proxy.streams import Http
from bulkhead.wire.tasks import race
from bulkhead.wire.words import Json

# They differ between two runs of one command and mean nothing to the service. Any other header counts.
_INCIDENTAL = {
    *("user-agent", "kubectl-command", "kubectl-session", "sec-websocket-key", "date"),
    *("traceparent", "tracestate", "x-request-id", "x-ms-client-request-id"),
}


def meaningful(outbound: Outbound) -> Headers:
    headers = [header for header in outbound.request.headers if header[0] not in _INCIDENTAL]
    upgrade = [("upgrade", outbound.request.upgrade)] if outbound.request.upgrade else []
    return sorted(headers + upgrade, key=lambda header: header[0])


def digest(connector: str, outbound: Outbound) -> str:
    head = json.dumps([connector, outbound.request.method, outbound.url, meaningful(outbound)])
    return hashlib.sha256(head.encode() + b"\n" + outbound.held).hexdigest()


class Ticket:
    """A yes, in the hands of one request."""

    def __init__(self, approvals: Approvals, id: str) -> None:
        self._approvals, self.id = approvals, id
        self.spent = False

    def spend(self) -> None:
        if not self._approvals.move(self.id, "sending"):
            raise _refusal(self._approvals.get(self.id))
        self.spent = True

    def answered(self, status: int) -> None:
        # A gateway's error does not say whether the service behind it acted.
        state = "unknown" if status in (502, 504) else "failed" if status >= 400 else "done"
        self._approvals.move(self.id, state, outcome=f"The service answered {status}.", status=status)


class Holding:
    def __init__(self, approvals: Approvals) -> None:
        self._approvals = approvals
        self._holders: Counter[str] = Counter()

    def is_held(self, id: str) -> bool:
        return id in self._holders

    @asynccontextmanager
    async def permit(
        self, client: Http, grant: Grant, connector: str, outbound: Outbound, reason: str
    ) -> AsyncIterator[Ticket]:
        """Enters once there is a yes. If the client leaves first, the approval stays open for an identical request."""
        approval = self._open(grant, connector, outbound, reason)
        ticket = Ticket(self._approvals, approval["id"])
        grant.approvals.add(ticket.id)
        self._holders[ticket.id] += 1
        try:
            if approval["state"] == "pending":
                await self._wait(client, grant, ticket.id)
            if (approval := self._approvals.get(ticket.id))["state"] != "approved":
                raise _refusal(approval)
            try:
                yield ticket
            except Refusal as refusal:
                if not ticket.spent and self._approvals.get(ticket.id)["state"] == "approved":
                    self._approvals.move(ticket.id, "failed", outcome=f"Not sent: {refusal}.")
                raise
        finally:
            self._holders -= Counter([ticket.id])
            if ticket.spent:
                self._approvals.move(ticket.id, "unknown", outcome="It was sent, and no reply came. Check the service.")
            grant.tell(self.event(ticket.id))

    def event(self, id: str) -> Json:
        approval = self._approvals.get(id)
        shown = ("state", "method", "url", "decided_by", "outcome")
        return {"type": "approval", "approval": id, "held": self.is_held(id)} | {key: approval[key] for key in shown}

    def _open(self, grant: Grant, connector: str, outbound: Outbound, reason: str) -> Json:
        if outbound.request.upgrade:
            # Refused over WebSocket, kubectl tries the same again over SPDY. One no is enough.
            for earlier in map(self._approvals.get, grant.approvals):
                if earlier["url"] == outbound.url and earlier["state"] in ("denied", "cancelled", "expired"):
                    return earlier
        details = grant.asker | {
            "turn": grant.turn,
            "command": grant.command,
            "connector": connector,
            "upstream": str(outbound.upstream.address),
            "method": outbound.request.method,
            "url": outbound.url,
            "headers": meaningful(outbound),
            "reason": reason,
        }
        return self._approvals.request(grant.scope, digest(connector, outbound), details, outbound.held)

    async def _wait(self, client: Http, grant: Grant, id: str) -> None:
        grant.clock.stop(waiter := object())
        try:
            grant.tell(self.event(id))
            await race(client.departure(), self._approvals.decision(id))
        finally:
            grant.clock.resume(waiter)
        if self._approvals.get(id)["state"] != "pending":
            grant.tell(self.event(id))


def _refusal(approval: Json) -> Refusal:
    name, why = f"approval {approval['id']}", approval["outcome"] or ""
    reasons = {
        "pending": f"{name} is still pending. After a yes, send the same request again",
        "denied": f"{approval['decided_by']} denied {name}{f' ({why})' if why else ''}. Do not ask for it again",
        "expired": f"{name} expired before it was used",
        "cancelled": f"{name} was cancelled. {why}".strip(),
    }
    return Refusal(403, reasons.get(approval["state"], f"an identical request has used {name}, which permits only one"))
