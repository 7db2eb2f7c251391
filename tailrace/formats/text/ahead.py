"""Reading one large run of records on several cores. Kernels run without the GIL, so threads are enough."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, pairwise, takewhile

import pyarrow as pa

from tailrace.formats.text.decoded import Decoded
from tailrace.formats.text.readers import Reader
from tailrace.formats.text.records import PAUSE, Piece, RecordCutter, Records

CORES: int = pa.cpu_count()
SHARE_BYTES = 1 << 20
"""Less than this is not worth another core."""
_other_cores = ThreadPoolExecutor(max(1, CORES - 1), "reader")


def _shares(chunks: list[bytes]) -> list[list[bytes]]:
    """Return a run of chunks for each core that has enough to do."""
    count = max(1, min(CORES, len(chunks), sum(map(len, chunks)) // SHARE_BYTES))
    return [chunks[start:end] for start, end in pairwise(len(chunks) * each // count for each in range(count + 1))]


class ReadAhead:
    """Records that are read before their turn. If a header comes first and changes the reader, that was in vain."""

    def __init__(self) -> None:
        self._reader: Reader | None = None
        self._begun: list[tuple[Records, Future[list[Decoded]]]] = []

    def cut(self, chunks: list[bytes], cutter: RecordCutter, reader: Reader) -> Iterable[Piece]:
        """Return all the pieces, and begin to read a large one on each other core."""
        if len(shares := _shares(chunks)) == 1:
            return cutter.feed(chunks)
        pieces = chain.from_iterable(map(cutter.feed, shares))
        early = list(takewhile(lambda piece: piece is not PAUSE, pieces))
        later = sorted((each for each in early[1:] if isinstance(each, Records)), key=lambda each: -len(each.data))
        self._reader = reader
        self._begun = [(each, _other_cores.submit(list, reader.read(each))) for each in later[: len(shares) - 1]]
        return chain(early, pieces)

    def read(self, reader: Reader, records: Records) -> Iterable[Decoded]:
        for index, (known, batches) in enumerate(self._begun):
            if known is records and reader is self._reader:
                del self._begun[index]
                return batches.result()
        return reader.read(records)
