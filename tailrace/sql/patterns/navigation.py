"""Expressions in DEFINE and MEASURES. Each row that they name becomes columns that the runtime supplies.

PREV(LAST(A.price, 1), 2)  ->  the column "price, two rows back" of the pick "the last A but one"
"""

from collections.abc import Iterable

from sqlglot import exp

from tailrace.duck.quoting import identifier
from tailrace.model import types
from tailrace.model.definitions import CQSEQ, Column
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.plan.predicates import ALIAS
from tailrace.plan.row_patterns import Pick, Picks, lagged_name, picked_name
from tailrace.sql.bind.binder import Binder
from tailrace.sql.bound import kinds, trees
from tailrace.sql.bound.notes import Mark
from tailrace.sql.bound.scope import Field, Scope, pick
from tailrace.sql.bound.uses import use_of
from tailrace.sql.parse.recognize import NAVIGATION, RecognizeClause
from tailrace.sql.postgres.json_calls import is_json_aggregate

MOST_ROWS_BACK = 100
_OF_THE_MATCH = ("classifier", "match_number")


class PatternInput:
    """The stream's columns and the pattern's variables by name, and what is read of them."""

    def __init__(self, clause: RecognizeClause, table: exp.Expr, fields: list[Field], depths: dict[int, int]) -> None:
        self.stream = use_of(table).stream
        self.fields = fields
        self.spellings = list(clause.spellings.values())
        self.sets = {name: frozenset({number}) for number, name in enumerate(clause.spellings)}
        self.everything = frozenset(range(len(clause.spellings)))
        self.read: set[str] = set()
        self.lags: dict[tuple[str, int], None] = {}
        self.leads: dict[str, tuple[str, int]] = {}
        """By the name under which each is supplied."""
        self.lookback = 0
        self.within = clause.within
        self._depths = depths

    def column(self, reference: exp.Expr) -> Column:
        self.read.add(label := pick(self.fields, reference).value.name)
        return Column(label, next(each.type for each in (*self.stream.columns, CQSEQ) if each.name == label))

    def variables(self, name: str, position: int | None) -> frozenset[int]:
        if name and name not in self.sets:
            message, hint = f'the pattern has no variable "{name}"', f"It has {', '.join(self.sets)}."
            raise SqlError(SqlState.UNDEFINED_TABLE, message, hint=hint, position=position)
        return self.sets[name] if name else self.everything

    def lagged(self, column: Column, rows_back: int, variables: frozenset[int]) -> Column:
        self.read.add(column.name)
        if rows_back < 0:
            self.leads[lagged_name(column.name, rows_back)] = column.name, -rows_back
        elif rows_back:
            self.lags[column.name, rows_back] = None
            depth = min((self._depths[each] for each in variables if each in self._depths), default=rows_back)
            self.lookback = max(self.lookback, rows_back - depth)
        return Column(lagged_name(column.name, rows_back), column.type)


