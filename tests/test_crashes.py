"""kill -9 at random moments under load changes no table."""

import pytest

from tests import crashes


@pytest.mark.parametrize("seed", [1, 2])
def test_tables_equal_those_of_an_undisturbed_run(seed, tmp_path):
    crashes.compare(tmp_path, seed, kills=8, rows_per_kill=4000)
