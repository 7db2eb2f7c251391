"""What a partition is, and the value from which any worker can make it again."""

import secrets
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, NamedTuple, Protocol
from weakref import WeakKeyDictionary

import pyarrow as pa

from tailrace.duck.connection import Connection
from tailrace.engine.streams.merger import Overflow
from tailrace.state.parts import Contents, Part
from tailrace.state.spill import Spill

Tables = dict[str, pa.Table | Part]
# What a call costs to keep, beyond its arrays.
_CALL_BYTES = 1024


class Partition(Protocol):
    """An operator's state for some of its keys. The same calls must always bring it to the same state."""

    @property
    def nbytes(self) -> int: ...

    def save(self) -> Tables:
        """Return all of its state. None of that changes later."""

    def restore(self, saved: Tables) -> None:
        """It has had no call yet."""


class Site(Protocol):
    """What a worker gives its partitions."""

    @property
    def spill(self) -> Spill: ...

    def connect(self, zone: str) -> Connection:
        """To a private database."""

    def new_overflow(self) -> Overflow: ...

    def revive(self, lineage: "Lineage") -> Any:
        """Make the partition that a lineage stands for, as when one is to take over another's state."""


Recipe = Callable[[Site], Partition]
"""It makes an empty partition, and can be pickled."""


class Call(NamedTuple):
    """Of a partition's method. Its arguments must never change, since it may be made again."""

    method: str
    arguments: tuple[Any, ...] = ()

    def on(self, partition: Partition) -> Any:
        return getattr(partition, self.method)(*self.arguments)


class Shipped(NamedTuple):
    """A part on its way. It has no `contents` if the receiver has the part with that number."""

    number: int
    contents: Contents | None


Shipment = dict[str, pa.Table | Shipped]
_numbers: WeakKeyDictionary[Part, int] = WeakKeyDictionary()
"""A part has the same number in every process."""


def number_of(part: Part) -> int:
    return _numbers.setdefault(part, secrets.randbits(63))


def packed(tables: Mapping[str, pa.Table | Part], known: Container[int] = ()) -> Shipment:
    def pack(part: Part) -> Shipped:
        return Shipped(number := number_of(part), None if number in known else part.peek())

    return {name: pack(each) if isinstance(each, Part) else each for name, each in tables.items()}


def unpacked(shipment: Shipment, known: Mapping[int, Part]) -> Tables:
    """Only for the thread that may make parts."""
    parts = dict(known)
    for each in shipment.values():
        if isinstance(each, Shipped) and each.number not in parts:
            assert each.contents is not None
            parts[each.number] = Part(*each.contents)
            _numbers[parts[each.number]] = each.number
    return {name: parts[each.number] if isinstance(each, Shipped) else each for name, each in shipment.items()}


@dataclass(frozen=True)
class Lineage:
    """A partition as it is after the `calls`, starting from the `checkpoint`, or else empty."""

    recipe: Recipe
    checkpoint: Tables | None = field(default=None, repr=False)
    calls: tuple[Call, ...] = field(default=(), repr=False)
    call_bytes: int = 0
    shipment: Shipment | None = field(default=None, repr=False)
    """In a worker, this takes the checkpoint's place."""

    @property
    def parts(self) -> dict[int, Part]:
        return {number_of(each): each for each in (self.checkpoint or {}).values() if isinstance(each, Part)}

    def after(self, call: Call) -> "Lineage":
        size = self.call_bytes + _CALL_BYTES + _weight(call.arguments)
        return Lineage(self.recipe, self.checkpoint, (*self.calls, call), size)

    def __reduce__(self) -> tuple[Any, ...]:
        return Lineage, (self.recipe, None, self.calls, 0, self.checkpoint and packed(self.checkpoint))


def _weight(value: object) -> int:
    if isinstance(value, Lineage):
        return value.call_bytes + _weight(value.checkpoint)
    if isinstance(value, tuple | list):
        return sum(map(_weight, value))
    if isinstance(value, dict):
        return sum(map(_weight, value.values()))
    if is_dataclass(value) and not hasattr(value, "nbytes"):
        return sum(_weight(getattr(value, each.name)) for each in fields(value))
    return int(getattr(value, "nbytes", 0))
