"""The routes of the HTTP port."""

import asyncio
import base64
import json
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Self

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from tailrace.ipc.peer import is_loopback
from tailrace.model import system
from tailrace.model.definitions import Role
from tailrace.model.errors import SqlError, SqlState, denied
from tailrace.model.feeds import NOBODY, Credentials
from tailrace.server.health import Monitor
from tailrace.server.web import guard
from tailrace.server.web.metrics import CONTENT_TYPE, Metrics
from tailrace.server.web.port import HttpPort
from tailrace.server.web.posting import Posting, failure
from tailrace.server.web.runs import Run

log = logging.getLogger(__name__)

_STATIC = Path(__file__).with_name("static")
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
    "Server": "Tailrace",
}
_READ_BYTES = 512 << 10
_PARTING_SECONDS = 2.0
_STUCK_SECONDS = 5.0


class Site:
    def __init__(self, port: HttpPort) -> None:
        self._port = port
        self._database = port.database
        self._patience = port.options.limits.authentication_seconds
        self._logins = guard.Logins(port.database)
        self._metrics = Metrics(port)
        self._posting = Posting(port.database, self._basic_role, self._patience)
        self._monitor = Monitor()
        self._runs: set[Run] = set()
        self._silent: dict[object, asyncio.TimerHandle] = {}
        self._files = {f"/{path.relative_to(_STATIC)}": path for path in _STATIC.rglob("*.*")}
        self._files["/"] = _STATIC / "index.html"
        app = web.Application(middlewares=[web.middleware(lambda request, handler: self._guarded(request, handler))])
        app.on_response_prepare.append(_add_headers)
        app.router.add_get("/healthz", self._health)
        app.router.add_get("/metrics", self._scrape)
        app.router.add_post("/console/login", self._log_in)
        app.router.add_post("/console/check", self._check)
        app.router.add_post("/console/logout", self._log_out)
        app.router.add_get("/console/run", self._run)
        # A sender is told to go on only when it has passed the guard, and its target is known.
        app.router.add_post("/feeds/{name}{slash:/?}", self._posting.serve, expect_handler=_wait_for_handler)
        for route in self._files:
            app.router.add_get(route, self._file)
        log.addFilter(_is_our_fault)
        self._runner = web.AppRunner(
            app,
            access_log=None,
            logger=log,
            keepalive_timeout=self._patience,
            shutdown_timeout=_PARTING_SECONDS,
            auto_decompress=False,
            read_bufsize=_READ_BYTES,
        )

    @classmethod
    async def open(cls, port: HttpPort) -> Self:
        await (site := cls(port))._runner.setup()
        return site

    @property
    def connection_count(self) -> int:
        return len(self._runner.server.connections) if self._runner.server else 0

    def new_protocol(self) -> asyncio.Protocol:
        assert self._runner.server
        protocol = self._runner.server()

        def give_up() -> None:
            del self._silent[protocol]
            protocol.force_close()

        self._silent[protocol] = asyncio.get_running_loop().call_later(self._patience, give_up)
        return protocol

    async def stop(self) -> None:
        for run in self._runs:
            run.stop()
        await self._posting.stop()
        await self._runner.cleanup()

    async def _guarded(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        if timer := self._silent.pop(request.protocol, None):
            timer.cancel()
        if reason := guard.refusal(request.headers.get("Host", ""), request.headers.get("Origin"), self._port):
            return web.Response(status=403, text=f"{reason}\n")
        try:
            if request.path != "/healthz":
                self._database.access.check_transport(request.secure or is_loopback(request.remote or "0.0.0.0"))
            if request.method == "POST" and request.match_info.http_exception:
                message = "rows are posted to /feeds/ and the name of a stream or table"
                return failure(request, SqlError(SqlState.UNDEFINED_TABLE, message))
            if request.path.startswith("/feeds/") and request.match_info.http_exception:
                advice = f"rows are sent by POST, not {request.method}; curl's -T needs -X POST\n"
                return web.Response(status=405, text=advice, headers={"Allow": "POST"})
            return await handler(request)
        except SqlError as error:
            return web.Response(status=403, text=f"{error.message}\n")

    async def _file(self, request: web.Request) -> web.StreamResponse:
        path = self._files[request.path]
        media_type = _MEDIA_TYPES.get(path.suffix, "text/plain")
        return web.Response(body=path.read_bytes(), content_type=media_type, charset="utf-8")

    async def _health(self, _: web.Request) -> web.Response:
        links = {"runtime": self._database.runtime.link, **self._database.ports}
        down = [role for role, link in links.items() if link.closed.is_set()]
        if down:
            return web.Response(status=503, text=f"down: {', '.join(down)}\n")
        stuck = [f"stuck: {each}\n" for each in await self._monitor.stalls(links) if each.seconds > _STUCK_SECONDS]
        return web.Response(status=503 if stuck else 200, text="".join(stuck) or "ok\n")

    async def _scrape(self, request: web.Request) -> web.Response:
        try:
            role = await self._basic_role(request)
        except SqlError as error:
            return web.Response(status=401, text=f"{error.message}\n", headers=guard.CHALLENGE)
        if not role.may_read(system.STREAMS):
            raise denied("the metrics, which need pg_read_all_data")
        return web.Response(body=await self._metrics.text(), headers={"Content-Type": CONTENT_TYPE})

    async def _basic_role(self, request: web.Request) -> Role:
        given = _basic_credentials(request.headers.get("Authorization", ""))
        try:
            return await self._logins.check(given)
        except SqlError as error:
            _note_refusal(request, given, error)
            hint = "Use Basic authentication, in UTF-8, as curl -u does." if given.password is None else None
            raise SqlError(error.state, error.message, hint=hint) from None

    async def _log_in(self, request: web.Request) -> web.Response:
        fields = await self._texts(request)
        given = Credentials(fields.get("user"), fields.get("password"))
        try:
            token, role = await self._logins.log_in(given)
        except SqlError as error:
            _note_refusal(request, given, error)
            return web.json_response({"message": error.message}, status=401)
        # The oid tells a role from a later one of the same name.
        login = {"token": token, "role": f"{role.oid} {role.name}", "has_password": self._database.access.has_password}
        return web.json_response(login)

    async def _check(self, request: web.Request) -> web.Response:
        return web.json_response({"holds": self._logins.holds((await self._texts(request)).get("token", ""))})

    async def _log_out(self, request: web.Request) -> web.Response:
        self._logins.log_out((await self._texts(request)).get("token", ""))
        return web.json_response({})

    async def _run(self, request: web.Request) -> web.StreamResponse:
        self._runs.add(run := Run(self._database, self._logins.role_of, self._patience))
        try:
            return await run.serve(request)
        finally:
            self._runs.remove(run)

    async def _texts(self, request: web.Request) -> dict[str, str]:
        try:
            async with asyncio.timeout(self._patience):
                fields: Any = json.loads(await request.read())
            return {name: value.encode().decode() for name, value in fields.items()}
        except (ValueError, AttributeError, RecursionError, OSError):
            raise web.HTTPBadRequest(text="expected a JSON object of texts\n") from None


async def _wait_for_handler(_: web.Request) -> None:
    pass


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _basic_credentials(header: str) -> Credentials:
    scheme, _, encoded = header.partition(" ")
    try:
        user, _, password = base64.b64decode(encoded, validate=True).decode().partition(":")
    except ValueError:
        return NOBODY
    return Credentials(user, password) if scheme.lower() == "basic" else NOBODY


def _note_refusal(request: web.Request, given: Credentials, error: SqlError) -> None:
    if given.password is not None:
        log.warning("refused an HTTP request from %s: %r", request.remote, error.message[:200])


def _is_our_fault(record: logging.LogRecord) -> bool:
    """A client that does not speak HTTP has been told so."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
