"""What a Deployment's revisions show: the rollout that a rollback would undo, and whether a fix has been reverted."""

import re
from dataclasses import dataclass
from datetime import datetime

from bulkhead.common.own_writes import UNDO_CLIENT
from bulkhead.triage.finding import plain
from bulkhead.triage.kubernetes import rollouts
from bulkhead.triage.kubernetes.fault import Edit
from bulkhead.triage.kubernetes.model import Workload
from bulkhead.triage.kubernetes.snapshot import Snapshot

# By a word in the name under which each writes. Flux's helm-controller must be tried before Helm.
_CLIENTS = {
    "argocd": "Argo CD",
    "kustomize-controller": "Flux",
    "helm-controller": "Flux",
    "helm": "Helm",
    UNDO_CLIENT: "Bulkhead's undo",
}


@dataclass(frozen=True)
class Rollout:
    """The revisions since the one that a rollback returns to."""

    first: Workload
    newest: Workload
    # When the newest became so, and which client did that, as `rollouts.author` gives it.
    began: datetime | None
    client: str | None

    def may_be_by(self, tool: str) -> bool:
        return self.client is None or tool_of(self.client) == tool


@dataclass(frozen=True)
class Reverted:
    # A clause for the cause, and a line for the evidence.
    clause: str
    evidence: str
    # Whether this looks like a person's own rollback, which no fix should take back.
    deliberate: bool = False
    # Whether a person had Bulkhead undo the fix.
    undone: bool = False


def tool_of(client: str) -> str:
    return next((tool for word, tool in _CLIENTS.items() if word in client.lower()), f"the client {plain(client)}")


def bad_rollout(snapshot: Snapshot, edit: Edit) -> Rollout | None:
    deployment, good = snapshot.get(Workload, edit.object), snapshot.get(Workload, edit.back_to)
    if not (deployment and good):
        return None
    found = rollouts.revisions(snapshot, deployment)
    first = next(each for each in found if each.revision > good.revision or each is found[-1])
    began = rollouts.began(snapshot, found[-1])
    return Rollout(first, found[-1], began, rollouts.author(deployment, began))


def reverted(snapshot: Snapshot, edit: Edit) -> Reverted | None:
    """Return how the same change was made before and then taken back, if the cluster shows that."""
    if not (deployment := snapshot.get(Workload, edit.object)):
        return None
    if edit.field == "replicas":
        return _scaled_down_again(snapshot, deployment)
    if len(found := rollouts.revisions(snapshot, deployment)) < 2 or not found[-1].earlier:
        return None
    *older, new = found
    fixed = snapshot.get(Workload, edit.back_to) or older[-1]
    if fixed.revision < new.earlier[-1]:
        return None
    if not edit.back_to and not any(edit.field in each for each in rollouts.changes(fixed, new)):
        return None
    client = rollouts.author(deployment, rollouts.began(snapshot, new))
    by = f" by {tool_of(client)}" if client else ""
    evidence = f"revision {new.revision} is the template of revision {new.earlier[-1]} again"
    undone = client == UNDO_CLIENT
    if rollouts.was_rolled_back(new, older):
        evidence += ", which had been rolled back"
        return Reverted(f"an earlier rollback was reverted{by}", evidence, undone=undone)
    deliberate = bool(edit.back_to and client and client.startswith("kubectl"))
    return Reverted(f"the change in revision {fixed.revision} was reverted{by}", evidence, deliberate, undone)


def _scaled_down_again(snapshot: Snapshot, workload: Workload) -> Reverted | None:
    for event in snapshot.events(workload.ref, "ScalingReplicaSet")[-1:]:
        if event.count > 1 and re.search(r"\bto 0\b", event.message):
            # Kubernetes records no client for a scale to 0, so this cannot say who did it.
            return Reverted("an earlier scale-up was reverted", str(event))
    return None
