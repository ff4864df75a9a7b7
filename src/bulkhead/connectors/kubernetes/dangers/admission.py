"""Changes to what the API server admits: webhooks, admission policies and Pod Security."""

from collections.abc import Iterator

from bulkhead.common.types import Json
from bulkhead.connectors.kubernetes.dangers.write import Danger, Rank, Write, listed, mappings, text, texts
from bulkhead.connectors.kubernetes.payload import at

_GROUP = "admissionregistration.k8s.io"
_POLICIES = [f"{kind}admission{part}" for kind in ("validating", "mutating") for part in ("policies", "policybindings")]
_ENFORCE = "pod-security.kubernetes.io/enforce"
_LEVELS = ("privileged", "baseline", "restricted")
_MATCHING = ("rules", "namespaceSelector", "objectSelector", "matchConditions")


def check(write: Write) -> Iterator[Danger]:
    if write.on(_GROUP, "validatingwebhookconfigurations", "mutatingwebhookconfigurations"):
        yield from _webhooks(write)
    elif write.on(_GROUP, *_POLICIES):
        if write.deletes:
            yield Rank.ACCESS, f"The API server will no longer apply {write.thing} to requests."
        elif write.after and at(write.before, "spec") != at(write.after, "spec"):
            yield Rank.ACCESS, f"This changes which requests the API server refuses or alters, through {write.thing}."
    elif write.on("", "namespaces") and write.after:
        yield from _pod_security(write)


def _webhooks(write: Write) -> Iterator[Danger]:
    old, new = (
        {text(hook, "name"): hook for hook in mappings(each, "webhooks")} for each in (write.before, write.after)
    )
    mutates = write.about.resource.startswith("mutating")
    if write.deletes or (write.edits and old.keys() - new.keys()):
        names = listed(name for name in old if name not in new) or write.name
        yield (
            Rank.ACCESS,
            f"This turns off the admission webhook {names}. "
            f"Requests will be admitted without its {'changes' if mutates else 'checks'}.",
        )
    for name, hook in new.items():
        fails_open = hook.get("failurePolicy") == "Ignore"
        if name not in old:
            yield (
                Rank.ROOT if mutates else Rank.ACCESS,
                f"This adds the admission webhook {name} at {_address(hook)}, which can read, "
                f"{'change ' if mutates else 'allow '}or refuse requests for {_resources(hook)}."
                + ("" if fails_open else " Whenever it is down, those requests fail."),
            )
            continue
        if _address(hook) != _address(old[name]):
            yield (
                Rank.ROOT if mutates else Rank.ACCESS,
                f"This sends the requests that the admission webhook {name} sees to {_address(hook)}.",
            )
        if changed := [key for key in _MATCHING if (hook.get(key) or None) != (old[name].get(key) or None)]:
            yield Rank.ACCESS, f"This changes which requests the admission webhook {name} sees ({listed(changed)})."
        if fails_open != (old[name].get("failurePolicy") == "Ignore"):
            rank, result = (Rank.ACCESS, "be admitted without it") if fails_open else (Rank.OUTAGE, "fail")
            yield rank, f"Whenever the admission webhook {name} is down, requests for {_resources(hook)} will {result}."


def _address(hook: Json) -> str:
    service = at(hook, "clientConfig", "service")
    return text(hook, "clientConfig", "url") or f"service {text(service, 'namespace')}/{text(service, 'name')}"


def _resources(hook: Json) -> str:
    names = [name for rule in mappings(hook, "rules") for name in texts(rule, "resources")]
    return "every resource that it matches (*)" if {"*", "*/*"} & set(names) else listed(names) or "nothing"


def _pod_security(write: Write) -> Iterator[Danger]:
    old, new = (text(each, "metadata", "labels", _ENFORCE) for each in (write.before, write.after))
    if old == new:
        return
    if not new:
        if old != "privileged":
            yield (
                Rank.ACCESS,
                f"This stops enforcing the {old} Pod Security level in {write.thing}. "
                "Unless the cluster sets a default, privileged pods can then run there.",
            )
    elif new == "privileged":
        yield Rank.ACCESS, f"This lets privileged pods run in {write.thing}: its Pod Security level becomes privileged."
    elif old in _LEVELS and new in _LEVELS and _LEVELS.index(new) < _LEVELS.index(old):
        yield Rank.ACCESS, f"This lowers the Pod Security level of {write.thing} from {old} to {new}."
    elif write.before:
        yield (
            Rank.OUTAGE,
            f"New pods in {write.thing} that do not meet the {new} Pod Security level will be refused, "
            "including replacements for those that run now.",
        )
