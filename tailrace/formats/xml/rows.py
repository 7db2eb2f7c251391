"""The rows of a scan as typed values, and why each of the others is refused."""

import re
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.duck import text_forms
from tailrace.formats.json.values import with_default
from tailrace.formats.text.decoded import Decoded, Mask, Verdicts, mask
from tailrace.formats.text.records import TOO_LONG
from tailrace.formats.values.parse import computed, parse_column
from tailrace.formats.xml.paths import ColumnFinder, Paths, is_field
from tailrace.formats.xml.scans import Scan
from tailrace.kernels import xml_input as xml
from tailrace.kernels import xml_nodes
from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.errors import SqlState
from tailrace.model.feeds import TextLayout
from tailrace.model.times import Int64s

_REMEMBERED_PATHS = 4096
_NO_COLUMN = "none of the row's attributes and children fills a column; check the option ROW and the columns' names"
_ZONED_DATE = r"^(\d{4}-\d\d-\d\d)[+-]\d\d:\d\d$"


class XmlReader:
    def __init__(self, columns: tuple[Column, ...], layout: TextLayout) -> None:
        assert layout.row is not None
        self._columns = columns
        self._layout = layout
        self._find = lru_cache(_REMEMBERED_PATHS)(ColumnFinder([each.name for each in columns], layout.row).find)

    def read(self, scan: Scan) -> Decoded:
        """The scan's items must all be rows."""
        count, is_whole, paths = len(scan.items), scan.kinds == xml.ROW, Paths(scan)
        starts, ends = scan.items[:, xml.START], scan.items[:, xml.END]
        # Malformed rows may overlap, so only enough of each is kept to show it.
        records = scan.strings(starts, np.where(is_whole, ends, np.minimum(ends, starts + 1000)))
        # Several rows can be on one line, so they go by their places until the end.
        verdicts = Verdicts(records, np.arange(count), np.zeros(count, bool), self._layout)
        verdicts.refuse(~is_whole, SqlState.BAD_COPY_FORMAT, "")
        verdicts.check_bytes((ends - starts).astype(np.int64))
        places, fields = np.flatnonzero(is_whole)[paths.rows], self.fields(scan, paths)
        for column, nodes in zip(self._columns, fields, strict=True):
            if not column.type.array and (is_repeated := np.bincount(places[nodes], minlength=count) > 1).any():
                advice = f'make it an array, or give an attribute a column of its own, named like "@{column.name}"'
                message = f'the row has several values for column "{column.name}"; {advice}'
                verdicts.refuse(is_repeated, SqlState.BAD_COPY_FORMAT, message)
        verdicts.refuse(_fill_no_column(paths, places, fields, count), SqlState.BAD_COPY_FORMAT, _NO_COLUMN)
        sound, texts, values = verdicts.sound, [], []
        numbers = np.full(count, -1)
        numbers[sound] = np.arange(len(sound))
        found = _Values(scan, paths, numbers[places], len(sound))
        for column, nodes in zip(self._columns, fields, strict=True):
            text, is_missing = found.of(column, nodes)
            texts.append(text)
            values.append(parse_column(text, column, self._layout))
            if column.default and is_missing.any():
                values[-1] = with_default(values[-1], pa.array(is_missing), column)
        return _with_lines(verdicts.decoded(self._columns, texts, values), scan)

    def fields(self, scan: Scan, paths: Paths) -> list[Int64s]:
        """Return the nodes that fill each column."""
        columns, ranks = np.array([self._find(name) for name in paths.names]).T
        of_node, fields = columns[paths.of_node], []
        if columns[0] >= 0:
            own = np.flatnonzero(paths.of_node == 0)
            of_node[own[are_blank(scan, own)]] = -1
        for index in range(len(self._columns)):
            nodes = np.flatnonzero(of_node == index)
            if len(set(ranks[columns == index].tolist())) > 1 and len(nodes):
                rows, given = paths.rows[nodes], ranks[paths.of_node[nodes]]
                np.minimum.at(best := np.full(rows[-1] + 1, ranks.max()), rows, given)
                nodes = nodes[given == best[rows]]
            fields.append(nodes)
        return fields


def _fill_no_column(paths: Paths, places: Int64s, fields: list[Int64s], count: int) -> Mask:
    """Find the rows that have fields, and yet would be all NULL. `places` has each node's row."""
    are_unused = np.ones(count, bool)
    for nodes in fields:
        are_unused[places[nodes]] = False
    if are_unused.any():
        is_data = np.array([False, *map(is_field, paths.names[1:])])[paths.of_node]
        are_unused &= np.bincount(places[is_data], minlength=count) > 0
    return are_unused


def are_blank(scan: Scan, nodes: Int64s) -> Mask:
    values = scan.strings(scan.nodes[nodes, xml_nodes.VALUE_START], scan.nodes[nodes, xml_nodes.VALUE_END])
    return mask(pc.equal(pc.ascii_trim_whitespace(values.view(pa.string())), ""))


