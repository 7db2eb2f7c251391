"""The numeric functions as SQL calls them."""

import math
from collections.abc import Callable
from functools import partial

import pyarrow as pa

from tailrace.functions.numeric import arithmetic, narrowing, powers, sums
from tailrace.functions.numeric.columns import Numerics, read
from tailrace.functions.signature import ANY, Function
from tailrace.kernels.numeric_arithmetic import CEILING, DOWN, FLOOR
from tailrace.model import types

_NUMERIC = types.NUMERIC.duck
_LIMBS = f"STRUCT({', '.join(f'{name} BIGINT' for name in sums.LIMBS)}, outside BOOLEAN)"


def _function(
    compute: Callable[..., Numerics | pa.Array], count: int, settings: int = 0, returns: str = _NUMERIC
) -> Function:
    """After `count` columns come the `settings`, which are constants."""

    def call(*arguments: pa.Array) -> pa.Array:
        constants = (each[0].as_py() for each in arguments[count:])
        result = compute(*arguments[:count], *constants)
        return result.arrow if isinstance(result, Numerics) else result

    return Function(call, (ANY,) * (count + settings), returns)


def _scales(values: pa.Array) -> pa.Array:
    return pa.array((a := Numerics.of(values)).scales, pa.int32(), mask=~a.is_finite)


FUNCTIONS = {
    f"numeric_{name}": function
    for name, function in {
        "of": _function(Numerics.of, 1),
        "read": _function(lambda text, is_strict: read(text.cast(pa.string()), is_strict), 1, 1),
        "text": _function(lambda values: Numerics.of(values).text, 1, returns="VARCHAR"),
        "fitted": _function(narrowing.fitted, 1, 3, "VARCHAR"),
        "unrounded": _function(narrowing.unrounded, 1, 2, "VARCHAR"),
        "integer": _function(narrowing.as_integer, 1, 1, "BIGINT"),
        "double": _function(partial(narrowing.as_float, kind=pa.float64()), 1, returns="DOUBLE"),
        "real": _function(partial(narrowing.as_float, kind=pa.float32()), 1, returns="FLOAT"),
        "add": _function(arithmetic.add, 2),
        "subtract": _function(arithmetic.subtract, 2),
        "multiply": _function(arithmetic.multiply, 2),
        "divide": _function(arithmetic.divide, 2),
        "div": _function(arithmetic.divide_down, 2),
        "mod": _function(arithmetic.remainder, 2),
        "round": _function(arithmetic.rounded, 2),
        "trunc": _function(partial(arithmetic.rounded, way=DOWN), 2),
        "floor": _function(partial(arithmetic.rounded, way=FLOOR), 1),
        "ceil": _function(partial(arithmetic.rounded, way=CEILING), 1),
        "abs": _function(arithmetic.absolute, 1),
        "sign": _function(arithmetic.sign, 1),
        "scale": _function(_scales, 1, returns="INTEGER"),
        "trim_scale": _function(arithmetic.trim_scale, 1),
        "width_bucket": _function(arithmetic.bucket, 4, returns="INTEGER"),
        "sqrt": _function(powers.square_root, 1),
        "exp": _function(powers.exponential, 1),
        "ln": _function(powers.natural_logarithm, 1),
        "log": _function(powers.logarithm, 2),
        "power": _function(powers.power, 2),
        "gcd": _function(partial(powers.common, math.gcd), 2),
        "lcm": _function(partial(powers.common, math.lcm), 2),
        "limbs": _function(sums.limbs_of, 1, returns=_LIMBS),
        "total": _function(sums.total, 2 + len(sums.LIMBS)),
        "spread": _function(sums.spread, 3, 2),
        "of_list": _function(sums.of_lists, 1, 1),
        "folded": _function(sums.folded, 1),
    }.items()
}
