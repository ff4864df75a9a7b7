"""What stops running, and what stands in a change's way: autoscalers and disruption budgets."""

from collections.abc import Iterator
from urllib.parse import urlencode

from bulkhead.common.text.figures import counted
from bulkhead.common.types import Json
from bulkhead.connectors.kubernetes.dangers.write import Danger, Rank, Write, listed, mapping, mappings, selects, text
from bulkhead.connectors.kubernetes.payload import at

_WORKLOADS = ("deployments", "statefulsets", "daemonsets", "replicasets")
_BUDGET_FIELDS = ("minAvailable", "maxUnavailable", "selector")


def check(write: Write) -> Iterator[Danger]:
    if write.replicas:
        yield from _scaled(write, *write.replicas)
    if write.evicts or (write.deletes and write.on("", "pods")):
        yield from _disruption(write)
    elif write.on("policy", "poddisruptionbudgets"):
        yield from _budget(write)
    elif write.on("", "nodes"):
        yield from _node(write)
    elif write.deletes and write.on("apps", *_WORKLOADS) and not write.orphans:
        running = at(write.before, "spec", "replicas") != 0
        if running:
            yield Rank.OUTAGE, f"This stops every pod of {write.thing}."


def _scaled(write: Write, old: int, new: int) -> Iterator[Danger]:
    if new == 0:
        yield Rank.OUTAGE, f"This scales {write.thing} from {old} to zero, so none of its pods will be left."
    if not write.about.namespace:
        return
    for scaler in mappings(
        write.read("/apis/autoscaling/v2", write.about.namespace, "horizontalpodautoscalers"), "items"
    ):
        spec = mapping(scaler, "spec")
        if (at(spec, "scaleTargetRef", "kind"), at(spec, "scaleTargetRef", "name")) != (
            write.before.get("kind"),
            write.name,
        ):
            continue
        name, least, most = text(scaler, "metadata", "name"), spec.get("minReplicas", 1), spec["maxReplicas"]
        if new == 0 and least > 0:
            yield (
                Rank.NOTE,
                f"The HorizontalPodAutoscaler {name} does nothing at zero replicas, "
                f"so it will not bring {write.thing} back.",
            )
        else:
            verdict = (
                f"may change them from {new} at any time" if least <= new <= most else f"will not leave them at {new}"
            )
            yield (
                Rank.REVERTED,
                f"The HorizontalPodAutoscaler {name} sets the replicas of {write.thing}, between {least} and {most}, "
                f"and {verdict}. For a change that lasts, change its minReplicas or maxReplicas.",
            )


def _disruption(write: Write) -> Iterator[Danger]:
    pod = write.before
    # The API server consults no budget for a pod that is not running.
    if (
        not pod
        or at(pod, "status", "phase") in ("Pending", "Succeeded", "Failed")
        or at(pod, "metadata", "deletionTimestamp")
    ):
        return
    found = write.read("/apis/policy/v1", write.about.namespace, "poddisruptionbudgets")
    if found is None and write.evicts:
        yield (
            Rank.UNKNOWN,
            f"The disruption budgets in namespace {write.about.namespace} could not be read. "
            "One may delay an eviction.",
        )
    budgets = [each for each in mappings(found, "items") if _covers(each, pod)]
    names = listed(text(each, "metadata", "name") for each in budgets)
    if write.evicts and len(budgets) > 1:
        yield (
            Rank.REVERTED,
            f"The PodDisruptionBudgets {names} all cover {write.thing}. "
            "Kubernetes refuses to evict a pod that has more than one.",
        )
        return
    for budget in budgets:
        if _exempts(budget, pod):
            continue
        name = f"PodDisruptionBudget {write.about.namespace}/{text(budget, 'metadata', 'name')}"
        if (allowed := at(budget, "status", "disruptionsAllowed") or 0) > 0:
            yield from _neighbours(write, budget, name, allowed) if write.evicts else ()
        elif write.evicts:
            yield (
                Rank.REVERTED,
                f"The {name} allows no disruption now, so the eviction of {write.thing} will be refused until it does.",
            )
        else:
            yield (
                Rank.OUTAGE,
                f"The {name} allows no disruption now. Deleting {write.thing} goes around it, "
                "as an eviction would not.",
            )


def _covers(budget: Json, pod: Json) -> bool:
    return selects(at(budget, "spec", "selector"), mapping(pod, "metadata", "labels"))


def _exempts(budget: Json, pod: Json) -> bool:
    """A pod that is not ready can be evicted without using the budget, while enough others are ready."""
    if any(
        (each.get("type"), each.get("status")) == ("Ready", "True") for each in mappings(pod, "status", "conditions")
    ):
        return False
    healthy, desired = (at(budget, "status", key) or 0 for key in ("currentHealthy", "desiredHealthy"))
    return at(budget, "spec", "unhealthyPodEvictionPolicy") == "AlwaysAllow" or healthy >= desired > 0


def _neighbours(write: Write, budget: Json, name: str, allowed: int) -> Iterator[Danger]:
    """In a drain, a budget that allows this eviction may still delay the next."""
    if not (node := text(write.before, "spec", "nodeName")):
        return
    query = urlencode({"fieldSelector": f"spec.nodeName={node},status.phase=Running"})
    pods = mappings(write.read("/api/v1", write.about.namespace, "pods", query=query), "items")
    if (covered := sum(_covers(budget, each) and not _exempts(budget, each) for each in pods)) > allowed:
        yield (
            Rank.REVERTED,
            f"The {name} allows {counted(allowed, 'disruption')} now, and covers {covered} pods on node {node}. "
            "Further evictions will wait until replacements are ready.",
        )


def _budget(write: Write) -> Iterator[Danger]:
    if write.deletes:
        yield Rank.OUTAGE, f"Without {write.thing}, a drain can evict all the pods that it covers at once."
    elif write.edits:
        changed = [key for key in _BUDGET_FIELDS if at(write.before, "spec", key) != at(write.after, "spec", key)]
        if changed:
            yield (
                Rank.NOTE,
                f"This changes {listed(changed)} of {write.thing}, and so how many pods a drain can evict at once.",
            )


def _node(write: Write) -> Iterator[Danger]:
    if write.deletes:
        yield (
            Rank.OUTAGE,
            f"This removes {write.thing} from the cluster. Its pods are deleted without a drain, whatever their "
            "disruption budgets say. The machine itself is not stopped.",
        )
    elif write.about.verb != "create" and (
        added := [each for each in _evicting(write.after) if each not in _evicting(write.before)]
    ):
        yield (
            Rank.OUTAGE,
            f"The NoExecute taint {listed(added)} evicts every pod on {write.thing} that does not tolerate it, "
            "whatever its disruption budget says.",
        )


def _evicting(node: Json) -> list[str]:
    taints = [each for each in mappings(node, "spec", "taints") if each.get("effect") == "NoExecute"]
    return [f"{text(each, 'key')}={text(each, 'value')}".removesuffix("=") for each in taints]
