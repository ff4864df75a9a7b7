"""An agent's directory, driven as a user would: by the installed command and the HTTP API, in a clean environment."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import httpx2

import bulkhead
from bulkhead.cli.shared.session import Session
from bulkhead.common.errors import BulkheadError
from tests.rig.model import KEY
from tests.rig.network import PLAIN, answers, free_port
from tests.rig.programs import EMULATOR, IMAGE, descendants, need, processes, until

COMMAND = str(Path(sys.executable).with_name("bulkhead"))
ORDINARY_UID = 54321


def _as_ordinary_user():
    """A prefix for a command. Python may be installed where only root can go, so those folders are mounted anew."""
    programs = [Path(found).resolve().parent for found in [shutil.which("kubectl")] if found]
    programs += [IMAGE] if IMAGE.exists() else []
    needed = sorted({Path(sys.prefix), Path(sys.base_prefix), Path(bulkhead.__file__).parents[1], EMULATOR, *programs})
    closed = {path: [each for each in path.parents if not each.stat().st_mode & 0o001] for path in needed}
    covers = [word for top in {found[-1] for found in closed.values() if found} for word in ("--tmpfs", str(top))]
    mounts = [word for path, found in closed.items() if found for word in ("--ro-bind", str(path), str(path))]
    folders = [
        word for path, found in closed.items() if found for up in path.parents[::-1] for word in ("--dir", str(up))
    ]
    ids = (f"--reuid={ORDINARY_UID}", f"--regid={ORDINARY_UID}", "--clear-groups")
    return [need("bwrap"), "--dev-bind", "/", "/", *covers, *folders, *mounts, need("setpriv"), *ids]


class Agent:
    # The tests set this, to start `run` and `up` quickly. The benchmarks do not, since they measure the real start.
    launcher = None
    # Many files of tests set this too, to start the compartments quickly.
    warm_starts = None

    def __init__(self, config=None, files=(), *, ordinary=False, cold=False, env=()):
        """With `cold`, or as an ordinary user, each compartment is a new Python, as in production."""
        need("bwrap")
        self.root = Path(tempfile.mkdtemp(prefix="bulkhead-test-"))
        self.directory = self.root / "agent"
        self.port = free_port()
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.root),
            "LANG": "C.UTF-8",
            "MODEL_KEY": KEY,
            **dict(env),
        }
        if self.warm_starts and not (cold or ordinary):
            self.env["PATH"] = self.warm_starts.path(self.env["PATH"])
        self._prefix = _as_ordinary_user() if ordinary and os.getuid() == 0 else []
        self._started = []
        self._pool = ThreadPoolExecutor(32)
        self.supervisor = None
        if self._prefix:
            os.chown(self.root, ORDINARY_UID, ORDINARY_UID)
        if config is not None:
            self.configure(config)
        for name, content in dict(files).items():
            self.write(name, content)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.down()
        for process in self._started:
            process.kill()
            process.wait()
        self._pool.shutdown()
        print(self.logs)
        shutil.rmtree(self.root, ignore_errors=True)

    def configure(self, config):
        self.write("agent.toml", f'name = "test"\nlisten = "127.0.0.1:{self.port}"\n{config}')

    def write(self, name, content):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        for each in (path, *path.parents) if self._prefix else ():
            if each.is_relative_to(self.root):
                os.chown(each, ORDINARY_UID, ORDINARY_UID)
        return path

    @property
    def logs(self):
        paths = (self.root / "up.log", self.directory / "state" / "cell.log")
        return "".join(path.read_text() for path in paths if path.exists())

    def argv(self, *words):
        return [*self._prefix, COMMAND, "-C", str(self.directory), *map(str, words)]

    def _can_fork(self):
        """A command that runs as another user, or in other namespaces, needs a new Python."""
        return self.launcher and self.argv()[0] == COMMAND and self.launcher.shares_namespaces()

    def start(self, *words, **options):
        """Starts the installed command."""
        options = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
            "env": self.env,
        } | options
        self._started.append(subprocess.Popen(self.argv(*words), cwd=self.root, **options))
        return self._started[-1]

    def run(self, *words, input="", check=True):
        """Runs a command to its end. Where the process itself is the point, use `start`."""
        argv = self.argv(*words)
        if self._can_fork():
            done = self.run_code("import bulkhead.__main__", *argv[1:], input=input)
        else:
            text = isinstance(input, str)
            done = subprocess.run(argv, env=self.env, cwd=self.root, input=input, text=text, capture_output=True)
        assert "Traceback" not in str(done.stderr), done.stderr
        assert not check or done.returncode == 0, f"{done.stdout}\n{done.stderr}\n{self.logs}"
        return done

    def run_code(self, code, *arguments, input=""):
        """Like `python -c` on the host, in the agent's environment. Only the tests can use it."""
        return self.launcher.run(code, arguments, env=self.env, cwd=self.root, input=input)

    def fails(self, *words, input=""):
        """What the command says when it refuses."""
        done = self.run(*words, input=input, check=False)
        assert done.returncode != 0, done.stdout
        return done.stderr

    def json(self, *words):
        return json.loads(self.run(*words, "--json").stdout)

    def up(self):
        with (self.root / "up.log").open("a") as log, Path(os.devnull).open() as nothing:
            streams = {"stdin": nothing, "stdout": log, "stderr": log}
            if self._can_fork():  # `bulkhead up` does nothing but become the supervisor.
                self.supervisor = self.launcher.start(
                    "import bulkhead.cell.supervisor.__main__", [self.directory], env=self.env, cwd=self.root, **streams
                )
                self._started.append(self.supervisor)
            else:
                self.supervisor = self.start("up", **streams)
        self.url = f"http://127.0.0.1:{self.port}"
        until(self.healthy, 100)
        self.token = self._owner_token()
        self.api = self.client(self.token)
        return self

    def _owner_token(self):
        """A session in this process saves starting the command, but only the state's owner may open one."""
        if self._prefix:
            return self.run("token").stdout.strip()
        with Session(self.directory, start=False) as session:
            return session.post("/users/owner/tokens")["token"]

    def client(self, token):
        headers = {"Authorization": f"Bearer {token}"}
        return httpx2.Client(base_url=f"{self.url}/api/v1", headers=headers, timeout=120, **PLAIN)

    def healthy(self):
        assert self.supervisor.poll() is None, self.logs
        return answers(f"{self.url}/healthz")

    def down(self):
        if self.supervisor and self.supervisor.poll() is None:
            pid = descendants(self.supervisor.pid)[1 if self._prefix else 0]
            os.kill(pid, signal.SIGTERM)
            self.supervisor.wait(30)

    def pids(self):
        """Each compartment's Python process, which is below two of bubblewrap's."""
        outermost, table = self._outermost_pids(), processes()
        return {name: descendants(pid, table)[0 if name == "supervisor" else 2] for name, pid in outermost.items()}

    def _outermost_pids(self):
        if self._prefix:
            return self.json("status")["pids"]
        with Session(self.directory, start=False) as session:
            return session.hello["pids"]

    def kill(self, compartment):
        os.kill(pid := self.pids()[compartment], signal.SIGKILL)
        until(lambda: self._replaced(compartment, pid))

    def _replaced(self, compartment, pid):
        with suppress(BulkheadError, httpx2.TransportError):
            if descendants(self._outermost_pids()[compartment])[2:3] not in ([], [pid]):
                with Session(self.directory, start=False) as session:
                    return all(session.get("/status")["compartments"].values())
        return False

    def get(self, path, **params):
        return self._checked(self.api.get(path, params=params))

    def post(self, path, **body):
        return self._checked(self.api.post(path, json=body))

    @staticmethod
    def _checked(response):
        assert response.is_success, response.text
        return response.json()

    def call(self, command, **options):
        result = SimpleNamespace(**self.post("/calls", command=command, **options))
        result.output = result.stdout + result.stderr
        return result

    def python(self, code, **options):
        return self.call(["python3", "-c", code], **options)

    def later(self, command, **options):
        return self._pool.submit(self.call, command, **options)

    def pending(self):
        """The one pending approval, once there is one."""
        (approval,) = until(lambda: self.get("/approvals"))
        return approval

    def approve(self, approval=None, **more):
        approval = approval or self.pending()
        return self.post(f"/approvals/{approval['id']}/approve", digest=approval["digest"], **more)

    def deny(self, approval=None, reason=None):
        return self.post(f"/approvals/{(approval or self.pending())['id']}/deny", reason=reason)

    def approval(self, approval):
        return self.get(f"/approvals/{approval['id']}")

    def forget_everything(self):
        for entry in self.get("/memory"):
            self.api.delete(f"/memory/{entry['id']}")

    def ask(self, text="what is wrong?", thread=None, **more):
        return self.post(f"/threads/{thread}/messages" if thread else "/threads", text=text, **more)["id"]

    def ended(self, thread):
        return until(lambda: (found := self.get(f"/threads/{thread}"))["status"] != "running" and found, 90)

    def answered(self, *words, **more):
        return self.ended(self.ask(*words, **more))
