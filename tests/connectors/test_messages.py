"""A message costs only itself, and means the same whichever messages come with it."""

import codecs
import json
import random

import pytest

from tailrace.catalog.catalog import Catalog
from tailrace.connectors.messages import reading
from tailrace.connectors.messages.reading import decode_messages
from tailrace.formats.text.records import Control
from tailrace.model.connectors import Site
from tailrace.model.definitions import Column, Name, Stream
from tailrace.model.types import INTEGER, TEXT
from tailrace.sql.parse.parser import parse
from tailrace.sql.statements.connectors import job_of, plan_connector

COLUMNS = (Column("a", INTEGER), Column("b", INTEGER), Column("note", TEXT))
ALL_TEXT = (Column("a", TEXT), Column("b", TEXT), Column("note", TEXT))
ONE_ADDED = (*COLUMNS[:2], Column("note", TEXT, since=2))
CSV, JSON = "format = csv", "format = json"


def job_with(options, columns=COLUMNS):
    catalog = Catalog([Stream(1, Name("public", "s"), columns, "a")])
    [statement] = parse(f"CREATE SOURCE pull FROM 'kafka://127.0.0.1/t' INTO s WITH ({options})")
    return job_of(plan_connector(statement, catalog, 3), catalog, Site())


def meaning(job, payloads):
    """Return the rows and control lines in order, and the refusals."""
    taken, refusals = [], []
    for event in decode_messages(job, payloads):
        if isinstance(event, Control):
            taken.append(event)
        else:
            taken += zip(event.row_lines.tolist(), event.rows.to_pylist(), strict=True)
            refusals += event.refusals
            assert event.malformed == len(event.refusals)
    return taken, refusals


def row(a, b, note="x"):
    return {"a": a, "b": b, "note": note}


def as_json(*values, **options):
    return json.dumps(row(*values), ensure_ascii=False, **options)


# Each has its rows, and how many refusals.
CSV_CASES = {
    "UTF-16": ("1,2,é".encode("utf-16"), [row(1, 2, "é")], 0),
    "UTF-16, big-endian": (codecs.BOM_UTF16_BE + "1,2,é".encode("utf-16-be"), [row(1, 2, "é")], 0),
    "UTF-16 with no mark": ("1,2,x".encode("utf-16-le"), [], 1),
    "UTF-8's mark": (codecs.BOM_UTF8 + b"1,2,x", [row(1, 2)], 0),
    "a header": (b"b,a,note\n2,1,x", [row(1, 2)], 0),
    "only a header": (b"B;A;Note", [], 0),
    "a short header": (b"b,a\r\n2,1\r\n", [{"a": 1, "b": 2}], 0),
    "a wide header": (b"z,note,b,a\n0,x,2,1", [row(1, 2)], 0),
    "a second header": (b"a,b,note\n1,2,x\nb,a,note\n4,3,x", [row(1, 2), row(3, 4)], 0),
    "a title": (b"report\nb,a,note\n2,1,x", [row(1, 2)], 1),
    "a wrong header": (b"b,a,stranger\n2,1,x\n4,3,x", [], 1),
    "one name out of place": (b"b,first,second\n2,1,x", [], 1),
    "an open quote": (b'1,2,"x', [], 1),
    "a closing quote": (b'x"', [], 1),
    "a quoted newline": (b'1,2,"x\ny"\n3,4,x', [row(1, 2, "x\ny"), row(3, 4)], 0),
    "another delimiter": (b"1;2;x\n3;4;x", [row(1, 2), row(3, 4)], 0),
    "two that fit": (b"1|2|x,y,z", [row(1, 2, "x,y,z")], 0),
    "lone CRs": (b"1,2,x\r3,4,x\r", [row(1, 2), row(3, 4)], 0),
    "the end of data": (b"\\.", [], 0),
    "a heartbeat": (b"1,2,x\n\\advance 2026-01-05", [row(1, 2)], 0),
    "invalid bytes": (b"1,2,\xe9", [], 1),
    "a bad value": (b"1,two,x\n3,4,x", [row(3, 4)], 1),
    "empty": (b"", [], 0),
    "blank": (b"\r\n \n", [], 0),
    "oversized": (b"1,2," + b"x" * (1 << 20), [], 1),
}
JSON_CASES = {
    "UTF-16": (as_json(1, 2, "é", indent=2).encode("utf-16"), [row(1, 2, "é")], 0),
    "UTF-16 with no mark": (as_json(1, 2).encode("utf-16-le"), [], 1),
    "UTF-8's mark": (codecs.BOM_UTF8 + as_json(1, 2).encode(), [row(1, 2)], 0),
    "laid out": (as_json(1, 2, indent=2).replace("\n", "\r\n").encode(), [row(1, 2)], 0),
    "laid out flat": (json.dumps(row(1, 2) | {"z": [{}, {"y": 1}]}, indent=0).encode(), [row(1, 2)], 0),
    "lines": (f"{as_json(1, 2)}\n{as_json(3, 4)}\n".encode(), [row(1, 2), row(3, 4)], 0),
    "a bad line": (f"{as_json(1, 2)}\nnonsense".encode(), [row(1, 2)], 1),
    "lone CRs": (f"{as_json(1, 2)}\r{as_json(3, 4)}".encode(), [row(1, 2), row(3, 4)], 0),
    "cut off": (b'{\n"a": 1, "note": "x', [], 1),
    "an array": (f"[{as_json(1, 2)}, 7, {as_json(3, 4, indent=1)}]".encode(), [row(1, 2), row(3, 4)], 1),
    "an open array": (f"[{as_json(1, 2)},".encode(), [row(1, 2)], 1),
    "two laid out": (f"{as_json(1, 2, indent=1)}\n{as_json(3, 4, indent=1)}".encode(), [row(1, 2), row(3, 4)], 0),
    "the end of data": (b"\\.", [], 0),
    "invalid bytes": (b'{"note": "\xe9"}', [], 1),
    "empty": (b"", [], 0),
    "oversized": (as_json(1, 2, "x" * (1 << 20)).encode(), [], 1),
}
CASES = {CSV: CSV_CASES, JSON: JSON_CASES}
ORDINARY = {CSV: b"7,8,x", JSON: as_json(7, 8).encode()}


