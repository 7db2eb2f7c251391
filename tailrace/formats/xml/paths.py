"""The paths of a row's attributes and children, such as `bid/price` or `price/@currency`, and their columns."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from tailrace.formats.text.headers import plain_name
from tailrace.formats.xml.scans import Scan
from tailrace.kernels import xml_nodes
from tailrace.model.times import Int64s

OWN_TEXT = "."
"""The path of the row's own element."""
NO_COLUMN = -1
_LONGEST_PATH = 500
_NO_FIELD = re.compile(r"@(xmlns(:.*)?|.*:nil|xml:space|xsi:\w*[sS]chemaLocation)$")


def letters_of(name: str) -> str:
    return plain_name(name).replace("_", "")


def without_prefixes(path: str) -> str:
    """
    >>> without_prefixes("a:bid/@xml:lang")
    'bid/@lang'
    """
    return re.sub(r"(?<![^/@])[^/@:]*:", "", path)


def is_field(path: str) -> bool:
    """Some attributes are only about the XML itself."""
    return len(path) < _LONGEST_PATH and not _NO_FIELD.search(path)


class Paths:
    """Of a scan's nodes. Each node has its path's place in `names`, its row's number, and its parent's."""

    def __init__(self, scan: Scan) -> None:
        nodes = scan.nodes
        depths, is_attribute = (
            np.ascontiguousarray(nodes[:, xml_nodes.DEPTH]),
            nodes[:, xml_nodes.FLAGS] & xml_nodes.IS_ATTRIBUTE,
        )
        self.rows: Int64s = np.cumsum(depths == 0) - 1
        self.parents: Int64s = nodes[:, xml_nodes.PARENT] // xml_nodes.NODE_WORDS - np.int64(scan.first_node)
        self.names, self.of_node = [OWN_TEXT], np.zeros(len(nodes), np.int64)
        encoded = scan.strings(nodes[:, xml_nodes.NAME_START], nodes[:, xml_nodes.NAME_END]).dictionary_encode()
        words = encoded.dictionary.to_pylist()
        steps, step_count = 2 * encoded.indices.to_numpy() + is_attribute, 2 * len(words)
        for depth in range(1, depths.max(initial=0) + 1):
            level = np.flatnonzero(depths == depth)
            keys = pa.array(self.of_node[self.parents[level]] * step_count + steps[level]).dictionary_encode()
            self.of_node[level] = len(self.names) + keys.indices.to_numpy()
            for key in keys.dictionary.to_pylist():
                parent, step = divmod(key, step_count)
                name = "@" * (step % 2) + words[step // 2][:_LONGEST_PATH].decode(errors="replace")
                self.names.append(f"{self.names[parent]}/{name}"[:_LONGEST_PATH] if parent else name)


_SPELLINGS: tuple[Callable[[str], str], ...] = (str, str.lower, plain_name, letters_of)
"""Ways to compare a path with a column's name, from the strictest."""


class ColumnFinder:
    def __init__(self, columns: Sequence[str], row: str) -> None:
        self._row = row
        self._for_attributes = {name: index for index, name in enumerate(columns) if "@" in name}
        others = [(index, name) for index, name in enumerate(columns) if "@" not in name]
        self._by_spelling = [{spell(name): index for index, name in reversed(others)} for spell in _SPELLINGS]

    def find(self, path: str) -> tuple[int, int]:
        """Return the column that a path fills, and its rank. Of a row's paths for one column, the lowest rank wins.

        >>> finder = ColumnFinder(["title", "bid_price", "quote"], row="quote")
        >>> [finder.find(path) for path in ("title", "@Title", "media:title", "bid/price", ".", "@xmlns:title")]
        [(0, 0), (0, 1), (0, 4), (1, 2), (2, 8), (-1, 0)]
        """
        if path in self._for_attributes:
            return self._for_attributes[path], 0
        rank = 2 * len(_SPELLINGS) * (path == OWN_TEXT)
        name = self._row if path == OWN_TEXT else path.replace("@", "")
        for written in (name, without_prefixes(name)) if is_field(path) else ():
            for spell, columns in zip(_SPELLINGS, self._by_spelling, strict=True):
                if (column := columns.get(spell(written))) is not None:
                    return column, rank
                rank += 1
        return NO_COLUMN, 0
