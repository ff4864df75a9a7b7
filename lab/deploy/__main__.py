"""The command behind scripts/lab-deploy."""

import argparse
import os
import signal
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack
from pathlib import Path

import httpx2

from lab import programs, shop
from lab.commands import LabError, say
from lab.deploy import backup, chart, cut_write, image, incident
from lab.deploy.pods import Pods
from lab.running import Lab, running

# Each stage installs an agent of its own, so any of them can run alone.
_STAGES = {
    "incident": incident.play,
    "cut-write": cut_write.play,
    "backup": backup.play_with_manifests,
    "helm": chart.play,
    "helm-backup": backup.play_with_helm,
}


def _stage(name: str) -> str:
    # Before Python 3.12, argparse's `choices` refuses an empty list.
    if name not in _STAGES:
        raise argparse.ArgumentTypeError(f"choose from {', '.join(_STAGES)}")
    return name


def _parser() -> argparse.ArgumentParser:
    about = "Build the image, and try an agent in pods in a new lab. It needs root."
    parser = argparse.ArgumentParser(prog="scripts/lab-deploy", description=about)
    parser.add_argument("stages", nargs="*", type=_stage, metavar="STAGE", help=f"{', '.join(_STAGES)} (all of them)")
    parser.add_argument("--cache", metavar="DIR", help="keep the image and its base here for the next run")
    parser.add_argument("--keep", action="store_true", help="leave the lab up until Ctrl-C, even after a failure")
    parser.add_argument("--api-port", type=int, default=16444, help="the API server's port on loopback (%(default)s)")
    return parser


def _play(lab: Lab, archive: Path, stages: list[str]) -> int:
    say("loading the image, and installing the shop")
    pods = Pods(lab)
    shop.release(lab.cluster)
    image.load(lab, archive)
    pods.prepare_cluster()
    for name in stages:
        say(f"stage {name}")
        began = time.monotonic()
        try:
            pods.clear()
            _STAGES[name](pods)
        except Exception as error:  # An answer of the wrong shape needs the pods' logs, and --keep, as much as any.
            what = str(error) if isinstance(error, LabError) else traceback.format_exc()
            say(f"{what}\n{pods.describe()}\nThe stage {name} failed.")
            return 1
        say(f"the stage {name} passed in {time.monotonic() - began:.0f} s")
    say("every check passed")
    return 0


def _run(options: argparse.Namespace, stack: ExitStack) -> int:
    if os.geteuid() != 0:
        raise LabError("The lab needs root, because it runs a kubelet and containerd. Run this command with sudo.")
    programs.install()
    cache = options.cache or stack.enter_context(tempfile.TemporaryDirectory(prefix="lab-image-"))
    # scripts/lab-deploy has moved to the repository, and a relative path is meant from where it was typed.
    folder = Path(os.environ.get("OLDPWD", ""), cache).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    archive = image.build(folder)
    lab = stack.enter_context(running(f"deploy-{options.api_port}", options.api_port, 8700, bare=True))
    status = _play(lab, archive, options.stages or list(_STAGES))
    if options.keep:
        say(f"the lab stays up until Ctrl-C. To use it: export KUBECONFIG={lab.folder.kubeconfig}")
        lab.wait()
    return status


def main() -> int:
    options = _parser().parse_args()
    os.umask(0o022)  # The pods are not root, and must be able to read what the lab writes.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        with ExitStack() as stack:
            return _run(options, stack)
    except (LabError, OSError, httpx2.HTTPError) as error:
        say(str(error))
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
