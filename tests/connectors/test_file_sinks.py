"""A file's sink destroys nothing that is there, and shares its files with the sink of another server."""

import errno
import resource
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pyarrow.parquet as pq
import pytest

from tests.connectors.file_drivers import age, csv, deliver
from tests.far_ends import csv_lines, numbers_in


def parquet_files(files):
    return {path.name: pq.read_table(path)["n"].to_pylist() for path in sorted(files.iterdir())}


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_a_parquet_sink_skips_the_rows_of_files_that_exist(files, monkeypatch, has_hard_links):
    if not has_hard_links:
        monkeypatch.setattr("os.link", mock.Mock(side_effect=OSError(errno.EPERM, "no hard links")))
    deliver(files, "out.parquet", [1, 2, 3], [4])
    deliver(files, "out.parquet", [1], [2, 3, 4, 5, 6])
    assert parquet_files(files) == {
        "out-01234567-000000000001.parquet": [1, 2, 3],
        "out-01234567-000000000004.parquet": [4],
        "out-01234567-000000000005.parquet": [5, 6],
    }


def test_two_parquet_sinks_share_a_folder(files):
    def deliver_in(size):
        deliver(files, "out.parquet", *(range(first, first + size) for first in range(0, 60, size)))

    with ThreadPoolExecutor() as pool:
        list(pool.map(deliver_in, (2, 3)))
    assert [n for numbers in parquet_files(files).values() for n in numbers] == [*range(60)]


def test_a_parquet_sink_removes_only_the_temporary_files_that_a_crash_left(files):
    old, new = (files / f".out.parquet.{digit * 32}.part" for digit in "01")
    old.touch()
    new.touch()
    age(old, 100_000)
    deliver(files, "out.parquet")
    assert list(files.iterdir()) == [new]


@pytest.mark.parametrize("theirs", [b"total", csv([7])[:-1], b"x" * (2 << 20)], ids=["word", "row", "long"])
def test_a_last_line_with_no_newline_is_kept(files, theirs):
    (files / "out.csv").write_bytes(theirs)
    deliver(files, "out.csv", [1, 2])
    assert (files / "out.csv").read_bytes() == theirs + b"\n" + csv_lines([1, 2])


@pytest.mark.parametrize("batches", [([1, 2, 3, 4],), ([1], [2], [3, 4])])
@pytest.mark.parametrize("size", [2, 7, 26, 30, 60])
def test_a_write_that_a_crash_tore_is_completed(files, size, batches):
    (files / "out.csv").write_bytes(csv([1, 2, 3])[:size])
    deliver(files, "out.csv", *batches)
    assert (files / "out.csv").read_bytes() == csv([1, 2, 3, 4])


def test_a_write_that_fails_leaves_no_part_of_a_row(files):
    deliver(files, "out.csv", [1])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match="too large"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (60, limits[1]))
        try:
            deliver(files, "out.csv", [2, 3])
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (files / "out.csv").read_bytes() == csv([1])


def test_two_sinks_append_to_one_file(files):
    def deliver_from(start):
        deliver(files, "out.csv", *(range(first, first + 5000) for first in range(start, start + 50_000, 5000)))

    with ThreadPoolExecutor() as pool:
        list(pool.map(deliver_from, (0, 50_000)))
    text = (files / "out.csv").read_text()
    assert (sorted(numbers_in(text)), len(text)) == ([*range(100_000)], len(csv(range(100_000))))


def test_a_parquet_sink_skips_by_number_where_those_have_gaps(files):
    deliver(files, "out.parquet", [1, 2, 5])
    deliver(files, "out.parquet", [1, 5, 6, 9])
    assert [*parquet_files(files).values()] == [[1, 2, 5], [6, 9]]


def test_a_parquet_sink_repeats_no_row_of_a_file_whose_first_was_deleted_after_a_crash(files):
    deliver(files, "out.parquet", [1, 2, 3], [4, 5, 6])
    deliver(files, "out.parquet", [2], [3, 5, 6, 7], [8])
    assert [*parquet_files(files).values()] == [[1, 2, 3], [4, 5, 6], [7], [8]]
