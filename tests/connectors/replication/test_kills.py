"""Eight writers move money between two tables, while both servers are killed."""

import contextlib
import random
import threading

import psycopg

from tests.connectors.replication.conftest import Pair
from tests.far_ends.postgres import Cluster
from tests.harness import wait_until

SCHEMA = """
    CREATE TABLE accounts (id integer PRIMARY KEY, branch integer, balance bigint, note text);
    CREATE TABLE ledger (branch integer, amount bigint)
"""
BY_BRANCH = """
    SELECT branch, accounts, balance, notes, entries, amount
    FROM (SELECT branch, count(*) accounts, sum(balance) balance, sum(length(note)) notes FROM accounts GROUP BY 1) a
    FULL JOIN (SELECT branch, count(*) entries, sum(amount) amount FROM ledger GROUP BY 1) l USING (branch)
"""
NOTE = "(SELECT string_agg(md5(i::text), '') FROM generate_series(1, 100 + %(id)s %% 9) i)"
ENTERED = " RETURNING branch, {0}) INSERT INTO ledger SELECT * FROM changed"
# Each keeps the sum of a branch's balances equal to that of its ledger, in which a repeated row would show.
CHANGES = (
    "WITH changed AS (UPDATE accounts SET balance = balance + %(n)s WHERE id = %(id)s" + ENTERED.format("%(n)s"),
    f"WITH changed AS (INSERT INTO accounts VALUES (%(id)s, %(id)s %% 3, %(n)s, {NOTE})" + ENTERED.format("balance"),
    "WITH changed AS (DELETE FROM accounts WHERE id = %(id)s" + ENTERED.format("-balance"),
    "UPDATE accounts SET id = %(n)s WHERE id = %(id)s",
)


def write(url, seed, ending):
    chance = random.Random(seed)
    while not ending.wait(0.05):
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(url, autocommit=True) as pg:
            while not ending.wait(0.01):
                with contextlib.suppress(psycopg.IntegrityError), pg.transaction():
                    for change in chance.choices(CHANGES, k=2):
                        pg.execute(change, {"id": chance.randrange(300), "n": chance.randrange(300)})


def test_views_equal_postgresqls_answer_and_never_show_half_a_transaction(server):
    with contextlib.ExitStack() as stack:
        pair, ending = Pair(Cluster(stack, "--wal_level=logical"), server, stack), threading.Event()
        pair.both(SCHEMA)
        pair.sql.execute(f"CREATE MATERIALIZED VIEW by_branch AS {BY_BRANCH}")
        pair.pg.execute("CREATE PUBLICATION shop FOR ALL TABLES")
        writers = [threading.Thread(target=write, args=(pair.url, seed, ending)) for seed in range(8)]
        for writer in writers:
            writer.start()
            stack.callback(writer.join)
        stack.callback(ending.set)

        def entries():
            [(count, unbalanced)] = pair.here(
                "SELECT coalesce(sum(entries), 0), count(*) FILTER (WHERE coalesce(balance, 0) <> coalesce(amount, 0)) "
                "FROM by_branch"
            )
            assert count == "0" or unbalanced == "0"
            return int(count)

        def await_progress():
            goal = entries() + 50
            wait_until(lambda: entries() > goal)

        pair.follow("accounts")
        wait_until(lambda: pair.here("SELECT 1 FROM accounts"))
        pair.follow("ledger")
        for victim in ("tailrace", "postgresql", "ingress", "runtime"):
            await_progress()
            if victim == "tailrace":
                server.kill()
                server.start()
            elif victim == "postgresql":
                pair.cluster.kill()
                pair.cluster.start()
            else:
                (child := server.children[victim]).kill()
                wait_until(lambda: server.children.get(victim, child) != child)  # noqa: B023
            pair.connect()
        await_progress()
        ending.set()
        for writer in writers:
            writer.join()
        pair.pg = stack.enter_context(psycopg.connect(pair.url, autocommit=True))
        assert len(pair.agree("SELECT * FROM by_branch", BY_BRANCH)) == 3
        pair.agree("SELECT * FROM accounts")
        assert not pair.here("SELECT * FROM tcq_errors WHERE sqlstate = 'XX001'")
