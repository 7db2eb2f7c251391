"""Which files hold what was written to a path, and in what order."""

import os
import re
import stat
from dataclasses import dataclass
from pathlib import Path

from tailrace.connectors.files.access import DECOMPRESSORS, CompressedFile, OpenFile, Stamp, path_of
from tailrace.model.connectors import Job

_COMPRESSED = "|".join(map(re.escape, DECOMPRESSORS))
_ROTATED = rf"(?:[._-](?P<number>\d[\d_-]{{0,30}}))?(?:{_COMPRESSED})?"


class RotatingError(Exception):
    """Files were renamed or rewritten while they were being looked at."""


@dataclass(frozen=True)
class Generation:
    """A file that has, or once had, the name `target`."""

    target: str
    path: Path
    stamp: Stamp

    @property
    def is_current(self) -> bool:
        return self.path.name == Path(self.target).name

    @property
    def is_compressed(self) -> bool:
        return not self.is_current and self.path.suffix in DECOMPRESSORS

    def open(self) -> OpenFile:
        try:
            file = CompressedFile(self.path) if self.is_compressed else OpenFile(self.path)
        except FileNotFoundError:
            raise RotatingError from None
        if file.stamp.inode != self.stamp.inode:
            file.close()
            raise RotatingError
        return file


def generations(job: Job, target: str, by_name: bool = False) -> list[Generation]:
    """Return such as feed.csv.2.gz, feed.csv.1 and feed.csv, oldest first: by their times, or only `by_name`."""
    if (path := path_of(job, target)) is None:
        return []
    # The current file is looked at first, so a copy of it is either listed, or newer than its stamp.
    current = [Generation(target, path, stamp)] if (stamp := regular_stamp(path)) else []
    names = _rotated_names(path)
    stamps = {name: regular_stamp(path.with_name(name)) for name in names}
    if names != _rotated_names(path):
        raise RotatingError
    rotated = [Generation(target, path.with_name(name), stamp) for name, stamp in stamps.items() if stamp]
    rotated.sort(key=lambda each: (0 if by_name else each.stamp.modified, names[each.path.name]))
    return rotated + current


def current_stamp(job: Job, target: str) -> Stamp | None:
    path = path_of(job, target)
    return regular_stamp(path) if path else None


def regular_stamp(path: Path) -> Stamp | None:
    """Return None if there is no regular file."""
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return Stamp.of(status) if stat.S_ISREG(status.st_mode) else None


def is_generation(name: str, of: str) -> bool:
    """
    >>> is_generation("feed.csv-20260105.gz", of="feed.csv")
    True
    """
    return re.fullmatch(re.escape(of) + _ROTATED, name) is not None


def _rotated_names(path: Path) -> dict[str, int]:
    """Return each with a number that is lowest for the oldest: counts go up with age, and dates go down."""
    names, pattern = names_in(path.parent), re.compile(re.escape(path.name) + _ROTATED)
    found = {}
    for match in filter(None, map(pattern.fullmatch, names - {path.name})):
        # A compressed file may be unfinished while its original is there.
        if (original := uncompressed(match[0])) == match[0] or original not in names:
            number = int(re.sub(r"\D", "", match["number"] or "0"))
            found[match[0]] = -number if number < 1000 else number
    return found


def uncompressed(name: str) -> str:
    return re.sub(f"(?:{_COMPRESSED})$", "", name)


def names_in(folder: Path) -> set[str]:
    try:
        return set(os.listdir(folder))  # noqa: PTH208 (a Path for each name is slow in a large folder)
    except (FileNotFoundError, NotADirectoryError):
        return set()
