"""Definitions by name, and what depends on what."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from graphlib import TopologicalSorter

from tailrace.catalog.pg_tables import PG_TABLES
from tailrace.model.changes import changed_oid, changes_of
from tailrace.model.definitions import (
    DEFAULT_SCHEMA,
    SYSTEM_SCHEMAS,
    Connector,
    Definition,
    Derivation,
    Function,
    Name,
    Relation,
    Role,
    RoleName,
    Schema,
    Stream,
    derivation_of,
)
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.system import BUILT_IN_TABLES, SYSTEM_STREAMS

_BUILT_IN: tuple[Definition, ...] = (Schema(0, DEFAULT_SCHEMA), *BUILT_IN_TABLES)


class Catalog:
    """It never changes, so a planner or a transaction can hold one while DDL makes the next."""

    def __init__(self, definitions: Iterable[Definition] = ()) -> None:
        self._own = {definition.oid: definition for definition in definitions}
        self._by_name = {definition.name: definition for definition in (*_BUILT_IN, *self._own.values())}

    def __iter__(self) -> Iterator[Definition]:
        """Yield what users have defined, each after all that it depends on."""
        needs = {oid: [n for n in self._needs(each) if n in self._own] for oid, each in sorted(self._own.items())}
        return (self._own[oid] for oid in TopologicalSorter(needs).static_order())

    def __contains__(self, definition: Definition) -> bool:
        return definition.oid in self._own or definition in _BUILT_IN

    @property
    def last_oid(self) -> int:
        """The highest number in use, as an oid or as a point in time for columns."""
        numbers = [0, *self._own]
        for definition in self._own.values():
            numbers += [column.since for column in getattr(definition, "columns", ())]
            numbers += [*definition.reads, *definition.feeds] if isinstance(definition, Role) else []
            numbers += [derivation.as_of for derivation in [derivation_of(definition)] if derivation]
        return max(numbers)

    def with_oids(self, oids: Iterable[int]) -> list[Definition]:
        oids = list(oids)
        if missing := [oid for oid in oids if oid not in self._own]:
            raise SqlError(
                SqlState.UNDEFINED_TABLE, f"something that the statement uses was dropped (oid {missing[0]})"
            )
        return [self._own[oid] for oid in oids]

    def rests_on(self, definition: Definition) -> list[Definition]:
        """Return what must be there for it to be made: its schema, its stream, and so on."""
        return self.with_oids(oid for oid in self._needs(definition) if oid > 0)

    def relation_of(self, connector: Connector) -> Relation:
        [relation] = self.with_oids([connector.stream])
        assert isinstance(relation, Relation)
        return relation

    def is_current(self, definition: Definition) -> bool:
        return self._by_name.get(definition.name) == definition

    def fed_by(self, stream: Stream) -> list[Relation]:
        """Return the derived streams and active tables that tick on a stream, at any remove."""
        oids, found = {stream.oid}, list[Relation]()
        for definition in self:
            derivation = derivation_of(definition)
            if derivation and isinstance(definition, Relation) and oids.intersection(derivation.live):
                oids.add(definition.oid)
                found.append(definition)
        return found

    def changed(self, added: Iterable[Definition] = (), removed: Iterable[Definition] = ()) -> "Catalog":
        gone = {definition.oid for definition in removed}
        return Catalog(d for d in (*self._own.values(), *added) if d.oid not in gone)

    def find(self, name: Name | RoleName | str) -> Definition | None:
        """A plain string names a schema."""
        return self._by_name.get(name)

    def relation(self, name: Name, position: int | None = None, kind: str = "relation") -> Relation:
        if isinstance(found := self.find(name), Relation):
            return found
        if known := PG_TABLES.get(Name("pg_catalog", name.name) if name.schema == DEFAULT_SCHEMA else name):
            return known
        if name.schema in SYSTEM_SCHEMAS or name.name.startswith("pg_"):
            raise not_built(f"the system catalog {name}", position=position)
        raise SqlError(SqlState.UNDEFINED_TABLE, f'{kind} "{name}" does not exist', position=position)

    def check_free(self, name: Name | RoleName | str) -> None:
        """Raise unless something can be created under this name."""
        if isinstance(name, str):
            if self.find(name) or name in SYSTEM_SCHEMAS:
                raise SqlError(SqlState.DUPLICATE_SCHEMA, f'schema "{name}" already exists')
        elif isinstance(name, RoleName):
            if self.find(name) or name.name == "public" or name.name.startswith("pg_"):
                raise SqlError(SqlState.DUPLICATE_OBJECT, f'role "{name}" already exists, or the name is reserved')
        elif isinstance(found := self.find(name), Function):
            hint = "A name has one function, whatever its arguments."
            raise SqlError(SqlState.DUPLICATE_FUNCTION, f'function "{name}" already exists', hint=hint)
        elif isinstance(found, Connector):
            raise SqlError(SqlState.DUPLICATE_OBJECT, f'{found.kind} "{name}" already exists')
        elif found:
            raise SqlError(SqlState.DUPLICATE_TABLE, f'relation "{name}" already exists')
        elif not self.find(name.schema):
            raise SqlError(SqlState.UNDEFINED_SCHEMA, f'schema "{name.schema}" does not exist')

    def dependents(self, targets: Iterable[Definition]) -> list[Definition]:
        """Return all else that could not stay if these went, each after what it needs."""
        going = {target.oid for target in targets}
        found = []
        for definition in self:
            if definition.oid not in going and going.intersection(self._needs(definition)):
                going.add(definition.oid)
                found.append(definition)
        return found

    def source_streams(self, definition: Definition) -> set[int]:
        """Return the oids of the raw streams from which a definition's rows come."""
        if (derivation := derivation_of(definition)) is None:
            return {definition.oid} if isinstance(definition, Stream) else set()
        return {oid for stream in self.read_live(derivation) for oid in self.source_streams(stream)}

    def read_live(self, derivation: Derivation) -> list[Definition]:
        return [self._own.get(oid) or SYSTEM_STREAMS.get(oid) or self._changes(oid) for oid in derivation.live]

    def sheds(self, oid: int) -> bool:
        return isinstance(stream := self._own.get(oid), Stream) and stream.sheds

    def check_no_dependents(self, targets: list[Definition]) -> None:
        if dependents := self.dependents(targets):
            verb = "depends" if len(dependents) == 1 else "depend"
            raise SqlError(
                SqlState.DEPENDENT_OBJECTS,
                f"cannot drop {describe(targets)} because {describe(dependents)} {verb} on it",
                hint="Use DROP ... CASCADE to drop the dependent objects too.",
            )

    def _changes(self, oid: int) -> Stream:
        relation = self._own[changed_oid(oid)]
        assert isinstance(relation, Relation)
        return replace(changes_of(relation, math.inf), oid=oid)

    def _needs(self, definition: Definition) -> Iterator[int]:
        if not isinstance(definition, Schema | Role):
            yield self._by_name[definition.name.schema].oid
        if derivation := derivation_of(definition):
            yield from derivation.needs
        if isinstance(definition, Connector):
            yield definition.stream
        if isinstance(definition, Stream) and definition.late_into:
            yield definition.late_into.oid


def describe(definitions: Iterable[Definition]) -> str:
    return ", ".join(f"{definition.kind} {definition.name}" for definition in definitions)
