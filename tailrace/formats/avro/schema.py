"""A writer's schema as a tree of types, in which each name has been replaced by its definition."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tailrace.model.errors import SqlError, SqlState, not_built

MAX_SCALE = 1000
_MAX_TYPES, _MAX_DEPTH, _MAX_NAME = 20_000, 50, 500
_PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
_UNITS = ("millis", "micros", "nanos")
# For each logical type, what it may be stored as. On anything else it is ignored, as the specification asks.
_STORED_AS = {
    "decimal": ("bytes", "fixed"),
    "big-decimal": ("bytes",),
    "variable-decimal": ("record",),
    "uuid": ("string", "fixed"),
    "duration": ("fixed",),
    "duration-micros": ("long", "double"),
    "duration-nanos": ("long", "double"),
    "json": ("string",),
    "zoned-timestamp": ("string",),
    "date": ("int", "long"),
    **{f"{name}-{unit}": ("int", "long") for name in ("time", "timestamp", "local-timestamp") for unit in _UNITS},
}
_FIXED_SIZES = {"uuid": 16, "duration": 12}
# Kafka Connect and Debezium name their logical types in the property connect.name.
_CONNECT_NAMES = {
    "org.apache.kafka.connect.data.Date": "date",
    "org.apache.kafka.connect.data.Time": "time-millis",
    "org.apache.kafka.connect.data.Timestamp": "timestamp-millis",
    "org.apache.kafka.connect.data.Decimal": "decimal",
    "io.debezium.time.Date": "date",
    "io.debezium.time.Time": "time-millis",
    "io.debezium.time.MicroTime": "time-micros",
    "io.debezium.time.NanoTime": "time-nanos",
    "io.debezium.time.Timestamp": "local-timestamp-millis",
    "io.debezium.time.MicroTimestamp": "local-timestamp-micros",
    "io.debezium.time.NanoTimestamp": "local-timestamp-nanos",
    "io.debezium.time.ZonedTimestamp": "zoned-timestamp",
    "io.debezium.time.MicroDuration": "duration-micros",
    "io.debezium.time.NanoDuration": "duration-nanos",
    "io.debezium.data.VariableScaleDecimal": "variable-decimal",
    "io.debezium.data.Json": "json",
    "io.debezium.data.Uuid": "uuid",
}


@dataclass(frozen=True)
class Field:
    name: str
    type: "AvroType"
    aliases: tuple[str, ...] = ()


@dataclass(frozen=True)
class AvroType:
    """`kind` is a primitive type's name, or record, enum, fixed, array, map or union.

    `fields` are a record's fields, a union's branches, an array's one item, or a map's one record of key and value.
    """

    kind: str
    fields: tuple[Field, ...] = ()
    logical: str = ""
    size: int = 0
    precision: int = 0
    scale: int = 0
    symbols: tuple[str, ...] = ()

    @property
    def item(self) -> "AvroType":
        return self.fields[0].type

    @property
    def branches(self) -> list[Field]:
        """Those of a union that are not null."""
        return [each for each in self.fields if each.type.kind != "null"]

    @property
    def without_null(self) -> "AvroType":
        """T, for a union of T and null. Any other type is itself."""
        return self.branches[0].type if self.kind == "union" and len(self.branches) == 1 else self

    @cached_property
    def count(self) -> int:
        """How many types the tree has."""
        return 1 + sum(each.type.count for each in self.fields)

    @cached_property
    def depth(self) -> int:
        return 1 + max((each.type.depth for each in self.fields), default=0)

    @cached_property
    def takes_bytes(self) -> bool:
        if self.kind == "record":
            return any(each.type.takes_bytes for each in self.fields)
        return self.size > 0 if self.kind == "fixed" else self.kind != "null"


def parse_schema(text: str | bytes, references: Sequence[str] = ()) -> AvroType:
    """`references` are schemas that define names for it, each after those that it needs itself.

    >>> parse_schema('["null", {"type": "int", "logicalType": "date"}]').without_null.logical
    'date'
    """
    parser = _Parser()
    try:
        return [parser.parse(json.loads(each), "") for each in (*references, text)][-1]
    except KeyError as error:
        raise _invalid(f"it lacks {error}") from None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise _invalid(str(error)) from None


class _Parser:
    def __init__(self) -> None:
        self._named: dict[str, AvroType | None] = {}
        """None stands for a record whose fields are still being parsed."""

    def parse(self, schema: Any, namespace: str) -> AvroType:
        if isinstance(schema, str):
            return AvroType(schema) if schema in _PRIMITIVES else self._look_up(schema, namespace)
        if isinstance(schema, list):
            branches = [self.parse(each, namespace) for each in schema]
            if not branches or any(each.kind == "union" for each in branches):
                raise _invalid("a union is empty, or is directly inside another")
            found = AvroType("union", tuple(Field(str(index), each) for index, each in enumerate(branches)))
        elif schema["type"] in ("record", "error", "enum", "fixed"):
            found = self._define(schema, namespace)
        elif schema["type"] == "array":
            found = AvroType("array", (Field("item", self.parse(schema["items"], namespace)),))
            if not found.item.takes_bytes:
                # A few bytes could claim any number of such items.
                raise not_built("an Avro array whose items take no bytes")
        elif schema["type"] == "map":
            pair = (Field("key", AvroType("string")), Field("value", self.parse(schema["values"], namespace)))
            found = AvroType("map", (Field("item", AvroType("record", pair)),))
        else:
            found = _with_logical_type(self.parse(schema["type"], namespace), schema)
        if found.count > _MAX_TYPES or found.depth > _MAX_DEPTH:
            message = f"the Avro schema has over {_MAX_TYPES} types, or is over {_MAX_DEPTH} levels deep"
            raise SqlError(SqlState.PROGRAM_LIMIT, message)
        return found

    def _look_up(self, name: str, namespace: str) -> AvroType:
        for full_name in (_full_name(name, namespace), name):
            if full_name in self._named:
                if (found := self._named[full_name]) is None:
                    raise not_built(f'an Avro record that contains itself, as "{name}" does,')
                return found
        raise _invalid(f'it does not define the type "{_name(name)}"')

    def _define(self, schema: dict[str, Any], namespace: str) -> AvroType:
        name = _name(_full_name(schema["name"], schema.get("namespace", namespace) or ""))
        self._named[name] = None
        if schema["type"] == "enum":
            found = AvroType("enum", symbols=tuple(map(_name, schema["symbols"])))
        elif schema["type"] == "fixed":
            found = AvroType("fixed", size=int(schema["size"]))
            if not 0 <= found.size < 1 << 31:
                raise _invalid(f'"{name}" cannot have a size of {found.size}')
        else:
            inner = name.rpartition(".")[0]
            fields = tuple(
                Field(
                    _name(each["name"]), self.parse(each["type"], inner), tuple(map(_name, each.get("aliases") or ()))
                )
                for each in schema["fields"]
            )
            if len({each.name for each in fields}) < len(fields):
                raise _invalid(f'two fields of "{name}" have the same name')
            found = AvroType("record", fields)
        self._named[name] = found = _with_logical_type(found, schema)
        return found


def _name(given: str) -> str:
    """Writers keep less strictly to the specification's rule for names."""
    if not given.isprintable() or len(given) > _MAX_NAME:
        raise _invalid(f"{given[:100]!a} cannot be a name")
    return given


def _full_name(name: str, namespace: str) -> str:
    return name if "." in name or not namespace else f"{namespace}.{name}"


def _with_logical_type(stored: AvroType, schema: dict[str, Any]) -> AvroType:
    logical = _CONNECT_NAMES.get(schema.get("connect.name", "")) or schema.get("logicalType", "")
    if stored.kind not in _STORED_AS.get(logical, ()):
        return stored
    if stored.kind == "fixed" and stored.size != _FIXED_SIZES.get(logical, stored.size):
        return stored
    if stored.kind == "record" and [(f.name, f.type.kind) for f in stored.fields] != [
        ("scale", "int"),
        ("value", "bytes"),
    ]:
        return stored
    if logical != "decimal":
        return replace(stored, logical=logical)
    scale = int(schema.get("scale", schema.get("connect.parameters", {}).get("scale", 0)))
    if abs(scale) > MAX_SCALE:
        raise _invalid(f"a decimal cannot have a scale of {scale}")
    return replace(stored, logical=logical, precision=int(schema.get("precision", 0)), scale=scale)


def _invalid(cause: str) -> SqlError:
    return SqlError(SqlState.BAD_COPY_FORMAT, f"the Avro schema is not valid: {cause[:200]}")
