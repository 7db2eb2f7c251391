"""JSON that is not one object to a line: arrays, and objects that are laid out."""

import json
import random

import pytest

from tailrace.formats.text.decoder import Decoder
from tailrace.formats.text.records import MAX_ROW_BYTES, OPEN_ARRAY, TOO_LONG, Control
from tailrace.ingress.feed import Numbering
from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.feeds import JSON_LINES, Producer

COLUMNS = (Column("id", types.INTEGER),)
OBJECTS = [{"id": n, "text": 'a "]}, {\\', "parts": [{"id": 90}, {"id": 91}], "more": {"id": 92}} for n in (1, 2, 3)]
LAYOUTS = {
    "one line": json.dumps(OBJECTS),
    "indented": json.dumps(OBJECTS, indent=2),
    "tabs and CRLF": json.dumps(OBJECTS, indent="\t").replace("\n", "\r\n"),
    "one to a line": "[\n" + ",\n".join(map(json.dumps, OBJECTS)) + "\n]\n",
    "commas first": "[ " + "\n, ".join(map(json.dumps, OBJECTS)) + "\n]",
    "shared lines": "[" + ", ".join(json.dumps(each, indent=2) for each in OBJECTS) + "]",
    "no array": "\n".join(json.dumps(each, indent=2) for each in OBJECTS),
    "no indent": json.dumps(OBJECTS, indent=0),
}


def events_of(data, size):
    decoder, events = Decoder(COLUMNS, JSON_LINES, True), []
    for start in range(0, len(data), size):
        events += decoder.feed(data[start : start + size])
        saved, decoder = json.loads(json.dumps(decoder.save())), Decoder(COLUMNS, JSON_LINES, True)
        decoder.restore(saved)
    return [*events, *decoder.finish(True)]


def read(text, sizes=(1, 50)):
    """Return each row's id, each refusal's cause and each control line, with their lines. Any cut gives the same."""
    results = []
    for size in (len(text), *sizes):
        rows, others = [], []
        for event in events_of(text.encode(), size):
            if isinstance(event, Control):
                others.append((event.line, event.text))
            else:
                rows += zip(event.row_lines.tolist(), event.rows["id"].to_pylist(), strict=True)
                others += [(each.line, each.detail) for each in event.refusals]
        results.append((rows, others))
    assert all(each == results[0] for each in results)
    return results[0]


def ids(rows):
    return [each for _, each in rows]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_rows(layout):
    rows, others = read(LAYOUTS[layout])
    assert (ids(rows), others) == ([1, 2, 3], [])


@pytest.mark.parametrize("layout", [each for each in LAYOUTS if each != "no indent"])
@pytest.mark.parametrize(
    "fault", ['"id": "two"', '"id": 2x', '"id: 2', '"id": "2', '"id" 2', '"id": [2', '"id": {"a": 2']
)
def test_a_bad_element_costs_only_itself(layout, fault):
    text = LAYOUTS[layout]
    [_, (line, _), _] = read(text, ())[0]
    rows, others = read(text.replace('"id": 2', fault), [13])
    assert (ids(rows), [each for each, _ in others]) == ([1, 3], [line])


def test_rows_have_the_lines_at_which_they_start():
    text = '[{"id": 1}, 7,\n\\sync\n {\n"id": 2},\n]\n{"id": 3}\n[]\n{"id": 4,\n "a": 1}\n[{"id": 5}][{"id": 6}]\n'
    rows, others = read(text)
    assert rows == [(1, 1), (3, 2), (6, 3), (8, 4), (10, 5), (10, 6)]
    assert others == [(1, "the line is not a JSON object"), (2, "\\sync")]


@pytest.mark.parametrize("broken", ["{", '{"id":', '{"id": [', '{"id": "a', '{"id": 1,', "[1, 2]", "[INFO] up", "}"])
def test_a_broken_line_of_json_lines_takes_no_other_with_it(broken):
    rows, others = read(f'{broken}\n{{"id": 1}}\n{broken}\n\\sync\n{{"id": 2}}\n{broken}')
    assert (rows, [line for line, _ in others]) == ([(2, 1), (5, 2)], [1, 3, 4, 6])


def test_an_array_that_is_cut_short_is_reported():
    assert read('[{"id": 1},\n{"id": 2}') == ([(1, 1), (2, 2)], [(2, OPEN_ARRAY)])


@pytest.mark.parametrize("indent", [None, 0, 2])
def test_an_element_that_is_too_long_is_skipped_as_it_comes(indent):
    long = {"id": 2, "parts": [{"id": 90, "text": '"}],{' * 50}] * (MAX_ROW_BYTES // 250)}
    rows, others = read(json.dumps([{"id": 1}, long, {"id": 3}], indent=indent), [300_001])
    assert (ids(rows), [cause for _, cause in others]) == ([1, 3], [TOO_LONG])


def test_a_producer_numbers_the_elements_of_one_line_in_order():
    [batch] = events_of(b'[{"id": 1}, {"id": "x"}, {"id": 3}, {"id": 4}, null]', 100)
    assert Numbering(Producer("p")).take(batch).refused.tolist() == [1, 4]


def test_no_damage_makes_the_outcome_depend_on_the_cuts():
    rng = random.Random(1)
    for _ in range(30):
        text = list(rng.choice(list(LAYOUTS.values())))
        for _ in range(4):
            text[rng.randrange(len(text))] = rng.choice(["", "\n\\sync\n", *'{}[]",:\\\n'])
        read("".join(text), [rng.randint(5, 60)])
