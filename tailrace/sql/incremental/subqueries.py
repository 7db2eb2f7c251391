"""Subqueries in expressions. Each becomes an aggregate with one row for each outer row, and a join to that."""

import itertools

from sqlglot import exp

from tailrace.duck.quoting import raising
from tailrace.model.errors import SqlState, not_built
from tailrace.sql.bound import clauses, kinds, printing, trees
from tailrace.sql.bound.notes import Types
from tailrace.sql.incremental import checks, joining, values
from tailrace.sql.incremental.blocks import Block, Domain, Result, free_names
from tailrace.sql.incremental.calls import Calls
from tailrace.sql.incremental.grouping import grouped, like
from tailrace.sql.rules.ordering import expose_sort_keys

_TOO_MANY = raising(SqlState.CARDINALITY_VIOLATION, "more than one row returned by a subquery used as an expression")
_OPPOSITES: dict[type, type[exp.Binary]] = {
    exp.EQ: exp.NEQ,
    exp.LT: exp.GTE,
    exp.GT: exp.LTE,
    exp.NEQ: exp.EQ,
    exp.GTE: exp.LT,
    exp.LTE: exp.GT,
}
_aliases = (f"#query{number}" for number in itertools.count())


def answer(node: exp.Expr, block: Block) -> exp.Expr | None:
    """If a node asks something of a query, join that to the block, and return what stands for the node."""
    if isinstance(node, exp.Exists):
        query, found = node.this, _exists(node.this, block)
    elif isinstance(node, exp.Array) and len(node.expressions) == 1 and _is_bare_query(query := node.expressions[0]):
        found = like(node, _array(query, values.type_of(node), block))
    elif isinstance(query := node, exp.Query):
        found = like(node if isinstance(node, exp.Subquery) else exp.Subquery(this=node.copy()), _scalar(node, block))
    elif asked := _quantified(node):
        operator, query, is_all = asked
        found = _any(node.this, _OPPOSITES[operator] if is_all else operator, query, block)
        found = Types(described="BOOLEAN").put_on(exp.Paren(this=exp.not_(found) if is_all else found))
    else:
        return None
    return checks.after(checks.of_correlated(query, block), found)


def require(condition: exp.Expr, block: Block) -> None:
    """Like `Block.require`, but an IN over a query that stands alone is a join like any other."""
    asked = _quantified(condition)
    if asked is None or asked[0] is not exp.EQ or asked[2] or free_names(asked[1]):
        block.require(condition)
        return
    ours = [block.value(each) for each in _fields(condition.this)]
    result = block.domain.planner.query(asked[1], Domain(block.domain.planner))
    keys = [joining.comparable(own, value) for own, value in zip(ours, result.values, strict=True)]
    distinct = grouped(result.block, [theirs for _, theirs in keys])
    block.add(distinct.block)
    pairs = zip(keys, distinct.values, strict=True)
    block.conditions += [
        exp.EQ(this=exp.Paren(this=own.copy()), expression=theirs.copy()) for (own, _), theirs in pairs
    ]


def _is_bare_query(node: exp.Expr) -> bool:
    """ARRAY(SELECT ...) has one, while ARRAY[(SELECT ...)] has a value."""
    return isinstance(node, exp.Select | exp.SetOperation)


def _quantified(node: exp.Expr) -> tuple[type[exp.Binary], exp.Expr, bool] | None:
    """For IN, ANY and ALL over a query: return the comparison, the query, and whether it is ALL."""
    if isinstance(node, exp.In) and (query := node.args.get("query")):
        return exp.EQ, query, False
    right = node.args.get("expression")
    if not (isinstance(right, exp.Any | exp.All) and isinstance(right.this, exp.Query)):
        return None
    if not isinstance(node, exp.Binary) or type(node) not in _OPPOSITES:
        raise not_built("in a live view, this operator with ANY or ALL of a query")
    return type(node), right.this, isinstance(right, exp.All)


def _exists(query: exp.Expr, block: Block) -> exp.Expr:
    def plan(domain: Domain) -> Result:
        counted = grouped(domain.planner.query(query, domain).block, [], lambda calls: [calls.count()])
        # The count changes far more often than the answer, which is all that the outer rows are to see.
        return Result(counted.block, counted.block.extend([counted.values[0] > 0]), has_one_row=True)

    return block.apply([query], plan).values[0]


