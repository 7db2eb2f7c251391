"""The types of columns that several queries or rows fill: in a set operation, VALUES or a recursive query."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from tailrace.duck.comparing import key_template
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.types import NUMERIC, SqlType, from_duck
from tailrace.sql.bound import kinds, trees
from tailrace.sql.bound.scope import Labels, Output
from tailrace.sql.postgres import casts, padded_text
from tailrace.sql.postgres.unifying import column_of, unify
from tailrace.sql.rules.simplifying import selected_from


def unify_columns(node: exp.SetOperation, index: int, outputs: tuple[Output, Output]) -> SqlType | None:
    """Give a constant on one side the type of the other, and return any hidden type."""
    hidden = kinds.common_hidden([each.declared for each in outputs if each.declared and each.declared.is_hidden])
    choices = []
    for side, output, other in zip((node.this, node.expression), outputs, outputs[::-1], strict=True):
        value = select.expressions[index].this if isinstance(select := side.unnest(), exp.Select) else None
        column = kinds.declare(trees.column("", output.label, output.duck_type), output.declared)
        choices.append(value.copy() if value is not None and kinds.is_untyped(value) else column)
        if value is not None and kinds.is_untyped(value):
            if hidden or other.duck_type not in ("VARCHAR", '"NULL"'):
                casts.replace(value, (hidden or from_duck(other.duck_type)).unlimited)
        elif kinds.is_address(hidden) and not kinds.is_address(output.declared):
            raise SqlError(SqlState.DATATYPE_MISMATCH, f"{node.key.upper()} cannot match {hidden} with another type")
    if has_numeric(outputs):
        unify(column_of(node, index), node.key.upper())
    if text := padded_text.common_type(choices):
        padded_text.convert(column_of(node, index), text)
    return text or hidden


def as_recursive(outputs: list[Output]) -> list[Output]:
    """Return the columns of a recursive query, given its first branch's. Later rounds may have any scale."""
    plain = [from_duck(each.duck_type).unlimited if each.duck_type.startswith("DECIMAL") else None for each in outputs]
    return [
        replace(each, duck_type=own.duck, declared=own) if own else each
        for each, own in zip(outputs, plain, strict=True)
    ]


def settle_recursive(union: exp.Expr, outputs: list[Output]) -> list[Output]:
    for index, output in enumerate(outputs := as_recursive(outputs)):
        if key_template(output.duck_type) is None:
            continue
        if union.args.get("distinct"):
            raise not_built(f"a recursive UNION over {from_duck(output.duck_type)}", "Use UNION ALL.")
        for value in column_of(union, index):
            casts.widen(value, output.declared or from_duck(output.duck_type))
    return outputs


def unify_values(rows: list[exp.Expr], index: int) -> SqlType | None:
    """Like `unify_columns`, for the rows of VALUES."""
    text = padded_text.common_type([row.expressions[index] for row in rows])
    padded_text.convert([row.expressions[index] for row in rows], text)
    values = unify([row.expressions[index] for row in rows], "VALUES")
    return text or kinds.common_hidden(map(kinds.hidden_type, values))


def has_numeric(outputs: Sequence[Output]) -> bool:
    return any(each.duck_type.startswith(("DECIMAL", NUMERIC.duck)) for each in outputs)


def makes_floats(left: list[Output], right: list[Output]) -> bool:
    pairs = [{a.duck_type, b.duck_type} for a, b in zip(left, right, strict=False)]
    return any(len(pair) > 1 and pair & {"FLOAT", "DOUBLE"} for pair in pairs)


def kept_apart(query: exp.Expr, aliases: Labels) -> exp.Expr:
    """A query's rows must be told apart before they become floats, which may round two to one."""
    tells_apart = isinstance(query, exp.SetOperation) or query.args.get("distinct")
    return selected_from(query, aliases.new("exact")) if tells_apart else query
