"""Where a followed file's source has got to, as its position stores it."""

from dataclasses import dataclass, field
from pathlib import Path

from tailrace.catalog.records import from_plain, to_plain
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
        return to_plain(self) | {"shown": self.shown}


def restored(saved: Position, job: Job) -> Place:
    if "url" in saved:
        return from_plain(Place, saved)
    # The first release stored only the file's name. If the URL leads to another, it was changed or its link moved.
    name, mark, decoder = saved["shown"].rpartition(", byte ")[0], saved["mark"], saved["decoder"]
    place = Place(job.url.path, target_of(job), name=name, mark=Mark(mark["offset"], mark["digest"], crc=None))
    if not is_generation(name, of=Path(place.target).name):
        is_linked = confined(job) != folder_of(job) / place.url
        place.target = str(Path(place.target).with_name(name))
        place.url = place.url if is_linked else place.target
    place.has_rows = decoder["count"] > 0 if job.format == "pcap" else decoder["cutter"][2] > 2
    place.inode = place.written_inode = mark["inode"]
    place.modified = mark["modified"]
    return place
