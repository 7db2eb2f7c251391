"""What to do with each file in a folder that is new or has changed.

Whole rows are taken at once, and a file that grows is read on from where it was left. So only its end must wait until
the file has *settled*: a last line with no newline, or the news that it is damaged.
"""

import math
import os
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath

from tailrace.connectors.files.access import DECOMPRESSORS, CompressedFile, OpenFile, Stamp, path_of
from tailrace.connectors.files.folders import reading
from tailrace.connectors.files.folders.memory import Entry, Memory, State
from tailrace.connectors.files.folders.reading import DecodedReading, ParquetReading, Reading, RewrittenError, shown
from tailrace.connectors.files.folders.scanning import Scanner, natural_order
from tailrace.connectors.files.folders.writers import generation_of, has_writer, was_put_in_place
from tailrace.connectors.files.rotation import uncompressed
from tailrace.connectors.interface import ConnectorError
from tailrace.formats.text.decoder import Event
from tailrace.model.connectors import Job, Position
from tailrace.model.errors import SqlError

CLOSED_SECONDS, UNSURE_SECONDS = 5.0, 30.0
"""A file has settled when it is unchanged for so long. The first is for one that was written in one go, and closed."""
_RETRY_SECONDS = 10.0
_MOST_OPEN_FILES = 64
_MOST_SUFFIXES = 20
_UNWRITTEN = bytes(8)

Step = list[Event] | str
"""Events, or a warning."""


@dataclass
class _Watch:
    """A file that is not done with. Its `stamp` and `has_writer` are as of the last visit."""

    name: str
    since: float
    """When the look that found it began."""
    has_appeared: bool
    """The look before that found no file of this name."""
    stamp: Stamp | None = None
    has_writer: bool | None = None
    reopens: bool = False
    """It has grown after it was closed, so being closed does not say that it is whole."""
    reading: Reading | None = None
    ending: list[Event] | None = None
    """What the reading gave for the file's end, which counts once the file has settled."""
    not_before: float = 0.0

    @property
    def holds_a_row(self) -> bool:
        return not self.has_writer and reading.row_count(self.ending or ()) > 0

    def close(self) -> None:
        if self.reading:
            self.reading.file.close()
        self.reading = self.ending = None


