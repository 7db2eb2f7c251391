"""Comparisons of rows that are written out, such as (a, b) < (1, 2)."""

from sqlglot import exp

from tailrace.sql.bound import kinds
from tailrace.sql.postgres.calls import bind_operands


def compare_rows(node: exp.Expr) -> exp.Expr:
    """(a, b) = (c, d) -> a = c AND b = d, since DuckDB takes NULLs in rows for values"""
    if not isinstance(row := kinds.bare(node.this), exp.Tuple):
        return node
    if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null):
        # A row with both kinds of field is neither NULL nor NOT NULL.
        tests = [exp.Paren(this=each).is_(exp.Null()) for each in row.expressions]
        return exp.Paren(this=exp.and_(*(each.not_() if node.args.get("negate") else each for each in tests)))
    ends = [node.args["low"], node.args["high"]] if isinstance(node, exp.Between) else [node.expression]
    others = [kinds.bare(each) for each in (node.expressions if isinstance(node, exp.In) else ends)]
    nulls = exp.Tuple(expressions=[exp.Null() for _ in row.expressions])
    others = [nulls if isinstance(each, exp.Null) else each for each in others]
    if not others or not all(isinstance(o, exp.Tuple) and len(o.expressions) == len(row.expressions) for o in others):
        return node
    if isinstance(node, exp.In):
        return exp.Paren(this=exp.or_(*(_compared(exp.EQ, row.expressions, o.expressions) for o in others), copy=False))
    if isinstance(node, exp.Between):
        own, low, high = (each.expressions for each in (row, *others))
        ranges = [(low, high), (high, low)] if node.args.get("symmetric") else [(low, high)]
        within = (exp.and_(_compared(exp.GTE, own, a), _compared(exp.LTE, own, b)) for a, b in ranges)
        return exp.Paren(this=exp.or_(*within))
    if isinstance(node, exp.EQ | exp.NEQ | exp.LT | exp.LTE | exp.GT | exp.GTE):
        return _compared(type(node), row.expressions, others[0].expressions)
    return node


def _compared(kind: type[exp.Expr], left: list[exp.Expr], right: list[exp.Expr]) -> exp.Expr:
    def first(how: type[exp.Expr]) -> exp.Expr:
        return bind_operands(how(this=exp.Paren(this=left[0].copy()), expression=exp.Paren(this=right[0].copy())))

    if len(left) == 1:
        return exp.Paren(this=first(kind))
    rest = _compared(kind, left[1:], right[1:])
    if kind is exp.EQ:
        return exp.Paren(this=exp.and_(first(exp.EQ), rest, copy=False))
    if kind is exp.NEQ:
        return exp.Paren(this=exp.or_(first(exp.NEQ), rest, copy=False))
    return exp.Paren(this=exp.Case(ifs=[exp.If(this=first(exp.EQ), true=rest)], default=first(kind)))
