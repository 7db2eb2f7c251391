"""Where a char(n) meets other text. It is held without its padding, and its type says how much that is."""

from sqlglot import exp

from tailrace.duck import text_forms
from tailrace.model import types
from tailrace.model.errors import not_built
from tailrace.model.types import SqlType
from tailrace.sql.bound import kinds, trees

_Order = exp.LT | exp.LTE | exp.GT | exp.GTE | exp.Between
Comparison = exp.EQ | exp.NEQ | exp.NullSafeEQ | exp.NullSafeNEQ | exp.In | _Order
Alternatives = exp.Case | exp.Coalesce | exp.Greatest | exp.Least | exp.Array


def padded(node: exp.Expr) -> exp.Expr:
    """Return the text with its padding, which LIKE and the other operators for patterns see."""
    found = kinds.hidden_type(node)
    return kinds.template(text_forms.writer(found), types.TEXT, node) if found and _is_padded(node) else node


def mend_comparison(node: exp.Expr) -> exp.Expr:
    """Beside a char(n), the spaces at the end of a varchar do not count, though those of a text do."""
    operands = list(node.iter_expressions())
    if any(map(_is_padded, operands)):
        for each in operands:
            if (found := kinds.declared(each)) and found.name == "character varying" and not found.array:
                each.replace(kinds.template("rtrim($1, ' ')", found, each.copy()))
    return node


def mend_alternatives(node: exp.Expr) -> exp.Expr:
    """In a CASE, the ELSE counts as the first."""
    found = common_type([*filter(None, [node.args.get("default")]), *(kinds.alternatives(node) or node.expressions)])
    return kinds.declare(node, found.as_array if isinstance(node, exp.Array) else found) if found else node


def common_type(choices: list[exp.Expr]) -> SqlType | None:
    """If one of them is a char(n), return the type of the first that has one. Values cannot differ in their padding."""
    if not any(map(_is_padded, choices)):
        return None
    first = next(filter(None, map(kinds.type_of, choices)))
    if first.name != "character":
        return first.unlimited if first.is_text else None
    for each in map(kinds.bare, choices):
        is_full = kinds.is_untyped(each) and (not each.is_string or len(each.name) == first.length)
        if not is_full and kinds.type_of(each) != first:
            raise not_built(f"mixing {first} with text of another length", "Cast it to text.", trees.position_of(each))
    return first


def _is_padded(node: exp.Expr) -> bool:
    return (found := kinds.declared(node)) is not None and found.name == "character" and not found.array
