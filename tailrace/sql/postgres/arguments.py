"""What the builders of calls share: reading constant arguments, and putting a call in another's place."""

from collections.abc import Callable
from typing import Any

from sqlglot import exp

from tailrace.duck.connection import calculator
from tailrace.model import types
from tailrace.model.errors import not_built
from tailrace.model.types import SqlType
from tailrace.sql.bound import printing, trees
from tailrace.sql.bound.notes import StandIn
from tailrace.sql.postgres import casts

Arguments = list[exp.Expr]
Builder = Callable[[Arguments], exp.Expr]


def constant_text(node: exp.Expr, what: str) -> str:
    while isinstance(node, exp.Cast | exp.Paren):
        node = node.this
    if StandIn.of(node):
        casts.converted(node, types.TEXT)
        return ""
    if not node.is_string:
        raise not_built(f"{what} that is not a constant", position=trees.position_of(node))
    return str(node.name)


def constant_value(node: exp.Expr, kind: SqlType, stand_in: object) -> Any:
    """A parameter has no value while its statement is described, and so gives the `stand_in`."""
    is_unknown = any(StandIn.of(each) for each in node.walk())
    sql = printing.to_sql(casts.converted(node, kind))
    return stand_in if is_unknown else calculator().query(f"SELECT {sql}")[0][0].as_py()


def in_place_of(core: exp.Expr, whole: exp.Expr, aggregate: exp.Expr) -> exp.Expr:
    """Return an aggregate with the FILTER and OVER, if any, that `whole` has around `core`."""
    if core is whole:
        return aggregate
    core.replace(aggregate)
    return whole


def places(count: int, first: int = 1) -> list[str]:
    return [f"${number}" for number in range(first, first + count)]
