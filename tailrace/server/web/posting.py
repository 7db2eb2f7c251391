"""POST /feeds/NAME: a body of rows for a stream or table. The ingress process reads them (`ingress/posts.py`)."""

import asyncio
import itertools
import json
from collections import deque
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any

from aiohttp import HttpVersion11, web
from aiohttp.http_exceptions import HttpProcessingError

from tailrace.formats.inflating import GZIP
from tailrace.formats.layouts import invalid_option
from tailrace.ipc.link import Link
from tailrace.ipc.messages import POST_WINDOW_BYTES, BodyEnd, BodyPart, Post, PostOutcome
from tailrace.model.definitions import Role
from tailrace.model.errors import SqlError, SqlState, runtime_lost, shutting_down
from tailrace.model.feeds import FeedTarget, Tally
from tailrace.server.clients.access import current_role
from tailrace.server.database import Database
from tailrace.server.web import bodies
from tailrace.server.web.guard import CHALLENGE
from tailrace.server.web.port import MAX_CONNECTIONS
from tailrace.sql.statements.planner import plan_post

MAX_POSTS = MAX_CONNECTIONS - 100
"""The other connections are left for the console and for health checks."""
_KEPT_TARGETS = 1000
_STOP_PATIENCE = 5.0
_PART_OVERHEAD = 1 << 10
_LOST_NEWLINES = "The body is one line. If it was a file, send it by --data-binary, since curl's -d drops newlines."
_JSON = "application/json"
_TOTALS = ("accepted", "rejected", "late", "duplicate", "shed", "behind", "missed")
_STATUSES = {
    SqlState.INVALID_PASSWORD: HTTPStatus.UNAUTHORIZED,
    SqlState.INVALID_AUTHORIZATION: HTTPStatus.FORBIDDEN,
    SqlState.INSUFFICIENT_PRIVILEGE: HTTPStatus.FORBIDDEN,
    SqlState.UNDEFINED_TABLE: HTTPStatus.NOT_FOUND,
    SqlState.UNDEFINED_SCHEMA: HTTPStatus.NOT_FOUND,
    SqlState.QUERY_CANCELED: HTTPStatus.REQUEST_TIMEOUT,
    SqlState.PROGRAM_LIMIT: HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    SqlState.FEATURE_NOT_SUPPORTED: HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
    SqlState.DISK_FULL: HTTPStatus.INSUFFICIENT_STORAGE,
    # The others go by the class of their SQLSTATE.
    **dict.fromkeys(("40", "55"), HTTPStatus.CONFLICT),
    **dict.fromkeys(("53", "57", "58"), HTTPStatus.SERVICE_UNAVAILABLE),
    "XX": HTTPStatus.INTERNAL_SERVER_ERROR,
}
_Options = tuple[tuple[str, str], ...]


class Posting:
    def __init__(self, database: Database, role_of: Callable[[web.Request], Awaitable[Role]], patience: float) -> None:
        self._database = database
        self._role_of = role_of
        self._patience = patience
        self._numbers = itertools.count()
        self._running: dict[_Body, asyncio.Future[None]] = {}
        self._catalog = database.catalog
        self._targets: dict[tuple[int, str, _Options], FeedTarget] = {}
        """Planning would cost a small POST more than all the rest. They hold for as long as `_catalog` does."""

    async def serve(self, request: web.Request) -> web.Response:
        if len(self._running) >= MAX_POSTS:
            return failure(request, SqlError(SqlState.TOO_MANY_CONNECTIONS, "too many POSTs are running"))
        body = _Body(request, self._patience)
        self._running[body] = asyncio.get_running_loop().create_future()
        try:
            return await self._feed(request, body)
        except SqlError as error:
            return failure(request, error)
        finally:
            self._running.pop(body).set_result(None)

    async def stop(self) -> None:
        """End the bodies that are still coming, and wait until each has its answer."""
        for body in self._running:
            body.stop()
        if self._running:
            await asyncio.wait(self._running.values(), timeout=_STOP_PATIENCE)

    async def _feed(self, request: web.Request, body: "_Body") -> web.Response:
        role = await self._role_of(request)
        given = _query_options(request)
        declared = bodies.options_of(request, given, head=b"")
        is_compressed = bodies.is_declared_compressed(request.headers)
        if request.version == HttpVersion11 and request.headers.get("Expect", "").lower() == "100-continue":
            # The options are checked once the format is known, but a wrong name need not cost the sender its upload.
            await self._target(request, role, declared if "format" in given else {})
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0
        head = await body.read()
        while len(head) < bodies.HEAD_BYTES and not body.end:
            if not bodies.is_undecided(bodies.plain_head(head, is_compressed)):
                break
            head += await body.read()
        plain = bodies.plain_head(head, is_compressed)
        target = await self._target(request, role, bodies.options_of(request, given, plain))
        if self._database.runtime.link.closed.is_set():
            raise runtime_lost()
        is_compressed = bool(head) and (is_compressed or head.startswith(GZIP))
        post = Post(target, f"the POST from {request.remote}", is_compressed)
        outcome = await _pass_on(self._database.ports["ingress"], next(self._numbers), post, head, body)
        tally = outcome.tally
        # A file on one line is refused as a row, or else passes for a header.
        is_unread = not (_taken(tally) or tally.late) and (tally.rejected or target.layout.is_delimited)
        may_be_joined = is_unread and not outcome.error and bodies.may_have_lost_newlines(request, plain)
        return _answer(request, outcome, _LOST_NEWLINES if may_be_joined else None)

    async def _target(self, request: web.Request, role: Role, options: dict[str, str]) -> FeedTarget:
        catalog, name = self._database.catalog, request.match_info["name"]
        if catalog is not self._catalog or len(self._targets) >= _KEPT_TARGETS:
            self._catalog, self._targets = catalog, {}
        targets, key = self._targets, (role.oid, name, tuple(options.items()))
        if key not in targets:
            targets[key] = await self._database.think(plan_post, name, options, catalog, current_role(role, catalog))
        return targets[key]


