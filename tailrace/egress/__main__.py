"""The egress process. It loads the writers of formats, and DuckDB with them, at its first reader or sink."""

from pathlib import Path

from tailrace.ipc.imports import lasting_imports

with lasting_imports():
    from tailrace.catalog.folder import DataFolder
    from tailrace.connectors.running import Connectors
    from tailrace.egress.sinks import run_sink
    from tailrace.ipc.channels import RuntimeClient
    from tailrace.ipc.link import Link
    from tailrace.ipc.peer import Peer
    from tailrace.ipc.process import Assignment, listen_until_stopped, run_child

# A sink that is stopped in mid-write would repeat those rows.
_LAST_WRITE_SECONDS = 5.0


async def main(assignment: Assignment) -> None:
    runtime = RuntimeClient(DataFolder(Path(assignment.data)).scratch, assignment.budget)
    await runtime.connect(assignment.links["runtime"])

    async def serve(peer: Peer, server: Link) -> None:
        from tailrace.egress.connection import serve_reader

        await serve_reader(peer, server, runtime, assignment.authentication_seconds)

    sinks = Connectors(runtime.link, lambda runner: run_sink(runner, runtime.link), _LAST_WRITE_SECONDS)
    await listen_until_stopped(assignment, runtime.link, serve, sinks.adjust, runtime.note_roles)


if __name__ == "__main__":
    run_child("egress", main)
