"""Running a file's source or sink with no server, and with no waiting."""

import asyncio
import json
import os
import time
from unittest import mock

import numpy as np
import pyarrow as pa

from tailrace.catalog.catalog import Catalog
from tailrace.connectors.files import open_sink, read
from tailrace.connectors.interface import Batch
from tailrace.model.connectors import PAGE_TEXTS, PAGES, Site
from tailrace.model.definitions import Column, Name, Stream, arrow_schema
from tailrace.model.types import INTEGER, TIMESTAMP
from tailrace.sql.parse.parser import parse
from tailrace.sql.statements.connectors import job_of, plan_connector
from tests.far_ends import csv_lines

HEADER = b"n,ts\n"


def csv(numbers):
    return HEADER + csv_lines(numbers)


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def age(path, seconds):
    """Make a file look as if it was last written so many seconds ago."""
    then = time.time() - seconds
    os.utime(path, (then, then))


def new_job(files, clauses, column="n"):
    stream = Stream(1, Name("public", "s"), (Column(column, INTEGER), Column("ts", TIMESTAMP)), "ts")
    catalog = Catalog([stream])
    [statement] = parse(f"CREATE {clauses}")
    return job_of(plan_connector(statement, catalog, 2), catalog, Site(str(files)))


class Source:
    """Commits each piece as the server does, and stands still whenever the source would sleep."""

    def __init__(self, files, name, column="n"):
        self.files, self.name, self.options, self.column = files, name, "", column
        self.position, self.pages = None, {}
        self.numbers, self.times, self.refusals, self.warnings = [], [], [], []
        self._loop = asyncio.new_event_loop()
        self._pieces = self._next = self._asleep = self._alarm = None

    def step(self):
        """Commit one piece. Return False if the source went to sleep instead."""
        with mock.patch("asyncio.sleep", self._sleep):
            return self._loop.run_until_complete(self._step())

    def drain(self):
        while self.step():
            pass
        return self.numbers

    def stop(self):
        """The next step starts the source again, from its position."""
        if self._next:
            self._next.cancel()
            self._loop.run_until_complete(asyncio.wait([self._next]))
        if self._pieces:
            self._loop.run_until_complete(self._pieces.aclose())
        self._pieces = self._next = self._alarm = None

    def close(self):
        self.stop()
        self._loop.close()

    async def _sleep(self, _):
        self._alarm = self._loop.create_future()
        self._asleep.set_result(None)
        await self._alarm

    async def _step(self):
        if self._pieces is None:
            job = new_job(self.files, f"SOURCE c FROM 'file:{self.name}' INTO s {self.options}", self.column)
            position = json.loads(json.dumps(self.position))
            if position and PAGES in position:
                position[PAGE_TEXTS] = [self.pages[number] for number in range(*position[PAGES])]
            self._pieces = read(job, position)
        self._asleep = self._loop.create_future()
        if self._next:
            self._alarm.set_result(None)
        else:
            self._next = asyncio.ensure_future(anext(self._pieces))
        await asyncio.wait([self._next, self._asleep], return_when=asyncio.FIRST_COMPLETED)
        if not self._next.done():
            return False
        done, self._next = self._next, None
        if done.exception():
            self._pieces = None
        self._commit(done.result())
        return True

    def _commit(self, piece):
        for event in piece.events:
            self.numbers += event.rows[self.column].to_pylist()
            self.times += event.rows["ts"].to_pylist()
            self.refusals += [refusal.detail for refusal in event.refusals]
        self.pages |= piece.pages
        if piece.warning:
            self.warnings.append(piece.warning)
        self.position = json.loads(json.dumps(piece.position)) or self.position


def deliver(files, name, *batches):
    """Open a sink, and write batches whose column n is their cqseq."""
    job = new_job(files, f"SINK c FROM s TO 'file:{name}'")

    async def write_all():
        async with open_sink(job) as write:
            for numbers in batches:
                times = [1_767_603_600_000_000] * len(numbers)
                rows = pa.table([list(numbers), times], schema=arrow_schema(job.columns))
                await write(Batch(rows, np.array(numbers), "0123456789abcdef"))

    asyncio.run(write_all())
