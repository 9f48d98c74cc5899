"""Who measures."""

from fastapi import APIRouter

from polyevo.service.api.context import PAGE_SIZE, After, Limit, TheService, page
from polyevo.service.documents import Page
from polyevo.service.store import workers

router = APIRouter(tags=["server"])


@router.get("/workers")
def list_workers(service: TheService, after: After = None, limit: Limit = PAGE_SIZE) -> Page[workers.Worker]:
    """Those heard from in the last day, newest first."""
    with service.database.read() as connection:
        return page(workers.list_workers(connection, after, limit + 1), limit)
