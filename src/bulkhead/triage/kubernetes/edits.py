"""What people and their tools have written to an object since it was made, as far as the cluster records it.

The API server keeps only each client's latest write, with all the fields that the client owns. So a field is named for
certain only if the client owns no other, or if it differs from what `kubectl apply` last set.
"""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from bulkhead.common.text.figures import some
from bulkhead.triage.kubernetes.differences import is_private
from bulkhead.triage.kubernetes.model import Object

_CONTROLLERS = re.compile(r"kube-(controller-manager|scheduler|apiserver)|kubelet|k3s|cainjector|cloud-controller")
_LONGEST_SHOWN, _MOST_NAMED = 80, 4


class Written(NamedTuple):
    when: datetime
    client: str
    # One or more of these changed.
    fields: tuple[str, ...]
    what: str


def written(item: Object) -> Iterator[Written]:
    for write in item.writes:
        fields = tuple(each for each in write.fields if each not in ("", "spec", "data", "metadata", "metadata.labels"))
        if _CONTROLLERS.search(write.client) or not fields:
            continue
        fields = tuple(each for each in fields if each in item.drift) or fields
        yield Written(write.when, write.client, fields, _told(item, fields))


def _told(item: Object, fields: tuple[str, ...]) -> str:
    if len(fields) > 1 and fields[0] not in item.drift:
        own = [each for each in fields if not each.startswith("metadata.labels.")]
        if len(own) > _MOST_NAMED and not own[0].startswith("data."):
            return "changed, and the cluster does not record in which field"
        labels = ["its labels"] if len(own) < len(fields) else []
        return f"one or more of {some(own + labels)} changed"
    return "; ".join(_change(name, item.drift.get(name)) for name in fields[:3])


def _change(name: str, values: tuple[str, str] | None) -> str:
    is_short = values and all(len(each) <= _LONGEST_SHOWN and "\n" not in each.strip() for each in values)
    if values and is_short and not is_private(f"{name} {values[0]} {values[1]}"):
        return f"{name} changed from {values[0].strip()} to {values[1].strip()}"
    return f"{name} changed"
