"""A file's source gives each row once, whatever is done to the file, and whether or not it is running meanwhile."""

import bz2
import gzip
import hashlib
import json
import lzma
import shutil
import struct
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tailrace.connectors.interface import ConnectorError
from tailrace.model.errors import SqlError
from tests.connectors.file_drivers import HEADER, Source, age, append, csv
from tests.far_ends import csv_lines


@pytest.fixture
def follow(files):
    sources = []

    def start(name, column="n"):
        sources.append(Source(files, name, column))
        return sources[-1]

    yield start
    for source in sources:
        source.close()


@pytest.fixture(params=["running", "restarted"])
def settle(request):
    """Return a function that lets a source catch up, and returns all the rows that it has given."""

    def catch_up(source):
        if request.param == "restarted":
            source.stop()
        return source.drain()

    return catch_up


@pytest.fixture
def feed(files):
    return files / "in.csv"


def started(follow, path, data, column="n"):
    path.write_bytes(data)
    age(path, 30)
    source = follow(path.name, column)
    source.drain()
    return source


def point(link, target):
    link.unlink(missing_ok=True)
    link.symlink_to(target)


def sample_digest(data):
    return hashlib.sha256(data[:1024] + data[-1024:]).hexdigest()


# Files that are rewritten


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_file_that_is_slowly_rewritten_longer(follow, feed, settle, is_replaced):
    source = started(follow, feed, csv(range(200)))
    if is_replaced:
        feed.unlink()
    longer = csv(range(300))
    for size in (0, 3, 5, 27, 40, 1000, 3000, len(csv(range(200))), 6000, len(longer)):
        feed.write_bytes(longer[:size])
        settle(source)
    assert (source.numbers, source.warnings, source.refusals) == ([*range(300)], [], [])


def test_a_file_that_is_truncated_and_gets_other_rows(follow, feed, settle):
    source = started(follow, feed, csv(range(200)))
    for data in (b"", HEADER, csv([7])):
        feed.write_bytes(data)
        settle(source)
    assert settle(source) == [*range(200), 7]
    [warning] = source.warnings
    assert "may be lost" in warning


def test_one_new_row_is_noticed_under_a_wide_header(follow, feed, settle):
    header = b"n,ts," + b"x" * 3000 + b"\n"
    source = started(follow, feed, header + csv_lines(range(200)).replace(b"\n", b",\n"))
    feed.write_bytes(header + csv_lines([7]).replace(b"\n", b",\n"))
    assert settle(source) == [*range(200), 7]


def test_a_rewrite_that_stays_shorter_is_read_in_the_end(follow, feed, settle):
    source = started(follow, feed, csv(range(200)))
    feed.write_bytes(csv([*range(150), 999]))
    assert settle(source) == [*range(200)]
    age(feed, 100)
    assert settle(source) == [*range(200), *range(150), 999]
    [warning] = source.warnings
    assert "twice" in warning


@pytest.mark.parametrize("is_replaced", [False, True])
@pytest.mark.parametrize("more", [[], [5000]])
def test_a_file_that_differs_only_in_its_middle_is_read(follow, feed, settle, is_replaced, more):
    old = [*range(1000, 2000)]
    new = [*old[:500], 9999, *old[501:], *more]
    source = started(follow, feed, csv(old))
    if is_replaced:
        feed.unlink()
    feed.write_bytes(csv(new))
    assert settle(source) == settle(source) == old + new
    [warning] = source.warnings
    assert "twice" in warning


def test_a_position_is_small(follow, feed):
    source = started(follow, feed, csv(range(400_000)))
    assert len(source.numbers) == 400_000
    assert len(json.dumps(source.position)) < 1200


# Rotation


@pytest.mark.parametrize("first", [b"", HEADER, csv([1])], ids=["empty", "header", "row"])
def test_copytruncate_between_two_looks(follow, files, feed, settle, first):
    (files / "in.csv.2").write_bytes(csv([0]))
    age(files / "in.csv.2", 1000)
    source = started(follow, feed, first)
    (files / "in.csv.1").write_bytes(csv([1, 2]))
    feed.write_bytes(csv([3]))
    assert settle(source) == settle(source) == [1, 2, 3]
    assert not source.warnings


def copytruncate(feed, data):
    shutil.copy(feed, feed.with_name("in.csv.1"))
    feed.write_bytes(data)


