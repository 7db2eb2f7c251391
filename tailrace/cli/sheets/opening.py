"""Which format an input is in, and its sheet."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import pyarrow as pa

from tailrace.cli.inputs import Input
from tailrace.cli.sheets.delimited import delimited_sheet
from tailrace.cli.sheets.json_arrays import array_sheet
from tailrace.cli.sheets.json_objects import json_sheet
from tailrace.cli.sheets.sheet import Sheet, column_names, decoded
from tailrace.cli.sheets.typed_files import avro_sheet, parquet_sheet
from tailrace.cli.sheets.xml_elements import xml_sheet
from tailrace.formats.layouts import layout_of
from tailrace.formats.text import logs
from tailrace.formats.text.decoder import Event
from tailrace.model.errors import StartupError
from tailrace.model.feeds import TextLayout

_AVRO = b"Obj\x01"
_JSON = re.compile(rb"(?:\s*(?:```|//)[^\n]*\n)*\s*(?:\{|\[\s*(?:[{\[\]]|\Z))")
_ARRAY_OF_ARRAYS = re.compile(rb"\s*\[\s*\[")
_XML = re.compile(rb"\s*<(?:[?!]|[A-Za-z_][\w:.-]*(?:\s[^<>]*)?/?>\s*(?:\Z|<(?=.*?(?:</|/>))))", re.DOTALL)
"""Quotes for traders have headers such as <DATE> <TIME>, which close nothing."""
_RARE_LOG_FIELDS = frozenset(("ident", "extra", "vhost"))


def find_format(source: Input, flags: Mapping[str, str]) -> str:
    """Go by the flags, and else by the first text."""
    layout = encoding_of(flags)
    source.hold_start(layout)
    if source.is_parquet:
        return "parquet"
    if given := flags.get("format", "log" if "pattern" in flags else "").lower():
        return given
    if next(source.raw(False, len(_AVRO)), b"") == _AVRO:
        return "avro"
    head = source.head(layout, is_cut=False)
    if _JSON.match(head):
        return "json"
    if flags.keys() & {"delimiter", "quote", "header"}:
        return "csv"
    if _XML.match(head) or "row" in flags:
        return "xml"
    lines = [line.decode(errors="replace").rstrip() for line in head[: 1 << 16].split(b"\n")[:20] if line.strip()]
    misfits = logs.fields_in(pa.array(lines, pa.string()), layout_of({"format": "log"}, "csv")).null_count
    return "log" if 2 * misfits < len(lines) else "csv"


def encoding_of(flags: Mapping[str, str]) -> TextLayout:
    """Return enough of a layout to turn the input into text."""
    return layout_of({name: flags[name] for name in flags.keys() & {"encoding"}}, "csv")


def open_sheet(source: Input, kind: str, flags: Mapping[str, str], expected: list[str] | None) -> Sheet:
    """`kind` is the format, and `expected` are the columns of a target that exists."""
    return replace(_sheet(source, kind, flags, expected), is_whole=source.size is not None)


def _sheet(source: Input, kind: str, flags: Mapping[str, str], expected: list[str] | None) -> Sheet:
    """Of the `flags`, those about the meaning of values are left to the proposal."""
    if kind == "parquet":
        return parquet_sheet(source, keeps_names=False)
    names = {"header", "delimiter", "quote", "null", "encoding", "pattern", *["row"] * (kind != "json")}
    options = {name: flags[name] for name in flags.keys() & names} | {"format": kind}
    if kind == "xml":
        return xml_sheet(source, options, expected)
    layout = layout_of(options, "csv", finds_delimiter=True)
    if kind == "avro":
        return avro_sheet(source, layout)
    if b"\0" in source.head(layout)[:2]:
        raise StartupError(f"{source.name} is not UTF-8; if it is text, give --encoding utf-16")
    source.must_be_utf8 = "encoding" not in flags
    if layout.json and _ARRAY_OF_ARRAYS.match(source.head(layout, is_cut=False)):
        return array_sheet(source, layout)
    if layout.json:
        return json_sheet(source, layout, flags.get("row"), expected)
    if layout.is_delimited:
        return delimited_sheet(source, layout)
    if kind == "log":
        return _log_sheet(source, layout)
    raise StartupError(f"--create and --speed cannot read the format {kind}")


def _log_sheet(source: Input, layout: TextLayout) -> Sheet:
    given = logs.field_names(layout)
    fields = dict(zip(given, column_names(given), strict=True))

    def read(to_the_end: bool, short_rows: bool) -> Iterator[Event]:
        return decoded(source.chunks(layout, to_the_end), fields, layout)

    if layout.pattern:
        return Sheet([*fields.values()], read)
    # A server logs what clients send, so a line that is not UTF-8 says nothing of the others.
    source.must_be_utf8 = False
    return Sheet(given, read, declared=dict(logs.ACCESS_LOG_FIELDS), unnamed=_RARE_LOG_FIELDS)
