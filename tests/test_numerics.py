"""The numeric kernels and folds, against Python's exact fractions."""

import math
import random
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

from tailrace.engine.aggregates.folds import monoid_for
from tailrace.functions.numeric import arithmetic
from tailrace.functions.numeric.columns import Numerics, read
from tailrace.model import types
from tailrace.model.errors import SqlError
from tailrace.plan.partials import Fold


def texts(seed, count=2000, longest=40):
    """Runs of nines and zeros make carries, and guesses in long division that are too large."""
    chance = random.Random(seed)

    def digits():
        return "".join(chance.choices(chance.choice(["0123456789", "09", "9", "0"]), k=chance.randint(1, longest)))

    return [chance.choice(["", "-"]) + digits() + chance.choice(["", "." + digits()]) for _ in range(count)]


def fractions(values):
    return [None if text is None else Fraction(text) for text in values.text.to_pylist()]


def nearest(value, scale):
    return Fraction(math.floor(abs(value) * 10**scale + Fraction(1, 2)), 10**scale) * (-1 if value < 0 else 1)


def test_text_comes_back_with_its_scale_and_keys_sort_as_values():
    given = texts(1)
    values = read(pa.array(given))
    assert values.text.to_pylist() == [f"{Decimal(text):zf}" for text in given]
    keys, numbers = values.arrow.field("digits").to_pylist(), list(map(Fraction, given))
    assert [number for _, number in sorted(zip(keys, numbers, strict=True))] == sorted(numbers)
    assert len(set(keys)) == len(set(numbers))


@pytest.mark.parametrize("longest", [4, 40])
def test_arithmetic_is_exact(longest):
    pairs = [(a, b) for a, b in zip(texts(2, longest=longest), texts(3, longest=longest), strict=True) if Fraction(b)]
    a, b = (read(pa.array(each)) for each in zip(*pairs, strict=True))
    exact = [(Fraction(x), Fraction(y)) for x, y in pairs]
    assert fractions(arithmetic.add(a, b)) == [x + y for x, y in exact]
    assert fractions(arithmetic.subtract(a, b)) == [x - y for x, y in exact]
    assert fractions(arithmetic.multiply(a, b)) == [x * y for x, y in exact]
    assert fractions(arithmetic.remainder(a, b)) == [x - math.trunc(x / y) * y for x, y in exact]
    assert fractions(arithmetic.rounded(a, 3)) == [nearest(x, 3) for x, _ in exact]
    quotients = arithmetic.divide(a, b)
    scales = quotients.scales.tolist()
    assert fractions(quotients) == [nearest(x / y, scale) for (x, y), scale in zip(exact, scales, strict=True)]


@pytest.mark.parametrize("odd_one", [None, "NaN", "-Infinity", "123456789.5"])
def test_a_short_factor_gives_the_same_product(odd_one):
    plain = read(pa.array([*texts(5, 300, longest=4), odd_one, "1e-900"])).arrow
    factors = pa.array([None, -9999999999, *range(-150, 150)])
    for fixed in (factors, factors.cast(pa.decimal128(22, 3))):
        assert arithmetic.multiply(fixed, plain).text == arithmetic.multiply(plain, Numerics.of(fixed)).text


def test_integers_and_decimals_of_any_size_convert():
    assert Numerics.of(pa.array([-(2**63), None, 0])).text.to_pylist() == [str(-(2**63)), None, "0"]
    decimals = pa.array([Decimal("-12345678901234567890.5"), Decimal(0)], pa.decimal128(38, 18))
    assert Numerics.of(decimals).text.to_pylist() == ["-12345678901234567890.5" + "0" * 17, "0." + "0" * 18]


@pytest.mark.parametrize(
    "compute",
    [
        lambda: read(pa.array(["1e1000"])),
        lambda: read(pa.array(["1e-1001"])),
        lambda: arithmetic.multiply(*[read(pa.array(["1e500"]))] * 2),
        lambda: arithmetic.multiply(*[read(pa.array(["1e-501"]))] * 2).arrow,
        lambda: arithmetic.rounded(read(pa.array(["9" * 1000 + ".5"]))),
    ],
)
def test_a_value_past_the_limit_fails(compute):
    with pytest.raises(SqlError) as caught:
        compute()
    assert caught.value.state == "22003"


@pytest.mark.parametrize(("fold", "exactly"), [(Fold.SUM, sum), (Fold.MIN, min), (Fold.MAX, max)])
def test_folds_combine_any_range(fold, exactly):
    given = [None if index % 7 == 0 else text for index, text in enumerate(texts(4, 200))]
    monoid, first = monoid_for(fold, types.NUMERIC), np.arange(190)
    after = first + first % 10
    found = monoid.lower(monoid.ranges(monoid.lift(read(pa.array(given)).arrow), first, after))
    ranges = [[Fraction(text) for text in given[a:b] if text] for a, b in zip(first, after, strict=True)]
    assert fractions(Numerics.of(found)) == [exactly(each) if each else None for each in ranges]
