"""Printing a default, a check or a generated column, in which DuckDB takes no lambda."""

from sqlglot import exp

from tailrace.duck.templates import filled
from tailrace.sql.bound import printing, trees


def to_stored_sql(node: exp.Expr) -> str:
    """An argument that a lambda would compute once is written out wherever it is needed."""
    holder = exp.Paren(this=printing.with_guards(node))
    for call in reversed(list(holder.find_all(exp.Anonymous))):
        if template := _as_template(call):
            arguments = map(printing.to_plain_sql, call.expressions[1:])
            call.replace(trees.raw(filled(template, *arguments, repeats=True)))
    return printing.to_plain_sql(holder.this)


def _as_template(call: exp.Anonymous) -> str | None:
    """Return None where repeating an argument would change the value."""
    if trees.is_template(call):
        changes = any(trees.is_volatile(each) and not isinstance(each, exp.CurrentTimestamp) for each in call.walk())
        return None if changes else str(call.expressions[0].name)
    if call.name != "invoke" or "TRY(" in call.expressions[0].name:
        return None
    parameters, _, body = str(call.expressions[0].name).removeprefix("lambda ").partition(": ")
    for number, parameter in enumerate(parameters.split(", "), 1):
        body = body.replace(parameter, f"${number}")
    return body
