"""`tailrace demo`: a server of its own, simulated trades over the ingress port, and a live VWAP over SQL."""

import asyncio
import contextlib
import signal
import socket
import sys
import tempfile
from argparse import Namespace
from collections.abc import AsyncIterator
from typing import Any

import psycopg
from rich.console import Console
from rich.live import Live
from rich.table import Table

from tailrace.cli.arguments import DEFAULT_PORTS
from tailrace.cli.simulate import TRADES_PER_SECOND, trades
from tailrace.model.errors import StartupError

_WINDOWS_WITHOUT_TERMINAL = 4
_STREAM = "CREATE STREAM trades (symbol varchar(5), price double precision, volume integer, qtime timestamp CQTIME)"
_VWAP = """SELECT symbol, sum(price * volume) / sum(volume) AS vwap, count(*) AS trades, window_end() AS t
FROM trades < VISIBLE '10 seconds' ADVANCE '1 second' >
GROUP BY symbol ORDER BY symbol"""


def run(_: Namespace) -> None:
    with tempfile.TemporaryDirectory(prefix="tailrace-demo-") as data:
        asyncio.run(_run_until_signalled(data))


async def _run_until_signalled(data: str) -> None:
    flags = [f"--{name}={port if _is_free(port) else 0}" for name, port in DEFAULT_PORTS.items()]
    command = [sys.executable, "-P", "-m", "tailrace", "serve", "--data", data, "--host", "127.0.0.1", *flags]
    server = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE, process_group=0)
    show = asyncio.create_task(_demonstrate(server))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, show.cancel)
    try:
        with contextlib.suppress(asyncio.CancelledError):
            await show
    finally:
        with contextlib.suppress(ProcessLookupError):
            server.terminate()
        await server.wait()


async def _demonstrate(server: asyncio.subprocess.Process) -> None:
    assert server.stdout
    if not (ready := (await server.stdout.readline()).decode()):
        raise StartupError("the demo's server did not start")
    ports = {word.partition("=")[0]: int(word.rpartition(":")[2]) for word in ready.split()[2:]}
    console = Console(highlight=False, markup=False, soft_wrap=True)
    try:
        async with await psycopg.AsyncConnection.connect(host="127.0.0.1", port=ports["sql"], autocommit=True) as sql:
            await sql.execute(_STREAM)
            await sql.execute(f"CREATE ACTIVE TABLE vwap REPLACE AS {_VWAP}")
            await sql.execute(f"DECLARE live CURSOR FOR {_VWAP}")
            console.print(
                f"{TRADES_PER_SECOND:,} simulated trades a second go to port {ports['ingress']}. This runs on them:"
            )
            console.print(f"\n{_VWAP}\n", style="cyan")
            console.print(f"Console:  http://127.0.0.1:{ports['http']}", style="bold")
            console.print(f"Join in:  psql -h 127.0.0.1 -p {ports['sql']}", style="bold")
            console.print("and try:  SELECT * FROM vwap;\n")
            feeding = asyncio.create_task(_feed(ports["ingress"]))
            try:
                await _show(_windows(sql), console)
            finally:
                feeding.cancel()
                await asyncio.gather(feeding, return_exceptions=True)
    except psycopg.Error as error:
        raise StartupError(f"the demo stopped: {error}") from error


async def _feed(port: int) -> None:
    _, writer = await asyncio.open_connection("127.0.0.1", port)
    batches = trades()
    with contextlib.closing(writer):
        writer.write(b"trades\n")
        while True:
            writer.write(await asyncio.to_thread(next, batches))
            await writer.drain()


async def _windows(sql: psycopg.AsyncConnection[Any]) -> AsyncIterator[Table]:
    while True:
        rows = await (await sql.execute("FETCH ALL FROM live")).fetchall()
        end = rows[-1][-1]
        table = Table("symbol", title=f"10 seconds to {end:%H:%M:%S} UTC")
        table.add_column("vwap", justify="right")
        table.add_column("trades", justify="right")
        for symbol, vwap, count, _ in (row for row in rows if row[-1] == end):
            table.add_row(symbol, f"{vwap:10.2f}", f"{count:,}")
        yield table


async def _show(windows: AsyncIterator[Table], console: Console) -> None:
    if not sys.stdout.isatty():
        for _ in range(_WINDOWS_WITHOUT_TERMINAL):
            console.print(await anext(windows))
        return
    console.print("Ctrl-C stops the demo.\n")
    with Live(console=console, auto_refresh=False) as live:
        async for table in windows:
            live.update(table, refresh=True)


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True
