"""The rewrite that reduces each row once, into its pane's partial aggregates, and answers from those.

SELECT k, avg(x) FROM s WHERE x > 0 GROUP BY k

    for each pane:  SELECT k, sum(x) AS a, count(x) AS b FROM s WHERE x > 0 GROUP BY k
    for each tick:  SELECT k, sum(a) / sum(b) FROM panes GROUP BY k

Joins to tables come after the panes, so a table is still read as it stands at the tick.
"""

from collections.abc import Callable

from sqlglot import exp

from tailrace.duck.quoting import identifier
from tailrace.model import types
from tailrace.model.definitions import CQSEQ, Column
from tailrace.model.errors import SqlError
from tailrace.model.plans import PANE, ROWS, PaneSpec
from tailrace.model.windows import TimeWindow
from tailrace.sql import shape, trees
from tailrace.sql.frames import stream_rows_sql

# The stream's alias in a PaneSpec. It is always the same, so that equal work gives equal specs.
_STREAM = "stream"
_SELF_MERGING: dict[type, str] = {exp.Min: "min", exp.Max: "max", exp.LogicalAnd: "bool_and", exp.LogicalOr: "bool_or"}
# For each: what to subtract from the count, and whether to take the root.
_SPREADS: dict[type, tuple[int, bool]] = {
    exp.Variance: (1, False),
    exp.VariancePop: (0, False),
    exp.Stddev: (1, True),
    exp.StddevSamp: (1, True),
    exp.StddevPop: (0, True),
}
# Chan's formula merges (count, mean, sum of squared deviations) without cancelling nearly equal values.
_MERGE_MOMENTS = (
    "list_reduce(list({0}) FILTER (WHERE {0}[1] > 0), lambda a, b: [a[1] + b[1],"
    " a[2] + (b[2] - a[2]) * b[1] / (a[1] + b[1]), a[3] + b[3] + pow(b[2] - a[2], 2) * a[1] * b[1] / (a[1] + b[1])])"
)


class _UnsuitableError(Exception):
    pass


def plan_panes(tree: exp.Expr, window: TimeWindow) -> tuple[exp.Expr, PaneSpec] | None:
    """Return the query over panes and what the panes hold, or None if it cannot be split so."""
    tree = tree.copy()
    tables = shape.live_tables(tree)
    select = tables[0].parent_select
    if len(tables) > 1 or select is None or not trees.is_grouped(select):
        return None
    if not any(item is tables[0] and not padded for item, padded in shape.from_items(select)):
        return None
    try:
        return tree, _Splitter(select, tables[0]).split(window.pane_width)
    except (_UnsuitableError, SqlError):
        return None


