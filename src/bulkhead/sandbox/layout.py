"""What the supervisor prepares for the guest, and the guest for each call."""

from dataclasses import dataclass

# The whole file tree of a call, read-only. The guest's own socket and the threads' files lie outside it.
CALL_ROOT = "/call"
SCRATCH_ROOT = "/threads"
PROGRAMS_DIR = "/run/programs"
UID = 1000

# The files of /etc that describe the sandbox rather than the host.
ETC = {
    "passwd": f"agent:x:{UID}:{UID}:Bulkhead:/tmp:/bin/bash\nnobody:x:65534:65534::/:/bin/false\n",
    "group": f"agent:x:{UID}:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost sandbox\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
}


@dataclass(frozen=True)
class Settings:
    bwrap: str
    # PATH, and whatever else the programs in the call's root need to start.
    env: dict[str, str]
    # Mounts of the call's root that its fresh /tmp would hide.
    under_tmp: list[str]
    scratch_bytes: int
    # What the threads that are not running a call may keep in all, so that calls have the rest of the memory.
    idle_scratch_bytes: int
    processes: int
