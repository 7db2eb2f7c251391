"""What `postgres/json.sql` cannot show: sort keys, stored values of another form, and sizes."""

import json

import pyarrow as pa
import pytest

from tailrace.duck.connection import calculator
from tailrace.duck.templates import filled
from tailrace.functions.json import read
from tailrace.model.errors import SqlError, SqlState
from tailrace.sql.bound.function_table import OVERLOADS

# As PostgreSQL 15 sorts them. Those of one group are equal.
IN_ORDER = [
    *(["[]"], ["null"], ['""'], ['"B"'], ['"a"', '"\\u0061"'], ['"aa"'], ['"b"'], ['"é"']),
    *(["-1e25"], ["-10"], ["-1.51"], ["-1.5", "-1.50"], ["-0.01"], ["0", "-0.0", "0e9"], ["1e-30"], ["0.1"]),
    *(["1", "1.0", "10e-1"], ["1.0000000000000000000001"], ["9"], ["10"], ["false"], ["true"]),
    *(["[null]"], ['["z"]'], ["[2]", "[2.0]"], ["[[]]"], ["[{}]"], ["[1, 1]"], ["[[2], 0]"], ["[[1, 1], 0]"]),
    *(["{}"], ['{"a": 2}', '{"a": 1, "a": 2.0}'], ['{"aa": 1}'], ['{"b": 1}']),
    *(['{"b": 1, "aa": 9}', '{"aa": 9, "b": 1}'], ['{"c": 0, "aa": 0}']),
]


def computed(template, *columns):
    given = pa.table({f"c{number}": column for number, column in enumerate(columns)})
    sql = f"SELECT {filled(template, *given.column_names)} FROM given"
    return calculator().query(sql, {"given": given}).column(0).to_pylist()


def template_of(name, *arguments):
    return next(each.template for each in OVERLOADS[name] if each.arguments == arguments)


def test_sort_keys_are_equal_and_ordered_as_the_values_are():
    keys = [set(computed("tailrace_jsonb_key($1)", group)) for group in IN_ORDER]
    assert all(len(group) == 1 for group in keys)
    firsts = [min(group) for group in keys]
    assert firsts == sorted(set(firsts))
    assert computed("tailrace_jsonb_key($1)", ["1", None])[1] is None


def test_a_stored_jsonb_that_has_a_key_twice_is_read_by_the_last():
    stored = ['{"a": {"x": 1}, "a": 2}']
    assert computed(template_of("->>", "jsonb", "text"), stored, ["a"]) == ["2"]
    assert computed(template_of("#>>", "jsonb", "text[]"), stored, [["a", "x"]]) == [None]
    assert computed(template_of("@>", "jsonb", "jsonb"), stored, ['{"a": {}}']) == [False]
    assert computed(template_of("jsonb_object_keys", "jsonb"), stored) == [["a"]]


def test_deep_and_wide_values_are_read_whole():
    deep, members = "[" * 50_000 + "]" * 50_000, {str(number): number for number in range(20_000)}
    wide = json.dumps(dict(reversed(members.items())))
    texts = pa.array(["skipped", deep, None, wide, deep[:-1], "1e9999"])[1:]
    assert read(texts, is_jsonb=True).to_pylist() == [deep, None, json.dumps(members), None, "1" + "0" * 9999]


def test_numbers_that_would_fill_memory_are_refused():
    with pytest.raises(SqlError) as caught:
        read(pa.array([f"[{','.join(['1e131071'] * 20_000)}]"]), is_jsonb=True)
    assert caught.value.state == SqlState.PROGRAM_LIMIT
