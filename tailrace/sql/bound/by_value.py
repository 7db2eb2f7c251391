"""Sorting, grouping and set operations over the types of `duck.comparing`.

These rewrites come last, as a tree is printed, so that planning sees the query that was written.
"""

from collections.abc import Callable

from sqlglot import exp

from tailrace.duck.comparing import PADDED_KEYS, key_template, key_type
from tailrace.duck.quoting import identifier
from tailrace.duck.templates import filled
from tailrace.sql.bound import trees
from tailrace.sql.bound.notes import Constant, Mark, Types, known_duck_type, known_types

_LISTS_OF_KEYS = (exp.Group, exp.Rollup, exp.Cube, exp.GroupingSets, exp.Tuple)
_SIDE = identifier("#side")
# By the operation and whether it is DISTINCT: which of the left side's equal rows stay, given the right side's count.
_KEPT = {
    ("intersect", True): "{nth} = 1 AND {others} > 0",
    ("intersect", False): "{nth} <= {others}",
    ("except", True): "{nth} = 1 AND {others} = 0",
    ("except", False): "{nth} > {others}",
}


def has_key(node: exp.Expr) -> bool:
    if isinstance(node, exp.Tuple | exp.Paren) and not known_duck_type(node):
        return any(map(has_key, node.iter_expressions()))
    return _template_of(node) is not None


def has_padding(node: exp.Expr) -> bool:
    return known_types(node).declared in PADDED_KEYS


def _template_of(node: exp.Expr) -> str | None:
    """To DuckDB, json is the same as jsonb. But it has no equality, and is only ever sorted to settle ties."""
    declared = known_types(node).declared
    if declared and declared in PADDED_KEYS:
        return PADDED_KEYS[declared]
    return None if declared and declared.name == "json" else key_template(known_duck_type(node))


def key(node: exp.Expr) -> exp.Expr:
    """Return what stands for a value in comparisons. The node itself becomes part of that."""
    if isinstance(row := node.unnest(), exp.Tuple) and has_key(row):
        return exp.Tuple(expressions=[key(each) for each in row.expressions])
    if (template := _template_of(node)) is None:
        return node
    if (duck_type := known_duck_type(node)) == "VARCHAR" and isinstance(node, exp.Cast) and node.this.is_string:
        return trees.cast(exp.Literal.string(node.this.name.rstrip(" ")), duck_type)
    if constant := Constant.of(node):
        return Types(described="VARCHAR").put_on(constant.put_on(exp.Literal.string(node.expressions[1].name)))
    return Types(described=key_type(duck_type)).put_on(Mark.CANNOT_FAIL.put_on(trees.template(template, node)))


def replace_by_key(node: exp.Expr) -> None:
    if has_key(node):
        node.replace(exp.Null()).replace(key(node))


def without_repeats(template: str | None) -> str:
    """Return a template for a list in which equal values are neighbours, with the first of each.

    `template` is that of their key, if they have one.
    """
    own, earlier = (filled(template or "$1", each) for each in ("@value", "$1[@place - 1]"))
    return f"list_filter($1, lambda @value, @place: @place = 1 OR {own} IS DISTINCT FROM {earlier})"


def rewrite(root: exp.Expr, to_sql: Callable[[exp.Expr], str]) -> None:
    """The root itself is no query."""
    for node in reversed(list(root.find_all(exp.Select, exp.SetOperation, exp.Window, exp.Func))):
        if isinstance(node, exp.Select):
            outer = _with_rows_settled(node)
            _sort(outer)
            _distinct(outer)
            group_by_keys(node, has_key)
        elif isinstance(node, exp.SetOperation):
            _set_operation(node, to_sql)
        elif isinstance(node, exp.Window):
            for value in [*(node.args.get("partition_by") or []), *_sort_values(node.args.get("order"))]:
                replace_by_key(value)
        else:
            _aggregate(node)


def _sort_values(order: exp.Expr | None) -> list[exp.Expr]:
    return [each.this for each in order.expressions] if order else []


