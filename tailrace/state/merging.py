"""Merging runs a piece at a time, so that neither memory nor the time of one step grows with their size."""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import add

import numpy as np

from tailrace.state import filed_run
from tailrace.state.filed_run import FiledRun, RunWriter
from tailrace.state.spill import Spill
from tailrace.state.strings import Run, concatenated

AnyRun = Run | FiledRun
# A file is merged with all shorter ones once they have so many times its length: about three files at a time, as
# fewer would write each entry more often. The longest waits less, since the others' removals cancel its entries.
_TIMES, _TIMES_THE_LONGEST = 1.8, 0.5


def summed(runs: Sequence[AnyRun]) -> Iterator[tuple[Run, int]]:
    """Yield their sum in order, in pieces that may be empty, each with the bytes that were read for it."""
    heads = [(head, rest) for run in runs if (head := next(rest := run.pieces(filed_run.BLOCK_BYTES), None))]
    while heads:
        # All runs are known up to the least of their pieces' last entries.
        lasts = concatenated([head.entries[-1:] for head, _ in heads])
        least = lasts[lasts.sorted().order[:1]]
        cuts = [int(head.stretches(least)[1][0]) for head, _ in heads]
        parts = sorted((head.part(0, cut) for (head, _), cut in zip(heads, cuts, strict=True)), key=len)
        yield reduce(add, parts), sum(each.nbytes for each in parts)
        left = [(head.part(cut, len(head)), rest) for (head, rest), cut in zip(heads, cuts, strict=True)]
        heads = [(more, rest) for head, rest in left if (more := head or next(rest, None))]


def due_for_merging(runs: Sequence[FiledRun]) -> list[FiledRun]:
    """Return those to merge next, if any. A file of which most has been forgotten is written again too."""
    by_size, shorter = sorted(runs, key=len, reverse=True), sum(map(len, runs))
    for place, run in enumerate(by_size):
        shorter -= len(run)
        if shorter >= (_TIMES if place else _TIMES_THE_LONGEST) * len(run) or 2 * run.nbytes < run.source.nbytes:
            return by_size[place:]
    return []


class Merge:
    """Files on their way into one. Its methods may raise NoRoomError, which ends it."""

    def __init__(self, inputs: Sequence[FiledRun], spill: Spill) -> None:
        self.inputs = list(inputs)
        """If their owner forgets either end of all its runs, it puts here what is left."""
        self._writer, self._pieces = RunWriter(spill), summed(inputs)
        self._credit = 0

    def advance(self, nbytes: int) -> bool:
        """Read about so many more bytes. Return whether it has read all."""
        self._credit += nbytes
        while self._credit > 0:
            if (step := next(self._pieces, None)) is None:
                return True
            self._writer.append(step[0])
            self._credit -= step[1]
        return False

    def result(self) -> list[FiledRun]:
        """Return what takes the place of the inputs."""
        if (run := self._writer.finish(sum(each.origins for each in self.inputs))) is None:
            return []
        ends = concatenated([each.take(np.array([0, len(each) - 1]))[0] for each in self.inputs])
        lows, highs = run.stretches(ends[ends.sorted().order[[0, -1]]])
        return [run.part(int(lows[0]), int(highs[1]))] if lows[0] < highs[1] else []
