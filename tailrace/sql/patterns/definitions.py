"""DEFINE: the conditions that map a row to a variable."""

from sqlglot import exp

from tailrace.duck.quoting import identifier, typed_rows
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.types import BOOLEAN
from tailrace.plan.plans import INDEX, ROWS
from tailrace.plan.predicates import ALIAS
from tailrace.plan.row_patterns import VARIABLE, Definitions, Tests, Total
from tailrace.sql.bind.binder import Binder
from tailrace.sql.bound import failing, printing, trees
from tailrace.sql.bound.notes import Mark
from tailrace.sql.bound.uses import Use
from tailrace.sql.patterns.navigation import Navigator, PatternInput, aliased_rows
from tailrace.sql.postgres.calls import expect
from tailrace.sql.rules.partials import Partials, UnsuitableError
from tailrace.sql.rules.predicates import for_each_row


class Definer(Navigator):
    def __init__(self, source: PatternInput, binder: Binder) -> None:
        super().__init__(source, binder)
        self._totals: list[Total] = []
        self._values: dict[str, str] = {}
        """The SQL of each aggregate's value, from its partials."""
        self._conditions: dict[int, exp.Expr] = {}

    def define(self, variable: int, condition: exp.Expr) -> None:
        self.defined = variable
        holder = exp.Where(this=self.bind(condition))
        expect(holder.this, BOOLEAN)
        if (kind := types.from_duck(printing.type_of(holder.this))) != BOOLEAN and not isinstance(
            holder.this, exp.Null
        ):
            message = f"a definition must be of type boolean, not {kind}"
            raise SqlError(SqlState.DATATYPE_MISMATCH, message, position=trees.position_of(condition))
        if trees.has_volatile(holder):
            raise not_built("in DEFINE, a volatile function", position=trees.position_of(condition))
        self._conditions[variable] = failing.guarded(holder.this)

    def definitions(self) -> Definitions:
        conditions, known_on_arrival = self._conditions, self.own.keys() - self._source.leads.keys()
        varying = {
            variable: condition
            for variable, condition in conditions.items()
            if any(column.name not in known_on_arrival for column in condition.find_all(exp.Column))
        }
        fixed = [each for each in conditions if each not in varying]
        # An error counts only if an attempt asks for that variable, so each that can fail has a call of its own.
        groups = [[each] for each in fixed if failing.can_fail(conditions[each])]
        groups.append([each for each in fixed if [each] not in groups])
        read = {column.name for each in varying.values() for column in each.find_all(exp.Column)}
        return Definitions(
            tuple(self._tests(group) for group in groups if group),
            frozenset(varying),
            self._varying_sql(varying) if varying else "",
            tuple(name for name in self.own if name in read),
            self.picks,
            tuple(self._totals),
        )

    def _tests(self, variables: list[int]) -> Tests:
        conditions = [self._conditions[each] for each in variables]
        tests = (f"CASE WHEN {printing.to_sql(each)} THEN true ELSE false END" for each in conditions)
        return Tests(tuple(variables), for_each_row(tests, self.columns_read(conditions)))

    def _varying_sql(self, conditions: dict[int, exp.Expr]) -> str:
        partials = [column.name for total in self._totals for column, _ in total.grouping.partials]
        rows = aliased_rows(typed_rows(self.columns_read(conditions.values()), ROWS, INDEX, VARIABLE, *partials))
        values = "".join(f", {sql} AS {identifier(name)}" for name, sql in self._values.items())
        cases = " ".join(
            f"WHEN {identifier(VARIABLE)} = {variable} THEN CASE WHEN {printing.to_sql(condition)} THEN true END"
            for variable, condition in conditions.items()
        )
        return f"SELECT {identifier(INDEX)} FROM {aliased_rows(f'SELECT *{values} FROM {rows}')} WHERE CASE {cases} END"

    def _aggregate(self, call: exp.Expr, variables: frozenset[int]) -> exp.Expr:
        self._is_final(trees.core_of(call))
        position, holder = trees.position_of(call), exp.Paren(this=self._binder.expression(call, self._scope))
        table = Use(self._source.stream, (), position).put_on(trees.table(ALIAS, ALIAS))
        partials = Partials(table, whole=True, prefix=f"{len(self._totals)}.")
        try:
            for core in [each for each in holder.walk() if trees.is_aggregate(each)]:
                whole, name = trees.whole_call(core), f"#total{len(self._values)}"
                kind = printing.type_of(whole)
                self._values[name] = f"CAST({printing.to_sql(partials.aggregate(whole))} AS {kind})"
                whole.replace(trees.column(ALIAS, name, kind))
            self._totals.append(Total(variables, partials.grouping()))
        except UnsuitableError:
            hint = "It has count, sum, avg, variance and stddev, and min and max of numbers and times."
            raise not_built("in DEFINE, this aggregate", hint, position) from None
        return self._standing_for(holder.this)

    def _of_match(self, function: str) -> exp.Expr:
        if function != "classifier" or self.defined is None:
            raise not_built(f"in DEFINE, {function.upper()}")
        return trees.cast(exp.Literal.string(self._source.spellings[self.defined]), types.TEXT.duck)

    def _is_final(self, call: exp.Expr) -> bool:
        if Mark.FINAL.is_on(call):
            raise SqlError(SqlState.SYNTAX_ERROR, "FINAL is not allowed in DEFINE", position=trees.position_of(call))
        return False
