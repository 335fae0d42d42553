"""A real PostgreSQL server in a temporary directory, listening on a Unix socket."""

import glob
import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest


class PostgresServer:
    def __init__(self):
        psycopg = pytest.importorskip("psycopg", reason="the postgres extra is not installed")
        candidates = [shutil.which("pg_ctl"), *sorted(glob.glob("/usr/lib/postgresql/*/bin/pg_ctl"))]
        if not (pg_ctl := next(filter(None, candidates), None)):
            pytest.skip("no PostgreSQL server is installed")
        self._connect, self._pg_ctl, self._database_numbers = psycopg.connect, pg_ctl, itertools.count()
        self.user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
        self.directory = Path(tempfile.mkdtemp(prefix="pg"))
        if self.user:
            shutil.chown(self.directory, self.user)
        self._run_pg_ctl("init", "-o", "--username=test --auth=trust --no-sync --encoding=UTF8")
        self.start_server()

    def start_server(self):
        self._run_pg_ctl("start", "-l", "log", "-o", f"-k {self.directory} -c listen_addresses='' -c fsync=off")

    def kill_server(self):
        self._run_pg_ctl("stop", "-m", "immediate")

    def create_database(self, options=""):
        name = f"ledger{next(self._database_numbers)}"
        with self._connect(host=str(self.directory), user="test", dbname="postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return f"postgresql://test@/{name}?host={self.directory}"

    def shift_clock(self, url, offset_seconds):
        """Make the clock of the database at `url` run `offset_seconds` ahead."""
        with self._connect(url, autocommit=True) as connection:
            connection.execute(
                "ALTER FUNCTION pg_catalog.clock_timestamp() RENAME TO real_clock_timestamp; "
                "CREATE FUNCTION pg_catalog.clock_timestamp() RETURNS timestamptz LANGUAGE sql "
                f"AS $$ SELECT real_clock_timestamp() + {offset_seconds} * interval '1 second' $$"
            )

    def close(self):
        self.kill_server()
        shutil.rmtree(self.directory)

    def _run_pg_ctl(self, *arguments):
        command = [self._pg_ctl, "-D", "data", *arguments]
        subprocess.run(command, cwd=self.directory, user=self.user, env={}, check=True, capture_output=True)