class Folder:
    """At each step, `save` gives the position after it."""

    def __init__(self, job: Job, position: Position | None) -> None:
        self._job = job
        self._scanner = Scanner(job)
        self._memory = Memory(position)
        self._shown: str = position["shown"] if position else ""
        self._left: list[str] = list(position["left"]) if position else []
        """The suffixes and subfolders that have been reported as not read."""
        self._watches: dict[str, _Watch] = {}
        self._open: dict[str, _Watch] = {}
        """Those that have a reading, the one that was visited longest ago first."""

    @property
    def scan_seconds(self) -> float:
        return self._scanner.quick_seconds

    def close(self) -> None:
        for watch in list(self._open.values()):
            watch.close()

    def save(self) -> tuple[Position, dict[int, str]]:
        position, pages = self._memory.save(self._scanner.present)
        return position | {"url": self._job.url.path, "shown": self._shown, "left": list(self._left)}, pages

    def look(self) -> Iterator[Step]:
        """Go through the folder once."""
        began, present = time.monotonic(), self._scanner.present
        changed = self._scanner.scan(self._watches)
        for watch in list(self._open.values()):
            yield from self._finish_if_gone(watch)
        for name in changed:
            known = self._memory.named(name)
            if not (known and known.state is State.READ and known.stamp == present[name]):
                self._watches.setdefault(name, _Watch(name, began, name in self._scanner.appeared))
        watches = sorted(self._watches.values(), key=lambda each: natural_order(each.name))
        for name in self._scanner.unreadable:
            yield from self._leave(name, f'the folder "{shown(name)}" cannot be read: permission denied')
        # A last row that waits could be late after the rows of later files. Those that came first need not wait.
        held_since = math.inf
        for watch in watches:
            if watch.since < held_since:
                yield from self._visit(watch)
                held_since = watch.since if watch.holds_a_row else held_since
        if held_since == math.inf:
            yield from self._losses()

    def _losses(self) -> Iterator[Step]:
        for entry in list(self._memory.begun.values()):
            if entry.name not in self._scanner.present or self._memory.named(entry.name) != entry:
                self._memory.keep(entry._replace(state=State.OPEN))
                yield f'"{shown(entry.name)}" was removed or replaced before its end was read, so rows may be lost'

    def _visit(self, watch: _Watch) -> Iterator[Step]:
        stamp = self._scanner.present.get(watch.name)
        suffix = PurePath(uncompressed(watch.name)).suffix.lower()
        job = self._job.by_suffix.get(suffix, self._job if self._takes_any_suffix else None)
        if stamp and job and not stamp.size and time.monotonic() - watch.since < UNSURE_SECONDS:
            # It stays watched, since its first rows may be about to come.
            self._close(watch)
            watch.stamp = None
        elif not (stamp and stamp.size and job):
            self._forget(watch)
            if stamp and not job:
                advice = "the option format, or a glob that picks them, has them read"
                yield from self._leave(
                    suffix, f'files such as "{shown(watch.name)}" are left for their suffix; {advice}'
                )
        elif stamp != watch.stamp or time.time() >= watch.not_before:
            try:
                yield from self._take(watch, job)
            except FileNotFoundError:
                self._forget(watch)
            except RewrittenError:
                self._close(watch)
                watch.stamp = None
            except Exception as error:
                # Whatever a library makes of a damaged file, that must hold up no other.
                yield from self._fail(watch, stamp, error)

    @property
    def _takes_any_suffix(self) -> bool:
        return self._scanner.picks_by_name or "format" in self._job.options

    def _take(self, watch: _Watch, job: Job | str) -> Iterator[Step]:
        with self._opened(watch.name) as file:
            stamp, writer = file.stamp, has_writer(file)
            is_unfilled = bool(writer) and OpenFile.read(file, max(stamp.size - 8, 0), 8) == _UNWRITTEN
        before, is_first = watch.stamp, watch.stamp is None
        has_grown = before is not None and before.inode == stamp.inode and before.size < stamp.size
        watch.reopens = (watch.reopens or (has_grown and watch.has_writer is False)) and (has_grown or before == stamp)
        was_written, watch.stamp, watch.has_writer = watch.has_writer, stamp, writer
        if before == stamp and was_written == writer and not self._has_settled(watch):
            return
        if isinstance(job, str):
            raise ConnectorError(job)
        if before != stamp and not (has_grown and watch.ending is None):
            self._close(watch)
        # Some programs give a file its whole size first, and fill it in later.
        if is_unfilled or not (watch.reading or self._begin(watch, job)):
            return
        if watch.ending is None:
            yield from self._read(watch)
        if watch.reading and watch.reading.file.stamp == stamp:
            is_whole = watch.reading.knows_its_end or self._has_settled(watch)
            if is_whole or (not (writer or watch.reopens) and (writer is False or is_first)):
                yield from self._end(watch, is_whole)

    def _opened(self, name: str) -> OpenFile:
        if (path := path_of(self._job, name)) is None:
            raise FileNotFoundError
        return CompressedFile(path) if path.suffix in DECOMPRESSORS else OpenFile(path)

    def _has_settled(self, watch: _Watch) -> bool:
        assert watch.stamp
        quiet = time.time() - min(watch.stamp.modified, watch.stamp.changed) / 1e9
        is_sure = watch.has_writer is False and not watch.reopens
        if is_sure and was_put_in_place(watch.stamp):
            return True
        return not watch.has_writer and quiet >= (CLOSED_SECONDS if is_sure else UNSURE_SECONDS)

    def _begin(self, watch: _Watch, job: Job) -> bool:
        """Give it a reading, unless it has nothing new, or cannot be read yet."""
        file = self._opened(watch.name)
        try:
            if watch.has_writer and (file.is_compressed or job.format == "parquet"):
                return False
            if (entry := self._entry_for(watch, file)) is None:
                return False
            if entry.state is State.READ and not file.read(entry.length, 1):
                self._memory.keep(entry)
                self._forget(watch)
                return False
            watch.reading = (ParquetReading if job.format == "parquet" else DecodedReading)(job, file, entry)
            if self._replaces_rows(watch, entry):
                watch.reading.warning = "was replaced, and is read from its start, so rows that both have come twice"
            return True
        finally:
            if not watch.reading:
                file.close()

    def _replaces_rows(self, watch: _Watch, entry: Entry) -> bool:
        """Has it taken the place of a file that gave rows? Not if that was renamed, or was seen to be gone first."""
        old = self._memory.named(watch.name)
        if not old or old.number == entry.number or not (old.length or old.more_rows) or watch.has_appeared:
            return False
        return self._scanner.name_of(old.stamp.inode) in (None, watch.name)

    def _entry_for(self, watch: _Watch, file: OpenFile) -> Entry | None:
        """Return None while it may be a file that was read, and is being written again."""
        name, stamp, generation = watch.name, file.stamp, generation_of(file)
        if file.is_compressed:
            reading.check_whole(file)
        is_shorter = False
        for known in self._memory.kin_of(name, stamp, generation):
            digest = reading.digest_of(file, known.length)
            if digest == known.digest or (not known.length and known.name == name):
                # A writer that starts each line with its newline has always stopped after a whole row.
                starts_a_line = known.more_rows and file.read(known.length, 1) in reading.LINE_ENDS
                watch.reopens |= known.state is State.READ and known.stamp.inode == stamp.inode and not starts_a_line
                return known._replace(name=name, stamp=stamp, generation=generation)
            is_shorter |= digest is None and (known.stamp.inode == stamp.inode or watch.has_writer is not False)
        if is_shorter and not file.is_compressed and not self._has_settled(watch):
            return None
        return self._memory.new_entry(name, stamp, generation)

    def _read(self, watch: _Watch) -> Iterator[Step]:
        current = watch.reading
        assert current
        self._open[watch.name] = self._open.pop(watch.name, watch)
        if len(self._open) > _MOST_OPEN_FILES:
            self._close(next(iter(self._open.values())))
        for events in current.read():
            self._keep(current)
            yield events
            if warning := current.warning:
                current.warning = None
                yield f'"{shown(watch.name)}" {warning}'

    def _end(self, watch: _Watch, is_whole: bool) -> Iterator[Step]:
        """A file that has not settled is done with if its end is surely whole. If it grows, it is taken up again."""
        current = watch.reading
        assert current
        if watch.ending is None:
            watch.ending = [each for each in current.ending() if not reading.is_empty(each)]
        if is_whole or current.is_surely_whole(watch.ending):
            current.end_with(ending := watch.ending)
            current.entry = current.entry._replace(stamp=watch.stamp or current.entry.stamp)
            self._keep(current)
            self._forget(watch)
            yield ending

    def _finish_if_gone(self, watch: _Watch) -> Iterator[Step]:
        """A file that was deleted, moved or replaced while it was open here can still be read to its end."""
        stamp, file = self._scanner.present.get(watch.name), watch.reading and watch.reading.file
        if not file or (stamp and stamp.inode == file.stamp.inode):
            return
        # If this fails, the rows that are left are reported as lost.
        with suppress(Exception):
            if watch.ending is None:
                yield from self._read(watch)
            if not has_writer(file):
                yield from self._end(watch, is_whole=True)
        self._forget(watch)

    def _fail(self, watch: _Watch, stamp: Stamp, error: Exception) -> Iterator[Step]:
        """It is tried again when it changes, and when the source next starts."""
        known = watch.reading.entry if watch.reading else self._memory.named(watch.name)
        self._close(watch)
        watch.stamp = stamp = watch.stamp or stamp
        if not self._has_settled(watch):
            return
        if isinstance(error, OSError) and error.errno:
            watch.not_before, cause = time.time() + _RETRY_SECONDS, os.strerror(error.errno).lower()
        else:
            self._forget(watch)
            cause = error.as_line() if isinstance(error, SqlError) else str(error)
        entry = known or self._memory.new_entry(watch.name, stamp, 0)
        fault = zlib.crc32(repr((cause, stamp)).encode())
        self._memory.keep(entry._replace(state=State.FAILED, fault=fault))
        if fault != entry.fault:
            yield f'"{shown(watch.name)}" cannot be read: {cause}'

    def _leave(self, what: str, warning: str) -> Iterator[Step]:
        if what not in self._left and len(self._left) < _MOST_SUFFIXES:
            self._left.append(what)
            yield warning

    def _keep(self, current: Reading) -> None:
        self._memory.keep(current.entry)
        self._shown = f"{shown(current.entry.name)}, byte {current.entry.length}"

    def _close(self, watch: _Watch) -> None:
        watch.close()
        self._open.pop(watch.name, None)

    def _forget(self, watch: _Watch) -> None:
        self._close(watch)
        self._watches.pop(watch.name, None)
