"""One request on its way through the gate, and what has been found out about it."""

from dataclasses import dataclass

from bulkhead.connectors.kind import Description, Nature, Operation
from bulkhead.proxy.grant import Grant
from bulkhead.proxy.judge import Judgement
from bulkhead.proxy.relay import Outbound
from bulkhead.proxy.routes import Route
from bulkhead.proxy.streams import Http
from bulkhead.wire.words import Json


@dataclass
class Passage:
    client: Http
    grant: Grant
    route: Route
    outbound: Outbound
    judgement: Judgement
    # Its entry in the audit log.
    record: Json
    description: Description | None = None

    @property
    def operation(self) -> Operation:
        return self.judgement.operation

    @property
    def nature(self) -> Nature:
        return self.judgement.nature
