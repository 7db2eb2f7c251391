"""Running a circuit. Circuits that have been given the same changes can share their equal operators."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np
import pyarrow.compute as pc

from tailrace.duck.connection import Connection
from tailrace.engine.circuit import aggregate, first, joins, linear, regroup
from tailrace.engine.circuit.horizons import Clocks, horizon_key
from tailrace.engine.circuit.operator import MANY_ROWS, AnyOperator, Changes, Failures, ManyRowsError, Surroundings
from tailrace.engine.circuit.states import State, restore, state_of
from tailrace.plan import circuit
from tailrace.plan.circuit import Circuit, Step
from tailrace.state.row_bytes import PAST_ALL, sort_keys
from tailrace.state.row_trace import RowTrace
from tailrace.state.spill import IN_MEMORY

T = TypeVar("T")
_OPERATORS: dict[type, type[AnyOperator]] = {
    circuit.Read: linear.Read,
    circuit.Map: linear.Map,
    circuit.Union: linear.Union,
    circuit.Index: joins.Index,
    circuit.Join: joins.Join,
    circuit.Threshold: joins.Threshold,
    circuit.Aggregate: aggregate.Aggregate,
    circuit.First: first.First,
    circuit.Regroup: regroup.Regroup,
}


@dataclass
class Round:
    """One delta of each source, on its way through all circuits. It has what their shared operators made of it."""

    begun: dict[AnyOperator, Any] = field(default_factory=dict)
    """The result of each, or what it raised."""

    def result_of(self, operator: AnyOperator, given: list[Any]) -> Any:
        if operator not in self.begun:
            try:
                self.begun[operator] = _step(operator, given)
            except Exception as error:
                self.begun[operator] = error
        if isinstance(result := self.begun[operator], Exception):
            raise result
        return result

    def go_back(self, count: int) -> None:
        """Only the first so many of its operators have had it after all."""
        while len(self.begun) > count:
            self.begun.popitem()


def _step(operator: AnyOperator, given: list[Any]) -> Any:
    operator.failures, sealed, operator.sealed = None, operator.sealed, b""
    if sealed:
        given = [_from_key(sealed, each) for each in given]
    if not (count := sum(map(len, given))):
        return operator.unchanged()
    operator.surroundings.database.allow_suspension()
    try:
        result = _aside(operator, given) if count > MANY_ROWS else operator.apply(*given)
    except ManyRowsError:
        result = _aside(operator, given)
    operator.rows_in, operator.rows_out = operator.rows_in + count, operator.rows_out + len(result)
    return result


def _aside(operator: AnyOperator, given: list[Any]) -> Any:
    """A twin takes the step, since that cannot be stopped, and may go on after the operator has been put back.

    Only the engine's thread may spill, so that is left to the operator.
    """
    database = operator.surroundings.database
    twin = type(operator)(operator.step, operator.inputs, replace(operator.surroundings, spill=IN_MEMORY))
    restore(twin, state_of(operator))
    twin.is_aside, twin.keeps_winners_only = True, operator.keeps_winners_only
    twin.winner_falls = operator.winner_falls
    result = database.alongside(partial(twin.apply, *given))()
    restore(operator, state_of(twin))
    operator.failures = twin.failures
    return result


def _from_key(key: bytes, changes: Changes) -> Changes:
    if key == PAST_ALL:
        return changes[:0]
    return changes[np.flatnonzero(pc.greater_equal(sort_keys(changes.rows.column(0)), key))]


class Dataflow:
    def __init__(self, steps: Circuit, surroundings: Surroundings) -> None:
        self.steps = steps
        self.operators: list[AnyOperator] = []
        """One for each step."""
        self.failures: list[Failures] = []
        """Those of the latest round."""
        self._shared: dict[AnyOperator, SharedOperators] = {}
        self._last_readers = {index: number for number, step in enumerate(steps) for index in step.inputs}
        self._surroundings = surroundings
        self.sources_of: list[set[int]] = []
        """For each step, the sources that lead to it."""
        self.left_to_chance: set[int] = set()
        """The steps that might give other rows if they were run again."""
        for number, step in enumerate(steps):
            operation, inputs = step.operation, [self.operators[index] for index in step.inputs]
            self.operators.append(_OPERATORS[type(operation)](step, inputs, surroundings))
            own = {operation.source} if isinstance(operation, circuit.Read) else set()
            self.sources_of.append(own.union(*(self.sources_of[index] for index in step.inputs)))
            if _has_tag(operation) or not self.left_to_chance.isdisjoint(step.inputs):
                self.left_to_chance.add(number)

    @property
    def left_out(self) -> int:
        return sum(each.left_out for each in set(self.operators))

    @property
    def nbytes(self) -> int:
        return sum(trace.nbytes for each in set(self.operators) for _, trace in each.traces())

    def traces(self) -> Iterator[tuple[str, AnyOperator, RowTrace]]:
        """Yield all that it keeps, under names that are the stored format."""
        for number, operator in enumerate(self.operators):
            yield from ((f"{number} {name}", operator, trace) for name, trace in operator.traces())

    def apply(self, changes: Mapping[int, Changes], shared: Round | None = None) -> Changes:
        """Return how the result changes, given the changes of those sources that have any."""
        results, self.failures = list[Any](), []
        for number, (step, operator) in enumerate(zip(self.steps, self.operators, strict=True)):
            if isinstance(step.operation, circuit.Read):
                given = [changes.get(step.operation.source, ())]
            else:
                given = [results[index] for index in step.inputs]
            results.append(self.take_step(number, given, shared))
            self.failures += filter(None, [operator.failures])
            for index in step.inputs:
                results[index] = None if self._last_readers[index] == number else results[index]
        final: Changes = results[-1]
        return final

    def take_step(self, number: int, given: list[Any], shared: Round | None = None) -> Any:
        operator = self.operators[number]
        return (
            shared.result_of(operator, given) if shared and self.is_shared(number, shared) else _step(operator, given)
        )

    def is_shared(self, number: int, shared: Round | None) -> bool:
        """Does another circuit take this step in the round, or has one done so?"""
        pool = self._shared.get(operator := self.operators[number])
        return bool(shared and pool and (pool.users[operator] > 1 or operator in shared.begun))

    def aside(self, work: Callable[[], T], rows: int) -> T:
        """Do work that changes nothing as it would take a step over so many rows."""
        return self._surroundings.database.alongside(work)() if rows > MANY_ROWS else work()

    def states(self) -> list[State]:
        return list(map(state_of, self.operators))

    def restore(self, states: Iterable[State]) -> None:
        for operator, state in zip(self.operators, states, strict=True):
            restore(operator, state)

    def reconnect(self, connect: Callable[[], Connection]) -> None:
        """A call that was given up may still hold its connection. A shared operator has that of its first circuit."""
        for each in {id(each.surroundings): each.surroundings for each in self.operators}.values():
            each.database = connect()
        self._surroundings.database = connect()

    def own_all(self) -> None:
        """No other circuit uses its operators any more, so they must not use another's connection."""
        for operator in self.operators:
            operator.surroundings = self._surroundings

    def forget(self, clocks: Clocks, floors: Clocks, at_once: bool = False) -> None:
        """Drop what is below its horizons. What is left to chance could not be made again, and goes by the `floors`."""
        for number, (step, operator) in enumerate(zip(self.steps, self.operators, strict=True)):
            if step.horizon and (traces := operator.keyed_traces()):
                passed = floors if number in self.left_to_chance else clocks
                horizon = partial(horizon_key, step.horizon, passed, self._surroundings.database)
                operator.forgetter.forget(traces, horizon, at_once)

    def unready_for_removals(self, sources: set[int]) -> set[int]:
        """Return the steps that rely on one of these sources to only append."""
        return {
            number
            for number, (step, operator) in enumerate(zip(self.steps, self.operators, strict=True))
            if self.sources_of[number] & sources
            and (operator.keeps_winners_only or (step.only_appends and _has_tag(step.operation)))
        }

    def scratch_for(self, numbers: Iterable[int]) -> tuple["Dataflow", dict[int, AnyOperator]]:
        """Return an empty copy of the steps that lead to these, and its operators by their numbers here."""
        steps, places = circuit.leading_to(self.steps, numbers)
        scratch = Dataflow(steps, self._surroundings)
        return scratch, {number: scratch.operators[place] for number, place in places.items()}

    def share(self, pool: "SharedOperators", sources: Sequence[Hashable]) -> None:
        """Give up each operator that has an equal in the pool. Equal `sources` must have had the same changes."""
        for number, (step, own) in enumerate(zip(self.steps, self.operators, strict=True)):
            own.inputs = inputs = [self.operators[index] for index in step.inputs]
            if _is_repeatable(step) and all(each in self._shared for each in inputs):
                operation, origin = step.operation, cast(Hashable, tuple(inputs))
                if isinstance(operation, circuit.Read):
                    operation, origin = replace(operation, source=0), sources[operation.source]
                horizon = step.horizon and (step.horizon.formulas, *(sources[each] for each in step.horizon.sources))
                if (operator := pool.take((operation, origin, step.types, horizon), own, self._shared)) is not None:
                    self.operators[number], self._shared[operator] = operator, pool

    def unshare(self) -> None:
        for operator, pool in self._shared.items():
            pool.release(operator)
        self._shared = {}


class SharedOperators:
    def __init__(self) -> None:
        self.users: dict[AnyOperator, int] = {}
        self._by_identity: dict[Hashable, AnyOperator] = {}
        self._identities: dict[AnyOperator, Hashable] = {}

    def take(self, identity: Hashable, own: AnyOperator, taken: Mapping[AnyOperator, object]) -> AnyOperator | None:
        """Return the operator to use in place of `own`, or None if the circuit has `taken` that one already."""
        if (operator := self._by_identity.setdefault(identity, own)) in taken:
            return None
        self._identities[operator], self.users[operator] = identity, self.users.get(operator, 0) + 1
        return operator

    def release(self, operator: AnyOperator) -> None:
        self.users[operator] -= 1
        if not self.users[operator]:
            del self.users[operator], self._by_identity[self._identities.pop(operator)]


def _is_repeatable(step: Step) -> bool:
    """Would two of its kind be sure to give the same result? Ties and chance are settled as they happen to be."""
    return not (isinstance(step.operation, circuit.Regroup) or _has_tag(step.operation))


def _has_tag(operation: circuit.Operation) -> bool:
    operation = operation.map if isinstance(operation, circuit.Regroup) else operation
    return isinstance(operation, circuit.Map) and operation.tag is not None
