"""What an analyser is told, and what it reports."""

import json
import os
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


def connectors(kind: str) -> list[str]:
    listed = (word.partition(":") for word in os.environ.get("BULKHEAD_CONNECTORS", "").split())
    return [name for name, _, its_kind in listed if its_kind == kind]


def setting(connector: str, what: str) -> str:
    return os.environ.get(f"{connector.upper().replace('-', '_')}_{what}", "")
