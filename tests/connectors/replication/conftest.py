import contextlib

import psycopg
import pytest

from tests.far_ends.postgres import Cluster
from tests.harness import Server, text_rows, wait_until


class Pair:
    """A database of PostgreSQL's and a Tailrace server. Whatever a test makes is dropped after it."""

    def __init__(self, cluster, server, stack, encoding=None):
        self.cluster, self.server, self.database = cluster, server, (encoding or "postgres").lower()
        if encoding:
            cluster.sql.execute(f"CREATE DATABASE {self.database} ENCODING {encoding} LOCALE 'C' TEMPLATE template0")
        self.url = cluster.url(database=self.database)
        self.pg = stack.enter_context(
            psycopg.connect(self.url, autocommit=True, options="-c TimeZone=UTC -c DateStyle=ISO")
        )
        self.notices = []
        self.connect()

    def connect(self):
        self.sql = self.server.connect()
        self.sql.add_notice_handler(lambda notice: self.notices.append(notice.message_primary))

    def both(self, statement):
        self.pg.execute(statement)
        self.sql.execute(statement)

    def follow(self, *tables, url=None):
        if not self.pg.execute("SELECT FROM pg_publication").rowcount:
            self.pg.execute("CREATE PUBLICATION shop FOR ALL TABLES")
        for table in tables:
            self.sql.execute(
                f"CREATE SOURCE {table}_in FROM '{url or self.url}' INTO {table} WITH (publication = shop)"
            )

    def here(self, query):
        return sorted(text_rows(self.sql.execute(query)), key=repr)

    def there(self, query):
        return sorted(text_rows(self.pg.execute(query)), key=repr)

    def agree(self, here="SELECT * FROM t", there=None):
        """Wait until the answers are equal, and return them."""
        expected = self.there(there or here)
        try:
            wait_until(lambda: self.here(here) == expected)
        except AssertionError:
            assert self.here(here) == expected, self.here("SELECT * FROM tcq_connectors")
        return expected

    def told(self, words, source="t_in"):
        """Wait for a last error with these words, and return it with the source's state."""
        query = "SELECT last_error, state FROM tcq_connectors WHERE name = %s AND strpos(last_error, %s) > 0"
        try:
            return wait_until(lambda: self.sql.execute(query, [source, words]).fetchone())
        except AssertionError:
            pytest.fail(str(self.here("SELECT * FROM tcq_connectors")))

    def runs(self):
        wait_until(lambda: self.here("SELECT DISTINCT state FROM tcq_connectors") == [("running",)])

    def slots(self):
        return [
            name
            for (name,) in self.there(f"SELECT slot_name FROM pg_replication_slots WHERE database = '{self.database}'")
        ]

    def clear(self):
        for (table,) in self.here("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
            self.sql.execute(f'DROP TABLE IF EXISTS "{table}" CASCADE')
        self.sql.close()


@pytest.fixture(scope="package")
def cluster():
    with contextlib.ExitStack() as stack:
        # A source must not depend on the server's way of writing times.
        yield Cluster(stack, "--wal_level=logical", "--DateStyle=German", "--TimeZone=Asia/Kolkata")


@pytest.fixture(scope="package")
def lasting_server(tmp_path_factory, templates):
    with Server(tmp_path_factory.mktemp("replica"), templates=templates) as server:
        yield server
        assert not any(text in server.log.read_text() for text in ("Traceback", "hush")), server.log.read_text()


@pytest.fixture
def pair(request, cluster, lasting_server):
    with contextlib.ExitStack() as stack:
        pair = Pair(cluster, lasting_server, stack, *getattr(request, "param", ()))
        yield pair
        pair.clear()
        wait_until(lambda: not pair.slots())
        pair.pg.execute("DROP PUBLICATION IF EXISTS shop; DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        pair.pg.execute("GRANT USAGE ON SCHEMA public TO PUBLIC")
