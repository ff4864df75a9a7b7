"""All that a cell starts from: what each compartment sees and is told. Making a plan finds the owner's mistakes."""

import os
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path

from bulkhead.config.agent import Agent
from bulkhead.config.connectors import KubernetesConnector
from bulkhead.config.load import file_in, load
from bulkhead.connectors import KINDS
from bulkhead.sandbox import layout
from bulkhead.supervisor import keys, machine, skills, view
from bulkhead.supervisor.home import Home
from bulkhead.supervisor.sources import Sources
from bulkhead.wire import sockets
from bulkhead.wire.frames import SETUP_DIR, SKILLS_DIR
from bulkhead.wire.words import MIB, Json

COMPARTMENTS = ("runtime", "gateway", "proxy", "identity", "sandbox")
_WITH_STATE = ("runtime", "proxy", "identity")
_WITH_NETWORK = ("proxy", "identity")
_USUAL_PROGRAMS = ("curl", "git", "jq", "rg")
# systemd leaves these user IDs unassigned. `nobody` would not do: other services run as that.
_SPARE_UIDS = range(60706, 61184)


@dataclass(frozen=True)
class Confinement:
    """Bubblewrap's arguments for one compartment, and the settings that are piped to it."""

    arguments: list[str]
    settings: Json = field(repr=False)


class Plan:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.written = file_in(home.directory).stat().st_mtime_ns
        self.config: Agent = load(home.directory)
        self.sources = Sources(self.config, home.directory)
        self.bwrap = machine.bubblewrap()
        self.keys = keys.unlock(home, self.config.key)
        self._hidden = {file_in(home.directory), home.state, keys.default_directory(), *self.sources.files}
        self._hidden |= {self.keys.file} if self.keys.file else set()
        self.skills = skills.load(home.directory, self.config, self._hidden)
        self._needed = {name for each in self.config.connectors.values() for name in KINDS[each.kind].programs}
        self._call_root = self._plan_call_root()
        for name in _WITH_STATE:
            (home.state / name).mkdir(0o700, exist_ok=True)
        for name in COMPARTMENTS:
            self._view(name)

    @property
    def warnings(self) -> list[str]:
        missing = self._needed - set(view.programs(self._needed))
        found = [f"`{name}` is not on PATH, so calls cannot run it." for name in missing]
        if self.config.telemetry.otlp_endpoint:
            found.append("[telemetry] has no effect: this release exports none.")
        if self.keys.file and self.keys.file.is_relative_to(self.home.directory):
            found.append("The master key is inside the agent's directory, so a copy of the directory can be read.")
        return found

    def confinement(self, name: str) -> Confinement:
        seen, env, extra = self._view(name)
        env |= {"PATH": "/usr/bin:/bin", "HOME": "/tmp", "LANG": "C.UTF-8", **view.python_env()}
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
                arguments += (how, str(self.home.run / arrow), f"{sockets.ROOT}/{arrow}")
        settings = self._settings(name)
        if name in _WITH_STATE:
            arguments += ("--bind", str(self.home.state / name), sockets.STATE)
            settings["key"] = self.keys.derive(f"store {name}")
        return Confinement([*arguments, "--remount-ro", "/"], settings)

    def _settings(self, name: str) -> Json:
        if name == "sandbox":
            host_uid = _SPARE_UIDS[int(self.keys.agent, 16) % len(_SPARE_UIDS)]
            return {"host_uid": host_uid, "guest": asdict(self._call_root[1])}
        own: dict[str, Json] = {
            "identity": {"endpoints": self.sources.endpoints, "secrets": self.sources.secrets},
            "proxy": {"skill_files": self.skills.files},
            "gateway": {"tls": self.sources.tls},
            "runtime": {"skills": self.skills.index},
        }
        return {"config": self.config.model_dump(mode="json"), **own.get(name, {})}

    def _view(self, name: str) -> tuple[view.View, dict[str, str], list[str]]:
        seen, extra = view.View(), []
        env = seen.add_network() if name in _WITH_NETWORK else {}
        seen.must_hide(self._hidden, f"The {name}")
        if name == "sandbox":
            seen.add_program(Path(self.bwrap))
            extra = self._call_root[0]
            if os.getuid() == 0:  # The guest uses these to become an ordinary user, first thing.
                extra = [*extra, "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID", "--cap-add", "CAP_SYS_ADMIN"]
        if name == "identity":
            for cluster in self._clusters:
                seen.add(*cluster.exec_paths)
                extra += (word for path in cluster.exec_cache_paths for word in ("--bind-try", str(path), str(path)))
            for secret in self.sources.secrets.values():
                if "plugin" in secret:
                    seen.add_program(Path(secret["plugin"]["argv"][0]))
                    seen.add(Path("/etc/passwd"))
            caches = view.View()
            caches.add(*(path for cluster in self._clusters for path in cluster.exec_cache_paths))
            for each in (seen, caches):
                each.must_hide([self.home.state, *filter(None, [self.keys.file])], "A credential plugin")
        return seen, env, extra

    @property
    def _clusters(self) -> list[KubernetesConnector]:
        return [each for each in self.config.connectors.values() if isinstance(each, KubernetesConnector)]

    def _plan_call_root(self) -> tuple[list[str], layout.Settings]:
        root, limits, seen = layout.CALL_ROOT, self.config.sandbox, view.View()
        plugins_own = [path for cluster in self._clusters for path in (*cluster.exec_paths, *cluster.exec_cache_paths)]
        for path in limits.paths:
            view.check_extra(path, [self.home.state, *plugins_own])
            seen.add(path)
        arguments = ["--dir", layout.SCRATCH_ROOT]
        for directory in (
            "/proc",
            "/dev",
            "/tmp",
            "/scratch",
            "/etc/ssl/certs",
            SKILLS_DIR,
            SETUP_DIR,
            layout.PROGRAMS_DIR,
        ):
            arguments += ("--dir", root + directory)
        for program, path in view.programs(sorted({*self._needed, *_USUAL_PROGRAMS})).items():
            # A program from outside comes alone, without the folder around it.
            how = "--symlink" if seen.shows(path) else "--ro-bind"
            arguments += (how, str(path), f"{root}{layout.PROGRAMS_DIR}/{program}")
        seen.must_hide(self._hidden, "The sandbox")
        links = {f"/etc/{file}": file for file in layout.ETC} | {"/etc/ssl/certs/ca-certificates.crt": "ca.pem"}
        for link, file in links.items():
            if not seen.shows(Path(link)):
                arguments += ("--symlink", f"{SETUP_DIR}/{file}", root + link)
        extra_bins = [str(path / "bin") for path in limits.paths if (path / "bin").is_dir()]
        path_variable = [
            layout.PROGRAMS_DIR,
            str(Path(sys.executable).parent),
            *extra_bins,
            "/usr/local/bin:/usr/bin:/bin",
        ]
        env = {"PATH": ":".join(path_variable), "HOME": "/tmp", "LANG": "C.UTF-8", "TERM": "dumb", "USER": "agent"}
        under_tmp = [str(path) for path in seen.mounts if path.is_relative_to("/tmp")]
        settings = layout.Settings(
            self.bwrap,
            env | view.python_env(),
            under_tmp,
            limits.scratch_mib * MIB,
            limits.memory_mib * MIB // 2,
            limits.processes,
        )
        return [*arguments, *seen.arguments(root)], settings
