"""Whether 03/04/2026 is in March or in April. Any row of the input may settle it."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.cli.proposal.time_candidates import DATE_ORDERS, Sample
from tailrace.cli.proposal.time_readings import TimeReading
from tailrace.cli.sheets.sheet import shown, texts
from tailrace.formats.text.decoded import Decoded
from tailrace.formats.values.time_formats import AUTO
from tailrace.model.errors import StartupError

_NEEDS_ORDER = r"^\D*\d\d?(?:[-/. ]+\d\d?[-/. ]+\d\d|[-/. ]+[A-Za-z]+[-/. ]+\d\d(?:\D|$))"
_NAMED_MONTH = r"^\D*\d\d?[-/. ]+[A-Za-z]"


def find_date_order(
    batches: Iterable[Decoded], readings: list[TimeReading], sample: Sample, usual: str | None
) -> str | None:
    """The `usual` order settles a doubt, and is the answer if no column needs one."""
    columns = [each.names[0] for each in readings if len(each.names) == 1 and each.format == AUTO]
    examples = {name: each[0].as_py() for name in columns if len(each := _needing_order(sample.values(name)))}
    if not examples:
        return usual
    misfits, best = Counter[str](), list(DATE_ORDERS)
    spans = {order: list[int]() for order in DATE_ORDERS}
    for batch in batches:
        values = pa.concat_arrays([_needing_order(texts(batch.rows, name).unique()) for name in examples])
        times = {order: TimeReading(("v",)).read(pa.table({"v": values}), order) for order in DATE_ORDERS}
        is_time = np.any([np.array(each.is_valid()) for each in times.values()], axis=0)
        for order, each in times.items():
            misfits[order] += int(is_time.sum()) - (len(each) - each.null_count)
            known = [
                *spans[order],
                *(end.as_py() for end in pc.min_max(each.view(pa.int64())).values() if end.is_valid),
            ]
            spans[order] = [min(known), max(known)] if known else []
        # One mistyped date does not outweigh many that speak for another order.
        best = [order for order in DATE_ORDERS if misfits[order] <= 10 * min(misfits.values())]
        if "YMD" in best and not _may_start_with_year(values, spans, best):
            best.remove("YMD")
        if best == ["MDY", "DMY"] and pc.match_substring_regex(values, _NAMED_MONTH).false_count == 0 < len(values):
            # 03-Mar-25 is the same date under both.
            return usual or "DMY"
        if len(best) == 1:
            return best[0]
    if usual in best:
        return usual
    name, example = next(iter(examples.items()))
    doubt = "in more than one order" if min(misfits.values()) else f"such as {shown(example)}"
    raise StartupError(f'column "{name}" has dates {doubt}; give --datestyle {" or ".join(best)}')


def _needing_order(values: pa.StringArray) -> pa.StringArray:
    return values.filter(pc.match_substring_regex(values, _NEEDS_ORDER))


def _may_start_with_year(values: pa.StringArray, spans: dict[str, list[int]], best: list[str]) -> bool:
    """If 13/03/25, 14/03/25 and so on started with their years, there would be a year between each two."""
    others = [spans[order] for order in best if order != "YMD" and spans[order]]
    if not others or not spans["YMD"]:
        return not others
    if (
        pc.match_substring_regex(values, _NAMED_MONTH).true_count
        or pc.match_substring_regex(values, r"/\d{4}|[-. ]\d{4}").true_count
    ):
        return False
    return bool(np.ptp(spans["YMD"]) <= min(np.ptp(each) for each in others))
