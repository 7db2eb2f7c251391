"""Readers whose joins have one state: their inputs differ only in the lengths of their windows.

Each starts with windows of its own. Once two stand at the same point, and one has all the rows of the other, the
smaller state is dropped. So starting, replaying and recovering a query need know nothing of this.
"""

from collections.abc import Iterator
from dataclasses import replace

from tailrace.engine.relational.merged_query import MergedQuery
from tailrace.engine.relational.merged_windows import MergedWindows
from tailrace.model.definitions import CQSEQ
from tailrace.model.times import FOREVER
from tailrace.plan.windows import Range
from tailrace.runtime.nodes.task import Reader


class Party:
    def __init__(self, reader: Reader) -> None:
        self.readers = [reader]

    @property
    def windows(self) -> MergedWindows:
        return _query(self.readers[0]).windows

    def take_news(self) -> None:
        """Deliver the ticks that are due. Each reader's own `run` then moves its sink's clock."""
        news, readers = [source.latest for source in self.readers[0].sources], self._running()
        if not readers or not any(news):
            return
        try:
            for index, release in enumerate(news):
                if release is not None:
                    self.windows.push(index, release)
            for reader in [each for each in readers if not each.query.has_begun]:
                reader.begin(news)
                reader.lead()
            if not readers[0].query.has_begun:
                return
            # They all stand at the same point, but the first may stop.
            position = replace(readers[0].query.position)
            for beat in self.windows.beats(position, True, False, lambda: not self._running()):
                for reader in self._running():
                    with reader.guarded():
                        reader.deliver(_query(reader).take_beat(beat, reader.sink.every_tick))
                        position.clock, position.seen = reader.query.position.clock, reader.query.position.seen
        except Exception as error:
            # A fault in a query's own SQL is a result. This is one in the work that they share.
            for reader in readers:
                reader.stop_for(error)

    def remove(self, reader: Reader) -> None:
        self.readers.remove(reader)
        if self.readers:
            self._fit_windows()

    def point(self) -> object:
        """Return what is equal for parties that will have the same ticks from now on. None is equal to nothing."""
        windows, position = self.windows, self.readers[0].query.position
        if any(each.lag or each.stopped for each in self.readers):
            return None
        waiting = [lane.head[CQSEQ.name][0].as_py() if len(lane.head) else FOREVER for lane in windows.merger.lanes]
        if not windows.has_begun:
            is_blank = position.start is None and min(waiting) == FOREVER
            return (*position.seen, *position.starts, *windows.clocks) if is_blank else None
        has_silent_ticks = any(first <= seen for first, seen in zip(waiting, position.seen, strict=True))
        if (
            has_silent_ticks
            or position.clock != windows.reached
            or (windows.prober and any(map(len, windows.prober.unseen)))
        ):
            return None
        return (*position.seen, *waiting, *windows.clocks, position.clock)

    def floors(self) -> list[int]:
        """Return, for each input, the cqseq of the oldest row that it has or will get."""
        plan, position = self.readers[0].query.plan, self.readers[0].query.position
        return [
            operator.store.take(ids, [CQSEQ.name])[0][0].as_py()
            if len(ids := operator.store.first(outside=False))
            else position.seen[plan.streams.index(spec.relation)] + 1
            for spec, operator in zip(plan.inputs, self.windows.inputs, strict=True)
        ]

    def absorb(self, other: "Party") -> None:
        """It must stand at the same point, and have no floor below ours."""
        for party in (self, other):
            floors = party.floors()
            for share in (_query(reader).share for reader in party.readers):
                share.floors = [max(pair) for pair in zip(floors, share.floors or floors, strict=True)]
        other.windows.close()
        for reader in other.readers:
            _query(reader).windows = self.windows
        self.readers += other.readers
        self._fit_windows()

    def _running(self) -> list[Reader]:
        return [each for each in self.readers if not each.stopped]

    def _fit_windows(self) -> None:
        for reader in self.readers:
            reader.is_in_party = len(self.readers) > 1
        for index, operator in enumerate(self.windows.inputs):
            windows = [reader.query.plan.inputs[index].window for reader in self.readers]
            operator.window.resize(
                max(windows, key=lambda w: w.extent.span.micros if isinstance(w.extent, Range) else 0)
            )


def gathered(parties: list[Party]) -> Iterator[Party]:
    """Merge those that can be, of parties with the same sources and join key. Yield those that are left."""
    alike: dict[object, list[Party]] = {}
    for party in parties:
        alike.setdefault(party.point() or party, []).append(party)
    for same in alike.values():
        if len(same) == 1:
            yield same[0]
            continue
        hosts: list[tuple[list[int], Party]] = []
        for floors, party in sorted(((each.floors(), each) for each in same), key=lambda pair: pair[0]):
            if host := next((each for own, each in hosts if all(map(int.__le__, own, floors))), None):
                host.absorb(party)
            else:
                hosts.append((floors, party))
                yield party


def _query(reader: Reader) -> MergedQuery:
    assert isinstance(reader.query, MergedQuery)
    return reader.query