def _scalar(query: exp.Expr, block: Block) -> exp.Expr:
    def plan(domain: Domain) -> Result:
        if (result := domain.planner.query(query, domain)).has_one_row:
            return result

        def only_row(calls: Calls) -> list[exp.Expr]:
            value = result.values[0]
            value = values.renamed(value, {each.name: calls.any_of(each) for each in values.columns_in([value])})
            return [trees.template(f"CASE WHEN $1 = 1 THEN $2 WHEN $1 > 1 THEN {_TOO_MANY} END", calls.count(), value)]

        return grouped(result.block, [], only_row)

    if query.parent and isinstance(kinds.bare(query.parent.this), exp.Tuple):
        raise not_built("in a live view, a comparison of a row with a subquery")
    return block.apply([query], plan).values[0]


def _array(query: exp.Expr, duck_type: str, block: Block) -> exp.Expr:
    keys = expose_sort_keys(query := query.copy())
    item, (value, *_) = _as_item(query)
    for key in keys:
        key.this.set("table", trees.name(item.alias))
    listed = exp.ArrayAgg(this=exp.Order(this=value, expressions=keys) if keys else value)
    found = _scalar(_select(Types(described=duck_type).put_on(listed), item), block)
    return exp.Coalesce(this=values.standing_alone(found), expressions=[trees.cast(exp.Array(), duck_type)])


def _any(left: exp.Expr, operator: type[exp.Binary], query: exp.Expr, block: Block) -> exp.Expr:
    """x = ANY (q)  ->  true if a row of q matches; else NULL if a comparison with one is NULL; else false"""
    if any(values.draws(each) and trees.is_volatile(each) for each in query.walk()):
        raise not_built("in a live view, IN, ANY or ALL over a query that is left to chance")
    alias, fields = next(_aliases), [block.value(each) for each in _fields(left)]
    block.expose(alias, ((str(place), value) for place, value in enumerate(fields)))
    ours = [trees.column(alias, str(place), values.type_of(value)) for place, value in enumerate(fields)]
    item, theirs = _as_item(query)

    def any_row(condition: exp.Expr) -> exp.Expr:
        return exp.Exists(this=_select(exp.true(), item, condition))

    if len(ours) > 1:
        if operator not in (exp.EQ, exp.NEQ):
            raise not_built("in a live view, this comparison of rows with ANY or ALL")
        tests = [operator(this=a.copy(), expression=b.copy()) for a, b in zip(ours, theirs, strict=False)]
        test = exp.and_(*tests) if operator is exp.EQ else exp.or_(*tests)
        matches, is_open = any_row(test), any_row(exp.Paren(this=test.copy()).is_(exp.Null()))
    else:
        x, y = ours[0], theirs[0]
        is_open = exp.or_(exp.and_(x.is_(exp.Null()), any_row(exp.true())), any_row(y.is_(exp.Null())))
        # For any operator but =, it is enough to try the least and the greatest.
        ends = [exp.Min] if operator in (exp.GT, exp.GTE) else [exp.Max] + [exp.Min] * (operator is exp.NEQ)
        tries = (
            operator(this=x.copy(), expression=exp.Subquery(this=_select(end(this=y.copy()), item))) for end in ends
        )
        matches = any_row(x.eq(y)) if operator is exp.EQ else exp.or_(*tries)
    cases = [exp.If(this=matches, true=exp.true()), exp.If(this=is_open, true=exp.Null())]
    return block.translated(exp.Case(ifs=cases, default=exp.false()))


def _fields(node: exp.Expr) -> list[exp.Expr]:
    return list(row.expressions) if isinstance(row := kinds.bare(node), exp.Tuple) else [node]


def _as_item(query: exp.Expr) -> tuple[exp.Expr, list[exp.Expr]]:
    """Return a query as an item for FROM, and its columns."""
    inner = (clauses.inner_query(query) or query).copy()
    item, labels = exp.Subquery(this=inner, alias=trees.table_alias(alias := next(_aliases))), clauses.labels_of(inner)
    return item, [trees.column(alias, *pair) for pair in zip(labels, printing.describe(inner), strict=True)]


def _select(value: exp.Expr, item: exp.Expr, condition: exp.Expr | None = None) -> exp.Expr:
    where = condition and exp.Where(this=condition.copy())
    return exp.Select(expressions=[trees.aliased(value, "value")], from_=exp.From(this=item.copy()), where=where)
