"""A folder that a release left in mid-window goes on as it did under that release. See formats/mid_window/."""

import json
import tarfile
from pathlib import Path

import pytest

from tests.formats.mid_window.resume import resume

ARCHIVES = sorted((Path(__file__).parent / "formats/mid_window").glob("*.tar.xz"))


@pytest.mark.parametrize("name", ["stopped", "killed"])
@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_a_folder_in_mid_window_gives_the_recorded_answers(archive, name, tmp_path):
    with tarfile.open(archive) as files:
        files.extractall(tmp_path, filter="data")
    recorded = json.loads((tmp_path / name / "answers.json").read_text())
    questions = [key for key in recorded if key.startswith(("TABLE ", "SELECT "))]
    # The release of format 1 refused every row below the clock. Each feed is named for its stream.
    refusals = [f"ALTER STREAM {feed.name} SET (lateness = '0')" for feed in sorted((tmp_path / "feeds").iterdir())]
    answers = resume(tmp_path, name, questions, upgrade_steps=refusals if archive.name == "1.tar.xz" else ())
    # An MQTT source showed no position in format 1. Now it shows its session, which must be the one that it had.
    session = json.loads((tmp_path / name / "far_ends.json").read_text())["mqtt_session"]
    recorded["positions"] = [
        [*row[:-1], f"client id {session}"] if row[0] == "mqtt_source" else row for row in recorded["positions"]
    ]
    differing = [key for key in recorded if answers[key] != recorded[key]]
    for key in differing:
        assert answers[key] == recorded[key], differing
    log = (tmp_path / name / "log").read_text()
    assert "Traceback" not in log
    assert "runtime WARNING" not in log