class Navigator:
    """Binds expressions over one table of supplied columns. Subclasses say what aggregates and the like mean."""

    def __init__(self, source: PatternInput, binder: Binder) -> None:
        self._source = source
        self._binder = binder
        self._scope = Scope()
        self._picks: dict[Pick, dict[str, None]] = {}
        self._supplied: dict[str, Column] = {}
        self.own: dict[str, None] = {}
        """What is read of the row at hand."""
        self.defined: int | None = None
        """In DEFINE, the variable that the row at hand is taken for."""

    @property
    def picks(self) -> Picks:
        return tuple((each, tuple(columns)) for each, columns in self._picks.items())

    def bind(self, node: exp.Expr) -> exp.Expr:
        if odd := node.find(exp.Select, exp.Window):
            feature = "a subquery" if isinstance(odd, exp.Select) else "OVER"
            raise not_built(f"in MATCH_RECOGNIZE, {feature}", position=trees.position_of(odd))
        bound = self._binder.expression(self._rewritten(node.copy()), self._scope)
        if odd := bound.find(exp.Placeholder, exp.Select, exp.Explode):
            feature = "in MATCH_RECOGNIZE, a bound of the window, a subquery or a set of rows"
            raise not_built(feature, "Put it in the query around the clause.", trees.position_of(node))
        return bound

    def columns_read(self, bound: Iterable[exp.Expr]) -> list[Column]:
        """Return the supplied columns that these read."""
        names = {column.name for each in bound for column in each.find_all(exp.Column)}
        return [column for name, column in self._supplied.items() if name in names]

    def of_own_row(self, column: Column) -> exp.Expr:
        self.own[column.name] = None
        return self._supply(column)

    def _aggregate(self, call: exp.Expr, variables: frozenset[int]) -> exp.Expr:
        """The call reads the columns of the row at hand."""
        raise NotImplementedError

    def _of_match(self, function: str) -> exp.Expr:
        raise NotImplementedError

    def _is_final(self, call: exp.Expr) -> bool:
        return Mark.FINAL.is_on(call)

    def _supply(self, column: Column) -> exp.Expr:
        self._supplied[column.name] = column
        return self._standing_for(kinds.column(ALIAS, column.name, column.type))

    def _whole_number(self, name: str) -> exp.Expr:
        return self._supply(Column(name, types.BIGINT))

    def _standing_for(self, bound: exp.Expr) -> exp.Expr:
        """Return an unbound name for a bound expression."""
        self._scope.fields.append(field := Field(str(len(self._scope.fields)), bound))
        return exp.Column(this=trees.name(field.name))

    def _rewritten(self, node: exp.Expr) -> exp.Expr:
        core = trees.core_of(node)
        if _is_navigation(core) and (core is not node or core.find(exp.Order, exp.IgnoreNulls, exp.Distinct)):
            feature = f"in MATCH_RECOGNIZE, {trees.function_name(core).upper()} with more than a value and an offset"
            raise not_built(feature, position=trees.position_of(node))
        if isinstance(node, exp.Column) and node.is_star:
            raise not_built("in MATCH_RECOGNIZE, all columns of a variable", position=trees.position_of(node))
        if isinstance(node, exp.Column) or _is_navigation(node):
            return self._navigated(node)
        if (name := trees.function_name(node)) in _OF_THE_MATCH:
            if node.expressions:
                raise not_built(f"an argument of {name}", position=trees.position_of(node))
            return self._of_match(name)
        if trees.is_aggregate(core) or is_json_aggregate(core):
            variables = self._variables_in(node)
            for column in list(node.find_all(exp.Column)):
                is_all = column.is_star and isinstance(column.parent, exp.Count)
                column.replace(exp.Star() if is_all else self.of_own_row(self._source.column(column)))
            for call in [each for each in node.find_all(exp.Func) if trees.function_name(each) in _OF_THE_MATCH]:
                if self.defined is not None:
                    feature = f"in DEFINE, {trees.function_name(call).upper()} inside an aggregate"
                    raise not_built(feature, position=trees.position_of(call))
                call.replace(self._rewritten(call.copy()))
            return self._aggregate(node, variables)
        _refuse_final(node)
        exp.replace_children(node, self._rewritten)
        return node

    def _navigated(self, node: exp.Expr) -> exp.Expr:
        rows_back, offset, from_end, final = 0, 0, True, False
        if direction := {"prev": 1, "next": -1}.get(trees.function_name(node)):
            _refuse_final(node)
            node, distance = _value_and_offset(node, default=1)
            rows_back = direction * distance
        if trees.function_name(node) in ("first", "last"):
            from_end, final = trees.function_name(node) == "last", self._is_final(node)
            node, offset = _value_and_offset(node, default=0)
        holder = exp.Paren(this=node.copy())
        if any(trees.is_aggregate(each) or trees.function_name(each) in _OF_THE_MATCH for each in holder.walk()):
            feature = "an aggregate, CLASSIFIER or MATCH_NUMBER inside PREV, NEXT, FIRST or LAST"
            raise not_built(feature, position=trees.position_of(node))
        wanted = Pick(self._variables_in(holder), from_end, offset, final)

        for column in list(holder.find_all(exp.Column)):
            column.replace(self._read(self._source.column(column), wanted, rows_back))
        if isinstance(node, exp.Column) and rows_back >= 0:
            value: exp.Expr = holder.this
            return value
        # With no such row, the whole is NULL, and not just its columns.
        return exp.Case(ifs=[exp.If(this=self._is_there(wanted, rows_back), true=holder)])

    def _read(self, column: Column, wanted: Pick, rows_back: int) -> exp.Expr:
        if self.defined in wanted.variables and wanted.from_end and not wanted.offset:
            return self.of_own_row(self._source.lagged(column, rows_back, frozenset({self.defined})))
        column = self._source.lagged(column, rows_back, wanted.variables)
        self._picks.setdefault(wanted, {})[column.name] = None
        return self._supply(Column(picked_name(list(self._picks).index(wanted), column.name), column.type))

    def _is_there(self, wanted: Pick, rows_back: int) -> exp.Expr:
        """NEXT sees no row beyond WITHIN, which may not have come when the match is due."""
        source = self._source
        if rows_back >= 0 or source.within is None:
            return self._read(CQSEQ, wanted, rows_back).is_(exp.Null()).not_()
        time = Column(source.stream.time_column, source.stream.time_type)
        seconds, micros = divmod(source.within, 1_000_000)
        span = exp.cast(exp.Literal.string(f"{seconds}.{micros:06} seconds"), "INTERVAL")
        first = Pick(source.everything, from_end=False)
        return self._read(time, wanted, rows_back) <= self._read(time, first, 0) + span

    def _variables_in(self, node: exp.Expr) -> frozenset[int]:
        position = trees.position_of(node)
        calls = [each for each in node.walk() if trees.is_aggregate(each) or is_json_aggregate(each)]
        if len(calls) > 1 or any(map(_is_navigation, node.walk())):
            message = (
                "PREV, NEXT, FIRST, LAST and aggregates cannot be nested, but for FIRST or LAST inside PREV or NEXT"
            )
            raise SqlError(SqlState.GROUPING_ERROR, message, position=position)
        if len(names := {column.table for column in node.find_all(exp.Column)}) > 1:
            message = "all columns inside PREV, NEXT, FIRST, LAST or an aggregate must be of one pattern variable"
            raise SqlError(SqlState.GROUPING_ERROR, message, position=position)
        return self._source.variables(names.pop() if names else "", position)


def aliased_rows(sql: str) -> str:
    return f"({sql}) AS {identifier(ALIAS)}"


def _refuse_final(node: exp.Expr) -> None:
    if Mark.FINAL.is_on(node):
        message = "FINAL goes only before FIRST, LAST or an aggregate"
        raise SqlError(SqlState.SYNTAX_ERROR, message, position=trees.position_of(node))


def _is_navigation(node: exp.Expr) -> bool:
    return trees.function_name(node).upper() in NAVIGATION


def _value_and_offset(call: exp.Expr, default: int) -> tuple[exp.Expr, int]:
    name, position = trees.function_name(call).upper(), trees.position_of(call)
    if len(call.expressions) not in (1, 2):
        message = f"function {name} does not take these arguments"
        raise SqlError(SqlState.UNDEFINED_FUNCTION, message, hint=f"Write {name}(a.price[, rows]).", position=position)
    value, offset, *_ = *call.expressions, exp.Literal.number(default)
    if not (offset.is_int and 0 <= int(offset.to_py()) <= MOST_ROWS_BACK):
        message = f"the offset of {name} must be a whole number from 0 to {MOST_ROWS_BACK}"
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, position=position)
    return value, int(offset.to_py())
