"""A source that follows a growing file, in any format that has a decoder."""

import asyncio
import codecs
import time
import zlib
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

from tailrace.connectors.files.follower import Chunk, Follower, Switch
from tailrace.connectors.files.marks import READ_BYTES
from tailrace.connectors.interface import Piece
from tailrace.formats.decoders import FeedDecoder, decoder_for, feed_some, is_read_by_line
from tailrace.formats.pcap import PcapDecoder
from tailrace.formats.text.decoded import Decoded
from tailrace.formats.text.decoder import MAX_TITLE_LINES, Decoder, Event
from tailrace.formats.text.later_headers import Header
from tailrace.formats.text.transcoder import Transcoder
from tailrace.formats.xml.decoder import XmlDecoder
from tailrace.model.connectors import Job, Position
from tailrace.model.errors import SqlError

_POLL_SECONDS = 0.1
_OPEN_QUOTE_SECONDS = 10.0


async def follow(job: Job, position: Position | None) -> AsyncGenerator[Piece, None]:
    with closing(Follower(job, position)) as follower:
        decoding, is_first = _Decoding(job, position, follower), True
        while True:
            follower.is_inside_line = decoding.is_inside_line
            step = await asyncio.to_thread(follower.poll)
            try:
                events = decoding.take(step)
            except SqlError as error:
                # Until another file waits, the user can still mend this one, or the options.
                if not (step := await asyncio.to_thread(follower.give_up, error.message)):
                    raise
                decoding.drop()
                events = []
            if isinstance(step, Chunk) and len(step.data) == READ_BYTES and not (events or is_first):
                # More follows at once. A position here would have to hold all of a large block so far.
                continue
            # A new source has no place until it has looked for its file.
            reached = follower.place.save() | decoding.save() if follower.place.name else None
            if reached != position or events or follower.warnings or is_first:
                warning = "; ".join(follower.warnings) or None
                follower.warnings.clear()
                position, is_first = reached, False
                yield Piece(events, position, warning, is_connected=not follower.place.is_awaited)
            if step is None:
                await asyncio.sleep(_POLL_SECONDS)


class _Decoding:
    """Keeps a decoder in step with the follower's place."""

    _decoder: FeedDecoder
    _options: int
    """A checksum of the options under which the decoder started."""
    _inherited: dict[str, Any] | None
    """The decoder's state at the start of a file that continues the one before."""

    def __init__(self, job: Job, position: Position | None, follower: Follower) -> None:
        self._job = job
        self._follower = follower
        self._waiting_line, self._waiting_since = 0, 0.0
        self._wanted_options = zlib.crc32(repr((job.format, sorted(job.options.items()))).encode())
        self._start_anew()
        if position:
            self._decoder.restore(position["decoder"])
            self._options = position.get("options", self._wanted_options)
            self._inherited = position.get("inherited")

    @property
    def is_inside_line(self) -> bool:
        return isinstance(self._decoder, _TextDecoder) and self._decoder.is_inside_line

    def save(self) -> Position:
        return {"decoder": self._decoder.save(), "options": self._options, "inherited": self._inherited}

    def take(self, step: Chunk | Switch | None) -> list[Event]:
        if isinstance(step, Chunk):
            return self._decode(step)
        if step and step.is_new:
            if not (isinstance(self._decoder, _TextDecoder) and self._decoder.go_on_in(step)):
                return self._finish(step.was_whole)
            self._inherited = self._decoder.save()
        is_current = self._options == self._wanted_options
        if isinstance(self._decoder, XmlDecoder) and is_current and (warning := self._decoder.warn_of_no_rows()):
            self._follower.warnings.append(warning)
        return list(self._release_held_rows())

    def drop(self) -> None:
        """Forget a file that the follower has given up. The rows of a longer copy of it are not given again."""
        self._follower.rewind()
        self._start_anew()

    def _release_held_rows(self) -> Iterator[Event]:
        """Refuse a row whose open quote or tag has held up others for long. A file has no end to release them."""
        decoder = self._decoder
        if isinstance(decoder, PcapDecoder):
            yield from decoder.release_held_rows()
        elif isinstance(decoder, Decoder | XmlDecoder) and (line := decoder.held_line) is not None:
            if line != self._waiting_line:
                self._waiting_line, self._waiting_since = line, time.monotonic()
            if time.monotonic() - self._waiting_since >= _OPEN_QUOTE_SECONDS:
                self._waiting_since = time.monotonic()
                yield from decoder.give_up_held_line()

    def _decode(self, chunk: Chunk) -> list[Event]:
        if self._options != self._wanted_options:
            # What the decoder has made of the header holds only for the old options.
            inherited = self._inherited
            self.drop()
            if inherited and isinstance(self._decoder, _TextDecoder):
                self._decoder.inherit(inherited)
                self._inherited = inherited
            return []
        if isinstance(self._decoder, _TextDecoder):
            self._decoder.is_in_hole = self._follower.place.mark.is_blank
        events, taken = feed_some(self._decoder, chunk.data)
        chunk = replace(chunk, data=chunk.data[:taken])
        self._follower.accept(chunk, has_rows=any(isinstance(each, Decoded) and len(each.rows) for each in events))
        return [] if chunk.is_known else list(events)

    def _finish(self, was_whole: bool) -> list[Event]:
        decoder = self._decoder
        self._start_anew()
        if isinstance(decoder, Decoder) and isinstance(self._decoder, Decoder) and decoder.header:
            self._decoder.assume(decoder.header)
            self._inherited = self._decoder.save()
        try:
            return list(decoder.finish(clean=was_whole))
        except SqlError as error:
            self._follower.warnings.append(f"the end of the file before {self._follower.place.name}: {error.message}")
            return []

    def _start_anew(self) -> None:
        job, self._options, self._inherited = self._job, self._wanted_options, None
        by_line = is_read_by_line(job.layout)
        self._decoder = _TextDecoder(job) if by_line else decoder_for(job.columns, job.layout, on_port=True)


