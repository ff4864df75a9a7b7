"""Turns the cluster's messages into words for a finding's cause. The evidence keeps them as they were."""

import re

_NOISE = re.compile(
    r"\(combined from similar events\): |rpc error: code = \w+ desc = "
    r"| ?\(?\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b\)?(?![/\w])| ?\"?(?<!sha256:)\b[0-9a-f]{64}\b\"?"
    r"| ?\(pod: \"[^\"]*\", container: [^)]*\)|: unknown$"
)
# The kubelet, the container runtime and runc each put their own words before the error that they pass on.
_WRAPPER = re.compile(
    r"(?:Error(?: creating)?|Internal error occurred|OCI runtime \w+ failed|runc \w+ failed|error during container init"
    r"|pods (?:\"[^\"]*\" )?is forbidden|create Pod \S+ in StatefulSet \S+ failed error"
    r"|(?:[Ff]ailed|unable) to [^:\"'/]{1,80}) ?: ",
)
_LONGEST = 300


def tidy(message: str) -> str:
    """Return the part of a message that says what is wrong."""
    rest = _NOISE.sub("", " ".join(message[:4000].split()))
    # Fewer words than these, such as "not found", mean nothing without those before them.
    while (wrapper := _WRAPPER.match(rest)) and len(rest[wrapper.end() :].split()) >= 3:
        rest = rest[wrapper.end() :]
    return short(rest.rstrip(". "))


def is_warning(line: str) -> bool:
    """Return whether a log line calls itself a warning, and so is no error."""
    return "warn" in line[:60].lower()


def short(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…"
