"""Moving a view's aggregates into the parts for its windows, so that those keep panes or groups and no rows."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from sqlglot import exp

from tailrace.model import types
from tailrace.model.definitions import CQSEQ
from tailrace.model.errors import SqlError
from tailrace.sql.bound import clauses, failing, kinds, printing, trees
from tailrace.sql.bound.uses import use_of
from tailrace.sql.incremental import values
from tailrace.sql.postgres import casts
from tailrace.sql.postgres.synopses import Synopsis
from tailrace.sql.rules.partials import UnsuitableError, is_number, without_filter
from tailrace.sql.statements.view_parts import (
    BoundOf,
    Parts,
    can_fail,
    column_of,
    is_bound,
    is_of_row,
    put_in_place_of,
    take_own_conditions,
    windowed_tables,
)

_AFTER_GROUPING = ("expressions", "having", "distinct", "qualify", "order")
_SETS = (exp.Group, exp.Rollup, exp.Cube, exp.GroupingSets, exp.Tuple)
_AROUND_OPERANDS = (exp.Filter, exp.WithinGroup, exp.IgnoreNulls, exp.Order, exp.Ordered, exp.Distinct, exp.Where)
_OWN_MERGES = {exp.Min: "min", exp.Max: "max", exp.LogicalAnd: "bool_and", exp.LogicalOr: "bool_or"}


def cut_aggregates(parts: Parts) -> None:
    for select in reversed(list(parts.query.tree.find_all(exp.Select))):
        items = clauses.from_items(select)
        own = [item for item, padded in items if not padded and any(item is each for each in windowed_tables(item))]
        for table in own if trees.is_grouped(select) else ():
            with suppress(UnsuitableError):
                if len(items) > 1 or not _reads_rows_alone(select, table):
                    table = _aggregate_first(select, table, parts)
                _cut(table, parts)
                break


def _cut(table: exp.Expr, parts: Parts) -> None:
    """The select list and HAVING are left to the circuit, so that a group for which they fail is left out alone.

    SELECT 1 / sum(v) FROM s < w > GROUP BY k HAVING p  ->  SELECT 1 / c1 FROM part WHERE p
    """
    select = table.parent_select
    assert select
    group, calls = select.args.get("group"), _calls(select)
    keys, conditions = _keys(select), trees.conjuncts(select.args.get("where"))
    bounds = [node for node in _after_grouping(select) if is_bound(node) and _is_own_bound(node, table)]
    labels = {each: f"c{number}" for number, each in enumerate(dict.fromkeys([*keys, *calls, *bounds]))}
    shown = {label: each for each, label in labels.items()}
    _check_reads_only(select, table, list(labels))
    risky = [each for call in calls for each in _risky_operands(call)]
    risky += [key for key in keys if not is_bound(key) and can_fail(key)]
    if risky or any(map(can_fail, conditions)):
        item = _around_failing_rows(table, shown, conditions, risky, parts)
    else:
        is_plain = not group or all(not isinstance(each, _SETS) for each in group.iter_expressions())
        unique = [frozenset(labels[key] for key in keys)] if is_plain else []
        item = parts.table_for(table, shown, conditions, group, unique)
    duck_types = dict(zip(shown, printing.types_of(list(shown.values())), strict=True))
    for node in _found(select, list(labels)):
        column = trees.column(item.alias, labels[node], duck_type := duck_types[labels[node]])
        node.replace(kinds.declare(column, kinds.visible_type(node, duck_type)))
    trees.set_where(select, trees.conjuncts(select.args.pop("having", None)))
    select.set("group", None)
    table.replace(item)


def _around_failing_rows(
    table: exp.Expr, shown: dict[str, exp.Expr], conditions: list[exp.Expr], risky: list[exp.Expr], parts: Parts
) -> exp.Expr:
    """One part has the groups of the sound rows. Another has the failing rows, for the circuit to leave out and report.

    (SELECT ... FROM groups UNION ALL SELECT ... FROM failing_rows WHERE what_fails)
    """
    select = table.parent_select
    assert select
    condition = failing.guarded(exp.and_(exp.true(), *conditions))
    attempt = trees.call("hash", exp.true(), *(each.copy() for each in risky))
    outcome = exp.Case(ifs=[exp.If(this=condition, true=attempt)], default=exp.Literal.number(1))
    fails = exp.Try(this=outcome.copy()).is_(exp.Null())
    passes = exp.Case(ifs=[exp.If(this=fails.copy(), true=exp.false())], default=condition.copy())
    read = {each.name: column_of(table, each.name) for each in outcome.find_all(exp.Column)}
    try:
        failed = parts.table_for(table, read, [fails], exp.Group(expressions=[each.copy() for each in read.values()]))
        groups = parts.table_for(table, shown, [passes], select.args.get("group"))
    except SqlError:
        # DuckDB takes nothing volatile in TRY.
        raise UnsuitableError from None
    columns = {label: column_of(groups, label) for label in shown}
    sound = [trees.aliased(each, label) for label, each in columns.items()]
    blank = [trees.aliased(values.null_like(each), label) for label, each in columns.items()]
    both = exp.Union(
        this=exp.Select(expressions=sound, from_=exp.From(this=groups)),
        expression=exp.Select(expressions=blank, from_=exp.From(this=failed), where=exp.Where(this=outcome.eq(0))),
        distinct=False,
    )
    return exp.Subquery(this=both, alias=trees.table_alias(parts.binder.aliases.new("groups")))


def _aggregate_first(select: exp.Expr, table: exp.Expr, parts: Parts) -> exp.Expr:
    """Aggregate a window by all else that its SELECT reads of it. Return the window, which is then in a subquery.

    SELECT t.a, sum(s.v) FROM s < w > JOIN t USING (k) GROUP BY 1
      ->  SELECT t.a, sum(total) FROM (SELECT k, sum(v) AS total FROM s < w > GROUP BY k) JOIN t USING (k) GROUP BY 1
    """
    alias, shown = parts.binder.aliases.new("partials"), dict[exp.Expr, exp.Expr]()

    def exposed(value: exp.Expr) -> exp.Expr:
        column = trees.column(alias, f"c{len(shown)}", duck_type := printing.type_of(value))
        return shown.setdefault(value.copy(), kinds.declare(column, kinds.visible_type(value, duck_type))).copy()

    def is_key(node: exp.Expr) -> bool:
        return node in written or (isinstance(node, exp.Column) and node.table == table.alias)

    if values.is_unrepeatable(select):
        raise UnsuitableError
    own = (node for node in trees.own_nodes(select) if trees.is_aggregate(node) and not isinstance(node, exp.Grouping))
    calls = list(map(trees.whole_call, own))
    merged = [_merged(each, [exposed(p) for p in _partials(each, table, parts)], parts) for each in calls]
    written = [key.copy() for key in _keys(select) if key.find(exp.Column) and is_of_row(key, table)]
    written = [key for key in written if not can_fail(key)]
    tested = [
        each for each in trees.conjuncts(select.args.get("where")) if is_of_row(each, table) and not can_fail(each)
    ]
    skipped = [*calls, *tested]
    reads = select.walk(prune=lambda node: is_key(node) or any(node is each for each in skipped))
    keys = [node for node in reads if is_key(node) and all(node is not each for each in skipped)]
    conditions, group = take_own_conditions(table), [each.copy() for each in dict.fromkeys(keys)]
    for old, new in [*zip(calls, merged, strict=True), *((each, exposed(each)) for each in keys)]:
        old.replace(new)
    (window := table.copy()).set("joins", None)
    inner = exp.Select(from_=exp.From(this=window), group=exp.Group(expressions=group) if group else None)
    if not group:
        # An empty window must give the join no row.
        exposed(count := exp.Count(this=exp.Star()))
        inner.set("having", exp.Having(this=count > 0))
    inner.set("expressions", [trees.aliased(value.copy(), column.name) for value, column in shown.items()])
    trees.set_where(inner, conditions)
    put_in_place_of(table, exp.Subquery(this=inner, alias=trees.table_alias(alias)))
    return window


def _partials(whole: exp.Expr, table: exp.Expr, parts: Parts) -> list[exp.Expr]:
    """Return the aggregates from which `_merged` makes a call. A row that a join discards must not be able to fail."""
    call, only = without_filter(whole)
    operands = list(_operands(whole))
    is_plain = not (call.expressions or call.args.get("expression") or isinstance(call.this, _AROUND_OPERANDS))
    if not is_plain or any(can_fail(each) or not is_of_row(each, table) for each in operands):
        raise UnsuitableError

    def partial(text: str, argument: exp.Expr = call.this) -> exp.Expr:
        filtered = f"{text} FILTER (WHERE $2)" if only else text
        return parts.binder.body(filtered, [argument.copy(), *([only.copy()] if only else [])])

    if isinstance(call, (exp.Count, *_OWN_MERGES)):
        return [whole.copy()]
    if isinstance(call, exp.First | exp.Last) and len(clauses.live_tables(table.parent_select or table)) == 1:
        pick, places = trees.function_name(call), (use_of(table).stream.time_column, CQSEQ.name)
        return [whole.copy(), *(partial(f"{pick}($1)", column_of(table, name)) for name in places)]
    if not (isinstance(call, exp.Sum | exp.Avg) and (given := kinds.type_of(call.this)) and is_number(given)):
        raise UnsuitableError
    total = partial("sum(CAST($1 AS double precision))" if given == types.REAL else "sum($1)")
    return [total] if isinstance(call, exp.Sum) else [total, partial("count($1)")]


def _merged(whole: exp.Expr, partials: list[exp.Expr], parts: Parts) -> exp.Expr:
    call = trees.core_of(whole)
    merges: dict[type, str] = {kind: f"{name}($1)" for kind, name in _OWN_MERGES.items()} | {
        exp.Count: "coalesce(sum($1), 0)",
        exp.Sum: "sum($1)",
        exp.Avg: "sum($1) / nullif(sum($2), 0)",
        exp.First: "first($1 ORDER BY $2, $3) FILTER (WHERE $2 IS NOT NULL)",
        exp.Last: "last($1 ORDER BY $2, $3) FILTER (WHERE $2 IS NOT NULL)",
    }
    result, wanted = parts.binder.body(merges[type(call)], partials), kinds.type_of(whole)
    result = casts.converted(exp.Paren(this=result), wanted) if wanted else result
    return kinds.declare(trees.cast(result, printing.type_of(whole)), kinds.declared(whole))


def _reads_rows_alone(select: exp.Expr, table: exp.Expr) -> bool:
    """Do its WHERE, keys and aggregates need nothing but the window?"""
    keys = [key for key in _keys(select) if not _is_own_bound(key, table)]
    operands = [each for call in _calls(select) for each in _operands(call)]
    given = [*trees.conjuncts(select.args.get("where")), *keys, *operands]
    return all(is_of_row(each, table) for each in given) and all(key.find(exp.Column) for key in keys)


def _is_own_bound(node: exp.Expr, table: exp.Expr) -> bool:
    return BoundOf.of(node) == BoundOf(table.alias)


def _keys(select: exp.Expr) -> list[exp.Expr]:
    nodes = group.walk(prune=lambda node: not isinstance(node, _SETS)) if (group := select.args.get("group")) else ()
    return [node for node in nodes if not isinstance(node, _SETS)]


def _after_grouping(select: exp.Expr) -> list[exp.Expr]:
    """Return the nodes of the clauses that see groups, but for those in subqueries."""
    given = (each for each in select.iter_expressions() if each.arg_key in _AFTER_GROUPING)
    return [node for each in given for node in trees.own_nodes(each)]


def _calls(select: exp.Expr) -> list[exp.Expr]:
    """Return its aggregates, each with as much around it as gives it a type that a column can have."""
    calls: list[exp.Expr] = []
    for node in filter(trees.is_aggregate, _after_grouping(select)):
        if any(node is each for call in calls for each in call.walk()):
            continue
        call = trees.whole_call(node)
        while (Synopsis.of(node) and call is trees.whole_call(node)) or not _can_be_stored(call):
            if call.parent is None or not isinstance(call.parent, exp.Func | exp.Paren):
                raise UnsuitableError
            call = call.parent
        calls.append(call)
    return calls


def _can_be_stored(value: exp.Expr) -> bool:
    with suppress(SqlError):
        return types.from_duck(duck_type := printing.type_of(value)).duck == duck_type
    return False


def _operands(call: exp.Expr) -> Iterator[exp.Expr]:
    """Yield what an aggregate computes for each row."""
    if isinstance(call, (*_AROUND_OPERANDS, exp.Tuple)) or any(map(trees.is_aggregate, trees.own_nodes(call))):
        for child in call.iter_expressions():
            yield from _operands(child)
    else:
        yield call


def _risky_operands(call: exp.Expr) -> Iterator[exp.Expr]:
    """An argument is computed only for the rows that pass the call's FILTER."""
    only = clause.expression.this if (clause := call.find(exp.Filter)) else None
    for each in _operands(call):
        if each.find(exp.Column) and can_fail(each):
            yield values.when(only, each) if only and each is not only else each


def _found(select: exp.Expr, wanted: Sequence[exp.Expr]) -> list[exp.Expr]:
    """Return where these stand in the clauses that see groups. An aggregate or bound in a subquery is that query's."""
    given = [each for each in select.iter_expressions() if each.arg_key in _AFTER_GROUPING]

    def is_wanted(node: exp.Expr) -> bool:
        return node in wanted and (node.parent_select is select or node.find(exp.Column) is not None)

    return [node for each in given for node in each.walk(prune=is_wanted) if is_wanted(node)]


def _check_reads_only(select: exp.Expr, table: exp.Expr, wanted: Sequence[exp.Expr]) -> None:
    inside = {id(node) for each in _found(select, wanted) for node in each.walk()}
    given = (each for each in select.iter_expressions() if each.arg_key in _AFTER_GROUPING)
    columns = (node for each in given for node in each.find_all(exp.Column) if node.table == table.alias)
    if any(id(node) not in inside for node in columns):
        raise UnsuitableError
