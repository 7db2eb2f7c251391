"""Calls of users' own functions: those written in SQL are put in line, and those in Python get their real name."""

from itertools import islice
from typing import TYPE_CHECKING

from sqlglot import exp

from tailrace.duck.functions import LOADED
from tailrace.duck.python.caller import VARIABLE
from tailrace.model.definitions import DEFAULT_SCHEMA, Function, FunctionName
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.types import NUMERIC, SqlType
from tailrace.sql.bound import kinds, trees
from tailrace.sql.bound.notes import Spelling
from tailrace.sql.bound.scope import Field, Scope
from tailrace.sql.postgres import casts, time_calls

if TYPE_CHECKING:
    from tailrace.sql.bind.binder import Binder

MAX_INLINED_NODES = 20_000


def bind_call(node: exp.Expr, binder: "Binder", scope: Scope) -> exp.Expr | None:
    """Return None unless the node calls a user's function."""
    qualified = isinstance(node, exp.Dot) and isinstance(node.this, exp.Identifier)
    call = node.expression if qualified else node
    if not (isinstance(call, exp.Anonymous) or Spelling.of(call)):
        return None
    name = FunctionName(node.this.name if qualified else DEFAULT_SCHEMA, trees.function_name(call))
    if isinstance(function := binder.context.catalog.find(name), Function):
        binder.need(function.oid)
        arguments = _arguments(call, name.name, [each.type.unlimited for each in function.parameters], binder, scope)
        return bind_body(function, arguments, binder)
    if not qualified and (python := LOADED.get(name.name)):
        arguments = _arguments(call, name.name, list(python.parameters), binder, scope)
        caller = trees.call("getvariable", exp.Literal.string(VARIABLE))
        result = trees.call(python.duck_name, *map(time_calls.for_python, arguments, python.parameters), caller)
        return kinds.declare(result, python.returns) if python.returns.element == NUMERIC else result
    return None


def bind_body(function: Function, arguments: list[exp.Expr], binder: "Binder") -> exp.Expr:
    named = [Field(parameter.name, value) for parameter, value in zip(function.parameters, arguments, strict=True)]
    with binder.reading(function.derivation, None):
        body = binder.body(function.derivation.text, arguments, named)
    if next(islice(body.walk(), MAX_INLINED_NODES, None), None) is not None:
        raise SqlError(SqlState.TOO_COMPLEX, f"the call of {function.name} is too large once it is put in line")
    # As in PostgreSQL, a function's types have no length or scale.
    result: exp.Expr = casts.converted(body, returns := function.returns.unlimited, explicit=True)
    if function.strict and arguments:
        all_given = exp.and_(*(exp.Paren(this=each.copy()).is_(exp.Null()).not_() for each in arguments), copy=False)
        result = kinds.declare(exp.Case(ifs=[exp.If(this=all_given, true=result)]), returns)
    return result


def _arguments(call: exp.Expr, name: str, wanted: list[SqlType], binder: "Binder", scope: Scope) -> list[exp.Expr]:
    given = call.expressions
    if not isinstance(call, exp.Anonymous):
        # Where another dialect has a function of this name, sqlglot has sorted the arguments into its slots.
        given = sorted(call.iter_expressions(), key=lambda each: trees.position_of(each) or 0)
    if len(given) != len(wanted):
        message = f"function {name} does not take {len(given)} arguments"
        hint = f"It is {name}({', '.join(map(str, wanted))})."
        raise SqlError(SqlState.UNDEFINED_FUNCTION, message, hint=hint, position=trees.position_of(call))
    bound = [binder.expression(argument, scope) for argument in given]
    return [casts.converted(value, kind) for value, kind in zip(bound, wanted, strict=True)]
