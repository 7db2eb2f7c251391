"""Dataclasses to and from the values that JSON has. The names of their fields are part of the stored format."""

import json
from dataclasses import asdict, fields, is_dataclass
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

from tailrace.model.secrets import Secret

T = TypeVar("T")


def to_plain(record: Any) -> dict[str, Any]:
    return dict(json.loads(json.dumps(asdict(record), default=Secret.reveal)))


def from_plain(kind: type[T], plain: dict[str, Any]) -> T:
    """Each value becomes what its field's annotation says. A field that is missing has its default."""
    assert is_dataclass(kind)
    return kind(**{each.name: _typed(each.type, plain[each.name]) for each in fields(kind) if each.name in plain})


def _typed(kind: Any, value: Any) -> Any:
    """
    >>> _typed(dict[int, tuple[str, ...] | None], {"1": ["a", "b"], "2": None})
    {1: ('a', 'b'), 2: None}
    """
    container, parts = get_origin(kind), get_args(kind)
    if value is None:
        return None
    if container is UnionType:
        return _typed(parts[0], value)
    if container is dict:
        return {_typed(parts[0], key): _typed(parts[1], each) for key, each in value.items()}
    if container is list or ... in parts:
        return container(_typed(parts[0], each) for each in value)
    if container is tuple:
        return tuple(map(_typed, parts, value))
    if issubclass(kind, tuple):
        return kind(*value)
    return from_plain(kind, value) if isinstance(value, dict) else kind(value)
