"""Who gains or loses which permissions."""

from collections.abc import Iterator
from itertools import islice, product

from bulkhead.common.types import Json
from bulkhead.connectors.kubernetes.dangers.write import Danger, Rank, Write, listed, mapping, mappings, text, texts
from bulkhead.connectors.kubernetes.payload import at

_GROUP = "rbac.authorization.k8s.io"
_API = f"/apis/{_GROUP}/v1"
_AGGREGATE = f"{_GROUP}/aggregate-to-"
_CROWDS = {
    "system:anonymous": "anyone, without signing in (system:anonymous)",
    "system:unauthenticated": "anyone, without signing in (system:unauthenticated)",
    "system:authenticated": "everyone who can sign in (system:authenticated)",
    "system:serviceaccounts": "every service account (system:serviceaccounts)",
}
_WORKLOADS = "pods deployments daemonsets statefulsets replicasets jobs cronjobs"
# Each power comes with any of these verbs, on any of these resources, in any of these API groups.
_POWERS = {
    "read Secrets": ("get list watch", "secrets", [""]),
    "change Secrets": ("create update patch", "secrets", [""]),
    "give any permission to a role (escalate)": ("escalate", "roles clusterroles", [_GROUP]),
    "bind roles that they do not hold (bind)": ("bind", "roles clusterroles", [_GROUP]),
    "act as someone else (impersonate)": ("impersonate", "users groups serviceaccounts", [""]),
    "get service accounts' tokens": ("create", "serviceaccounts/token", [""]),
    "run commands in pods": ("create get", "pods/exec pods/attach", [""]),
    "run commands through the kubelet (nodes/proxy)": ("create get", "nodes/proxy", [""]),
    "run pods of their own choice": ("create update patch", _WORKLOADS, ["", "apps", "batch"]),
}
_EVERYTHING = "do everything"
_MOST_COMPARED = 20_000


def check(write: Write) -> Iterator[Danger]:
    if write.on(_GROUP, "rolebindings", "clusterrolebindings"):
        yield from _binding(write)
    elif write.on(_GROUP, "roles", "clusterroles"):
        yield from _role(write)
    elif (write.about.resource, write.about.subresource) == ("certificatesigningrequests", "approval"):
        if any(each.get("type") == "Approved" for each in mappings(write.after or write.body, "status", "conditions")):
            yield (
                Rank.ACCESS,
                f"This approves {write.thing}. Kubernetes cannot revoke the certificate once it is issued.",
            )
    elif write.on("", "serviceaccounts") and write.deletes:
        yield Rank.OUTAGE, f"The tokens of {write.thing} will stop working, and no new pod can run as it."


def _binding(write: Write) -> Iterator[Danger]:
    scope = f"in namespace {write.about.namespace}" if write.about.namespace else "in the whole cluster"
    old, new = _subjects(write.before, write), _subjects(write.after, write)
    same_role = _role_name(write.before) == _role_name(write.after)
    if gaining := [each for each in new if each not in old or not same_role]:
        name, cluster_wide = text(write.after, "roleRef", "name"), at(write.after, "roleRef", "kind") != "Role"
        if cluster_wide and name == "cluster-admin":
            powers, detail = [_EVERYTHING], f"They can then {_EVERYTHING} there."
        elif role := write.read(
            _API, *(("", "clusterroles") if cluster_wide else (write.about.namespace, "roles")), name
        ):
            powers = _powers(mappings(role, "rules"))
            detail = f"They can then {listed(powers, 9) or _in_words(mappings(role, 'rules')) or 'do nothing more'}."
        else:
            powers, detail = [], "That role could not be read, so what it allows is not known."
        rank = Rank.ROOT if powers and not write.about.namespace else Rank.ACCESS
        yield rank, f"This gives {_role_name(write.after)} {scope} to {listed(gaining)}. {detail}"
    if (write.deletes or write.edits) and (losing := [each for each in old if each not in new]):
        yield Rank.OUTAGE, f"This takes {_role_name(write.before)} {scope} away from {listed(losing)}."


def _role_name(binding: Json) -> str:
    kind = "role" if at(binding, "roleRef", "kind") == "Role" else "cluster role"
    return f"the {kind} {text(binding, 'roleRef', 'name')}"


def _subjects(binding: Json, write: Write) -> dict[str, None]:
    """The widest come first, so that they are named even in a long list."""
    found = []
    for each in sorted(mappings(binding, "subjects"), key=lambda each: text(each, "name") not in _CROWDS):
        kind, name = text(each, "kind"), text(each, "name")
        if kind == "ServiceAccount":
            found.append(f"service account {text(each, 'namespace') or write.about.namespace}/{name}")
        else:
            found.append(_CROWDS.get(name, f"{kind.lower()} {name}"))
    return dict.fromkeys(found)


