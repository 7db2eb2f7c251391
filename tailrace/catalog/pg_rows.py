"""The rows of pg_catalog and information_schema, from our own definitions.

Streams and active tables are tables there, so that every tool lists them. Their access method says what they are.
PostgreSQL leaves materialized views out of information_schema. Here they are in it, as tables.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import pyarrow as pa

from tailrace.catalog.catalog import Catalog
from tailrace.catalog.pg_tables import CATALOG_SCHEMA, INFORMATION_SCHEMA, OWNER, PG_TABLES, PUBLIC_SCHEMA, USUAL_VALUES
from tailrace.duck.quoting import as_written, literal
from tailrace.model import types
from tailrace.model.definitions import (
    ADMINISTRATOR,
    DEFAULT_SCHEMA,
    SYSTEM_SCHEMAS,
    ActiveTable,
    Column,
    Constraint,
    Function,
    MaterializedView,
    Relation,
    Role,
    Schema,
    Stream,
    SystemTable,
    Table,
    View,
    arrow_schema,
    derivation_of,
)
from tailrace.model.system import BUILT_IN_TABLES
from tailrace.model.types import FACTS

Row = dict[str, Any]

_FIRST_USER_OID = 16384
_METHODS = {"heap": 2, "btree": 403, "stream": 9001, "archived_stream": 9002, "append": 9003, "replace": 9004}
_SCHEMAS = {"pg_catalog": CATALOG_SCHEMA, DEFAULT_SCHEMA: PUBLIC_SCHEMA, "information_schema": INFORMATION_SCHEMA}
_DEFAULT_COLLATION = 100
# PostgreSQL names the input and output functions of its oldest types with no underscore.
_OLD_TYPES = ("bool", "int", "float", "text", "varchar", "bpchar", "bytea", "name", "char", "oid", "reg")
_BITS = {"smallint": 16, "integer": 32, "bigint": 64, "real": 24, "double precision": 53}
_SECOND_DIGITS = {"date": 0, "time": 6, "timestamp": 6, "timestamptz": 6, "interval": 6}
_CONSTRAINT_NAMES = {"PRIMARY KEY": "pkey", "UNIQUE": "key", "CHECK": "check"}
_OWNER_NAME = ADMINISTRATOR.name.name


def public_oid(oid: int) -> int:
    """Return the oid by which clients know a definition."""
    return oid + _FIRST_USER_OID - 1 if oid > 0 else -oid


def as_table(table: SystemTable, rows: Iterable[Row]) -> pa.Table:
    return pa.Table.from_pylist([USUAL_VALUES[table] | row for row in rows], arrow_schema(table.columns))


@lru_cache(maxsize=64)
def table_of(table: SystemTable, catalog: Catalog, database: str) -> pa.Table:
    """In information_schema, a catalog is a database."""
    here = {column.name: database for column in table.columns if "catalog" in column.name.split("_")}
    return as_table(table, (here | row for row in description_of(catalog, database).rows[table.name.name]))


@lru_cache(maxsize=4)
def description_of(catalog: Catalog, database: str) -> "Description":
    return Description(catalog, database)


class Description:
    """`rows` are by their table's name."""

    def __init__(self, catalog: Catalog, database: str) -> None:
        self.rows: dict[str, list[Row]] = defaultdict(list)
        self._schemas = _SCHEMAS | {each.name: public_oid(each.oid) for each in catalog if isinstance(each, Schema)}
        self._procedures: dict[str, int] = {}
        self._add("pg_database", datname=database)
        self._add_fixed_rows()
        for each in (ADMINISTRATOR, *PG_TABLES.values(), *BUILT_IN_TABLES, *catalog):
            if isinstance(each, Relation):
                self._add_relation(each)
            elif isinstance(each, Function):
                self._add_function(each)
            elif isinstance(each, Role):
                self._add_role(each)

    def _add(self, table: str, /, **row: Any) -> None:
        self.rows[table].append(row)

    def _add_fixed_rows(self) -> None:
        self._add("pg_tablespace", oid=1663, spcname="pg_default")
        self._add("pg_collation", oid=_DEFAULT_COLLATION, collname="default")
        self._add("pg_language", oid=14, lanname="sql")
        for name, oid in _METHODS.items():
            self._add("pg_am", oid=oid, amname=name, amtype="i" if name == "btree" else "t")
        for name, oid in self._schemas.items():
            self._add("pg_namespace", oid=oid, nspname=name)
            self._add("schemata", schema_name=name, schema_owner=_OWNER_NAME)
        for name, facts in FACTS.items():
            sql_type, short_name = types.named(name), facts.short_name
            own = {"typlen": facts.size, "typarray": facts.array_oid, "typcategory": facts.category}
            own["typelem"] = sql_type.element.oid if facts.category == "A" else 0
            own["typcollation"] = _DEFAULT_COLLATION if sql_type.is_text else 0
            stem = short_name if short_name.startswith(_OLD_TYPES) else f"{short_name}_"
            self._add_type(facts.oid, short_name, sql_type.long_name, stem, own)
            array = {"typlen": -1, "typelem": facts.oid, "typcategory": "A", "typcollation": own["typcollation"]}
            self._add_type(facts.array_oid, f"_{short_name}", f"{sql_type.long_name}[]", "array_", array)

    def _add_type(self, oid: int, short_name: str, long_name: str, stem: str, more: Row) -> None:
        """The names of its input and output functions start with `stem`."""
        for column, ending in {"typinput": "in", "typoutput": "out", "typreceive": "recv", "typsend": "send"}.items():
            if (name := stem + ending) not in self._procedures:
                self._procedures[name] = 8000 + len(self._procedures)
                self._add("pg_proc", oid=self._procedures[name], proname=name)
            more[column] = self._procedures[name]
        self._add("pg_type", oid=oid, typname=short_name, _name=long_name, **more)

    def _add_role(self, role: Role) -> None:
        oid, name, is_super = public_oid(role.oid) or OWNER, role.name.name, role.is_administrator
        self._add(
            "pg_roles", oid=oid, rolname=name, rolsuper=is_super, rolcreaterole=is_super, rolcanlogin=role.may_log_in
        )
        self._add("pg_user", usesysid=oid, usename=name, usesuper=is_super)

    def _add_function(self, function: Function) -> None:
        schema, name, given = function.name.schema, function.name.name, function.parameters
        own = {"oid": public_oid(function.oid), "proname": name, "pronamespace": self._schemas[schema]}
        own |= {
            "pronargs": len(given),
            "proargtypes": [each.type.oid for each in given],
            "prorettype": function.returns.oid,
        }
        arguments = ", ".join(f"{each.name} {each.type.long_name}".strip() for each in given)
        self._add(
            "pg_proc", **own, prosrc=function.derivation.text, _arguments=arguments, _result=function.returns.long_name
        )
        self._add("routines", routine_schema=schema, routine_name=name, data_type=function.returns.long_name)

    def _add_relation(self, relation: Relation) -> None:
        oid, name, derivation = public_oid(relation.oid), relation.name.name, derivation_of(relation)
        schema = "pg_catalog" if relation in BUILT_IN_TABLES else relation.name.schema
        constraints = relation.constraints if isinstance(relation, Table) else ()
        columns = [column for column in relation.columns if not is_private(relation, column)]
        is_view, query = isinstance(relation, View), derivation and derivation.text
        is_materialized = isinstance(relation, MaterializedView)
        has_index = any(each.kind != "CHECK" for each in constraints)
        counts = {"relnatts": len(columns), "relchecks": sum(each.kind == "CHECK" for each in constraints)}
        self._add_class(
            oid,
            schema,
            name,
            relkind="v" if is_view else "m" if is_materialized else "r",
            relam=_method(relation),
            relhasindex=has_index,
            _query=query,
            **counts,
        )
        place = {"table_schema": schema, "table_name": name}
        takes_rows = not (derivation and getattr(relation, "replace", True)) and not isinstance(relation, SystemTable)
        self._add(
            "tables", **place, table_type="VIEW" if is_view else "BASE TABLE", is_insertable_into=_yes(takes_rows)
        )
        if is_view:
            self._add("views", **place, view_definition=query)
            self._add("pg_views", schemaname=schema, viewname=name, viewowner=_OWNER_NAME, definition=query)
        elif is_materialized:
            self._add("pg_matviews", schemaname=schema, matviewname=name, matviewowner=_OWNER_NAME, definition=query)
        else:
            self._add("pg_tables", schemaname=schema, tablename=name, tableowner=_OWNER_NAME, hasindexes=has_index)
        if isinstance(relation, Stream | ActiveTable):
            about = relation.kind
            about += f", CQTIME {as_written(relation.time_column)}" if isinstance(relation, Stream) else ""
            self._add("pg_description", objoid=oid, description=f"{about}, AS {query}" if query else about)
        for number, column in enumerate(columns, 1):
            self._add_column(relation, place, number, column)
        for number, constraint in enumerate(constraints):
            self._add_constraint(relation, place, number, constraint)

    def _add_class(self, oid: int, schema: str, name: str, **more: Any) -> None:
        prefix = "" if schema in (DEFAULT_SCHEMA, "pg_catalog") else f"{as_written(schema)}."
        written = prefix + as_written(name)
        self._add("pg_class", oid=oid, relname=name, relnamespace=self._schemas[schema], _name=written, **more)

    def _add_column(self, relation: Relation, place: Row, number: int, column: Column) -> None:
        oid, sql_type = public_oid(relation.oid), column.type
        sequence = as_written(f"{relation.name.name}_{column.name}_seq") if column.serial else None
        default = f"nextval({literal(sequence)}::regclass)" if sequence else column.written
        self._add(
            "pg_attribute",
            attrelid=oid,
            attname=column.name,
            attnum=number,
            attnotnull=column.not_null,
            atttypid=sql_type.oid,
            atttypmod=sql_type.modifier,
            attlen=sql_type.size,
            attndims=int(sql_type.array),
            attstorage="x" if sql_type.size < 0 else "p",
            attcollation=_DEFAULT_COLLATION if sql_type.element.is_text else 0,
            atthasdef=default is not None,
            attgenerated="s" if column.generated else "",
            _sequence=sequence,
        )
        if default is not None:
            self._add("pg_attrdef", oid=_part_oid(oid, 2000 + number), adrelid=oid, adnum=number, adbin=default)
        bits = None if sql_type.array else _BITS.get(sql_type.name)
        scale = sql_type.scale if sql_type.is_decimal else None
        self._add(
            "columns",
            **place,
            column_name=column.name,
            ordinal_position=number,
            column_default=None if column.generated else default,
            is_nullable=_yes(not column.not_null),
            data_type="ARRAY" if sql_type.array else sql_type.long_name,
            character_maximum_length=sql_type.max_characters,
            numeric_precision=sql_type.length if sql_type.is_numeric else bits,
            numeric_precision_radix=10 if sql_type.is_numeric else bits and 2,
            numeric_scale=0 if sql_type.is_integer else scale,
            datetime_precision=_SECOND_DIGITS.get(str(sql_type)),
            udt_name=("_" if sql_type.array else "") + FACTS[sql_type.name].short_name,
            is_generated="ALWAYS" if column.generated else "NEVER",
            generation_expression=default if column.generated else None,
        )

    def _add_constraint(self, table: Relation, place: Row, number: int, constraint: Constraint) -> None:
        schema, kind, oid = table.name.schema, constraint.kind, public_oid(table.oid)
        name = "_".join(
            [table.name.name, *(() if kind == "PRIMARY KEY" else constraint.columns), _CONSTRAINT_NAMES[kind]]
        )
        earlier = (row["conname"] for row in self.rows["pg_constraint"][len(self.rows["pg_constraint"]) - number :])
        name += str(sum(each.startswith(name) for each in earlier) or "")
        keys = [[column.name for column in table.columns].index(each) + 1 for each in constraint.columns]
        index = 0 if kind == "CHECK" else _part_oid(oid, 2 * number + 1)
        own = {
            "oid": _part_oid(oid, 2 * number),
            "conname": name,
            "connamespace": self._schemas[schema],
            "conrelid": oid,
        }
        self._add(
            "pg_constraint", **own, contype=kind[0].lower(), conindid=index, conkey=keys, _definition=constraint.written
        )
        named = place | {"constraint_schema": schema, "constraint_name": name}
        self._add("table_constraints", **named, constraint_type=kind)
        for position, column in enumerate(constraint.columns, 1):
            self._add("constraint_column_usage", **named, column_name=column)
            if index:
                self._add("key_column_usage", **named, column_name=column, ordinal_position=position)
        if index:
            names, zeros = list(map(as_written, constraint.columns)), [0] * len(keys)
            target = f"{as_written(schema)}.{as_written(table.name.name)}"
            text = f"CREATE UNIQUE INDEX {as_written(name)} ON {target} USING btree ({', '.join(names)})"
            self._add_class(index, schema, name, relkind="i", relam=_METHODS["btree"], relnatts=len(keys))
            vectors = {"indkey": keys, "indcollation": zeros, "indclass": zeros, "indoption": zeros, "_columns": names}
            sizes = {"indnatts": len(keys), "indnkeyatts": len(keys), "indisprimary": kind == "PRIMARY KEY"}
            self._add("pg_index", indexrelid=index, indrelid=oid, **sizes, **vectors, _definition=text)
            self._add("pg_indexes", schemaname=schema, tablename=table.name.name, indexname=name, indexdef=text)


def is_private(relation: Relation, column: Column) -> bool:
    """Such a column serves the catalog's functions, and `*` leaves it out."""
    return relation.name.schema in SYSTEM_SCHEMAS and column.name.startswith("_")


def _method(relation: Relation) -> int:
    if isinstance(relation, Stream):
        return _METHODS["archived_stream" if relation.archived else "stream"]
    if isinstance(relation, ActiveTable) and not isinstance(relation, MaterializedView):
        return _METHODS["replace" if relation.replace else "append"]
    return 0 if isinstance(relation, View) else _METHODS["heap"]


def _part_oid(oid: int, number: int) -> int:
    """Constraints, indexes and defaults have no oid of ours."""
    return (1 << 30) + (oid * 4096 + number) % (1 << 30)


def _yes(truth: bool) -> str:
    return "YES" if truth else "NO"
