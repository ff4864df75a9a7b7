from bulkhead.config.connectors import Correctable, Tenant
from bulkhead.connectors.tempo import Options


class TempoConnector(Correctable):
    tenant: Tenant = None

    def options(self) -> Options:
        return Options(self.tenant)


SETTINGS = TempoConnector
