"""Clients that write until their server is killed, and then go on as the manual tells them to. Each has:

    run       write, until the server is gone or `stop` is set
    check     after a recovery, assert that what was acknowledged is stored
    complete  write what is left of the work that goes with so many rows of a feed

A session makes one write for EVERY so many rows of `orders`.
"""

import random
from contextlib import suppress
from dataclasses import dataclass, field

import psycopg

CHUNK_ROWS = 250
CHUNKS_AHEAD = 2


@dataclass
class Sender:
    """Feeds a stream, with a producer."""

    stream: str
    lines: list[bytes]
    options: str = ""
    acknowledged: int = 0
    sent: int = 0
    """The most lines that any connection has sent."""
    is_waiting: bool = False
    """For an answer, on a connection that is open."""

    def run(self, server, rng, stop):
        self.send(server, self._resumption(rng), len(self.lines), stop=stop)

    def check(self, server):
        with server.connect() as sql:
            query = "SELECT accepted + rejected + late FROM tcq_streams WHERE name = %s"
            [stored] = sql.execute(query, [self.stream]).fetchone()
        assert self.acknowledged <= stored <= self.sent, f"{self.stream} has {stored} rows of {self.acknowledged}"

    def complete(self, server, rows):
        assert self.send(server, 0, rows, chunk_rows=20 * CHUNK_ROWS), server.log.read_text()

    def send(self, server, first, last, chunk_rows=CHUNK_ROWS, stop=None):
        """Stay a few chunks ahead of the answers. Return whether all rows were acknowledged."""
        ends = [*range(first + chunk_rows, last, chunk_rows), last]
        with suppress(OSError), server.dial("ingress") as feed, feed.makefile() as answers:
            feed.sendall(self.first_line(first))
            for index in range(len(ends) + CHUNKS_AHEAD):
                if index < len(ends):
                    self.sent = max(self.sent, ends[index])
                    feed.sendall(b"".join(self.lines[first + index * chunk_rows : ends[index]]) + b"\\sync\n")
                if index >= CHUNKS_AHEAD:
                    if (stop and stop.is_set()) or not self._is_answered_ok(answers):
                        return False
                    self.acknowledged = max(self.acknowledged, ends[index - CHUNKS_AHEAD])
            return True
        return False

    def first_line(self, offset):
        return f"COPY {self.stream} FROM STDIN ({self.options}PRODUCER 'p', OFFSET {offset})\n".encode()

    def _resumption(self, rng):
        return max(0, self.acknowledged - rng.choice([0, 0, 1, 300]))

    def _is_answered_ok(self, answers):
        self.is_waiting = True
        try:
            return next((line for line in answers if not line.startswith("ERROR line")), "").startswith("OK")
        finally:
            self.is_waiting = False


@dataclass
class TableSender(Sender):
    """A table takes rows much faster than a stream with queries does, so it keeps to the pace of `orders`."""

    orders: Sender | None = None

    def run(self, server, rng, stop):
        while not stop.wait(rng.random() * 0.2):
            if self.acknowledged < self.orders.sent:
                self.send(server, self._resumption(rng), self.orders.sent, stop=stop)

    def check(self, server):
        """A table counts no rows. If its producer is ahead of its rows, the last comparison shows that."""
        if last := self.acknowledged:
            [answer] = server.send(self.first_line(last - 1) + self.lines[last - 1])
            assert " duplicate=1 " in answer, f"row {last} of {self.stream} is lost: {answer}"


@dataclass
class Teller:
    """A session that changes `customers`. Each transaction notes its number, and must not be run twice."""

    EVERY = 250
    seed: int
    orders: Sender
    customers: int
    acknowledged: int = 0

    def run(self, server, rng, stop):
        with suppress(psycopg.OperationalError), server.connect() as sql:
            while not stop.wait(rng.random() * 0.1):
                if self.acknowledged < self.orders.sent // self.EVERY:
                    sql.execute(self._transaction(self.acknowledged))
                    self.acknowledged += 1

    def check(self, server):
        with server.connect() as sql:
            [stored] = sql.execute("SELECT count(*) FROM transactions").fetchone()
        assert self.acknowledged <= stored <= self.acknowledged + 1, f"{stored} transactions of {self.acknowledged}"
        self.acknowledged = stored

    def complete(self, server, rows):
        with server.connect() as sql:
            sql.execute("".join(map(self._transaction, range(self.acknowledged, rows // self.EVERY))))

    def _transaction(self, number):
        rng = random.Random(self.seed * 1_000_000 + number)
        chosen = f"generate_series({rng.randrange(20)}, {self.customers}, {rng.randrange(5, 50)})"
        return f"""
            INSERT INTO transactions VALUES ({number});
            DELETE FROM customers WHERE id % 97 = {rng.randrange(97)};
            INSERT INTO customers SELECT n, (n + {number}) % 7, 1 FROM {chosen} AS n
                ON CONFLICT (id) DO UPDATE SET region = excluded.region, credit = customers.credit + 1;
        """


@dataclass
class Corrector:
    """Updates and deletes `orders` that have been acknowledged. A correction that is run twice changes no more."""

    EVERY = 500
    seed: int
    orders: Sender
    acknowledged: int = 0

    def run(self, server, rng, stop):
        with suppress(psycopg.OperationalError), server.connect() as sql:
            while not stop.wait(rng.random() * 0.1):
                if self.acknowledged < self.orders.acknowledged // self.EVERY:
                    self._correct(sql, [self.acknowledged])
                    self.acknowledged += 1

    def check(self, server):
        """One that was acknowledged is not run again, so the last comparison shows its loss."""

    def complete(self, server, rows):
        with server.connect() as sql:
            self._correct(sql, range(self.acknowledged, rows // self.EVERY))

    def _correct(self, sql, numbers):
        """Even numbers update, and odd ones delete."""
        update = "UPDATE orders SET amount = amount + 1000, item = item / 2 WHERE amount < 1000 AND"
        for parity, statement in enumerate([update, "DELETE FROM orders WHERE"]):
            if chosen := [self._rows(number) for number in numbers if number % 2 == parity]:
                sql.execute(f"{statement} ({' OR '.join(chosen)})")

    def _rows(self, number):
        rng = random.Random(self.seed * 1_000_000 + number)
        last = (number + 1) * self.EVERY - 1 - rng.randrange(min(number + 1, 6) * self.EVERY - 20)
        return f"id BETWEEN {last - 20} AND {last}"


@dataclass
class Pauser:
    """Pauses and resumes queries, so that a kill finds some paused and some behind. `targets` follow ALTER."""

    targets: list[str]
    paused: set[str] = field(default_factory=set)

    def run(self, server, rng, stop):
        with suppress(psycopg.OperationalError), server.connect() as sql:
            while not stop.wait(rng.random()):
                if self.paused and rng.random() < 0.5:
                    target = rng.choice(sorted(self.paused))
                    sql.execute(f"ALTER {target} RESUME")
                    self.paused.remove(target)
                else:
                    self.paused.add(target := rng.choice(self.targets))
                    sql.execute(f"ALTER {target} PAUSE")

    def check(self, server):
        pass

    def complete(self, server, rows):
        """A PAUSE that a kill has cut off may have taken effect."""
        with server.connect() as sql:
            for target in self.targets:
                sql.execute(f"ALTER {target} RESUME")
