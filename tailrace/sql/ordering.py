"""Rewrites that make a continuous query's answer depend on stream order, and never on how rows were batched."""

from sqlglot import exp

from tailrace.model.definitions import CQSEQ
from tailrace.sql import shape, trees

_ORDER_SENSITIVE = (exp.First, exp.Last, exp.ArrayAgg, exp.GroupConcat, exp.AnyValue)
_COUNTS_ROWS = {"row_number", "lag", "lead", "ntile"}
_COUNTS_PEERS = {"rank", "dense_rank", "percent_rank", "cume_dist"}
_PICKS_FROM_FRAME = (*_ORDER_SENSITIVE, exp.LastValue, exp.NthValue)
_IDENTITY = "#identity{}"


def expose_identity(query: exp.Expr) -> list[str]:
    """Add columns that say which input rows made each row, in stream order, and return their labels.

    SELECT a FROM s  ->  SELECT a, s.cqseq FROM s

    A query that folds rows has none.
    """
    query = shape.inner_query(query) or query
    if "identity" not in query.meta:
        selects = shape.branches(query)
        operations = [each for each in query.find_all(exp.SetOperation) if shape.branches(each)[0] in selects]
        folds = any(map(shape.folds_rows, selects + operations))
        keys = [[] if folds else _row_identity(select) for select in selects]
        width = max(map(len, keys))
        for number, (select, values) in enumerate(zip(selects, keys, strict=True)):
            values += [trees.cast(exp.Null(), "BIGINT") for _ in range(width - len(values))]
            if width and len(selects) > 1:
                values.append(exp.Literal.number(number))
            for index, value in enumerate(values):
                select.append("expressions", trees.aliased(value, _IDENTITY.format(index)))
        query.meta["identity"] = [_IDENTITY.format(index) for index in range(len(keys[0]))]
    return list(query.meta["identity"])


def _row_identity(select: exp.Expr) -> list[exp.Expr]:
    identity: list[exp.Expr] = []
    for item, _ in shape.from_items(select):
        inner = shape.inner_query(item)
        labels = [CQSEQ.name] if shape.is_live(item) else expose_identity(inner) if inner else []
        identity += [trees.column(item.alias, label, "BIGINT") for label in labels]
    return identity


def settle_ties(tree: exp.Expr) -> None:
    """Give an order to whatever would otherwise take rows as they happen to come.

    first(x)                ->  first(x ORDER BY s.cqseq)
    row_number() OVER (...) ->  row_number() OVER (... ORDER BY ..., s.cqseq)
    ... ORDER BY a LIMIT 3  ->  ... ORDER BY a, s.cqseq, 1, 2 LIMIT 3
    """
    for query in reversed(shape.live_queries(tree)):
        is_select = isinstance(query, exp.Select)
        for node in list(trees.own_nodes(query)) if is_select else []:
            if isinstance(node, _ORDER_SENSITIVE) and trees.is_aggregate(node):
                _order_aggregate(node, _arrival_order(query))
            elif isinstance(node, exp.Window):
                _order_over(node, _group_keys(query) if trees.is_grouped(query) else _arrival_order(query))
        distinct = query.args.get("distinct")
        distinct_on = distinct.args.get("on") if isinstance(distinct, exp.Distinct) else None
        if shape.is_limited(query) or distinct_on or isinstance(query.parent, exp.Array):
            first = (
                [key.copy() for key in distinct_on.expressions] if distinct_on and not query.args.get("order") else []
            )
            by_arrival = is_select and not trees.is_grouped(query) and (distinct_on or not distinct)
            columns = [trees.ordinal(index) for index in range(len(shape.branches(query)[0].expressions))]
            _extend_order(query, first + (_arrival_order(query) if by_arrival else []) + columns)


