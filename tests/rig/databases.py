"""Real database servers on loopback, for the connectors. Each has TLS, and an administrator with a password.

with Postgres() as server, Agent(server.connector("orders"), server.files) as agent: ...
"""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.rig.certificates import Ca
from tests.rig.network import free_port
from tests.rig.programs import from_conda, need, until

PASSWORD = "database-password-canary-6b1f"
# PostgreSQL does not run as root.
_USER = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.getuid() == 0 else {}


class Server:
    kind = scheme = username = database = None
    stop_signal = signal.SIGKILL

    def __init__(self, *options, ca=None):
        """`options` go on the server's command line."""
        self.options, self.port, self.ca, self._stack = options, free_port(), ca or Ca(), ExitStack()
        self.files = {f"{self.port}.password": f"{PASSWORD}\n", f"{self.port}.pem": self.ca.pem}

    def __enter__(self):
        with self._stack as stack:
            self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bulkhead-database-")))
            certificate, key = self.ca.issue()
            for name, text in {"server.crt": certificate, "server.key": key, "ca.pem": self.ca.pem}.items():
                (self.directory / name).write_text(text)
                (self.directory / name).chmod(0o600)
            self.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def connector(self, name, more="", username=None):
        """Its table in agent.toml. The agent needs `files` too."""
        return (
            f'[connectors.{name}]\nkind = "{self.kind}"\n'
            f'url = "{self.scheme}://127.0.0.1:{self.port}/{self.database}"\nca_file = "{self.port}.pem"\n'
            f'credential = {{ username = "{username or self.username}", file = "{self.port}.password" }}\n{more}\n'
        )

    def _prepare(self, *command, **options):
        done = subprocess.run(command, cwd=self.directory, env={"PATH": os.defpath}, capture_output=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr

    def _serve(self, *command, **options):
        log = self._stack.enter_context((self.directory / "server.log").open("w"))
        self.process = subprocess.Popen(
            [*command, *self.options], cwd=self.directory, env={}, stdout=log, stderr=log, **options
        )
        self._stack.callback(self.process.wait)
        self._stack.callback(self.process.send_signal, self.stop_signal)
        until(self._answers, 120)

    def _answers(self):
        assert self.process.poll() is None, self.log
        with suppress(Exception), self.connect():
            return True

    @property
    def log(self):
        return (self.directory / "server.log").read_text(errors="replace")

    def sql(self, statement, *parameters):
        """Runs a statement directly, as the administrator."""
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute(statement, parameters or None)
            return list(cursor.fetchall()) if cursor.description else None


class Postgres(Server):
    kind, scheme, username, database = "postgres", "postgresql", "admin", "orders"
    stop_signal = signal.SIGQUIT

    def start(self):
        found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        self.programs, here = Path(found[-1] if found else need("initdb")).parent, self.directory
        (here / "password").write_text(PASSWORD)
        for path in (here, *here.iterdir()) if _USER else ():
            shutil.chown(path, "nobody")
        made = ("-U", "admin", "-A", "scram-sha-256", "--pwfile=password", "--no-sync", "--encoding=UTF8")
        self._prepare(self.programs / "initdb", "-D", "data", *made, **_USER)
        settings = {"port": self.port, "unix_socket_directories": "", "ssl": "on", "fsync": "off"}
        settings |= {"ssl_cert_file": here / "server.crt", "ssl_key_file": here / "server.key"}
        self.database = "postgres"
        self._serve(self.programs / "postgres", "-D", "data", *(f"--{k}={v}" for k, v in settings.items()), **_USER)
        self.sql("CREATE DATABASE orders")
        self.database = "orders"

    def connect(self, **options):
        import psycopg

        where = {"host": "127.0.0.1", "port": self.port, "user": "admin", "password": PASSWORD, "dbname": self.database}
        return psycopg.connect(**where | {"autocommit": True, "sslmode": "disable"} | options)


class MariaDb(Server):
    kind, scheme, username, database = "mysql", "mysql", "admin", "orders"

    def _installed(self, common):
        self._prepare(need("mariadb-install-db"), *common, "--skip-test-db", "--auth-root-authentication-method=normal")
        return [shutil.which("mariadbd") or need("/usr/sbin/mariadbd"), *common]

    def start(self):
        here = self.directory
        (here / "init.sql").write_text(
            f"CREATE USER admin IDENTIFIED BY '{PASSWORD}';\nGRANT ALL ON *.* TO admin WITH GRANT OPTION;\n"
            "CREATE DATABASE orders;\n"
        )
        common = ["--no-defaults", f"--datadir={here}/data", "--innodb-flush-log-at-trx-commit=0"]
        common += ["--user=root"] if os.getuid() == 0 else []
        self._serve(
            *self._installed(common),
            *(f"--port={self.port}", "--bind-address=127.0.0.1", f"--socket={here}/socket", "--skip-name-resolve"),
            *(f"--ssl-cert={here}/server.crt", f"--ssl-key={here}/server.key", f"--init-file={here}/init.sql"),
        )

    def connect(self, **options):
        import pymysql

        where = {"host": "127.0.0.1", "port": self.port, "user": "admin", "password": PASSWORD, "database": "orders"}
        return pymysql.connect(**where | {"autocommit": True, "ssl_disabled": True} | options)


class Mysql(MariaDb):
    def _installed(self, common):
        command = [from_conda("mysql", "mysqld"), *common, "--mysqlx=off"]
        self._prepare(*command, "--initialize-insecure")
        return command


class Redis(Server):
    """The connector uses `port`, which has TLS, and `connect` uses `plain_port`."""

    kind, scheme, username, database = "redis", "rediss", "default", "0"

    def program(self):
        return need("redis-server")

    def start(self):
        self.plain_port = free_port()
        settings = {"port": self.plain_port, "tls-port": self.port, "bind": "127.0.0.1", "requirepass": PASSWORD}
        settings |= {"tls-cert-file": "server.crt", "tls-key-file": "server.key", "tls-auth-clients": "no", "save": ""}
        self._serve(self.program(), *(word for key, value in settings.items() for word in (f"--{key}", str(value))))

    def connect(self, **options):
        import redis

        client = redis.Redis(**{"host": "127.0.0.1", "port": self.plain_port, "password": PASSWORD} | options)
        client.ping()
        return client


class Valkey(Redis):
    def program(self):
        return from_conda("valkey", "valkey-server")
