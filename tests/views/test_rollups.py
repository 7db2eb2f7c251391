"""A view of another view's time buckets forgets them too, and is right even when those are built anew."""

import pytest

MINUTES = "SELECT k, date_trunc('minute', ts) AS minute, {} AS v FROM s GROUP BY 1, 2"
ROLLUPS = {
    "hours": "SELECT k, date_trunc('hour', minute) AS hour, max(v) AS v FROM minutes GROUP BY 1, 2",
    "days": "SELECT k, hour::date AS day, min(v) AS v FROM hours GROUP BY 1, 2",
    "months": "SELECT date_trunc('month', day) AS month, count(DISTINCT v) AS n FROM days GROUP BY 1",
}


class Feed:
    def __init__(self, sql):
        self.sql, self._rows = sql, 0

    def send(self, batches):
        """A batch is ten hours of ten keys."""
        for _ in range(batches):
            self.sql.execute(
                "INSERT INTO s SELECT g %% 10, g * 7 %% 1009, timestamptz '2024-03-29' + g * interval '6 s'"
                " FROM generate_series(%s::integer, %s::integer) g",
                [self._rows, self._rows + 5999],
            )
            self._rows += 6000

    def check(self):
        for name, query in ROLLUPS.items():
            held, wanted = (sorted(self.sql.execute(each).fetchall()) for each in (f"SELECT * FROM {name}", query))
            assert held == wanted, name
        assert self.sql.execute("SELECT * FROM tcq_errors").fetchall() == []

    def state_bytes(self):
        return self.sql.execute("SELECT state_bytes FROM tcq_queries WHERE name = 'hours'").fetchone()[0]


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin"])
def test_rollups_stay_small_and_right(server, zone):
    def connect():
        (sql := server.connect()).execute(f"SET TIME ZONE '{zone}'")
        return sql

    feed = Feed(connect())
    feed.sql.execute("CREATE STREAM s (k integer, v integer, ts timestamptz CQTIME) TYPE ARCHIVED")
    for name, query in ({"minutes": MINUTES.format("max(v)")} | ROLLUPS).items():
        feed.sql.execute(f"CREATE MATERIALIZED VIEW {name} AS {query}")
    feed.send(5)
    # To keep the 30,000 minutes would take 40 bytes for each.
    assert feed.state_bytes() < 30_000 * 5
    feed.check()

    feed.sql.execute(f"CREATE OR REPLACE MATERIALIZED VIEW minutes AS {MINUTES.format('max(-v)')}")
    feed.check()
    feed.send(1)
    feed.sql.close()
    server.kill()
    server.start()
    feed.sql = connect()
    feed.send(1)
    feed.check()
    assert "rebuilt" not in server.log.read_text()

    # Retention takes rows that the hours have forgotten.
    query = MINUTES.format("max(v)")
    feed.sql.execute(f"CREATE OR REPLACE MATERIALIZED VIEW minutes WITH (retention = '1 day') AS {query}")
    feed.send(2)
    feed.state_bytes()
    feed.check()
    feed.sql.close()
    server.stop()
    server.start()
    feed.sql = connect()
    feed.send(1)
    feed.state_bytes()
    feed.check()
    feed.sql.close()
