"""One pass of the kernel over some XML, and what it found."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from tailrace.formats.text.records import MAX_ROW_BYTES, NEWLINE, PORT_CONTROLS, positions
from tailrace.kernels import xml_input as xml
from tailrace.kernels import xml_nodes
from tailrace.kernels.primitives import Bytes, Int32s, Int64s

_CONTROL_LINE = re.compile(rb"(%b)[ \t]*\r?" % PORT_CONTROLS)


@dataclass(frozen=True)
class Scan:
    """The first `settled` bytes of `data` hold the `items`. The tables are those of `kernels.xml_input`.

    `nodes` start at number `first_node` of the kernel's. With `ends_in_bad_row`, that row's end tag may be yet to come.
    """

    data: bytes
    first_line: int
    settled: int
    ends_in_bad_row: bool
    items: Int32s
    lines: Int64s
    """The line on which each item starts."""
    nodes: Int32s
    text: Bytes
    first_node: int = 0

    @classmethod
    def of(cls, data: bytes, row: str, first_line: int, is_last: bool, is_in_bad_row: bool = False) -> "Scan":
        return cls._of(data, np.array([len(data)]), row, first_line, is_last, is_in_bad_row)

    @classmethod
    def of_documents(cls, data: bytes, ends: Int64s, row: str) -> "Scan":
        """Nothing reaches from one document into the next."""
        return cls._of(data, ends, row, 1, True, False)

    @classmethod
    def _of(cls, data: bytes, ends: Int64s, row: str, first_line: int, is_last: bool, is_in_bad_row: bool) -> "Scan":
        view, state = np.frombuffer(data, np.uint8), np.zeros(xml_nodes.STATE_WORDS, np.int64)
        state[xml_nodes.IS_IN_BAD_ROW] = is_in_bad_row
        # An item takes two bytes at least, and a node three. Memory that is not written to costs nothing.
        items = np.empty((len(data) // 2 + 1, xml.ITEM_WORDS), np.int32)
        nodes = np.empty((len(data) // 3 + 2, xml_nodes.NODE_WORDS), np.int32)
        text = np.empty(3 * len(data), np.uint8)
        text[: len(data)] = view
        name = np.frombuffer(row.encode(), np.uint8)
        settled = xml.read_xml(view, ends, is_last, name, MAX_ROW_BYTES, text, items, nodes, state)
        items, nodes = (
            items[: state[xml_nodes.ITEMS_END] // xml.ITEM_WORDS],
            nodes[: state[xml_nodes.NODES_END] // xml_nodes.NODE_WORDS],
        )
        lines = first_line + np.searchsorted(positions(data, NEWLINE), items[:, xml.START])
        return cls(data, first_line, settled, bool(state[xml_nodes.IS_IN_BAD_ROW]), items, lines, nodes, text)

    @property
    def kinds(self) -> Int32s:
        return self.items[:, xml.KIND]

    def controls(self) -> Iterator[tuple[int, str]]:
        """Yield the index and the text of each item that is a control line."""
        for index in np.flatnonzero(self.kinds == xml.BACKSLASH_LINE).tolist():
            if found := _CONTROL_LINE.fullmatch(self.data, *self.items[index, [xml.START, xml.END]].tolist()):
                yield index, found[1].decode(errors="replace").strip()

    def rows(self, start: int = 0, stop: int | None = None) -> "Scan":
        """Return only the rows, good or not, among these items."""
        kinds = self.kinds[start:stop]
        chosen = start + np.flatnonzero((kinds != xml.BACKSLASH_LINE) & (kinds != xml.OPEN_SECTION))
        first, after = self._first_nodes[[start, start + len(kinds)]].tolist()
        nodes = self.nodes[first:after]
        return replace(self, items=self.items[chosen], lines=self.lines[chosen], nodes=nodes, first_node=first)

    def strings(self, starts: Int32s, ends: Int32s) -> pa.BinaryArray:
        """Return these parts of `text`."""
        offsets = np.zeros(len(starts) + 1, np.int32)
        np.cumsum(ends - starts, out=offsets[1:])
        xml.gather(self.text, np.ascontiguousarray(starts), offsets, out := np.empty(offsets[-1], np.uint8))
        return pa.Array.from_buffers(pa.binary(), len(starts), [None, pa.py_buffer(offsets), pa.py_buffer(out)])

    @cached_property
    def _first_nodes(self) -> Int64s:
        """For each item, and for the end: how many nodes come before it."""
        firsts = np.append(np.flatnonzero(self.nodes[:, xml_nodes.DEPTH] == 0), len(self.nodes))
        return firsts.take(np.append(0, np.cumsum(self.kinds == xml.ROW)))
