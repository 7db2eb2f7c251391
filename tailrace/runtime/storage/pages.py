"""The pages of sources' positions. They are committed ahead of the position that names them, so none is missing."""

from collections.abc import Mapping

from tailrace.catalog.stored import FEEDS_TABLE
from tailrace.duck.quoting import literal
from tailrace.runtime.storage.writer import Writer

_NUMBER = "TRY_CAST(name AS BIGINT)"


def read(writer: Writer, source: int, numbers: range) -> list[str]:
    sql = f"SELECT state FROM {FEEDS_TABLE} WHERE target = {source} AND {_among(numbers)} ORDER BY {_NUMBER}"
    texts: list[str] = writer.query(FEEDS_TABLE, sql)["state"].to_pylist()
    return texts


def keep(writer: Writer, source: int, kept: range, new: Mapping[int, str]) -> None:
    rows = ", ".join(f"({source}, 'page', '{number}', {literal(text)})" for number, text in new.items())
    outdated = f"DELETE FROM {FEEDS_TABLE} WHERE target = {source} AND NOT {_among(kept)}"
    writer.run_alone(f"{outdated}; INSERT INTO {FEEDS_TABLE} VALUES {rows}")


def _among(numbers: range) -> str:
    return f"({_NUMBER} >= {numbers.start} AND {_NUMBER} < {numbers.stop})"
