"""Each script in examples/ prints what the file beside it has."""

import subprocess
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parent.parent / "examples").glob("*/*.out"))


@pytest.mark.parametrize("expected", EXAMPLES, ids=lambda path: path.stem)
def test_example(expected, server, psql):
    address = ["-h", "127.0.0.1", "-p", str(server.ports["sql"])]
    command = [psql, *address, "-Xq", "-v", "ON_ERROR_STOP=1", "-f", expected.with_suffix(".sql").name]
    run = subprocess.run(command, cwd=expected.parent, capture_output=True, text=True, timeout=60, check=False)
    assert (run.returncode, run.stdout) == (0, expected.read_text()), run.stderr