def _with_rows_settled(select: exp.Select) -> exp.Select:
    """A key is computed apart from its value. So a volatile value is sorted and compared in a query around its own."""
    values, distinct, order = (
        [each.unalias() for each in select.expressions],
        select.args.get("distinct"),
        select.args.get("order"),
    )
    if not (distinct or order) or not any(has_key(value) and trees.has_volatile(value) for value in values):
        return select

    def column(projection: exp.Expr) -> exp.Expr:
        own = exp.column(projection.alias, "settled", quoted=True)
        return known_types(projection.this).put_on(own)

    outer = exp.Select(expressions=[trees.aliased(column(each), each.alias) for each in select.expressions])
    picks = distinct.args["on"].expressions if distinct and distinct.args.get("on") else []
    for node in [node for node in (*_sort_values(order), *picks) if not _is_ordinal(node)]:
        select.append("expressions", hidden := trees.aliased(node.copy(), f"#settled{len(select.expressions)}"))
        node.replace(column(hidden))
    for name in ("distinct", "order", "limit", "offset"):
        outer.set(name, select.args.pop(name, None))
    select.replace(outer)
    outer.set("from_", exp.From(this=exp.Subquery(this=select, alias=trees.table_alias("settled"))))
    return outer


def _sort(select: exp.Select) -> None:
    """SELECT x ... ORDER BY 1  ->  SELECT x ... ORDER BY key(x), and likewise in DISTINCT ON"""
    picks = distinct.args.get("on") if (distinct := select.args.get("distinct")) else None
    for node in [*_sort_values(select.args.get("order")), *(picks.expressions if picks else [])]:
        if not _is_ordinal(node):
            replace_by_key(node)
        elif has_key(value := _selected(select, node)):
            node.replace(key(value.copy()))


def _is_ordinal(node: exp.Expr) -> bool:
    return isinstance(node, exp.Literal) and node.is_int


def _selected(select: exp.Expr, ordinal: exp.Expr) -> exp.Expr:
    value: exp.Expr = select.expressions[int(ordinal.name) - 1].unalias()
    return value


def _distinct(select: exp.Select) -> None:
    """SELECT DISTINCT a, x  ->  SELECT DISTINCT ON (1, key(x)) a, x"""
    distinct, values = select.args.get("distinct"), [each.unalias() for each in select.expressions]
    if not distinct or distinct.args.get("on") or not any(map(has_key, values)):
        return
    picks = [key(value.copy()) if has_key(value) else trees.ordinal(index) for index, value in enumerate(values)]
    distinct.set("on", exp.Tuple(expressions=picks))


def group_by_keys(select: exp.Expr, is_keyed: Callable[[exp.Expr], bool]) -> None:
    """SELECT x ... GROUP BY x  ->  SELECT min(x) ... GROUP BY key(x)"""
    if not (group := select.args.get("group")):
        return
    listed = group.walk(prune=lambda node: not isinstance(node, _LISTS_OF_KEYS))
    nodes = [node for node in listed if not isinstance(node, _LISTS_OF_KEYS)]
    for index, node in enumerate(nodes):
        if _is_ordinal(node) and is_keyed(value := _selected(select, node)):
            nodes[index] = node.replace(value.copy())
    if not any(map(is_keyed, nodes)):
        return
    keys, has_subtotals = {node.copy(): is_keyed(node) for node in nodes}, group.find(*_LISTS_OF_KEYS[1:4])

    def is_whole(node: exp.Expr) -> bool:
        is_own_aggregate = trees.is_aggregate(node) and node.parent_select is select
        return node in keys or (is_own_aggregate and not isinstance(node, exp.Grouping)) or _is_filter(node)

    clauses = [*select.expressions, *filter(None, map(select.args.get, ("having", "qualify", "order", "distinct")))]
    for node in [node for clause in clauses for node in clause.walk(prune=is_whole) if keys.get(node)]:
        place = node.replace(exp.Null())
        shown: exp.Expr = trees.cast(exp.Min(this=node.copy()), known_duck_type(node))
        if has_subtotals:
            shown = exp.Case(ifs=[exp.If(this=key(node.copy()).is_(exp.Null()).not_(), true=shown)])
        if has_padding(node):
            Types(described=known_duck_type(node), declared=known_types(node).declared).put_on(shown)
        place.replace(key(node) if isinstance(place.parent, exp.Grouping) else shown)
    for node in filter(is_keyed, nodes):
        replace_by_key(node)


def _is_filter(node: exp.Expr) -> bool:
    """The FILTER or WITHIN GROUP of an aggregate reads rows, and not groups."""
    return isinstance(node, exp.Filter | exp.WithinGroup) and not trees.is_over(trees.whole_call(node))


