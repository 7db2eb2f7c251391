"""A circuit as it is built. Equal steps are made once."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlglot import exp

from tailrace.duck.quoting import identifier
from tailrace.plan import circuit
from tailrace.plan.circuit import Bucket, Circuit, Horizon, Operation, Step, column_name
from tailrace.plan.plans import GROUP, INDEX, ROWS
from tailrace.sql.bound import failing, printing, trees
from tailrace.sql.bound.notes import known_types
from tailrace.sql.incremental import values
from tailrace.sql.incremental.values import TABLE

Buckets = tuple[exp.Expr, ...]
"""A horizon: the least of these values, each of which is made of one source's clock."""
_tags = itertools.count(1)


class Rows(NamedTuple):
    """A step, and what stands for each of its columns."""

    step: int
    columns: list[exp.Expr]


class Steps:
    def __init__(self) -> None:
        self._numbers: dict[Step, int] = {}
        self._steps: list[Step] = []

    def leading_to(self, last: int) -> Circuit:
        return circuit.leading_to(self._steps, [last])[0]

    def add(
        self,
        operation: Operation,
        inputs: Sequence[int],
        columns: Sequence[exp.Expr],
        text: str,
        may_append: bool = False,
        horizon: Buckets = (),
    ) -> Rows:
        """If it `may_append`, it only appends so long as its inputs do. `horizon` is that of its first column."""
        only_appends = may_append and all(self._steps[each].only_appends for each in inputs)
        step = Step(
            operation, tuple(inputs), tuple(map(values.type_of, columns)), only_appends, text, self.horizon(0, horizon)
        )
        if step not in self._numbers:
            self._numbers[step] = len(self._steps)
            self._steps.append(step)
        return Rows(self._numbers[step], list(columns))

    def result(self, rows: Rows, column: int, horizon: Buckets) -> int:
        """Return a last step that changes nothing, but says which column of the result has a horizon."""
        same = self._steps[rows.step]
        passing = circuit.Map(tuple(range(len(same.types))))
        self._steps.append(
            Step(passing, (rows.step,), same.types, same.only_appends, "", self.horizon(column, horizon))
        )
        return len(self._steps) - 1

    def horizon(self, column: int, buckets: Buckets) -> Horizon | None:
        own = (self._bucket(each, values.type_of(buckets[0])) for each in buckets)
        return Horizon(column, tuple(dict.fromkeys(own))) if buckets else None

    def _bucket(self, value: exp.Expr, kind: str) -> Bucket:
        [time] = values.columns_in([value])
        clock = values.Clock.of(time)
        assert clock
        operation, _ = self.operation(Rows(0, [time]), [trees.cast(value.copy(), kind)])
        return Bucket(clock.source, values.type_of(time), kind, operation.sql or "", clock.margin)

    def map(self, rows: Rows, wanted: Sequence[exp.Expr], conditions: Sequence[exp.Expr] = ()) -> int:
        """Return a step with just these values. A delta needs a column, so with none it gets one all the same."""
        wanted = wanted or [trees.cast(exp.true(), "BOOLEAN")]
        operation, computed = self.operation(rows, wanted, conditions)
        if operation == circuit.Map(tuple(range(len(rows.columns)))):
            return rows.step
        parts = [f"Filter {values.shown(conditions, ' AND ')}"] if conditions else []
        text = "; ".join(parts + ([f"Compute {values.shown(computed)}"] if computed else []))
        if (tag := tag_for(computed)) is None:
            return self.add(operation, [rows.step], wanted, text, may_append=True).step
        operation = replace(operation, failing_sql=None, tag=tag)
        if self._steps[rows.step].only_appends:
            return self.add(operation, [rows.step], wanted, text, may_append=True).step
        # A row that leaves must take with it the very values that it got.
        count = len(rows.columns)
        regroup = circuit.Regroup(count, replace(operation, columns=(*range(count), *operation.columns)))
        kept = self.add(regroup, [rows.step], [*rows.columns, *wanted], f"{text}; once for each row")
        return self.add(circuit.Map(tuple(range(count, count + len(wanted)))), [kept.step], wanted, "").step

    def operation(
        self, rows: Rows, wanted: Sequence[exp.Expr], conditions: Sequence[exp.Expr] = (), by_group: bool = False
    ) -> tuple[circuit.Map, list[exp.Expr]]:
        """Also return the values that its SQL computes. With `by_group`, those are aggregates."""
        places = {each.name: place for place, each in enumerate(rows.columns) if isinstance(each, exp.Column)}
        computed = list(dict.fromkeys(each for each in wanted if not isinstance(each, exp.Column)))
        columns = tuple(
            places[each.name] if isinstance(each, exp.Column) else len(rows.columns) + computed.index(each)
            for each in wanted
        )
        if not (computed or conditions):
            return circuit.Map(columns), []
        read = {
            each.name: known_types(each).put_on(exp.column(column_name(places[each.name]), TABLE, quoted=True))
            for each in values.columns_in([*computed, *conditions])
        }
        results = [values.renamed(values.as_type(each, values.type_of(each)), read) for each in computed]
        condition = (
            failing.guarded(
                exp.and_(*(values.with_constants_folded(values.renamed(each, read)) for each in conditions))
            )
            if conditions
            else None
        )
        source, index = exp.From(this=_typed(list(read.values()))), trees.raw(identifier(INDEX))
        select = exp.Select(expressions=[exp.Min(this=index) if by_group else index, *results], from_=source)
        select.set("where", condition and exp.Where(this=condition))
        select.set("group", exp.Group(expressions=[trees.raw(identifier(GROUP))]) if by_group else None)
        return circuit.Map(columns, printing.to_sql(select), _failing_sql(select)), computed


def tag_for(computed: Iterable[exp.Expr]) -> int | None:
    """Return a new tag if any of these is left to chance."""
    return next(_tags) if any(map(values.is_unrepeatable, computed)) else None


def _typed(columns: list[exp.Expr]) -> exp.Expr:
    """Arrow lacks some of DuckDB's types, such as UUID and HUGEINT."""
    lost = [each for each in columns if any(name in trees.given_type(each) for name in ("UUID", "JSON", "HUGEINT"))]
    casts = ", ".join(f"CAST({identifier(e.name)} AS {trees.given_type(e)}) AS {identifier(e.name)}" for e in lost)
    rows = f"(SELECT * REPLACE ({casts}) FROM {identifier(ROWS)})" if casts else identifier(ROWS)
    return trees.raw(f"{rows} AS {identifier(TABLE)}")


def _failing_sql(select: exp.Select) -> str | None:
    if select.args.get("group") or select.find(exp.Explode, exp.Window):
        return None
    index, *results = (each.copy() for each in select.expressions)
    outcome: exp.Expr = trees.call("hash", exp.true(), *results)
    if where := select.args.get("where"):
        outcome = exp.Case(ifs=[exp.If(this=where.this.copy(), true=outcome)], default=exp.Literal.number(0))
    fails = exp.Where(this=exp.Try(this=outcome).is_(exp.Null()))
    return printing.to_sql(exp.Select(expressions=[index], from_=select.args["from_"].copy(), where=fails))
