"""A real Alertmanager on loopback."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.rig.network import free_port
from tests.rig.programs import need


@contextmanager
def alertmanager(folder, config):
    """Yields its port."""
    (folder / "alertmanager.yml").write_text(json.dumps(config))
    program, port = Path(need("prometheus-alertmanager")).resolve(), free_port()
    # Debian's build looks for its templates in /usr/share, also when its package is only unpacked.
    templates = ["--ro-bind-try", program.parents[1] / "share", "/usr/share"]
    options = ["--config.file=alertmanager.yml", "--storage.path=alerts", "--cluster.listen-address="]
    command = [need("bwrap"), "--die-with-parent", "--dev-bind", "/", "/", *templates, program, *options]
    with subprocess.Popen([*command, f"--web.listen-address=127.0.0.1:{port}"], cwd=folder, env={}) as process:
        try:
            yield port
        finally:
            process.kill()
