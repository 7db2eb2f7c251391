"""Following a file through rotation, whether that renames it or copies and truncates it.

A place in a file is known by the bytes that lead up to it, so it is found again under whatever name the file has now.
"""

import hashlib
import os
import re
import stat
from pathlib import Path
from typing import Any, Self

from tailrace.connectors.interface import ConnectorError

_SAMPLE_BYTES = 1024
Mark = dict[str, Any]


class OpenFile:
    def __init__(self, path: Path) -> None:
        self.name = path.name
        # Opening a named pipe would wait for a writer.
        self.stream = os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb", buffering=0)
        if not stat.S_ISREG(self.status.st_mode):
            self.close()
            raise ConnectorError(f'"{path.name}" is not a regular file')

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def status(self) -> os.stat_result:
        return os.fstat(self.stream.fileno())

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self.stream.fileno(), size, offset)

    def mark(self, offset: int) -> Mark:
        size, status = min(offset, _SAMPLE_BYTES), self.status
        digest = hashlib.sha256(self.read(0, size) + self.read(offset - size, size)).hexdigest()
        return {"offset": offset, "digest": digest, "inode": status.st_ino, "modified": status.st_mtime_ns}

    def has(self, mark: Mark) -> bool:
        return bool(self.mark(mark["offset"])["digest"] == mark["digest"])

    def is_superseded(self, path: Path) -> bool:
        """A writer goes on with the old file until it is told of the new one, and shows that by writing there."""
        try:
            current = path.stat()
        except FileNotFoundError:
            return False
        return not os.path.samestat(current, self.status) and (current.st_size > 0 or self.successor(path) != path)

    def successor(self, path: Path) -> Path:
        """Return the file that was written next."""
        own, rotated = self.status, _rotated(path)
        for index, (_, status) in enumerate(rotated):
            if os.path.samestat(status, own):
                return [*(each for each, _ in rotated), path][index + 1]
        return written_since(path, own.st_mtime_ns)

    def close(self) -> None:
        self.stream.close()


def find(path: Path, mark: Mark) -> OpenFile | None:
    """Return the file that goes on from the marked bytes.

    A copy that was made since comes first: if little was marked, a file that was truncated has those bytes again.
    """
    rotated = _rotated(path)
    others = [*([(path, path.stat())] if path.exists() else []), *reversed(rotated)]
    others.sort(key=lambda candidate: candidate[1].st_ino != mark["inode"])
    for each, _ in [*(each for each in rotated if each[1].st_mtime_ns > mark["modified"]), *others]:
        if (file := OpenFile(each)).has(mark):
            return file
        file.close()
    return None


def compressed_since(path: Path, time: int) -> Path | None:
    name = rf"{re.escape(path.name)}[._-][\d_-]+\.(gz|bz2|xz|zst)"
    return next((p for p in path.parent.iterdir() if re.fullmatch(name, p.name) and p.lstat().st_mtime_ns > time), None)


def written_since(path: Path, time: int) -> Path:
    return next((each for each, status in _rotated(path) if status.st_mtime_ns > time), path)


def _rotated(path: Path) -> list[tuple[Path, os.stat_result]]:
    """Return such as feed.csv.1 and feed.csv-20260105, oldest first."""
    found = []
    for each in path.parent.iterdir():
        if suffix := re.fullmatch(rf"{re.escape(path.name)}[._-](\d[\d_-]{{0,30}})", each.name):
            # Of those written in the same instant: counts go up with age, and dates go down.
            number = int(re.sub(r"\D", "", suffix[1]))
            if stat.S_ISREG((status := each.lstat()).st_mode):
                found.append((status.st_mtime_ns, -number if number < 1000 else number, each, status))
    return [(each, status) for _, _, each, status in sorted(found, key=lambda each: each[:2])]
