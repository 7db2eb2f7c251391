"""Reading half of a large input on a second core, while the first half has its turn."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, takewhile
from typing import NamedTuple

from tailrace.formats.text.decoded import Decoded
from tailrace.formats.text.readers import Reader
from tailrace.formats.text.records import PAUSE, Piece, RecordCutter, Records

_WORTH_TWO_CORES = 2 << 20
# Kernels run without the GIL.
_second_core = ThreadPoolExecutor(1, "reader")


class Ahead(NamedTuple):
    """Records that are read before their turn. If a header comes first and changes the reader, that was in vain."""

    reader: Reader
    records: Records
    batches: Future[list[Decoded]]


def cut_and_read_ahead(
    chunks: list[bytes], cutter: RecordCutter, reader: Reader
) -> tuple[Iterable[Piece], Ahead | None]:
    """Return all the pieces, and the one that is being read already."""
    middle = len(chunks) // 2
    if not middle or sum(map(len, chunks)) < _WORTH_TWO_CORES:
        return cutter.feed(chunks), None
    pieces = chain.from_iterable(map(cutter.feed, (chunks[:middle], chunks[middle:])))
    early, ahead = list(takewhile(lambda piece: piece is not PAUSE, pieces)), None
    if later := [each for each in early[1:] if isinstance(each, Records)]:
        records = max(later, key=lambda each: len(each.data))
        ahead = Ahead(reader, records, _second_core.submit(list, reader.read(records)))
    return chain(early, pieces), ahead
