"""The decoder for a layout. Every way in that is a run of bytes gets its own here.

A new format needs an entry here and one in `layouts`. Which sources take it is in `model.connectors`.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

from tailrace.formats.binary_copy import BinaryDecoder
from tailrace.formats.pcap import PcapDecoder
from tailrace.formats.text.decoder import Decoder, Event
from tailrace.formats.xml.decoder import XmlDecoder
from tailrace.model.definitions import Column
from tailrace.model.feeds import TextLayout


class FeedDecoder(Protocol):
    """Turns a feed's bytes, which may be cut anywhere, into rows, refusals and control lines, in the order sent.

    A bad row is a refusal. A SqlError ends the feed, and is for a fault after which no row could be found.
    """

    def feed(self, *chunks: bytes) -> Iterator[Event]:
        """Give each row that these bytes complete. Use up the events before the next call."""

    def finish(self, clean: bool) -> Iterator[Event]:
        """Give what is left at the end. Unless that is `clean`, the last row may have been cut off."""

    def save(self) -> dict[str, Any]:
        """Return, as JSON, all that a new decoder needs to go on with the next byte."""

    def restore(self, saved: dict[str, Any]) -> None: ...


@runtime_checkable
class InflatingDecoder(Protocol):
    """That of a compressed format, in which a few bytes may hold any number of rows."""

    def feed_some(self, data: bytes) -> tuple[Sequence[Event], int]: ...


def _avro_decoder(columns: tuple[Column, ...], layout: TextLayout, *_: bool) -> FeedDecoder:
    from tailrace.formats.avro.decoder import AvroDecoder

    return AvroDecoder(columns, layout)


_DECODERS: dict[str, Callable[[tuple[Column, ...], TextLayout, bool, bool], FeedDecoder]] = {
    "csv": Decoder,
    "text": Decoder,
    "json": Decoder,
    "avro": _avro_decoder,
    "log": Decoder,
    "xml": XmlDecoder,
    "binary": lambda columns, *_: BinaryDecoder(columns),
    "pcap": lambda columns, layout, *_: PcapDecoder(columns, layout),
}


def decoder_for(columns: tuple[Column, ...], layout: TextLayout, on_port: bool, numbered: bool = False) -> FeedDecoder:
    """`on_port` is false only for the SQL port's COPY, which keeps PostgreSQL's rules.

    The rows of a producer are `numbered`, so a last one counts only if it is surely whole.
    """
    return _DECODERS[layout.format](columns, layout, on_port, numbered)


def feed_some(decoder: FeedDecoder, data: bytes) -> tuple[Sequence[Event], int]:
    """For a caller that holds all the events at once. Return also how many bytes were taken; feed the rest again."""
    return decoder.feed_some(data) if isinstance(decoder, InflatingDecoder) else (list(decoder.feed(data)), len(data))


def is_read_by_line(layout: TextLayout) -> bool:
    """Such a format's decoder is a `text.decoder.Decoder`, whose callers can do more, such as to mend a split line."""
    return _DECODERS[layout.format] is Decoder
