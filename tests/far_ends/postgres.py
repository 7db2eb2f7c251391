import contextlib
import os
import shutil
import signal
import subprocess
import tempfile

import psycopg

from tests.conftest import program
from tests.far_ends.common import (
    TS,
    free_port,
)
from tests.harness import wait_until


class Postgres:
    def __init__(self, stack, files):
        folder, port = stack.enter_context(tempfile.TemporaryDirectory()), free_port()
        # PostgreSQL refuses to run as root.
        account = {"cwd": folder} | ({"user": "nobody"} if os.geteuid() == 0 else {})
        shutil.chown(folder, account.get("user", os.geteuid()))
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        initdb = [program("initdb"), "-A", "trust", "-U", "test", "-E", "UTF8", "--locale=C", "--no-sync", "data"]
        subprocess.run(initdb, check=True, **account, **quiet)
        command = [program("postgres"), "-D", "data", "-F", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        server = stack.enter_context(subprocess.Popen(command, **account, **quiet))
        stack.callback(server.send_signal, signal.SIGINT)
        url = f"postgresql://test:hush@127.0.0.1:{port}/postgres"
        self.sql = stack.enter_context(wait_until(lambda: _connected(url)))
        self.sql.execute(
            'CREATE TABLE given (id serial, "N" integer, ts timestamp); CREATE TABLE "Taken" (ts timestamp, n bigint)'
        )
        self.source = f"FROM '{url}' INTO s WITH (table = given, key = id, interval = '20 ms')"
        self.sink = f"""FROM s TO '{url}' WITH (table = '"Taken"')"""

    def give(self, numbers):
        self.sql.execute('INSERT INTO given ("N", ts) SELECT unnest(%s::integer[]), %s', [list(numbers), TS])

    def taken(self):
        return [n for (n,) in self.sql.execute('SELECT n FROM "Taken"')]

    def drop(self):
        self.sql.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'tailrace'")


def _connected(url):
    with contextlib.suppress(psycopg.OperationalError):
        return psycopg.connect(url, autocommit=True)
