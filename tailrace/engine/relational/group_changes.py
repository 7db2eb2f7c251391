"""ISTREAM, DSTREAM or a keyed update, from just the groups that each tick changed.

Each version of a group is evaluated alone. Its result is added when it enters and removed when it leaves, and
within one tick an addition and an equal removal cancel. After the query's columns, the plan's SQL returns bytes
that are equal for equal results, their hash, and bytes that give the order of output.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.duck.connection import Connection
from tailrace.engine.aggregates.aggregator import FAULTY
from tailrace.engine.ticks.evaluation import Evaluated, Slices, Ticks, evaluate, held_counts
from tailrace.model.errors import SqlError
from tailrace.model.times import Int64s, instants
from tailrace.plan.plans import KEY, Emit, QueryPlan
from tailrace.state.arrays import NONE, Mask, count_up_to, run_starts, stable_order, starts_run
from tailrace.state.stateful import Stateful, stored
from tailrace.state.store import ALREADY, NEVER, Spans


@dataclass(frozen=True)
class Side:
    """Result rows in order of output, and the tick of each."""

    rows: pa.Table
    at: Int64s


@dataclass(frozen=True)
class Difference:
    """Only the sides that the plan emits are there."""

    added: Side | None
    removed: Side | None
    spoiled: Mask
    error: SqlError | None


class GroupChanges(Stateful):
    STATE = stored("failing", "unsent", "unsent_added")

    def __init__(self, plan: QueryPlan, database: Connection) -> None:
        self._plan = plan
        self._database = database
        self._error: SqlError | None = None
        self.failing = 0
        """How many of the present groups cannot be evaluated. Ticks fail until there are none."""
        self.unsent: pa.Table | None = None
        """The changes of failed ticks, which belong to the next good one. The first `unsent_added` are additions."""
        self.unsent_added = 0

    def over(self, groups: pa.Table, spans: Spans, ticks: Ticks, every_tick: bool) -> tuple[Ticks, Difference]:
        """Without `every_tick`, try all changes as the last tick's. If that fails, an earlier one must stand."""
        if not every_tick and len(ticks) > 1:
            before, as_one = dict(vars(self)), np.append(np.zeros(len(ticks), np.int64), 1)
            net = replace(spans, ids=np.arange(len(spans.ids))).renumbered(as_one)
            difference = self._of(groups.take(net.ids), replace(net, ids=spans.ids[net.ids]), 1)
            if not difference.spoiled.any():
                return ticks.picked(slice(-1, None)), difference
            vars(self).update(before)
        return ticks, self._of(groups, spans, len(ticks))

    def _of(self, groups: pa.Table, spans: Spans, tick_count: int) -> Difference:
        removes = self._plan.emit is Emit.DSTREAM
        wants = (not removes, removes or self._plan.replaces)
        results, failed = self._evaluate(groups)
        bad = spans[np.append(failed, np.flatnonzero(instants(groups[FAULTY]) > 0))]
        bad = bad[np.unique(bad.ids, return_index=True)[1]]
        self.failing -= int(np.count_nonzero(bad.enter == ALREADY))
        spoiled = held_counts(bad.enter, bad.leave, tick_count) + self.failing > 0
        self.failing += int(np.count_nonzero(bad.leave == NEVER))

        own = spans[indexes := instants(results.column(0))]
        if self._plan.replaces:
            # A table's rows go by key, so a row is the same only as itself.
            same = pa.array(own.ids)
            results = pa.table(
                [*results.columns[:-3], groups[KEY].take(indexes), same, same, same],
                names=[*results.column_names[:-3], KEY, *results.column_names[-3:]],
            )
        enter, leave = own.enter, own.leave
        if self.unsent is not None:
            is_added = np.arange(self.unsent.num_rows) < self.unsent_added
            enter, leave = (
                np.append(enter, np.where(is_added, 0, ALREADY)),
                np.append(leave, np.where(is_added, NEVER, 0)),
            )
            results = pa.concat_tables([results, self.unsent])
        good = np.append(np.flatnonzero(~spoiled), tick_count)
        next_good = good[count_up_to(good, np.arange(-1, tick_count))]
        added, removed = np.flatnonzero(enter != ALREADY), np.flatnonzero(leave != NEVER)
        added_at, removed_at = next_good[enter[added]], next_good[leave[removed]]
        keep = np.ones(len(added) + len(removed), bool)
        if len(added) and len(removed) and (not self._plan.replaces or self.unsent is not None or spoiled.any()):
            keep = _uncancelled(results, np.append(added, removed), np.append(added_at, removed_at), len(added))
        keep_added, keep_removed = keep[: len(added)], keep[len(added) :]
        sides = [(added[keep_added], added_at[keep_added]), (removed[keep_removed], removed_at[keep_removed])]

        unsent = [rows[at == tick_count] for rows, at in sides]
        self.unsent = results.take(np.concatenate(unsent)) if any(map(len, unsent)) else None
        self.unsent_added = len(unsent[0])
        first, second = (
            _sorted(results, rows[at < tick_count], at[at < tick_count], not self._plan.replaces) if wanted else None
            for wanted, (rows, at) in zip(wants, sides, strict=True)
        )
        return Difference(first, second, spoiled, self._error)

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
            inputs = Ticks(none, none, none, {}, (Slices(groups, none, none),)).inputs(plan.time_type.arrow)
            parts.append(self._database.query(plan.one_tick_sql, inputs))
        return pa.concat_tables(parts), np.array(failed, np.int64)


