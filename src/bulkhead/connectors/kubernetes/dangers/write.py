"""The write that is being checked, and ways to read an object that may have any shape."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any

from bulkhead.common.types import Json
from bulkhead.connectors.kubernetes.payload import at
from bulkhead.connectors.kubernetes.sentences import singular
from bulkhead.connectors.kubernetes.target import Target

_PATH_SEGMENT = re.compile("[A-Za-z0-9][A-Za-z0-9._:-]{0,252}")


class Rank(IntEnum):
    """The worst comes first."""

    ROOT = auto()  # Control of a node or of the cluster.
    DATA = auto()  # Something is lost for good.
    ACCESS = auto()  # Someone can reach more than before.
    OUTAGE = auto()
    UNKNOWN = auto()  # Something could not be checked.
    REVERTED = auto()  # The change will be refused or will not last.
    NOTE = auto()


Danger = tuple[Rank, str]


@dataclass(frozen=True)
class Write:
    about: Target
    # Each of these is empty where there is no such object, or where it is not known.
    before: Json
    after: Json
    body: Any
    get: Callable[[str, str], Json | None]
    query: dict[str, str]

    def on(self, group: str, *resources: str) -> bool:
        """Whether it is for one of these resources themselves, and not for a subresource."""
        return self.about.group == group and self.about.resource in resources and not self.about.subresource

    @property
    def deletes(self) -> bool:
        return self.about.verb == "delete" and not self.about.subresource

    @property
    def orphans(self) -> bool:
        """Whether a delete leaves the object's dependents. The server ignores the query if there is a body."""
        options = self.body if isinstance(self.body, dict) else self.query
        return options.get("propagationPolicy") == "Orphan" or options.get("orphanDependents") in (True, "true")

    @property
    def replicas(self) -> tuple[int, int] | None:
        """The number of replicas before and after, if it changes. The API leaves a zero out of a Scale."""
        absent = 0 if self.about.subresource == "scale" else None
        old, new = (mapping(each, "spec").get("replicas", absent) for each in (self.before, self.after))
        scales = self.edits and self.about.subresource in ("", "scale")
        return (old, new) if scales and isinstance(old, int) and isinstance(new, int) and old != new else None

    @property
    def evicts(self) -> bool:
        return (self.about.group, self.about.resource, self.about.subresource) == ("", "pods", "eviction")

    @property
    def edits(self) -> bool:
        """Whether it changes an object whose state is known both before and after."""
        return self.about.verb in ("update", "patch") and bool(self.before and self.after)

    @property
    def name(self) -> str:
        prefix = text(self.after, "metadata", "generateName")
        return self.about.name or text(self.after, "metadata", "name") or f"{prefix}…"

    @property
    def thing(self) -> str:
        """For example, `deployment shop/web`."""
        resource = self.about.resource
        where = self.about.namespace if resource != "namespaces" else ""
        return f"{singular(resource)} {where}/{self.name}" if where else f"{singular(resource)} {self.name}"

    def read(self, api: str, namespace: str, resource: str, name: str = "", query: str = "") -> Json | None:
        """Names come from labels and annotations, so one that would lead to another path is not followed."""
        segments = [*(("namespaces", namespace) if namespace else ()), resource, *((name,) if name else ())]
        if not all(_PATH_SEGMENT.fullmatch(each) for each in segments):
            return None
        found = self.get("/".join([api, *segments]), query)
        return found if isinstance(found, dict) else None


def text(value: Any, *path: str) -> str:
    return found if isinstance(found := at(value, *path), str) else ""


def mapping(value: Any, *path: str) -> Json:
    return found if isinstance(found := at(value, *path), dict) else {}


def mappings(value: Any, *path: str) -> list[Json]:
    return [each for each in found if isinstance(each, dict)] if isinstance(found := at(value, *path), list) else []


def texts(value: Any, *path: str) -> list[str]:
    return [each for each in found if isinstance(each, str)] if isinstance(found := at(value, *path), list) else []


def controller(item: Json) -> Json:
    """Return the reference to the object's controller, which is empty if it has none."""
    return next((each for each in mappings(item, "metadata", "ownerReferences") if each.get("controller")), {})


def selects(selector: Any, labels: Json) -> bool:
    """An empty label selector selects everything, and a missing one nothing."""
    if not isinstance(selector, dict):
        return False
    for each in mappings(selector, "matchExpressions"):
        key, operator = text(each, "key"), text(each, "operator")
        holds = labels.get(key) in texts(each, "values") if operator in ("In", "NotIn") else key in labels
        if holds != (operator in ("In", "Exists")):
            return False
    return all(labels.get(key) == value for key, value in mapping(selector, "matchLabels").items())


def listed(names: Iterable[str], most: int = 4) -> str:
    """For example, `a, b and c`, or `a, b, c, d and 9 more`."""
    shown = list(dict.fromkeys(names))
    if len(shown) > most + 1:
        shown = [*shown[:most], f"{len(shown) - most} more"]
    return f"{', '.join(shown[:-1])} and {shown[-1]}" if len(shown) > 1 else "".join(shown)
