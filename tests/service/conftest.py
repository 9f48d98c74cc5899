import pytest

from polyevo.service.store.database import Database
from tests.servers import shared_postgres


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, home, monkeypatch):
    """Of a database with no schema yet, of each kind. It is the test's POLYEVO_DATABASE_URL too."""
    url = f"sqlite:///{home}/polyevo.db" if request.param == "sqlite" else shared_postgres().new_database()
    monkeypatch.setenv("POLYEVO_DATABASE_URL", url)
    return url


@pytest.fixture
def database(database_url):
    with Database.open(database_url) as database:
        yield database