class _Body:
    def __init__(self, request: web.Request, patience: float) -> None:
        self._content = request.content
        self._patience = patience
        self._timeout: asyncio.Timeout | None = None
        self._is_stopping = False
        self.end: BodyEnd | None = None
        self.error: SqlError | None = None
        """Why it is not whole."""

    async def read(self) -> bytes:
        """Return the bytes that have come, which are none only at the `end`."""
        try:
            data = self._content.read_nowait()
            if not (data or self._content.at_eof() or self._is_stopping):
                async with asyncio.timeout(self._patience) as self._timeout:
                    data = await self._content.readany()
        except TimeoutError:
            self._cut(SqlError(SqlState.QUERY_CANCELED, f"no more of the body came within {self._patience:g} s"))
            return b""
        except (OSError, HttpProcessingError, web.RequestPayloadError):
            self._cut(SqlError(SqlState.PROTOCOL_VIOLATION, "the body was cut off, or its chunks are malformed"))
            return b""
        finally:
            self._timeout = None
        if self._content.at_eof():
            self.end = BodyEnd.WHOLE
        elif self._is_stopping:
            self._cut(shutting_down())
        return data

    def stop(self) -> None:
        self._is_stopping = True
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(0)

    def _cut(self, error: SqlError) -> None:
        self.end, self.error = (BodyEnd.STOPPING, shutting_down()) if self._is_stopping else (BodyEnd.CUT_OFF, error)


async def _pass_on(ingress: Link, number: int, post: Post, head: bytes, body: _Body) -> PostOutcome:
    """The client is held back while ingress has a window's worth that it has not taken."""
    unanswered: deque[tuple[asyncio.Future[PostOutcome | None], int]] = deque()
    waiting, has_ended = 0, False

    def send(data: bytes, end: BodyEnd | None, opening: Post | None = None) -> None:
        nonlocal waiting, has_ended
        answer = ingress.request(BodyPart(number, data, end, opening))
        # Only the first answer that is an error is looked at.
        answer.add_done_callback(lambda done: done.cancelled() or done.exception())
        unanswered.append((answer, size := max(len(data), _PART_OVERHEAD)))
        waiting, has_ended = waiting + size, end is not None

    send(head, body.end, post)
    try:
        while True:
            while unanswered and (has_ended or waiting >= POST_WINDOW_BYTES or unanswered[0][0].done()):
                answer, size = unanswered.popleft()
                waiting -= size
                if outcome := await answer:
                    return PostOutcome(outcome.tally, outcome.refusals, outcome.error or body.error)
            send(await body.read(), body.end)
    finally:
        if not has_ended:
            send(b"", BodyEnd.CUT_OFF)


def _query_options(request: web.Request) -> dict[str, str]:
    options = {name.lower(): value for name, value in request.query.items()}
    if len(options) < len(request.query):
        raise invalid_option("an option is given twice")
    if options.keys() & {"user", "password"}:
        raise invalid_option("give the user and password by Basic authentication, since URLs end up in logs")
    if options.get("header") == "":
        options["header"] = "true"
    return options


def failure(request: web.Request, error: SqlError) -> web.Response:
    return _answer(request, PostOutcome(Tally(), [], error))


def _taken(tally: Tally) -> int:
    return tally.accepted + tally.duplicate + tally.shed


def _answer(request: web.Request, outcome: PostOutcome, hint: str | None = None) -> web.Response:
    """A body of which some rows were taken has succeeded, since sending it again would count those twice."""
    tally, status, headers = outcome.tally, HTTPStatus.OK, {}
    fields: dict[str, Any] = {name: getattr(tally, name) for name in _TOTALS}
    fields["refusals"] = [
        {"line": each.line, "sqlstate": each.state, "message": each.detail} for each in outcome.refusals
    ]
    if error := outcome.error:
        fields = {"error": error.as_line(), "sqlstate": error.state, **fields}
        status = _STATUSES.get(error.state) or _STATUSES.get(error.state[:2], HTTPStatus.BAD_REQUEST)
    elif hint:
        fields, status = {"hint": hint, **fields}, HTTPStatus.UNPROCESSABLE_ENTITY
    elif tally.rejected + tally.late and not _taken(tally):
        status = HTTPStatus.UNPROCESSABLE_ENTITY
    if status is HTTPStatus.UNAUTHORIZED:
        headers = CHALLENGE
    elif status is HTTPStatus.SERVICE_UNAVAILABLE:
        headers = {"Retry-After": "1"}
    response = web.Response(status=status, headers=headers, text=json.dumps(fields) + "\n", content_type=_JSON)
    if not request.content.is_eof():
        response.force_close()
    return response
