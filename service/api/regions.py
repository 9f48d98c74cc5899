"""Sharing what `tune_model` has learnt of a model's regions."""

import json
from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, Query
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from polyevo.service.api import problems
from polyevo.service.api.context import TheService
from polyevo.service.documents import Document
from polyevo.service.results import MOST_FAMILIES
from polyevo.service.store import regions

router = APIRouter(prefix="/regions", tags=["models"])

_MOST_CONTENT_BYTES = 4096
_DIGEST = "[0-9a-f]{32}"


def _small(content: dict[str, Any]) -> dict[str, Any]:
    if len(json.dumps(content, allow_nan=False)) > _MOST_CONTENT_BYTES:
        raise ValueError(f"a region's content may take {_MOST_CONTENT_BYTES:,} bytes as JSON")
    return content


Digest = Annotated[str, Field(pattern=f"^{_DIGEST}$")]
Content = Annotated[dict[str, Any], AfterValidator(_small)]


class RegionScope(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    device: str = Field(pattern=r"^[ -~]{1,200}$", examples=["cpu-avx2-8t-9f86d081"])
    """A device's id."""
    library: str = Field(pattern=r"^[ -~]{1,200}$", examples=["torch 2.13.0+cpu"])
    """What the regions were timed against."""


class RegionQuery(RegionScope):
    families: str = Field(pattern=f"^{_DIGEST}(,{_DIGEST})*$", max_length=33 * MOST_FAMILIES, examples=["0" * 32])
    """Separated by commas, and 200 at most."""


class RegionOffer(RegionScope):
    families: dict[Digest, dict[Digest, Content]]
    """By family and then by region, an object of 4,096 bytes at most."""


class RegionsDocument(Document):
    families: dict[str, dict[str, dict[str, Any]]] = Field(examples=[{}])


@router.get("")
def list_regions(query: Annotated[RegionQuery, Query()], service: TheService) -> RegionsDocument:
    """What has been shared of these families of regions. One of which nothing is known is left out."""
    with service.database.read() as connection:
        found = regions.of_families(connection, query.device, query.library, query.families.split(","))
    return RegionsDocument.model_validate({"families": found})


@router.post("", status_code=204, responses=problems.documented(problems.OF_A_BODY))
async def share_regions(offer: RegionOffer, service: TheService) -> None:
    """Keep these regions' contents, in place of any earlier ones."""

    def share() -> None:
        with service.database.write() as connection:
            regions.share(connection, offer.device, offer.library, offer.families)

    await to_thread.run_sync(share, limiter=service.writers)
