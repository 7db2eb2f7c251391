"""Where a followed file's source has got to, as its position stores it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from tailrace.connectors.files.access import Stamp, confined, folder_of, path_of, target_of
from tailrace.connectors.files.marks import Mark
from tailrace.connectors.files.rotation import generations, is_generation
from tailrace.model.connectors import Job, Position


@dataclass
class Place:
    url: str
    """The path as the source's URL gave it."""
    target: str
    """The file that the URL led to, through any links. The place is in one of its generations."""
    next_targets: list[str] = field(default_factory=list)
    """Where the link has pointed since."""
    mark: Mark = field(default_factory=Mark)
    has_rows: bool = False
    """False while the marked bytes are at most a header, which other generations start with too."""
    known_bytes: int = 0
    """The rows before this offset were given earlier. They are decoded again only for the decoder's state."""
    previous: Mark | None = None
    """The end of the last file with rows that was left."""
    past: list[str] = field(default_factory=list)
    """The fingerprints of the latest generations before the place's. Their times may yet change, as by compressing."""
    name: str = ""
    inode: int = 0
    written_inode: int = 0
    """That of the last file that was opened under the target's own name."""
    folder_inode: int | None = None
    checked: Stamp | None = None
    """The file's stamp when it was last seen to have the marked bytes."""
    modified: int = 0
    """Generations that were last written up to this time are in the past."""
    by_name: bool = False
    """The folder was copied, so its files' times do not tell their order."""
    is_awaited: bool = False
    """The URL has led to no file yet. A mark is that of the URL before, and has an `inode` if rows may follow it."""

    @property
    def shown(self) -> str:
        return f"{self.name}, byte {self.mark.offset}"

    def is_in_copied_folder(self, job: Job) -> bool:
        """True if the files are copies that did not keep their times."""
        if self.is_awaited or not (files := generations(job, self.target)):
            return False
        if self.is_in_same_folder(job):
            # Compressing replaces a file too.
            may_be_compressed = self.folder_inode is not None and any(each.is_compressed for each in files)
            if may_be_compressed or any(each.stamp.inode == self.inode for each in files):
                return False
        times = [each.stamp.modified for each in files]
        return not min(times) <= self.modified <= max(times)

    def is_in_same_folder(self, job: Job) -> bool:
        """A position of the first release cannot tell, and is taken to be."""
        path = path_of(job, self.target)
        return path is not None and path.parent.is_dir() and self.folder_inode in (None, path.parent.stat().st_ino)

    def save(self) -> Position:
        return {
            "url": self.url,
            "targets": [self.target, *self.next_targets],
            "mark": self.mark.save() | {"inode": self.inode, "modified": self.modified},
            "has_rows": self.has_rows,
            "known_bytes": self.known_bytes,
            "previous": self.previous and self.previous.save_briefly(),
            "past": list(self.past),
            "written_inode": self.written_inode,
            "folder_inode": self.folder_inode,
            "checked": self.checked and list(self.checked),
            "by_name": self.by_name,
            "is_awaited": self.is_awaited,
            "shown": self.shown,
        }

    @classmethod
    def restored(cls, saved: Position, job: Job) -> Self:
        name = saved["shown"].rpartition(", byte ")[0]
        if "url" not in saved:
            saved = saved | _missing_in_first_release(saved, name, job)
        return cls(
            url=saved["url"],
            target=saved["targets"][0],
            next_targets=saved["targets"][1:],
            mark=Mark.restored(saved["mark"]),
            has_rows=saved["has_rows"],
            known_bytes=saved.get("known_bytes", 0),
            previous=Mark.restored(saved["previous"]) if saved.get("previous") else None,
            past=list(saved.get("past", ())),
            name=name,
            inode=saved["mark"]["inode"],
            written_inode=saved.get("written_inode", saved["mark"]["inode"]),
            folder_inode=saved.get("folder_inode"),
            checked=Stamp(*saved["checked"]) if saved.get("checked") else None,
            modified=saved["mark"]["modified"],
            by_name=saved.get("by_name", False),
            is_awaited=saved.get("is_awaited", False),
        )


def _missing_in_first_release(saved: Position, name: str, job: Job) -> Position:
    """Such a position has only its file's name. If the URL leads to another, it was changed or its link moved."""
    url, target = job.url.path, target_of(job)
    if not is_generation(name, of=Path(target).name):
        is_linked = confined(job) != folder_of(job) / url
        target = str(Path(target).with_name(name))
        url = url if is_linked else target
    decoder = saved["decoder"]
    has_rows = decoder["count"] > 0 if job.format == "pcap" else decoder["cutter"][2] > 2
    return {"url": url, "targets": [target], "has_rows": has_rows}
