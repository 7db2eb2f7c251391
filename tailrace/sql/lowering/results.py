"""What a continuous query's result columns are: bounds of the window, or values to compare."""

from dataclasses import replace

from sqlglot import exp

from tailrace.model.definitions import Column
from tailrace.model.errors import not_built
from tailrace.plan.plans import Bound, Emit
from tailrace.sql.bound import clauses, failing, trees
from tailrace.sql.bound.lineage import ColumnLineage
from tailrace.sql.bound.query import BoundQuery, columns_of


class Results:
    """Columns go by their index."""

    def __init__(self, query: BoundQuery) -> None:
        self.outputs, self.columns = query.outputs, columns_of(query.outputs)
        self.lineage = ColumnLineage(query.tree)
        self.can_fail = failing.query_can_fail(query.tree)

    def bound_of(self, index: int) -> Bound | None:
        """Return the bound of the window that a column is, if it is one."""
        names = {node.name if isinstance(node, exp.Placeholder) else None for node in self.lineage.origins(index)}
        return Bound(name) if len(names) == 1 and (name := names.pop()) else None

    def unchecked(self, index: int, column: Column) -> Column:
        """Text that is passed on from a column of the same type has had its length checked."""
        is_same = index < len(self.columns) and self.columns[index].type == column.type
        if is_same and column.type.max_characters and len(origins := self.lineage.origins(index)) == 1:
            return replace(column, type=column.type.unlimited) if isinstance(origins[0], exp.Column) else column
        return column

    def compared(self, emit: Emit, by_identity: bool) -> list[int]:
        """Return the columns that tell rows apart. Those that say only where the window is do not count."""
        indexes, depends_on = range(len(self.columns)), self.lineage.depends_on
        timed = [index for index in indexes if depends_on(index, clauses.is_bound)]
        if by_identity:
            ignored = [*timed, *(index for index in indexes if depends_on(index, trees.is_volatile))]
        else:
            ignored = [index for index in timed if not self.lineage.depends_on_rows(index)]
        if emit is Emit.DSTREAM and not all(self.bound_of(index) for index in timed if index in ignored):
            feature = "in a DSTREAM, window_shed(), or this way of computing a column from the window's bounds"
            raise not_built(feature, "Select the bound itself, and compute the column in a query around this one.")
        return [index for index in indexes if index not in ignored]
