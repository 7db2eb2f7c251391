"""Two things that asyncio lacks."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


async def first_of(*events: asyncio.Event, timeout: float | None = None) -> None:
    """Wait until one of the events is set, or the time is up."""
    if any(event.is_set() for event in events):
        return
    loop = asyncio.get_running_loop()
    woken: asyncio.Future[bool] = loop.create_future()
    timer = None if timeout is None else loop.call_later(timeout, _wake, woken)
    # One future joins the waiters of all, as in `Event.wait`. A task for each would cost ten times as much.
    queues = [event._waiters for event in events]
    for waiters in queues:
        waiters.append(woken)
    try:
        await woken
    finally:
        if timer:
            timer.cancel()
        for waiters in queues:
            waiters.remove(woken)


def _wake(future: asyncio.Future[bool]) -> None:
    if not future.done():
        future.set_result(True)


_background: set[asyncio.Task[Any]] = set()


def in_background(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start a task, and hold it: the event loop alone would let it be collected."""
    task = asyncio.create_task(work)
    _background.add(task)
    task.add_done_callback(_background.discard)
    return task
