"""All functions, by name after the prefix. Each adds a third of a millisecond to the opening of a database."""

from tailrace.functions import json
from tailrace.functions.signature import Function

FUNCTIONS: dict[str, Function] = {**json.FUNCTIONS}
