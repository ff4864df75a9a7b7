"""Lists the host's files that a compartment or a call may see, and turns them into bubblewrap's arguments."""

import importlib.util
import os
import shutil
import ssl
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

import bulkhead
from bulkhead.common.errors import BulkheadError

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
# awk is a link through /etc/alternatives, and matplotlib complains without /etc/fonts.
_ETC = ("/etc/alternatives", "/etc/fonts", "/etc/ld.so.cache")
_NETWORK = ("/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf", "/etc/gai.conf", "/etc/ssl/certs")
# Sockets and devices there would be ways out that do not pass the proxy. The rest is the sandbox's own.
_NEVER = ("/proc", "/sys", "/dev", "/run", "/var/run", "/scratch", "/skills", "/etc/bulkhead")


class VisibleFiles:
    """Read-only mounts and symbolic links, each at the path that it has on the host."""

    def __init__(self, *, system: bool = True) -> None:
        self.mounts: list[Path] = []
        self.links: dict[Path, Path] = {}
        if system:
            self._add_system()

    def _add_system(self) -> None:
        for path in map(Path, _SYSTEM):
            if path.is_symlink():
                self.links[path] = path.readlink()
            else:
                self.add(path)
        self.add(*map(Path, _ETC), Path(sys.base_prefix), Path(sys.prefix), _package(), *_libraries())
        self.add_program(Path(sys.executable))

    def shows(self, path: Path) -> bool:
        return any(_within(path, shown) for shown in (*self.mounts, *self.links))

    def add(self, *paths: Path) -> None:
        for path in (Path(os.path.normpath(path)) for path in paths):
            if path.exists() and not self.shows(path):
                self.mounts = [*(mount for mount in self.mounts if not _within(mount, path)), path]

    def add_program(self, path: Path) -> None:
        """Add a program, and every symbolic link on the way to it."""
        real = path.resolve()
        self.add(real)
        while path != real:
            if not self.shows(path):
                self.links[path] = real
            path = Path(os.path.normpath(path.parent / path.readlink())) if path.is_symlink() else real

    def add_network(self) -> dict[str, str]:
        """Add the files for name resolution and the host's trusted CAs. Return the variables that point to the CAs."""
        trust = ssl.get_default_verify_paths()
        found = {"SSL_CERT_FILE": trust.cafile, "SSL_CERT_DIR": trust.capath}
        env = {name: os.path.realpath(path) for name, path in found.items() if path}
        self.add(*map(Path, (*_NETWORK, *env.values())))
        return env

    def must_hide(self, secrets: Iterable[Path], whom: str) -> None:
        real_mounts = {mount: mount.resolve() for mount in self.mounts}
        for secret in secrets:
            real_secret = secret.resolve()
            for mount, real_mount in real_mounts.items():
                if _within(real_secret, real_mount):
                    raise BulkheadError(
                        f"{whom} would see {mount}, and so {secret}, which it must not. Move that elsewhere, or name "
                        "narrower paths in agent.toml."
                    )

    def arguments(self, root: str = "") -> list[str]:
        mounts = [("--ro-bind", str(path), root + str(path)) for path in self.mounts]
        shadowed = [link for link in self.links if any(_within(link, mount) for mount in self.mounts)]
        links = [("--symlink", str(to), root + str(link)) for link, to in self.links.items() if link not in shadowed]
        # The folders that bubblewrap makes on its own are closed to the unprivileged user that root's calls run as.
        parents = sorted({parent for path in (*self.mounts, *self.links) for parent in path.parents[:-1]})
        folders = [("--dir", root + str(parent)) for parent in parents]
        return [word for words in (*folders, *mounts, *links) for word in words]


def check_sandbox_path(path: Path, private: Iterable[Path]) -> None:
    """Raise if one of `[sandbox] paths` would show the sandbox something private, or a way around the proxy."""
    if not path.exists():
        raise BulkheadError(f"agent.toml: sandbox.paths: {path} does not exist.")
    real = path.resolve()
    for other in (*map(Path, _NEVER), *(each.resolve() for each in private)):
        if real.is_relative_to(other) or other.is_relative_to(real) or real == Path("/tmp"):
            raise BulkheadError(f"agent.toml: sandbox.paths: the sandbox must not see {path}. Name a narrower path.")
    # A read-only mount does not stop a connection to a socket in it.
    if way_out := next((each for each in (real, *real.rglob("*")) if stat.S_ISSOCK(each.lstat().st_mode)), None):
        raise BulkheadError(f"agent.toml: sandbox.paths: the sandbox must not see the socket {way_out}.")


def programs(names: Iterable[str]) -> dict[str, Path]:
    """Return the real path of each of the programs that is on PATH."""
    return {name: Path(found).resolve() for name in names if (found := shutil.which(name))}


def python_env() -> dict[str, str]:
    """Return the PYTHONPATH that finds Bulkhead and its libraries, if they are outside Python's prefix."""
    outside = [path for path in (_package().parent, *_libraries()) if not path.is_relative_to(sys.prefix)]
    return {"PYTHONPATH": os.pathsep.join(map(str, dict.fromkeys(outside)))} if outside else {}


def _within(path: Path, folder: Path) -> bool:
    """Like `Path.is_relative_to`, which since Python 3.12 is slow enough to add a tenth of a second to each start."""
    return path.parts[: len(folder.parts)] == folder.parts


def _package() -> Path:
    return Path(bulkhead.__file__).parent


def _libraries() -> list[Path]:
    specs = map(importlib.util.find_spec, ("h2", "pydantic_ai", "sqlcipher3"))
    return [Path(spec.origin).parents[1] for spec in specs if spec and spec.origin]