class _Splitter:
    def __init__(self, select: exp.Expr, table: exp.Table) -> None:
        self._select = select
        self._table = table
        self._keys: dict[str, Column] = {}
        self._partials: dict[str, tuple[Column, str]] = {}
        self._inputs: set[str] = set()
        self._may_fail = False

    def split(self, width: int) -> PaneSpec:
        select = self._select
        if any(map(trees.is_volatile, select.walk())):
            raise _UnsuitableError
        select.meta["grouped"] = True
        filters = self._push_filters()
        for call in [trees.whole_call(node) for node in trees.own_nodes(select) if trees.is_aggregate(node)]:
            if not isinstance(call, exp.Grouping):
                call.replace(trees.cast(trees.raw(self._merged(call)), trees.type_of(call)))
        self._push_keys()
        # Rows that a later join or filter discards must not be able to fail a pane.
        if self._may_fail and (len(list(shape.from_items(select))) > 1 or select.args.get("where")):
            raise _UnsuitableError

        keys = [identifier(column.name) for column in self._keys.values()]
        pane, inputs = identifier(PANE), tuple(sorted(self._inputs - {CQSEQ.name}))
        source = stream_rows_sql(self._table.meta["relation"], (*inputs, CQSEQ.name, PANE))
        reduced = [f"{sql} AS {key}" for sql, key in zip(self._keys, keys, strict=True)]
        reduced += [f"{sql} AS {identifier(column.name)}" for sql, (column, _) in self._partials.items()]
        merged = [merge.format(identifier(column.name)) for column, merge in self._partials.values()]
        numbers = [str(number) for number in range(1, len(keys) + 3)]
        columns = (*self._keys.values(), *(column for column, _ in self._partials.values()))
        self._table.meta["columns"] = [(column.name, column.type.duck) for column in columns]
        return PaneSpec(
            width,
            inputs,
            columns,
            f"SELECT {', '.join([pane, *reduced])} FROM ({source}) AS {identifier(_STREAM)}"
            f" WHERE {' AND '.join(filters) or 'true'} GROUP BY {', '.join(numbers[:-1])} ORDER BY 1",
            f"SELECT {', '.join([pane, 'cqseq', *keys, *merged])} FROM {identifier(ROWS)}"
            f" GROUP BY {', '.join(numbers)} ORDER BY 1, 2",
        )

    def _push_filters(self) -> list[str]:
        conjuncts = trees.conjuncts(where.this) if (where := self._select.args.get("where")) else []
        rest = [conjunct for conjunct in conjuncts if not self._is_own(conjunct)]
        pushed = [f"({self._pushed(conjunct)})" for conjunct in conjuncts if self._is_own(conjunct)]
        self._select.set("where", exp.Where(this=exp.and_(*rest, copy=False)) if rest else None)
        return pushed

    def _push_keys(self) -> None:
        """Whatever else of the stream is read after the panes must be one of their keys."""
        group = self._select.args.get("group")
        grouped = (
            [key.copy() for key in group.expressions if key.find(exp.Column) and self._is_own(key)] if group else []
        )

        def is_key(node: exp.Expr) -> bool:
            return (isinstance(node, exp.Column) and node.table == self._table.alias) or node in grouped

        for node in [node for node in self._select.walk(prune=is_key) if is_key(node)]:
            column = Column(f"key{len(self._keys)}", self._storable(trees.type_of(node)))
            column = self._keys.setdefault(self._pushed(node), column)
            node.replace(trees.column(self._table.alias, column.name, column.type.duck))

    def _merged(self, whole: exp.Expr) -> str:
        """Return how to get an aggregate from partials, which are added to the panes."""
        call = trees.core_of(whole)
        argument = call.this
        if whole is not call and not (isinstance(whole, exp.Filter) and whole.this is call):
            raise _UnsuitableError
        if argument is None or call.expressions or isinstance(argument, exp.Distinct):
            raise _UnsuitableError
        only = f" FILTER (WHERE {self._pushed(whole.expression.this)})" if whole is not call else ""
        ordered = isinstance(argument, exp.Order)
        if (
            ordered
            and isinstance(call, exp.First | exp.Last)
            and [key.this.name for key in argument.expressions] == [CQSEQ.name]
        ):
            return self._first_or_last(call, only)
        if ordered:
            raise _UnsuitableError
        value = self._pushed(argument)

        def partial(function: str, duck_type: str, merge: str = "sum({})") -> str:
            return self._partial(f"CAST({function}({value}){only} AS {duck_type})", duck_type, merge)

        if isinstance(call, exp.Count):
            return f"coalesce(sum({partial('count', 'BIGINT')}), 0)"
        given = self._storable(trees.type_of(argument))
        if function := _SELF_MERGING.get(type(call)):
            return f"{function}({partial(function, given.duck, function + '({})')})"
        if not (given.is_integer or given.is_float or given.is_numeric):
            raise _UnsuitableError
        if isinstance(call, exp.Sum | exp.Avg):
            small = given in (types.SMALLINT, types.INTEGER)
            total_type = "DOUBLE" if given.is_float else "BIGINT" if small else f"DECIMAL(38,{given.scale or 0})"
            total = f"sum({partial('sum', total_type)})"
            if isinstance(call, exp.Sum):
                return total
            return f"CAST({total} AS DOUBLE) / nullif(sum({partial('count', 'BIGINT')}), 0)"
        if type(call) in _SPREADS:
            return self._spread(lambda function: f"{function}({value}){only}", *_SPREADS[type(call)])
        raise _UnsuitableError

    def _first_or_last(self, call: exp.Expr, only: str) -> str:
        [order] = call.this.expressions
        if order.args.get("desc"):
            raise _UnsuitableError
        extreme = "min" if isinstance(call, exp.First) else "max"
        place = self._partial(f"{extreme}({self._pushed(order.this)}){only}", "BIGINT", extreme + "({})")
        label = place.partition(".")[2]
        value = self._partial(
            f"arg_{extreme}_null({self._pushed(call.this.this)}, {self._pushed(order.this)}){only}",
            trees.type_of(call.this.this),
            f"arg_{extreme}_null({{}}, {label})",
        )
        return f"arg_{extreme}_null({value}, {place})"

    def _spread(self, of: Callable[[str], str], lost_degrees: int, root: bool) -> str:
        self._may_fail = True
        moments = f"CAST([{of('count')}, {of('avg')}, {of('var_pop')} * {of('count')}] AS DOUBLE[])"
        merged = _MERGE_MOMENTS.format(self._partial(moments, "DOUBLE[]", _MERGE_MOMENTS))
        variance = f"{merged}[3] / nullif({merged}[1] - {lost_degrees}, 0)"
        return f"sqrt({variance})" if root else variance

    def _partial(self, sql: str, duck_type: str, merge: str) -> str:
        column = Column(f"part{len(self._partials)}", self._storable(duck_type))
        column, _ = self._partials.setdefault(sql, (column, merge))
        return f"{identifier(self._table.alias)}.{identifier(column.name)}"

    def _is_own(self, node: exp.Expr) -> bool:
        """Can this be computed from one row of the stream alone?"""
        foreign = node.find(exp.Select, exp.Placeholder, exp.Rollup, exp.Cube, exp.GroupingSets, exp.Tuple, exp.Explode)
        return not foreign and all(column.table == self._table.alias for column in node.find_all(exp.Column))

    def _pushed(self, node: exp.Expr) -> str:
        if not self._is_own(node):
            raise _UnsuitableError
        self._may_fail |= trees.can_fail(node)
        node = node.copy()
        for column in node.find_all(exp.Column):
            self._inputs.add(column.name)
            column.set("table", trees.name(_STREAM))
        return trees.to_sql(node)

    @staticmethod
    def _storable(duck_type: str) -> types.SqlType:
        """A partial must come back from Arrow as the type that it was."""
        found = types.from_duck(duck_type)
        if found.duck != duck_type or found.element in (types.UUID, types.JSON):
            raise _UnsuitableError
        return found
