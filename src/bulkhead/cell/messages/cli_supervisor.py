"""What the owner's commands ask of the supervisor, on a socket that only the owner can open.

After an upgrade a new command may meet an older cell that is still running, so these names and fields do not change.
"""

from msgspec import UNSET, UnsetType

from bulkhead.cell.messages.supervisor_compartment import Reached
from bulkhead.common.ipc.message import Message, Record
from bulkhead.common.types import Json
from bulkhead.connectors.base.kind import DatabaseAccount


class Greeting(Record):
    token: str
    temporary: bool
    url: str | None
    # Whether agent.toml has changed since the cell started.
    stale: bool
    pids: dict[str, int]


class Hello(Message[Greeting]):
    pass


class Health(Record):
    greeting: Greeting
    # The name, mode, model and connectors, as the API's /status gives them.
    agent: Json
    # The compartments that are not working, each with the reason.
    problems: dict[str, str]
    # This says which databases were deleted while the cell ran, if any were.
    deleted_stores: str | None


class GetHealth(Message[Health | None]):
    """For `status`. It is answered at once, and with None while the cell starts or reloads for no fault."""


class Leave(Message[bool]):
    """The answer says whether the cell ends with this client, which then waits for the socket to close."""


class GiveWay(Message[None]):
    """`bulkhead up` asks a temporary cell to stop."""


class Reload(Message[list[str]]):
    """The answer is a list of warnings."""


class Probe(Record, omit_defaults=True):
    """How one connector, or the model, answered. A field that does not apply is left out of the JSON."""

    # Why it cannot be used.
    problem: str | None = None
    # These three are identity's report on its credential.
    kind: str | None = None
    expires: str | UnsetType | None = UNSET
    warning: str | None = None
    # The HTTP status of a connector's answer.
    status: int | None = None
    account: DatabaseAccount | None = None
    # The rest is for the model: whether it replied at all, over which API, and how fast.
    answers: bool | None = None
    api: str | None = None
    seconds: float | None = None
    warnings: list[str] | None = None


class Examination(Record):
    warnings: list[str]
    # Where the master key is.
    key: str
    probes: dict[str, Probe]
    version: str


class Examine(Message[Examination]):
    """For `doctor`: say what is amiss in the set-up, and how each service answers."""


class Look(Message[Reached]):
    """For `verify`: have a compartment try what it must not be able to do."""

    compartment: str
    paths: list[str]
    port: int
    calls: list[tuple[str, Json]]


class BackupMade(Record):
    # The archive, which the command moves out of state/.
    path: str
    # The stored files that could not be read, and were left out.
    damaged: list[str]


class Backup(Message[BackupMade]):
    passphrase: str


class FinishRotation(Message[None]):
    pass
