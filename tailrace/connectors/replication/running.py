"""Keeping each replica running, in one task for all its sources. PostgreSQL's driver is loaded only for that."""

import asyncio
import importlib
import traceback
from collections import defaultdict
from collections.abc import Sequence

from tailrace.connectors.running import Runner
from tailrace.ipc.link import Link
from tailrace.ipc.messages import ConnectorNews
from tailrace.model.connectors import Job


class Replicas:
    def __init__(self, runtime: Link) -> None:
        self._runtime = runtime
        self._running: dict[str | None, tuple[list[Runner], asyncio.Future[None]]] = {}

    async def adjust(self, jobs: Sequence[Job]) -> None:
        """A replica starts again when any of its sources is made, altered or dropped."""
        wanted: dict[str | None, list[Job]] = defaultdict(list)
        for job in jobs:
            wanted[job.replica].append(job)
        known = {runner.job.connector: runner for runners, _ in self._running.values() for runner in runners}
        for name, (runners, task) in list(self._running.items()):
            if [each.job.connector for each in runners] != [job.connector for job in wanted.get(name, ())]:
                task.cancel()
                await asyncio.wait([task])
                del self._running[name]
        for oid in {each.oid for each in known} - {job.connector.oid for job in jobs}:
            self._runtime.send(ConnectorNews(oid, None))
        for name in wanted.keys() - self._running.keys():
            runners = [known.get(job.connector) or Runner(job, self._runtime) for job in wanted[name]]
            self._running[name] = runners, asyncio.ensure_future(self._run(runners))
            await asyncio.gather(*(runner.started.wait() for runner in runners))

    async def _run(self, runners: list[Runner]) -> None:
        await asyncio.gather(*(runner.stand_by() for runner in runners if not runner.job.is_running))
        if not (active := [runner for runner in runners if runner.job.is_running]):
            return
        for runner in active:
            runner.starts()

        async def attempt() -> None:
            try:
                following = await asyncio.to_thread(importlib.import_module, f"{__package__}.following")
                await following.follow(runners, self._runtime)
            except Exception as error:
                # The frames hold megabytes of rows, and are in a cycle with the error.
                traceback.clear_frames(error.__traceback__)
                for runner in active[1:]:
                    runner.fails(error)
                raise

        await active[0].keep_trying(attempt)
