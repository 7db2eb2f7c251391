"""The algebra that a query is planned in. A relation may feed several others.

It becomes steps in two passes. First each is told which columns are wanted of it, and asks its inputs for what those
take. Then each adds its step, with just those columns.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sqlglot import exp

from tailrace.plan import circuit
from tailrace.plan.circuit import Direction
from tailrace.sql.bound import kinds, rising
from tailrace.sql.incremental import values
from tailrace.sql.incremental.steps import Buckets, Rows, Steps, tag_for

Demand = tuple["Relation", list[exp.Expr]]
"""An input, and the values that it is to give."""


class Relation:
    def __init__(self, columns: Sequence[exp.Expr], keys: Sequence[set[str]] = ()) -> None:
        self.columns = {each.name: each for each in columns}
        self.keys = list(keys)
        """Sets of columns in which no two rows agree. The empty set says that there is at most one row."""
        self.is_stream = False
        """It grows for ever."""
        self._horizons: dict[exp.Expr, Buckets] = {}
        self._wanted: set[str] | None = None
        self._rows: Rows | None = None

    @property
    def is_single(self) -> bool:
        return set() in self.keys

    def has(self, value: exp.Expr) -> bool:
        return values.names_in(value) <= self.columns.keys()

    def horizon(self, value: exp.Expr) -> Buckets:
        """Return what only a row from behind a clock takes this value below, if there is any such bound."""
        if (value := kinds.bare(value)) in self._horizons or not rising.rises(value):
            return self._horizons.get(value, ())
        columns = values.columns_in([value])
        if len(columns) != 1 or columns[0] not in self._horizons:
            return ()
        return tuple(values.renamed(value, {columns[0].name: each}) for each in self._horizons[columns[0]])

    def want(self, wanted: Sequence[exp.Expr]) -> None:
        names = values.names_in(*wanted)
        if self._wanted is None or not names <= self._wanted:
            self._wanted = names | (self._wanted or set())
            for relation, own in self._demands():
                relation.want(own)

    def select(self, steps: Steps, wanted: Sequence[exp.Expr], conditions: Sequence[exp.Expr] = ()) -> int:
        """Return a step with these values, which it has been told to `want`."""
        if self._rows is None:
            inputs = [Rows(relation.select(steps, own), own) for relation, own in self._demands()]
            self._rows = self._add(steps, *inputs)
        return steps.map(self._rows, wanted, conditions)

    def _wanted_of(self, relation: "Relation", besides: Sequence[exp.Expr] = ()) -> list[exp.Expr]:
        """Return `besides`, and then those other columns of a relation that are wanted."""
        own = (each for name, each in relation.columns.items() if name in (self._wanted or ()))
        return [*besides, *(each for each in own if each not in besides)]

    def _inherit_horizons(self, rows: "Relation", given: Iterable[tuple[exp.Expr, exp.Expr]]) -> None:
        """Take pairs of a value of its own, and the value that this is of the `rows`."""
        self._horizons |= {kinds.bare(own): found for own, value in given if (found := rows.horizon(value))}

    def _demands(self) -> list[Demand]:
        return []

    def _add(self, steps: Steps, *inputs: Rows) -> Rows:
        raise NotImplementedError


class Source(Relation):
    """`columns` are by their names in the source."""

    def __init__(
        self, number: int, title: str, columns: Mapping[str, exp.Expr], keys: Sequence[set[str]], only_appends: bool
    ) -> None:
        super().__init__(list(columns.values()), keys)
        self._number, self._title, self._only_appends = number, title, only_appends
        self._names = {column.name: name for name, column in columns.items()}

    def follow_clock(self, time: exp.Expr, margin: int) -> None:
        """Only a row that is behind has a `time` before the source's clock. The `margin` is that of a Bucket."""
        clock = values.new_column(values.type_of(time), "the clock")
        self._horizons[time] = (values.Clock(self._number, margin).put_on(clock),)

    def _add(self, steps: Steps, *_: Rows) -> Rows:
        columns = self._wanted_of(self) or list(self.columns.values())[:1]
        read = circuit.Read(self._number, tuple(self._names[each.name] for each in columns))
        return steps.add(read, [], columns, f"Read {self._title}", self._only_appends)


