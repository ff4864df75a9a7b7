from bulkhead.config.connectors import Correctable, Tenant
from bulkhead.connectors.jaeger import Options


class JaegerConnector(Correctable):
    tenant: Tenant = None

    def options(self) -> Options:
        return Options(self.tenant)


SETTINGS = JaegerConnector