def _uncancelled(results: pa.Table, rows: Int64s, at: Int64s, added_count: int) -> Mask:
    """Of the additions and then removals of these rows, which remain?"""
    values, hashes = results.columns[-3].combine_chunks(), instants(results.columns[-2])
    spare_bits = 62 - len(rows).bit_length() - int(at.max()).bit_length()
    changes = at << spare_bits | hashes[rows] & ((1 << spare_bits) - 1)
    order = stable_order(changes)
    repeats = np.flatnonzero(~starts_run(changes[order]))
    if not len(repeats):
        return np.ones(len(rows), bool)
    if not values.take(rows[order[repeats]]).equals(values.take(rows[order[repeats - 1]])):
        # Unequal results share what fits of their hashes.
        changes = at * len(values) + values.dictionary_encode().indices.to_numpy()[rows]
        order = np.argsort(changes, kind="stable")
    # Equal changes are together, additions first. As many of each kind cancel as there are of the other.
    changes, is_added = changes[order], order < added_count
    run = np.cumsum(starts_run(changes)) - 1
    additions, total = np.bincount(run, is_added).astype(np.int64)[run], np.bincount(run)[run]
    place = np.arange(len(order)) - run_starts(changes)
    keep = np.empty(len(order), bool)
    keep[order] = np.where(is_added, place >= total - additions, place >= 2 * additions)
    return keep


def _sorted(results: pa.Table, rows: Int64s, at: Int64s, within_ticks: bool) -> Side:
    order = stable_order(at) if len(at) else NONE
    rows, at = rows[order], at[order]
    if within_ticks:
        keys, sizes = results.columns[-1].combine_chunks(), np.bincount(at)[at]
        # An eager tick changes two groups at most, and a pair needs only one comparison.
        pairs = np.flatnonzero((sizes == 2) & starts_run(at))
        swap = pairs[pc.greater(keys.take(rows[pairs]), keys.take(rows[pairs + 1])).to_numpy(zero_copy_only=False)]
        rows[swap], rows[swap + 1] = rows[swap + 1], rows[swap]
        if len(many := np.flatnonzero(sizes > 2)):
            by_key = pa.table({"at": at[many], "key": keys.take(rows[many])})
            rows[many] = rows[many[pc.sort_indices(by_key, [("at", "ascending"), ("key", "ascending")]).to_numpy()]]
    return Side(results.select(range(results.num_columns - 3)).take(rows), at)
