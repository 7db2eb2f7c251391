"""CSV and COPY text, in and out, with no server."""

import itertools
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace.duck import text_forms
from tailrace.formats.text.decoder import Decoder
from tailrace.formats.text.records import MAX_ROW_BYTES, Control
from tailrace.formats.values.parse import computed, parse_values
from tailrace.formats.values.render import concatenated, render, render_rows
from tailrace.model import types
from tailrace.model.arrow import fixed_width
from tailrace.model.definitions import Column, arrow_schema
from tailrace.model.feeds import CSV, POSTGRES_TEXT, TextLayout
from tailrace.model.times import DAY, EARLIEST, LATEST

PAIR = (Column("word", types.TEXT), Column("n", types.INTEGER, not_null=True))


def decode(pieces, columns=PAIR, layout=CSV, clean=True):
    """Return (line, row or control or cause) in the order of the lines."""
    decoder, found = Decoder(columns, layout, on_port=True), []
    for event in itertools.chain(*(decoder.feed(piece) for piece in pieces), decoder.finish(clean)):
        if isinstance(event, Control):
            found.append((event.line, event.text))
        else:
            lines = itertools.count(event.lines) if isinstance(event.lines, int) else event.lines.tolist()
            found += zip(lines, (tuple(row.values()) for row in event.rows.to_pylist()), strict=False)
            found += [(refusal.line, refusal.detail) for refusal in event.refusals]
    return sorted(found, key=lambda each: each[0])


def test_an_untidy_feed_reads_the_same_wherever_it_is_cut():
    data = '\ufeffé,1\r\n\r\n"two\n\\sync\n""lines""",2\n\\sync\r\n'.encode()
    data += b'"open,3\n,4\n"",  5 \n5" pipe,6\nx,0x7\n,\nlast,8'
    expected = [
        (1, ("é", 1)),
        (3, ('two\n\\sync\n"lines"', 2)),
        (6, "\\sync"),
        (7, "unterminated CSV quoted field"),
        (8, (None, 4)),
        (9, ("", 5)),
        (10, "unterminated CSV quoted field"),
        (11, 'invalid input syntax for type integer: "0x7" (column "n")'),
        (13, ("last", 8)),
    ]
    for cut in range(len(data)):
        assert decode([data[:cut], data[cut:]]) == expected
    assert decode(bytes([byte]) for byte in data) == expected


@given(
    st.lists(st.sampled_from([b'"', b",", b"\n", b"\n", b"\r", b"a", b"1", b",1\n", b" ", b"\\sync\n", b"\xff"])),
    st.data(),
)
def test_no_bytes_read_differently_when_cut(parts, data):
    whole = b"".join(parts)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(whole)), max_size=4)))
    assert decode(whole[start:end] for start, end in itertools.pairwise([0, *cuts, len(whole)])) == decode([whole])


def test_a_last_line_is_cut_off_unless_the_close_was_clean():
    assert decode([b"a,1\nb,2"], clean=False) == [(1, ("a", 1)), (2, "row was cut off when the connection ended")]


@pytest.mark.parametrize("size", [1 << 16, 1 << 23])
def test_neither_a_long_row_nor_an_open_quote_can_swallow_the_feed(size):
    data = b"x" * MAX_ROW_BYTES + b",1\n" + b'"open,2\n' + (b"y" * 1000 + b",3\n") * 1100 + b'",4\n'
    found = decode(data[start : start + size] for start in range(0, len(data), size))
    assert found[:2] == [(1, "row is longer than 1 MiB"), (2, "unterminated CSV quoted field")]
    assert [row for _, row in found[2:-1]] == [("y" * 1000, 3)] * 1100


@given(
    st.lists(st.tuples(st.none() | st.text('ab,;"\\\t\r\nN. é', max_size=6), st.integers(-9, 9)), min_size=1),
    st.sampled_from([CSV, POSTGRES_TEXT, TextLayout(";", "'", "N"), TextLayout(";", None, "\\N")]),
)
def test_what_is_written_reads_back(rows, layout):
    table = pa.Table.from_pylist([{"word": word, "n": n} for word, n in rows], arrow_schema(PAIR))
    written = bytes(concatenated(render_rows(table, PAIR, layout)))
    assert [row for _, row in decode([written], layout=layout)] == rows


