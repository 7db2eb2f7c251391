"""Finding the bindings of an EVENT clause among its variables' rows.

Bindings are a matrix of ids, with a line for each variable and a column for each binding. No lookup needs the rows to
have come one at a time, since each is bounded in stream order by what is bound already.
"""

from collections.abc import Iterator
from functools import reduce

import numpy as np
import pyarrow as pa

from tailrace.engine.patterns.occurrences import Found, Occurrences
from tailrace.engine.patterns.query import Test
from tailrace.model.times import FOREVER, NO_TIME, Int64s
from tailrace.plan.events import Branch, Condition, EventPattern, Follows, Search, Step, bound_name
from tailrace.state.arrays import NONE, Mask, stable_order

MOST_AT_ONCE = 1 << 19


class Finder:
    def __init__(self, pattern: EventPattern, variables: list[Occurrences], test: Test) -> None:
        self._pattern = pattern
        self._variables = variables
        self._run_test = test

    def ending_in(self, first: int, after: int) -> Iterator[Int64s]:
        """Yield the bindings, each once, that meet some branch's orders and whose last row has such an ordinal."""
        for number, branch in enumerate(branches := self._pattern.branches):
            for driver, steps in branch.drives:
                ids = np.arange(*self._variables[driver].ordinals.search(np.array([first, after])))
                bindings = np.zeros((len(self._variables), len(ids)), np.int64)
                bindings[driver] = ids
                for found in self._extend(bindings, steps, driver):
                    for earlier in branches[:number]:
                        found = found[:, ~self._are_in_order(found, earlier.orders)]
                    yield found

    def last_ordinals(self, bindings: Int64s) -> Int64s:
        return reduce(np.maximum, (self._ordinals(bindings, each) for each in self._pattern.bound))

    def dues(self, bindings: Int64s, branch: Branch) -> Int64s:
        """Return when a branch is settled: twice the time, plus one if that is a deadline. FOREVER is never."""
        last = reduce(np.maximum, (self._times(bindings, each) for each in self._pattern.bound))
        deadline = np.full(len(last), NO_TIME)
        for limits in branch.deadlines:
            own = reduce(np.minimum, (self._times(bindings, each) + span for each, span in limits))
            deadline = np.maximum(deadline, own)
        dues: Int64s = 2 * np.maximum(last, deadline) + (deadline >= last)
        if len(self._pattern.branches) > 1:
            dues[~self._are_in_order(bindings, branch.orders)] = FOREVER
        return dues

    def find_nothing(self, bindings: Int64s, absences: tuple[Search, ...]) -> tuple[Mask, Mask]:
        """Return for which bindings none of these searches finds anything, and for which an error leaves it open."""
        clear, failed = np.ones(bindings.shape[1], bool), np.zeros(bindings.shape[1], bool)
        for search in absences:
            asked = np.flatnonzero(clear & self._are_in_order(bindings, search.orders))
            found, spoiled = self._search(bindings[:, asked], search.steps, search.absences)
            clear[asked[found]], failed[asked[spoiled]] = False, True
        return clear & ~failed, clear & failed

    def _search(self, bindings: Int64s, steps: tuple[Step, ...], absences: tuple[Search, ...]) -> tuple[Mask, Mask]:
        if not steps:
            return self.find_nothing(bindings, absences)
        step, (found, failed) = steps[0], np.zeros((2, bindings.shape[1]), bool)
        order, lookups = self._look_up(bindings, step, None)
        if len(steps) == 1 and not (step.condition or absences):
            found[order] = lookups.totals > 0
            return found, failed
        for which, ids in lookups.pairs(MOST_AT_ONCE):
            longer = bindings[:, (which := order[which])]
            longer[step.variable] = ids
            kept, spoiled = self._test(longer, step.condition)
            deeper, spoiled_deeper = self._search(longer[:, kept], steps[1:], absences)
            found[which[kept[deeper]]] = failed[which[spoiled]] = failed[which[kept[spoiled_deeper]]] = True
        return found, failed & ~found

    def _extend(self, bindings: Int64s, steps: tuple[Step, ...], driver: int) -> Iterator[Int64s]:
        if not steps:
            yield bindings
            return
        order, lookups = self._look_up(bindings, steps[0], driver)
        for which, ids in lookups.pairs(MOST_AT_ONCE):
            longer = bindings[:, order[which]]
            longer[steps[0].variable] = ids
            if steps[0].condition:
                longer = longer[:, self._test(longer, steps[0].condition)[0]]
            yield from self._extend(longer, steps[1:], driver)

    def _look_up(self, bindings: Int64s, step: Step, driver: int | None) -> tuple[Int64s, Found]:
        """Also return the order in which the bindings were looked up."""
        own, count = self._variables[step.variable], bindings.shape[1]
        low, high = np.full(count, own.times.first), np.full(count, own.times.first + own.times.size)
        for each in step.orders:
            if each.later == step.variable:
                low = np.maximum(low, own.ordinals.search(self._ordinals(bindings, each.earlier) + 1))
                high = np.minimum(high, own.times.search(self._times(bindings, each.earlier) + each.within + 1))
            else:
                low = np.maximum(low, own.times.search(self._times(bindings, each.later) - each.within))
                high = np.minimum(high, own.ordinals.search(self._ordinals(bindings, each.later)))
        if driver is not None and all(each.earlier != step.variable for each in step.orders):
            # If two variables have the last row, the first of them finds the binding.
            high = np.minimum(high, own.ordinals.search(self._ordinals(bindings, driver) + (step.variable > driver)))
        codes = self._variables[step.source].codes[step.source_key].at(bindings[step.source])
        order = stable_order(codes + 1)
        return order, own.find(step.key, codes[order], low[order], high[order])

    def _test(self, bindings: Int64s, condition: Condition | None) -> tuple[Int64s, Int64s]:
        """Return the bindings that pass, and those on which it fails."""
        if condition is None or not bindings.shape[1]:
            return np.arange(bindings.shape[1]), NONE
        columns = {
            bound_name(variable, name): self._variables[variable].store.take(bindings[variable], [name])[0]
            for variable, name in condition.reads
        }
        tested = self._run_test(condition.sql, pa.table(columns))
        return tested.kept, tested.failed

    def _are_in_order(self, bindings: Int64s, orders: tuple[Follows, ...]) -> Mask:
        holds = np.ones(bindings.shape[1], bool)
        for each in orders:
            holds &= self._ordinals(bindings, each.earlier) < self._ordinals(bindings, each.later)
            holds &= self._times(bindings, each.later) - self._times(bindings, each.earlier) <= each.within
        return holds

    def _ordinals(self, bindings: Int64s, variable: int) -> Int64s:
        return self._variables[variable].ordinals.at(bindings[variable])

    def _times(self, bindings: Int64s, variable: int) -> Int64s:
        return self._variables[variable].times.at(bindings[variable])
