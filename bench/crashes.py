"""Kill a loaded server many times, and compare every table with that of a server that was left alone."""

import argparse
import tempfile
from pathlib import Path

from tests import crashes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=100)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        kills, rows = crashes.compare(Path(folder), arguments.seed, arguments.kills, rows_per_kill=4000)
    for how, count in sorted(kills.items()):
        print(f"{count:4}  {how}")
    print(f"{kills.total()} kills; {rows:,} rows in {len(crashes.TABLES)} tables, none lost or doubled")


if __name__ == "__main__":
    main()
