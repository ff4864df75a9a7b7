from typing import Any

from pydantic import model_validator

from bulkhead.config.connectors import Correctable, Tenant
from bulkhead.connectors.prometheus import Options
from bulkhead.connectors.shared.audiences import with_audience


class PrometheusConnector(Correctable):
    tenant: Tenant = None

    @model_validator(mode="before")
    @classmethod
    def _on_azure(cls, data: Any) -> Any:
        return with_audience(data)

    def options(self) -> Options:
        return Options(self.tenant)


SETTINGS = PrometheusConnector
