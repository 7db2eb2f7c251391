"""Running a sink. Its position follows its deliveries, so a failure may repeat rows, but loses none."""

import asyncio
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.connectors.interface import Batch, RefusedRowsError, Sink, Write
from tailrace.connectors.running import Runner
from tailrace.ipc.link import Link
from tailrace.ipc.messages import Delivered, NextBatch, Numbered, RefusedRow
from tailrace.model.changes import REPLACED, ChangeStream
from tailrace.model.definitions import CQSEQ, Stream
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.feeds import JSON_LINES
from tailrace.model.times import SECOND, instants, parse_duration

# Each batch waits for a round of the runtime, so a file, which takes rows quickly, gets many at once.
_BATCH_ROWS = {"http": 1000, "https": 1000, "file": 131_072, "parquet": 1 << 20}
_USUAL_BATCH_ROWS = 16_384
_PARQUET_LINGER = "10 s"


@dataclass(frozen=True)
class _Part:
    """Rows to write. Once they are, all up to `cqseq`, whose CQTIME is `time`, have arrived or been set aside."""

    batch: Batch
    cqseq: int
    time: int


async def run_sink(runner: Runner, runtime: Link) -> None:
    await runner.keep_trying(_Pusher(runner, runtime).attempt)


class _Pusher:
    def __init__(self, runner: Runner, runtime: Link) -> None:
        self._runner = runner
        self._runtime = runtime
        self._in_hand: list[_Part] = []
        """The parts of a batch that are still to be written, the next one last. A new attempt goes on with them."""
        job = runner.job
        self._oids = job.stream.oid, job.connector.oid
        kind = "parquet" if job.format == "parquet" else job.url.scheme
        self._most = _BATCH_ROWS.get(kind, _USUAL_BATCH_ROWS)
        self._linger = parse_duration(job.options.get("linger", _PARQUET_LINGER if kind == "parquet" else "0 s"))

    async def attempt(self) -> None:
        runner = self._runner
        await runner.load()
        sink: Sink = (await runner.module()).open_sink
        async with sink(runner.job) as write:
            if not self._in_hand:
                runner.works(has_moved_rows=False)
            while runner.drains or not runner.stopping.is_set():
                if not self._in_hand:
                    if (part := await self._next_part()) is None:
                        return
                    self._in_hand.append(part)
                await self._write_next_part(write)

    async def _write_next_part(self, write: Write) -> None:
        """A refused batch is halved until each row at fault is alone. The parts go in order, as the position does."""
        part = self._in_hand[-1]
        try:
            if len(part.batch.rows):
                await write(part.batch)
        except RefusedRowsError as refused:
            if len(part.batch.rows) > 1:
                self._in_hand[-1:] = reversed(self._halves(part, refused))
                return
            await self._set_aside(part, self._runner.shown(str(refused)))
        else:
            await self._acknowledge(part)
        self._in_hand.pop()
        self._runner.works(has_moved_rows=True)

    def _halves(self, part: _Part, refused: RefusedRowsError) -> list[_Part]:
        batch = part.batch
        indexes = np.array(range(len(batch.rows)) if refused.undelivered is None else refused.undelivered)
        *first, last = (
            self._as_part(Batch(batch.rows.take(half), batch.numbers[half], batch.run))
            for half in np.array_split(indexes, min(2, len(indexes)))
        )
        return [*first, replace(part, batch=last.batch)]

    def _as_part(self, batch: Batch) -> _Part:
        """Only an archive's retention needs the time, so a sink of changes has none."""
        stream = self._runner.job.stream
        assert isinstance(stream, Stream)
        time = 0 if isinstance(stream, ChangeStream) else int(instants(batch.rows[stream.time_column])[-1])
        return _Part(batch, int(batch.numbers[-1]), time)

    def _as_written(self, changes: Batch) -> Batch:
        """A sink that writes by key needs no removal of a row that the same commit replaces."""
        job, rows, numbers = self._runner.job, changes.rows, changes.numbers
        if job.key is not None:
            needed = ~rows[REPLACED.name].to_numpy()
            rows, numbers = rows.filter(needed).combine_chunks(), numbers[needed]
        names = [column.name for column in job.columns]
        return Batch(pa.table(rows.columns[: len(names)], names), numbers, changes.run)

    async def _set_aside(self, part: _Part, cause: str) -> None:
        # Egress starts without the writers of formats.
        from tailrace.formats.values.render import render_rows

        content = render_rows(part.batch.rows, self._runner.job.columns, JSON_LINES)[0].as_py().rstrip()
        await self._acknowledge(part, RefusedRow(int(part.batch.numbers[0]), cause, content))
        self._runner.note(f"a row was refused, and is kept in tcq_undelivered: {cause}")

    async def _acknowledge(self, part: _Part, refused: RefusedRow | None = None) -> None:
        delivered = Delivered(*self._oids, part.batch.run, part.cqseq, part.time, refused)
        try:
            self._runner.moved_to(await self._runtime.request(delivered))
        except SqlError as error:
            if error.state is not SqlState.LIMIT_EXCEEDED:
                self._in_hand.clear()
            raise

    async def _next_part(self) -> _Part | None:
        """Return None when the sink is to stop, and there is no row."""
        found = await self._await_rows(1, None)
        if found and self._linger and len(found.rows) < self._most and not found.has_more:
            found = await self._await_rows(self._most, self._linger / SECOND)
        if found is None:
            return None
        part = self._as_part(Batch(found.rows.drop_columns(CQSEQ.name), found.rows[CQSEQ.name].to_numpy(), found.run))
        is_of_changes = isinstance(self._runner.job.stream, ChangeStream)
        return replace(part, batch=self._as_written(part.batch)) if is_of_changes else part

    async def _await_rows(self, least: int, patience: float | None) -> Numbered | None:
        """Wait until so many rows have gathered, the time is up, or the sink is to stop. Then take what there is."""
        answer = self._runtime.request(NextBatch(*self._oids, least, self._most))
        stopping: asyncio.Future[Any] = asyncio.ensure_future(self._runner.stopping.wait())
        try:
            await asyncio.wait([answer, stopping], timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            found = await (answer if answer.done() else self._runtime.request(NextBatch(*self._oids, 0, self._most)))
        finally:
            answer.cancel()
            stopping.cancel()
        return found if found and len(found.rows) else None
