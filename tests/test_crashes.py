"""kill -9 at random moments under load changes no table. bench/crashes.py is the long form."""

import pytest

from tests.crashes.kills import compare
from tests.crashes.workloads import MARKET, SHOP

# Each revision costs every query a round, so the shop has only some of its queries.
SHORT_FORMS = [MARKET, SHOP.only(["buyers", "best", "by_region", "balances", "interest"])]


@pytest.mark.parametrize("workload", SHORT_FORMS, ids=lambda each: each.name)
def test_tables_equal_those_of_an_undisturbed_run(workload, tmp_path):
    done, _ = compare(tmp_path, workload, seed=1, kills=4)
    assert done
