"""Definitions by name, and what depends on what."""

from collections.abc import Iterable, Iterator

from tailrace.model.definitions import DEFAULT_SCHEMA, Definition, Name, Relation, Schema, derivation_of
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.system import PLANNED_SYSTEM_TABLES, SYSTEM_TABLES

_BUILT_IN: tuple[Definition, ...] = (Schema(0, DEFAULT_SCHEMA), *SYSTEM_TABLES)
_POSTGRES_SCHEMAS = ("pg_catalog", "information_schema")


class Catalog:
    """It never changes, so a planner or a transaction can hold one while DDL makes the next."""

    def __init__(self, definitions: Iterable[Definition] = ()) -> None:
        self._own = {definition.oid: definition for definition in definitions}
        self._by_name = {definition.name: definition for definition in (*_BUILT_IN, *self._own.values())}

    def __iter__(self) -> Iterator[Definition]:
        """Yield what users have defined, each after all that it depends on."""
        return iter(sorted(self._own.values(), key=lambda definition: definition.oid))

    def __contains__(self, definition: Definition) -> bool:
        return definition.oid in self._own or definition in _BUILT_IN

    def changed(self, added: Iterable[Definition] = (), removed: Iterable[Definition] = ()) -> "Catalog":
        gone = {definition.oid for definition in removed}
        return Catalog(d for d in (*self._own.values(), *added) if d.oid not in gone)

    def find(self, name: Name | str) -> Definition | None:
        """A plain string names a schema."""
        return self._by_name.get(name)

    def relation(self, name: Name, position: int | None = None, kind: str = "relation") -> Relation:
        if isinstance(found := self.find(name), Relation):
            return found
        if name.schema in _POSTGRES_SCHEMAS or name.name.startswith("pg_"):
            hint = "SELECT * FROM tcq_streams lists the streams."
            raise not_built(f"the system catalog {name}", hint, position)
        if name.name in PLANNED_SYSTEM_TABLES:
            raise not_built(name.name, position=position)
        raise SqlError(SqlState.UNDEFINED_TABLE, f'{kind} "{name}" does not exist', position=position)

    def check_free(self, name: Name | str) -> None:
        """Raise unless something can be created under this name."""
        if isinstance(name, str):
            if self.find(name) or name in _POSTGRES_SCHEMAS:
                raise SqlError(SqlState.DUPLICATE_SCHEMA, f'schema "{name}" already exists')
        elif self.find(name):
            raise SqlError(SqlState.DUPLICATE_TABLE, f'relation "{name}" already exists')
        elif not self.find(name.schema):
            raise SqlError(SqlState.UNDEFINED_SCHEMA, f'schema "{name.schema}" does not exist')
        elif name.name in PLANNED_SYSTEM_TABLES:
            raise SqlError(SqlState.INVALID_NAME, f'the name "{name.name}" is reserved')

    def dependents(self, targets: Iterable[Definition]) -> list[Definition]:
        """Return all else that could not stay if these went, oldest first."""
        going = {target.oid for target in targets}
        found = []
        for definition in self:
            if definition.oid not in going and going.intersection(self._needs(definition)):
                going.add(definition.oid)
                found.append(definition)
        return found

    def check_no_dependents(self, targets: list[Definition]) -> None:
        if dependents := self.dependents(targets):
            verb = "depends" if len(dependents) == 1 else "depend"
            raise SqlError(
                SqlState.DEPENDENT_OBJECTS,
                f"cannot drop {describe(targets)} because {describe(dependents)} {verb} on it",
                hint="Use DROP ... CASCADE to drop the dependent objects too.",
            )

    def _needs(self, definition: Definition) -> Iterator[int]:
        if isinstance(definition, Relation):
            yield self._by_name[definition.name.schema].oid
        if derivation := derivation_of(definition):
            yield derivation.stream
            yield from derivation.tables


def describe(definitions: Iterable[Definition]) -> str:
    return ", ".join(f"{definition.kind} {definition.name}" for definition in definitions)