@pytest.mark.parametrize("header", [b"", b"ts,n\n"])
@pytest.mark.parametrize("cut", [0, 2, 11, 19, 20, 22, 25])
def test_copytruncate_inside_a_line_joins_its_halves(follow, feed, settle, header, cut):
    rows = [b"2026-01-05 00:00:00,%d\n" % n if header else b"%d,2026-01-05 00:00:00\n" % n for n in (1, 98765, 3)]
    source = started(follow, feed, header + rows[0] + rows[1][:cut])
    copytruncate(feed, rows[1][cut : cut + 1])
    settle(source)
    append(feed, rows[1][cut + 1 :] + rows[2])
    assert (settle(source), source.warnings, source.refusals) == ([1, 98765, 3], [], [])


@pytest.mark.parametrize("count", [2, 200_000])
@pytest.mark.parametrize("cut", [0, 3])
def test_copytruncate_under_a_writer_that_keeps_its_offset(follow, files, feed, settle, count, cut):
    rest = csv_lines([count, count + 1])
    source = started(follow, feed, csv(range(count)) + rest[:cut])
    with feed.open("r+b", buffering=0) as writer:
        writer.read()
        for data in (rest[cut:], csv_lines([count + 2])):
            copytruncate(feed, b"")
            writer.write(data)
            settle(source)
    assert (source.numbers, source.warnings, source.refusals) == ([*range(count + 3)], [], [])


@pytest.mark.parametrize("is_joined_first", [False, True])
def test_changed_options_keep_what_a_truncated_file_began_with(follow, feed, is_joined_first):
    source = started(follow, feed, b"ts,n\n2026-01-05,1\n2026-01-05,98")
    copytruncate(feed, b"765\n")
    if is_joined_first:
        source.drain()
    source.stop()
    source.options = "WITH (delimiter = ',')"
    append(feed, b"2026-01-05,3\n")
    assert (source.drain(), source.refusals) == ([1, 98765, 3], [])


def test_a_rename_inside_a_line_joins_its_halves(follow, files, feed, settle):
    source = started(follow, feed, b"ts,n\n2026-01-05,1\n2026-01-05,98")
    feed.rename(files / "in.csv.1")
    feed.write_bytes(b"765\n2026-01-05,3\n")
    assert (settle(source), source.refusals) == ([1, 98765, 3], [])


@pytest.mark.parametrize(
    ("tail", "head", "is_copied"), [(b"98765,2026-0", b"21,2026-01-05\n", True), (b"98", b"21,2026-01-05\n", False)]
)
def test_halves_with_bytes_missing_between_them_are_both_refused(follow, feed, settle, tail, head, is_copied):
    source = started(follow, feed, csv([1]) + tail)
    (copytruncate if is_copied else Path.write_bytes)(feed, head + csv_lines([3]))
    assert (settle(source), len(source.refusals)) == ([1, 3], 1)


@pytest.mark.parametrize("header", [b"", HEADER])
@pytest.mark.parametrize("is_renamed", [False, True])
def test_a_last_row_with_no_newline_is_not_joined_to_the_next_file(follow, files, feed, settle, header, is_renamed):
    source = started(follow, feed, header + csv_lines([1, 2])[:-1])
    (shutil.move if is_renamed else shutil.copy)(feed, files / "in.csv.1")
    feed.write_bytes(header + csv_lines([3]))
    assert (settle(source), source.refusals) == ([1, 2, 3], [])


def test_a_copy_that_lacks_the_last_rows_read_is_not_read_again(follow, files, feed, settle):
    source = started(follow, feed, csv(range(100)))
    (files / "in.csv.1").write_bytes(csv(range(98)))
    feed.write_bytes(csv([100]))
    assert settle(source) == [*range(101)]


def test_a_restart_after_any_piece_of_several_rotations(follow, files, feed):
    source = started(follow, feed, csv([1]))
    source.stop()
    feed.rename(files / "in.csv.3")
    for count, numbers in ((2, [2]), (1, [3])):
        (files / f"in.csv.{count}").write_bytes(csv(numbers))
        age(files / f"in.csv.{count}", 5 * count)
    feed.write_bytes(csv([4]))
    for _ in range(12):
        position = source.position
        while source.step() and source.position == position:
            pass
        source.stop()
    assert (source.numbers, source.warnings) == ([1, 2, 3, 4], [])


def test_a_file_that_was_rotated_away_costs_only_its_own_rows(follow, files, feed):
    source = started(follow, feed, csv([1]))
    source.stop()
    (files / "in.csv.1").write_bytes(csv([3]))
    (files / "new").write_bytes(csv([4]))
    (files / "new").rename(feed)
    assert source.drain() == [1, 3, 4]
    [warning] = source.warnings
    assert "is gone" in warning


