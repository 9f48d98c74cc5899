"""The models that `tune_model` has tuned: which kernels each runs, how often and for how long."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import Connection, Row, delete, insert, select

from polyevo.service.documents import DeviceId, Document, Instant, KernelId
from polyevo.service.results import MOST_MODEL_KERNELS
from polyevo.service.store.database import now
from polyevo.service.store.tables import kernels, models

MOST_MODELS = 200

_Label = Annotated[str, Field(min_length=1, max_length=200)]
_CallSeconds = Annotated[float, Field(ge=0, le=1e9, examples=[0.00021])]


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)


class ModelKernel(_Strict):
    kernel_id: Annotated[KernelId, Field(max_length=200)]
    name: _Label = Field(examples=["fused_addmm_gelu"])
    operators: Annotated[list[_Label], Field(max_length=200, examples=[["addmm", "gelu"]])]
    """PyTorch's, which it replaces."""
    shapes: list[list[Annotated[int, Field(ge=0, lt=2**63)]]] = Field(examples=[[[1024, 768], [768, 3072]]])
    """Of the tensors that it reads, as the model first had them."""
    count: int = Field(ge=1, lt=2**31, examples=[12])
    """Of its calls, in the model's runs."""
    seconds: _CallSeconds
    """For one call."""
    pytorch_seconds: _CallSeconds
    """For the operators that one call replaces."""


class ModelOffer(_Strict):
    id: str = Field(pattern="^[0-9a-f]{32}$", examples=["0" * 32])
    """A digest of its name, regions, device and library. So tuning it again replaces it."""
    name: _Label = Field(examples=["BertModel"])
    device: Annotated[DeviceId, Field(pattern=r"^[ -~]{1,200}$")]
    library: str = Field(pattern=r"^[ -~]{1,200}$", examples=["torch 2.13.0+cpu"])
    kernels: Annotated[list[ModelKernel], Field(max_length=MOST_MODEL_KERNELS)]
    """Those that it runs. What stays with PyTorch is not listed."""


class RankedKernel(ModelKernel):
    share: float = Field(examples=[0.31])
    """Its count times its seconds, over the model's `seconds`."""
    is_stored: bool
    """Whether `GET /kernels/{id}` has it. A kernel that was given no search may be unknown."""


class ModelSummary(Document):
    id: str = Field(examples=["0" * 32])
    name: str = Field(examples=["BertModel"])
    device: DeviceId
    library: str = Field(examples=["torch 2.13.0+cpu"])
    kernel_count: int
    seconds: float
    """Of all its kernels' calls, each timed alone."""
    pytorch_seconds: float
    """The same, of the operators that they replace."""
    updated: Instant


class ModelDetail(ModelSummary):
    kernels: list[RankedKernel]
    """The greatest share first."""


def keep(connection: Connection, model: ModelOffer) -> None:
    """In place of an earlier one with its id. Past `MOST_MODELS`, the oldest go."""
    row = model.model_dump(exclude={"device"}) | {"device_id": model.device, "updated": now(connection)}
    replace(connection, [row])


def replace(connection: Connection, rows: list[dict[str, Any]]) -> None:
    if rows:
        connection.execute(delete(models).where(models.c.id.in_(row["id"] for row in rows)))
        connection.execute(insert(models), rows)
        surplus = connection.scalars(select(models.c.id).order_by(models.c.updated.desc()).offset(MOST_MODELS))
        connection.execute(delete(models).where(models.c.id.in_(surplus.all())))


def list_models(connection: Connection) -> list[ModelSummary]:
    """The latest first."""
    rows = connection.execute(select(models).order_by(models.c.updated.desc()))
    return [ModelSummary.model_validate(_summary(row)) for row in rows]


def find(connection: Connection, model_id: str) -> ModelDetail | None:
    if (row := connection.execute(select(models).where(models.c.id == model_id)).first()) is None:
        return None
    summary, ids = _summary(row), {each["kernel_id"] for each in row.kernels}
    stored = set(connection.scalars(select(kernels.c.id).where(kernels.c.id.in_(ids))))
    ranked = [
        each
        | {"share": _total([each], "seconds") / (summary["seconds"] or 1), "is_stored": each["kernel_id"] in stored}
        for each in row.kernels
    ]
    return ModelDetail.model_validate(summary | {"kernels": sorted(ranked, key=lambda each: -each["share"])})


def _summary(row: Row[Any]) -> dict[str, Any]:
    totals = {name: _total(row.kernels, name) for name in ("seconds", "pytorch_seconds")}
    return row._asdict() | totals | {"device": row.device_id, "kernel_count": len(row.kernels)}


def _total(entries: list[dict[str, Any]], name: str) -> float:
    return float(sum(each["count"] * each[name] for each in entries))
