"""Reading each byte that is written to a path once, while the file is rotated or rewritten, or its link moves.

The follower reads on in a file for as long as that has the marked bytes. If it no longer does, another generation may,
such as the copy that was made before a truncation. At the end of a file, or if none has the bytes, it compares the next
file with them:

    it starts with all of them    a longer copy: go on after them
    it is their beginning         it may be half-written: wait
    it differs                    read it from its start
"""

import time
from contextlib import suppress
from dataclasses import dataclass, replace

from tailrace.connectors.files import rotation
from tailrace.connectors.files.access import OpenFile, Stamp, confined, target_of
from tailrace.connectors.files.links import watch_link
from tailrace.connectors.files.marks import READ_BYTES, Likeness, Mark, fingerprint, first_bytes, is_among
from tailrace.connectors.files.place import Place, restored
from tailrace.connectors.files.rotation import Generation, RotatingError
from tailrace.model.connectors import Job, Position

# When a file changes, all its marked bytes are checked again, within these limits. Otherwise only its samples are.
_ALWAYS_CHECKED_BYTES = 4 << 20
_MOST_CHECKED_BYTES = 256 << 20
_CHECKED_BYTES_A_SECOND = 20 << 20
_HEAD_BYTES = 1 << 20
_MOST_PAST_FILES = 100


@dataclass(frozen=True)
class Chunk:
    """The bytes after the mark. If they are `known`, their rows have been given before."""

    data: bytes
    is_known: bool = False


@dataclass(frozen=True)
class Switch:
    """The place is in another file now: at its start if it `is_new`, and else after the same bytes."""

    is_new: bool = False
    was_whole: bool = True
    """The file that was left had been read to its end."""
    was_truncated: bool = False
    """The writer has the same file as before, and may not know that it was emptied."""
    head: bytes = b""
    """The new file's first bytes."""


