"""Runs commands as the manual prints them, so that a mistake in a page fails a stage."""

import re
import sys
from pathlib import Path

from lab import programs
from lab.deploy import image
from lab.deploy.pods import RUNTIME_CLASS, Pods


def block(page: str, heading: str, language: str = "sh") -> str:
    """Return the first block of code under a heading, with the lab's names in place of the examples."""
    text = (programs.REPOSITORY / "docs" / page).read_text()
    found = re.search(rf"(?ms)^#+ {re.escape(heading)}$.*?^```{language}\n(.*?)^```", text)
    assert found, f"{page} has no such block under {heading}"
    names = {"REGISTRY/bulkhead:VERSION": image.NAME, "kata": RUNTIME_CLASS, "./chart": f"{programs.REPOSITORY}/chart"}
    code = found[1]
    for example, own in names.items():
        code = code.replace(example, own)
    return code


def type_in(pods: Pods, script: str) -> str:
    """Run commands on the owner's machine, and return what they printed."""
    return pods.cluster.shell(f"""set -eo pipefail
        cd {pods.workplace}
        export PATH={Path(sys.executable).parent}:$PATH BULKHEAD_PASSPHRASE=made-up-passphrase
        {script}""")


def take_steps(pods: Pods, *headings: str) -> None:
    """Take some of the steps that docs/backup.md gives for an agent in a pod."""
    type_in(pods, "".join(block("backup.md", each) for each in ("An agent in a pod", *headings)))
