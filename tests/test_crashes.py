"""kill -9 at random moments under load changes no table."""

from tests import crashes


def test_tables_equal_those_of_an_undisturbed_run(tmp_path):
    crashes.compare(tmp_path, seed=1, kills=8, rows_per_kill=4000)
