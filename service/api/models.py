"""The models that `tune_model` has tuned."""

from anyio import to_thread
from fastapi import APIRouter, HTTPException

from polyevo.service.api import problems
from polyevo.service.api.context import TheService
from polyevo.service.documents import Page
from polyevo.service.store import models

router = APIRouter(prefix="/models", tags=["models"])


@router.get("")
def list_models(service: TheService) -> Page[models.ModelSummary]:
    """The last 200 to be tuned, the latest first. There is only one page."""
    with service.database.read() as connection:
        return Page(items=models.list_models(connection), next=None)


@router.get("/{model_id}", responses=problems.documented({404: "There is no such model."}))
def get_model(model_id: str, service: TheService) -> models.ModelDetail:
    """One model, with its kernels by their share of the time."""
    with service.database.read() as connection:
        if found := models.find(connection, model_id):
            return found
    raise HTTPException(404, f"there is no model {model_id!r}")


@router.post("", status_code=204, responses=problems.documented(problems.OF_A_BODY))
async def share_model(offer: models.ModelOffer, service: TheService) -> None:
    """Keep a model, in place of an earlier one with its id."""

    def keep() -> None:
        with service.database.write() as connection:
            models.keep(connection, offer)

    await to_thread.run_sync(keep, limiter=service.writers)
