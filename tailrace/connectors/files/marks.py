"""A place in a file, known by the bytes that lead up to it."""

import hashlib
import zlib
from dataclasses import dataclass, field
from enum import Enum, auto

from tailrace.connectors.files.access import OpenFile

READ_BYTES = 4 << 20
_FIRST_READ_BYTES = 1 << 14
_SAMPLE_BYTES = 1024
_CHECKED_LINES = 8
_FINGERPRINT_BYTES = 1 << 16


class Likeness(Enum):
    """How a file compares with the marked bytes."""

    SAME = auto()
    """It starts with all of them."""
    PART = auto()
    """It is their beginning."""
    MAYBE_PART = auto()
    """It is shorter, and agrees up to the last checkpoint that it reaches."""
    ALTERED = auto()
    """It agrees for more than a line, and then differs."""
    OTHER = auto()


def sample_digest(file: OpenFile, end: int) -> str:
    """Return a digest of the first and last KiB before `end`."""
    return _digest(*_samples(file, end))


def fingerprint(file: OpenFile, size: int | None) -> str:
    """Return what knows a file also once it is compressed: a digest of its start, and of its end if `size` is given."""
    start = hashlib.sha256(first_bytes(file, _FINGERPRINT_BYTES)).hexdigest()[:8]
    return start if size is None else f"{start} {size} {sample_digest(file, size)[:8]}"


def is_among(file: OpenFile, fingerprints: list[str]) -> bool:
    start = fingerprint(file, None)
    sizes = [int(each.split()[1]) for each in fingerprints if each.startswith(f"{start} ")]
    return start in fingerprints or any(
        fingerprint(file, size) in fingerprints and not file.read(size, 1) for size in sizes
    )


def first_bytes(file: OpenFile, size: int) -> bytes:
    """Leave out the NULs that a writer without O_APPEND leaves before its place when its file is truncated."""
    offset = 0
    while (data := file.read(offset, size)) and not data.lstrip(b"\0"):
        offset += len(data)
    # The last NUL may be half a character of UTF-16.
    hole = (offset + len(data) - len(data.lstrip(b"\0"))) // 2 * 2
    return file.read(hole, size) if hole else data


@dataclass
class Mark:
    """Sums of a file's first `offset` bytes.

    `digest` covers their first and last KiB, and is quick to check. `crc` covers them all. `checkpoints` are pairs of
    an offset and the CRC up to it, which tell a file that is being written again from one with other rows. They are at
    the ends of the first lines, and then ever further apart:

        header|row|row|row|.......|................|..................................|......... offset

    A mark of the first release has only `offset` and `digest`, until it is compared with a file that is the SAME.
    """

    offset: int = 0
    digest: str = hashlib.sha256().hexdigest()
    crc: int | None = 0
    checkpoints: list[list[int]] = field(default_factory=list)
    lines: int = 0
    """How many checkpoints are at the end of a line."""

    def __post_init__(self) -> None:
        # These are not stored. A restored mark can advance only once `has_samples` or `compare` has found them.
        self._head = self._tail = b""

    @property
    def is_blank(self) -> bool:
        """True while the marked bytes are all NULs."""
        return not self.lines and not self._tail.strip(b"\0")

    def advance(self, data: bytes) -> None:
        assert self.crc is not None
        start = 0
        while start < len(data):
            last = self.checkpoints[-1][0] if self.checkpoints else 0
            end = 2 * last + 32 - self.offset
            if self.lines < _CHECKED_LINES and (line_end := data.find(b"\n", start, end) + 1):
                end, self.lines = line_end, self.lines + 1
            self.crc = zlib.crc32(memoryview(data)[start:end], self.crc)
            if end <= len(data):
                self.checkpoints.append([self.offset + end, self.crc])
            start = end
        self.offset += len(data)
        self._head = (self._head + data[:_SAMPLE_BYTES])[:_SAMPLE_BYTES]
        self._tail = (self._tail + data[-_SAMPLE_BYTES:])[-_SAMPLE_BYTES:]
        self.digest = _digest(self._head, self._tail)

    def has_samples(self, file: OpenFile) -> bool:
        """Check only the first and last KiB."""
        head, tail = _samples(file, self.offset)
        if _digest(head, tail) != self.digest:
            return False
        self._head, self._tail = head, tail
        return True

    def compare(self, file: OpenFile) -> Likeness:
        """It reads all the marked bytes if the file may have them, and otherwise few."""
        may_be_same = file.is_compressed or self.has_samples(file)
        end = self.offset if may_be_same else min(self.offset, READ_BYTES)
        seen, size = Mark(), _FIRST_READ_BYTES
        while seen.offset < end and (data := file.read(seen.offset, min(size, end - seen.offset))):
            seen.advance(data)
            size = READ_BYTES
            if self.checkpoints and seen.checkpoints != [each for each in self.checkpoints if each[0] <= seen.offset]:
                return self._unlike(file, seen)
        if seen.digest == self.digest and seen.offset == self.offset and self.crc in (None, seen.crc):
            self.crc, self.checkpoints, self.lines = seen.crc, seen.checkpoints, seen.lines
            self._head, self._tail = seen._head, seen._tail
            return Likeness.SAME
        if seen.offset == self.offset:
            return self._unlike(file, seen)
        if seen.offset == end:
            # The file may have grown to the mark since its samples were checked.
            if not file.read(self.offset - 1, 1) or self.has_samples(file):
                return Likeness.MAYBE_PART if self.checkpoints else Likeness.OTHER
            return self._unlike(file, seen)
        if not seen.offset or [seen.offset, seen.crc] in self.checkpoints:
            return Likeness.PART
        return Likeness.OTHER if self.crc is None else Likeness.MAYBE_PART

    def _unlike(self, file: OpenFile, seen: "Mark") -> Likeness:
        agreed = max((each[0] for each in seen.checkpoints if each in self.checkpoints), default=0)
        return Likeness.ALTERED if file.read(0, min(agreed, READ_BYTES)).count(b"\n") > 1 else Likeness.OTHER


def _samples(file: OpenFile, end: int) -> tuple[bytes, bytes]:
    size = min(end, _SAMPLE_BYTES)
    return file.read(0, size), file.read(end - size, size)


def _digest(head: bytes, tail: bytes) -> str:
    return hashlib.sha256(head + tail).hexdigest()