@pytest.mark.parametrize("was_elsewhere", [False, True])
def test_a_file_that_appears_and_is_rotated_unseen_is_read(follow, files, feed, was_elsewhere):
    (files / "in.csv.9").write_bytes(csv([-1]))
    age(files / "in.csv.9", 1000)
    source = started(follow, files / "other.csv", csv([0])) if was_elsewhere else follow("in.csv")
    source.stop()
    source.name = "in.csv"
    with pytest.raises(FileNotFoundError):
        source.drain()
    for name, number in (("in.csv.2", 1), ("in.csv.1", 2), ("in.csv", 3)):
        (files / name).write_bytes(csv([number]))
        age(files / name, 10 - number)
    assert (source.drain(), source.warnings) == ([0] * was_elsewhere + [1, 2, 3], [])


def test_a_url_that_is_changed_before_the_file_is_moved_there(follow, files, feed):
    source = started(follow, feed, csv([1]))
    source.stop()
    source.name = "moved.csv"
    with pytest.raises(FileNotFoundError):
        source.drain()
    append(feed.rename(files / "moved.csv"), csv_lines([2]))
    assert (source.drain(), source.warnings) == ([1, 2], [])


COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_rotated_files_that_were_compressed_are_read(follow, files, feed, settle, suffix):
    source = started(follow, feed, csv([1]))
    feed.unlink()
    for count, numbers, seconds in ((3, [0], 1000), (2, [1, 2], 20), (1, [3], 10)):
        (path := files / f"in.csv.{count}.{suffix}").write_bytes(COMPRESSORS[suffix](csv(numbers)))
        age(path, seconds)
    feed.write_bytes(csv([4]))
    assert settle(source) == settle(source) == [1, 2, 3, 4]
    assert not source.warnings


def test_a_finished_file_that_is_compressed_later_is_not_read_again(follow, files, feed, settle):
    source = started(follow, feed, csv([1]))
    feed.rename(files / "in.csv.1")
    feed.write_bytes(csv([2]))
    age(feed, 20)
    settle(source)
    (files / "in.csv.2.gz").write_bytes(gzip.compress(csv([1])))
    (files / "in.csv.1").unlink()
    age(files / "in.csv.2.gz", 10)
    append(feed, csv_lines([3]))
    feed.rename(files / "in.csv.1")
    (files / "in.csv.1").touch()
    feed.write_bytes(csv([4]))
    assert settle(source) == [1, 2, 3, 4]


def test_old_files_that_are_compressed_with_new_times_are_not_read(follow, files, feed, settle):
    (files / "in.csv.4").write_bytes(csv([0]))
    age(files / "in.csv.4", 1000)
    source = started(follow, feed, csv([1]))
    for number in (2, 3):
        feed.rename(files / f"in.csv.{5 - number}")
        feed.write_bytes(csv([number]))
        age(feed, 30 - number)
        settle(source)
    for old in files.glob("in.csv.?"):
        old.with_name(f"{old.name}.gz").write_bytes(gzip.compress(old.read_bytes()))
        old.unlink()
    feed.rename(files / "in.csv.1")
    feed.write_bytes(csv([4]))
    assert (settle(source), source.warnings) == ([1, 2, 3, 4], [])


def test_a_rotated_file_that_only_starts_like_an_old_one_is_read(follow, files, feed):
    (files / "in.csv.3").write_bytes(csv([*range(5000), 1]))
    age(files / "in.csv.3", 1000)
    source = started(follow, feed, csv([-1]))
    feed.rename(files / "in.csv.2")
    (files / "in.csv.1").write_bytes(csv([*range(5000), 2]))
    feed.write_bytes(csv([3]))
    assert source.drain() == [-1, *range(5000), 2, 3]


def test_a_damaged_compressed_file_is_reported_once(follow, files, feed, settle):
    source = started(follow, feed, csv([1]))
    feed.unlink()
    (files / "in.csv.1.gz").write_bytes(b"no gzip")
    feed.write_bytes(csv([3]))
    assert settle(source) == settle(source) == [1, 3]
    assert sum("in.csv.1.gz is damaged" in warning for warning in source.warnings) == 1


# Links


def linked(follow, files, name):
    (files / name).parent.mkdir(exist_ok=True)
    (files / name).write_bytes(csv([1]))
    age(files / name, 30)
    point(files / "in.csv", name)
    source = follow("in.csv")
    source.drain()
    append(files / name, csv_lines([2]))
    return source


