"""A relation's changes for a sink that writes by key. The first column of its rows is cqdiff."""

import numpy as np
import pyarrow as pa

from tailrace.formats.values.render import render_rows
from tailrace.model.connectors import Job
from tailrace.model.feeds import JSON_LINES
from tailrace.model.times import Int64s


def key_places(job: Job) -> list[int]:
    assert job.key is not None
    names = [column.name for column in job.columns]
    return [names.index(name, 1) for name in job.key]


def key_lines(job: Job, rows: pa.Table) -> pa.Array:
    """Return each row's key as a line of JSON."""
    if not (places := key_places(job)):
        return pa.repeat("{}\n", len(rows))
    return render_rows(rows.select(places), [job.columns[place] for place in places], JSON_LINES)


def last_of_each_key(job: Job, rows: pa.Table) -> Int64s:
    """Return, in order, the indexes of the changes that no later one makes needless."""
    keys = key_lines(job, rows).dictionary_encode()
    last = np.zeros(len(keys.dictionary), np.int64)
    np.maximum.at(last, keys.indices.to_numpy(), np.arange(len(rows)))
    return np.sort(last)
