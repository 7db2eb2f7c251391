"""Keeping the partitions' traces equal to the runtime's, whatever has happened to those meanwhile.

A trace is the sum of its runs, and runs never change. So the partitions lack the runs that are new, less those that
are gone. That holds after small changes, undoing, forgetting and recalling alike, and none of those has to tell.

    copied   [A]  [B]  [c]
    now      [A]  [B + c + d]          they are sent (B + c + d) - B - c, which is d
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import pyarrow as pa

from tailrace.cluster.circuits.exchange import deal_run
from tailrace.cluster.circuits.stages import Route
from tailrace.cluster.lineage import Call
from tailrace.cluster.partitions import Partitions
from tailrace.state.merging import AnyRun
from tailrace.state.row_trace import RowTrace
from tailrace.state.strings import Run


class Original(NamedTuple):
    """One of the runtime's traces at one moment. Its entries begin with the keys of the `schema`."""

    runs: list[AnyRun]
    route: Route
    schema: pa.Schema


class Copies:
    def __init__(self, partitions: Partitions) -> None:
        self.partitions = partitions
        self.copied: Mapping[str, Original] = {}
        """What the partitions together have of each trace."""

    def backlog(self, originals: Mapping[str, Original]) -> int:
        """Return how many entries `catch_up` would read."""
        return sum(len(run) for name, own in originals.items() for runs in self._difference(name, own) for run in runs)

    def catch_up(self, originals: Mapping[str, Original]) -> None:
        """If this raises, the partitions are of no more use."""
        for name, old in self.copied.items():
            if name not in originals or originals[name].route != old.route:
                self.partitions.note(self.partitions.to_all("clear", name))
        for name, own in originals.items():
            for run in _pieces(*self._difference(name, own)):
                dealt = deal_run(run, own.schema, own.route, len(self.partitions))
                self.partitions.ask({partition: Call("add", (name, each)) for partition, each in dealt.items()})
        self.copied = originals

    def _difference(self, name: str, original: Original) -> tuple[list[AnyRun], list[AnyRun]]:
        """Return the runs that are new, and those that are gone."""
        old = self.copied.get(name)
        before = old.runs if old and old.route == original.route else []
        same = set(map(id, before)).intersection(map(id, original.runs))
        return [run for run in original.runs if id(run) not in same], [run for run in before if id(run) not in same]


def _pieces(new: list[AnyRun], gone: list[AnyRun]) -> Iterator[Run]:
    removed = RowTrace(gone)
    yield from RowTrace([*new, *(-run for run in removed.in_memory)]).pieces()
    yield from (-piece for piece in RowTrace(removed.filed).pieces())
