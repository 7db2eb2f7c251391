"""Server-sent events and WebSockets, with no server of ours."""

import asyncio
import contextlib
import importlib
import math
import random

import pytest

from tailrace.connectors.interface import ConnectorError
from tailrace.connectors.web import events, websocket
from tailrace.connectors.web.event_stream import EventStream
from tests.connectors.file_drivers import new_job
from tests.far_ends import TS, web
from tests.far_ends.common import Listening, json_message

ROW = f'{{"n": %d, "ts": "{TS}"}}'.encode()


class Run:
    """One attempt of a source, until it fails. `serve` is called for each connection in turn."""

    def __init__(self, scheme, serves, options="", position=None):
        self.numbers, self.warnings, self.position = [], [], position
        waiting = list(serves)

        def serve(link):
            with link, link.makefile("rb") as incoming:
                waiting.pop(0)(link, incoming)

        with contextlib.ExitStack() as stack, pytest.raises(ConnectorError) as self.raised:
            url = f"{scheme}://127.0.0.1:{Listening(stack, serve).port}/hush?key=hush"
            asyncio.run(self._read(new_job(None, f"SOURCE c FROM '{url}' INTO s {options}")))
        self.error = str(self.raised.value)
        assert "hush" not in self.error

    async def _read(self, job):
        async for piece in importlib.import_module(f"tailrace.connectors.{job.kind.module}").read(job, self.position):
            self.numbers += [n for each in piece.events for n in each.rows["n"].to_pylist()]
            self.warnings += filter(None, [piece.warning])
            self.position = piece.position or self.position


def answering(data, asked=None):
    def serve(link, incoming):
        headers = web.read_headers(incoming)
        if asked is not None:
            asked.append(headers.get("last-event-id"))
        link.sendall(data)

    return serve


def sending(body, asked=None):
    return answering(web.EVENTS_HEAD + b"retry: 1\n\n" + body, asked)


GONE = answering(b"HTTP/1.1 503 No\r\nContent-Length: 0\r\n\r\n")


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_events_mean_the_same_wherever_their_bytes_are_cut(newline):
    text = b"\xef\xbb\xbfdata:a\ndata\ndata:  b\n\n: note\n\nevent: x\nid: 1\nother: 2\ndata: c\n\nid: 2\0\ndata: d\n\n"
    text += b"event: y\n\ndata: %b\nid: 3\n\nretry: 20\nretry: soon\nid\n\nid: 4\ndata: cut\n" % (b"e" * 100)
    expected = [(b"message", b"a\n\n b", None), (b"x", b"c", b"1"), (b"message", b"d", None)]
    expected += [(b"message", None, b"3"), (b"message", b"", b"")]
    text = text.replace(b"\n", newline)
    for size in (1, 2, 3, 7, len(text)):
        stream = EventStream(b"0", most_bytes=50)
        assert [each for at in range(0, len(text), size) for each in stream.feed(text[at : at + size])] == expected
        assert (stream.last_id, stream.retry) == (b"", 20)


def test_a_source_goes_on_after_the_last_whole_event():
    asked = []
    first = b"id: a\nevent: trade\ndata: %b\n\nid: b\nevent: ping\ndata: x\n\nid: c\nevent: trade\ndata: %b\n"
    serves = [sending(first % (ROW % 1, ROW % 2), asked), sending(b"id: c\ndata: %b\n\n" % (ROW % 2), asked), GONE]
    run = Run("http", serves, "WITH (events = 'trade, message')")
    assert (run.numbers, asked, run.warnings) == ([1, 2], [None, "b"], [])
    assert (run.error, run.raised.value.pause, run.position["id"]) == (
        "the answer was 503 Service Unavailable",
        0.05,
        "c",
    )


def test_what_a_reconnect_may_cost_is_reported(monkeypatch):
    def numbered(ids):
        return sending(b"".join(b"id: %d\ndata: %b\n\n" % (each, ROW % each) for each in ids))

    [warning] = Run("http", [sending(b"data: %b\n\n" % (ROW % 1)), sending(b""), GONE]).warnings
    assert "no id" in warning
    [warning] = Run("http", [numbered(range(5)), numbered([5]), numbered([9]), GONE]).warnings
    assert "after id 5, the server went on with 9" in warning
    monkeypatch.setattr(events, "MAX_MESSAGE_BYTES", 100)
    run = Run("http", [sending(b"data: %b\n\ndata: %b\n\n" % (b"x" * 200, ROW % 1)), GONE])
    assert run.numbers == [1] and "was skipped" in run.warnings[0]


def test_a_server_says_when_to_come_back():
    busy = answering(b"HTTP/1.1 429 No\r\nRetry-After: 60\r\nContent-Length: 0\r\n\r\n")
    assert [Run(scheme, [busy]).raised.value.pause for scheme in ("http", "ws")] == [60, 60]
    assert Run("http", [sending(b""), answering(b"HTTP/1.1 204 No\r\n\r\n")]).raised.value.pause == math.inf


def test_a_page_and_a_silent_server_are_errors():
    def fall_silent(link, incoming):
        sending(b"")(link, incoming)
        incoming.read()

    assert "is text/html" in Run("http", [answering(b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n")]).error
    assert "not HTTP" in Run("http", [answering(b"hello\r\n\r\n")]).error
    # On a slow machine, the answer's head may miss the time too.
    assert Run("http", [fall_silent], "WITH (timeout = '200 ms')").error.startswith(
        ("the server was silent", "the other")
    )


def test_a_websocket_is_subscribed_to_and_its_pings_are_answered():
    heard = []

    def serve(link, incoming):
        web.accept_websocket(link, incoming)
        link.sendall(web.frame(web.PING, b"there?"))
        heard.extend([web.read_frame(incoming), web.read_frame(incoming)])
        halves = web.frame(web.TEXT, (ROW % 1)[:9], is_last=False) + web.frame(0, (ROW % 1)[9:])
        link.sendall(halves + web.frame(web.BINARY, json_message(3).encode()) + web.frame(web.CLOSE, b"\x03\xe9bye"))
        incoming.read()

    run = Run("ws", [serve], "WITH (first_line = 'trades')")
    assert (sorted(heard), run.numbers, run.warnings) == ([(web.TEXT, b"trades"), (web.PONG, b"there?")], [1, 3], [])
    assert run.error == "the server closed the WebSocket with code 1001 bye"
    assert "are lost" in Run("ws", [serve], "WITH (first_line = 'trades')", run.position).warnings[0]


def test_a_websocket_that_is_silent_or_sends_too_much_is_given_up(monkeypatch):
    def sending_frames(data):
        def serve(link, incoming):
            web.accept_websocket(link, incoming)
            link.sendall(data)
            incoming.read()

        return serve

    assert Run("ws", [sending_frames(b"")], "WITH (timeout = '100 ms')").error == "the server did not answer a ping"
    monkeypatch.setattr(websocket, "MAX_MESSAGE_BYTES", 1000)
    run = Run("ws", [sending_frames(web.frame(web.TEXT, ROW % 1) + web.frame(web.BINARY, random.randbytes(2000)))])
    assert run.numbers == [1] and run.error.startswith("a message has over")
    assert Run("ws", [GONE]).error == "the answer was 503 Service Unavailable, and no WebSocket"
