"""Keeping an expression from the rows that it is not for, on which it might fail.

DuckDB computes all operands of an AND that is a value, lifts out of COALESCE what occurs twice, and runs a subquery
once for all rows, whichever of them need it.
"""

from collections.abc import Collection, Iterator

from sqlglot import exp

from tailrace.sql.bound import failing, kinds, trees
from tailrace.sql.bound.notes import Mark, Types, WhenPrinted, known_types
from tailrace.sql.bound.uses import stream_tables
from tailrace.sql.postgres.late_values import delay_columns, delay_value

_PLAIN_AGGREGATES = (exp.Count, exp.Min, exp.Max, exp.Sum, exp.Avg)
_OF_MANY_ROWS = (exp.Any, exp.All, exp.Array, exp.Exists, exp.Subquery, exp.SetOperation)


def shield_operands(node: exp.Expr) -> exp.Expr:
    """For AND, OR, COALESCE and CASE, whose later operands are for only some rows."""
    if isinstance(node, exp.Connector) and _fails_for_some(node.expression):
        WhenPrinted(_lazy_connector).put_on(node)
    elif isinstance(node, exp.Coalesce) and any(map(_fails_for_some, node.expressions)):
        WhenPrinted(_lazy_coalesce).put_on(node)
    return node if isinstance(node, exp.And) and _is_filter(node) else _shield_subqueries(node)


def _shield_subqueries(node: exp.Expr) -> exp.Expr:
    for operand, conditions in _conditional_operands(node):
        nodes = operand.walk(prune=lambda each: isinstance(each, exp.Select))
        for select in [each for each in nodes if isinstance(each, exp.Select)]:
            _shield_conditional(select, conditions, node.parent_select)
    return node


def shield_comparison(node: exp.Between | exp.In) -> exp.Expr:
    """For BETWEEN and IN, which stop at the first comparison that decides them."""
    later = [node.args["high"]] if isinstance(node, exp.Between) else _in_order_of_trial(node.expressions)[1:]
    if any(map(_fails_for_some, later)) and not node.args.get("symmetric") and not trees.has_volatile(node):
        WhenPrinted(_lazy_between if isinstance(node, exp.Between) else _lazy_in).put_on(node)
        _shield_subqueries(node)
    return node


def shield_default(over: exp.Window) -> exp.Expr:
    """For lag and lead, whose default is for only the rows that have no such neighbour."""
    default = over.this.args.get("default") if isinstance(over.this, exp.Lag | exp.Lead) else None
    if default and _fails_for_some(default) and not trees.has_volatile(over):
        WhenPrinted(_lazy_default).put_on(over)
    return over


def shield_select(select: exp.Select) -> None:
    """Keep a correlated subquery from the rows that no outer row asks for.

    SELECT 1 / p.a FROM p WHERE p.k = s.k AND 1 / p.b > 0
      ->  ... WHERE p.k = s.k AND CASE WHEN p.k = s.k THEN 1 / p.b > 0 END AND (random() < 2 OR s.k IS NULL)

    DuckDB cannot see through the last. Without it, it would compute the subquery for all of p, and then join that.
    """
    own = _aliases(select)
    column = _outer_column(select, own)
    delay_columns(select, is_correlated=column is not None)
    if column is None or not select.args.get("from_") or not _can_fail(select) or stream_tables(select):
        return
    conditions = trees.conjuncts(select.args.get("where"))
    guards = [each.copy() for each in conditions if _outer_column(each, own) and _is_repeatable(each)]
    for index, each in enumerate(conditions):
        if guards and _fails_for_some(each) and not _outer_column(each, own) and not each.find(exp.Select):
            conditions[index] = _when(exp.and_(*guards), each)
    pin = Mark.CANNOT_FAIL.put_on(trees.template("random() < 2 OR $1 IS NULL", column.copy()))
    trees.set_where(select, [*conditions, pin])


def shield_shown(subquery: exp.Expr, written: exp.Expr) -> None:
    """For a bound subquery in an expression. One in a condition is left as it is, for DuckDB to search by."""
    is_shown = isinstance(written.find_ancestor(exp.Where, exp.Join, exp.Select), exp.Select)
    is_correlated = _outer_column(subquery, _aliases(subquery))
    if isinstance(subquery, exp.Subquery) and is_shown and _is_one_value(written) and not is_correlated:
        delay_value(subquery)


