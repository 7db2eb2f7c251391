import json
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.formats.numerics import CUT, HERE, define, feed, printed
from tests.harness import Server

checkout = Path(sys.argv[1]).resolve()
with tempfile.TemporaryDirectory() as scratch:
    for name, end in (("stopped", Server.stop), ("killed", Server.kill)):
        (folder := Path(scratch) / name).mkdir()
        with Server(
            folder, "--snapshot-rows", "60", prefix=("env", "-C", checkout, f"PYTHONPATH={checkout}")
        ) as server:
            define(server)
            feed(server, 0, CUT - 20)
            feed(server, CUT - 20, CUT)
            (folder / "printed.json").write_text(json.dumps(printed(server)))
            end(server)
        server.log.unlink()
    with tarfile.open(HERE / "1.tar.xz", "w:xz") as archive:
        archive.add(scratch, ".")
