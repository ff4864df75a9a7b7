"""What an analyser reports."""

import json
from dataclasses import asdict, dataclass


@dataclass(frozen=True, order=True)
class Ref:
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


@dataclass(frozen=True)
class Finding:
    object: Ref
    cause: str
    evidence: list[str]
    confidence: float
    fix: str | None = None
    check: str | None = None

    def line(self, cluster: str | None = None) -> str:
        name = f"{self.object} in {cluster}" if cluster else str(self.object)
        return json.dumps(
            asdict(self) | {"object": name, "cause": self.cause[:1500], "confidence": round(self.confidence, 2)}
        )
