"""XML as a sheet, and which of its elements are the rows."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

from tailrace.cli.inputs import Input
from tailrace.cli.sheets.preamble import Kind, kind_of
from tailrace.cli.sheets.sheet import MOST_COLUMNS, NoRowsError, Sheet, column_names, decoded, listed
from tailrace.cli.sheets.words import is_named_as_time
from tailrace.formats.layouts import codec_of, layout_of
from tailrace.formats.text.decoder import Event
from tailrace.formats.text.headers import plain_name
from tailrace.formats.xml.cutter import XmlCutter
from tailrace.formats.xml.samples import sample_texts
from tailrace.model import types
from tailrace.model.errors import StartupError
from tailrace.model.feeds import CSV

_SAMPLE_BYTES = 256 << 10
_DECLARATIONS = re.compile(r"<\?xml.*?\?>|<!DOCTYPE[^\[>]*(?:\[.*?\]\s*)?>|&\w+;", re.DOTALL)


def xml_sheet(source: Input, options: Mapping[str, str], expected: list[str] | None) -> Sheet:
    """A field that some row repeats is an array. A live pipe's first rows may lack some that are `expected`."""
    row = options.get("row") or find_row(
        source.head(replace(CSV, encoding=codec_of(options.get("encoding", "utf8"))), is_cut=False)
    )
    notes = [] if "row" in options else [row_note(row)]
    layout = layout_of({**options, "row": row}, "csv")
    cutter, as_cut = XmlCutter(layout), replace(layout, encoding="utf-8", finds_encoding=False)
    is_array: dict[str, bool] = {}
    for chunk in source.raw(False):
        for scan in cutter.feed(chunk):
            if len(scan.rows().items) and len(is_array) <= MOST_COLUMNS:
                for field in sample_texts(scan.data[: scan.settled], as_cut).schema:
                    is_array[field.name] = is_array.get(field.name, False) or field.type != types.TEXT.arrow
    cutter.check_for_rows()
    if not is_array:
        raise NoRowsError
    if source.size is None:
        is_array |= {name: False for name in expected or () if name not in is_array}
    fields = dict(zip(is_array, column_names([*is_array], str.lower), strict=True))
    arrays = {name for name in fields if is_array[name]}

    def read(to_the_end: bool, short_rows: bool) -> Iterator[Event]:
        return decoded(source.raw(to_the_end), fields, layout, arrays=arrays, is_whole=to_the_end or bool(source.size))

    declared = {fields[name]: types.TEXT.as_array for name in arrays}
    return Sheet([*fields.values()], read, declared=declared, notes=notes, flags={"row": row})


def row_note(row: str) -> str:
    return f"Each <{row}> is a row. --row names another element."


def find_row(head: bytes) -> str:
    """Return the element that repeats, and has fields. If several do, it is the one that has a time."""
    repeated, timed = Counter[str](), set[str]()
    root = _parsed(head[:_SAMPLE_BYTES].decode(errors="replace"))
    for parent in root.iter():
        counts = Counter(child.tag for child in parent)
        for child in parent:
            if counts[child.tag] > 1 and (len(child) or child.attrib):
                repeated[_name(child)] += 1
                timed |= {_name(child)} if _has_time(child, depth=2) else set()
    choices = [name for name in repeated if name in timed] or [*repeated]
    if not choices:
        # With one row, it is the innermost element that holds all else.
        while len(root) == 1 and (len(root[0]) or root[0].attrib):
            root = root[0]
        choices = [_name(root)] if root.tag != "_" else []
    if len(choices) != 1:
        among = f", such as {listed(choices)}" if choices else ""
        raise StartupError(f"it is not clear which element of the XML is a row; name it with --row{among}")
    return choices[0]


def _parsed(text: str) -> Element:
    """Return as much as is well formed, under one more element. With no declarations, it has no entities."""
    parser: XMLPullParser[Element] = XMLPullParser(["start"])
    root = None
    with suppress(ParseError):
        parser.feed("<_>" + _DECLARATIONS.sub("", text))
        root = next(each[-1] for each in parser.read_events())
    return root if isinstance(root, Element) else Element("_")


def _has_time(element: Element, depth: int) -> bool:
    """What repeats inside it has a time of its own, and not the element's."""
    counts = Counter(child.tag for child in element)
    for name, value in [*element.attrib.items(), (_name(element), element.text or "")]:
        if (kind := kind_of(value)) == Kind.TIME or (kind == Kind.NUMBER and is_named_as_time(plain_name(name))):
            return True
    return depth > 0 and any(_has_time(child, depth - 1) for child in element if counts[child.tag] == 1)


def _name(element: Element) -> str:
    return element.tag.rpartition("}")[2]
