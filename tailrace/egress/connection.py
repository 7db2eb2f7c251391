"""The egress port's protocol: one line in, then CSV out until the reader leaves."""

import asyncio
from contextlib import closing

from tailrace.egress.listing import listed
from tailrace.formats.values.render import concatenated, render_header, render_rows
from tailrace.ipc.channels import PAGE_ROWS, Channel, RuntimeClient
from tailrace.ipc.link import Link
from tailrace.ipc.messages import Ping, ResolveReader
from tailrace.ipc.peer import Peer
from tailrace.ipc.starting import reads_changes, until_started
from tailrace.ipc.tasks import first_of
from tailrace.model.errors import SqlError, shutting_down
from tailrace.model.feeds import TextLayout
from tailrace.plan.plans import QueryPlan
from tailrace.plan.views import SubscriptionPlan


async def serve_reader(peer: Peer, server: Link, runtime: RuntimeClient, patience: float) -> None:
    peer.notice_leaving()
    try:
        if (first_line := await peer.read_first_line(patience)) or not peer.finished.is_set():
            plan, layout = await server.request(ResolveReader(first_line, peer.is_private))
            channel, _ = await runtime.subscribe(plan, plan.text)
            with closing(channel), listed(peer, channel, plan.text, server):
                if reads_changes(plan):
                    await _await_start(peer, channel, plan, runtime)
                await _send_results(peer, channel, plan, layout, runtime)
    except SqlError as error:
        await peer.close_after(f"ERROR {error.as_line()}\n")


async def _await_start(
    peer: Peer, channel: Channel, plan: QueryPlan | SubscriptionPlan, runtime: RuntimeClient
) -> None:
    """The header tells a reader of changes that it will get each later commit."""
    started, done = asyncio.ensure_future(until_started(plan, channel, runtime.link)), asyncio.Event()
    started.add_done_callback(lambda _: done.set())
    await first_of(done, peer.lost, peer.stopping)
    if started.cancel():
        raise shutting_down()
    started.result()


async def _send_results(
    peer: Peer, channel: Channel, plan: QueryPlan | SubscriptionPlan, layout: TextLayout, runtime: RuntimeClient
) -> None:
    """A reader may close its sending half and read on, as `nc -N` does, so it has left only once it is lost."""
    peer.write(concatenated(render_header(plan.columns, layout)))
    while not peer.lost.is_set():
        channel.changed.clear()
        if channel.spool.rows:
            peer.write(concatenated(render_rows(channel.take(PAGE_ROWS), plan.columns, layout)))
            await peer.drain()
        elif channel.error:
            raise channel.error
        elif channel.ended:
            return
        elif peer.stopping.is_set():
            await runtime.link.request(Ping())
            channel.cancel(shutting_down())
        else:
            await first_of(channel.changed, peer.lost, peer.stopping)
