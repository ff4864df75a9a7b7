"""Traffic that a write cuts off, redirects or lets in."""

from collections.abc import Iterator
from typing import Literal
from urllib.parse import urlencode

from bulkhead.common.types import Json
from bulkhead.connectors.kubernetes.dangers.write import Danger, Rank, Write, listed, mapping, mappings, text, texts
from bulkhead.connectors.kubernetes.payload import at

_DIRECTIONS = {"Ingress": ("from", "incoming traffic to"), "Egress": ("to", "outgoing traffic from")}
_EVERYWHERE = ("0.0.0.0/0", "::/0")


def check(write: Write) -> Iterator[Danger]:
    if write.deletes and (write.on("", "services") or write.on("networking.k8s.io", "ingresses")):
        yield Rank.OUTAGE, f"All traffic through {write.thing} will stop."
    elif write.on("networking.k8s.io", "networkpolicies") and (write.after or write.deletes):
        for direction in _DIRECTIONS:
            yield from _policy(write, direction)
    elif write.on("", "services") and write.after:
        yield from _exposure(write)
        yield from _destination(write) if write.edits else ()
    elif write.on("networking.k8s.io", "ingresses"):
        added = [each for each in _hosts(write.after) if each not in _hosts(write.before)]
        if added:
            yield Rank.ACCESS, f"This makes {write.thing} take requests from outside the cluster for {listed(added)}."


def _allowed(policy: Json, direction: str) -> Literal["nothing", "some", "every address", "all"] | None:
    """Return None if the policy does not apply in this direction."""
    spec = mapping(policy, "spec")
    # This is the API server's default.
    directions = texts(spec, "policyTypes") or (["Ingress", "Egress"] if spec.get("egress") else ["Ingress"])
    if not policy or direction not in directions:
        return None
    rules, peers = mappings(spec, direction.lower()), _DIRECTIONS[direction][0]
    every_port = [rule for rule in rules if not rule.get("ports")]
    if any(not rule.get(peers) for rule in every_port):
        return "all"
    blocks = [mapping(peer, "ipBlock") for rule in every_port for peer in mappings(rule, peers)]
    if any(block.get("cidr") in _EVERYWHERE and not block.get("except") for block in blocks):
        return "every address"
    return "some" if rules else "nothing"


def _selected(write: Write, policy: Json) -> str:
    selector = mapping(policy, "spec", "podSelector")
    terms = [f"{key}={value}" for key, value in sorted(mapping(selector, "matchLabels").items())]
    for each in mappings(selector, "matchExpressions"):
        terms.append(" ".join([text(each, "key"), text(each, "operator"), ",".join(texts(each, "values"))]).strip())
    where = f"in namespace {write.about.namespace}"
    return f"the pods with {' and '.join(terms)} {where}" if terms else f"every pod {where}"


def _policy(write: Write, direction: str) -> Iterator[Danger]:
    old, new = _allowed(write.before, direction), _allowed(write.after, direction)
    earlier, pods, traffic = _selected(write, write.before), _selected(write, write.after), _DIRECTIONS[direction][1]
    if old and (not new or earlier != pods):
        whom = f"those of {earlier} that it no longer selects" if new else earlier
        if old != "all" and old != "every address":
            yield Rank.ACCESS, f"This opens all {traffic} {whom}, unless another NetworkPolicy selects them."
        if old != "nothing":
            yield (
                Rank.OUTAGE,
                f"If another NetworkPolicy selects {whom}, the {traffic} them that only this one allowed is cut off.",
            )
    if earlier != pods:
        old = None
    if new == "some" and old == "some":
        yield from _widened(write, direction, f"{traffic} {pods}")
    if new == old:
        if new == "some" and _narrowed(write, direction):
            yield (
                Rank.OUTAGE,
                f"This changes or removes a rule that allows {traffic} {pods}. What only that rule allowed is cut off.",
            )
    elif new == "all":
        yield Rank.ACCESS, f"This allows all {traffic} {pods}, whatever other NetworkPolicies say."
    elif new == "every address":
        yield Rank.ACCESS, f"This allows {traffic} {pods} on every port, for every IP address."
    elif new == "nothing":
        dns = ", including DNS" if direction == "Egress" else ""
        yield Rank.OUTAGE, f"This cuts off all {traffic} {pods}{dns}, except what another NetworkPolicy allows."
    elif new == "some" and old != "nothing":
        yield Rank.OUTAGE, f"This cuts off {traffic} {pods}, except what this or another NetworkPolicy allows."


