"""Running a sink. Its position follows its deliveries, so a failure may repeat rows, but loses none."""

import time
import uuid

import pyarrow as pa

from tailrace.connectors.interface import Batch, Sink
from tailrace.connectors.running import Run
from tailrace.ipc.channels import PAGE_ROWS, Channel, RuntimeClient
from tailrace.ipc.link import Link
from tailrace.ipc.messages import Ping, ResolveSink
from tailrace.ipc.tasks import first_of
from tailrace.model.connectors import Position
from tailrace.model.definitions import CQSEQ
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.times import SECOND, instants, parse_duration

_BATCH_ROWS = {"webhook": 1000, "parquet": 1 << 20}
_PARQUET_LINGER = "10 s"


async def run_sink(run: Run, server: Link, runtime: RuntimeClient) -> None:
    pusher = _Pusher(run, server, runtime)
    try:
        await run.keep_trying(pusher.attempt)
    finally:
        pusher.unsubscribe()


class _Pusher:
    """Its subscription and the batch in hand outlast a failure of the other end, for streams that have no archive."""

    def __init__(self, run: Run, server: Link, runtime: RuntimeClient) -> None:
        self._run = run
        self._server = server
        self._runtime = runtime
        self._channel: Channel | None = None
        self._batch: Batch | None = None
        job = run.job
        self._most = _BATCH_ROWS.get("webhook" if job.url.scheme.startswith("http") else job.format, PAGE_ROWS)
        self._linger = parse_duration(job.options.get("linger", _PARQUET_LINGER if job.format == "parquet" else "0 s"))

    async def attempt(self) -> None:
        run = self._run
        channel = self._channel = self._channel or await self._subscribe()
        run.started.set()
        sink: Sink = (await run.module()).open_sink
        async with sink(run.job) as write:
            if self._batch is None:
                run.works(has_moved_rows=False)
            while batch := self._batch or await self._next_batch(channel):
                self._batch = batch
                # After a crash, a number that was not committed could go to another row.
                await self._move(run.position)
                await write(batch)
                self._batch, last = None, int(batch.numbers[-1])
                stamp = int(instants(batch.rows[run.job.stream.time_column])[-1])
                await self._move({"run": batch.run, "cqseq": last, "time": stamp, "shown": f"cqseq {last}"})
                run.works(has_moved_rows=True)

    def unsubscribe(self) -> None:
        if self._channel:
            self._channel.close()
        self._channel = self._batch = None

    async def _subscribe(self) -> Channel:
        run, is_archived = self._run, self._run.job.stream.archived
        await run.load()
        if run.position is None or not is_archived:
            await run.move({"run": uuid.uuid4().hex, "cqseq": 0, "time": None})
        assert run.position
        plan = await self._server.request(ResolveSink(run.job, run.position["cqseq"] if is_archived else None))
        return (await self._runtime.subscribe(plan, f"sink {run.job.connector.name}"))[0]

    async def _move(self, position: Position | None) -> None:
        try:
            await self._run.move(position)
        except SqlError as error:
            if error.state is not SqlState.DISK_FULL:
                self.unsubscribe()
            raise

    async def _next_batch(self, channel: Channel) -> Batch | None:
        """Return None when the server stops, and all has been delivered."""
        run = self._run
        while not channel.spool.rows:
            if channel.ended:
                self.unsubscribe()
                raise channel.error or SqlError(SqlState.UNDEFINED_TABLE, "its query has ended")
            if run.stopping.is_set():
                await self._runtime.link.request(Ping())
                if not channel.spool.rows:
                    return None
            channel.changed.clear()
            await first_of(channel.changed, run.stopping)
        deadline = time.monotonic() + self._linger / SECOND
        while (
            channel.spool.rows < self._most and (left := deadline - time.monotonic()) > 0 and not run.stopping.is_set()
        ):
            channel.changed.clear()
            await first_of(channel.changed, run.stopping, timeout=left)
        parts, count = [], 0
        while channel.spool.rows and count < self._most:
            parts.append(channel.take(self._most - count))
            count += len(parts[-1])
        rows = pa.concat_tables(parts).combine_chunks()
        assert run.position
        return Batch(rows.drop_columns(CQSEQ.name), rows[CQSEQ.name].to_numpy(), run.position["run"])