def _role(write: Write) -> Iterator[Danger]:
    old, new = mappings(write.before, "rules"), mappings(write.after, "rules")
    if write.deletes:
        yield Rank.OUTAGE, f"Whoever holds {write.thing} will lose its permissions."
        return
    if added := _beyond(new, old):
        had = _powers([rule for rule in old if not texts(rule, "resourceNames")])
        powers = [] if _EVERYTHING in had else [each for each in _powers(added) if each not in had]
        also = f" They can then {listed(powers, 9)}." if powers else ""
        rank = Rank.ROOT if _EVERYTHING in powers and not write.about.namespace else Rank.ACCESS
        yield rank, f"This lets {_holders(write)} {_in_words(added)}.{also}"
    if write.edits and (removed := _beyond(old, new)):
        yield Rank.OUTAGE, f"Afterwards, {write.thing} no longer lets its holders {_in_words(removed)}."
    was, now = (_aggregated_to(each) for each in (write.before, write.after))
    if into := sorted(now if added else now - was):
        yield (
            Rank.ACCESS,
            f"Everyone who holds the cluster role {' or '.join(into)} gets the permissions of {write.thing}.",
        )
    if (selectors := at(write.after, "aggregationRule")) and selectors != at(write.before, "aggregationRule"):
        yield (
            Rank.ACCESS,
            f"This gives {write.thing} the permissions of every cluster role that its aggregationRule selects.",
        )


def _aggregated_to(role: Json) -> set[str]:
    labels = mapping(role, "metadata", "labels")
    return {key.removeprefix(_AGGREGATE) for key in labels if key.startswith(_AGGREGATE) and labels[key] == "true"}


def _holders(write: Write) -> str:
    """A cluster role may also be bound in any namespace. Those bindings are too many to read."""
    namespace = write.about.namespace
    bindings = write.read(_API, namespace, "rolebindings" if namespace else "clusterrolebindings")
    role = ("Role" if namespace else "ClusterRole", write.name)
    bound = [
        each
        for each in mappings(bindings, "items")
        if (at(each, "roleRef", "kind"), at(each, "roleRef", "name")) == role
    ]
    names = listed(name for each in bound for name in _subjects(each, write))
    return f"whoever holds {write.thing}" + (f", including {names}," if names else "")


def _allows(rule: Json, verb: str, group: str, resource: str) -> bool:
    subresource = resource.partition("/")[2]
    return (
        not {verb, "*"}.isdisjoint(texts(rule, "verbs"))
        and not {group, "*"}.isdisjoint(texts(rule, "apiGroups"))
        and not {resource, "*", f"*/{subresource}"}.isdisjoint(texts(rule, "resources"))
    )


def _powers(rules: list[Json]) -> list[str]:
    if any(_allows(rule, "*", "*", "*") and not texts(rule, "resourceNames") for rule in rules):
        return [_EVERYTHING]
    found = []
    for power, (verbs, resources, groups) in _POWERS.items():
        asked = list(product(verbs.split(), groups, resources.split()))
        if giving := [rule for rule in rules if any(_allows(rule, *each) for each in asked)]:
            named = all(texts(rule, "resourceNames") for rule in giving)
            found.append(f"{power} (only named ones)" if named else power)
    return found


def _beyond(rules: list[Json], others: list[Json]) -> list[Json]:
    """Return the part of each rule that the others do not allow. One that is too large to compare is returned whole."""
    found = []
    most = _MOST_COMPARED // max(len(rules) * len(others), 1)
    for rule in (each for each in rules if each not in others):
        asked = list(islice(product(*(texts(rule, key) for key in ("verbs", "apiGroups", "resources"))), most + 1))
        if not 0 < len(asked) <= most:
            found.append(rule)
            continue
        names = set(texts(rule, "resourceNames"))
        wider = [
            each for each in others if not (only := set(texts(each, "resourceNames"))) or (names and names <= only)
        ]
        if new := [each for each in asked if not any(_allows(other, *each) for other in wider)]:
            verbs, groups, resources = (list(dict.fromkeys(column)) for column in zip(*new, strict=True))
            found.append(rule | {"verbs": verbs, "apiGroups": groups, "resources": resources})
    return found


def _in_words(rules: list[Json]) -> str:
    """For example, `get and list pods, and use every verb (*) on secrets`."""
    said = []
    for rule in rules:
        verbs, resources = texts(rule, "verbs"), texts(rule, "resources") or texts(rule, "nonResourceURLs")
        action = "use every verb (*) on" if "*" in verbs else listed(verbs, 8)
        things = "every resource (*)" if "*" in resources else listed(resources)
        if "*" in resources and "*" not in (groups := texts(rule, "apiGroups")):
            things += f" of the API group {listed(each or 'core' for each in groups)}"
        names = listed(texts(rule, "resourceNames"))
        said.append(f"{action} {things}" + (f" named {names}" if names else ""))
    said.sort(key=lambda each: "(*)" not in each)
    if len(said) > 3:
        said[2:] = [f"do what {len(said) - 2} more rules allow"]
    return ", and ".join(said)
