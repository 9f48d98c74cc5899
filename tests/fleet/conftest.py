import sys

import pytest

from tests.fleet.rig import Rig
from tests.servers import Redis, shared_postgres


@pytest.fixture
def redis():
    with Redis() as redis:
        yield redis


@pytest.fixture
def database_url():
    return shared_postgres().new_database()


@pytest.fixture
def rig(tmp_path, redis, database_url):
    """It fails the test if a process is left once all that it started have been told to stop."""
    if sys.platform != "linux":
        pytest.skip("finds its processes in /proc")
    with Rig(tmp_path.resolve(), redis.url, database_url) as rig:
        yield rig
