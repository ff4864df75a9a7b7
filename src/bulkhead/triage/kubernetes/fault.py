"""A fault is a finding together with what the ranking needs to know about it."""

import json
import shlex
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import Enum, auto

from bulkhead.triage.finding import Finding, Ref
from bulkhead.triage.kubernetes.model import Pod
from bulkhead.triage.kubernetes.snapshot import Snapshot


class Kind(Enum):
    CPU_QUOTA = auto()
    MEMORY_QUOTA = auto()
    POD_QUOTA = auto()
    SERVICE_QUOTA = auto()
    STORAGE_QUOTA = auto()
    OTHER_QUOTA = auto()
    SERVICE_ACCOUNT = auto()
    NOT_ADMITTED = auto()
    WEBHOOK = auto()

    CORDON = auto()
    TAINT = auto()
    NODE_SELECTOR = auto()
    NODE_AFFINITY = auto()
    POD_AFFINITY = auto()
    CPU_CAPACITY = auto()
    MEMORY_CAPACITY = auto()
    UNSCHEDULABLE = auto()
    HELD_BACK = auto()

    CLAIM_MISSING = auto()
    CLAIM_CLASS = auto()
    CLAIM_SELECTOR = auto()
    CLAIM_MODE = auto()
    CLAIM_SIZE = auto()
    VOLUME_TAKEN = auto()
    CLAIM_UNBOUND = auto()

    IMAGE_NAME = auto()
    PULL_SECRET = auto()
    REGISTRY = auto()
    IMAGE_PULL = auto()
    SANDBOX = auto()
    CANNOT_RUN = auto()
    HOOK = auto()
    INIT_WAITS = auto()
    SECRET = auto()
    CONFIGURATION = auto()
    MOUNT = auto()
    MOUNT_PERMISSION = auto()

    MEMORY_KILL = auto()
    PORT_CLASH = auto()
    ZERO_REPLICAS = auto()
    LIVENESS_PORT = auto()
    LIVENESS_PROTOCOL = auto()
    LIVENESS_TIMING = auto()
    LIVENESS_FAILS = auto()
    READINESS_PORT = auto()
    READINESS_PROTOCOL = auto()
    CRASH = auto()
    UNREADY = auto()
    EVICTED = auto()

    RUN_FAILED = auto()
    RUNS_SKIPPED = auto()
    AUTOSCALER = auto()
    DISRUPTION_BUDGET = auto()
    PAUSED = auto()
    FINALIZER = auto()
    FORBIDDEN = auto()

    SERVICE_SELECTOR = auto()
    SERVICE_PORT = auto()
    SERVICE_PROTOCOL = auto()
    SERVICE_MISSING = auto()
    NO_ENDPOINTS = auto()
    ADDRESS = auto()
    MISROUTE = auto()
    DNS = auto()
    NETWORK_POLICY = auto()
    NOT_LISTENING = auto()
    CERTIFICATE = auto()
    CALLS_FAIL = auto()
    NO_ADDRESS = auto()

    DATABASE_CREDENTIALS = auto()
    DATABASE_PORT = auto()
    DATABASE_READ_ONLY = auto()
    DATABASE_CONNECTIONS = auto()

    CPU_OVERLOAD = auto()
    MEMORY_PRESSURE = auto()
    POD_DELAY = auto()
    NODE_DELAY = auto()
    PACKET_LOSS = auto()
    ERRORS = auto()

    KUBELET = auto()
    CONTAINER_RUNTIME = auto()
    KUBE_PROXY = auto()
    NODE = auto()
    SCHEDULER = auto()
    CONTROLLER_MANAGER = auto()

    CONDITION = auto()
    WARNING = auto()


# These say that something is wrong, but not why. A finding that says why takes their place.
VAGUE = {Kind.CRASH, Kind.UNREADY, Kind.ERRORS, Kind.LIVENESS_FAILS, Kind.CALLS_FAIL, Kind.CONDITION, Kind.WARNING}

# From this confidence, a fault is a cause and not a mere lead. It explains the symptoms around it, and may have a fix.
CAUSE = 0.6


@dataclass(frozen=True)
class Edit:
    """What a fix changes."""

    object: Ref
    # The name of what it sets: a field or a variable of the pod template, or `replicas`.
    field: str = ""
    # For a rollback, the ReplicaSet that it returns to.
    back_to: Ref | None = None


@dataclass(frozen=True)
class Fault(Finding):
    kind: Kind = field(kw_only=True)
    # The workloads that it stops, where the object is something else.
    affects: tuple[Ref, ...] = ()
    # Whether a fault elsewhere can look like this, and where, beyond what the graph says that the object calls.
    symptom: bool = False
    suspects: tuple[Ref, ...] = ()
    # Objects that a question about this fault might name, although it does not stop them.
    concerns: tuple[Ref, ...] = ()
    # The revisions, or other owners of pods, in which it shows.
    owners: frozenset[Ref] = frozenset()
    since: datetime | None = None
    # What in a pod template could bring it about, as an expression. Without one, `rollouts` goes by the kind.
    bears_on: str | None = None
    # Whether the question names other things than those that it stops.
    is_elsewhere: bool = False
    # Every fault with a fix has this.
    edit: Edit | None = None

    @property
    def reach(self) -> tuple[Ref, ...]:
        return (self.object, *self.affects)

    def fixed_by(self, snapshot: Snapshot, edit: Edit, *words: str) -> "Fault":
        """Return this fault with a kubectl command as its fix, and a check that the workload's pods then get ready."""
        check = ("rollout", "status", target(self.object), "--timeout=120s")
        fix, namespace = snapshot.kubectl(self.object.namespace, *words), self.object.namespace
        return replace(self, fix=fix, check=snapshot.kubectl(namespace, *check), edit=edit)


def in_pod(snapshot: Snapshot, pod: Pod, kind: Kind, cause: str, evidence: list[str], confidence: float) -> Fault:
    """Make a fault of the pod's workload, with the pod's latest warnings as further evidence."""
    warnings = [str(each) for each in snapshot.events(pod.ref)[-3:]]
    return Fault(
        snapshot.workload_of(pod),
        cause,
        [*evidence, *warnings],
        confidence,
        kind=kind,
        symptom=kind in VAGUE,
        owners=frozenset([snapshot.revision_of(pod)]),
        since=pod.condition("Ready").since or pod.created,
    )


def target(ref: Ref) -> str:
    return f"{ref.kind.lower()}/{ref.name}"


def swap(ref: Ref, path: str, old: object, new: object) -> tuple[str, ...]:
    """Return kubectl's arguments for a patch that fails if the value is no longer what triage saw."""
    steps = [{"op": "test", "path": path, "value": old}, {"op": "replace", "path": path, "value": new}]
    return "patch", target(ref), "--type=json", "-p", json.dumps(steps)


def until(command: str, wanted: str, saying: str) -> str:
    """Return a shell command that waits up to 30 seconds for `wanted` to appear in a command's output."""
    found = f"{command} | grep -q -- {shlex.quote(wanted)} && echo {shlex.quote(saying)}"
    return f"for try in $(seq 30); do {found} && exit; sleep 1; done; exit 1"


def spell(labels: dict[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in labels.items())
