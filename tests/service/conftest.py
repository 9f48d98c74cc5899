import pytest

from polyevo._core.settings import settings
from polyevo.service.store.database import Database


@pytest.fixture
def database(home):
    with Database.open(settings().database_url) as database:
        yield database
