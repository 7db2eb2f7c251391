"""Rewrites that make a continuous query's answer depend on stream order, and never on how rows were batched."""

from collections.abc import Callable
from dataclasses import dataclass

from sqlglot import exp

from tailrace.model.definitions import CQSEQ, Stream
from tailrace.sql.bound import clauses, trees
from tailrace.sql.bound.notes import Mark, Note
from tailrace.sql.bound.query import BoundQuery, Planning
from tailrace.sql.bound.uses import Use, use_of

_ORDER_SENSITIVE = (exp.First, exp.Last, exp.ArrayAgg, exp.GroupConcat, exp.AnyValue, exp.ArgMax, exp.ArgMin)
_COUNTS_ROWS = {"row_number", "lag", "lead", "ntile"}
_COUNTS_PEERS = {"rank", "dense_rank", "percent_rank", "cume_dist"}
_PICKS_FROM_FRAME = (*_ORDER_SENSITIVE, exp.LastValue, exp.NthValue)
_IDENTITY, _SORT_KEY = "#identity{}", "#key{}"
_ADDED = (_IDENTITY.format(""), _SORT_KEY.format(""))
_ORDINALITY = "#ordinality"


@dataclass(frozen=True)
class RowPlace(Note):
    """The column of a table in FROM that puts its rows in order. In an archive, it orders those with no cqseq."""

    label: str


def expose_identity(query: exp.Expr) -> list[str]:
    """Add columns that say which input rows made each row, in order of release, and return their labels.

    SELECT a FROM s  ->  SELECT a, s.cqseq FROM s

    A query that folds rows has none.
    """
    selects = clauses.branches(query)
    if labels := [each.alias for each in selects[0].expressions if each.alias.startswith(_IDENTITY.format(""))]:
        return labels
    folds = clauses.folds_any_branch(query)
    keys = [[] if folds else _row_identity(select) for select in selects]
    width = max(map(len, keys))
    for number, (select, values) in enumerate(zip(selects, keys, strict=True)):
        values += [trees.cast(exp.Null(), "BIGINT") for _ in range(width - len(values))]
        if width and len(selects) > 1:
            values.append(exp.Literal.number(number))
        for index, value in enumerate(values):
            select.append("expressions", trees.aliased(value, _IDENTITY.format(index)))
    return [_IDENTITY.format(index) for index in range(len(keys[0]))]


def _row_identity(select: exp.Expr) -> list[exp.Expr]:
    identity: list[exp.Expr] = []
    for item, _ in clauses.from_items(select):
        inner = clauses.inner_query(item)
        labels = [CQSEQ.name] if clauses.is_live(item) else expose_identity(inner) if inner else []
        identity += [trees.column(item.alias, label, "BIGINT") for label in labels]
    return identity


def expose_stream_order(query: exp.Expr) -> list[exp.Expr]:
    """Return sort keys that go as its identity does, but for rows that were behind in a window with time ticks.

    SELECT a FROM s < w >  ->  SELECT a, s.ts, s.cqseq FROM s < w >
    """
    selects = clauses.branches(query)
    keys = [[] if clauses.folds_any_branch(query) else _row_order(select) for select in selects]
    if len(selects) == 1:
        return exposed(selects[0], keys[0])
    # The sides of a UNION ALL have only their first time in common.
    firsts = [own[0] if own and Mark.STREAM_ORDER.is_on(own[0]) else None for own in keys]
    if not all(firsts):
        return []
    label = _SORT_KEY.format(len(selects[0].expressions))
    for select, time in zip(selects, filter(None, firsts), strict=True):
        select.append("expressions", trees.aliased(time, label))
    return _by_labels([label])


def _row_order(select: exp.Expr) -> list[exp.Expr]:
    keys: list[exp.Expr] = []
    for item, _ in clauses.from_items(select):
        if clauses.is_live(item):
            keys += stream_order(item) if use_of(item).window.ticks_by_time else stream_order(item)[-1:]
        elif inner := clauses.inner_query(item):
            keys += [exp.column(key.this.name, item.alias, quoted=True) for key in expose_stream_order(inner)]
    return keys


