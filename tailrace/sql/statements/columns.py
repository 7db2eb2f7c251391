"""The columns of a CREATE, checked and with their expressions bound."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from tailrace.duck.connection import calculator
from tailrace.duck.lambdas import has_lambda, written_out
from tailrace.duck.quoting import assigned
from tailrace.model.definitions import CQSEQ, Column
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.types import BOOLEAN, SqlType
from tailrace.sql.bound import kinds, printing, trees
from tailrace.sql.bound.scope import Context, Field, Output, Scope
from tailrace.sql.bound.stored_sql import to_stored_sql
from tailrace.sql.parse.syntax import ColumnClause
from tailrace.sql.postgres import casts
from tailrace.sql.statements.queries import new_binder

MAX_COLUMNS = 1600


def declared(
    clauses: list[ColumnClause], context: Context, of_stream: bool = False, earlier: Sequence[Column] = ()
) -> tuple[Column, ...]:
    """A generated column may also read the `earlier` ones, to which these are added."""
    columns = [Column(c.name, c.type, c.not_null or c.cqtime, serial=c.serial) for c in clauses]
    given = [column for column in earlier if not column.generated]
    given += [column for column, clause in zip(columns, clauses, strict=True) if clause.generated is None]
    for index, clause in enumerate(clauses):
        if clause.generated is not None:
            if clause.default is not None or clause.system_time:
                raise invalid(f'generated column "{clause.name}" cannot have another source', position=clause.position)
            generated = row_expression(clause.generated, given, context, "a generated column", clause.type)
            columns[index] = replace(columns[index], generated=generated, written=written(clause.generated))
        elif clause.default is not None:
            default = row_expression(clause.default, [], context, "a default", clause.type)
            # A default that cannot be computed would otherwise fail every row that needs it.
            calculator().query(f"SELECT {assigned(default, columns[index])}")
            columns[index] = replace(columns[index], default=default, written=written(clause.default))
    return checked(columns, of_stream)


def row_expression(node: exp.Expr, columns: Sequence[Column], context: Context, place: str, result: SqlType) -> str:
    """Return DuckDB's SQL for an expression over one row's columns."""
    scope = Scope(fields=[Field(column.name, kinds.column("", column.name, column.type)) for column in columns])
    bound = new_binder(replace(context, session=None)).expression(node.copy(), scope)
    if result == BOOLEAN and (given := kinds.type_of(bound)) not in (None, BOOLEAN):
        message = f"{place} must be of type boolean, not {given}"
        raise SqlError(SqlState.DATATYPE_MISMATCH, message, position=trees.position_of(node))
    bound = casts.converted(bound, result)
    if bound.find(exp.Select, exp.Window, exp.Placeholder) or any(map(trees.is_aggregate, bound.walk())):
        raise invalid(f"{place} cannot have a subquery, aggregate or window", position=trees.position_of(node))
    printing.type_of(bound)
    for column in bound.find_all(exp.Column):
        column.set("table", None)
    return to_stored_sql(bound)


def check_sql(node: exp.Expr, columns: Sequence[Column], context: Context) -> str:
    if has_lambda(sql := written_out(row_expression(node, columns, context, "a check constraint", BOOLEAN))):
        raise not_built(
            "in a check constraint, an expression that goes through an array", position=trees.position_of(node)
        )
    return sql


def written(node: exp.Expr) -> str:
    """Return an expression for people to read, with quotes only around the names that need them."""
    node = node.copy()
    for name in node.find_all(exp.Identifier):
        name.set("quoted", not (name.name.isidentifier() and name.name.islower()))
    return node.sql("postgres", normalize_functions="lower")


def named(columns: Sequence[Column], names: list[str]) -> tuple[Column, ...]:
    """Give a query's first columns these names."""
    if len(names) > len(columns):
        raise invalid(f"{len(names)} column names are given, but the query has {len(columns)} columns")
    first = [Column(name, column.type) for name, column in zip(names, columns, strict=False)]
    return checked([*first, *columns[len(names) :]])


def writable(columns: Sequence[Column], outputs: Sequence[Output]) -> tuple[Column, ...]:
    """Return a query's columns for a table that users can write to, where a computed numeric must not round."""
    return tuple(
        replace(column, type=column.type.unlimited) if column.type.scale is not None and not output.declared else column
        for column, output in zip(columns, outputs, strict=True)
    )


def checked(columns: Sequence[Column], of_stream: bool = False) -> tuple[Column, ...]:
    if not 0 < len(columns) <= MAX_COLUMNS:
        raise invalid(f"a table or stream has from 1 to {MAX_COLUMNS} columns")
    seen: dict[str, str] = {}
    for name in (column.name for column in columns):
        if name.startswith("#") or (of_stream and name.lower() == CQSEQ.name):
            message = f'the column name "{name}" is reserved'
            raise SqlError(SqlState.DUPLICATE_COLUMN, message, hint="Rename it with AS.")
        if (first := seen.get(name.lower())) is not None:
            clash = "specified more than once" if first == name else f'differs from "{first}" only in case'
            raise SqlError(SqlState.DUPLICATE_COLUMN, f'column "{name}" {clash}', hint="Give each a name of its own.")
        seen[name.lower()] = name
    return tuple(columns)


def invalid(message: str, hint: str | None = None, position: int | None = None) -> SqlError:
    return SqlError(SqlState.INVALID_DEFINITION, message, hint=hint, position=position)
