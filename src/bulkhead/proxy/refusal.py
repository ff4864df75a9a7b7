"""An answer that the proxy gives in the service's place."""


class Refusal(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status

    @property
    def message(self) -> str:
        lead = "Bulkhead refused this request" if self.status < 500 else "Bulkhead could not complete this request"
        return f"{lead}: {str(self).rstrip('.')}."
