"""PostgreSQL's functions and operators that DuckDB lacks or answers otherwise, as templates.

Each line is `name(argument types) result type`. An argument is converted to its type if PostgreSQL would do so unasked.
"any" takes any type, "array" any array, and "element" that array's element type. A result marked "setof" is a list
whose items are rows. The first line that fits is taken.
"""

import re
from dataclasses import dataclass

from tailrace.sql.bound.overloads import addresses, arrays, floats, json, numbers, text, times

_TOPICS = (text, floats, numbers, times, arrays, addresses, json)


@dataclass(frozen=True)
class Overload:
    arguments: tuple[str, ...]
    result: str
    template: str
    is_set: bool


OVERLOADS: dict[str, list[Overload]] = {}
for _line, _template in (line for topic in _TOPICS for line in topic.LINES.items()):
    _name, _arguments, _result = re.split(r"\(|\) ", _line)
    OVERLOADS.setdefault(_name, []).append(
        Overload(tuple(_arguments.split(", ")), _result.removeprefix("setof "), _template, _result.startswith("setof "))
    )

# These depend on constants or on the types of any number of arguments, and are made in `built_calls`.
BUILT = ("pg_typeof", "num_nulls", "num_nonnulls", *(name for topic in _TOPICS for name in topic.BUILT))
SYNOPSES = {
    "approx_count_distinct": "x",
    "approx_percentile": "x, fraction",
    "approx_histogram": "x, buckets",
    "approx_top_k": "x, k",
    "approx_self_join_size": "x",
    "wavelet_histogram": "x, lo, hi, coefficients",
    "reservoir_sample": "x, n",
}
"""The aggregates of `synopses`, with their arguments."""