def _widened(write: Write, direction: str, traffic: str) -> Iterator[Danger]:
    """Name what the policy newly allows without a limit. One more named peer or port is what policies are for."""
    before, after = (_unlimited(each, direction) for each in (write.before, write.after))
    if added := sorted(after - before):
        yield Rank.ACCESS, f"This opens {traffic}: a rule now allows {listed(added)}."


def _unlimited(policy: Json, direction: str) -> set[str]:
    found = set()
    for rule in mappings(policy, "spec", direction.lower()):
        peers = mappings(rule, _DIRECTIONS[direction][0])
        if not rule.get("ports"):
            found.add("every port")
        if not peers or any(at(peer, "ipBlock", "cidr") in _EVERYWHERE for peer in peers):
            found.add("every IP address")
        if any(peer.get("namespaceSelector") == {} and not peer.get("podSelector") for peer in peers):
            found.add("every pod in the cluster")
    return found


def _narrowed(write: Write, direction: str) -> bool:
    """Whether an old rule has no new one that lists at least its peers and its ports."""
    peers = _DIRECTIONS[direction][0]

    def entries(rule: Json, key: str) -> list[Json]:
        return [{"protocol": "TCP"} | each for each in mappings(rule, key)]

    def covers(new: Json, old: Json, key: str) -> bool:
        wanted, given = entries(old, key), entries(new, key)
        return not given or (bool(wanted) and all(each in given for each in wanted))

    before, after = (mappings(each, "spec", direction.lower()) for each in (write.before, write.after))
    return not all(any(covers(new, old, peers) and covers(new, old, "ports") for new in after) for old in before)


def _exposure(write: Write) -> Iterator[Danger]:
    old, new = mapping(write.before, "spec"), mapping(write.after, "spec")
    was, kind = old.get("type"), new.get("type")
    had, ranges = (texts(each, "loadBalancerSourceRanges") for each in (old, new))
    if kind == "LoadBalancer":
        internal, limit = _internal(write.after), f" It is limited to {listed(ranges)}." if ranges else ""
        if was != kind or (_internal(write.before) and not internal):
            reach = (
                "Its annotations ask for an internal one."
                if internal
                else "On most clouds, that is public on the internet."
            )
            yield (
                Rank.ACCESS,
                f"This exposes {write.thing} outside the cluster, through a load balancer. {reach}{limit}",
            )
        elif had and (added := [each for each in ranges or ["every address"] if each not in had]):
            yield Rank.ACCESS, f"This opens the load balancer of {write.thing} to {listed(added)}."
    elif kind == "NodePort" and was not in ("NodePort", "LoadBalancer"):
        yield Rank.ACCESS, f"This exposes {write.thing} outside the cluster, on a port of every node."
    if was == "LoadBalancer" and kind != was:
        yield Rank.OUTAGE, f"This removes the load balancer of {write.thing}. Its address may not come back."
    if added := [each for each in texts(new, "externalIPs") if each not in texts(old, "externalIPs")]:
        yield Rank.ACCESS, f"This sends the cluster's traffic for {listed(added)} to {write.thing} (externalIPs)."


def _internal(service: Json) -> bool:
    """Each cloud has its own annotation for this, and the common ones have the word in their name or as their value."""
    for key, value in mapping(service, "metadata", "annotations").items():
        name, value = key.rpartition("/")[2], str(value).lower()
        if "load-balancer" in name and (value == "internal" or (name.endswith("internal") and value == "true")):
            return True
    return False


def _destination(write: Write) -> Iterator[Danger]:
    old, new = mapping(write.before, "spec"), mapping(write.after, "spec")
    if (name := text(new, "externalName")) and name != old.get("externalName"):
        yield Rank.OUTAGE, f"This sends the traffic of {write.thing} to {name}."
    elif (selector := _selector(new)) != _selector(old):
        if not selector:
            yield (
                Rank.OUTAGE,
                f"This removes the selector of {write.thing}, so its endpoints will no longer follow its pods.",
            )
            return
        pods = write.read(
            "/api/v1", write.about.namespace, "pods", query=urlencode({"labelSelector": selector, "limit": 1})
        )
        none = pods is not None and not pods.get("items") and not at(pods, "metadata", "continue")
        instead = f" instead of {_selector(old)}" if _selector(old) else ""
        yield (
            Rank.OUTAGE,
            f"This sends the traffic of {write.thing} to the pods with {selector}{instead}."
            + (" No pod has those labels now." if none else ""),
        )


def _selector(spec: Json) -> str:
    return ",".join(f"{key}={value}" for key, value in sorted(mapping(spec, "selector").items()))


def _hosts(ingress: Json) -> list[str]:
    hosts = [text(rule, "host") or "any host name" for rule in mappings(ingress, "spec", "rules")]
    return [*hosts, "any host name"] if at(ingress, "spec", "defaultBackend") else hosts
