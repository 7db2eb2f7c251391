"""A feed whose clock is reset now and then ends with the stored results of one whose clock never was."""

import random
from datetime import timedelta

import pytest

from tests.late.test_disorder import START, STREAMS, VIEWS, World, assert_same, in_batches, make_feed, some_queries
from tests.test_against_brute_force import seeds

ON_ROWS = [
    "SELECT k, v FROM s WHERE v > 10",
    "SELECT sum(v) FROM s < VISIBLE '9 s' >",
    "SELECT k, sum(v) FROM s < PARTITION BY k VISIBLE 3 ROWS > GROUP BY k",
    "SELECT k, v - lag(v) OVER (PARTITION BY k) FROM s",
    "SELECT s.v, r.v AS w FROM s < NOW > JOIN r < VISIBLE '10 s' > USING (k)",
]


@pytest.mark.parametrize("seed", seeds(300, 4))
def test_stored_results_do_not_depend_on_resets(seed, snapshotting_server):
    rng, server, is_in_order = random.Random(seed), snapshotting_server, seed % 2 == 0
    queries, views = some_queries(rng, 7), rng.sample(VIEWS, 2)
    # A derived stream with no archive keeps no past for a REPLACE table.
    queries = [(mode, each) for mode, each in queries if mode == "APPEND" or each.split("FROM")[1].startswith(" s <")]
    queries += [("APPEND", each) for each in rng.sample(ON_ROWS, 3 * is_in_order)]
    reset, plain = (World(server, name, "TYPE ARCHIVED", queries, views) for name in ("reset", "plain"))
    feed, sent = make_feed(rng, 60, 0 if is_in_order else 100), []
    for batch in in_batches(rng, feed, 20):
        reset.send(batch)
        sent += batch
        if len(sent) > 20 and rng.random() < 0.2:
            name = batch[0][0]
            newest = max(row[3] for row in sent if row[0] == name)
            time = max(newest - rng.randrange(1, 60), min(row[3] for row in sent if row[0] == name))
            reset.sql.execute(f"ADVANCE STREAM reset.{name} TO '{START + timedelta(seconds=newest + 200)}'")
            reset.sql.execute(f"ALTER STREAM reset.{name} RESET CLOCK TO '{START + timedelta(seconds=time)}'")
            if rng.random() < 0.2:
                server.kill()
                server.start()
                reset.sql, plain.sql = server.connect(), server.connect()
    plain.send_by_stream(sorted(sent, key=lambda row: row[3]))
    end = max(row[3] for row in feed) + 1
    for world in (plain, reset):
        world.advance(end)
    expected = plain.results()
    assert_same(reset.results(), expected)
    reset.advance(end + 300)
    for name in STREAMS:
        reset.sql.execute(f"ALTER STREAM reset.{name} RESET CLOCK TO '{START + timedelta(seconds=end)}'")
    assert_same(reset.results(), expected)
    assert not reset.sql.execute("SELECT * FROM tcq_errors").fetchall()
