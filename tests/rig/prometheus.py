"""A real Prometheus, which can be given a past."""

import subprocess
from contextlib import contextmanager

from tests.rig.network import answers
from tests.rig.programs import need, until


@contextmanager
def running(directory, port, *options):
    (directory / "prometheus.yml").touch()
    command = [
        need("prometheus"),
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address=:{port}",
        *options,
    ]
    with subprocess.Popen(command, cwd=directory, env={}, stderr=subprocess.DEVNULL) as process:
        try:
            until(lambda: answers(f"http://127.0.0.1:{port}/-/ready"))
            yield
        finally:
            process.kill()


def backfill(directory, series):
    """Each series, written as in PromQL, has pairs of a time and a value."""
    lines = [f"{name} {value} {when}\n" for name, points in sorted(series.items()) for when, value in points]
    (directory / "past.txt").write_text("".join(lines) + "# EOF\n")
    command = [need("promtool"), "tsdb", "create-blocks-from", "openmetrics", "past.txt", "data"]
    subprocess.run(command, cwd=directory, env={}, check=True, capture_output=True)
