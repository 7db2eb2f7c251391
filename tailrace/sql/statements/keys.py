"""The keys of tables, views and active tables, by which sinks write: columns in which no two rows ever agree."""

from collections.abc import Sequence

from tailrace.catalog.catalog import Catalog
from tailrace.model.definitions import (
    ActiveTable,
    Constraint,
    MaterializedView,
    Relation,
    SinkConnector,
    Table,
)
from tailrace.model.errors import SqlError, SqlState
from tailrace.sql.bound.scope import Context
from tailrace.sql.parse.parser import parse_stored
from tailrace.sql.statements.queries import bind_continuous
from tailrace.sql.statements.views import plan_stored_view

Key = tuple[str, ...]
"""NULL counts as a value. The empty key says that there is at most one row."""


def keys_of(relation: Relation, catalog: Catalog) -> list[Key]:
    """Return those that are proven, the best first."""
    return _Finder(catalog).keys(relation)


def check_sinks_keep_keys(new: Relation, catalog: Catalog) -> None:
    """Raise if a relation's new query would take away a key that a sink writes by."""
    finder = _Finder(after := catalog.changed([new]))
    for sink in (each for each in after.dependents([new]) if isinstance(each, SinkConnector)):
        relation = after.relation_of(sink)
        if sink.key is not None and not any({*key} <= {*sink.key} for key in finder.keys(relation)):
            message = (
                f'sink "{sink.name}" writes by the key ({", ".join(sink.key)}), which "{relation.name}" would lose'
            )
            raise SqlError(SqlState.DEPENDENT_OBJECTS, message, hint="Drop the sink first.")


class _Finder:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._found: dict[int, list[Key]] = {}

    def keys(self, relation: Relation) -> list[Key]:
        if relation.oid not in self._found:
            if isinstance(relation, Table):
                self._found[relation.oid] = _of_table(relation)
            else:
                places = sorted(map(sorted, self._places(relation)), key=lambda key: (len(key), key))
                self._found[relation.oid] = [tuple(relation.columns[n].name for n in key) for key in places]
        return self._found[relation.oid]

    def _places(self, relation: Relation) -> Sequence[frozenset[int]]:
        if isinstance(relation, MaterializedView):
            read = (
                each for each in self._catalog.with_oids(relation.derivation.needs) if isinstance(each, ActiveTable)
            )
            return plan_stored_view(relation, self._catalog.changed(map(self._as_table, read))).circuit[-1].keys
        if not (isinstance(relation, ActiveTable) and relation.replace):
            return []
        derivation = relation.derivation
        context = Context(self._catalog, derivation.max_state, derivation.zone, derivation.as_of)
        query = bind_continuous(parse_stored(derivation.text), context, replaces=True)
        places = {output.label: place for place, output in enumerate(query.results.outputs)}
        shown = (key for key in query.root.keys if all(each.name in places for each in key))
        return [frozenset(places[each.name] for each in key) for key in shown]

    def _as_table(self, relation: ActiveTable) -> Table:
        """The planner of views knows the keys of tables alone."""
        keys = tuple(Constraint("PRIMARY KEY", key, "", "") for key in self.keys(relation))
        return Table(relation.oid, relation.name, relation.columns, keys)


def _of_table(table: Table) -> list[Key]:
    """UNIQUE lets several rows have NULL."""
    required = {column.name for column in table.columns if column.not_null}
    unique = [each for each in table.constraints if each.kind != "CHECK" and {*each.columns} <= required]
    return [each.columns for each in sorted(unique, key=lambda each: each.kind != "PRIMARY KEY")]
