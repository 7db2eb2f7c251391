"""Subfolders such as date=2026-01-05, as Hive and Spark write them. Their files leave that column out."""

from dataclasses import replace
from urllib.parse import unquote

import pyarrow as pa

from tailrace.formats.text.decoded import Decoded
from tailrace.formats.text.headers import named_columns
from tailrace.formats.values.parse import parse_column
from tailrace.model.connectors import Job
from tailrace.model.errors import SqlError, SqlState

_NULL = "__HIVE_DEFAULT_PARTITION__"


class Partition:
    """A folder's value fills its column where a row has none of its own."""

    def __init__(self, job: Job, name: str) -> None:
        texts = dict(unquote(part).split("=", 1) for part in name.split("/")[:-1] if "=" in part and part.isprintable())
        named = zip(named_columns(list(texts), job.columns) if texts else (), texts.values(), strict=True)
        self._values: dict[str, pa.Scalar] = {}
        self._invalid: dict[str, str] = {}
        for column, text in named:
            if column is None or text == _NULL:
                continue
            if (value := parse_column(pa.array([text]), column, job.layout)[0]).is_valid:
                self._values[column.name] = value
            else:
                self._invalid[column.name] = (
                    f'its folder has "{text}" for column "{column.name}", which is no {column.type}'
                )
        self.columns = tuple(
            replace(each, not_null=False) if each.name in self._values else each for each in job.columns
        )
        """Those to read the file with."""

    def fill(self, batch: Decoded) -> Decoded:
        rows = batch.rows
        for name, message in self._invalid.items():
            if name not in rows.column_names:
                raise SqlError(SqlState.INVALID_TEXT, message)
        for name, value in self._values.items():
            if name in rows.column_names:
                rows = rows.set_column(rows.column_names.index(name), name, rows[name].fill_null(value))
            else:
                rows = rows.append_column(name, pa.repeat(value, len(rows)))
        return replace(batch, rows=rows)