class _Values:
    """Gives a column's text for `count` rows. `rows` is each node's, or -1 if that is refused."""

    def __init__(self, scan: Scan, paths: Paths, rows: Int64s, count: int) -> None:
        self._scan = scan
        self._paths = paths
        self._rows = rows
        self._count = count

    def of(self, column: Column, nodes: Int64s) -> tuple[pa.StringArray, Mask]:
        """Return the text as CSV would have it, and which rows have no such field."""
        nodes = nodes[self._rows[nodes] >= 0]
        counts = np.bincount(self._rows[nodes], minlength=self._count)
        if column.type.array:
            return self._arrays(nodes, counts, column.type.element.is_text), counts == 0
        text = self._texts(nodes, column.type.is_text)
        if column.type == types.DATE and pc.match_substring(text, ":").true_count:
            # A date of XML Schema may have a zone.
            text = pc.replace_substring_regex(text, _ZONED_DATE, r"\1")
        return text if counts.all() else text.take(pa.array(np.cumsum(counts) - 1, mask=counts == 0)), counts == 0

    def _texts(self, nodes: Int64s, is_text: bool) -> pa.StringArray:
        found = self._scan.nodes
        text = self._scan.strings(found[nodes, xml_nodes.VALUE_START], found[nodes, xml_nodes.VALUE_END]).view(
            pa.string()
        )
        is_null = found[nodes, xml_nodes.FLAGS] & xml_nodes.IS_NIL > 0
        if not is_text:
            text = pc.ascii_trim_whitespace(text)
            is_null |= pc.binary_length(text).to_numpy() == 0
        return pc.if_else(pa.array(is_null), None, text) if is_null.any() else text

    def _arrays(self, nodes: Int64s, counts: Int64s, is_text: bool) -> pa.StringArray:
        """A row's only such element may stand for the whole list: an empty one for no items, and a nil one for NULL."""
        is_alone, is_null = counts[self._rows[nodes]] == 1, counts == 0
        is_null[self._rows[nodes[is_alone & (self._scan.nodes[nodes, xml_nodes.FLAGS] & xml_nodes.IS_NIL > 0)]]] = True
        items = self._unwrapped(nodes[~(is_alone & are_blank(self._scan, nodes))])
        offsets = np.searchsorted(self._rows[items], np.arange(self._count + 1)).astype(np.int32)
        lists = pa.ListArray.from_arrays(offsets, self._texts(items, is_text), mask=pa.array(is_null))
        return computed(text_forms.writer(types.TEXT.as_array), lists).cast(pa.string())

    def _unwrapped(self, nodes: Int64s) -> Int64s:
        """Put its children in the place of each element whose children all have one name."""
        paths = self._paths
        is_element = self._scan.nodes[:, xml_nodes.FLAGS] & xml_nodes.IS_ATTRIBUTE == 0
        children = np.flatnonzero(is_element & np.isin(paths.parents, nodes[paths.of_node[nodes] > 0]))
        parents, names = paths.parents[children], paths.of_node[children]
        mixed = parents[1:][(parents[1:] == parents[:-1]) & (names[1:] != names[:-1])]
        children = children[~np.isin(parents, mixed)]
        return np.sort(np.concatenate((nodes[~np.isin(nodes, paths.parents[children])], children)))


def _with_lines(by_place: Decoded, scan: Scan) -> Decoded:
    refusals = []
    for each in by_place.refusals:
        assert each.line is not None
        state, detail = (each.state, each.detail) if each.detail else _fault(scan, each.line)
        refusals.append(replace(each, line=int(scan.lines[each.line]), state=state, detail=detail))
    lines, refused = scan.lines[by_place.row_lines], by_place.refused_lines
    return Decoded(
        by_place.rows, lines, by_place.malformed, refusals, scan.lines[refused], rows_before=by_place.refused_places
    )


def _fault(scan: Scan, place: int) -> tuple[SqlState, str]:
    kind, start, _, at = scan.items[place].tolist()
    text = scan.data[at : at + 100].replace(b"\0", b"\xff").decode(errors="replace")
    name = "".join(re.findall(r"^</?([^\s<>/]*)", text))
    if kind == xml.TOO_LONG:
        return SqlState.PROGRAM_LIMIT, f"{TOO_LONG}, or has no end tag"
    if kind == xml.TOO_DEEP:
        return SqlState.PROGRAM_LIMIT, f"row is more than {xml.DEEPEST} elements deep, or has no end tag"
    if kind == xml.BAD_REFERENCE and (entity := re.match(r"&[^\W\d][\w.:-]*;", text)):
        message = (
            f"entity {entity[0]} is not expanded; only XML's own five are, and character references such as &#160;"
        )
        return SqlState.FEATURE_NOT_SUPPORTED, message
    faults = {
        xml.BAD_REFERENCE: "a reference is not that of a character" if text[1:2] == "#" else "write & as &amp;",
        xml.BAD_TAG: f'the tag "<{name}" is not well formed' if name else "write < as &lt;",
        xml.WRONG_END: f"</{name}> is not the end tag that is due",
        xml.NO_END: "the row has no end tag",
        xml.NO_START: f"</{name}> ends a row that has no start tag",
    }
    later = scan.data.count(b"\n", start, at) * (kind != xml.NO_END)
    where = f", {later} line{'s' * (later > 1)} into the row" * bool(later)
    return SqlState.BAD_COPY_FORMAT, f"invalid XML{where}: {faults[kind]}"
