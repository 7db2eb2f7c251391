import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from functools import partial

import psutil
import psycopg

from tests.conftest import program
from tests.far_ends.common import (
    TS,
    free_port,
)
from tests.harness import PATIENCE, have_ended, wait_until


class Cluster:
    """A PostgreSQL server with default settings but for `flags`, or a standby of `primary`. `sql` is its superuser."""

    def __init__(self, stack, *flags, primary=None):
        self.folder, self.port = stack.enter_context(tempfile.TemporaryDirectory()), free_port()
        # PostgreSQL refuses to run as root.
        account = {"cwd": self.folder} | ({"user": "nobody"} if os.geteuid() == 0 else {})
        shutil.chown(self.folder, account.get("user", os.geteuid()))
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if primary:
            make = [program("pg_basebackup"), "-d", primary.url(), "-R", "-c", "fast"]
        else:
            make = [program("initdb"), "-A", "trust", "-U", "test", "-E", "UTF8", "--locale=C.UTF-8"]
        subprocess.run([*make, "--no-sync", "-D", "data"], check=True, **account, **quiet)
        listening = ["-h", "127.0.0.1", "-p", str(self.port), "-k", self.folder]
        self._launch = partial(
            subprocess.Popen, [program("postgres"), "-D", "data", "-F", *listening, *flags], **account, **quiet
        )
        self.start()
        stack.callback(self.stop)

    def start(self):
        self.process = self._launch()
        self.sql = wait_until(lambda: _connected(self.url()))

    def stop(self):
        self.sql.close()
        self.process.send_signal(signal.SIGINT)
        self.process.wait(PATIENCE)

    def kill(self):
        """The server is suspended first, so that it starts no process that would be missed."""
        server = psutil.Process(self.process.pid)
        server.suspend()
        children = server.children()
        for process in (*children, server):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        self.sql.close()
        for child in children:
            wait_until(partial(have_ended, [child]))

    def url(self, user="test", database="postgres"):
        return f"postgresql://{user}:hush@127.0.0.1:{self.port}/{database}"


class Postgres:
    def __init__(self, stack, files):
        cluster = Cluster(stack)
        self.sql = cluster.sql
        self.sql.execute('CREATE TABLE given (id serial, "N" bigint, ts timestamp)')
        self.sql.execute('CREATE TABLE "Taken" (ts timestamp, n bigint CHECK (n <> -999), note text)')
        self.source = f"FROM '{cluster.url()}' INTO s WITH (table = given, key = id, interval = '20 ms')"
        self.sink = f"""FROM s TO '{cluster.url()}' WITH (table = '"Taken"')"""

    def give(self, numbers):
        self.sql.execute('INSERT INTO given ("N", ts) SELECT unnest(%s::bigint[]), %s', [list(numbers), TS])

    def give_poison(self):
        """A number that is too large for an integer."""
        self.give([1 << 40])

    def taken(self):
        return [n for (n,) in self.sql.execute('SELECT n FROM "Taken"')]

    def drop(self):
        self.sql.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'tailrace'")


def _connected(url):
    with contextlib.suppress(psycopg.OperationalError):
        return psycopg.connect(url, autocommit=True)
