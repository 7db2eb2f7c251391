"""Small runs of the benchmarks' applications, with every answer checked by their own validators."""

from bench import streambench
from bench.linear_road import run as linear_road
from bench.linear_road import traffic, validator
from bench.nexmark import events
from bench.nexmark import run as nexmark
from tests.harness import Server


def test_linear_road(server, tmp_path):
    source = traffic.Traffic(2, scale=0.2, miles=8)
    seconds = linear_road.write_input(tmp_path, source.steps(0, 540))
    linear_road.run(server, tmp_path, seconds, traffic.history(2, source.vehicles))
    verdicts = validator.validate(tmp_path, 2, source.vehicles)
    assert all(each.telling and not each.wrong for each in verdicts.values()), verdicts

    balances = tmp_path / "balances.csv"
    first, second, *rest = balances.read_text().splitlines()
    balances.write_text("\n".join([f"{first}1", *rest]))
    assert second and validator.validate(tmp_path, 2, source.vehicles)["balances"].wrong == 2


def test_nexmark(server, tmp_path):
    nexmark.run(server, tmp_path, events.write_events(tmp_path, 105_000), nexmark.QUERIES)
    checker = nexmark.Checker(tmp_path)
    assert len([checker.check(server, name) for name in nexmark.QUERIES]) == 23


def test_nexmark_through_the_egress_port(server, tmp_path):
    rows, checker = events.write_events(tmp_path, 10_000), nexmark.Checker(tmp_path)
    nexmark.run_to_file(server, tmp_path, rows, "q8", checker.count("q8"))
    assert checker.check_files(tmp_path / "found.csv", "q8")


def test_streambench(tmp_path):
    (files := tmp_path / "files").mkdir()
    with Server(tmp_path, "--files", files) as server:
        streambench.from_capture(server, files, 30_000, 320)
