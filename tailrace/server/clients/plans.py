"""The plans that a session keeps of the statements that it repeats."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from enum import Enum, auto

from tailrace.catalog.catalog import Catalog
from tailrace.model.types import Parameter
from tailrace.sql.parse.syntax import SessionStatement
from tailrace.sql.statements.generic import GenericPlan

_MOST_PLANS = 256
_MOST_CHARACTERS = 8192


class Unplanned(Enum):
    SEEN_ONCE = auto()
    NEEDS_VALUES = auto()


Entry = GenericPlan | SessionStatement | Unplanned


class Plans:
    """By text and parameters' types, so a statement needs no name. The catalog has the roles and their rights."""

    def __init__(self, catalog: Catalog, settings: Mapping[str, str]) -> None:
        self._catalog = catalog
        self._settings = settings
        self._entries: OrderedDict[tuple[object, ...], Entry] = OrderedDict()

    def hold_for(self, catalog: Catalog, settings: Mapping[str, str]) -> bool:
        return catalog is self._catalog and (settings is self._settings or settings == self._settings)

    def get(self, text: str, parameters: Sequence[Parameter]) -> Entry | None:
        if (entry := self._entries.get(key := _key(text, parameters))) is not None:
            self._entries.move_to_end(key)
        return entry

    def put(self, text: str, parameters: Sequence[Parameter], entry: Entry) -> None:
        if len(text) + len(parameters) <= _MOST_CHARACTERS:
            self._entries[_key(text, parameters)] = entry
            if len(self._entries) > _MOST_PLANS:
                self._entries.popitem(last=False)


def _key(text: str, parameters: Sequence[Parameter]) -> tuple[object, ...]:
    return text, *[each.sql_type for each in parameters]
