"""All functions, by name after the prefix. Each adds a tenth of a millisecond to the opening of a database."""

from tailrace.functions import floats, json, number_layouts, times
from tailrace.functions.float_text import float_text
from tailrace.functions.numeric import listing as numeric
from tailrace.functions.regex.matching import pieces
from tailrace.functions.regex.similar import as_regexes
from tailrace.functions.signature import Function

FUNCTIONS: dict[str, Function] = {
    **numeric.FUNCTIONS,
    **floats.FUNCTIONS,
    **json.FUNCTIONS,
    **times.FUNCTIONS,
    "double_text": Function(float_text, ("DOUBLE",), "VARCHAR"),
    "real_text": Function(float_text, ("FLOAT",), "VARCHAR"),
    "regex_pieces": Function(pieces, ("VARCHAR", "VARCHAR", "VARCHAR", "INTEGER", "INTEGER"), "VARCHAR[][]"),
    "similar_as_regex": Function(as_regexes, ("VARCHAR", "VARCHAR"), "VARCHAR"),
    "number_laid_out": Function(number_layouts.laid_out, ("VARCHAR", "VARCHAR", "INTEGER"), "VARCHAR"),
}