def _shield_conditional(select: exp.Expr, conditions: list[exp.Expr], outer: exp.Expr | None) -> None:
    """CASE WHEN n > 0 THEN (SELECT 1 / n) END  ->  CASE WHEN n > 0 THEN (SELECT 1 / n WHERE n > 0) END

    A subquery that is not correlated stays so, or it would be computed anew for each outer row.
    """
    if isinstance(subquery := select.parent, exp.Subquery) and _is_one_value(subquery):
        delay_value(subquery)
    if not _outer_column(select, _aliases(select)) or not _can_fail(select) or stream_tables(select):
        return
    if conditions := [each for each in conditions if _is_repeatable(each) and _is_in_view(each, outer)]:
        trees.set_where(select, [*(each.copy() for each in conditions), *trees.conjuncts(select.args.get("where"))])
        for projection in select.expressions if trees.is_grouped(select) else ():
            projection.set("this", _when(exp.and_(*conditions), projection.this))


def _aliases(query: exp.Expr) -> set[str]:
    return {alias.name for alias in query.find_all(exp.TableAlias)}


def _outer_column(node: exp.Expr, own: set[str]) -> exp.Expr | None:
    """One in an aggregate does not count, since it may be the outer query that aggregates it."""
    for column in node.find_all(exp.Column):
        is_outer = column.table and column.table not in own
        if is_outer and not isinstance(column.find_ancestor(exp.AggFunc, exp.Select), exp.AggFunc):
            return column
    return None


def _fails_for_some(node: exp.Expr) -> bool:
    return node.find(exp.Column) is not None and failing.can_raise(node)


def _can_fail(select: exp.Expr) -> bool:
    """Is there an expression in it, or in a query inside it, that can fail?"""
    parts = (each.this for each in select.find_all(exp.Alias, exp.Where, exp.Having, exp.Ordered))
    values = (each.this if isinstance(each, _PLAIN_AGGREGATES) and each.this else each for each in parts)
    return any(map(failing.can_raise, values))


def _is_repeatable(node: exp.Expr) -> bool:
    """Can it be computed again, inside a subquery?"""
    if node.find(exp.Select, exp.Window, exp.Explode, exp.Placeholder):
        return False
    return not any(trees.is_aggregate(each) or trees.is_volatile(each) for each in node.walk())


def _is_in_view(condition: exp.Expr, outer: exp.Expr | None) -> bool:
    """Of a grouped query, a subquery sees only the columns that are keys."""
    if outer is None or not (group := outer.args.get("group")):
        return True
    keys = {key.name for key in group.expressions if isinstance(key, exp.Column)}
    return all(column.name in keys for column in condition.find_all(exp.Column))


def _is_one_value(subquery: exp.Expr) -> bool:
    return subquery.arg_key != "query" and not isinstance(subquery.parent, _OF_MANY_ROWS)


def _is_filter(node: exp.Expr) -> bool:
    """Where only true counts, DuckDB skips the operands that are not needed."""
    while isinstance(node.parent, exp.Connector | exp.Paren):
        node = node.parent
    if isinstance(node.parent, exp.If) and node.arg_key == "this":
        return isinstance(case := node.parent.parent, exp.Case) and case.this is None
    is_clause = isinstance(node.parent, exp.Where | exp.Having | exp.Join)
    return is_clause and node.parent is not None and not isinstance(node.parent.parent, exp.Filter)


def _conditional_operands(node: exp.Expr) -> Iterator[tuple[exp.Expr, list[exp.Expr]]]:
    """Yield the later operands, with the conditions under which each is computed, if there is a subquery in them."""
    if isinstance(node, exp.Connector):
        if node.expression.find(exp.Select):
            yield node.expression, [_is_not(node.this, isinstance(node, exp.Or))]
    elif isinstance(node, exp.Coalesce):
        operands = [node.this, *node.expressions]
        for index, operand in enumerate(operands):
            if index and operand.find(exp.Select):
                yield operand, [exp.Paren(this=each.copy()).is_(exp.Null()) for each in operands[:index]]
    elif isinstance(node, exp.Between):
        yield node.args["high"], [_is_not(_is_below(node), True)]
    elif isinstance(node, exp.In):
        items = _in_order_of_trial(node.expressions)
        for index, item in enumerate(items):
            if index and item.find(exp.Select):
                yield item, [_is_not(_is_item(node, each), True) for each in items[:index]]
    elif node.find(exp.Select):
        passed: list[exp.Expr] = []
        for branch in node.args["ifs"]:
            test: exp.Expr = exp.Paren(this=branch.this.copy())
            test = exp.Paren(this=node.this.copy()).eq(test) if node.this else test
            if passed:
                yield branch.this, list(passed)
            yield branch.args["true"], [*passed, test]
            passed.append(_is_not(test, True))
        if default := node.args.get("default"):
            yield default, passed


