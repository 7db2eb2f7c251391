"""Getting segments to the ingress port exactly once, over as many connections as that takes.

Each segment is followed by two syncs. A server that stops also answers, once, wherever it has got to; so only a
pair of answers shows that the segment arrived whole. Before those, the server is asked for the header that is then in
force, with which a new connection must open.
"""

import asyncio
import json
import os
import re
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress

from tailrace.cli.address import Address
from tailrace.cli.segments import Segment
from tailrace.formats.text.records import CUT_OFF, MAX_ROW_BYTES
from tailrace.model.errors import StartupError

OUTCOMES = ("accepted", "rejected", "late", "duplicate", "shed")
"""Each row has one. The server's other totals are parts of these."""
_ASK_FOR_HEADER = b"\\header\n"
_SYNCS = b"\\sync\n\\sync\n"
_WINDOW_BYTES, _WINDOW_SEGMENTS = 64 << 20, 1000
_PAUSE = 0.2


class _RefusedError(Exception):
    """The server has ended the connection with an error."""


class Delivery:
    """`first_line` is given the number of the first row. `report` is given a line of the input, and its fault."""

    def __init__(
        self,
        address: Address,
        first_line: Callable[[int], str],
        report: Callable[[int | None, str], None],
        patience: float,
        has_headers: bool,
    ) -> None:
        self.totals = Counter[str]()
        self.was_resumed = False
        self._address = address
        self._first_line = first_line
        self._report = report
        self._patience = patience
        self._questions = _ASK_FOR_HEADER * has_headers + _SYNCS
        self._unanswered: deque[Segment] = deque()
        self._headers: list[Segment] = []
        self._numbered = 0
        self._counted_twice = 0
        self._unsent = 0
        self._answered_at: float | None = None
        self._is_read = False
        self._failure: BaseException | None = None
        self._news = asyncio.Condition()

    async def run(self, segments: Iterator[Segment]) -> None:
        loop, last_refusal = asyncio.get_running_loop(), None
        threading.Thread(target=self._read_input, args=(segments, loop), daemon=True).start()
        broke_at, seen = 0.0, None
        while True:
            try:
                await self._attempt()
                break
            except (OSError, _RefusedError) as error:
                reason = "the server did not answer" if isinstance(error, TimeoutError) else _reason(error)
                if isinstance(error, _RefusedError) and (self._answered_at is None or (reason, seen) == last_refusal):
                    raise StartupError(reason) from None
                if self._answered_at != seen:
                    broke_at, seen = time.monotonic(), self._answered_at
                    self._report(None, f"{reason}; trying again for {self._patience:g} s")
                if seen is None or time.monotonic() - broke_at > self._patience:
                    raise self._address.unreachable(self._address.ingress_port, reason) from None
                last_refusal, self.was_resumed = (reason, seen), True
            await asyncio.sleep(_PAUSE)
        self.totals["duplicate"] = max(0, self.totals["duplicate"] - self._counted_twice)
        self.totals["rejected"] += self._unsent
        if self._failure:
            raise self._failure

    def bytes_done(self, read: int) -> int:
        """Roughly, given how many have been read."""
        return max(0, read - sum(len(each.data) for each in self._unanswered))

    def _read_input(self, segments: Iterator[Segment], loop: asyncio.AbstractEventLoop) -> None:
        """It has a thread, since a pipe or a pace may keep it waiting while a connection needs mending."""
        with suppress(RuntimeError, CancelledError):
            try:
                for segment in segments:
                    asyncio.run_coroutine_threadsafe(self._offer(segment), loop).result()
            except Exception as error:
                self._failure = error
            asyncio.run_coroutine_threadsafe(self._offer(None), loop).result()

    async def _offer(self, segment: Segment | None) -> None:
        def has_room() -> bool:
            waiting = self._unanswered
            return len(waiting) < _WINDOW_SEGMENTS and sum(len(each.data) for each in waiting) < _WINDOW_BYTES

        async with self._news:
            await self._news.wait_for(has_room)
            self._unanswered.extend([segment] if segment else [])
            self._unsent += segment.unsent if segment else 0
            self._is_read = segment is None
            self._news.notify_all()

    async def _attempt(self) -> None:
        reader, writer = await self._address.ingress()
        # For each segment that is on its way: its first line, as the server counts.
        places: deque[int] = deque()
        sending = asyncio.create_task(self._send(writer, places))
        try:
            await self._take_answers(reader, places)
        finally:
            sending.cancel()
            await asyncio.gather(sending, return_exceptions=True)
            writer.transport.abort()

    async def _send(self, writer: asyncio.StreamWriter, places: deque[int]) -> None:
        headers = [each.data for each in self._headers]
        writer.write(b"".join([self._first_line(self._numbered).encode(), b"\n", *headers]))
        line = sum(each.line_count for each in self._headers) + 1
        while True:
            async with self._news:
                await self._news.wait_for(lambda: len(self._unanswered) > len(places) or self._is_read)
            if len(self._unanswered) == len(places):
                break
            segment = self._unanswered[len(places)]
            places.append(line)
            line += segment.line_count + self._questions.count(b"\n")
            writer.writelines([segment.data, self._questions])
            await writer.drain()
        # Inside a quote that never closes, the server takes no control line until the feed has ended.
        writer.write(b"\\.\n")
        if writer.can_write_eof():
            writer.write_eof()
        elif self._unanswered:
            writer.write(b"\n" * MAX_ROW_BYTES)

    async def _take_answers(self, reader: asyncio.StreamReader, places: deque[int]) -> None:
        before, first_number, cut_off, is_paired = self.totals.copy(), self._numbered, 0, True
        header: str | None = None
        try:
            while (line := (await reader.readline()).decode(errors="replace")).endswith("\n"):
                if line.startswith("HEADER "):
                    header = json.loads(line.removeprefix("HEADER "))
                    continue
                if fault := re.match(r"ERROR line (\d+): (.*)", line):
                    cut_off += fault[2] == CUT_OFF
                    # A fault of a header that was sent again has been reported before.
                    if fault[2] != CUT_OFF and places and int(fault[1]) >= places[0]:
                        self._report(self._unanswered[0].line_at(int(fault[1]) - places[0]), fault[2])
                    continue
                if not line.startswith("OK "):
                    raise _RefusedError(line.removeprefix("ERROR ").strip())
                own = Counter({name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", line)})
                own["rejected"] -= cut_off
                self.totals, is_paired = before + own, not is_paired
                if self._is_read and not self._unanswered:
                    return
                if is_paired:
                    await self._acknowledge(first_number + row_count(own), places, header)
            raise ConnectionError("the server closed the connection")
        finally:
            self._counted_twice += first_number + row_count(self.totals) - row_count(before) - self._numbered

    async def _acknowledge(self, numbered: int, places: deque[int], header: str | None) -> None:
        segment, _ = self._unanswered.popleft(), places.popleft()
        if header:
            self._headers = [Segment(header.encode(), 0, header.count("\n"))]
        elif segment.may_be_header and numbered == self._numbered:
            self._headers.append(segment)
        self._numbered, self._answered_at = numbered, time.monotonic()
        async with self._news:
            self._news.notify_all()


def row_count(totals: Counter[str]) -> int:
    return sum(totals[name] for name in OUTCOMES)


def _reason(error: Exception) -> str:
    number = getattr(error, "errno", None)
    return os.strerror(number) if isinstance(error, ConnectionError) and number else str(error)