class Filter(Relation):
    """It has no step of its own: each reader's Map tests the conditions."""

    def __init__(self, rows: Relation, conditions: Sequence[exp.Expr]) -> None:
        super().__init__(list(rows.columns.values()), rows.keys)
        self._input, self._conditions, self._horizons = rows, list(conditions), rows._horizons

    def want(self, wanted: Sequence[exp.Expr]) -> None:
        self._input.want([*wanted, *self._conditions])

    def select(self, steps: Steps, wanted: Sequence[exp.Expr], conditions: Sequence[exp.Expr] = ()) -> int:
        return self._input.select(steps, wanted, [*self._conditions, *conditions])


class Project(Relation):
    """Gives each column its value. One that returns a set is computed even if it is not wanted."""

    def __init__(self, rows: Relation, given: Sequence[tuple[exp.Expr, exp.Expr]]) -> None:
        new = {value.name: column.name for column, value in given if isinstance(value, exp.Column)}
        self._sets = [column for column, value in given if value.find(exp.Explode)]
        keys = [{new[name] for name in key} for key in rows.keys if key <= new.keys() and not self._sets]
        super().__init__([column for column, _ in given], keys)
        self._input = rows
        self._values = {column.name: values.as_type(value, values.type_of(column)) for column, value in given}
        self._inherit_horizons(rows, ((column, self._values[column.name]) for column, _ in given))

    @classmethod
    def extending(cls, rows: Relation, more: Sequence[tuple[exp.Expr, exp.Expr]]) -> "Project":
        return cls(rows, [*((each, each) for each in rows.columns.values()), *more])

    def _demands(self) -> list[Demand]:
        return [(self._input, [self._values[each.name] for each in self._wanted_of(self, self._sets)])]

    def _add(self, steps: Steps, *inputs: Rows) -> Rows:
        return Rows(inputs[0].step, self._wanted_of(self, self._sets) or [exp.true()])


class Union(Relation):
    """The sum of relations that have the same columns, each times its sign."""

    def __init__(self, *terms: tuple[int, Relation], keys: Sequence[set[str]] = ()) -> None:
        super().__init__(list(terms[0][1].columns.values()), keys)
        self._terms = terms
        for column in self.columns.values():
            if least := _least([relation.horizon(column) for _, relation in terms]):
                self._horizons[column] = least

    def _demands(self) -> list[Demand]:
        return [(relation, self._wanted_of(self)) for _, relation in self._terms]

    def _add(self, steps: Steps, *inputs: Rows) -> Rows:
        signs, columns = tuple(sign for sign, _ in self._terms), inputs[0].columns or [exp.true()]
        text = "Union" if min(signs) > 0 else f"Add and subtract ({' '.join('+' if s > 0 else '-' for s in signs)})"
        return steps.add(circuit.Union(signs), [each.step for each in inputs], columns, text, min(signs) > 0)


def _least(horizons: Sequence[Buckets]) -> Buckets:
    return tuple(dict.fromkeys(bucket for each in horizons for bucket in each)) if all(horizons) else ()


def _horizon_first(rows: Relation, by: Sequence[exp.Expr]) -> list[exp.Expr]:
    """A trace can forget by its first column alone."""
    return sorted(by, key=lambda each: not rows.horizon(each))


class JoinKey(NamedTuple):
    left: exp.Expr
    right: exp.Expr
    nulls_match: bool


class Join(Relation):
    def __init__(self, left: Relation, right: Relation, on: Sequence[JoinKey]) -> None:
        keys = [*(left.keys if has_one_partner(right, [each.right for each in on]) else ())]
        keys += right.keys if has_one_partner(left, [each.left for each in on]) else ()
        super().__init__([*left.columns.values(), *right.columns.values()], keys)
        for key in on:
            if least := _least([left.horizon(key.left), right.horizon(key.right)]):
                self._horizons |= dict.fromkeys(map(kinds.bare, (key.left, key.right)), least)
        self._sides = (left, right)
        self._on = sorted(on, key=lambda each: (each.nulls_match, not self.horizon(each.left)))

    def _demands(self) -> list[Demand]:
        return [
            (side, self._wanted_of(side, [(key.left, key.right)[n] for key in self._on]))
            for n, side in enumerate(self._sides)
        ]

    def _add(self, steps: Steps, *inputs: Rows) -> Rows:
        index, count = circuit.Index(len(self._on), sum(not each.nulls_match for each in self._on)), len(self._on)
        horizon, sides = self.horizon(self._on[0].left) if self._on else (), []
        for step, columns in inputs:
            text = f"Index by {values.shown(columns[:count]) or 'nothing'}"
            sides.append(steps.add(index, [step], columns or [exp.true()], text, True, horizon))
        both = [*sides[0].columns, *sides[1].columns]
        columns = self._wanted_of(self) or both[:1]
        text = " AND ".join(f"{values.shown([left])} = {values.shown([right])}" for left, right, _ in self._on)
        join = circuit.Join(tuple(map(both.index, columns)))
        return steps.add(join, [each.step for each in sides], columns, f"Join on {text or 'true'}", True)