def shortest(value):
    """NumPy's digits, or more of them if those lie halfway to the next float: PostgreSQL does not take such."""
    digits, count = Decimal(str(value)), len(Decimal(str(value)).normalize().as_tuple().digits)
    if 1e6 < abs(value) < np.finfo(value).max:
        beside = [np.nextafter(value, 0), np.nextafter(value, np.copysign(np.finfo(value).max, value))]
        low, high = sorted(Fraction(float(value)) + Fraction(float(each)) for each in beside)
        while not low < 2 * Fraction(digits) < high:
            digits, count = Decimal(f"{float(value):.{count}e}"), count + 1
    return digits


@given(
    st.floats(allow_nan=False, allow_infinity=False)
    | st.builds(lambda m, e: float(f"{m}e{e}"), st.integers(-999, 999), st.integers(-9, 17))
)
def test_a_double_prints_its_shortest_digits_in_postgres_layout(value):
    digits = shortest(np.float64(value)).normalize()
    mantissa, _, exponent = f"{digits:e}".partition("e")
    expected = f"{digits:f}" if -4 <= digits.adjusted() < 15 else f"{mantissa}e{int(exponent):+03}"
    assert render(pa.array([value]), types.DOUBLE).to_pylist() == [expected]


octets = st.integers(0, 260).map(str) | st.sampled_from(["007", "00", "0255", "", " 1", "1\n", "\u0661"])
addresses = st.builds(
    lambda parts, mask: ".".join(parts) + mask,
    st.lists(octets, min_size=4, max_size=4) | st.lists(octets, max_size=5),
    st.sampled_from(["", "", "", "/32", "/8"]),
)


@given(st.lists(addresses | st.sampled_from([None, "::1", "::ffff:1.2.3.4", "0:20::/32"]), min_size=1, max_size=20))
def test_the_quick_ways_for_addresses_agree_with_the_general_ones(texts):
    text = pa.array(["1.2.3.4", *texts], pa.string())[1:]
    values = parse_values(text, types.INET)
    assert values.to_pylist() == computed(text_forms.reader(types.INET), text).to_pylist()
    shown = render(pa.concat_arrays([values[:1], values])[1:], types.INET)
    assert shown.to_pylist() == computed(text_forms.writer(types.INET), values).to_pylist()


@pytest.mark.parametrize(("sql_type", "dtype"), [(types.DOUBLE, "f8"), (types.REAL, "f4")], ids=str)
def test_floats_of_every_size_print_the_digits_that_numpy_does(sql_type, dtype):
    random, size = np.random.default_rng(1), np.dtype(dtype).itemsize
    bits = np.frombuffer(random.bytes(size * 20_000), f"u{size}")
    powers_of_two = bits >> (np.finfo(dtype).nmant) << np.finfo(dtype).nmant
    values = np.concatenate([bits, powers_of_two, bits >> (8 * size - 12)]).view(dtype)
    values = values[np.isfinite(values)]
    assert list(map(Decimal, render(pa.array(values), sql_type).to_pylist())) == list(map(shortest, values))
    unusual = pa.array([None, -0.0, np.nan, -np.inf, 100_000, 1e15, 0.0001, 0.00001], sql_type.arrow)
    shown = [None, "-0", "NaN", "-Infinity", "100000", "1e+15", "0.0001", "1e-05"]
    assert render(unusual, sql_type).to_pylist() == shown


@pytest.mark.parametrize(
    "sql_type",
    [types.DATE, types.TIME, types.TIMESTAMP, types.TIMESTAMPTZ, *(types.SqlType("numeric", 30, s) for s in (2, 20))],
    ids=str,
)
def test_times_and_numerics_print_as_duckdb_has_them(sql_type):
    random = np.random.default_rng(2)
    low, high = {types.DATE: (EARLIEST // DAY, LATEST // DAY), types.TIME: (0, DAY)}.get(sql_type, (EARLIEST, LATEST))
    numbers = random.integers(low, high, 5000)
    numbers = np.concatenate([[low, high, 0], numbers, np.maximum(numbers - numbers % 10 ** (numbers % 7), low)])
    words = np.column_stack((numbers, numbers >> 63)) if sql_type.is_numeric else numbers
    values = fixed_width(words.astype("i4") if sql_type == types.DATE else words, numbers % 11 > 0, sql_type.arrow)[1:]
    assert render(values, sql_type).to_pylist() == computed(text_forms.writer(sql_type), values).to_pylist()
