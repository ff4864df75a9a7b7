"""What an analyser is told, and what it reports."""

import json
import os
from dataclasses import dataclass
from typing import NamedTuple


class Ref(NamedTuple):
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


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
        said = {"object": name, "cause": self.cause[:1500], "evidence": self.evidence}
        return json.dumps(said | {"confidence": round(self.confidence, 2), "fix": self.fix, "check": self.check})


def connectors(kind: str) -> list[str]:
    listed = (word.partition(":") for word in os.environ.get("BULKHEAD_CONNECTORS", "").split())
    return [name for name, _, its_kind in listed if its_kind == kind]


def setting(connector: str, what: str) -> str:
    return os.environ.get(f"{connector.upper().replace('-', '_')}_{what}", "")
