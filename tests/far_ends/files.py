import gzip
import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq

from tests.far_ends.common import TS, csv_lines, numbers_in


class CsvFile:
    """Its way to drop a connection is to be rotated."""

    def __init__(self, stack, files):
        self.source, self.sink = "FROM 'file:in.csv' INTO s", "FROM s TO 'file:out/rows.csv'"
        self.files, self.rotations = files, 0

    def give(self, numbers):
        with (self.files / "in.csv").open("ab") as file:
            file.write(b"n,ts\n" * (not file.tell()) + csv_lines(numbers))

    def give_poison(self):
        self.give(["\0\xff"])

    def taken(self):
        return [n for path in self.files.glob("out/*") for n in numbers_in(path.read_text())]

    def drop(self):
        self.rotations += 1
        for path in filter(Path.exists, (self.files / "in.csv", self.files / "out/rows.csv")):
            path.rename(f"{path}-{20260100 + self.rotations}")


class JsonFile:
    """It is rotated by copying and truncating."""

    def __init__(self, stack, files):
        self.source, self.sink = "FROM 'file:in.jsonl' INTO s", "FROM s TO 'file:out.jsonl'"
        self.path, self.out = files / "in.jsonl", files / "out.jsonl"
        self.out.touch()

    def give(self, numbers):
        with self.path.open("a") as file:
            file.writelines(json.dumps({"n": n, "ts": TS}) + "\n" for n in numbers)

    def give_poison(self):
        with self.path.open("a") as file:
            file.write('{"n": 1, "ts\n')

    def taken(self):
        return [json.loads(line)["n"] for line in self.out.read_text().splitlines(True) if line[-1] == "\n"]

    def drop(self):
        if self.path.exists():
            shutil.copy(self.path, f"{self.path}-{20260100 + len([*self.path.parent.iterdir()])}")
            self.path.write_text("")


class FolderOfFiles:
    """Its way to drop a connection is to have some of its files renamed."""

    def __init__(self, stack, files):
        self.source, self.folder, self.count = "FROM 'file:in' INTO s", files / "in", 0

    def give(self, numbers):
        self.folder.mkdir(exist_ok=True)
        # They are enough for the position to need pages.
        for start in range(0, len(numbers), size := max(len(numbers) // 6, 1)):
            self.count += 1
            data, is_compressed = b"n,ts\n" + csv_lines(numbers[start : start + size]), self.count % 2
            path = self.folder / f"{self.count}.csv{'.gz' * is_compressed}"
            path.write_bytes(gzip.compress(data) if is_compressed else data)

    def give_poison(self):
        self.give(["\0\xff"])

    def drop(self):
        for path in list(self.folder.iterdir())[::4]:
            path.rename(path.with_name(f"x{path.name}"))


class ParquetFiles:
    def __init__(self, stack, files):
        self.sink, self.files = "FROM s TO 'file:out.parquet' WITH (linger = '10 ms')", files

    def taken(self):
        return [n for path in self.files.glob("out-*.parquet") for n in pq.read_table(path)["n"].to_pylist()]

    def drop(self):
        pass