@pytest.mark.parametrize(("options", "name"), [(options, name) for options in CASES for name in CASES[options]])
def test_a_message_costs_only_itself(options, name):
    payload, rows, refused = CASES[options][name]
    others = [ORDINARY[options]] * 100
    taken, refusals = meaning(job_with(options), [payload, *others, payload, *others])
    assert [each[1] for each in taken if not isinstance(each, Control)] == 2 * [*rows, *[row(7, 8)] * 100]
    assert len(refusals) == 2 * refused


@pytest.mark.parametrize(
    ("options", "payloads", "refused"),
    [
        ("header = true", [b"one,two,three\n1,2,x", b"b,a,note\n2,1,x", b"one;two;three\n1;2;x"], 0),
        ("header = match", [b"a,b,note\n1,2,x", b"1,2,x", b"", b"b,a,note\n2,1,x", b"a,b,note\n1,2,x"], 1),
        ("encoding = 'UTF-16'", ["1,2,x".encode(each) for each in ("utf-16-le", "utf-16-be", "utf-16")] + [b"1"], 1),
        ("encoding = 'WIN1252'", [b"1,2,x", b"1,2,\x81", "1,2,x".encode("utf-16"), b"1,2,x\r"], 1),
    ],
)
def test_options_apply_to_each_message(options, payloads, refused):
    taken, refusals = meaning(job_with(f"{CSV}, {options}"), payloads)
    assert ([each for _, each in taken], len(refusals)) == ([row(1, 2)] * 3, refused)


def test_a_header_may_have_any_letters():
    job = job_with(CSV, (Column("a", INTEGER), Column("größe_1", INTEGER), Column("數", INTEGER)))
    taken, _ = meaning(job, ["數,GRÖßE (1),a\n3,2,1".encode(), b"1,2,3"])
    assert [list(map(each.get, ("a", "größe_1", "數"))) for _, each in taken] == [[1, 2, 3]] * 2


def test_all_refused_rows_are_counted():
    [event] = decode_messages(job_with(JSON), [b"nonsense"] * 1500)
    assert (event.malformed, len(event.refusals)) == (1500, 1000)