def _lazy_connector(node: exp.Expr, keys: Collection[exp.Expr]) -> exp.Expr:
    """a AND b AND c  ->  CASE WHEN a IS FALSE THEN false WHEN b IS FALSE THEN false ELSE a AND b AND c END"""
    if _is_filter(node) and node not in keys:
        return node
    operands, waiting = [], [node.expression, node.this]
    while waiting:
        each = kinds.bare(waiting.pop())
        if type(each) is type(node) and each not in keys:
            waiting += [each.expression, each.this]
        else:
            operands.append(each)
    if any(map(trees.has_volatile, operands[:-1])):
        return node
    decisive = exp.Boolean(this=isinstance(node, exp.Or))
    cases = [exp.If(this=exp.Paren(this=each.copy()).is_(decisive), true=decisive.copy()) for each in operands[:-1]]
    joined = exp.or_ if isinstance(node, exp.Or) else exp.and_
    return exp.Case(ifs=cases, default=joined(*(exp.Paren(this=each) for each in operands), copy=False, wrap=False))


def _lazy_coalesce(node: exp.Expr, _: Collection[exp.Expr]) -> exp.Expr:
    """coalesce(a, b)  ->  coalesce(a, CASE WHEN a IS NULL THEN b END)"""
    if not trees.has_volatile(node.this) and not node.this.find(exp.Select, exp.Coalesce):
        is_needed = exp.Paren(this=node.this.copy()).is_(exp.Null())
        node.set("expressions", [_when(is_needed.copy(), e) if _fails_for_some(e) else e for e in node.expressions])
    return node


def _lazy_between(node: exp.Expr, _: Collection[exp.Expr]) -> exp.Expr:
    """a BETWEEN b AND c  ->  CASE WHEN a < b THEN false ELSE a BETWEEN b AND c END

    A term of WHERE or ON stays, for DuckDB to join by.
    """
    clause = node.find_ancestor(exp.Where, exp.Join)
    if clause and _is_filter(node):
        terms = trees.conjuncts(clause.args.get("on") if isinstance(clause, exp.Join) else clause)
        if any(term.unnest() is node for term in terms):
            return node
    return exp.Case(ifs=[exp.If(this=_is_below(node), true=exp.false())], default=node.copy())


def _is_below(between: exp.Expr) -> exp.Expr:
    return exp.LT(this=exp.Paren(this=between.this.copy()), expression=exp.Paren(this=between.args["low"].copy()))


def _lazy_in(node: exp.Expr, _: Collection[exp.Expr]) -> exp.Expr:
    """a IN (b, c)  ->  CASE WHEN a = b THEN true ELSE a IN (b, c) END"""
    tests = [_is_item(node, each) for each in _in_order_of_trial(node.expressions)[:-1]]
    return exp.Case(ifs=[exp.If(this=each, true=exp.true()) for each in tests], default=node.copy())


def _is_item(node: exp.Expr, item: exp.Expr) -> exp.Expr:
    return exp.EQ(this=exp.Paren(this=node.this.copy()), expression=exp.Paren(this=item.copy()))


def _in_order_of_trial(items: list[exp.Expr]) -> list[exp.Expr]:
    """PostgreSQL tries the constants of an IN first, if there are several."""
    constants = [each for each in items if not each.find(exp.Column)]
    return [*constants, *(each for each in items if each.find(exp.Column))] if len(constants) > 1 else items


def _lazy_default(over: exp.Expr, _: Collection[exp.Expr]) -> exp.Expr:
    """lag(a, n, b)  ->  CASE lag(true, n, false) WHEN true THEN lag(a, n) WHEN false THEN b END"""
    value, is_found = over.copy(), over.copy()
    default = value.this.args["default"].pop()
    is_found.this.set("this", exp.true())
    is_found.this.set("default", exp.false())
    cases = [exp.If(this=exp.true(), true=value), exp.If(this=exp.false(), true=default)]
    return exp.Case(this=Types(described="BOOLEAN").put_on(is_found), ifs=cases)


def _is_not(condition: exp.Expr, value: bool) -> exp.Expr:
    return exp.Not(this=exp.Paren(this=exp.Paren(this=condition.copy()).is_(exp.Boolean(this=value))))


def _when(condition: exp.Expr, value: exp.Expr) -> exp.Expr:
    return known_types(value).put_on(exp.Case(ifs=[exp.If(this=condition, true=value)]))
