"""Expressions over the columns of `relations`. Each column has a name that is unique in the process."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from sqlglot import exp

from tailrace.duck.connection import calculator
from tailrace.duck.functions import PYTHON_PREFIX
from tailrace.model.errors import SqlError
from tailrace.sql.bound import by_value, printing, rising, trees
from tailrace.sql.bound.notes import Mark, Note, Types, known_duck_type, known_types

TABLE = "#columns"
_NULL_TYPE = '"NULL"'
_numbers = itertools.count()


@dataclass(frozen=True)
class Title(Note):
    """What EXPLAIN calls a column."""

    text: str


def new_column(duck_type: str, title: str, like: exp.Expr | None = None) -> exp.Expr:
    column = trees.column(TABLE, f"v{next(_numbers)}", duck_type)
    return Title(title).put_on(Types(duck_type, declared=known_types(like).declared if like else None).put_on(column))


@dataclass(frozen=True)
class Clock(Note):
    """A column that stands for the clock of a source, in a horizon."""

    source: int
    margin: int


def column_for(value: exp.Expr) -> exp.Expr:
    """Return a new column that can hold a value."""
    found = type_of(value)
    return new_column("VARCHAR" if found == _NULL_TYPE else found, shown([value]), value)


def type_of(value: exp.Expr) -> str:
    if not (found := known_duck_type(value)):
        Types(described=(found := printing.type_of(value)), declared=known_types(value).declared).put_on(value)
    return found


def as_type(value: exp.Expr, duck_type: str) -> exp.Expr:
    if type_of(value) == duck_type and (isinstance(value, exp.Column) or value.find(exp.Column)):
        return value
    return Types(described=duck_type, declared=known_types(value).declared).put_on(trees.cast(value.copy(), duck_type))


def standing_alone(value: exp.Expr) -> exp.Expr:
    """Return a value such that it keeps its meaning and type wherever it is put."""
    if isinstance(value, exp.Column) or (found := type_of(value)) == _NULL_TYPE:
        return value
    own = Types(described=found, declared=known_types(value).declared)
    return own.put_on(exp.Paren(this=value.copy())) if value.find(exp.Column) else as_type(value, found)


def null_like(value: exp.Expr) -> exp.Expr:
    return trees.cast(exp.Null(), type_of(value))


def when(condition: exp.Expr, value: exp.Expr) -> exp.Expr:
    case = exp.Case(ifs=[exp.If(this=condition.copy(), true=value.copy())])
    return Types(described=type_of(value), declared=known_types(value).declared).put_on(case)


def columns_in(values: Iterable[exp.Expr]) -> list[exp.Expr]:
    found = (column for value in values for column in value.find_all(exp.Column, bfs=False))
    return list({column.name: column for column in found}.values())


def names_in(*values: exp.Expr) -> set[str]:
    return {column.name for column in columns_in(values)}


def rewritten(node: exp.Expr, replacement: Callable[[exp.Expr], exp.Expr | None]) -> exp.Expr:
    """Return a copy in which each outermost node that has a replacement is replaced."""
    holder = exp.Paren(this=node.copy())
    waiting = [holder.this]
    while waiting:
        if (new := replacement(each := waiting.pop())) is None:
            waiting += each.iter_expressions(reverse=True)
            continue
        above = None if rising.rises(new) else each
        while above := above and above.parent:
            Mark.RISES.take_from(above)
        each.replace(new.copy())
    result: exp.Expr = holder.this.pop()
    return result


def renamed(value: exp.Expr, columns: Mapping[str, exp.Expr]) -> exp.Expr:
    return rewritten(value, lambda node: columns.get(node.name) if isinstance(node, exp.Column) else None)


def with_constants_folded(value: exp.Expr) -> exp.Expr:
    """d < date '2026-01-01' + interval '1 month'  ->  d < timestamp '2026-02-01', which the small evaluator can run"""

    def folded(node: exp.Expr) -> exp.Expr | None:
        is_compared = isinstance(node.parent, exp.Predicate) and isinstance(node, exp.Func | exp.Binary | exp.Paren)
        if not is_compared or node.find(exp.Column, exp.Tuple, exp.Explode, exp.AggFunc) or is_unrepeatable(node):
            return None
        with suppress(SqlError):
            sql, kind = printing.to_sql(node), type_of(node)
            if re.fullmatch(r"DATE|TIMESTAMP|DECIMAL\S*\)", kind) and not re.search("ZONE|TZ", sql, re.IGNORECASE):
                text = calculator().query(f"SELECT CAST({sql} AS VARCHAR)")[0][0].as_py()
                return Mark.CANNOT_FAIL.put_on(
                    trees.cast(exp.Null() if text is None else exp.Literal.string(text), kind)
                )
        return None

    return rewritten(value, folded)


def sort_key(value: exp.Expr) -> exp.Expr:
    """Return what sorts, as it is stored, as the value does. For most types that is the value itself."""
    if (found := type_of(value)) in ("INTERVAL", "INTERVAL[]"):
        return _safe(trees.sortable("$1", found), value)
    return _in_order_of(value, by_value.key(value.copy())) if by_value.has_key(value) else value


def equality_key(value: exp.Expr) -> exp.Expr:
    """Like `sort_key`, and equal values are stored alike. Adding 0 turns -0 into 0."""
    if (found := type_of(value)) in ("FLOAT", "DOUBLE"):
        return _safe("$1 + 0", value)
    if found in ("FLOAT[]", "DOUBLE[]"):
        return _safe("list_transform($1, lambda @item: @item + 0)", value)
    return sort_key(value)


def _safe(template: str, value: exp.Expr) -> exp.Expr:
    key = Mark.CANNOT_FAIL.put_on(trees.template(template, value.copy()))
    return _in_order_of(value, Types(described=type_of(value)).put_on(key))


def _in_order_of(value: exp.Expr, key: exp.Expr) -> exp.Expr:
    return Mark.RISES.put_on(key) if rising.rises(value) else key


def draws(node: exp.Expr) -> bool:
    """Might this very call give another result for the same arguments? A Python function might. now() is an input."""
    is_volatile = trees.is_volatile(node) and not isinstance(node, exp.CurrentTimestamp)
    return is_volatile or trees.function_name(node).startswith(PYTHON_PREFIX)


def is_unrepeatable(value: exp.Expr) -> bool:
    return any(map(draws, value.walk()))


def shown(values: Iterable[exp.Expr], separator: str = ", ") -> str:
    def titled(node: exp.Expr) -> exp.Expr | None:
        return trees.raw(title.text) if (title := Title.of(node)) else None

    return separator.join(printing.for_people(rewritten(value, titled)) for value in values)
