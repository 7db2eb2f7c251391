"""Distinct counts, by Flajolet and Martin's probabilistic counting.

A value's hash draws a coupon: one of the buckets, and a level, each half as likely as the one before. The synopsis is
the set of coupons drawn, and the estimate is the number of values that is expected to draw so many.
"""

from functools import cache

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

BUCKET_BITS, LEVELS = 11, 32


def estimate(coupon_counts: pa.Array) -> pa.Array:
    coupons, values = _expectations()
    drawn = pc.fill_null(coupon_counts, 0).to_numpy()
    return pa.array(np.rint(np.interp(drawn, coupons, values)).astype(np.int64))


@cache
def _expectations() -> tuple[npt.NDArray[np.float64], npt.NDArray[np.float64]]:
    buckets, values = 1 << BUCKET_BITS, np.append(0, np.geomspace(1, 2.0**43, 4096))
    chances = 0.5 ** np.minimum(np.arange(1, LEVELS + 1), LEVELS - 1) / buckets
    return -buckets * np.expm1(np.outer(values, np.log1p(-chances))).sum(axis=1), values
