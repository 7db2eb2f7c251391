"""One stream's input between the event loop, which puts it in, and the engine, which takes it in pieces of any size."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tailrace.duck.format_1 import retyped
from tailrace.engine.streams.controller import Waiting
from tailrace.ipc.link import Call
from tailrace.ipc.messages import Heartbeat, Rows
from tailrace.model.definitions import Column
from tailrace.model.errors import SqlError, disk_full
from tailrace.model.feeds import Delivery
from tailrace.model.times import SECOND
from tailrace.runtime.overload.log import MessageLog

_MOST_ARRIVALS = 1024
_MOST_FEEDS = 10_000


class Place(NamedTuple):
    """In the queue's input: after so many rows of the message with this number."""

    number: int = 0
    rows: int = 0


class Piece(NamedTuple):
    message: Rows | Heartbeat
    received: int


@dataclass
class _Arrival:
    time: int
    rows: int


class InputQueue:
    """A feed's message is answered when it is in the log, which gives the sender its credit back.

    Other calls only wait for their turn, and are the taker's to answer. So do a feed's while the log has no room,
    which is what blocks the sender then. `check_room` raises if the disk is nearly full.
    """

    def __init__(
        self,
        folder: Path,
        stream: int,
        place: Place,
        now: int,
        check_room: Callable[[], None],
        columns: Iterable[Column] = (),
    ) -> None:
        self.max_bytes = 0
        self._log = MessageLog(folder, stream)
        self._check_room = check_room
        self._lock = threading.Lock()
        self._calls: deque[tuple[int, Call]] = deque()
        """Each with the number of the message that it precedes."""
        self._held: deque[Call] = deque()
        self._refused_feeds: deque[int] = deque(maxlen=_MOST_FEEDS)
        self._last_of: dict[int, int] = {}
        """The number of each recent feed's last message, the oldest first."""
        self._arrivals: deque[_Arrival] = deque()
        self._rest: Piece | None = None
        self._error: SqlError | None = None
        self._in_hand: int | None = None
        self.place = place
        self.rows = sum(head.rows for head in self._log.recover(place.number))
        self._left_over, self._types = self._log.end, {column.name: column.type for column in columns}
        """The messages before that number are from an earlier run, and may have the types of format 1."""
        if self.rows:
            self._arrivals.append(_Arrival(now, self.rows))
        if not self._log.unread_bytes:
            # A message of that number may have been lost with the machine's power.
            self.place = Place(self._log.end + bool(place.rows))
            self._log.end = self.place.number
        elif place.rows:
            piece = self._read()
            if self.place.number == place.number:
                self._cut(piece, place.rows)
            else:
                self._rest = piece

    @property
    def is_empty(self) -> bool:
        return not (self._log.unread_bytes or self._rest or self._calls or self._held)

    @property
    def fullness(self) -> tuple[int, int]:
        return self._log.unread_bytes, self.max_bytes

    @property
    def oldest(self) -> int | None:
        """When the row that has waited longest came. Those of the turn in hand count."""
        with self._lock:
            return self._in_hand or (self._arrivals[0].time if self._arrivals else None)

    def end_turn(self) -> None:
        self._in_hand = None

    def waiting(self, now: int) -> Waiting:
        with self._lock:
            times, rows = np.array([(each.time, each.rows) for each in self._arrivals], np.int64).reshape(-1, 2).T
        return Waiting((now - times) / SECOND, rows)

    def put(self, *calls: Call) -> None:
        with self._lock:
            self._held.extend(calls)
            answers = self._admit()
        _answer(answers)

    def take(self, most_rows: int) -> Piece | Call | None:
        """Return what is next, unless that is rows and none are wanted."""
        with self._lock:
            taken, answers = self._take(most_rows), self._admit()
        _answer(answers)
        return taken

    def remove_before(self, place: Place) -> None:
        with self._lock:
            self._log.remove_before(place.number)

    def clear(self) -> list[int]:
        """Forget the rows that wait, and return the feeds that sent them."""
        with self._lock:
            feeds = [feed for feed, number in self._last_of.items() if number >= self.place.number]
            self._log.skip_all()
            self._arrivals.clear()
            self.place, self.rows, self._rest = Place(self._log.end), 0, None
        return feeds

    def close(self, error: SqlError, erase: bool) -> None:
        """Answer all who wait, and all who come later."""
        with self._lock:
            self._error = error
            answers = [*((call, error) for _, call in self._calls), *self._admit()]
            self._calls.clear()
            if erase:
                self._log.remove()
        _answer(answers)

    def _take(self, most_rows: int) -> Piece | Call | None:
        has_messages = bool(self._rest or self._log.unread_bytes)
        if self._calls and (not has_messages or self._calls[0][0] <= self.place.number):
            return self._calls.popleft()[1]
        if not has_messages:
            return None
        piece, self._rest = self._rest or self._read(), None
        count = piece.message.rows.num_rows if isinstance(piece.message, Rows) else 0
        if count > most_rows:
            self._rest = piece
            return self._cut(piece, most_rows) if most_rows > 0 else None
        self._depart(count)
        self.place = Place(self.place.number + 1)
        return piece

    def _read(self) -> Piece:
        head, message = self._log.read()
        self.place = Place(head.number)
        if head.number < self._left_over and isinstance(message, Rows):
            message = replace(message, rows=retyped(message.rows, self._types))
        return Piece(message, head.received)

    def _cut(self, piece: Piece, count: int) -> Piece:
        assert isinstance(piece.message, Rows)
        first, rest = split(piece.message, count)
        self._rest, self.place = Piece(rest, piece.received), Place(self.place.number, self.place.rows + count)
        self._depart(count)
        return Piece(first, piece.received)

    def _admit(self) -> list[tuple[Call, SqlError | None]]:
        answers: list[tuple[Call, SqlError | None]] = []
        while self._held:
            message = (call := self._held[0]).message
            feed = getattr(message, "feed", None)
            if self._error or feed in self._refused_feeds:
                answers.append((call, self._error or disk_full()))
            elif feed is None or not isinstance(message, Rows | Heartbeat):
                self._calls.append((self._log.end, call))
            else:
                is_full = self._log.unread_bytes >= self.max_bytes
                error = None if is_full else self._append(call.received, message)
                # Draining makes room, if there is anything to drain.
                if is_full or (error and self._log.unread_bytes):
                    break
                if error:
                    self._refused_feeds.append(feed)
                answers.append((call, error))
            self._held.popleft()
        return answers

    def _append(self, received: int, message: Rows | Heartbeat) -> SqlError | None:
        try:
            self._check_room()
            self._log.append(received, message)
        except SqlError as error:
            return error
        except OSError as error:
            return disk_full(str(error))
        self._last_of.pop(feed := message.feed or 0, None)
        self._last_of[feed] = self._log.end - 1
        if len(self._last_of) > _MOST_FEEDS:
            del self._last_of[next(iter(self._last_of))]
        if isinstance(message, Rows) and (count := message.rows.num_rows):
            self.rows += count
            # Arrivals close in time are one, more coarsely the longer the queue is.
            arrivals = self._arrivals
            if arrivals and received - arrivals[-1].time <= 4 * (received - arrivals[0].time) // _MOST_ARRIVALS:
                arrivals[-1].rows += count
            else:
                arrivals.append(_Arrival(received, count))
        return None

    def _depart(self, count: int) -> None:
        self.rows -= count
        while count:
            gone = min(count, (oldest := self._arrivals[0]).rows)
            self._in_hand = self._in_hand or oldest.time
            oldest.rows, count = oldest.rows - gone, count - gone
            if not oldest.rows:
                self._arrivals.popleft()


