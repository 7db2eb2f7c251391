"""Which files a followed symbolic link has pointed at."""

import re
from pathlib import Path

from tailrace.connectors.files.access import path_of, target_of
from tailrace.connectors.files.place import Place
from tailrace.connectors.files.rotation import current_stamp, is_generation, names_in, regular_stamp, uncompressed
from tailrace.model.connectors import Job

_MOST_NAMED = 10


def watch_link(job: Job, place: Place, was_stopped: bool) -> str | None:
    """Add to the place's next targets if the link has moved. Return a warning if its way there is a guess."""
    target, seen = target_of(job), [place.target, *place.next_targets]
    if target == seen[-1] or not current_stamp(job, target):
        return None
    written = _written_between(job, place.modified, target)
    unseen = [name for name in written if not any(is_generation(name, of=each) for each in seen)]
    passed = _numbered_between(seen[-1], target, unseen)
    doubtful = [name for name in unseen if Path(name).suffix == Path(target).suffix]
    place.next_targets += [*passed, target]
    moved = f"{place.url} has moved from {seen[-1]} to {target}"
    if passed:
        return f"{moved}, so the files numbered between them are read too: {', '.join(passed[:_MOST_NAMED])}"
    if doubtful and was_stopped:
        return f"{moved}; if it pointed at {', '.join(doubtful[:_MOST_NAMED])} between, those rows are missed"
    return None


def _written_between(job: Job, since: int, target: str) -> list[str]:
    """Return the target's neighbours that were last written from `since` on, and not after the target."""
    if (path := path_of(job, target)) is None or (last := regular_stamp(path)) is None:
        return []
    found = set()
    for name in names_in(path.parent):
        stamp = regular_stamp(path.with_name(name))
        if stamp and since <= stamp.modified <= last.modified and not is_generation(name, of=path.name):
            found.add(str(Path(target).with_name(uncompressed(name))))
    return sorted(found)


def _numbered_between(first: str, last: str, names: list[str]) -> list[str]:
    """Return, in order, the names that differ from `first` and `last` only by numbers that lie between theirs.

    >>> _numbered_between("day-8.csv", "day-11.csv", ["day-10.csv", "day-7.csv", "day-9.csv", "week-9.csv"])
    ['day-9.csv', 'day-10.csv']
    """

    def words(name: str) -> list[str]:
        return re.split(r"\d+", name)

    def numbers(name: str) -> list[int]:
        return [int(digits) for digits in re.findall(r"\d+", name)]

    alike = [name for name in names if words(first) == words(name) == words(last)]
    return sorted((name for name in alike if numbers(first) < numbers(name) < numbers(last)), key=numbers)
