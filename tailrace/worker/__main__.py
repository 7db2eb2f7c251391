"""A local worker. Its event loop only passes orders on, so it answers a heartbeat whatever its partitions do."""

import os
from pathlib import Path

from tailrace.ipc.imports import lasting_imports

with lasting_imports():
    from tailrace.catalog.folder import OWNER_ONLY_UMASK, DataFolder
    from tailrace.ipc.link import Call, Link
    from tailrace.ipc.process import Assignment, run_child
    from tailrace.worker.site import new_host


async def main(assignment: Assignment) -> None:
    os.umask(OWNER_ONLY_UMASK)
    scratch = DataFolder(Path(assignment.data)).workers / str(os.getpid())
    # Its parent is the runtime, and that one's is the supervisor.
    host = new_host(scratch, assignment.budget, assignment.workers, assignment.functions, generations=2)

    def receive(call: Call) -> None:
        host.receive(call.message).add_done_callback(lambda done: call.reply(done.result()))

    await (await Link.open(assignment.links["runtime"], receive)).closed.wait()


if __name__ == "__main__":
    run_child("worker", main)
