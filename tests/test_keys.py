import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace.duck.connection import calculator
from tailrace.state import stateful
from tailrace.state.key_bytes import key_bytes, value_bytes
from tailrace.state.keys import KeyCodes

keys = st.lists(st.binary(max_size=2) | st.binary(min_size=6, max_size=40) | st.integers(0, 20).map(bytes), max_size=80)


@given(st.lists(st.tuples(keys, st.integers(0, 3), st.booleans()), max_size=12))
def test_keys_have_the_same_code_exactly_when_they_are_equal(steps):
    codes, known = KeyCodes(), {}
    for batch, released, restart in steps:
        assert codes.find(pa.chunked_array([batch], pa.binary())).tolist() == [known.get(key, -1) for key in batch]
        for key, code in zip(batch, codes.encode(pa.chunked_array([batch], pa.binary())).tolist(), strict=True):
            assert known.setdefault(key, code) == code
        assert len(set(known.values())) == len(known)
        gone = [known.pop(key) for key in list(known) if len(key) % 4 == released]
        codes.release(np.array(gone, np.int64))
        if restart:
            codes = stateful.restore(KeyCodes(), dict(stateful.save(codes)))
    assert codes.size == len(known) + len(codes.free)


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        ("true", "01 01"),
        ("-2::SMALLINT", "01 7ffe"),
        ("1::INTEGER", "01 80000001"),
        ("1::UBIGINT", "01 0000000000000001"),
        ("1.5::DECIMAL(4, 1)", "01 800f"),
        ("1.5::DECIMAL(9, 1)", "01 8000000f"),
        ("1.5::DECIMAL(18, 1)", "01 800000000000000f"),
        ("-1.5::DECIMAL(38, 1)", "01 7ffffffffffffffffffffffffffffff1"),
        ("1.5::DOUBLE", "01 bff8000000000000"),
        ("-1.5::FLOAT", "01 403fffff"),
        ("-0.0::DOUBLE", "01 8000000000000000"),
        ("'nan'::DOUBLE", "01 ffffffffffffffff"),
        ("-('nan'::DOUBLE)", "01 ffffffffffffffff"),
        ("'inf'::DOUBLE", "01 fffffffffffffffe"),
        ("'-inf'::DOUBLE", "01 0000000000000000"),
        ("'aé' || chr(0)", "01 62c4aa01 00"),
        ("''", "01 00"),
        (r"'\x00\x01\x02\xff'::BLOB", "01 0100 0101 02 ff 00"),
        ("DATE '1970-01-02'", "01 80000001"),
        ("TIME '00:00:01'", "01 80000000000f4240"),
        ("'infinity'::TIMESTAMPTZ", "01 ffffffffffffffff"),
        ("'0123abcd-0000-0000-0000-00000000ef01'::UUID", "01 0123abcd00000000000000000000ef01"),
        ("[1, NULL]", "01 01 80000001 02 00"),
        ("[]::INTEGER[]", "01 00"),
        ("[['a'], []]", "01 01 016200 00 01 00 00"),
        ("INTERVAL '-1.5 s'", "01 4007ffffffffffff"),
        ("[INTERVAL 744 HOUR]", "01 01 c1446f4000000000 00"),
        ("[INTERVAL '1 month 1 day']", "01 01 c1446f4000000000 00"),
        ("INTERVAL '49710 days 23296.000001 s'", "01 c1f0000000000001 800000056c8cc001"),
        ("row('a', '00000000-0000-0000-0000-0000000000ef'::UUID)", "01 01 6200 01 000000000000000000000000000000ef"),
        ("row(1, 'a')", "01 01 80000001 01 62 00"),
    ],
)
def test_the_bytes_of_a_key_are_those_of_the_stored_format(value, stored):
    sql = f"SELECT CASE WHEN n <> 2 THEN {value} END FROM range(4) AS t(n)"
    values, (kind,) = calculator().query(sql)[0].combine_chunks(), calculator().describe(sql)
    key, null = bytes.fromhex(f"{stored} 01 00"), bytes.fromhex("02" + "02 02" * value.startswith("row") + "01 00")
    assert key_bytes([values[1:]], kind, 3).to_pylist() == [key, null, key]
    assert key_bytes([values[3:]] * 2, f"{kind}, {kind}", 1).to_pylist() == [key[:-2] + key]
    assert key_bytes([values[2:3]], kind, 1).to_pylist() == [null]
    assert key_bytes([values[:0]], kind, 0).to_pylist() == []


def test_duckdb_still_has_the_hashes_of_which_stored_sketches_are_made():
    sql = "SELECT hash(7), hash(7::BIGINT), hash(7.5), hash(7.5::DOUBLE), hash('a'), hash('a sample of some length')"
    assert [column[0].as_py() for column in calculator().query(sql).columns] == [
        8736873150706563146,
        8736873150706563146,
        12646161226470858206,
        8181892215276792654,
        12561829011207016135,
        17301472040745133651,
    ]


def test_intervals_of_one_length_are_the_same_value():
    sql = "FROM (VALUES ([INTERVAL 1 MONTH]), ([INTERVAL 30 DAY]), ([INTERVAL 720 HOUR]), ([INTERVAL 721 HOUR]))"
    values = value_bytes([calculator().query(sql)[0].combine_chunks()], 4)
    assert values.dictionary_encode().indices.to_pylist() == [0, 0, 0, 1]
