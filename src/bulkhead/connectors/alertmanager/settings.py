from bulkhead.config.connectors import Correctable, Tenant
from bulkhead.connectors.alertmanager import Options


class AlertmanagerConnector(Correctable):
    tenant: Tenant = None

    def options(self) -> Options:
        return Options(self.tenant)


SETTINGS = AlertmanagerConnector