@pytest.mark.parametrize("old", ["a.csv", "old/a.csv"])
def test_a_link_that_is_pointed_at_a_new_file(follow, files, feed, settle, old):
    source = linked(follow, files, old)
    point(feed, "b.csv")
    assert settle(source) == [1, 2]
    (files / "b.csv").touch()
    append(files / old, csv_lines([3]))
    assert settle(source) == [1, 2, 3]
    append(files / "b.csv", csv([4]))
    assert (settle(source), source.warnings) == ([1, 2, 3, 4], [])
    append(files / old, csv_lines([5]))
    point(feed, old)
    assert settle(source) == [1, 2, 3, 4, 5]


def test_a_link_that_moves_twice_before_the_old_file_is_finished(follow, files, feed, settle):
    source = linked(follow, files, "a.csv")
    for name, number in (("b.csv", 3), ("c.csv", 4)):
        (files / name).write_bytes(csv([number]))
        point(feed, name)
        source.step()
    assert (settle(source), source.warnings) == ([1, 2, 3, 4], [])


def test_a_link_that_moves_to_an_empty_file_and_back(follow, files, feed, settle):
    source = linked(follow, files, "a.csv")
    (files / "b.csv").touch()
    for name in ("b.csv", "a.csv"):
        point(feed, name)
        settle(source)
    append(files / "a.csv", csv_lines([3]))
    assert settle(source) == [1, 2, 3]


def test_a_link_that_moved_unseen_through_numbered_files(follow, files, feed, settle):
    source = linked(follow, files, "day-9.csv")
    for name, number in (("day-8.csv", 0), ("day-10.csv", 3), ("day-11.csv", 4)):
        (files / name).write_bytes(csv([number]))
    point(feed, "day-11.csv")
    assert settle(source) == settle(source) == [1, 2, 3, 4]
    [warning] = source.warnings
    assert "day-10.csv" in warning


def test_a_link_that_may_have_moved_twice_during_a_stop_is_reported(follow, files, feed):
    source = linked(follow, files, "a.csv")
    (files / "b.csv").write_bytes(csv([3]))
    (files / "c.csv").write_bytes(csv([4]))
    point(feed, "c.csv")
    for _ in range(2):
        source.stop()
        assert source.drain() == [1, 2, 4]
    [warning] = source.warnings
    assert "b.csv" in warning


def test_a_link_cannot_lead_out_of_the_folder(follow, files, feed, settle, tmp_path):
    source = linked(follow, files, "old/a.csv")
    source.drain()
    source.stop()
    (files / "old").rename(tmp_path / "outside")
    append(tmp_path / "outside/a.csv", csv_lines([666]))
    point(files / "old", tmp_path / "outside")
    (files / "b.csv").write_bytes(csv([3]))
    point(feed, "b.csv")
    assert source.drain() == [1, 2, 3]
    point(feed, tmp_path / "outside/a.csv")
    with pytest.raises(ConnectorError, match="not inside"):
        settle(source)


# Bad lines


def test_a_bad_header_holds_the_source_only_until_the_next_file(follow, files, feed):
    feed.write_bytes(b"ts,n,n\n" + csv_lines([1]))
    source = follow("in.csv")
    with pytest.raises(SqlError, match="header"):
        source.drain()
    feed.rename(files / "in.csv.1")
    feed.write_bytes(csv([2]))
    for _ in range(2):
        assert source.drain() == [2]
        source.stop()
    [warning] = source.warnings
    assert "in.csv.1" in warning and "header" in warning


def test_a_quote_that_is_never_closed_costs_only_its_line(follow, feed, monkeypatch):
    source = started(follow, feed, csv([1]) + b'2,"open\n' + csv_lines([3, 4])[:-5])
    assert source.numbers == [1]
    monkeypatch.setattr("tailrace.connectors.files.text_source._OPEN_QUOTE_SECONDS", 0)
    assert source.drain() == [1, 3]
    source.stop()
    append(feed, csv_lines([4])[-5:])
    assert (source.drain(), source.refusals) == ([1, 3, 4], ["unterminated CSV quoted field"])


# Positions from elsewhere