@pytest.mark.parametrize(
    ("options", "payload"),
    [
        (CSV, b'1,2,"x, ""y""\nz"\r\n'),
        (CSV, b"1;2;x,y,z"),
        (CSV, b"b,a,note\n2,1,x"),
        (f"{CSV}, header = true", b"one,two,three\n1,2,x"),
        (f"{CSV}, encoding = 'LATIN1'", b"1,2,\xe9"),
        (JSON, as_json(1, 2, indent=2).encode()),
    ],
)
def test_ordinary_messages_are_read_in_bulk(monkeypatch, options, payload):
    monkeypatch.delattr(reading, "_decode_alone")
    [event] = decode_messages(job_with(options), [payload] * 1000)
    assert event.rows.num_rows == 1000


@pytest.mark.parametrize(
    ("options", "columns"),
    [
        *((f"{CSV}{more}", COLUMNS) for more in ("", ", header = true", ", header = match", ", delimiter = ';'")),
        *((CSV, columns) for columns in (ALL_TEXT, ONE_ADDED, ALL_TEXT[:1])),
        *((f"{each}, encoding = '{name}'", COLUMNS) for each in (CSV, JSON) for name in ("UTF-16", "WIN1252")),
        (JSON, COLUMNS),
    ],
)
def test_messages_together_mean_what_each_means_alone(monkeypatch, options, columns):
    monkeypatch.setattr(reading, "_GROUP_BYTES", 1500)
    chance, job, kind = random.Random(options), job_with(options, columns), options.partition(",")[0]
    samples = [payload for payload, _, _ in CASES[kind].values() if len(payload) < 1000]
    scraps = [b"", b'"', b"\n", b"\r", b",", b";", b"\0", b"\xff", b"\\", b"{", b"}", b"a,b", codecs.BOM_UTF8]

    def message():
        payload = b"\n".join(
            chance.choice([chance.choice(samples), ORDINARY[kind]]) for _ in chance.choice(["1", "12"])
        )
        if chance.random() < 0.4:
            at = chance.randrange(len(payload) + 1)
            payload = payload[:at] + chance.choice(scraps) + payload[at + chance.randrange(3) :]
        if job.layout.encoding == "utf-16" and chance.random() < 0.8:
            return payload.decode("latin-1").encode(chance.choice(["utf-16", "utf-16-le", "utf-16-be"]))
        return payload

    payloads = [message() for _ in range(60)]
    alone = [meaning(job, [each]) for each in payloads]
    taken, refusals = meaning(job, payloads)
    assert taken == [each for own, _ in alone for each in own]
    assert refusals == [each for _, own in alone for each in own]


@pytest.mark.parametrize(
    ("options", "cases"),
    [
        (
            "format = xml, row = 'r'",
            [
                (b"<r a='1' b='2'>\n<note>x</note></r>", [row(1, 2)], 0),
                (b"<f><r a='1' b='2' note='x'/>\n<r a='x'/><r a='3' b='4' note='x'/></f>", [row(1, 2), row(3, 4)], 1),
                (b"<?xml version='1.0' encoding='latin1'?><r a='1' b='2' note='\xe9'/>", [row(1, 2, "é")], 0),
                ("<r a='1' b='2' note='é'/>".encode("utf-16"), [row(1, 2, "é")], 0),
                (b"<r a='1'>", [], 1),
                (b"</r>", [], 1),
                (b"<!-- ", [], 1),
                (b"<other a='1'/>", [], 1),
                (b"", [], 0),
            ],
        ),
        (
            r"format = log, pattern = '(?<a>\d+) (?<b>\d+) (?<note>.*)'",
            [(b"1 2 x", [row(1, 2)], 0), (b"1 2 x\r\nno\n3 4 x\n", [row(1, 2), row(3, 4)], 1), (b"\xff", [], 1)],
        ),
    ],
)
def test_messages_of_xml_and_logs_mean_together_what_they_mean_alone(options, cases):
    job, alone = job_with(options), []
    for payload, rows, refused in cases:
        alone.append(meaning(job, [payload]))
        assert ([each for _, each in alone[-1][0]], len(alone[-1][1])) == (rows, refused), payload
    together = meaning(job, [payload for payload, _, _ in cases] * 2)
    assert together == tuple([each for meant in alone * 2 for each in meant[part]] for part in (0, 1))
