"""What people ask of the proxy through the gateway. Identity checks the role here, whatever the gateway has checked."""

from dataclasses import dataclass

from bulkhead.proxy.approvals import Approvals
from bulkhead.proxy.guest_link import GuestLink
from bulkhead.proxy.hold import Holding
from bulkhead.proxy.pause import Pause
from bulkhead.wire import rpc
from bulkhead.wire.words import Json, Role


@dataclass(frozen=True)
class Desk:
    identity: rpc.Peer
    approvals: Approvals
    holding: Holding
    pausing: Pause
    guest: GuestLink

    def methods(self) -> rpc.Methods:
        offered = (self.health, self.listing, self.show, self.approve, self.deny, self.pause)
        return {each.__name__: each for each in offered}

    def health(self) -> Json:
        return {"sandbox": self.guest.up, "paused": self.pausing.on}

    async def listing(self, token: str, state: str | None, limit: int) -> list[Json]:
        await self._person(token, "reader")
        return [self._with_holder(approval) for approval in self.approvals.listing(state, limit)]

    async def show(self, token: str, id: str) -> Json:
        await self._person(token, "reader")
        return self._with_holder(self.approvals.show(id))

    async def approve(self, token: str, id: str, digest: str) -> Json:
        person = await self._person(token, "admin")
        return self._with_holder(self.approvals.decide(id, digest, "approved", person))

    async def deny(self, token: str, id: str, reason: str | None) -> Json:
        person = await self._person(token, "admin")
        return self._with_holder(self.approvals.decide(id, None, "denied", person, reason))

    async def pause(self, token: str, on: bool) -> Json:
        person = await self._person(token, "admin")
        if on:
            return {"paused": True, "voided": self.pausing.pause(person)}
        self.pausing.resume(person)
        return {"paused": False, "voided": 0}

    def _with_holder(self, approval: Json) -> Json:
        return approval | {"held": self.holding.is_held(approval["id"])}

    async def _person(self, token: str, role: Role) -> str:
        return str((await self.identity.call("authorize", token=token, role=role))["name"])
