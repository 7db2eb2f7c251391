"""ISTREAM, DSTREAM or a keyed update, from just the groups that each tick changed.

Each version of a group is evaluated alone. Its result is added when it enters and removed when it leaves, and
within one tick an addition and an equal removal cancel. After the query's columns, the plan's SQL returns bytes
that are equal for equal results, their hash, and bytes that give the order of output.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.duck.connection import Connection
from tailrace.engine.aggregates.aggregator import FAULTY
from tailrace.engine.relational.merged_query import MergedQuery
from tailrace.engine.relational.merged_windows import Moved
from tailrace.engine.ticks.evaluation import Evaluated, Failed, Slices, Ticks, evaluate, held_counts, with_bounds
from tailrace.engine.ticks.query import MAX_REPORTED_TICKS, Emitted, Outputs, cancelled_by_value
from tailrace.model.errors import SqlError
from tailrace.model.times import Int64s, instants
from tailrace.plan.plans import KEY, Emit, QueryPlan
from tailrace.state.arrays import NONE, Mask, stable_order, starts_run
from tailrace.state.delta import Delta, consolidated
from tailrace.state.stateful import Stateful, stored, weigh
from tailrace.state.store import ALREADY, NEVER, Spans

_WORTH_A_THREAD = 20_000


class Regrouping(NamedTuple):
    """What to emit at these ticks, but for those that are `spoiled`. Rows are as the plan's SQL returns them."""

    ticks: Ticks
    delta: Delta[pa.Table]
    spoiled: Mask
    error: SqlError | None


class GroupQuery(MergedQuery):
    """A large beat's groups are evaluated on another core, while the next beat moves the window."""

    STATE = stored("groups")

    @cached_property
    def groups(self) -> "GroupChanges":
        return GroupChanges(self.plan, self._database)

    def take_as_emitted(self, latest_tick: Outputs) -> None:
        list(latest_tick)

    def refill_table(self) -> None:
        """Have the next tick replace all rows, as the first does."""
        self.has_ticked, self.groups = False, GroupChanges(self.plan, self._database)

    def own_bytes(self) -> int:
        return weigh(self.groups)

    def _evaluate(self, moved: Moved, every_tick: bool) -> Outputs:
        versions, is_first = self.windows.inputs[0].visible, not self.has_ticked
        spans = versions.at_first_tick(moved.spans[0]) if is_first else moved.spans[0]
        work, fault = partial(self.groups.over, versions.take(spans.ids), spans, moved.ticks, every_tick), self._fault()
        yield from self._deferred
        is_large = len(spans.ids) > _WORTH_A_THREAD
        self._deferred = self._outputs(self._database.alongside(work) if is_large else work, is_first, fault)
        if not is_large:
            yield from self._deferred

    def _outputs(self, result: Callable[[], Regrouping], is_first: bool, fault: SqlError) -> Outputs:
        ticks, delta, spoiled, error = result()
        for index in np.flatnonzero(spoiled)[:MAX_REPORTED_TICKS]:
            yield Failed(int(ticks.ends[index]), error or fault)
        rows = self._result_columns(with_bounds(delta.rows, self.plan, ticks, delta.at))
        if self.plan.output.replaces:
            rows = rows.append_column(KEY, delta.rows[KEY].cast(pa.binary()))
        yield self._counted(Emitted(replace(delta, rows=rows), ticks.picked(slice(None)), afresh=is_first))


