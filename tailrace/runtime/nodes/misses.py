"""Whose rows the standing queries have missed, so that their senders can be told."""

from collections import defaultdict

import numpy as np

from tailrace.model.feeds import Tally
from tailrace.model.times import Int64s
from tailrace.state.arrays import distinct


class Misses:
    """For one raw stream, from one answer to its senders until the next. A row's tag stands for its feed."""

    def __init__(self) -> None:
        self._tags: dict[int | None, int] = {}
        self._noted: list[tuple[str, Int64s, Int64s]] = []

    def tag_of(self, feed: int | None) -> int:
        return self._tags.setdefault(feed, len(self._tags))

    def note(self, query: str, cqseqs: Int64s, tags: Int64s) -> None:
        is_known = tags >= 0
        self._noted.append((query, cqseqs[is_known], tags[is_known]))

    def take(self) -> dict[int | None, Tally]:
        """Return each feed's part. A row counts once, however many queries have missed it."""
        feeds, noted, self._tags, self._noted = list(self._tags), self._noted, {}, []
        if not noted:
            return {}
        names = defaultdict[int, set[str]](set)
        for query, _, tags in noted:
            for tag in distinct(tags).tolist():
                names[tag].add(query)
        cqseqs, tags = (np.concatenate([each[part] for each in noted]) for part in (1, 2))
        counts = np.bincount(tags[np.unique(cqseqs, return_index=True)[1]], minlength=len(feeds))
        return {feeds[tag]: Tally(missed=int(counts[tag]), missed_by=frozenset(own)) for tag, own in names.items()}