def first_release_position(path, data):
    """Return what the first release stored once it had read whole lines of CSV."""
    status = path.stat()
    mark = {"offset": len(data), "digest": sample_digest(data), "inode": status.st_ino, "modified": status.st_mtime_ns}
    decoder = {
        "transcoder": ["utf-8", "\n", False, "", ""],
        "layout": [",", ["n", "ts"], 0, False, False],
        "cutter": ["", False, data.count(b"\n") + 1],
    }
    return {"mark": mark, "decoder": decoder, "shown": f"{path.name}, byte {len(data)}"}


@pytest.mark.parametrize("is_first_release", [False, True])
@pytest.mark.parametrize("rotations", [0, 2])
@pytest.mark.parametrize("copy_age", [10, 5000])
def test_a_position_is_continued_in_a_copy_of_the_folder(follow, files, feed, is_first_release, rotations, copy_age):
    (files / "in.csv.9").write_bytes(csv([-1]))
    source = started(follow, feed, csv(range(100)))
    source.stop()
    if is_first_release:
        source.position = first_release_position(feed, csv(range(100)))
    append(feed, csv_lines([100]))
    for count in range(rotations):
        feed.rename(files / f"in.csv.{rotations - count}")
        feed.write_bytes(csv([101 + count]))
    source.files = shutil.copytree(files, files.with_name("copy"))
    for index, path in enumerate(sorted(source.files.iterdir())):
        age(path, copy_age - index)
    assert source.drain() == [*range(101 + rotations)]
    (source.files / "in.csv").rename(source.files / "in.csv.0")
    (source.files / "in.csv").write_bytes(csv([101 + rotations]))
    assert (source.drain(), source.warnings) == ([*range(102 + rotations)], [])


def test_a_position_of_the_first_release_behind_a_link_that_has_moved(follow, files, feed):
    (files / "a.csv").write_bytes(csv([1, 2]))
    (files / "b.csv").write_bytes(csv([3]))
    point(feed, "b.csv")
    source = follow("in.csv")
    source.position = first_release_position(files / "a.csv", csv([1]))
    assert (source.drain(), source.warnings) == ([2, 3], [])


def test_a_changed_url_goes_on_in_the_same_bytes_and_otherwise_starts_anew(follow, files, feed):
    source = started(follow, feed, csv([1]))
    source.stop()
    feed.rename(files / "moved.csv")
    append(files / "moved.csv", csv_lines([2]))
    source.name = "moved.csv"
    assert (source.drain(), source.warnings) == ([1, 2], [])
    source.stop()
    append(files / "moved.csv", csv_lines([666]))
    (files / "other.jsonl.1").write_text('{"n": 666, "ts": "2026-01-05"}\n')
    (files / "other.jsonl").write_text('{"n": 3, "ts": "2026-01-05"}\n')
    source.name = "other.jsonl"
    assert source.drain() == [1, 2, 3]
    [warning] = source.warnings
    assert "moved.csv" in warning


def test_changed_options_apply_from_the_position_on(follow, feed):
    feed.write_bytes(csv([1]).replace(b",", b";"))
    source = follow("in.csv")
    source.options = "WITH (delimiter = ',')"
    assert source.drain() == []
    source.stop()
    source.options = "WITH (delimiter = ';')"
    append(feed, csv_lines([2]).replace(b",", b";"))
    assert source.drain() == [2]


# Parquet


def parquet(numbers):
    rows = pa.table({"n": pa.array(numbers, pa.int32()), "ts": [datetime(2026, 1, 5)] * len(numbers)})
    pq.write_table(rows, data := pa.BufferOutputStream(), compression="none", use_dictionary=["ts"])
    return data.getvalue().to_pybytes()


def test_a_parquet_file_that_differs_only_in_its_middle_is_read(follow, files, settle):
    old = [*range(5000)]
    new = [*old[:2500], 7, *old[2501:]]
    assert sample_digest(parquet(old)) == sample_digest(parquet(new))
    source = started(follow, path := files / "in.parquet", parquet(old))
    for size in (0, 9000, None):
        path.write_bytes(parquet(new)[:size])
        settle(source)
    assert (source.numbers, source.warnings) == (old + new, [])


def test_an_unchanged_parquet_file_is_not_read_or_hashed_again(follow, files, settle, monkeypatch):
    source = started(follow, path := files / "in.parquet", parquet([1, 2]))
    path.touch()
    settle(source)
    shutil.copy(path, files / "copy").rename(path)
    settle(source)
    monkeypatch.delattr("hashlib.file_digest")
    assert settle(source) == [1, 2]


def test_a_file_that_never_becomes_parquet_is_an_error(follow, files):
    source = started(follow, path := files / "in.parquet", b"PAR1")
    age(path, 100)
    with pytest.raises(ConnectorError, match="cannot be read as Parquet"):
        source.drain()


