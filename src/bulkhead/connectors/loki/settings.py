from pydantic import Field

from bulkhead.config.connectors import Correctable
from bulkhead.connectors.loki import Options


class LokiConnector(Correctable):
    tenant: str | None = Field(None, pattern=r"^[!-~]+$", max_length=2000)

    def options(self) -> Options:
        return Options(self.tenant)


SETTINGS = LokiConnector