class Follower:
    """Its methods block. `warnings` are to be committed with the `place` that it has when they are taken."""

    def __init__(self, job: Job, position: Position | None) -> None:
        self.place = restored(position, job) if position else Place(job.url.path, target_of(job))
        self.warnings: list[str] = []
        self.is_inside_line = False
        """The marked bytes end in the middle of a line, whose rest may be the next file's first line."""
        self._job = job
        self._file: OpenFile | None = None
        self._is_starting = True
        self._next_check = 0.0
        self._likenesses: dict[tuple[Stamp, str, int | None], Likeness] = {}

    def poll(self) -> Chunk | Switch | None:
        """Return None if there is nothing to do yet. A chunk comes again until it is accepted."""
        try:
            is_new_link = self.place.is_awaited and self.place.target != target_of(self._job)
            if not self.place.name or self.place.url != self._job.url.path or is_new_link:
                return self._take_up_url()
            if self._is_starting:
                self.place.by_name = self.place.by_name or self.place.is_in_copied_folder(self._job)
            if warning := watch_link(self._job, self.place, was_stopped=self._is_starting):
                self.warnings.append(warning)
            self._is_starting = False
            return self._read(self._file) if self._file else self._find()
        except RotatingError:
            return None

    def accept(self, chunk: Chunk, has_rows: bool) -> None:
        self.place.mark.advance(chunk.data)
        self.place.has_rows |= has_rows
        self._likenesses.clear()

    def rewind(self) -> None:
        """Give the marked bytes again, as known."""
        place = self.place
        place.known_bytes = max(place.known_bytes, place.mark.offset)
        place.mark, place.has_rows = Mark(), False

    def give_up(self, cause: str) -> Switch | None:
        """Leave a file that cannot be decoded, if a later one waits."""
        shown = self.place.shown
        try:
            switch = self._move_on(self._later())
        except RotatingError:
            return None
        if switch:
            self.warnings.append(f"the rows after {shown} are not read: {cause}")
        return switch

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def _read(self, file: OpenFile) -> Chunk | Switch | None:
        place, offset = self.place, self.place.mark.offset
        # The order matters: a file is finished only by a read after its successor was seen, and bytes count only if
        # the file had the marked ones after they were read.
        later, stamp = self._later(), file.stamp
        is_known = offset < place.known_bytes
        data = file.read(offset, min(READ_BYTES, place.known_bytes - offset) if is_known else READ_BYTES)
        has_changed = stamp != place.checked
        if not place.has_rows and not later and (data or has_changed) and (copy := self._unread_copy(stamp)):
            self._open(copy)
            return Switch()
        if not self._has_marked_bytes(file, stamp):
            self.close()
            return self._find()
        if has_changed:
            self._pass(stamp)
        if data:
            return Chunk(data, is_known)
        shown, switch = place.shown, self._move_on(later)
        if switch and file.is_damaged:
            self.warnings.append(f"{file.name} is damaged, so the rows after {shown} are not read")
        return switch

    def _has_marked_bytes(self, file: OpenFile, stamp: Stamp) -> bool:
        place, mark = self.place, self.place.mark
        if file.is_compressed:
            return True
        if not mark.has_samples(file):
            return False
        if stamp != place.checked and mark.offset <= _MOST_CHECKED_BYTES:
            if mark.offset > _ALWAYS_CHECKED_BYTES and time.monotonic() < self._next_check:
                return True
            self._next_check = time.monotonic() + mark.offset / _CHECKED_BYTES_A_SECOND
            if mark.compare(file) is not Likeness.SAME:
                return False
        place.checked = stamp
        return True

    def _unread_copy(self, own: Stamp) -> Generation | None:
        """A file that is copied and truncated gets its header again, so only the copy shows that it happened."""
        files = self._generations()
        if not files or not files[-1].is_current or files[-1].stamp.inode != own.inode:
            return None
        for each in files[:-1]:
            if self._is_unread(each) and self._likeness(each) is Likeness.SAME:
                with each.open() as copy:
                    if copy.read(self.place.mark.offset, 1):
                        return each
        return None

    def _find(self) -> Switch | None:
        """Open the file that has the marked bytes, or else move on from where they were."""
        if found := self._generation_with_mark():
            if self.place.by_name and not self.place.has_rows and len(self._generations()) > 1:
                self.warnings.append(
                    f"the files have been copied, so any that were rotated after {self.place.shown} was read"
                    " cannot be told from older ones, and may be missed"
                )
            self._open(found)
            return Switch()
        if self.place.by_name and self.place.is_in_same_folder(self._job):
            # The files are all new because the marked one was rotated away, and not because they are copies.
            self.place.by_name = False
        if not (later := self._later()):
            # This raises the error that says what is wrong with the path.
            OpenFile(confined(self._job)).close()
        return self._move_on(later)

    def _generation_with_mark(self) -> Generation | None:
        place, files = self.place, self._generations()
        if place.by_name:
            candidates = [each for each in files if each.path.name == place.name] + files[::-1]
        else:
            # A header is the same in every generation, so the oldest that may be the place's comes first.
            candidates = [each for each in files if each.is_current or self._may_be_own(each)]
            if place.has_rows:
                candidates += reversed(files)
        return next((each for each in candidates if self._likeness(each) is Likeness.SAME), None)

    def _may_be_own(self, rotated: Generation) -> bool:
        """Renaming keeps a file's inode, and compressing keeps its time."""
        if rotated.is_compressed and rotated.stamp.modified == self.place.modified:
            return not self._is_previous(rotated)
        return (not rotated.is_compressed and rotated.stamp.inode == self.place.inode) or self._is_unread(rotated)

    def _later(self) -> list[Generation]:
        """Return the files that come after the place's, in order."""
        place, own = self.place, self._file.stamp if self._file else None
        current = rotation.current_stamp(self._job, place.target)
        later = [] if own and current and own.inode == current.inode else self._later_generations(own)
        for target in place.next_targets:
            later += [each for each in rotation.generations(self._job, target) if self._is_wanted(each)]
        return later

    def _later_generations(self, own: Stamp | None) -> list[Generation]:
        files = self._generations()
        inodes = [each.stamp.inode for each in files]
        if own is None or own.inode not in inodes:
            return [each for each in files if self._is_wanted(each)]
        after = files[inodes.index(own.inode) + 1 :]
        if self.place.by_name:
            return after
        return [each for each in after if self._is_wanted(each) or each.stamp.modified == own.modified]

    def _is_wanted(self, file: Generation) -> bool:
        return file.is_current or self._is_unread(file)

    def _is_unread(self, rotated: Generation) -> bool:
        place = self.place
        if place.by_name or rotated.stamp.modified <= place.modified or self._is_previous(rotated):
            return False
        with rotated.open() as file:
            return not is_among(file, place.past)

    def _is_previous(self, file: Generation) -> bool:
        """A file that was finished may get a later time, as when it is compressed."""
        return self.place.previous is not None and self._likeness(file, self.place.previous) is Likeness.SAME

    def _move_on(self, later: list[Generation]) -> Switch | None:
        for each in later:
            likeness = self._likeness(each)
            if likeness is Likeness.SAME and self.place.mark.offset:
                self._open(each)
                return Switch()
            if likeness is Likeness.SAME and not each.stamp.size:
                continue
            if likeness is Likeness.PART or (likeness is Likeness.MAYBE_PART and self._may_be_copy(each, later)):
                continue
            with each.open() as file:
                head = first_bytes(file, _HEAD_BYTES)
            is_unfinished = each is later[-1] and not (b"\n" in head or b"\r" in head or each.stamp.is_abandoned)
            return None if self.is_inside_line and is_unfinished else self._begin(each, likeness, head)
        return None

    def _may_be_copy(self, file: Generation, later: list[Generation]) -> bool:
        """A shorter file may be a copy of the marked bytes that is unfinished, or was made before they all came."""
        if file is later[-1]:
            return not file.stamp.is_abandoned
        return self._file is None and file is later[0]

    def _begin(self, file: Generation, likeness: Likeness, head: bytes) -> Switch:
        place, shown, was_whole = self.place, self.place.shown, self._file is not None or not self.place.inode
        is_link_back = file.target != place.target and self._is_previous(file)
        known_bytes = place.previous.offset if place.previous and is_link_back else 0
        is_rotation = any(each.stamp.inode == place.inode and not each.is_current for each in self._generations())
        current = rotation.current_stamp(self._job, file.target)
        was_truncated = current is not None and current.inode == place.written_inode
        left = [fingerprint(self._file, place.mark.offset)] if self._file and place.has_rows else []
        self._open(file)
        place.past = [*place.past, *left][-_MOST_PAST_FILES:]
        if not was_whole:
            self.warnings.append(
                f"the file that was read up to {shown} is gone or was rewritten, so rows after that may be lost"
            )
        if likeness is Likeness.MAYBE_PART or (likeness is Likeness.ALTERED and not is_rotation):
            self.warnings.append(
                f"{place.name} starts like the file before it, but lacks some of its bytes, so it is read from its"
                " start, and rows that both have come twice"
            )
        place.previous = place.mark if place.has_rows else place.previous
        place.mark, place.has_rows, place.known_bytes = Mark(), False, known_bytes
        return Switch(is_new=True, was_whole=was_whole, was_truncated=was_truncated, head=b"" if known_bytes else head)

    def _open(self, generation: Generation) -> None:
        place, past = self.place, [generation]
        if place.by_name and generation.is_current:
            past = rotation.generations(self._job, generation.target)
        folder_inode, file = generation.path.parent.stat().st_ino, generation.open()
        # The open file comes up again when its link has moved away and back.
        is_reopened = self._file is not None and self._file.stamp.inode == generation.stamp.inode
        self.close()
        self._file = file
        if generation.target in place.next_targets and (generation.target != place.target or is_reopened):
            del place.next_targets[: place.next_targets.index(generation.target) + 1]
        place.target, place.name, place.folder_inode = generation.target, file.name, folder_inode
        place.inode, place.checked, place.is_awaited = generation.stamp.inode, generation.stamp, False
        if generation.is_current:
            place.by_name, place.written_inode = False, generation.stamp.inode
        for each in past:
            self._pass(each.stamp)

    def _pass(self, stamp: Stamp) -> None:
        """A time in the future would hide the generations that are still to come."""
        self.place.modified = max(self.place.modified, min(stamp.modified, time.time_ns()))

    def _take_up_url(self) -> Switch:
        """Start a new source, or one whose URL was changed. That goes on only in a file with the same bytes."""
        old, target = self.place, target_of(self._job)
        files = rotation.generations(self._job, target, by_name=True)
        new = Place(self._job.url.path, target, by_name=True)
        marked = replace(new, mark=old.mark, has_rows=old.has_rows, known_bytes=old.known_bytes, past=old.past)
        same = (each for each in reversed(files) if old.has_rows or each.is_current)
        if old.mark.offset and (found := next((each for each in same if self._likeness(each) is Likeness.SAME), None)):
            self._replace_place(marked, found)
            return Switch()
        for each in files[-_MOST_PAST_FILES:]:
            if not each.is_current:
                with suppress(PermissionError), each.open() as file:
                    new.past.append(fingerprint(file, None if file.is_compressed else each.stamp.size))
        left = rotation.current_stamp(self._job, old.target)
        was_whole = not old.inode or (left is not None and left.size == old.mark.offset and not old.next_targets)
        if not (path := confined(self._job)).exists():
            # The place is after the files that are there, so whatever appears is read, even if it is rotated unseen.
            self.place = replace(marked, name=old.name or path.name, inode=0 if was_whole else old.inode, past=new.past)
            self.place.by_name, self.place.is_awaited = False, True
            for each in files:
                self._pass(each.stamp)
            return Switch()
        with OpenFile(path) as file:
            self._replace_place(new, Generation(target, path, file.stamp))
        if not was_whole:
            self.warnings.append(f"the URL was changed, so any rows after {old.shown} are not read")
        return Switch(is_new=True, was_whole=was_whole)

    def _replace_place(self, new: Place, file: Generation) -> None:
        old, self.place = self.place, new
        try:
            self._open(file)
        except RotatingError:
            self.place = old
            raise
        self._is_starting = False

    def _generations(self) -> list[Generation]:
        return rotation.generations(self._job, self.place.target, self.place.by_name)

    def _likeness(self, generation: Generation, mark: Mark | None = None) -> Likeness:
        """Answers are kept, so a file that is waited for is read again only when it changes."""
        mark = mark or self.place.mark
        key = generation.stamp, mark.digest, mark.crc
        if key not in self._likenesses:
            with generation.open() as file:
                is_unchanged = mark is self.place.mark and file.stamp == self.place.checked
                if is_unchanged and not file.is_compressed and mark.has_samples(file):
                    return Likeness.SAME
                likeness = mark.compare(file)
                if likeness is Likeness.MAYBE_PART and file.stamp != generation.stamp:
                    raise RotatingError
                # A damaged file is not passed over: it is read as far as it goes, and then reported.
                if likeness is not Likeness.SAME and file.is_damaged:
                    likeness = Likeness.OTHER
            self._likenesses[key] = likeness
        return self._likenesses[key]