def has_one_partner(relation: Relation, key: Sequence[exp.Expr]) -> bool:
    """Has it at most one row for each value of the key?"""
    return any(each <= {part.name for part in key if isinstance(part, exp.Column)} for each in relation.keys)


class Threshold(Relation):
    """A join by `condition`, which compares `value` with the `bound` of a single row."""

    def __init__(
        self,
        sides: tuple[Relation, Relation],
        condition: exp.Expr,
        value: exp.Expr,
        bound: exp.Expr,
        how: circuit.Threshold,
    ) -> None:
        super().__init__([column for side in sides for column in side.columns.values()], sides[0].keys)
        (self._left, self._right), self._condition = sides, condition
        self._value, self._bound, self._how = value, bound, how
        self._otherwise = Filter(Join(*sides, []), [condition])

    def _demands(self) -> list[Demand]:
        if self._wanted_of(self._right):
            # Each row shows the single row, and so changes with it anyway.
            return [(self._otherwise, self._wanted_of(self))]
        return [(self._left, self._wanted_of(self._left, [self._value])), (self._right, [self._bound])]

    def _add(self, steps: Steps, *inputs: Rows) -> Rows:
        if len(inputs) == 1:
            return inputs[0]
        text = f"Threshold {values.shown([self._condition])}"
        return steps.add(self._how, [each.step for each in inputs], inputs[0].columns, text)


@dataclass(frozen=True)
class Call:
    """An accumulator of `plan.circuit`, over values. A Pick's last argument is its `when`."""

    kind: type[circuit.Accumulator]
    arguments: tuple[exp.Expr, ...] = ()
    directions: tuple[Direction, ...] = ()

    def picking(self, argument: exp.Expr) -> "Call":
        """Return a Pick of another of its arguments, from the same row."""
        *order, when = self.arguments
        return self if argument == order[-1] else replace(self, arguments=(*order, argument, when))

    def over(self, columns: list[exp.Expr]) -> circuit.Accumulator:
        places = tuple(map(columns.index, self.arguments))
        if self.kind is circuit.Pick:
            return circuit.Pick(places[:-1], self.directions, places[-1])
        if self.kind is circuit.Count:
            return circuit.Count(places[0] if places else None)
        return circuit.Sum(places[0]) if self.kind is circuit.Sum else circuit.Scatter(places[0])


class Aggregate(Relation):
    """Each of `by` is a column of its own, and that column's value."""

    def __init__(self, rows: Relation, by: Sequence[tuple[exp.Expr, exp.Expr]], calls: Mapping[Call, exp.Expr]) -> None:
        self.by = [column for column, _ in by]
        super().__init__([*self.by, *calls.values()], [{each.name for each in self.by}])
        self._inherit_horizons(rows, by)
        self._keys = _horizon_first(self, self.by)
        self._input, self._values, self._calls = rows, list(map(dict(by).__getitem__, self._keys)), calls

    def _wanted_calls(self) -> dict[Call, exp.Expr]:
        calls = {call: column for call, column in self._calls.items() if column.name in (self._wanted or ())}
        return calls if calls or self.by else {Call(circuit.Count): values.new_column("BIGINT", "count(*)")}

    def _demands(self) -> list[Demand]:
        arguments = dict.fromkeys(each for call in self._wanted_calls() for each in call.arguments)
        return [(self._input, [*self._values, *(each for each in arguments if each not in self._values)])]

    def _add(self, steps: Steps, *inputs: Rows) -> Rows:
        calls, by = self._wanted_calls(), f" by {values.shown(self._values)}" if self.by else ""
        aggregate = circuit.Aggregate(len(self.by), tuple(call.over(inputs[0].columns) for call in calls))
        horizon = self.horizon(self._keys[0]) if self._keys else ()
        text = f"Aggregate{by}: {values.shown(calls.values())}" if calls else f"Distinct{by}"
        return steps.add(aggregate, [inputs[0].step], [*self._keys, *calls.values()], text, not calls, horizon)


