"""Giving a circuit a change in pieces, where a join would make too many rows of it at once.

So a join under an aggregate may make any number of rows, in bounded memory, and can be suspended between the pieces.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from tailrace.engine.circuit.batch import consolidate
from tailrace.engine.circuit.dataflow import Dataflow, Round
from tailrace.engine.circuit.operator import Changes, Failures
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.sizes import state_too_large
from tailrace.state.arrays import distinct
from tailrace.state.delta import Delta

Given = Mapping[int, Changes]
# A join may make this many rows at once, or a few for each that the circuit is given.
_MOST_PAIRS, _PAIRS_FOR_A_ROW = 1 << 21, 4
# now() moves by a removal and an addition, which must come together.
_FEWEST_ROWS = 2


class NeedsPiecesError(Exception):
    """The circuit shares operators with others, which take each change whole. It must be put back as it was."""


def apply_in_pieces(dataflow: Dataflow, given: Given, shared: Round | None, most_bytes: int) -> Changes:
    """Like `Dataflow.apply`. The result may take `most_bytes`."""
    sealed = [each.sealed for each in dataflow.operators]
    waiting, results, failures, size = [given], list[Changes](), list[Failures](), 0
    while waiting:
        piece = waiting.pop()
        for operator, key in zip(dataflow.operators, sealed, strict=True):
            operator.sealed = key
        can_split, before = _can_split(piece), dataflow.states() if shared is None else []
        try:
            with _bounded(dataflow, piece if can_split else None):
                result = dataflow.apply(piece, shared)
        except SqlError as error:
            if error.state is not SqlState.LIMIT_EXCEEDED or not can_split:
                raise
            if shared is not None:
                raise NeedsPiecesError from error
            dataflow.restore(before)
            waiting += reversed(_halves(piece))
            continue
        if piece is given:
            return result
        results.append(result)
        failures += dataflow.failures
        if (size := size + result.rows.nbytes + 2 * result.at.nbytes) > most_bytes:
            raise state_too_large(most_bytes, is_pattern=False)
        dataflow.operators[-1].surroundings.database.allow_suspension()
    # What failed only between two pieces is no one's concern.
    dataflow.failures = failures if dataflow.left_out else []
    rows, at = pa.concat_tables([each.rows for each in results]), np.concatenate([each.at for each in results])
    return consolidate(Delta(rows, at, np.concatenate([each.signs for each in results])))


@contextmanager
def _bounded(dataflow: Dataflow, piece: Given | None) -> Iterator[None]:
    most = None if piece is None else max(_MOST_PAIRS, _PAIRS_FOR_A_ROW * sum(map(len, piece.values())))
    for each in dataflow.operators:
        each.surroundings.most_pairs = most
    try:
        yield
    finally:
        for each in dataflow.operators:
            each.surroundings.most_pairs = None


def _can_split(given: Given) -> bool:
    return any(len(each) > _FEWEST_ROWS for each in given.values())


def _halves(given: Given) -> list[Given]:
    """Earlier ticks come first. In one tick, removals do, so that a key never has two rows."""
    ticks = distinct(np.concatenate([each.at for each in given.values()]))
    first, second = dict[int, Changes](), dict[int, Changes]()
    for source, changes in given.items():
        if len(ticks) > 1:
            order, cut = np.argsort(changes.at, stable=True), int((changes.at < ticks[len(ticks) // 2]).sum())
        else:
            changes = consolidate(changes)
            order = np.argsort(changes.signs > 0, stable=True)
            cut = len(changes) // 2 if len(changes) > _FEWEST_ROWS else len(changes)
        first[source], second[source] = changes[order[:cut]], changes[order[cut:]]
    return [first, second]
