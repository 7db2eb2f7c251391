import contextlib

import pytest

from tests.connectors.postgres.drivers import Database
from tests.far_ends.postgres import Cluster


def started(stack, *flags):
    cluster = Cluster(stack, *flags)
    cluster.sql.execute("CREATE ROLE reader LOGIN; CREATE ROLE writer LOGIN")
    return cluster


@pytest.fixture(scope="package")
def cluster():
    with contextlib.ExitStack() as stack:
        yield started(stack)


@pytest.fixture(scope="package")
def primary_and_standby():
    """Prepared transactions are off by default, so these have them on."""
    with contextlib.ExitStack() as stack:
        primary = started(stack, "--max_prepared_transactions=2")
        yield primary, Cluster(stack, "--max_prepared_transactions=2", primary=primary)


@pytest.fixture
def db(cluster):
    with contextlib.ExitStack() as stack:
        yield Database(cluster, stack)


@pytest.fixture
def other_db(primary_and_standby):
    with contextlib.ExitStack() as stack:
        yield Database(primary_and_standby[0], stack)
