import pytest

from polyevo.service.store.database import Database
from tests.servers import KINDS, new_database


@pytest.fixture(params=KINDS)
def database_url(request, home, monkeypatch):
    """Of a database with no schema yet, of each kind. It is the test's POLYEVO_DATABASE_URL too."""
    url = new_database(request.param, home)
    monkeypatch.setenv("POLYEVO_DATABASE_URL", url)
    return url


@pytest.fixture
def database(database_url):
    with Database.open(database_url) as database:
        yield database
