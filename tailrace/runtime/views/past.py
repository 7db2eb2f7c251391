"""What a view that is built anew must keep of its old rows, because its streams no longer have all that it counted.

    rows that it counted   [------------------------------------>
    the archive                          [---------------------->
    its buckets            | kept | kept | kept ¦ built anew | ...

A total has no buckets, and so cannot be built anew from a part of its rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.engine.circuit.horizons import horizon_value
from tailrace.engine.circuit.operator import Changes
from tailrace.model.definitions import Stream
from tailrace.model.errors import SqlError, SqlState
from tailrace.plan.circuit import Horizon, Map, Read
from tailrace.plan.views import ViewPlan, clock_margin
from tailrace.runtime.nodes.sources import Offset
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.views.computation import Computation
from tailrace.runtime.views.parts import StreamPart


class Kept(NamedTuple):
    """The rows up to `edge` in a column, or with none, all rows."""

    column: int = 0
    edge: pa.Scalar | None = None

    def others(self, changes: Changes) -> Changes:
        if self.edge is None:
            return changes[:0]
        return changes[np.flatnonzero(pc.greater(changes.rows.column(self.column), self.edge).to_numpy())]


@dataclass
class Past:
    """What a view's rows rest on, by the nodes of its streams."""

    starts: dict[str, int] = field(default_factory=dict)
    """The number of the last row from before the view was made."""
    stopped_at: dict[str, int | None] | None = None
    """If it has stopped, the clocks then."""
    lost: dict[str, int | None] = field(default_factory=dict)
    """The time up to which retention had taken rows when the view was made."""

    def note_filled(self, computation: Computation) -> None:
        own = {str(each.node): computation.behind.since[str(n)] for n, each in computation.streams.items()}
        lost = {str(each.node): computation.lost(n).clock for n, each in computation.streams.items()}
        self.lost = {node: self.lost.get(node, time) for node, time in lost.items()}
        self.starts, self.stopped_at = {node: self.starts.get(node, since) for node, since in own.items()}, None

    def note_stopped(self, computation: Computation, clocks: Mapping[int, int | None]) -> None:
        if self.stopped_at is None:
            self.stopped_at = {str(each.node): clocks.get(n) for n, each in computation.streams.items()}

    def lacking(self, new: Computation) -> list[int]:
        """Return the sources that cannot give it all the rows that the view has counted."""

        def lacks(stream: StreamNode, lost: Offset) -> bool:
            # Retention may take a row that was behind before it takes the first row.
            is_cut = stream.stream.archived and stream.is_disordered and lost.clock != self.lost.get(str(stream.node))
            return is_cut or lost.rows > self.starts[str(stream.node)]

        return [n for n, each in new.streams.items() if str(each.node) in self.starts and lacks(each, new.lost(n))]

    def kept(self, old: Computation, new: Computation) -> Kept | None:
        """Raise if the view's rows could not all be either kept or built anew."""
        ended = [each for each in _inline_streams(old) if each not in new.parts and each.fed.rows]
        if ended and any(each not in old.parts for each in _inline_streams(new)):
            raise _only_a_part(ended[0].stream)
        if not (lacking := self.lacking(new)):
            return None
        stream, horizon = new.streams[number := lacking[0]].stream, new.plan.circuit[-1].horizon
        is_row_wise = _is_row_wise(old.plan) and _is_row_wise(new.plan)
        # A later revision could not withdraw the rows that were kept.
        is_row_wise &= stream.archived or not new.streams[number].is_revised
        if is_row_wise and not stream.archived and self.stopped_at is None:
            return Kept()
        node = new.streams[number]
        clock = node.fed.clock if self.stopped_at is None else self.stopped_at.get(str(node.node))
        lost = new.lost(number).clock
        if horizon and horizon.sources == tuple(lacking) and _is_alike(old.plan, horizon) and lost is not None:
            edge = _value(horizon, {number: lost + clock_margin(new.plan.settings.zone)}, new)
            reached = _value(horizon, {number: clock}, new)
            # The circuit would have only a part of a kept bucket, so no row may come for that any more.
            if edge and reached and (pc.less(edge, reached).as_py() or (is_row_wise and self.stopped_at is None)):
                return Kept(horizon.column, edge)
        raise _only_a_part(stream)


def _only_a_part(stream: Stream) -> SqlError:
    why = "retention has removed some" if stream.archived else "it has no archive"
    return SqlError(
        SqlState.NOT_IN_PREREQUISITE_STATE,
        f'the view would start again from a part of the rows of stream "{stream.name}": {why}',
        hint="To start again all the same, DROP the view and CREATE it.",
    )


def _inline_streams(computation: Computation) -> list[StreamPart]:
    return [each for each in computation.parts if isinstance(each, StreamPart)]


def _value(horizon: Horizon, clocks: Mapping[int, int | None], computation: Computation) -> pa.Scalar | None:
    value = horizon_value(horizon, clocks, computation.database)
    return None if value is None or pa.types.is_nested(value.schema.types[0]) else value[0][0]


def _is_alike(old: ViewPlan, horizon: Horizon) -> bool:
    own = old.circuit[-1].horizon
    return own is not None and (own.column, own.formulas) == (horizon.column, horizon.formulas)


def _is_row_wise(plan: ViewPlan) -> bool:
    return len(plan.sources) == 1 and all(isinstance(step.operation, Read | Map) for step in plan.circuit)
