"""The `source` of change events, which names their table and their place in its database's log."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.text.decoded import Mask, mask
from tailrace.model.feeds import TextLayout

NAME_PARTS = ("db", "schema", "table")
"""The fields that make up a table's full name. MySQL has no schema."""


class Sources(NamedTuple):
    texts: pa.StringArray
    """Each event's `source`, as JSON."""
    tables: pa.StringArray
    """The values of the SOURCE_TABLE_FIELD."""
    are_unwanted: Mask
    """Which events are of a table that the option SOURCE_TABLE does not name."""


def sources_of(texts: pa.StringArray, parts: Mapping[str, pa.StringArray], layout: TextLayout) -> Sources:
    """`parts` has the text of each of the NAME_PARTS.

    >>> parts = {"db": pa.array(["shop"] * 2), "schema": pa.array(["eu", None]), "table": pa.array(["a_1", "b"])}
    >>> sources_of(pa.nulls(2), parts, TextLayout()).tables.to_pylist()
    ['shop.eu.a_1', 'shop.b']
    >>> sources_of(pa.nulls(2), parts, TextLayout(source_table="EU.a_*")).are_unwanted.tolist()
    [False, True]
    """
    prefixes = (pc.binary_join_element_wise(parts[name], "", ".").fill_null("") for name in NAME_PARTS[:-1])
    tables = pc.binary_join_element_wise(*prefixes, parts["table"], "")
    if layout.source_table is None:
        return Sources(texts, tables, np.zeros(len(tables), bool))
    wanted = ".*".join(map(re.escape, layout.source_table.split("*")))
    is_wanted = pc.match_substring_regex(tables, rf"(^|\.){wanted}$", ignore_case=True)
    return Sources(texts, pa.nulls(len(tables), pa.string()), mask(pc.invert(is_wanted)))
