"""Sets up the sandbox compartment from `[sandbox]`: where a call's root comes from, and whether it is in a micro VM."""

import os
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

import bulkhead
from bulkhead.cell.messages.sandbox_settings import Machine, Settings
from bulkhead.cell.sandbox import layout
from bulkhead.cell.supervisor import image_manifest, visible_files
from bulkhead.common.errors import BulkheadError
from bulkhead.common.limits import MIB
from bulkhead.common.sandbox_paths import SETUP_DIR
from bulkhead.config.agent import Sandbox

_USUAL_PROGRAMS = ("curl", "git", "jq", "rg")
_QEMU = "qemu-system-x86_64"
# What QEMU takes beside the VM's own memory and its cache of translated code.
_QEMU_MIB = 256
_ENV = {
    "HOME": "/tmp",
    "LANG": "C.UTF-8",
    "TERM": "dumb",
    "USER": "agent",
    # The list of fonts is slow to make, and /tmp lasts only one call.
    "MPLBACKEND": "agg",
    "MPLCONFIGDIR": "/scratch/.cache/matplotlib",
    # A thread for each core of a big host would pass the limit on processes.
    "OMP_NUM_THREADS": "4",
    "OPENBLAS_NUM_THREADS": "4",
}


@dataclass(frozen=True)
class Backend:
    # Bubblewrap's arguments for the sandbox compartment.
    arguments: list[str]
    guest: Settings
    # The programs that the compartment starts.
    programs: list[Path]
    # What its cgroup allows.
    memory_bytes: int
    machine: Machine | None = None
    warnings: list[str] = field(default_factory=list)


def prepare(settings: Sandbox, bwrap: str, needed: set[str], hidden: set[Path], private: list[Path]) -> Backend:
    """`needed` are the connectors' programs. No mount may show what is `hidden`, or overlap what is `private`."""
    if settings.backend == "microvm":
        return _micro_vm(settings, needed)
    seen = visible_files.VisibleFiles(system=not settings.image)
    for path in settings.paths:
        visible_files.check_sandbox_path(path, private)
        seen.add(path)
    seen.must_hide(hidden, "The sandbox")
    arguments = ["--dir", layout.SCRATCH_ROOT]
    arguments += (word for path in layout.MOUNT_POINTS for word in ("--dir", layout.CALL_ROOT + path))
    extra_bins = [str(path / "bin") for path in settings.paths if (path / "bin").is_dir()]
    # A program that the owner supplies comes before one on the host's PATH, which may be a version manager's stub.
    needed = {name for name in needed if not any(Path(folder, name).exists() for folder in extra_bins)}
    if settings.image:
        arguments += _image_root(settings.image, seen, hidden)
        env, warnings = _image_env(extra_bins), _missing_programs(settings.image, needed)
    else:
        found = visible_files.programs(sorted({*needed, *_USUAL_PROGRAMS}))
        arguments += _host_root(seen, found)
        env = _env([layout.PROGRAMS_DIR, str(Path(sys.executable).parent), *extra_bins], visible_files.python_env())
        warnings = [f"`{name}` is not on PATH, so calls cannot run it." for name in needed - set(found)]
    arguments += seen.arguments(layout.CALL_ROOT)
    if os.getuid() == 0:  # The guest uses these to become an ordinary user, first thing.
        arguments += ("--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID", "--cap-add", "CAP_SYS_ADMIN")
    under_tmp = [str(path) for path in seen.mounts if path.is_relative_to("/tmp")]
    guest = _guest(settings, bwrap, env, under_tmp)
    return Backend(arguments, guest, [Path(bwrap)], settings.memory_mib * MIB, warnings=warnings)


def _host_root(seen: visible_files.VisibleFiles, programs: dict[str, Path]) -> list[str]:
    root, arguments = layout.CALL_ROOT, []
    for directory in ("/etc/ssl/certs", SETUP_DIR, layout.PROGRAMS_DIR):
        arguments += ["--dir", root + directory]
    for program, path in programs.items():
        # A program from outside comes alone, without the folder around it.
        how = "--symlink" if seen.shows(path) else "--ro-bind"
        arguments += (how, str(path), f"{root}{layout.PROGRAMS_DIR}/{program}")
    for link, target in layout.ETC_LINKS.items():
        if not seen.shows(Path(link)):
            arguments += ("--symlink", target, root + link)
    return arguments