def test_a_parquet_position_of_the_first_release(follow, files):
    (files / "in.parquet").write_bytes(data := parquet([1, 2, 3]))
    source = follow("in.parquet")
    source.position = {"digest": sample_digest(data), "rows": 2, "of": 3, "shown": "in.parquet, row 2"}
    assert source.drain() == [3]


@pytest.mark.parametrize("is_linked", [False, True])
def test_a_parquet_file_that_gives_way_before_it_is_finished(follow, files, settle, is_linked):
    (files / "a.parquet").write_bytes(parquet(range(70_000)))
    point(files / "in.parquet", "a.parquet")
    source = follow("in.parquet")
    while not source.numbers:
        source.step()
    if is_linked:
        (files / "b.parquet").write_bytes(parquet([-1]))
        point(files / "in.parquet", "b.parquet")
    else:
        (files / "a.parquet").write_bytes(parquet([-1]))
    assert settle(source) == settle(source) == [*range(70_000 if is_linked else 65_536), -1]
    assert len(source.warnings) == (0 if is_linked else 1)


# Packet captures


def capture(*records, snap_length=65_535):
    return struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, snap_length, 1) + b"".join(records)


def record(wire, captured=60, fraction=0):
    return struct.pack("<IIII", 1767603600, fraction, captured, wire) + bytes(captured)


@pytest.mark.parametrize(
    ("odd", "length", "time"),
    [
        (record(40), 40, "09:00:00"),
        (record(0), 0, "09:00:00"),
        (record(0, captured=0), 0, "09:00:00"),
        (record(2**32 - 1), None, "09:00:00"),
        (record(60, fraction=2**32 - 1), 60, "09:00:01"),
        (record(500_000, captured=500_000), 500_000, "09:00:00"),
    ],
    ids=["longer than the wire", "no wire length", "empty", "huge wire length", "fraction", "large"],
)
def test_an_odd_packet_record_is_read(follow, files, settle, odd, length, time):
    data = capture(odd, record(61), odd, record(62), snap_length=1 << 20)
    source = started(follow, path := files / "in.pcap", data[:-80], "length")
    assert len(json.dumps(source.position)) < 2000
    append(path, data[-80:])
    assert settle(source) == [length, 61, length, 62]
    assert str(source.times[0].time()) == time


def test_a_capture_that_stopped_the_first_release_goes_on(follow, files):
    (path := files / "in.pcap").write_bytes(data := capture(record(61), record(40), record(62)))
    source = follow("in.pcap", "length")
    decoder = {"header": data[:24].hex(), "pending": (record(40) + record(62)).hex(), "count": 1}
    source.position = first_release_position(path, data) | {"decoder": decoder}
    assert source.drain() == [40, 62]


@pytest.mark.parametrize("damage", [b"\xff" * 40, bytes(40), capture()], ids=["ones", "zeros", "file header"])
def test_a_damaged_capture_is_reported_and_holds_the_source_only_until_the_next(follow, files, damage):
    source = started(follow, path := files / "in.pcap", capture(record(61), damage), "length")
    assert source.numbers == [61]
    assert "damaged" in source.refusals[0]
    append(path, record(62))
    with pytest.raises(SqlError, match="damaged"):
        source.drain()
    path.rename(files / "in.pcap.1")
    path.write_bytes(capture(record(63)))
    assert (source.drain(), len(source.warnings)) == ([61, 63], 1)


# XML


def test_xml_is_followed_from_any_byte(follow, files, monkeypatch):
    path, source = files / "in.xml", follow("in.xml")
    source.options = "WITH (row = 'q')"
    path.write_bytes(b"<?xml version='1.0' encoding='latin1'?><f><title>x</title>")
    assert source.drain() == []
    assert source.warnings == [
        'the XML has had no element "q" so far, which the option row names; the elements seen are f, title'
    ]
    for piece in (b"<q n='1'/><q><n>", b"2</n><x>\xe9", b"</x></", b"q><q n='3'>\n<q n='4'/>"):
        source.stop()
        append(path, piece)
        source.drain()
    assert (source.numbers, source.refusals) == ([1, 2], [])
    monkeypatch.setattr("tailrace.connectors.files.text_source._OPEN_QUOTE_SECONDS", 0)
    assert (source.drain(), source.refusals) == ([1, 2, 4], ["invalid XML: the row has no end tag"])
