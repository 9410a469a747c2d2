"""A PostgreSQL server of the tests' own, on loopback. It never touches the machine's cluster."""

import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

# Long enough to be looked for, and with characters that a URL must encode.
PASSWORD, SPELT_PASSWORD = "kept-out/of@sight-7c1e", "kept-out%2Fof%40sight-7c1e"
PATIENCE_SECONDS = 90
_QUICK = {"fsync": "off", "full_page_writes": "off", "autovacuum": "off", "password_encryption": "md5"}
# For tests that tamper with a document.
_JSON_SET = """
    CREATE FUNCTION json_set(document text, place text, value text) RETURNS text LANGUAGE sql
    AS $$ SELECT jsonb_set(document::jsonb, string_to_array(substr(place, 3), '.'), to_jsonb(value))::text $$;
    CREATE FUNCTION json_set(document text, place text, value int) RETURNS text LANGUAGE sql
    AS $$ SELECT jsonb_set(document::jsonb, string_to_array(substr(place, 3), '.'), to_jsonb(value))::text $$
"""


def _programs():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = found[-1] if found else shutil.which("initdb")
    assert initdb, "PostgreSQL is not installed. Run scripts/setup --tests."
    return Path(initdb).resolve().parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    def __init__(self, folder, settings):
        self._folder, self._settings = folder, settings
        # It must not outlive a test run that is killed.
        self._launcher = ["setpriv", "--pdeathsig", "QUIT"]
        if os.geteuid() == 0:
            # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            self._launcher += [f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
        self._numbers = itertools.count()
        self._process = None
        self.port = None

    def _argv(self, program, *arguments):
        return [*self._launcher, _programs() / program, "-D", self._folder / "data", *arguments]

    def create(self):
        options = ["--no-sync", "-U", "admin", "--auth=trust", "-E", "UTF8", "--locale=C.UTF-8"]
        subprocess.run(self._argv("initdb", *options), check=True, capture_output=True, cwd="/")
        # Only this user can open the folder, and so the socket.
        rules = "local all admin trust\nhost all melra 127.0.0.1/32 md5\n"
        (self._folder / "data" / "pg_hba.conf").write_text(rules)
        # Another process may take the port first.
        for _ in range(10):
            self.port = free_port()
            if self._launch():
                break
        with self.admin() as admin:
            admin.execute(f"CREATE ROLE melra LOGIN PASSWORD '{PASSWORD}'")
            admin.execute("GRANT CREATE ON DATABASE postgres TO melra")
            admin.execute(_JSON_SET)

    def admin(self):
        return psycopg.connect(
            host=str(self._folder), port=self.port, user="admin", dbname="postgres", autocommit=True
        )

    def _launch(self):
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": self._folder,
            "max_connections": 200,
            "dynamic_shared_memory_type": "mmap",
            **self._settings,
        }
        argv = self._argv("postgres", *(f"--{name}={value}" for name, value in settings.items()))
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(argv, stdout=log, stderr=log, cwd="/", start_new_session=True)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._process.poll() is None:
            with suppress(psycopg.OperationalError), self.admin():
                return True
            assert time.monotonic() < deadline, self.log
            time.sleep(0.02)
        return False

    @property
    def log(self):
        return (self._folder / "log").read_text()

    def start(self):
        """On the same port, which a client's own socket can hold for a moment."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._process.poll() is not None and not self._launch():
            assert time.monotonic() < deadline, self.log

    def stop(self, *, crash=False):
        """A crash loses the commits that were not durable yet."""
        if self._process and self._process.poll() is None:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait(PATIENCE_SECONDS)

    @contextmanager
    def down(self, *, crash=False):
        self.stop(crash=crash)
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def frozen(self):
        processes = [postmaster := psutil.Process(self._process.pid)]
        postmaster.suspend()
        try:
            for child in postmaster.children():
                with suppress(psutil.NoSuchProcess):
                    child.suspend()
                    processes.append(child)
            yield
        finally:
            for process in processes:
                process.resume()

    def new_database(self):
        """A schema, which is much quicker to make."""
        database = Database(self, f"fleet_{next(self._numbers)}")
        with self.admin() as admin:
            admin.execute(f"CREATE SCHEMA {database.schema} AUTHORIZATION melra")
        return database


class Database:
    def __init__(self, server, schema):
        self.server, self.schema = server, schema
        self.url = self.url_at(server.port)

    def url_at(self, port):
        place = f"127.0.0.1:{port}/postgres?sslmode=disable&options=-csearch_path%3D{self.schema}"
        return f"postgresql://melra:{SPELT_PASSWORD}@{place}"

    def connect(self):
        connection = self.server.admin()
        connection.execute(f"SET search_path = {self.schema}, public")
        return connection

    def sql(self, statement, *parameters):
        with self.connect() as connection:
            spelt = statement.replace("%", "%%").replace("?", "%s")
            found = psycopg.ClientCursor(connection).execute(spelt, parameters)
            return found.fetchall() if found.description else []

    def tables(self):
        return sorted(
            name for (name,) in self.sql("SELECT tablename FROM pg_tables WHERE schemaname = ?", self.schema)
        )

    def stored_bytes(self):
        values = (
            value for table in self.tables() for row in self.sql(f"SELECT * FROM {table}") for value in row
        )
        return b"\n".join(value if isinstance(value, bytes) else str(value).encode() for value in values)

    def drop(self):
        self.sql(f"DROP SCHEMA {self.schema} CASCADE")


@contextmanager
def scratch_server(*, durable=False, within="/tmp"):
    """`durable` keeps every setting that a real server has."""
    with tempfile.TemporaryDirectory(prefix="melra-postgres-", dir=within) as folder:
        server = Server(Path(folder), {} if durable else _QUICK)
        try:
            server.create()
            yield server
        finally:
            server.stop(crash=True)
