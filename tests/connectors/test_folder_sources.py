"""A source that takes each new file in a folder, with no server. A file that is `put` there has settled."""

import bz2
import gzip
import io
import json
import lzma
import os
import shutil
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tailrace.connectors.files.access import OpenFile
from tailrace.connectors.files.folders import memory, reading, scanning, writers
from tailrace.connectors.interface import ConnectorError
from tests.connectors.file_drivers import Source, age, append, csv
from tests.connectors.helpers import STREAM, ask
from tests.far_ends import TS, csv_lines
from tests.harness import wait_until


@pytest.fixture
def folder(files):
    (files / "in").mkdir()
    return files / "in"


@pytest.fixture
def source(files, folder, monkeypatch):
    monkeypatch.setattr(scanning, "_FULL_SCAN_SECONDS", 0)
    monkeypatch.setattr(scanning, "_FULL_SCAN_SHARE", float("inf"))
    # However slow the machine, a file settles only when it is given an old time.
    monkeypatch.setattr("tailrace.connectors.files.folders.folder.CLOSED_SECONDS", 500)
    monkeypatch.setattr("tailrace.connectors.files.folders.folder.UNSURE_SECONDS", 500)
    yield (running := Source(files, "in"))
    running.close()


@pytest.fixture(params=["running", "restarted"])
def look(request, source):
    """Return the numbers that are new."""

    def look():
        before = len(source.numbers)
        source.stop() if request.param == "restarted" else None
        return source.drain()[before:]

    return look


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    age(path, 1000)
    return path


def parquet(numbers, **more):
    pq.write_table(pa.table({"n": numbers, **more}), data := io.BytesIO())
    return data.getvalue()


def test_each_file_has_its_own_format_and_header_and_they_come_in_order(source, folder):
    rows = [{"ts": TS, "n": n} for n in range(10)]
    put(folder / "10.parquet", parquet([7], ts=[TS]))
    put(folder / "9/a.json", json.dumps(rows[5:7], indent=1).encode())
    put(folder / "1.CSV", f"ts;n\n{TS};0".encode())
    put(folder / "2.csv.gz", gzip.compress(csv([1])))
    put(folder / "3.tsv.bz2", bz2.compress(csv([2]).replace(b",", b"\t")))
    put(folder / "4.jsonl.xz", lzma.compress(json.dumps(rows[3]).encode()))
    put(folder / "5.csv.zst", pa.compress(csv([4]), "zstd", asbytes=True))
    put(folder / os.fsdecode(b"\xff.csv"), csv([8]))
    for name in ("a.csv.tmp", "a.csv.part", ".a.csv", "_SUCCESS", "_temporary/0/a.csv", "a.csv~", "README.md", "b.md"):
        put(folder / name, csv([-1]))
    (folder / "link.csv").symlink_to(folder / "a.csv.tmp")
    os.mkfifo(folder / "pipe.csv")
    assert source.drain() == list(range(9))
    [warning] = source.warnings
    assert '"in/README.md" are left for their suffix' in warning


@pytest.mark.parametrize(
    ("url", "options", "expected"),
    [
        ("in/*.csv", "", [1]),
        ("in/**/*.csv", "", [1, 3]),
        ("in/*.txt", "", [2]),
        ("in/d=*", "", [3]),
        ("*/*/*.gz", "", [4]),
        ("in/", "WITH (delimiter = ',')", [1, 3, 4]),
        (".", "WITH (format = 'csv')", [1, 2, 3]),
    ],
)
def test_a_glob_picks_files(source, folder, url, options, expected):
    for number, name in enumerate(["a.csv", "b.txt", "d=1/c.csv"], 1):
        put(folder / name, csv([number]))
    put(folder / "e/f.json.gz", gzip.compress(json.dumps({"n": 4, "ts": TS}).encode()))
    source.name, source.options = url, options
    assert source.drain() == expected