class _TextDecoder(Decoder):
    def __init__(self, job: Job) -> None:
        super().__init__(job.columns, job.layout, on_port=True)
        self.is_in_hole = False
        """The file has had only NULs so far, as when it was truncated under a writer that kept its offset."""
        self._job = job

    @property
    def is_inside_line(self) -> bool:
        return bool(self._cutter.pending or self._cutter.skipping)

    def go_on_in(self, new: Switch) -> bool:
        """Return whether the new file continues the old one, with its header and any line that it left unfinished."""
        transcoder = Transcoder(self._job.layout, finds_line_end=True)
        transcoder.restore(self._transcoder.save())
        line, newline, _ = b"".join(transcoder.feed([new.head])).lstrip(b"\0").partition(b"\n")
        if not newline or not self._is_continued_by(line + newline, new):
            return False
        if self._cutter.pending and not new.was_whole:
            # Bytes may be missing between the halves. No row may hold a NUL, so both are refused.
            half = self._cutter.pending
            self._cutter.pending = half[:-1] + b"\0\n" if self._layout.json and half.endswith(b"\n") else half + b"\0"
        self._cutter.line = 1
        return True

    def inherit(self, saved: dict[str, Any]) -> None:
        """Take the header and the unfinished line from a decoder that had other options."""
        found, *rest = saved["layout"]
        if rest[0] and rest[1] == MAX_TITLE_LINES and not saved["cutter"][0]:
            self.assume(Header(found, rest[0]))
            return
        delimiter = found if self._layout.finds_delimiter else self._layout.delimiter
        self.restore(saved | {"transcoder": self._transcoder.save(), "layout": [delimiter, *rest]})

    def _take(self, chunks: Iterable[bytes]) -> Iterator[Event]:
        return super()._take([b"".join(chunks).lstrip(b"\0")] if self.is_in_hole else chunks)

    def _is_continued_by(self, line: bytes, new: Switch) -> bool:
        tail, is_row = self._cutter.pending, self._has_rows(line)
        if not self.is_inside_line:
            return new.was_truncated and is_row and self._names is not None
        if self._cutter.skipping or self._has_rows(tail + line):
            # After a rename, a half line before a good row is rather what a writer left when it crashed.
            return new.was_truncated or not is_row
        # The halves make no row. Unless the new file has a proper start, they are of two rows, and are refused as one.
        if not (new.was_truncated and new.was_whole):
            return False
        if is_row:
            return self._layout.is_delimited and not self._has_rows(tail + b"\n")
        try:
            return bool(list(_TextDecoder(self._job).feed(codecs.BOM_UTF8, line)))
        except SqlError:
            return False
