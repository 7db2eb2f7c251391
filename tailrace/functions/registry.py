"""All functions, by name after the prefix. Each adds a third of a millisecond to the opening of a database."""

from tailrace.functions import times
from tailrace.functions.signature import Function

FUNCTIONS: dict[str, Function] = {**times.FUNCTIONS}