def _arrival_order(select: exp.Expr) -> list[exp.Expr]:
    """A subquery with ORDER BY hands on its rows in that order, as users of PostgreSQL expect."""
    items = [item for item, _ in shape.from_items(select)]
    inner = shape.inner_query(items[0]) if len(items) == 1 else None
    if inner is None:
        # Rows that one stream row made with several rows of a table go by those rows' values.
        stored = [item for item in items if not shape.is_live(item)]
        labels = [(item.alias, label) for item in stored for label in shape.labels_of(item)]
        return _row_identity(select) + [exp.column(label, alias, quoted=True) for alias, label in labels]
    keys: list[exp.Expr] = []
    for ordered in expose_sort_keys(inner):
        ordered.set("this", exp.column(ordered.this.name, items[0].alias, quoted=True))
        keys.append(ordered)
    columns = [exp.column(each.alias, items[0].alias, quoted=True) for each in shape.branches(inner)[0].expressions]
    return keys + (_row_identity(select) or list(columns))


def expose_sort_keys(query: exp.Expr) -> list[exp.Expr]:
    """Add each ORDER BY key to the select list if it is not there, and return the keys by their labels.

    SELECT a FROM s ORDER BY b DESC  ->  SELECT a, b FROM s ORDER BY 2 DESC
    """
    keys = []
    select = shape.branches(query)[0]
    for ordered in query.args["order"].expressions if query.args.get("order") else []:
        if not (isinstance(ordered.this, exp.Literal) and ordered.this.is_int):
            select.append("expressions", trees.aliased(ordered.this, f"#key{len(select.expressions)}"))
            ordered.set("this", trees.ordinal(len(select.expressions) - 1))
        key = ordered.copy()
        key.set("this", exp.column(select.expressions[int(ordered.this.name) - 1].alias, quoted=True))
        keys.append(key)
    return keys


def _group_keys(select: exp.Expr) -> list[exp.Expr]:
    sets = (exp.Group, exp.Rollup, exp.Cube, exp.GroupingSets, exp.Tuple)
    nodes = select.args["group"].walk(prune=lambda node: not isinstance(node, sets)) if select.args.get("group") else []
    return [node.copy() for node in nodes if not isinstance(node, (*sets, exp.Literal))]


def _order_over(window: exp.Window, keys: list[exp.Expr]) -> None:
    """Where rows that tie are peers, more keys in the OVER would change the answer, so they go in the call."""
    name = trees.function_name(call := trees.core_of(window))
    if name in _COUNTS_ROWS | _COUNTS_PEERS:
        window.set("spec", None)
    if spec := window.args.get("spec"):
        has_peers = spec.text("kind").upper() != "ROWS" or spec.text("exclude").upper() in ("GROUP", "TIES")
    else:
        has_peers = name not in (*_COUNTS_ROWS, "first_value")
    own = [key.copy() for key in window.args["order"].expressions] if window.args.get("order") else []
    if not has_peers:
        _extend_order(window, keys)
    elif isinstance(call, exp.NthValue) and keys:
        call.set("offset", exp.Order(this=call.args["offset"], expressions=_ascending(own + keys)))
    elif isinstance(call, (*_PICKS_FROM_FRAME, exp.FirstValue)):
        _order_aggregate(call, own + keys)


def settle_aggregate(call: exp.Expr, key: exp.Expr) -> None:
    """For a call that is given its rows in stream order, but sorts them, or picks among equals."""
    if isinstance(call, exp.Mode) or (
        isinstance(call, _ORDER_SENSITIVE) and isinstance(call.this, exp.Order | exp.Distinct)
    ):
        _order_aggregate(call, [key])


def _order_aggregate(call: exp.Expr, keys: list[exp.Expr]) -> None:
    argument = call.this
    if isinstance(argument.this if isinstance(argument, exp.Order) else argument, exp.Distinct):
        keys = [] if isinstance(argument, exp.Order) else [argument.expressions[0].copy()]
    if isinstance(argument, exp.Order):
        argument.set("expressions", argument.expressions + _ascending(keys))
    elif keys:
        call.set("this", exp.Order(this=argument, expressions=_ascending(keys)))


def _extend_order(node: exp.Expr, keys: list[exp.Expr]) -> None:
    before = node.args["order"].expressions if node.args.get("order") else []
    if keys:
        node.set("order", exp.Order(expressions=before + _ascending(keys)))


def _ascending(keys: list[exp.Expr]) -> list[exp.Expr]:
    return [key if isinstance(key, exp.Ordered) else exp.Ordered(this=key, nulls_first=False) for key in keys]