def settle_ties(bound: BoundQuery, planning: Planning) -> None:
    """Give an order to whatever would otherwise take rows as they happen to come.

    first(x)                ->  first(x ORDER BY s.ts, s.cqseq)
    row_number() OVER (...) ->  row_number() OVER (... ORDER BY ..., s.ts, s.cqseq)
    ... ORDER BY a LIMIT 3  ->  ... ORDER BY a, s.ts, s.cqseq, 1, 2 LIMIT 3
    """
    for query in reversed(clauses.live_queries(bound.tree)):
        settle_query(query)


def settle_query(query: exp.Expr, sorts_rows: bool = False) -> None:
    """Unless it `sorts_rows`, the query's own rows get an order only if that decides which of them it returns."""
    is_select = isinstance(query, exp.Select)
    if is_select:
        settle_calls(query, _arrival_order)
    distinct = query.args.get("distinct")
    distinct_on = distinct.args.get("on") if isinstance(distinct, exp.Distinct) else None
    if sorts_rows or clauses.is_limited(query) or distinct_on or isinstance(query.parent, exp.Array):
        columns = [trees.ordinal(index) for index in range(len(clauses.branches(query)[0].expressions))]
        is_ordered = bool(clauses.order_keys(query))
        keys = [key.copy() for key in distinct_on.expressions] if distinct_on and not is_ordered else []
        if is_select and not trees.is_grouped(query) and (distinct_on or not distinct):
            keys += _arrival_order(query) + positions(query)
        extend_order(query, keys + columns)


def settle_calls(select: exp.Expr, order_of: Callable[[exp.Expr], list[exp.Expr]]) -> None:
    """Order the rows of its aggregates and OVERs. `order_of` returns new keys for the rows of its FROM."""
    for node in list(trees.own_nodes(select)):
        if isinstance(node, (*_ORDER_SENSITIVE, exp.Mode)) and node.this and trees.is_aggregate(node):
            _order_aggregate(node, order_of(select))
        elif isinstance(node, exp.Window):
            _order_over(node, _group_keys(select) if trees.is_grouped(select) else order_of(select))


def _arrival_order(select: exp.Expr) -> list[exp.Expr]:
    """Return keys that order the rows of its FROM: by the streams' rows, and then by what each is joined to."""
    items = sorted((item for item, _ in clauses.from_items(select)), key=lambda item: not _holds_live(item))
    return [key for item in items for key in _item_order(item)]


def _holds_live(item: exp.Expr) -> bool:
    return clauses.is_live(item) or bool((query := clauses.inner_query(item)) and clauses.live_tables(query))


def is_stream(item: exp.Expr) -> bool:
    return (use := Use.of(item)) is not None and isinstance(use.relation, Stream)


def stream_order(table: exp.Expr) -> list[exp.Expr]:
    """Return the sort keys of a stream in FROM: CQTIME, and then cqseq. NOW holds one row, and so needs no time."""
    use, place = use_of(table), RowPlace.of(table)
    time = Mark.STREAM_ORDER.put_on(trees.column(table.alias, use.stream.time_column, use.stream.time_type.duck))
    numbers = [trees.column(table.alias, label, "BIGINT") for label in (CQSEQ.name, *([place.label] if place else []))]
    return [*numbers] if use.is_live and use.window.is_now else [time, *numbers]


