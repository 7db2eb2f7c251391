"""All functions, by name after the prefix. Each adds a tenth of a millisecond to the opening of a database."""

from tailrace.functions import json
from tailrace.functions.numeric import listing as numeric
from tailrace.functions.signature import Function

FUNCTIONS: dict[str, Function] = {**numeric.FUNCTIONS, **json.FUNCTIONS}
