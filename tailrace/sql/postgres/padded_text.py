"""Where padded text meets other text.

A char(n) is held without its padding, and its type says how much that is. A bpchar has no length, so it is held with
its padding, and `by_value` compares it without.
"""

from sqlglot import exp

from tailrace.duck import text_forms
from tailrace.duck.comparing import PADDED_KEYS
from tailrace.duck.templates import filled
from tailrace.model import types
from tailrace.model.types import SqlType
from tailrace.sql.bound import by_value, kinds, trees
from tailrace.sql.bound.function_table import BUILT, OVERLOADS
from tailrace.sql.bound.notes import Mark, Slot, untyped_parameter
from tailrace.sql.postgres import casts
from tailrace.sql.postgres.arguments import places

_Order = exp.LT | exp.LTE | exp.GT | exp.GTE | exp.Between
Comparison = exp.EQ | exp.NEQ | exp.NullSafeEQ | exp.NullSafeNEQ | exp.In | _Order
Alternatives = exp.Case | exp.Coalesce | exp.Greatest | exp.Least | exp.Array | exp.Lag | exp.Lead
_KEEP_PADDING = (Alternatives, *kinds.OF_FIRST_ARGUMENT, exp.Cast, exp.If, exp.ArrayAgg, exp.Grouping)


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


def mend_call(node: exp.Expr) -> exp.Expr:
    """A function of text takes a bpchar without its padding. Our own convert their arguments themselves."""
    is_own = trees.is_template(node) or (isinstance(node, exp.Anonymous) and node.name.lower() in (*OVERLOADS, *BUILT))
    if is_own or isinstance(node, _KEEP_PADDING):
        return node
    waiting = list(node.iter_expressions())
    if isinstance(node, exp.DPipe) and any(map(by_value.has_padding, waiting)) and any(map(_is_array, waiting)):
        return node
    for each in waiting:
        if isinstance(each, exp.Distinct | exp.Order):
            waiting += each.iter_expressions()
        elif kinds.declared(each) == types.BPCHAR:
            casts.replace(each, types.TEXT)
    return node


def mend_partitions(node: exp.Window) -> exp.Expr:
    """An OVER along a stream is never printed, and its plan takes a bpchar for text."""
    for each in filter(by_value.has_padding, list(node.args.get("partition_by") or [])):
        by_value.replace_by_key(each)
    return node


def mend_alternatives(node: exp.Expr) -> exp.Expr:
    if (found := common_type(choices := _choices(node))) is None:
        return node
    convert(choices, found)
    if isinstance(node, exp.Greatest | exp.Least) and (key := PADDED_KEYS.get(found)):
        beyond = f"{filled(key, '@b')} {'>' if isinstance(node, exp.Greatest) else '<'} {filled(key, '@a')}"
        values = _choices(node)
        template = f"list_reduce([{', '.join(places(len(values)))}], lambda @a, @b: if(@a IS NULL OR {beyond}, @b, @a))"
        return kinds.template(template, found, *values)
    return kinds.declare(node, found.as_array if isinstance(node, exp.Array) else found)


def _choices(node: exp.Expr) -> list[exp.Expr]:
    """In a CASE, the ELSE counts as the first."""
    default = [*filter(None, [node.args.get("default")])]
    if isinstance(node, exp.Case):
        return [*default, *(each.args["true"] for each in node.args["ifs"])]
    return (
        [node.this, *default] if isinstance(node, exp.Lag | exp.Lead) else kinds.alternatives(node) or node.expressions
    )


def common_type(choices: list[exp.Expr]) -> SqlType | None:
    """If one of them is padded, the first that has a type decides. Where their lengths may differ, it is bpchar."""
    if not any((found := kinds.declared(each)) and found.name == "character" for each in choices):
        return None
    given = [found for each in choices if (found := kinds.type_of(each))]
    if not all(each.element.is_text and each.array == given[0].array for each in given):
        return None
    constants = [each for each in map(kinds.bare, choices) if kinds.is_untyped(each)]
    is_one_length = len(set(given)) == 1 and all(_has_length(each, given[0]) for each in constants)
    return given[0] if is_one_length else given[0].unlimited


def _has_length(constant: exp.Expr, sql_type: SqlType) -> bool:
    if constant.is_string:
        return not sql_type.array and len(constant.name) == sql_type.length
    return untyped_parameter(constant) is None and Slot.of(constant) is None


def convert(choices: list[exp.Expr], common: SqlType | None) -> None:
    """Give them their `common_type`, if they have one, where they stand."""
    for each in list(choices):
        if common and kinds.declared(each) != common:
            place = each.replace(exp.Null())
            place.replace(result := casts.converted(each, common, explicit=True))
            if result is not each:
                Mark.CANNOT_FAIL.put_on(result)


def _is_array(node: exp.Expr) -> bool:
    return (found := kinds.type_of(node)) is not None and found.array


def _is_padded(node: exp.Expr) -> bool:
    return (found := kinds.declared(node)) is not None and found.name == "character" and not found.array
