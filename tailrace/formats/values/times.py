"""Dates and times as people write them, a column at a time. What could be read two ways is not read."""

from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.duck.connection import calculator
from tailrace.duck.quoting import literal
from tailrace.formats.values.time_shapes import read_shape
from tailrace.functions.shaped_text import ShapedText
from tailrace.model import types
from tailrace.model.feeds import TextLayout
from tailrace.model.times import DAY, UTC, Int64s
from tailrace.model.types import SqlType

TIME_TYPES = (types.DATE, types.TIME, types.TIMESTAMP, types.TIMESTAMPTZ)
_LONGEST = 80


def parse_times(text: pa.StringArray, sql_type: SqlType, layout: TextLayout) -> pa.Array:
    """Return NULL also where the text is no such value."""
    text = pc.ascii_trim_whitespace(text)
    # Arrow is quickest, but slow to fail on many values.
    with suppress(pa.ArrowInvalid):
        if sql_type != types.TIME and text[:1].cast(sql_type.arrow) is not None:
            return text.cast(sql_type.arrow)
    text = pc.if_else(pc.less_equal(pc.binary_length(text), _LONGEST), text, None).fill_null("")
    parts = ShapedText(text, partial(read_shape, has_date=sql_type != types.TIME, date_order=layout.date_order))
    values, offsets = parts.time(), parts.offsets()
    if sql_type != types.TIME:
        values = parts.days().astype(np.int32) if sql_type == types.DATE else parts.days() * DAY + values
    if sql_type == types.TIMESTAMPTZ:
        values = _in_zones(parts, values - offsets, layout.zone)
    found = pa.array(values, mask=~(parts.has_shape & parts.in_range))
    if sql_type != types.TIME and not parts.has_shape.all():
        # DuckDB's infinities are the largest number and its negative.
        which, most = pc.index_in(pc.ascii_lower(text), pa.array(["infinity", "-infinity"])), np.iinfo(values.dtype).max
        found = pc.coalesce(found, pa.array([most, -most], found.type).take(which))
    return found.view(sql_type.arrow)


def _in_zones(parts: ShapedText, times: Int64s, usual: str) -> Int64s:
    zones = [UTC if shape.sign or shape.offset is not None else shape.zone or usual for shape in parts.shapes]
    for zone in set(zones) - {UTC}:
        chosen = parts.where([each == zone for each in zones]) & parts.has_shape & parts.in_range
        local = pa.table({"v": pa.array(times[chosen]).view(types.TIMESTAMP.arrow)})
        sql = f"SELECT epoch_us(timezone({literal(zone)}, v)) FROM given"
        times[chosen] = calculator().query(sql, {"given": local}).column(0).to_numpy()
    return times
