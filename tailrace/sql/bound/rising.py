"""Expressions that never fall while their one column rises, as a time bucket does not.

A stream's clock bounds its future times from below. The same expression of the clock then bounds its future buckets.
"""

from sqlglot import exp

from tailrace.sql.bound import kinds, trees
from tailrace.sql.bound.notes import Mark


def rises(node: exp.Expr) -> bool:
    node = kinds.bare(node)
    return isinstance(node, exp.Column) or Mark.RISES.is_on(node)


def keeps_rising(node: exp.Expr) -> bool:
    """For a node whose children are bound, before it is rewritten for DuckDB."""
    children = list(node.iter_expressions())
    varying = [
        each for each in children if each.find(exp.Column, exp.Query, exp.Placeholder) or trees.has_volatile(each)
    ]
    if len(varying) != 1 or not rises(value := varying[0]):
        return False
    name, arguments = trees.function_name(node), node.expressions
    if name in ("date_trunc", "date_bin", "date_part"):
        is_epoch = name != "date_part" or arguments[0].name.lower() == "epoch"
        return len(arguments) == 2 + (name == "date_bin") and value is arguments[1] and is_epoch
    if isinstance(node, exp.Extract):
        return node.name.lower() == "epoch"
    if isinstance(node, exp.Cast):
        given = kinds.evident_type(value)
        is_number = given is not None and (given.is_exact or given.is_float)
        return node.to.is_type("date") or (is_number and node.to.is_type("bigint", "int", "double"))
    if isinstance(node, exp.Mul | exp.Div | exp.Add | exp.Sub):
        other = node.expression
        return value is node.this and isinstance(other, exp.Literal) and not other.is_string
    return len(children) == 1 and name in ("floor", "date", "to_timestamp")
