import contextlib

import pytest

from tests import far_ends
from tests.harness import Server


@pytest.fixture
def files(tmp_path):
    (tmp_path / "files").mkdir()
    return tmp_path / "files"


@pytest.fixture
def server(tmp_path, files):
    with Server(tmp_path, "--files", str(files)) as running:
        yield running
        assert not any(text in running.log.read_text() for text in ("Traceback", "hush")), running.log.read_text()


@pytest.fixture
def end(kind, files):
    with contextlib.ExitStack() as stack:
        yield getattr(far_ends, kind)(stack, files)