def _image_root(image: Path, extra: visible_files.VisibleFiles, hidden: set[Path]) -> list[str]:
    image_manifest.read(image)
    if not all((image / image_manifest.ROOT / tree).is_dir() for tree in image_manifest.TREES):
        raise BulkheadError(f"{image} has no {image_manifest.ROOT} folder, which the namespace backend needs.")
    links = {path.name: path.readlink() for path in (image / image_manifest.ROOT).iterdir() if path.is_symlink()}
    for path in extra.mounts:
        if path.parts[1] in (*image_manifest.TREES, *links):
            raise BulkheadError(
                f"agent.toml: sandbox.paths: /{path.parts[1]} is the image's, so {path} cannot be shown."
            )
    own = visible_files.VisibleFiles(system=False)
    own.add(image / image_manifest.ROOT)
    own.must_hide(hidden, "The sandbox")
    root, arguments = layout.CALL_ROOT, []
    for tree in image_manifest.TREES:
        arguments += ["--ro-bind", str(image / image_manifest.ROOT / tree), f"{root}/{tree}"]
    for name, target in links.items():
        arguments += ("--symlink", str(target), f"{root}/{name}")
    code = root + layout.CODE_DIR
    return [*arguments, "--dir", code, "--ro-bind", str(Path(bulkhead.__file__).parent), f"{code}/bulkhead"]


def _micro_vm(settings: Sandbox, needed: set[str]) -> Backend:
    from bulkhead.cell.sandbox import microvm  # Most agents have no micro VM, and are spared its imports.

    assert settings.image
    if (architecture := os.uname().machine) != "x86_64":
        raise BulkheadError(f'The micro VM is for x86_64, and this is {architecture}. Use backend = "namespaces".')
    if not (qemu := shutil.which(_QEMU)):
        raise BulkheadError(f"The micro VM needs {_QEMU}: sudo apt-get install --no-install-recommends qemu-system-x86")
    arguments = ["--dir", layout.IMAGE_DIR]
    for name in image_manifest.FILES:
        arguments += ("--ro-bind", str(settings.image / name), f"{layout.IMAGE_DIR}/{name}")
    if settings.accel == "kvm":
        arguments += ("--dev-bind-try", str(microvm.KVM), str(microvm.KVM))
    if os.getuid() == 0:  # For becoming an ordinary user before QEMU starts.
        arguments += ("--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID")
    return Backend(
        arguments,
        _guest(settings, "/usr/bin/bwrap", _image_env([]), []),
        [Path(qemu).absolute()],
        (settings.memory_mib + _QEMU_MIB + microvm.TCG_CACHE_MIB) * MIB,
        Machine(str(Path(qemu).absolute()), settings.accel, settings.cpus, settings.memory_mib, *image_manifest.FILES),
        _missing_programs(settings.image, needed),
    )


def _missing_programs(image: Path, needed: set[str]) -> list[str]:
    made = image_manifest.read(image)
    missing = needed - {*made.programs, *made.debian, *(["az"] if made.az else []), *(["aws"] if made.aws else [])}
    return [f"The image has no `{name}`. Put it on PATH, and build the image again." for name in missing]


def _image_env(extra_bins: list[str]) -> dict[str, str]:
    return _env([f"{image_manifest.PYTHON}/bin", *extra_bins], {"PYTHONPATH": layout.CODE_DIR})


def _env(bins: list[str], python: dict[str, str]) -> dict[str, str]:
    """Return a call's environment. The proxy's set-up files come first in it, because they replace the installers."""
    path = [f"{SETUP_DIR}/bin", *bins, "/usr/local/bin:/usr/bin:/bin"]
    return _ENV | {"PATH": ":".join(path), "PYTHONPATH": ":".join([f"{SETUP_DIR}/python", *python.values()])}


def _guest(settings: Sandbox, bwrap: str, env: dict[str, str], under_tmp: list[str]) -> Settings:
    idle = settings.memory_mib * MIB // 2
    return Settings(bwrap, env, under_tmp, settings.scratch_bytes, idle, settings.processes)
