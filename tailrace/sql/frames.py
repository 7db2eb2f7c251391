"""The SQL that frames a bound query, so that it reads the runtime's TICKS and ROWS (see `model.plans`)."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

import pyarrow as pa
from sqlglot import exp

from tailrace.duck.connection import calculator
from tailrace.duck.quoting import identifier
from tailrace.model import types
from tailrace.model.definitions import CQSEQ, Stream
from tailrace.model.plans import ROWS, TICK, TICKS, Bound
from tailrace.sql import shape, trees

RESULT = identifier("#result")
_THIS_TICK = identifier("#this")
TICK_END = f"{_THIS_TICK}.{Bound.END.value}"
_TICK_NUMBER = f"{_THIS_TICK}.{identifier(TICK)}"


class Form(Enum):
    ONE_TICK = auto()
    """The query as written. ROWS and TICKS hold one tick."""
    LATERAL = auto()
    """The query once for each row of TICKS. DuckDB turns that into joins and groups by tick."""
    BY_ROW = auto()
    """A linear query under NOW, over all rows at once. A row's cqseq is its tick's number."""


def stream_rows_sql(stream: Stream, names: Iterable[str]) -> str:
    """Select from ROWS, with back the types that Arrow carries as plain text."""
    casts = {c.name: c.type.duck for c in stream.columns if c.type.element in (types.UUID, types.JSON)}
    columns = (
        f"CAST({identifier(name)} AS {casts[name]}) AS {identifier(name)}" if name in casts else identifier(name)
        for name in names
    )
    return f"SELECT {', '.join(columns)} FROM {identifier(ROWS)}"


@dataclass(frozen=True)
class Frame:
    """`columns` and `order` are SQL over RESULT, which is the query in `tree`. `inputs` are its columns of ROWS."""

    tree: exp.Expr
    stream: Stream
    inputs: tuple[str, ...]
    paned: bool
    columns: list[str]
    order: list[str]
    identity: list[str]

    def sql(self, form: Form) -> str:
        return self._around(self._reading_rows(form), form)

    def check(self, form: Form, rows: pa.Schema) -> None:
        """Raise the error that DuckDB would give when the query first ticks."""
        tree = self._reading_rows(form)
        for table in tree.find_all(exp.Table):
            if "relation" in table.meta and not shape.is_live(table):
                table.set("this", trees.empty_table(table))
        bounds = [(bound.value, self.stream.time_type.arrow) for bound in Bound]
        ticks = pa.schema([(TICK, pa.int64()), *bounds])
        inputs = {ROWS: pa.Table.from_batches([], rows), TICKS: pa.Table.from_batches([], ticks)}
        calculator().query(f"EXPLAIN {self._around(tree, form)}", inputs)

    def _reading_rows(self, form: Form) -> exp.Expr:
        tree = self.tree.copy()
        tables = shape.live_tables(tree)
        names = (*self.inputs, CQSEQ.name)
        source = f"SELECT * FROM {identifier(ROWS)}" if self.paned else stream_rows_sql(self.stream, names)
        if form is Form.LATERAL:
            source += f" WHERE {identifier(ROWS)}.{identifier(TICK)} = {_TICK_NUMBER}"
        for table in tables:
            table.set("this", trees.raw(f"({source})"))
        for bound in list(tree.find_all(exp.Placeholder)):
            if isinstance(bound.parent, exp.Group):
                # It is the same for all of a tick's rows, but an empty window must still have no group.
                value = "CAST(NULL AS INTEGER)"
            elif form is Form.BY_ROW:
                value = f"{identifier(tables[0].alias)}.{identifier(self.stream.time_column)}"
            elif form is Form.LATERAL:
                value = f"{_THIS_TICK}.{bound.name}"
            else:
                value = f"(SELECT {bound.name} FROM {identifier(TICKS)})"
            bound.replace(trees.raw(value))
        return tree

    def _around(self, tree: exp.Expr, form: Form) -> str:
        result, ticks = f"({trees.to_sql(tree)}) AS {RESULT}", f"{identifier(TICKS)} AS {_THIS_TICK}"
        tick = self.identity[0] if form is Form.BY_ROW else _TICK_NUMBER
        if form is not Form.BY_ROW:
            source = f"{ticks}, {'LATERAL ' * (form is Form.LATERAL)}{result}"
        elif any(TICK_END in column for column in self.columns):
            source = f"{result} JOIN {ticks} ON {_TICK_NUMBER} = {tick}"
        else:
            source = result
        columns = ", ".join(f"{sql} AS c{index}" for index, sql in enumerate([tick, *self.columns, *self.identity]))
        return f"SELECT {columns} FROM {source} ORDER BY {', '.join([tick, *self.order])}"