def distinct(rows: Relation, given: Sequence[exp.Expr]) -> Aggregate:
    """Return each combination of these values once, as they are stored."""
    return Aggregate(rows, [(values.column_for(each), each) for each in given], {})


class SortKey(NamedTuple):
    value: exp.Expr
    direction: Direction


class First(Relation):
    def __init__(self, rows: Relation, by: Sequence[exp.Expr], order: Sequence[SortKey], count: int) -> None:
        is_key = count == 1 and all(isinstance(each, exp.Column) for each in by)
        super().__init__(list(rows.columns.values()), [*rows.keys, *([values.names_in(*by)] if is_key else [])])
        self._input, self._by, self._order, self._count = rows, _horizon_first(rows, by), list(order), count
        self._inherit_horizons(rows, zip(by, by, strict=True))

    def _demands(self) -> list[Demand]:
        return [(self._input, self._wanted_of(self, [*self._by, *(each.value for each in self._order)]))]

    def _add(self, steps: Steps, *inputs: Rows) -> Rows:
        first = circuit.First(len(self._by), tuple(each.direction for each in self._order), self._count)
        order = ", ".join(values.shown([value]) + " DESC" * way.is_descending for value, way in self._order)
        text = f"First {self._count} by {order or 'value'}" + (
            f" for each {values.shown(self._by)}" if self._by else ""
        )
        return steps.add(
            first,
            [inputs[0].step],
            inputs[0].columns or [exp.true()],
            text,
            horizon=self.horizon(self._by[0]) if self._by else (),
        )


class Regroup(Relation):
    """Computes `calls` from all rows of a group. They are aggregates if it `folds`, and otherwise have OVER.

    One that folds has just `by` and the calls' columns, so `by` must be columns.
    """

    def __init__(
        self, rows: Relation, by: Sequence[exp.Expr], calls: Sequence[tuple[exp.Expr, exp.Expr]], folds: bool
    ) -> None:
        keys = [values.names_in(*by)] if folds else rows.keys
        super().__init__([*(by if folds else rows.columns.values()), *(column for column, _ in calls)], keys)
        self.input, self.by, self.calls, self.folds = rows, _horizon_first(rows, by), list(calls), folds
        self._inherit_horizons(rows, zip(by, by, strict=True))

    def _wanted_calls(self) -> list[tuple[exp.Expr, exp.Expr]]:
        calls = [(column, call) for column, call in self.calls if column.name in (self._wanted or ())]
        return calls or (self.calls[:1] if self.folds else [])

    def _demands(self) -> list[Demand]:
        if not (calls := self._wanted_calls()):
            return [(self.input, self._wanted_of(self.input))]
        read = [each for each in values.columns_in(call for _, call in calls) if each not in self.by]
        return [(self.input, self._wanted_of(self.input, [*self.by, *read]))]

    def _add(self, steps: Steps, *inputs: Rows) -> Rows:
        rows = Rows(inputs[0].step, inputs[0].columns or [exp.true()])
        if not (calls := self._wanted_calls()):
            return rows
        passed = [each for each in self._wanted_of(self.input) if each not in self.by]
        operation, _ = steps.operation(rows, [*passed, *(call for _, call in calls)], by_group=self.folds)
        places, tag = (*range(len(self.by)), *operation.columns), tag_for(call for _, call in calls)
        regroup = circuit.Regroup(len(self.by), circuit.Map(places, operation.sql, tag=tag))
        text = f"Evaluate each changed group{' by ' * bool(self.by)}{values.shown(self.by)}: "
        columns = [column for column, _ in calls]
        return steps.add(
            regroup,
            [rows.step],
            [*self.by, *passed, *columns],
            text + values.shown(columns),
            horizon=self.horizon(self.by[0]) if self.by else (),
        )
