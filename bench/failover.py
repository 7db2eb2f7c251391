"""How long answers stop when a node of a Ray cluster is killed, paused or added. Over 10 seconds is a failure."""

import json
import sys
import tempfile
from pathlib import Path

from tests.cluster import guard

MOST_SECONDS = 10.0


def main():
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "waits.json")
        if status := guard.run_module("tests.cluster.upsets", results, patience=600):
            sys.exit(status)
        waits = json.loads(results.read_text())
    print("| When | Seconds until a new tick is stored |\n|---|---|")
    for upset, seconds in waits.items():
        print(f"| {upset} | {seconds:.1f} |")
    if max(waits.values()) > MOST_SECONDS:
        sys.exit(f"answers stopped for over {MOST_SECONDS:g} s")


if __name__ == "__main__":
    main()
