"""Real PostgreSQL and SeaweedFS on loopback, which a test can stop and start again."""

import contextlib
import glob
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import psycopg
import pytest

from support.service import eventually, free_port

PASSWORD, S3_KEY, S3_SECRET = "pg-secret-0451", "s3-key-0451", "s3-secret-0451"
_names = (f"store{number}" for number in itertools.count())


def program(name, *folders):
    """`.ci/run` sets REQUIRE_PROGRAMS, since a skip there would hide a fault."""
    if found := shutil.which(name, path=os.pathsep.join([*folders, os.environ["PATH"]])):
        return found
    stop = pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip
    return stop(f"`{name}` is not installed; .ci/run shows how to install it")


class Backend:
    stop_signal, user = signal.SIGKILL, None

    def __enter__(self):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="modelkiln-test")), free_port()
        self.prepare()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        with (log := self.folder / "log").open("ab") as output:
            self.process = subprocess.Popen(
                self.command, stdout=output, stderr=output, user=self.user, cwd=self.folder
            )

        def ready():
            assert self.process.poll() is None, log.read_text()
            return self.answers()

        try:
            eventually(ready, seconds=120)
        except BaseException:
            self.stop()
            raise

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait()

    @contextlib.contextmanager
    def away(self):
        self.stop()
        try:
            yield
        finally:
            self.start()


class Postgres(Backend):
    stop_signal = signal.SIGQUIT  # as abrupt as a crash, but it ends its sessions' processes too
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root

    def prepare(self):
        initdb = Path(program("initdb", *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)))
        (self.folder / "password").write_text(PASSWORD)
        if self.user:
            shutil.chown(self.folder, self.user)
        options = "-D data -U kiln -A scram-sha-256 --pwfile password -E UTF8 --no-sync"
        subprocess.run(
            [initdb, *options.split()], user=self.user, cwd=self.folder, check=True, capture_output=True
        )
        options = f"-D data -h 127.0.0.1 -p {self.port} -k {self.folder} -F"
        self.command = [initdb.with_name("postgres"), *options.split()]

    def url(self, database="postgres"):
        return f"postgresql://kiln:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def answers(self):
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self.url()):
            return True

    def settings(self):
        """For a new, empty database."""
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {(name := next(_names))}")
        return {"database_url": self.url(name)}


class PgBouncer(Backend):
    """In transaction mode, with fewer sessions than clients. Its `url` leads to a new database."""

    user = Postgres.user

    def __init__(self, postgres):
        self.postgres = postgres

    def prepare(self):
        (self.folder / "users").write_text(f'"kiln" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 4\n"
        )
        if self.user:
            shutil.chown(self.folder, self.user)
        self.command = [program("pgbouncer", "/usr/sbin"), "pgbouncer.ini"]
        direct = self.postgres.settings()["database_url"]
        self.url = direct.replace(f":{self.postgres.port}/", f":{self.port}/")

    def answers(self):
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self.url):
            return True


class Seaweed(Backend):
    stop_signal = signal.SIGTERM  # its index of files is not written through

    def prepare(self):
        self.filer = free_port()
        credentials = [{"accessKey": S3_KEY, "secretKey": S3_SECRET}]
        identity = {"name": "kiln", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        ports = {"s3": self.port, "filer": self.filer, "master": free_port(), "volume": free_port()}
        self.command = [
            program("weed", str(Path(sys.prefix, "programs/bin"))),
            *("server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *("-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-volume.preStopSeconds=0"),
            *("-master.volumeSizeLimitMB=256", "-master.electionTimeout=1s", "-volume.max=32"),
            *(f"-{part}.port={port}" for part, port in ports.items()),
            *(f"-{part}.port.grpc={free_port()}" for part in ports),
        ]

    def answers(self):
        """Writing a file also makes its bucket."""
        with contextlib.suppress(httpx.TransportError), httpx.Client(trust_env=False) as client:
            written = client.put(f"http://127.0.0.1:{self.filer}/buckets/kiln/probe", content=bytes(10_000))
            return written.is_success and client.get(f"http://127.0.0.1:{self.port}/healthz").is_success

    def settings(self):
        """For a new folder of the bucket."""
        return {
            "s3_url": f"s3://kiln/{next(_names)}",
            "s3_endpoint": f"http://127.0.0.1:{self.port}",
            "s3_access_key_id": S3_KEY,
            "s3_secret_access_key": S3_SECRET,
        }
