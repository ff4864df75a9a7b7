"""llama.cpp's and Ollama's real servers on loopback, with the small model that `.ci/run` fetches."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.rig.network import answers, free_port
from tests.rig.programs import need, small_model, until

TEMPLATE = Path(__file__).with_name("strict_template.jinja")
OLLAMA_TEMPLATE = """{{ if .Tools }}<|im_start|>system
Tools: {{ .Tools }}<|im_end|>
{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ range .ToolCalls }}<tool_call>{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}</tool_call>{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""


@contextmanager
def _serving(command, ready_url, folder, env):
    def ready():
        assert process.poll() is None, (folder / "server.log").read_text()
        return answers(ready_url)

    # In a PID namespace, so that the processes which it starts end with it.
    contained = [need("bwrap"), "--die-with-parent", "--unshare-pid", "--dev-bind", "/", "/", "--proc", "/proc"]
    with (
        (folder / "server.log").open("w") as log,
        subprocess.Popen([*contained, *map(str, command)], cwd=folder, env=env, stdout=log, stderr=log) as process,
    ):
        try:
            until(ready, 120)
            yield
        finally:
            process.kill()


@contextmanager
def llama(folder, *more):
    """Yields its address. It has one thread, since threads that wait for each other crawl on a busy machine."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    options = f"--port {port} --offline --no-webui --threads 1 --parallel 1 --ctx-size 8192 --temp 0 --no-warmup"
    command = [need("llama-server"), "--model", small_model(), "--jinja", "--chat-template-file", TEMPLATE]
    with _serving([*command, *options.split(), *more], f"{url}/health", folder, {"HOME": str(folder)}):
        yield url


@contextmanager
def ollama(folder):
    """Yields its address. Its model is called `small`, and has the window that Ollama gives by default."""
    host = f"127.0.0.1:{free_port()}"
    env = {"HOME": str(folder), "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
    parameters = "".join(f"PARAMETER {each}\n" for each in ("num_thread 1", "num_predict 8", "temperature 0", "stop ."))
    (folder / "Modelfile").write_text(f'FROM {small_model()}\nTEMPLATE """{OLLAMA_TEMPLATE}"""\n{parameters}')
    with _serving([program := Path(need("ollama")).resolve(), "serve"], f"http://{host}/api/version", folder, env):
        subprocess.run([program, "create", "small"], cwd=folder, env=env, check=True, capture_output=True)
        yield f"http://{host}"
