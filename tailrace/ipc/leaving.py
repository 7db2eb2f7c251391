"""Telling a client that has gone from one that has only closed its sending half, as `nc -N` does.

TCP says the same for both, but a closed socket answers any data with a reset. With nothing to send, one byte of
urgent data asks the question: it travels apart from the stream, and a reader never sees it. A second could push the
first into the stream, so a client that leaves later is found by keep-alive, once its system has forgotten the socket.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress

_CHECK_SECONDS, _ANSWER_SECONDS = 1.0, 0.1
_KEEP_ALIVE_SECONDS = 10


async def close_when_gone(transport: asyncio.Transport, may_ask: Callable[[], bool]) -> None:
    """For a connection on which the client will send no more. Most have ended before the first check."""
    await asyncio.sleep(_CHECK_SECONDS)
    if transport.is_closing():
        return
    own = transport.get_extra_info("socket")
    with suppress(OSError):
        for name in ("TCP_KEEPIDLE", "TCP_KEEPINTVL"):
            if option := getattr(socket, name, None):
                own.setsockopt(socket.IPPROTO_TCP, option, _KEEP_ALIVE_SECONDS)
    try:
        if may_ask():
            with suppress(BlockingIOError), own.dup() as copy:
                copy.send(b"\n", socket.MSG_OOB | socket.MSG_DONTWAIT)
        await asyncio.sleep(_ANSWER_SECONDS)
        while not transport.is_closing() and not own.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            await asyncio.sleep(_CHECK_SECONDS)
    except ConnectionError:
        pass
    if not transport.is_closing():
        transport.abort()