def _set_operation(node: exp.SetOperation, to_sql: Callable[[exp.Expr], str]) -> None:
    """The rows of both sides are put together, and those that stay are picked by their number among their equals."""
    first: exp.Expr = node
    while not isinstance(first, exp.Select):
        first = first.this
    columns = [_column_of_sides(each) for each in first.expressions]
    is_distinct = bool(node.args.get("distinct"))
    is_plain = isinstance(node, exp.Union) and not is_distinct
    if not any(map(has_key, columns)) or (is_plain and not node.args.get("order")):
        return
    left, right = (to_sql(node.args[side]) for side in ("this", "expression"))
    rows = f"(SELECT *, 0 AS {_SIDE} FROM ({left}) UNION ALL SELECT *, 1 FROM ({right})) AS sides"
    equals = f"PARTITION BY {', '.join(to_sql(key(column.copy())) for column in columns)}"
    nth, others = f"row_number() OVER ({equals} ORDER BY {_SIDE})", f"sum({_SIDE}) OVER ({equals})"
    kept = f"{nth} = 1"
    if not isinstance(node, exp.Union):
        kept = f"{_SIDE} = 0 AND {_KEPT[node.key, is_distinct].format(nth=nth, others=others)}"
    select = exp.Select(
        expressions=[trees.aliased(column, column.name) for column in columns],
        from_=exp.From(this=trees.raw(rows if is_plain else f"(SELECT * FROM {rows} QUALIFY {kept}) AS sides")),
        **{name: node.args.get(name) for name in ("with_", "order", "limit", "offset")},
    )
    _sort(select)
    node.replace(select)


def _column_of_sides(selected: exp.Expr) -> exp.Expr:
    value = selected.unalias()
    known = Types(known_duck_type(value), declared=known_types(value).declared if has_padding(value) else None)
    return known.put_on(trees.column("sides", selected.alias, ""))


def _aggregate(call: exp.Expr) -> None:
    """For a call with DISTINCT or ORDER BY. `exact_aggregates` sees to a DISTINCT in sum and its kin."""
    order = next((each for each in call.iter_expressions() if isinstance(each, exp.Order)), None)
    distinct = order.this if order else call.this
    is_distinct = isinstance(distinct, exp.Distinct) and any(map(has_key, distinct.expressions))
    if is_distinct and isinstance(call, exp.Count):
        replace_by_key(distinct.expressions[0])
    elif is_distinct and isinstance(call, exp.ArrayAgg):
        whole, value = trees.whole_call(call), distinct.replace(distinct.expressions[0])
        whole.replace(exp.Null()).replace(trees.template(without_repeats(_template_of(value)), whole))
    elif isinstance(call, exp.Mode | exp.PercentileDisc):
        _pick_by_key(call)
    elif isinstance(call, exp.Min | exp.Max) and has_padding(call.this) and not call.expressions:
        pick = exp.ArgMin if isinstance(call, exp.Min) else exp.ArgMax
        call.replace(pick(this=call.this.copy(), expression=key(call.this)))
    if order and not isinstance(order.this, exp.Distinct):
        for value in _sort_values(order):
            replace_by_key(value)


def _pick_by_key(call: exp.Expr) -> None:
    """mode() WITHIN GROUP (ORDER BY x)  ->  the x whose key is the mode of the keys"""
    within = call.parent if isinstance(call.parent, exp.WithinGroup) else None
    value = _sort_values(within.expression)[0] if within else call.this
    value = value.this if isinstance(value, exp.Order) else value
    if not has_key(value):
        return
    whole = trees.whole_call(call)
    listed = whole.copy()
    inner = trees.core_of(listed)
    inner = inner.parent if within and inner.parent else inner
    values = exp.ArrayAgg(this=value.copy())
    inner.replace(values)
    own_key = filled(_template_of(value) or "$1", "@value")
    template = f"list_filter($2, lambda @value: {own_key} = $1)[1]"
    if known_duck_type(whole) == f"{known_duck_type(value)}[]":
        template = f"list_transform($1, lambda @key: {template.replace('$1', '@key')})"
    replace_by_key(value)
    whole.replace(exp.Null()).replace(trees.template(template, whole, values if inner is listed else listed))
