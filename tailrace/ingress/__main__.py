"""The ingress process. It loads the readers of formats, and DuckDB with them, once the server is ready."""

from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from tailrace.ipc.imports import lasting_imports

with lasting_imports():
    from tailrace.connectors.replication.running import Replicas
    from tailrace.connectors.running import Connectors, Runner
    from tailrace.ipc.link import Link
    from tailrace.ipc.messages import RunConnectors
    from tailrace.ipc.peer import Peer
    from tailrace.ipc.process import Assignment, listen_until_stopped, run_child
    from tailrace.model.permits import Rights

if TYPE_CHECKING:
    from tailrace.ingress.feed import Credits
    from tailrace.ingress.posts import Posts


@cache
def _credits() -> "Credits":
    from tailrace.ingress.feed import new_credits

    return new_credits()


async def _run_source(runner: Runner) -> None:
    async def attempt() -> None:
        from tailrace.ingress.sources import run_source

        await run_source(runner)

    # The import can fail too, if senders hold all file descriptors.
    await runner.keep_trying(attempt)


async def main(assignment: Assignment) -> None:
    runtime = await Link.open(assignment.links["runtime"], lambda _: None)
    rights, connectors, replicas = Rights(), Connectors(runtime, _run_source, patience=0), Replicas(runtime)

    async def adjust(wanted: RunConnectors) -> None:
        await replicas.adjust([job for job in wanted.jobs if job.replica])
        await connectors.adjust(replace(wanted, jobs=[job for job in wanted.jobs if not job.replica]))

    async def serve(peer: Peer, server: Link) -> None:
        from tailrace.ingress.connection import serve_sender

        await serve_sender(peer, server, runtime, _credits(), rights, assignment.authentication_seconds)

    @cache
    def posts() -> "Posts":
        from tailrace.ingress.posts import Posts

        return Posts(runtime, _credits(), rights)

    await listen_until_stopped(
        assignment,
        runtime,
        serve,
        adjust,
        rights.update,
        "tailrace.ingress.connection",
        lambda call: posts().take(call),
    )


if __name__ == "__main__":
    run_child("ingress", main)
