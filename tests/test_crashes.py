"""kill -9 at random moments under load changes no table. bench/crashes.py is the long form."""

import pytest

from tests.crashes.kills import compare
from tests.crashes.workloads import WORKLOADS


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda each: each.name)
def test_tables_equal_those_of_an_undisturbed_run(workload, tmp_path):
    done, _ = compare(tmp_path, workload, seed=1, kills=4)
    assert done
