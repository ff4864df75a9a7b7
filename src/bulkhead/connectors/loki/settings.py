from bulkhead.config.connectors import Correctable, Tenant
from bulkhead.connectors.loki import Options


class LokiConnector(Correctable):
    tenant: Tenant = None

    def options(self) -> Options:
        return Options(self.tenant)


SETTINGS = LokiConnector
