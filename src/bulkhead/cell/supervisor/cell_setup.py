"""Works out what each compartment sees and is told. This finds the owner's mistakes before anything starts."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

from bulkhead.cell.messages import sockets
from bulkhead.cell.messages.supervisor_identity import AwsSecret, PluginSecret
from bulkhead.cell.supervisor import backend, keys, machine, network, plugins, skills, visible_files
from bulkhead.cell.supervisor.home import Home
from bulkhead.cell.supervisor.identity_settings import compile_for_identity
from bulkhead.cell.supervisor.proxy_settings import compile_for_proxy
from bulkhead.cell.supervisor.sources import Sources
from bulkhead.common.limits import MIB
from bulkhead.common.types import Json
from bulkhead.common.upstreams import NETWORK
from bulkhead.config.agent import Agent
from bulkhead.config.hooks import matcher_warnings
from bulkhead.config.load import file_in, load
from bulkhead.connectors import kind_class

COMPARTMENTS = ("runtime", "gateway", "proxy", "identity", "sandbox")
_WITH_STATE = ("runtime", "proxy", "identity")
_WITH_NETWORK = ("proxy", "identity")
# systemd leaves these user IDs unassigned. `nobody` would not do: other services run as that.
_SPARE_UIDS = range(60706, 61184)

# Each saves a compartment a MiB or more: no search for plugins, no columns in tracebacks, and one heap for all threads.
LEAN = {"PYDANTIC_DISABLE_PLUGINS": "__all__", "PYTHONNODEBUGRANGES": "1", "MALLOC_ARENA_MAX": "1"}


@dataclass(frozen=True)
class Confinement:
    """Bubblewrap's arguments for one compartment, and the settings that are piped to it."""

    arguments: list[str]
    settings: Json = field(repr=False)
    # Whether it gets the seccomp filter. A guest on the host must make namespaces, so it filters each call instead.
    filtered: bool
    namespace: network.Namespace | None


def bubblewrap_arguments(
    name: str, seen: visible_files.VisibleFiles, env: dict[str, str], extra: list[str], run: Path
) -> list[str]:
    """Return bubblewrap's arguments for a compartment, except its state. `run` holds the sockets' folders."""
    env = env | {"PATH": "/usr/bin:/bin", "HOME": "/tmp", "LANG": "C.UTF-8", **visible_files.python_env()}
    env |= LEAN
    arguments = [
        *("--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try", "--cap-drop", "ALL"),
        *("--die-with-parent", "--new-session", "--hostname", name, "--chdir", "/"),
        *(() if name in _WITH_NETWORK else ("--unshare-net",)),
        *(("--unshare-user",) if os.getuid() else ()),
        *("--proc", "/proc", "--dev", "/dev", "--size", str(64 * MIB), "--tmpfs", "/tmp"),
        *seen.arguments(),
        *extra,
        *(word for variable, value in env.items() for word in ("--setenv", variable, value)),
    ]
    for caller, listener in sockets.ARROWS:
        if name in (caller, listener):
            arrow = f"{caller}-{listener}"
            how = "--bind" if name == listener else "--ro-bind"
            arguments += (how, str(run / arrow), f"{sockets.ROOT}/{arrow}")
    return arguments


def guest_settings(sandbox: backend.Backend, number: int) -> Json:
    """Return the fields of StartSandbox. `number` chooses the user that calls run as if Bulkhead runs as root."""
    host_uid, vm = _SPARE_UIDS[number % len(_SPARE_UIDS)], sandbox.machine
    return {"host_uid": host_uid, "guest": asdict(sandbox.guest), "machine": vm and asdict(vm)}


