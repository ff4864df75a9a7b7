"""Checks of an agent that is already running, such as one in pods. They use only its API, and change nothing."""

import secrets
from dataclasses import dataclass
from typing import Any, Protocol

from bulkhead.cell.messages import sockets
from bulkhead.cell.supervisor import pod_mounts
from bulkhead.verify import calls
from bulkhead.verify.canary_cell import expect, wait_for

_POD_FILES = (
    *(pod_mounts.KEYS, pod_mounts.TLS, pod_mounts.CREDENTIALS, pod_mounts.TOKENS, pod_mounts.SETTINGS),
    *(sockets.STATE, "/run/secrets/kubernetes.io", "/var/run/secrets/kubernetes.io"),
)


class Api(Protocol):
    def get(self, path: str, *ids: str, **params: Any) -> Any: ...
    def post(self, path: str, *ids: str, **body: object) -> Any: ...


@dataclass(frozen=True)
class Deployed:
    api: Api

    def output(self, command: str | list[str]) -> str:
        result = self.api.post("/calls", command=command, timeout=120, mode="read-only")
        return str(result["stdout"] + result["stderr"])

    def python(self, code: str, *arguments: str) -> str:
        return self.output(["python3", "-c", code, *arguments])


def a_call_sees_no_secret_of_a_pod(agent: Deployed) -> str:
    calls.expect_hidden(agent, _POD_FILES)
    return "no keys, credentials, settings, state or ServiceAccount's token"


def a_call_has_no_network_interface(agent: Deployed) -> str:
    calls.expect_only_loopback(agent)
    return "it has only its own loopback"


def a_call_leaves_nothing_behind(agent: Deployed) -> str:
    file = f"/tmp/{secrets.token_hex(8)}"
    until_held = f"while {calls.TRY_LOCK} >/dev/null; do sleep 0.1; done"
    said = agent.output(f"{calls.HOLD_LOCK} {until_held}; touch {file} && echo held")
    expect(said == "held\n", f"the call did not run: {said}")
    expect(wait_for(lambda: agent.output(calls.TRY_LOCK) == "free\n", 3), "a detached child is still running")
    expect(agent.output(f"test -e {file} || echo gone") == "gone\n", "the next call saw its file")
    return "its detached child died, and the next call did not see its /tmp"


def the_audit_log_is_whole(agent: Deployed) -> str:
    verdict = agent.api.get("/audit/verify")
    expect(verdict["ok"], verdict["problem"])
    return f"{verdict['entries']} entries are sound"


CHECKS = (
    a_call_sees_no_secret_of_a_pod,
    a_call_has_no_network_interface,
    calls.the_root_is_read_only,
    calls.a_call_has_no_privileges,
    a_call_leaves_nothing_behind,
    the_audit_log_is_whole,
)
