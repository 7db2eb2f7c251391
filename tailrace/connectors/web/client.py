"""Connecting to a web server, and receiving from it while the last batch is being committed."""

import asyncio
import base64
import os
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from http.client import responses

import aiohttp

from tailrace.connectors.interface import PATIENCE, ConnectorError
from tailrace.model.connectors import Job
from tailrace.model.times import SECOND, parse_duration

MAX_MESSAGE_BYTES = 16 << 20
LONGEST_PAUSE = 3600.0
"""The most seconds for which a server can ask to be left alone."""
_AHEAD_BYTES = 16 << 20
_MESSAGE_OVERHEAD = 100


def silence_of(job: Job) -> float:
    """Return the seconds after which a server that has sent nothing counts as gone."""
    return parse_duration(job.options.get("timeout", "1 minute")) / SECOND


def url_of(job: Job) -> str:
    return f"{job.url.scheme}://{job.url.address}{job.url.target.reveal()}"


def refused(status: int, headers: Mapping[str, str], more: str = "") -> ConnectorError:
    error = ConnectorError(f"the answer was {status} {responses.get(status, '')}".strip() + more)
    if (seconds := headers.get("Retry-After", "")).isdecimal():
        error.pause = min(float(seconds), LONGEST_PAUSE)
    return error


@asynccontextmanager
async def session_for(job: Job) -> AsyncIterator[aiohttp.ClientSession]:
    """The library's errors are put in other words, since its own show the URL, which may hold a secret."""
    headers = {"User-Agent": "Tailrace"}
    if authorization := job.secret_option("authorization"):
        headers["Authorization"] = authorization.reveal().strip()
    elif login := job.url.login:
        headers["Authorization"] = "Basic " + base64.b64encode(f"{login[0]}:{login[1].reveal()}".encode()).decode()
    timeout = aiohttp.ClientTimeout(connect=PATIENCE)
    try:
        async with aiohttp.ClientSession(headers=headers, timeout=timeout) as session:
            yield session
    except aiohttp.WSServerHandshakeError as error:
        raise refused(error.status, error.headers or {}, ", and no WebSocket") from None
    except aiohttp.ClientError as error:
        raise ConnectorError(_description(error)) from None


def _description(error: aiohttp.ClientError) -> str:
    match error:
        case aiohttp.ClientConnectorCertificateError(certificate_error=ssl.SSLCertVerificationError() as cause):
            return f"the server's certificate is not trusted: {cause.verify_message}"
        case aiohttp.ClientSSLError():
            return "TLS could not be set up"
        case aiohttp.ClientConnectorDNSError():
            return "the host's name is not known"
        case TimeoutError():
            return "the other end did not answer in time"
        case aiohttp.ClientOSError(errno=int(number)):
            return os.strerror(number)
        case aiohttp.TooManyRedirects() | aiohttp.RedirectClientError():
            return "its redirects lead nowhere"
        case aiohttp.InvalidURL():
            return "the URL is not valid"
        case aiohttp.ClientResponseError():
            return "the answer was not HTTP"
    return "the connection broke"


async def in_batches(arrivals: AsyncIterator[bytes]) -> AsyncGenerator[list[bytes], None]:
    """Yield all that has arrived since the last time. An error is raised only after what arrived before it."""
    waiting: list[bytes] = []
    size = 0
    has_news, has_room = asyncio.Event(), asyncio.Event()

    async def receive() -> None:
        nonlocal size
        async for each in arrivals:
            waiting.append(each)
            size += len(each) + _MESSAGE_OVERHEAD
            has_news.set()
            if size >= _AHEAD_BYTES:
                has_room.clear()
                await has_room.wait()

    receiving = asyncio.create_task(receive())
    receiving.add_done_callback(lambda _: has_news.set())
    try:
        while waiting or not receiving.done():
            if waiting:
                batch, waiting, size = waiting, [], 0
                has_room.set()
                yield batch
            else:
                has_news.clear()
                await has_news.wait()
        receiving.result()
    finally:
        receiving.cancel()
        await asyncio.gather(receiving, return_exceptions=True)
