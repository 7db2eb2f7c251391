"""Saving, restoring and weighing an operator's state.

Each class declares its state in `STATE`. The names there are the stored format, and an attribute that is renamed keeps
its name: `stored("chunks", swept_ids="first_ids")`. State is made of whole numbers, None, NumPy arrays, Arrow tables,
parts, other operators, and lists of those.
"""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from tailrace.state.parts import Part


def stored(*names: str, **renamed: str) -> Mapping[str, str]:
    """Return the attribute that has each stored name."""
    return {name: name for name in names} | renamed


class Stateful:
    STATE: ClassVar[Mapping[str, str]] = stored()
    """A subclass declares only what it adds."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.STATE = {
            name: attribute for base in reversed(cls.__mro__) for name, attribute in vars(base).get("STATE", {}).items()
        }

    def state_to_save(self) -> dict[str, Any]:
        """Return its state by name, with whatever belongs there but is kept in another form."""
        return dict(_state(self))

    def derived(self) -> list[object]:
        """Return what it also keeps, but does not store, since that follows from the rest."""
        return []

    def derive(self) -> None:
        """Compute that anew, once the rest is restored."""

    def blank(self, name: str, index: int) -> "Stateful | None":
        """Return a new item for a list of operators that grows."""
        return None


def save(value: Any, path: str = "") -> Iterator[tuple[str, pa.Table | Part]]:
    """Yield each value under its path: as it is, or as a table named for its kind. None changes later."""
    if isinstance(value, Stateful):
        for name, part in value.state_to_save().items():
            yield from save(part, f"{path}/{name}")
    elif isinstance(value, list):
        yield path, pa.table({"#list": [len(value)]})
        for index, part in enumerate(value):
            yield from save(part, f"{path}/{index}")
    elif isinstance(value, np.ndarray):
        height = len(value) if value.ndim > 1 else ""
        flat = value.flatten().view(np.uint8)
        yield path, pa.table({f"#array {value.dtype.name} {height}": flat})
    else:
        yield path, value if isinstance(value, pa.Table | Part) else pa.table({"#scalar": [value]})


def restore(blank: Any, saved: dict[str, Any], path: str = "") -> Any:
    """Return the value saved under `path`. Operators are filled in place, so `blank` must have them all."""
    if isinstance(blank, Stateful):
        for name, part in list(_state(blank)):
            if isinstance(part, list):
                part += [blank.blank(name, index) for index in range(len(part), saved[f"{path}/{name}"][0][0].as_py())]
            setattr(blank, blank.STATE[name], restore(part, saved, f"{path}/{name}"))
        blank.derive()
        return blank
    if isinstance(table := saved[path], Part):
        return table
    match table.column_names[0].split() if table.num_columns == 1 else []:
        case ["#list"]:
            return [restore(blank[index], saved, f"{path}/{index}") for index in range(table[0][0].as_py())]
        case ["#array", dtype, *height]:
            values = table[0].to_numpy().copy().view(dtype)
            return values.reshape(int(height[0]), len(values) // int(height[0])) if height else values
        case ["#scalar"]:
            return table[0][0].as_py()
    return table


def weigh(value: Any, with_spilled: bool = True) -> int:
    if isinstance(value, Stateful):
        return weigh([*(part for _, part in _state(value)), *value.derived()], with_spilled)
    if isinstance(value, list):
        return sum(weigh(each, with_spilled) for each in value)
    if isinstance(value, Part) and not with_spilled:
        return value.memory_bytes
    return int(getattr(value, "nbytes", 0))


def _state(operator: Stateful) -> Iterator[tuple[str, Any]]:
    return ((name, getattr(operator, attribute)) for name, attribute in operator.STATE.items())
