"""ISTREAM, DSTREAM or a keyed update, from just the groups that each tick changed.

Each version of a group is evaluated alone. Its result is added when it enters and removed when it leaves, and
within one tick an addition and an equal removal cancel. After the query's columns, the plan's SQL returns bytes
that are equal for equal results, and bytes that give the order of output.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.duck.connection import Connection
from tailrace.model.errors import SqlError
from tailrace.model.plans import KEY, QueryPlan
from tailrace.model.times import Int64s, instants
from tailrace.runtime.operators.aggregator import FAULTY
from tailrace.runtime.operators.arrays import NONE, Mask, run_starts, stable_order, starts_run
from tailrace.runtime.operators.evaluation import Evaluated, Slices, Ticks, evaluate, held_counts
from tailrace.runtime.operators.stateful import Stateful
from tailrace.runtime.operators.store import ALREADY, NEVER, Spans


@dataclass(frozen=True)
class Side:
    """Result rows in order of output, and the tick of each."""

    rows: pa.Table
    at: Int64s


@dataclass(frozen=True)
class Difference:
    added: Side | None
    removed: Side | None
    spoiled: Mask
    error: SqlError | None


class GroupChanges(Stateful):
    def __init__(self, plan: QueryPlan, database: Connection) -> None:
        self._plan = plan
        self._database = database
        self._error: SqlError | None = None
        self.failing = 0
        """How many of the present groups cannot be evaluated. Ticks fail until there are none."""
        self.unsent: pa.Table | None = None
        """The changes of failed ticks, which belong to the next good one. The first `unsent_added` are additions."""
        self.unsent_added = 0

    def of(self, groups: pa.Table, spans: Spans, tick_count: int, wants: tuple[bool, bool]) -> Difference:
        """`wants` says whether the additions and the removals are needed."""
        results, failed = self._evaluate(groups)
        bad = spans[np.append(failed, np.flatnonzero(instants(groups[FAULTY]) > 0))]
        bad = bad[np.unique(bad.ids, return_index=True)[1]]
        self.failing -= int(np.count_nonzero(bad.enter == ALREADY))
        spoiled = held_counts(bad.enter, bad.leave, tick_count) + self.failing > 0
        self.failing += int(np.count_nonzero(bad.leave == NEVER))

        own = spans[indexes := instants(results.column(0))]
        if self._plan.replaces:
            # A table's rows go by key, so a row is the same only as itself.
            results = results.set_column(results.num_columns - 2, "version", pa.array(own.ids))
            results = results.add_column(results.num_columns - 2, KEY, groups[KEY].take(indexes))
        enter, leave = own.enter, own.leave
        if self.unsent is not None:
            is_added = np.arange(self.unsent.num_rows) < self.unsent_added
            enter, leave = (
                np.append(enter, np.where(is_added, 0, ALREADY)),
                np.append(leave, np.where(is_added, NEVER, 0)),
            )
            results = pa.concat_tables([results, self.unsent])
        good = np.append(np.flatnonzero(~spoiled), tick_count)
        next_good = good[np.searchsorted(good, np.arange(tick_count + 1))]
        added, removed = np.flatnonzero(enter != ALREADY), np.flatnonzero(leave != NEVER)
        added_at, removed_at = next_good[enter[added]], next_good[leave[removed]]
        keep_added, keep_removed = _uncancelled(
            results.column(results.num_columns - 2), added, added_at, removed, removed_at
        )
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


def _uncancelled(
    values: pa.ChunkedArray, added: Int64s, added_at: Int64s, removed: Int64s, removed_at: Int64s
) -> tuple[Mask, Mask]:
    if not len(added) or not len(removed):
        return np.ones(len(added), bool), np.ones(len(removed), bool)
    encoded = values.combine_chunks().dictionary_encode()
    codes = encoded.indices.to_numpy().astype(np.int64)[np.append(added, removed)]
    changes = np.append(added_at, removed_at) * len(encoded.dictionary) + codes
    # Equal changes come together, additions first. As many of each kind cancel as there are of the other.
    order = stable_order(changes)
    changes, is_added = changes[order], order < len(added)
    run = np.cumsum(starts_run(changes)) - 1
    additions, total = np.bincount(run, is_added).astype(np.int64)[run], np.bincount(run)[run]
    place = np.arange(len(order)) - run_starts(changes)
    keep = np.empty(len(order), bool)
    keep[order] = np.where(is_added, place >= total - additions, place >= 2 * additions)
    return keep[: len(added)], keep[len(added) :]


def _sorted(results: pa.Table, rows: Int64s, at: Int64s, within_ticks: bool) -> Side:
    order = stable_order(at) if len(at) else NONE
    rows, at = rows[order], at[order]
    # Only rows that share a tick need comparing.
    alone = starts_run(at)
    alone[:-1] &= alone[1:].copy()
    if within_ticks and len(shared := np.flatnonzero(~alone)):
        keys = pa.table({"at": at[shared], "order": results.columns[-1].take(rows[shared])})
        rows[shared] = rows[shared[pc.sort_indices(keys, [("at", "ascending"), ("order", "ascending")]).to_numpy()]]
    return Side(results.take(rows), at)
