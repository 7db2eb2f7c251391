"""The runtime's event loop, which only routes: to the engine, or to the one-time workers."""

from pathlib import Path

import pyarrow as pa

from tailrace.catalog.folder import DataFolder
from tailrace.duck.functions import load_functions
from tailrace.ipc import messages
from tailrace.ipc.link import Call, Link
from tailrace.ipc.process import Assignment, run_child
from tailrace.model import system
from tailrace.model.definitions import SystemTable
from tailrace.runtime.engine import Engine
from tailrace.runtime.journal import Journal
from tailrace.runtime.one_time import OneTimeRunner
from tailrace.runtime.storage import Storage


async def main(assignment: Assignment) -> None:
    if assignment.functions:
        load_functions(assignment.functions)
    folder = DataFolder(Path(assignment.data))
    storage, journal = Storage(folder), Journal()
    engine = Engine(storage, journal, folder.scratch)

    def read_system_table(table: SystemTable) -> pa.Table:
        return engine.graph.stream_rows() if table == system.STREAMS else journal.read(table)

    one_time = OneTimeRunner(storage, read_system_table)

    def route(call: Call) -> None:
        match message := call.message:
            case messages.Ping():
                call.reply()
            case messages.Load():
                call.reply(storage.definitions())
            case messages.Execute():
                one_time.execute(call, message)
            case messages.EndTransaction():
                one_time.end_transaction(call, message)
            case messages.Cancel() if call.link is links["server"]:
                one_time.cancel(message.channel)
                engine.inbox.put(call)
            case _:
                engine.inbox.put(call)

    links = {name: await Link.open(end, route) for name, end in assignment.links.items()}
    await links["server"].closed.wait()
    storage.close()


if __name__ == "__main__":
    run_child("runtime", main)
