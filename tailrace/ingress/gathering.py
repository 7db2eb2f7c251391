"""Small messages from a stream's many senders, read and sent to the runtime together, in their order of arrival.

A batch costs about as much for one row as for a thousand. So after each there is a pause, which grows with the number
of senders that have lately been heard, and ends early once all of those are waiting. A lone sender has none.
"""

import asyncio
import copy
import time
from collections import OrderedDict, defaultdict
from functools import partial
from typing import Any, NamedTuple

from tailrace.formats.text.decoded import Decoded
from tailrace.formats.text.together import Unread, read_together
from tailrace.ingress.feed import Content, Credits, Feed
from tailrace.ipc.link import Link
from tailrace.ipc.messages import Gathered, Heartbeat, Rows, Settle, SettleAll, alike_runs
from tailrace.model.definitions import Stream
from tailrace.model.feeds import MAX_REFUSALS, Producer
from tailrace.model.times import SECOND

_SMALL_BYTES = 64 << 10
_RECENT_SECONDS = 1.0
_PAUSE_PER_SENDER, _SHORTEST_PAUSE, _LONGEST_PAUSE = 0.00025, 0.001, 0.1


class _Held(NamedTuple):
    feed: "GatheredFeed"
    content: Content
    answer: asyncio.Future[Any]


class Gatherer:
    """One for each stream. What it holds counts against the feeds' credit."""

    def __init__(self, stream: Stream, runtime: Link) -> None:
        self._stream = stream.oid
        self._runtime = runtime
        # A pause must not pass for the senders' silence.
        self._longest_pause = _LONGEST_PAUSE if stream.idle is None else min(_LONGEST_PAUSE, stream.idle / SECOND / 2)
        self._heard: OrderedDict[GatheredFeed, float] = OrderedDict()
        """When each recent sender last sent, the oldest first."""
        self._held: list[_Held] = []
        self._waiting: set[GatheredFeed] = set()
        self._lines = 0
        self._last_sent = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def has_company(self, feed: "GatheredFeed") -> bool:
        """Note that a sender has sent something, and return whether others have lately."""
        self._heard[feed] = now = time.monotonic()
        self._heard.move_to_end(feed)
        while next(iter(self._heard.values())) < now - _RECENT_SECONDS:
            self._heard.popitem(last=False)
        return len(self._heard) > 1

    def forget(self, feed: "GatheredFeed") -> None:
        self._heard.pop(feed, None)

    def hold(self, feed: "GatheredFeed", content: Content, lines: int) -> asyncio.Future[Any]:
        """Return the future answer."""
        # So few lines cannot have more refusals than a batch keeps, and no sender's crowd out another's.
        if self._lines + lines > MAX_REFUSALS:
            self.flush()
        loop = asyncio.get_running_loop()
        self._held.append(_Held(feed, content, answer := loop.create_future()))
        self._waiting.add(feed)
        self._lines += lines
        pause = min(_PAUSE_PER_SENDER * (len(self._heard) - 1), self._longest_pause)
        if len(self._waiting) >= len(self._heard) or (self._timer is None and pause < _SHORTEST_PAUSE):
            self.flush()
        elif self._timer is None:
            self._timer = loop.call_later(self._last_sent + pause - time.monotonic(), self.flush)
        return answer

    def flush(self) -> None:
        if not self._held:
            return
        if self._timer:
            self._timer.cancel()
        all_held, self._held, self._waiting, self._lines, self._timer = self._held, [], set(), 0, None
        messages: list[Rows | Heartbeat | Settle] = []
        answers: list[asyncio.Future[Any]] = []
        settling: dict[Settle, asyncio.Future[Any]] = {}
        for (feed, _, answer), content in zip(all_held, _read([held.content for held in all_held]), strict=True):
            if isinstance(content, Exception):
                feed.failure = feed.failure or content
                answer.set_exception(feed.failure)
            elif isinstance(content, Settle):
                # Its sender sends nothing more until it is answered, so it need not part the others' rows.
                settling[content] = answer
            elif feed.failure:
                answer.set_exception(feed.failure)
            elif isinstance(content, Decoded) and not (content.rows.num_rows or content.refusals):
                answer.set_result(None)
            else:
                messages.append(feed.message(content))
                answers.append(answer)
        for run in alike_runs(messages):
            rows = [each for each in messages[run] if isinstance(each, Rows)]
            request = self._runtime.request(Gathered.of(rows) if len(rows) > 1 else messages[run.start])
            request.add_done_callback(partial(_share_out, answers[run]))
        if settling:
            settled = self._runtime.request(SettleAll(self._stream, list(settling)))
            settled.add_done_callback(partial(_share_out, list(settling.values())))
        self._last_sent = time.monotonic()


class GatheredFeed(Feed):
    def __init__(
        self, stream: Stream, runtime: Link, credits: Credits, producer: Producer | None, gatherer: Gatherer
    ) -> None:
        super().__init__(stream, runtime, credits, producer)
        self._gatherer = gatherer
        self._is_gathering = False
        """What it is given now is small, and other senders are about."""
        self.failure: Exception | None = None
        """Why some of its records could not be read. Later ones would leave a gap."""

    def gathers(self, size: int) -> bool:
        """Note that its sender has sent this many bytes, and return whether they are to be read with others'."""
        self._is_gathering = self._gatherer.has_company(self) and size <= _SMALL_BYTES
        return self._is_gathering

    def close(self) -> None:
        super().close()
        self._gatherer.forget(self)

    async def send_unread(self, unread: Unread) -> None:
        await self._send(unread, len(unread.records.data))

    def _request(self, content: Content) -> asyncio.Future[Any]:
        lines = content.records.line_count if isinstance(content, Unread) else 0
        lines += content.rows.num_rows + content.malformed if isinstance(content, Decoded) else 0
        if self._is_gathering and lines <= MAX_REFUSALS:
            return self._gatherer.hold(self, content, lines)
        self._gatherer.flush()
        # The gatherer refuses what comes after a failure.
        return self._gatherer.hold(self, content, 0) if self.failure else super()._request(content)


def _read(contents: list[Content]) -> list[Decoded | Heartbeat | Settle | Exception]:
    """Return them with the unread ones read."""
    alike: dict[str, list[Unread]] = defaultdict(list)
    for each in contents:
        if isinstance(each, Unread):
            alike[each.settings].append(each)
    read = {settings: iter(read_together(all_unread)) for settings, all_unread in alike.items()}
    return [next(read[each.settings]) if isinstance(each, Unread) else each for each in contents]


def _share_out(answers: list[asyncio.Future[Any]], request: asyncio.Future[Any]) -> None:
    if error := request.exception():
        results = [copy.copy(error) for _ in answers]
    else:
        results = result if isinstance(result := request.result(), list) else [result]
    for answer, own in zip(answers, results, strict=True):
        if isinstance(own, BaseException):
            answer.set_exception(own)
        else:
            answer.set_result(own)