def _item_order(item: exp.Expr) -> list[exp.Expr]:
    """The rows of a function or of VALUES go as it returns them, and a table's by their values or their `RowPlace`."""
    if is_stream(item):
        return stream_order(item)
    if place := RowPlace.of(item):
        return [trees.column(item.alias, place.label, "BIGINT")]
    if isinstance(item, exp.Values):
        if item.alias_column_names[-1] != _ORDINALITY:
            item.args["alias"].append("columns", trees.name(_ORDINALITY))
            for number, row in enumerate(item.expressions):
                row.append("expressions", exp.Literal.number(number))
        return [trees.column(item.alias, _ORDINALITY, "INTEGER")]
    if inner := clauses.inner_query(item):
        keys = expose_order(inner)
        for key in keys:
            key.this.set("table", trees.name(item.alias))
        return keys
    if clauses.is_function(item) and not item.args.get("ordinality"):
        item.set("ordinality", True)
        item.args["alias"].append("columns", trees.name(_ORDINALITY))
    labels = clauses.labels_of(item)[-1:] if clauses.is_function(item) else clauses.labels_of(item)
    return [exp.column(label, item.alias, quoted=True) for label in labels]


def expose_order(query: exp.Expr) -> list[exp.Expr]:
    """Add the columns that put all of a query's rows in order, and return those as sort keys.

    A subquery hands on its rows by its ORDER BY, or else as they came to it, as users of PostgreSQL expect.
    """
    columns, keys = _written(clauses.branches(query)[0]), expose_sort_keys(query)
    if isinstance(query, exp.SetOperation) or query.args.get("distinct"):
        return keys + _by_labels([*expose_identity(query), *(each.alias for each in columns)])
    sets = [each.alias for each in columns if _own_sets(each)]
    if trees.is_grouped(query):
        keys += _by_labels([each.alias for each in columns if each.alias not in sets])
    else:
        keys += exposed(query, _arrival_order(query))
    return keys + exposed(query, positions(query)) + _by_labels(sets)


def exposed(select: exp.Expr, keys: list[exp.Expr]) -> list[exp.Expr]:
    """Several calls may ask for one subquery's order, so a key that was exposed before is not added again."""
    labels = {each.this: each.alias for each in select.expressions if each.alias.startswith(_SORT_KEY.format(""))}
    for key in (keys := _ascending(keys)):
        if (label := labels.get(key.this)) is None:
            select.append("expressions", trees.aliased(key.this, label := _SORT_KEY.format(len(select.expressions))))
        key.set("this", exp.column(label, quoted=True))
    return keys


def _by_labels(labels: list[str]) -> list[exp.Expr]:
    return _ascending([exp.column(label, quoted=True) for label in labels])


def _written(select: exp.Expr) -> list[exp.Expr]:
    """Return its columns but those that were added here."""
    return [each for each in select.expressions if not each.alias.startswith(_ADDED)]


def _own_sets(projection: exp.Expr) -> list[exp.Expr]:
    nodes = projection.walk(prune=lambda node: isinstance(node, exp.Query))
    return [node for node in nodes if isinstance(node, exp.Explode)]


def positions(select: exp.Expr) -> list[exp.Expr]:
    """SELECT unnest(a)  ->  the place of each element in a, unless a might differ when it is computed again."""
    lists = [node.this for each in _written(select) for node in _own_sets(each)]
    steady = [each for each in lists if not _own_sets(each) and not trees.has_volatile(each)]
    return [exp.Explode(this=trees.template("range(len($1))", each.copy())) for each in steady]


def expose_sort_keys(query: exp.Expr) -> list[exp.Expr]:
    """Add each ORDER BY key to the select list if it is not there, and return the keys by their labels.

    SELECT a FROM s ORDER BY b DESC  ->  SELECT a, b FROM s ORDER BY 2 DESC
    """
    keys = []
    select = clauses.branches(query)[0]
    for ordered in clauses.order_keys(query):
        if not (isinstance(ordered.this, exp.Literal) and ordered.this.is_int):
            select.append("expressions", trees.aliased(ordered.this, _SORT_KEY.format(len(select.expressions))))
            ordered.set("this", trees.ordinal(len(select.expressions) - 1))
        key = ordered.copy()
        key.set("this", exp.column(select.expressions[int(ordered.this.name) - 1].alias, quoted=True))
        keys.append(key)
    return keys