def split(message: Rows, count: int) -> tuple[Rows, Rows]:
    """Cut after so many rows. Malformed ones go with their numbers, or with the first part if they have none."""
    lines, delivery = message.lines, message.delivery
    first = replace(message, rows=message.rows.slice(0, count))
    rest = replace(message, rows=message.rows.slice(count), malformed=0, refusals=[])
    if isinstance(lines, np.ndarray):
        first, rest = replace(first, lines=lines[:count]), replace(rest, lines=lines[count:])
    elif lines is not None:
        rest = replace(rest, lines=lines + count)
    if delivery is None:
        return first, rest
    bad = int(np.searchsorted(delivery.refused - np.arange(len(delivery.refused)), count, "right"))
    used, later = count + bad, len(delivery.refused) - bad
    before = replace(delivery, count=used, refused=delivery.refused[:bad])
    after = Delivery(delivery.producer, delivery.first + used, delivery.count - used, delivery.refused[bad:] - used)
    return (
        replace(first, delivery=before, malformed=message.malformed - later, refusals=message.refusals[:bad]),
        replace(rest, delivery=after, malformed=later, refusals=message.refusals[bad:]),
    )


def _answer(answers: list[tuple[Call, SqlError | None]]) -> None:
    """Not under the lock: a reply from the engine's thread can wait for the event loop."""
    for call, error in answers:
        call.reply(error)
