"""Finds the workload that runs a service, with its pods, its Services and its recent changes."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from bulkhead.triage import web
from bulkhead.triage.finding import Ref
from bulkhead.triage.kubernetes.api import Cluster, clusters, read_list, why_unread
from bulkhead.triage.kubernetes.kinds import LISTS, plural
from bulkhead.triage.kubernetes.model import Pod
from bulkhead.triage.kubernetes.snapshot import Snapshot
from bulkhead.triage.kubernetes.timeline import timeline
from bulkhead.triage.signals.evidence import Change

_WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet")
_AROUND = ("Pod", "ReplicaSet", "ControllerRevision", "Service")
_MOST_PAGES = 10


@dataclass(frozen=True)
class Place:
    """Where a service runs. With no cluster, all that is known is what its spans say."""

    ref: Ref
    cluster: Cluster | None = None


class Workloads:
    def __init__(self, claimed: dict[str, set[Ref]], namespace: str) -> None:
        """`claimed` has the workloads that each service's spans say they come from."""
        self.gaps: list[str] = []
        self._claimed = claimed
        self._snapshots = {each: Snapshot(each.context) for each in clusters()}
        self._read: set[tuple[Cluster, str]] = set()
        for cluster in self._snapshots:
            self._list(cluster, _WORKLOADS, "", namespace or cluster.home)

    def place(self, service: str) -> Place:
        """Return a service's workload. If none or several fit, return the service under its own name."""
        claimed = self._claimed.get(service, set())
        # A database that sends no spans is known by its address, such as `postgres.shop.svc`.
        name, *domain = service.split(".")
        found = [
            Place(ref, cluster)
            for cluster, snapshot in self._snapshots.items()
            for ref in snapshot.objects
            if ref.kind in _WORKLOADS
            and (ref in claimed if claimed else ref.name == name and domain[:1] in ([], [ref.namespace]))
        ]
        traced = {ref.namespace for refs in self._claimed.values() for ref in refs}
        if found[1:]:
            found = [each for each in found if each.ref.namespace in traced]
        if len(found) == 1:
            return found[0]
        return Place(min(claimed) if len(claimed) == 1 else Ref("Service", "", service))

    def context(self, place: Place) -> str | None:
        """Return the cluster's name, if a finding needs it to tell clusters apart."""
        return place.cluster.context if place.cluster and len(self._snapshots) > 1 else None

    def pods(self, place: Place) -> list[Pod]:
        return self._around(place).pods_of(place.ref)

    def with_services(self, places: Collection[Place]) -> list[str]:
        in_front = {service.ref for each in places for service in self._around(each).services_of(each.ref)}
        return sorted(map(str, in_front | {each.ref for each in places}))

    def changes(self, place: Place, after: float) -> list[Change]:
        own = (each for each in timeline(self._around(place)) if each.change and each.object == place.ref)
        return [Change(each.when, f"{each.object}: {each.what}") for each in own if each.when.timestamp() > after]

    def _around(self, place: Place) -> Snapshot:
        """Return a snapshot that has what surrounds a workload in its namespace."""
        cluster, namespace = place.cluster, place.ref.namespace
        if not cluster:
            return Snapshot()
        if (cluster, namespace) not in self._read:
            self._read.add((cluster, namespace))
            # A snapshot caches its answers, so more objects need a new one.
            self._snapshots[cluster] = Snapshot(cluster.context, objects=self._snapshots[cluster].objects)
            self._list(cluster, _AROUND, namespace, namespace)
        return self._snapshots[cluster]

    def _list(self, cluster: Cluster, kinds: tuple[str, ...], namespace: str, if_refused: str) -> None:
        def add(kind: str) -> None:
            try:
                try:
                    self._add(cluster, kind, namespace)
                except web.Refused as refusal:
                    if refusal.status != 403 or namespace == if_refused:
                        raise
                    self._add(cluster, kind, if_refused)
            except (OSError, ValueError, LookupError, TypeError) as error:
                self.gaps.append(f"{plural(kind)} of {cluster.context}: {why_unread(error)}")

        with ThreadPoolExecutor(len(kinds)) as pool:
            list(pool.map(add, kinds))

    def _add(self, cluster: Cluster, kind: str, namespace: str) -> None:
        if gap := read_list(cluster, LISTS[kind], namespace, _MOST_PAGES, partial(self._snapshots[cluster].add, kind)):
            raise OSError(gap)
