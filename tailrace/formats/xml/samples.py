"""The fields of a sample of XML, for a stream that is yet to be made."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa

from tailrace.formats.text.headers import plain_name
from tailrace.formats.xml.cutter import XmlCutter
from tailrace.formats.xml.paths import OWN_TEXT, Paths, is_field, without_prefixes
from tailrace.formats.xml.rows import XmlReader, are_blank
from tailrace.formats.xml.scans import Scan
from tailrace.kernels import xml_nodes
from tailrace.model.definitions import Column
from tailrace.model.feeds import TextLayout
from tailrace.model.types import TEXT


def sample_texts(sample: bytes, layout: TextLayout) -> pa.Table:
    """Return a column for each field of the sample's whole rows, under a name that reads that field.

    Its type is text, or a list of text if some row repeats the field. Raise if the sample has data, but no row.

    >>> layout = TextLayout(format="xml", row="q")
    >>> sample_texts(b'<q tradeId="7"><bid><price>2</price></bid><tag>a</tag><tag>b</tag></q>', layout).to_pylist()
    [{'trade_id': '7', 'bid_price': '2', 'tag': ['a', 'b']}]
    """
    assert layout.row is not None
    cutter = XmlCutter(layout)
    scan = Scan.of(b"".join(each.data[: each.settled] for each in cutter.feed(sample)), layout.row, 0, False).rows()
    cutter.check_for_rows()
    paths = Paths(scan)
    fields = _fields(scan, paths)
    names = _column_names([paths.names[each] for each in fields], layout.row)
    repeats = [np.bincount(paths.rows[paths.of_node == each]).max() > 1 for each in fields]
    columns = {name: Column(name, TEXT.as_array if many else TEXT) for name, many in zip(names, repeats, strict=True)}
    return XmlReader(tuple(columns.values()), layout).read(scan).rows if columns else pa.table({})


def _fields(scan: Scan, paths: Paths) -> list[int]:
    """Return the paths that have a value, or else hold nothing at all, in the order of their first nodes."""
    nodes = np.arange(len(scan.nodes))
    has_text = (scan.nodes[:, xml_nodes.FLAGS] & xml_nodes.HAS_CHILDREN == 0) | (paths.of_node == 0)
    with_value = set(np.unique(paths.of_node[has_text & ~are_blank(scan, nodes)]).tolist())
    holders = {OWN_TEXT, *(name.rpartition("/")[0] for name in paths.names if is_field(name))}
    found, firsts = np.unique(paths.of_node, return_index=True)
    chosen = [each for each in found[np.argsort(firsts)].tolist() if is_field(paths.names[each])]
    return [each for each in chosen if each in with_value or paths.names[each] not in holders]


def _column_names(paths: list[str], row: str) -> list[str]:
    """Each gets the plainest name that no other has."""
    written = [row if path == OWN_TEXT else path for path in paths]
    names = [_snake_case(without_prefixes(path)) for path in written]
    for spell in (_snake_case, str):
        counts = Counter(names)
        names = [name if counts[name] == 1 else spell(path) for name, path in zip(names, written, strict=True)]
    return names


def _snake_case(path: str) -> str:
    return plain_name(re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", path))
