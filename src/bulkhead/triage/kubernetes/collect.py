"""Fills a snapshot from an API server: one list for each kind, side by side, and then the logs that matter most."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bulkhead.triage import web
from bulkhead.triage.kubernetes.api import Cluster, read_list, why_unread
from bulkhead.triage.kubernetes.discovery import Listing, custom_kinds
from bulkhead.triage.kubernetes.gitops.records import LiveRecords
from bulkhead.triage.kubernetes.kinds import LISTS, NAMESPACED, plural, qualified
from bulkhead.triage.kubernetes.model import Pod
from bulkhead.triage.kubernetes.snapshot import EVERYWHERE, Log, Snapshot

_MOST_PAGES, _MOST_CUSTOM_PAGES = 100, 4
_MOST_CUSTOM_KINDS, _MOST_NAMED = 150, 25
_MOST_LOGS, _LOG_LINES, _LOG_BYTES = 80, 500, 512 * 1024
_WORKERS = 6


def collect(cluster: Cluster, namespace: str, named: set[str], *, only: tuple[str, ...] = ()) -> Snapshot:
    """Take a snapshot, of every kind or of `only` some built-in ones.

    The logs of workloads in `named` are read before those of other healthy workloads.
    """
    snapshot = Snapshot(cluster.context, records=LiveRecords(url=cluster.url))

    def listed(kind: Listing) -> tuple[str, str | None]:
        return plural(kind.kind), _kind(snapshot, cluster, kind, namespace)

    with ThreadPoolExecutor(_WORKERS) as pool:
        built_in = pool.map(listed, [Listing(kind, LISTS[kind], kind in NAMESPACED) for kind in only or LISTS])
        custom, why = ([], None) if only else _custom(cluster)
        gaps = [*built_in, ("custom resources", why), *pool.map(listed, custom)]
        wanted = _wanted_logs(snapshot, named)
        gaps += pool.map(lambda each: ("logs", _log(snapshot, cluster, *each)), wanted[:_MOST_LOGS])
    if len(wanted) > _MOST_LOGS:
        gaps.append(("logs", f"only {_MOST_LOGS} of {len(wanted)} were read, those of pods in trouble first"))
    if namespace and snapshot.saw("Pod", namespace) and not (snapshot.workloads or snapshot.of(Pod)):
        gaps.append(("workloads", f"there are none in a namespace named {namespace}"))
    by_reason: dict[str, list[str]] = defaultdict(list)
    for what, why in gaps:
        if why and what not in by_reason[why]:
            by_reason[why].append(what)
    snapshot.gaps += (f"{_named(what)} of {cluster.context}: {why}" for why, what in by_reason.items())
    snapshot.logs.sort(key=lambda log: (log.pod, log.container, not log.previous))
    return snapshot


def _named(kinds: list[str]) -> str:
    more = f" and {len(kinds) - _MOST_NAMED} more kinds" if len(kinds) > _MOST_NAMED else ""
    return ", ".join(sorted(kinds[:_MOST_NAMED])) + more


def _custom(cluster: Cluster) -> tuple[list[Listing], str | None]:
    try:
        found = custom_kinds(cluster.url)
    except (OSError, ValueError, LookupError, TypeError) as error:
        return [], why_unread(error)
    too_many = f"only {_MOST_CUSTOM_KINDS} of {len(found)} kinds were read"
    return found[:_MOST_CUSTOM_KINDS], too_many if len(found) > _MOST_CUSTOM_KINDS else None


def _kind(snapshot: Snapshot, cluster: Cluster, kind: Listing, namespace: str) -> str | None:
    """Add the objects of one kind to the snapshot. If some could not be listed, return the reason."""
    if not kind.is_namespaced:
        scope = ""
    elif kind.path == LISTS["Lease"]:
        scope = "kube-system"
    else:
        scope = namespace
    try:
        try:
            return _list(snapshot, cluster, kind, scope)
        except web.Refused as refusal:
            if refusal.status != 403 or scope or not kind.is_namespaced:
                raise
        gap = _list(snapshot, cluster, kind, cluster.home)
        return gap or f"RBAC allows no list across namespaces, so only {cluster.home} was seen"
    except (OSError, ValueError, LookupError) as error:
        return why_unread(error)


def _list(snapshot: Snapshot, cluster: Cluster, kind: Listing, namespace: str) -> str | None:
    most = _MOST_PAGES if LISTS.get(kind.kind) == kind.path else _MOST_CUSTOM_PAGES
    if gap := read_list(cluster, kind.path, namespace, most, partial(snapshot.add, kind.kind)):
        return gap
    api_version = kind.path.rpartition("/")[0].partition("/")[2]
    snapshot.seen.add((qualified(kind.kind, api_version), namespace or EVERYWHERE))
    return None


def _wanted_logs(snapshot: Snapshot, named: set[str]) -> list[tuple[Pod, str, bool]]:
    """Choose the logs to read: one pod of each workload, with the previous run of a container that has restarted."""
    chosen = {snapshot.workload_of(pod): pod for pod in sorted(snapshot.unwell, key=lambda pod: not pod.ready)}
    chosen |= {workload: pods[0] for workload, pods in snapshot.failed.items() if workload not in chosen}
    troubled = set(chosen)
    # In a rollout, the newest pod is the one whose log has news.
    newest = (
        min(pods, key=lambda pod: snapshot.age(pod.created))
        for pods in map(snapshot.pods_of, snapshot.workloads)
        if pods
    )
    chosen = {snapshot.workload_of(pod): pod for pod in newest} | chosen
    neighbours = {each.namespace for each in chosen if each in troubled or each.name in named} | named
    order = sorted(chosen, key=lambda e: (e not in troubled, e.name not in named, e.namespace not in neighbours, e))
    return [
        (pod, name, previous)
        for workload in order
        for pod in [chosen[workload]]
        for name, state in pod.states.items()
        if state.running or (state.exit_code is not None and not state.ready)
        for previous in ((True, False) if state.restarts and workload in troubled else (False,))
    ]


def _log(snapshot: Snapshot, cluster: Cluster, pod: Pod, container: str, previous: bool) -> str | None:
    url = f"{cluster.url}/api/v1/namespaces/{pod.ref.namespace}/pods/{pod.ref.name}/log"
    query = {"container": container, "timestamps": "true", "tailLines": str(_LOG_LINES), "limitBytes": str(_LOG_BYTES)}
    try:
        text = web.read(url, query | ({"previous": "true"} if previous else {}), seconds=5)
    except web.Refused as refusal:
        # 400 and 404 are a container that has not run, or a pod that is gone.
        unserved = f"node {pod.node} does not serve them" if refusal.status == 500 else why_unread(refusal)
        return None if refusal.status in (400, 404) else unserved
    except OSError as error:
        return f"node {pod.node} does not serve them ({error})"
    snapshot.logs.append(Log(pod.ref, container, text.decode(errors="replace"), previous))
    return None
