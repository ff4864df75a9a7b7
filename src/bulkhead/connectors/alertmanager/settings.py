from pydantic import Field

from bulkhead.config.connectors import Correctable
from bulkhead.connectors.alertmanager import Options


class AlertmanagerConnector(Correctable):
    tenant: str | None = Field(None, pattern=r"^[!-~]+$", max_length=2000)

    def options(self) -> Options:
        return Options(self.tenant)


SETTINGS = AlertmanagerConnector