class GroupChanges(Stateful):
    STATE = stored("failing", "unsent", "unsent_counts")

    def __init__(self, plan: QueryPlan, database: Connection) -> None:
        self._plan = plan
        self._database = database
        self._error: SqlError | None = None
        self.failing = 0
        """How many of the present groups cannot be evaluated. Ticks fail until there are none."""
        self.unsent: pa.Table | None = None
        """The changes of failed ticks, which belong to the next good one."""
        self.unsent_counts = NONE

    def over(self, groups: pa.Table, spans: Spans, ticks: Ticks, every_tick: bool) -> Regrouping:
        """Without `every_tick`, try all changes as the last tick's. If that fails, an earlier one must stand."""
        if not every_tick and len(ticks) > 1:
            before, as_one = dict(vars(self)), np.append(np.zeros(len(ticks), np.int64), 1)
            net = replace(spans, ids=np.arange(len(spans.ids))).renumbered(as_one)
            last = self._of(groups.take(net.ids), replace(net, ids=spans.ids[net.ids]), ticks.picked(slice(-1, None)))
            if not last.spoiled.any():
                return last
            vars(self).update(before)
        return self._of(groups, spans, ticks)

    def _of(self, groups: pa.Table, spans: Spans, ticks: Ticks) -> Regrouping:
        plan, tick_count = self._plan, len(ticks)
        results, failed = self._evaluate(groups)
        bad = spans[np.append(failed, np.flatnonzero(instants(groups[FAULTY]) > 0))]
        bad = bad[np.unique(bad.ids, return_index=True)[1]]
        self.failing -= int(np.count_nonzero(bad.enter == ALREADY))
        spoiled = held_counts(bad.enter, bad.leave, tick_count) + self.failing > 0
        self.failing += int(np.count_nonzero(bad.leave == NEVER))

        own = spans[indexes := instants(results.column(0))]
        if plan.output.replaces:
            # A table's rows go by key, so a row is the same only as itself.
            same = pa.array(own.ids)
            results = pa.table(
                [*results.columns[:-3], groups[KEY].take(indexes), same, same, same],
                names=[*results.column_names[:-3], KEY, *results.column_names[-3:]],
            )
        changes, had_unsent = own.as_delta(), self.unsent is not None
        if self.unsent is not None:
            each = np.arange(len(self.unsent))
            changes += Delta(len(results) + each, np.zeros_like(each), self.unsent_counts)
            results = pa.concat_tables([results, self.unsent])
        if spoiled.any():
            good = np.append(np.flatnonzero(~spoiled), tick_count)
            changes = replace(changes, at=good[np.searchsorted(good, changes.at)])
        if had_unsent and not plan.output.replaces:
            # Those rows may have been stored with another DuckDB's bytes and hashes.
            changes = cancelled_by_value(changes, results, plan)
        elif not plan.output.replaces or had_unsent or spoiled.any():
            changes = consolidated(changes, results.columns[-3].combine_chunks(), instants(results.columns[-2]))
        self.unsent, self.unsent_counts = None, NONE
        if spoiled[-1] and len(unsent := changes[np.flatnonzero(changes.at == tick_count)]):
            self.unsent, self.unsent_counts = results.take(unsent.rows), unsent.signs
            changes = changes[np.flatnonzero(changes.at < tick_count)]

        if plan.output.replaces:
            changes = changes[stable_order(2 * changes.at + (changes.signs > 0))]
        else:
            sign = -1 if plan.output.emit is Emit.DSTREAM else 1
            changes = _in_order_of_output(changes.side(sign), results.columns[-1])
        rows = results.select(range(results.num_columns - 3)).take(changes.rows)
        return Regrouping(ticks, Delta(rows, changes.at, changes.counts), spoiled, self._error)

    def _evaluate(self, groups: pa.Table) -> tuple[pa.Table, Int64s]:
        """Return the results, tagged with their groups' indexes, and the indexes of those that failed."""
        plan, each = self._plan, np.arange(groups.num_rows)
        ticks = Ticks(each, each, each, {}, (Slices(groups, each, each + 1),))
        parts, failed = [], []
        for result in evaluate(plan, ticks, self._database) if groups.num_rows else ():
            if isinstance(result, Evaluated):
                parts.append(result.rows)
            else:
                failed.append(result.number)
                self._error = result.error
        if not parts:
            none = np.zeros(1, np.int64)
            inputs = Ticks(none, none, none, {}, (Slices(groups, none, none),)).inputs(
                plan.evaluation.one_tick_sql, plan.time_type.arrow
            )
            parts.append(self._database.query(plan.evaluation.one_tick_sql, inputs))
        return pa.concat_tables(parts), np.array(failed, np.int64)


def _in_order_of_output(changes: Delta[Int64s], sort_keys: pa.ChunkedArray) -> Delta[Int64s]:
    order, keys = stable_order(changes.at), sort_keys.combine_chunks()
    rows, at = changes.rows[order], changes.at[order]
    sizes = np.bincount(at)[at]
    # An eager tick changes two groups at most, and a pair needs only one comparison.
    pairs = np.flatnonzero((sizes == 2) & starts_run(at))
    swap = pairs[pc.greater(keys.take(rows[pairs]), keys.take(rows[pairs + 1])).to_numpy(zero_copy_only=False)]
    rows[swap], rows[swap + 1] = rows[swap + 1], rows[swap]
    if len(many := np.flatnonzero(sizes > 2)):
        by_key = pa.table({"at": at[many], "key": keys.take(rows[many])})
        rows[many] = rows[many[pc.sort_indices(by_key, [("at", "ascending"), ("key", "ascending")]).to_numpy()]]
    return Delta(rows, at)
