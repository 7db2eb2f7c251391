"""Which files a source's folder has, and which have changed since the last look.

Most looks list only the folders whose entries have changed. A look at every file finds those that were changed in
place, and takes a small share of the time.
"""

import os
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import takewhile

from tailrace.connectors.files.access import Stamp, confined, folder_of
from tailrace.connectors.files.rotation import uncompressed
from tailrace.connectors.interface import ConnectorError
from tailrace.model.connectors import Job, has_glob

_TEMPORARY = re.compile(
    r"^[._~#]|~$|\.(te?mp|part|partial|filepart|crdownload|download|inprogress|swp|lock|crc|_copying_)$", re.IGNORECASE
)
_FULL_SCAN_SECONDS, _FULL_SCAN_SHARE = 1.0, 0.02
# A folder's time moves in ticks, so an entry may be added without moving it.
_LONGEST_TICK = 2 * 10**9


def natural_order(name: str) -> str:
    """
    >>> sorted(["day-10.csv", "day-9.csv", "day-9/a.csv"], key=natural_order)
    ['day-9/a.csv', 'day-9.csv', 'day-10.csv']
    """
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(30), name).replace("/", "\0")


@dataclass
class _Listing:
    modified: int | None = None
    """The folder's time, if the entries are surely as of that."""
    files: dict[str, int] = field(default_factory=dict)
    """The inode of each file that is wanted."""
    folders: list[str] = field(default_factory=list)


class Scanner:
    """Names are relative to the folder that --files names. Links are not followed."""

    def __init__(self, job: Job) -> None:
        self._files = folder_of(job)
        parts = confined(job).relative_to(self._files).parts
        plain = list(takewhile(lambda part: not has_glob(part) or self._is_literal(parts, part), parts))
        self._top = "".join(f"{part}/" for part in plain)
        self._pattern = parts[len(plain) :]
        self.picks_by_name = bool(self._pattern and self._pattern[-1].strip("*"))
        """True if the glob says what the files are called."""
        self.present: dict[str, Stamp] = {}
        self.appeared: set[str] = set()
        """The files that the last scan found, and the one before it did not."""
        self._names_by_inode: dict[int, str] | None = None
        self.unreadable: set[str] = set()
        """The subfolders that could not be listed."""
        self.quick_seconds = 0.0
        """How long the last scan took that was no full one."""
        self._listings: dict[str, _Listing] = {}
        self._full_scan_at = 0.0

    def scan(self, watched: Iterable[str]) -> list[str]:
        """Return the files that are new or have changed. Those that are `watched` are surely looked at."""
        began = time.monotonic()
        is_first, is_full = not self._listings, began >= self._full_scan_at
        if not (self._files / self._top).is_dir():
            raise ConnectorError(f'there is no folder "{self._top}"')
        before, self._listings = self._listings, {}
        names, folders = set(watched), [self._top]
        while folders:
            old = before.pop(folder := folders.pop(), None) or _Listing()
            new = self._listings[folder] = self._list(folder, old)
            folders += new.folders
            if is_full or new is not old:
                names.update(new.files if is_full else (name for name, _ in new.files.items() - old.files.items()))
                self._forget(old.files.keys() - new.files.keys())
        for old in before.values():
            self._forget(old.files)
        self.appeared = set() if is_first else {name for name in names if name not in self.present}
        self._names_by_inode = None
        changed = list(self._changed(names))
        if is_full:
            self._full_scan_at = began + max(_FULL_SCAN_SECONDS, (time.monotonic() - began) / _FULL_SCAN_SHARE)
        else:
            self.quick_seconds = time.monotonic() - began
        return changed

    def name_of(self, inode: int) -> str | None:
        if self._names_by_inode is None:
            self._names_by_inode = {stamp.inode: name for name, stamp in self.present.items()}
        return self._names_by_inode.get(inode)

    def _is_literal(self, parts: tuple[str, ...], part: str) -> bool:
        """A folder may have such a name as "sales [2026]"."""
        return self._files.joinpath(*parts[: parts.index(part) + 1]).is_dir()

    def _forget(self, names: Iterable[str]) -> None:
        for name in names:
            self.present.pop(name, None)

    def _changed(self, names: Iterable[str]) -> Iterator[str]:
        for name in names:
            try:
                stamp = Stamp.of(os.lstat(f"{self._files}/{name}"))
            except OSError:
                self.present.pop(name, None)
                continue
            if stamp != self.present.get(name):
                self.present[name] = stamp
                yield name

    def _list(self, folder: str, old: _Listing) -> _Listing:
        new, path = _Listing(), f"{self._files}/{folder}"
        try:
            # Unlike the time of its last write, that of its last change cannot be set back.
            if (changed := os.lstat(path).st_ctime_ns) == old.modified:
                return old
            new.modified = changed if time.time_ns() - changed > _LONGEST_TICK else None
            with os.scandir(path) as entries:
                for entry in entries:
                    name = folder + entry.name
                    if entry.is_file(follow_symlinks=False):
                        if name in old.files or self._is_wanted(name, is_folder=False):
                            new.files[name] = entry.inode()
                    elif entry.is_dir(follow_symlinks=False) and self._is_wanted(name, is_folder=True):
                        new.folders.append(f"{name}/")
        except (FileNotFoundError, NotADirectoryError):
            return _Listing()
        except PermissionError:
            if folder == self._top:
                raise
            self.unreadable.add(folder)
            return _Listing()
        return new

    def _is_wanted(self, name: str, is_folder: bool) -> bool:
        parts = name[len(self._top) :].split("/")
        # A partition's column may start with an underscore, and a glob may ask for such names.
        is_asked_for = (is_folder and "=" in parts[-1] and parts[-1][0] == "_") or any(
            _TEMPORARY.search(each) and fnmatchcase(parts[-1], each) for each in self._pattern
        )
        if _TEMPORARY.search(uncompressed(parts[-1])) and not is_asked_for:
            return False
        return _matches(parts, self._pattern, is_folder)


def _matches(parts: list[str], pattern: tuple[str, ...], is_folder: bool) -> bool:
    """All that is in a folder which matches does so too. For a folder, say whether anything in it could match.

    >>> [_matches(name.split("/"), ("**", "*.csv"), False) for name in ("a.csv", "x/y/a.csv", "x/a.json")]
    [True, True, False]
    """
    if not pattern or not parts:
        return not pattern or is_folder
    if pattern[0] == "**":
        return _matches(parts, pattern[1:], is_folder) or _matches(parts[1:], pattern, is_folder)
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:], is_folder)