def _group_keys(select: exp.Expr) -> list[exp.Expr]:
    sets = (exp.Group, exp.Rollup, exp.Cube, exp.GroupingSets, exp.Tuple)
    nodes = select.args["group"].walk(prune=lambda node: not isinstance(node, sets)) if select.args.get("group") else []
    keys = [node for node in nodes if not isinstance(node, (*sets, exp.Literal))]
    # A subtotal has NULL for a key, as a group may.
    totalled = [key for key in keys if not isinstance(key.parent, exp.Group) and not key.find(exp.Placeholder)]
    return [key.copy() for key in keys] + [trees.call("grouping", key.copy()) for key in totalled]


def _order_over(window: exp.Window, keys: list[exp.Expr]) -> None:
    """Where rows that tie are peers, more keys in the OVER would change the answer, so they go in the call."""
    name = trees.function_name(call := trees.core_of(window))
    if name in _COUNTS_ROWS | _COUNTS_PEERS:
        window.set("spec", None)
    if spec := window.args.get("spec"):
        has_peers = spec.text("kind").upper() != "ROWS" or spec.text("exclude").upper() in ("GROUP", "TIES")
    else:
        takes_first_row = name == "first_value" and window.this is call and not isinstance(call.this, exp.Order)
        has_peers = name not in _COUNTS_ROWS and not takes_first_row
    own = [key.copy() for key in clauses.order_keys(window)]
    if not has_peers:
        extend_order(window, keys)
    elif isinstance(call, exp.NthValue) and keys:
        call.set("offset", exp.Order(this=call.args["offset"], expressions=_ascending(own + keys)))
    elif isinstance(call, (*_PICKS_FROM_FRAME, exp.FirstValue, exp.Mode)):
        _order_aggregate(call, own + keys)


def leaves_ties_open(tree: exp.Expr) -> bool:
    """Does a frame both count rows and leave out peers? No key can order its ties, as they would cease to be peers."""
    return any(
        spec.text("kind").upper() == "ROWS"
        and spec.text("exclude").upper() in ("GROUP", "TIES")
        and any(isinstance(spec.args.get(side), exp.Expr) for side in ("start", "end"))
        for spec in tree.find_all(exp.WindowSpec)
    )


def settle_aggregate(call: exp.Expr, key: exp.Expr) -> None:
    """For a call that is given its rows in stream order, but sorts them, or picks among equals."""
    sorts = isinstance(call, _ORDER_SENSITIVE) and isinstance(call.this, exp.Order | exp.Distinct)
    if sorts or isinstance(call, exp.Mode):
        _order_aggregate(call, [key])


def _order_aggregate(call: exp.Expr, keys: list[exp.Expr]) -> None:
    last = "this"
    if isinstance(call, exp.ArgMax | exp.ArgMin):
        # ORDER BY stands after the last argument. Under DISTINCT it may name only arguments.
        last = "count" if call.args.get("count") else "expression"
        keys = [call.this.expressions[0].copy()] if isinstance(call.this, exp.Distinct) else keys
    argument = call.args[last]
    if isinstance(argument.this if isinstance(argument, exp.Order) else argument, exp.Distinct):
        keys = [] if isinstance(argument, exp.Order) else [argument.expressions[0].copy()]
    if isinstance(argument, exp.Order):
        argument.set("expressions", argument.expressions + _ascending(keys))
    elif keys:
        call.set(last, exp.Order(this=argument, expressions=_ascending(keys)))


def extend_order(node: exp.Expr, keys: list[exp.Expr]) -> None:
    if keys:
        node.set("order", exp.Order(expressions=clauses.order_keys(node) + _ascending(keys)))


def _ascending(keys: list[exp.Expr]) -> list[exp.Expr]:
    return [key if isinstance(key, exp.Ordered) else exp.Ordered(this=key, nulls_first=False) for key in keys]