class CellSetup:
    def __init__(self, home: Home, *, expect_question: bool = False) -> None:
        self.home, self.expect_question = home, expect_question
        self.config_mtime = file_in(home.directory).stat().st_mtime_ns
        self.config: Agent = load(home.directory)
        self.sources = Sources(self.config, home.directory)
        namespace = self.config.network.namespace
        self._namespace = network.Namespace(namespace) if namespace else None
        self.bwrap = machine.bubblewrap()
        self.keys = keys.unlock(home, self.config.key)
        self._hidden = {file_in(home.directory), home.state, keys.default_directory(), *self.sources.files}
        if self.keys.file:
            self._hidden.add(self.keys.file)
        self.skills = skills.load(home.directory, self.config, self._hidden)
        self._hooks = skills.hook_scripts(self.config, self._hidden)
        needed = {name for each in self.config.connectors.values() for name in kind_class(each.kind).programs}
        clusters = self.config.clusters.values()
        plugin_paths = [path for cluster in clusters for path in (*cluster.exec_paths, *cluster.exec_cache_paths)]
        az = plugins.az_home()  # It is only a program, and both kubelogin and calls may need it.
        plugin_paths = [path for path in plugin_paths if path != az]
        self.backend = backend.prepare(
            self.config.sandbox, self.bwrap, needed, self._hidden, [home.state, *plugin_paths]
        )
        for name in _WITH_STATE:
            self._state_folders(name)
        for name in COMPARTMENTS:
            self._files_for(name)  # This raises if the compartment would see a secret.

    @property
    def warnings(self) -> list[str]:
        found = [*self.backend.warnings, *self.skills.warnings, *matcher_warnings(self.config.hooks)]
        if self.keys.file and self.keys.file.is_relative_to(self.home.directory):
            found.append("The master key is inside the agent's directory, so a copy of the directory can be read.")
        return found

    def deleted_stores(self) -> str | None:
        """For a cell that is running, say which of its databases are no longer on the disk."""
        files = ["proxy/ledger.db", "identity/people.db"]
        if not self.config.store.database.remote:
            files.append("runtime/threads.db")
        gone = " and ".join(f"state/{file}" for file in files if not (self.home.state / file).exists())
        if not gone:
            return None
        return f"Something has deleted {gone}. What is written there now will be lost, and the next start will fail."

    def confinement(self, name: str) -> Confinement:
        seen, env, extra = self._files_for(name)
        if name in _WITH_NETWORK:
            ca, folder = self.sources.endpoints[NETWORK].ca, self.home.run / f"{name}.network"
            files, env = network.write_files(self.config.network, ca, env, folder)
            extra += files
        arguments = bubblewrap_arguments(name, seen, env, extra, self.home.run)
        settings = self._settings(name) | {"telemetry": self.config.telemetry.told(name)}
        if name in _WITH_STATE:
            state, marks = self._state_folders(name)
            arguments += ("--bind", str(state), sockets.STATE, "--bind", str(marks), sockets.MARKS)
            settings |= self.keys.of(name) | {"marks": sockets.MARKS, "had_store": keys.has_started(self.home)}
        filtered = name != "sandbox" or bool(self.backend.machine)
        namespace = self._namespace if name in _WITH_NETWORK else None
        return Confinement([*arguments, "--remount-ro", "/"], settings, filtered, namespace)

    def _state_folders(self, name: str) -> tuple[Path, Path]:
        """Return a compartment's folder and that of its mark, which lies apart so that one loss does not take both."""
        folders = self.home.state / name, self.home.state / "marks" / name
        for folder in folders:
            folder.mkdir(0o700, parents=True, exist_ok=True)
        return folders

    def _settings(self, name: str) -> Json:
        if name == "sandbox":
            return guest_settings(self.backend, int(self.keys.agent, 16))
        if name == "proxy":
            return {"settings": compile_for_proxy(self.config), "skill_files": self.skills.files}
        if name == "identity":
            settings = compile_for_identity(self.config, self.sources.endpoints)
            return {"settings": settings, "secrets": self.sources.secrets}
        config = self.config.model_dump(mode="json")
        if name == "gateway":
            return {"config": config, "tls": self.sources.tls, "url": self.config.url}
        return {"config": config, "skills": self.skills.index, "hooks": self._hooks}

    def _files_for(self, name: str) -> tuple[visible_files.VisibleFiles, dict[str, str], list[str]]:
        """Return the files that a compartment sees, its variables, and any further arguments for bubblewrap."""
        seen, extra = visible_files.VisibleFiles(), []
        env = seen.add_network() if name in _WITH_NETWORK else {}
        seen.must_hide(self._hidden, f"The {name}")
        if name == "runtime" and self.expect_question:
            env["BULKHEAD_EXPECT_QUESTION"] = "1"
        if name == "sandbox":
            for program in self.backend.programs:
                seen.add_program(program)
            extra = self.backend.arguments
        if name == "identity":
            clusters = self.config.clusters.values()
            for cluster in clusters:
                seen.add(*cluster.exec_paths)
                extra += (word for path in cluster.exec_cache_paths for word in ("--bind-try", str(path), str(path)))
            for server in self.sources.secrets.servers.values():
                if isinstance(server.secret, PluginSecret):
                    seen.add_program(Path(server.secret.argv[0]))
                    seen.add(Path("/etc/passwd"))
                secret = server.secret
                while isinstance(secret, AwsSecret) and secret.source:
                    secret = secret.source
                if isinstance(secret, AwsSecret) and secret.process:
                    seen.add_program(Path(secret.process[0]))
                    seen.add(Path("/etc/passwd"), *map(Path, secret.process_paths))
            caches = visible_files.VisibleFiles()
            caches.add(*(path for cluster in clusters for path in cluster.exec_cache_paths))
            for each in (seen, caches):
                each.must_hide([self.home.state, *filter(None, [self.keys.file])], "A credential plugin")
        return seen, env, extra
