"""The arguments of calls on text: their types, and the values of those that are constant."""

from sqlglot import exp

from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.types import SqlType
from tailrace.sql.bound import kinds, trees
from tailrace.sql.postgres import casts
from tailrace.sql.postgres.arguments import Arguments, constant_value

_CONSTANT_PARTS = (exp.Literal, exp.Null, exp.Paren, exp.DPipe, exp.Lower, exp.DataType)


def checked(name: str, arguments: Arguments, wanted: list[SqlType], least: int) -> Arguments:
    """Convert the arguments of a function whose last ones may be left out, as PostgreSQL would unasked."""
    given = [kinds.type_of(each) for each in arguments]
    pairs = list(zip(given, wanted, strict=False))
    if not least <= len(given) <= len(wanted) or not all(casts.widens(a, b) for a, b in pairs if a):
        listed = [str(each or "unknown") for each in given]
        message = f"function {name}({', '.join(listed)}) does not exist"
        if not name.isidentifier():
            message = f"operator does not exist: {f' {name} '.join(listed)}"
        position = trees.position_of(arguments[0]) if arguments else None
        raise SqlError(SqlState.UNDEFINED_FUNCTION, message, hint="A cast may help.", position=position)
    return [
        each
        if source and source.duck == target.duck and source.element != types.BPCHAR
        else casts.converted(each, target)
        for each, (source, target) in zip(arguments, pairs, strict=True)
    ]


def is_text(node: exp.Expr) -> bool:
    """An untyped constant is text wherever a function takes that."""
    return (found := kinds.type_of(node)) is None or found.is_text


def is_constant(node: exp.Expr) -> bool:
    """Is it text that is put together from literals alone?"""
    return all(
        isinstance(each, _CONSTANT_PARTS)
        or trees.is_template(each)
        or (isinstance(each, exp.Cast) and each.to.is_type("text", "varchar"))
        for each in node.walk()
    )


def text_of(constant: exp.Expr) -> str | None:
    """A parameter is NULL while its statement is described."""
    inner = constant
    while isinstance(inner, exp.Cast | exp.Paren):
        inner = inner.this
    value: str | None = inner.name if inner.is_string else constant_value(constant.copy(), types.TEXT, None)
    return value
