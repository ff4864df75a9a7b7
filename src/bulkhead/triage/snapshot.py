"""One look at a cluster. Analysers are pure functions of this."""

import shlex
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from bulkhead.triage.finding import Ref
from bulkhead.wire.words import Json

WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet")


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def ref(kind: str, item: Json) -> Ref:
    return Ref(kind, item["metadata"].get("namespace", ""), item["metadata"]["name"])


def condition(item: Json, type: str) -> Json:
    return next((each for each in dig(item, "status", "conditions") or () if each.get("type") == type), {})


@dataclass
class Snapshot:
    context: str
    taken: datetime
    # By kind. A kind that could not be listed is absent, which is not the same as empty.
    items: dict[str, list[Json]]
    # The last lines of a crashed container, by pod and container.
    logs: dict[tuple[Ref, str], list[str]] = field(default_factory=dict)

    def of(self, kind: str) -> list[Json]:
        return [item for item in self.items.get(kind, ()) if not item["metadata"].get("deletionTimestamp")]

    def get(self, wanted: Ref) -> Json | None:
        return self._index.get(wanted)

    def owned_by(self, owner: Ref) -> list[Json]:
        return self._owned.get(owner, [])

    def workload_of(self, pod: Json) -> Ref:
        owner = _owner(pod)
        replica_set = self.get(owner) if owner and owner.kind == "ReplicaSet" else None
        return (replica_set and _owner(replica_set)) or owner or ref("Pod", pod)

    def warnings(self, about: Ref) -> list[str]:
        return self._warnings.get(about, [])[-3:]

    def age(self, item: Json) -> float:
        created = item["metadata"].get("creationTimestamp")
        return (self.taken - datetime.fromisoformat(created)).total_seconds() if created else 0

    def kubectl(self, namespace: str, *words: str) -> str:
        return shlex.join(["kubectl", "--context", self.context, "-n", namespace, *words])

    @cached_property
    def _index(self) -> dict[Ref, Json]:
        return {ref(kind, item): item for kind, items in self.items.items() for item in items}

    @cached_property
    def _owned(self) -> dict[Ref, list[Json]]:
        owned = defaultdict(list)
        for item in (*self.of("ReplicaSet"), *self.of("Pod")):
            if owner := _owner(item):
                owned[owner].append(item)
        return owned

    @cached_property
    def _warnings(self) -> dict[Ref, list[str]]:
        warnings = defaultdict(list)
        for event in sorted(
            self.of("Event"), key=lambda each: each.get("lastTimestamp") or each.get("eventTime") or ""
        ):
            about = event.get("involvedObject", {})
            key = Ref(about.get("kind", ""), about.get("namespace", ""), about.get("name", ""))
            warnings[key].append(f"event {event.get('reason')}: {event.get('message', '').strip()}")
        return warnings


def _owner(item: Json) -> Ref | None:
    owners = sorted(item["metadata"].get("ownerReferences") or (), key=lambda owner: not owner.get("controller"))
    return Ref(owners[0]["kind"], item["metadata"].get("namespace", ""), owners[0]["name"]) if owners else None