def test_a_file_is_read_once_whatever_is_done_to_it(source, folder, look):
    path = put(folder / "m.csv", csv([1, 2]))
    assert look() == [1, 2]
    path.touch()
    assert look() == []
    (path := path.rename(put(folder / "done/x.csv", b""))).touch()
    assert look() == []
    put(folder / "done/x.csv.gz", gzip.compress(path.read_bytes()))
    path.unlink()
    assert look() == []
    shutil.copytree(folder.rename(folder.with_name("old")), folder)
    assert look() == []
    put(folder / "a.csv", csv([3]))
    assert look() == [3]
    put(folder / "a.csv", csv([4]))
    assert look() == [4]
    assert source.warnings.pop().startswith('"in/a.csv" was replaced, and is read from its start')
    # Equal rows in another file are other rows, also if that has got the inode of the first.
    (folder / "a.csv").unlink()
    put(folder / "b.csv", csv([4]))
    assert look() == [4]
    (folder / "b.csv").rename(folder / "c.csv")
    put(folder / "b.csv", csv([5]))
    assert look() == [5]
    put(folder / "new.tmp", csv([5, 6])).rename(folder / "b.csv")
    assert (look(), source.warnings) == ([6], [])


@pytest.mark.parametrize("stays_open", [True, False])
@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.csv.gz", "a.parquet"])
def test_a_file_that_is_being_written_is_neither_cut_short_nor_read_twice(source, folder, look, name, stays_open):
    with OpenFile(put(folder / ".probe", b"")) as probe:
        if stays_open and writers.has_writer(probe) is None:
            pytest.skip("this file system does not say whether a file is open")
    numbers = [100, 200, 300]
    data = {
        "a.csv": b"ts,n" + b"".join(f"\n{TS},{n}".encode() for n in numbers),
        "a.json": json.dumps([{"n": n, "ts": TS} for n in numbers]).encode(),
        "a.csv.gz": gzip.compress(csv(numbers)),
        "a.parquet": parquet(numbers, ts=[TS] * 3),
    }[name]
    # The second time, it is copied over itself.
    for _ in range(2):
        file = (folder / name).open("wb", buffering=0)
        for part in (data[: len(data) // 2], data[len(data) // 2 : -1], data[-1:]):
            if stays_open:
                file.write(part)
                age(folder / name, 1000)
            else:
                file.close()
                append(folder / name, part)
            look()
        file.close()
        age(folder / name, 1000)
        look()
        assert (source.numbers, source.refusals, source.warnings) == (numbers, [], [])


def test_a_last_line_with_no_newline_waits_and_keeps_its_turn(source, folder, look):
    (folder / "a.csv").write_bytes(f"ts,n\n{TS},1\n{TS},2".encode())
    put(folder / "b.csv", csv([3]))
    assert look() == [1]
    age(folder / "a.csv", 1000)
    assert look() == [2, 3]
    append(folder / "a.csv", f"\n{TS},4".encode())
    age(folder / "a.csv", 1000)
    assert (look(), source.warnings) == ([4], [])
    append(folder / "a.csv", b"0\n")
    assert look() == [40]
    assert "one row was cut short" in source.warnings[0]


def test_a_last_line_that_is_surely_whole_does_not_wait(source, folder, look):
    (folder / "a.json").write_text(json.dumps({"n": 1, "ts": TS}))
    (folder / "b.csv").write_bytes(csv([2]).strip())
    with OpenFile(folder / "b.csv") as file:
        if writers.has_writer(file) is None:
            pytest.skip("this file system does not say whether a file is open")
    # A rename within the tick of the last write would not show, so the file is given a time, as by rsync.
    age(folder / "b.csv", 1)
    assert look() == [1, 2]
    append(folder / "a.json", b"\n" + json.dumps({"n": 3, "ts": TS}).encode() + b"\n")
    assert (look(), source.warnings) == ([3], [])


def test_commas_in_a_tsv_file_part_nothing(source, folder):
    put(folder / "a.tsv", f"1,{TS}\n2\t{TS}\n".encode())
    assert source.drain() == [2]


def test_a_new_file_that_waits_holds_up_no_older_one(source, folder):
    (folder / "b.csv").write_bytes(csv([1]).strip())
    assert source.drain() == []
    (folder / "a.csv").write_bytes(csv([2]).strip())
    age(folder / "b.csv", 1000)
    assert source.drain() == [1]


def test_a_damaged_file_is_reported_once_and_read_when_it_is_mended(source, folder, look):
    put(folder / "a.csv.gz", gzip.compress(csv([1]))[:-3])
    put(folder / "b.parquet", parquet([2], ts=[TS])[:-3])
    put(folder / "c.csv", b"ts,x\n" + csv_lines([3]))
    put(folder / "d.csv", csv([4]))
    assert (look(), look()) == ([4], [])
    assert [each.partition(" cannot be read")[0] for each in source.warnings] == [
        f'"in/{name}"' for name in ("a.csv.gz", "b.parquet", "c.csv")
    ]
    put(folder / "a.csv.gz", gzip.compress(csv([1])))
    put(folder / "b.parquet", parquet([2], ts=[TS]))
    source.stop()
    source.options = "WITH (datestyle = 'DMY')"
    put(folder / "c.csv", csv([3]))
    assert (look(), len(source.warnings)) == ([1, 2, 3], 3)


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet"])
def test_a_restart_in_the_middle_of_a_file(source, folder, monkeypatch, name):
    monkeypatch.setattr(reading, "_CHUNK_BYTES", 100)
    monkeypatch.setattr(reading, "_BATCH_ROWS", 4)
    monkeypatch.setattr("tailrace.connectors.files.folders.source._PIECE_EVENTS", 1)
    data = parquet(range(12), ts=[TS] * 12) if "parquet" in name else csv(range(12))
    put(folder / name, gzip.compress(data) if "gz" in name else data)
    while len(source.numbers) < 12:
        before = len(source.numbers)
        while len(source.numbers) == before:
            assert source.step()
        source.stop()
    assert source.drain() == list(range(12))
    put(folder / "b.csv", csv(range(12)))
    source.step()
    source.stop()
    (folder / "b.csv").unlink()
    source.drain()
    assert source.warnings == ['"in/b.csv" was removed or replaced before its end was read, so rows may be lost']


def test_a_deleted_file_is_read_to_its_end(source, folder):
    (folder / "a.csv").write_bytes(csv([1, 2]).strip())
    assert source.drain() == [1]
    (folder / "a.csv").unlink()
    assert (source.drain(), source.warnings) == ([1, 2], [])


def test_a_subfolder_gives_the_column_that_its_files_leave_out(source, folder):
    put(folder / "ts=2026-01-05/a.parquet", parquet([1]))
    put(folder / "ts=2026-01-06 09%3A30/region=x/a.jsonl", b'{"n": 2}\n')
    put(folder / "ts=2026-01-07/a.csv", csv([3]))
    assert source.drain() == [1, 2, 3]
    assert source.times == [datetime(2026, 1, 5), datetime(2026, 1, 6, 9, 30), datetime.fromisoformat(TS)]


def test_the_position_stays_small_and_its_pages_bounded(source, folder, monkeypatch):
    for name, value in {"_MOST_RECENT": 2, "_PAGE_ENTRIES": 4, "KEPT_GONE": 3}.items():
        monkeypatch.setattr(memory, name, value)
    put(folder / "stays.csv", csv([0]))
    for number in range(1, 40):
        path = put(folder / f"{number}.csv", csv([number]))
        source.drain()
        path.unlink()
        source.stop()
        kept = sum(len(json.loads(source.pages[each])) for each in range(*source.position["pages"]))
        assert len(source.position["files"]) <= 2 and kept <= 13
    put(folder / "38.csv", csv([38]))
    assert sorted(source.drain()) == list(range(40))


def test_a_folder_that_is_missing_is_waited_for(source, folder):
    folder.rmdir()
    with pytest.raises((ConnectorError, OSError)):
        source.drain()
    put(folder / "a.csv", csv([1]))
    assert source.drain() == [1]
    folder.rename(folder.with_name("away"))
    with pytest.raises(ConnectorError, match="there is no folder"):
        source.drain()
    folder.with_name("away").rename(folder)
    assert (source.drain(), source.warnings) == ([1], [])


def test_refused_rows_name_their_file(server, folder):
    put(folder / "a.csv", csv([1, "x", -1]) + b"2,2999-01-01\n")
    ask(server, f"{STREAM}; CREATE TABLE t (n integer CHECK (n > 0), ts timestamp)")
    ask(server, "CREATE SOURCE a FROM 'file:in/' INTO s; CREATE SOURCE b FROM 'file:in/*' INTO t")
    wait_until(lambda: len(ask(server, "TABLE tcq_rejected")) == 4)
    assert all('(file "in/a.csv")' in str(row) for row in ask(server, "TABLE tcq_rejected"))
