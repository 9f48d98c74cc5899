"""Looking up the best options of a workload, or of many at once."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Header, HTTPException, Query, Response
from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import Connection

from polyevo._core.records import Device, SizeLimits, Workload
from polyevo.service.api import problems
from polyevo.service.api.context import Service, TheService, architecture, unknown_device
from polyevo.service.api.kernels import known_kernel, unknown_kernel
from polyevo.service.documents import BestDocument, Findings, Problem, SurveyDocument, VariantDocument
from polyevo.service.intake.inspector import AboutVariant
from polyevo.service.results import MOST_LOOKUPS, Best, Inventory, describe, layouts_fit
from polyevo.service.store import bests, jobs, lookup
from polyevo.service.store.misses import Wish

router = APIRouter(tags=["kernels"])

_NUMBER = "[0-9]{1,19}"
_TUPLES = f"^({_NUMBER}([x,]{_NUMBER})*)?$"
_EXTENT, _CONSTANT = (rf"{each}(\.\.{each})?" for each in (_NUMBER, f"-?{_NUMBER}"))
_SHAPES = f"^({_EXTENT}([x,]{_EXTENT})*)?$"
_CONSTANTS = f"^({_CONSTANT}(,{_CONSTANT})*)?$"
_DEVICE_ID = re.compile(r"([a-z]+)-(\w+)-([1-9][0-9]{0,5})t-[0-9a-f]+")
_SHAPES_SHOWN = 5


class _Sizes(BaseModel):
    # A misspelt `layouts` would otherwise get another workload's options.
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    shapes: str = Field("", pattern=_SHAPES, examples=["500x26x72,500x26x72"])
    """Of the inputs of rank 1 and more, in parameter order. An extent may be a range, as in `1..700x320`."""
    constants: str = Field("", pattern=_CONSTANTS, examples=["2,7"])
    """In parameter order. One may be a range too."""
    layouts: str = Field("", pattern=_TUPLES, examples=["0x1x2,0x2x1"])
    """Each shape's dimensions in memory, outermost first. By default, row-major."""


class BestQuery(_Sizes):
    device: str | None = Field(None, max_length=1000, examples=["cpu"])
    """A device's id, "cpu" or "cuda" where only one is known, or such as "cuda:sm_90". By default, the server's own."""


class VariantQuery(BestQuery):
    alias: str | None = Field(None, max_length=1000)
    """Whose names the text should have."""


class WorkloadQuery(_Sizes):
    kernel_id: str = Field(max_length=1000, examples=["k1-5d41402abc4b2a76b9719d91"])


class Lookups(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    device: str | None = Field(None, max_length=1000, examples=["cpu"])
    """As for `/best`."""
    workloads: list[WorkloadQuery] = Field([], max_length=MOST_LOOKUPS)
    surveys: list[Annotated[str, Field(max_length=1000)]] = Field([], max_length=MOST_LOOKUPS)
    """The ids of kernels."""


@router.get(
    "/kernels/{kernel_id}/best",
    response_model=BestDocument,
    responses={
        304: {"description": "The ETag in If-None-Match still holds."},
        **problems.documented({404: "Nothing is tuned for this or near it; `detail` says why."}),
    },
)
async def get_best(
    kernel_id: str,
    query: Annotated[BestQuery, Query()],
    service: TheService,
    if_none_match: Annotated[str, Header()] = "",
) -> Response:
    """The options to run a workload with. The answer has an ETag.

    An exact result comes before a tuned range that covers the workload, and a narrower range before a wider one.
    Without either, `origin` is "nearest": the options are those of the nearest shape, on this device
    or another of the same ISA.
    """

    def find(connection: Connection) -> Best:
        if (program := lookup.program_of(bests.query_of(connection), kernel_id)) is None:
            raise unknown_kernel(kernel_id)
        workload, device = _workload(program, query), _device(service, connection, query.device)
        best = lookup.best_for(bests.query_of(connection), workload, device)
        if not _is_tuned(best):
            service.misses.add(Wish(workload, _id_of(device, query.device)))
        if best:
            return best
        raise HTTPException(404, _why_untuned(connection, workload, device, query))

    return _tagged(BestDocument.of(await service.read_promptly(find)), if_none_match)


@router.post(
    "/lookups",
    response_model=Findings,
    responses=problems.documented(problems.OF_A_BODY | {404: "There is no such device."}),
)
async def look_up_many(lookups: Lookups, service: TheService) -> Response:
    """What `/best` and `/survey` give, for all the kernels of a model at once. The read token will do."""

    def find(begin: Callable[[], None], connection: Connection) -> tuple[str, list[Wish]]:
        begin()
        device, query = _device(service, connection, lookups.device), bests.query_of(connection)
        device_id, found, wishes = _id_of(device, lookups.device), list[BestDocument | None](), []
        for each in lookups.workloads:
            best = None
            if program := lookup.program_of(query, each.kernel_id):
                best = lookup.best_for(query, workload := _workload(program, each), device)
                if not _is_tuned(best):
                    wishes.append(Wish(workload, device_id))
            found.append(BestDocument.of(best) if best else None)
        surveys = [_survey(query, kernel_id, device_id) for kernel_id in lookups.surveys]
        return Findings(bests=found, surveys=surveys).model_dump_json(), wishes

    key = lookups.model_dump_json()
    body, missed = await service.joining.answer(key, lambda begin: service.read_promptly(partial(find, begin)))
    for wish in missed:
        service.misses.add(wish)
    return Response(body, media_type="application/json")


@router.get(
    "/kernels/{kernel_id}/variant",
    response_model=VariantDocument,
    responses=problems.documented({404: "There is no such kernel or device."}),
)
async def get_variant(
    kernel_id: str, query: Annotated[VariantQuery, Query()], service: TheService
) -> VariantDocument | Response:
    """The algorithm that a workload runs with the options of `/best`, or else with the default ones."""

    def question() -> tuple[AboutVariant, Device]:
        with service.database.read() as connection:
            kernel = known_kernel(connection, kernel_id, query.alias)
            workload, device = _workload(kernel.program, query), _device(service, connection, query.device)
            best = lookup.best_for(bests.query_of(connection), workload, device)
        return AboutVariant(kernel.source, workload, best), device

    answer = await service.compilations.variant(*await to_thread.run_sync(question))
    return problems.respond(answer) if isinstance(answer, Problem) else answer


@router.get(
    "/kernels/{kernel_id}/survey",
    response_model=SurveyDocument,
    responses={304: {"description": "The ETag in If-None-Match still holds."}},
)
async def get_survey(
    kernel_id: str,
    device: Annotated[str, Query(max_length=1000, description="A device's id.")],
    service: TheService,
    if_none_match: Annotated[str, Header()] = "",
) -> Response:
    """All that is tuned for a kernel on a device, so that a client need not ask at each new shape. It has an ETag.

    It is empty for a kernel or a device that is not known.
    """
    survey = await service.read_promptly(lambda connection: _survey(bests.query_of(connection), kernel_id, device))
    return _tagged(survey, if_none_match)


def _is_tuned(best: Best | None) -> bool:
    return best is not None and best.origin == "tuned"


def _survey(query: lookup.Query, kernel_id: str, device_id: str) -> SurveyDocument:
    program = lookup.program_of(query, kernel_id)
    found = lookup.inventory(query, kernel_id, program, device_id) if program else Inventory()
    return SurveyDocument.model_validate(found.to_json())


def _id_of(device: Device, name: str | None) -> str:
    """A stranger's model is not known, and so its id is only in the name that it gave."""
    return device.id if device.model else name or ""


def _tagged(document: BaseModel, if_none_match: str) -> Response:
    body = document.model_dump_json().encode()
    headers = {"ETag": f'"{hashlib.sha256(body).hexdigest()[:32]}"', "Cache-Control": "no-cache"}
    if {tag.strip().removeprefix("W/") for tag in if_none_match.split(",")} & {headers["ETag"], "*"}:
        return Response(status_code=304, headers=headers)
    return Response(body, headers=headers, media_type="application/json")


def _device(service: Service, connection: Connection, name: str | None) -> Device:
    if device := service.find_device(connection, name) or architecture(name) or _stranger(name):
        return device
    raise HTTPException(404, unknown_device(connection, name))


def _workload(program: str, query: _Sizes) -> Workload:
    """A range has limits for every number, since only its program says which are sizes. So it has no stored key."""
    lows, highs = (re.sub(r"(-?\d+)\.\.(-?\d+)", end, f"{query.shapes};{query.constants}") for end in (r"\1", r"\2"))
    least, greatest = (_call(program, numbers, query.layouts) for numbers in (lows, highs))
    if least == greatest:
        return greatest
    ranges = tuple(SizeLimits(at, *ends) for at, ends in enumerate(zip(least.numbers, greatest.numbers, strict=True)))
    if any(each.least > each.greatest for each in ranges):
        raise HTTPException(422, "a range must have its least value first, as in 1..700")
    return replace(greatest, ranges=ranges, least_numbers=least.numbers)


def _call(program: str, numbers: str, layouts: str) -> Workload:
    shapes, constants = numbers.split(";")
    if not layouts_fit(_tuples(shapes), _tuples(layouts)):
        raise HTTPException(422, "layouts must list the dimensions of each shape once, counting from 0")
    values = tuple(int(number) for number in constants.split(",") if number)
    return Workload(program, _tuples(shapes), values, _tuples(layouts))


def _tuples(text: str) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(map(int, numbers.split("x"))) for numbers in text.split(",") if numbers)


def _stranger(name: str | None) -> Device | None:
    """What its id tells of a device that never tuned here, which is enough to find the nearest result."""
    parts = _DEVICE_ID.fullmatch(name or "")
    return Device(parts[1], "", parts[2], int(parts[3])) if parts else None


def _why_untuned(connection: Connection, workload: Workload, device: Device, query: BestQuery) -> str:
    why = f"nothing is tuned for {describe(workload)} on {query.device or device.id}"
    if job_id := jobs.open_job(connection, workload.key, device.id):
        return f"{why} yet; job {job_id} is at it"
    others = lookup.of_kernel(bests.query_of(connection), workload.kernel_id, workload.program, _SHAPES_SHOWN)
    if not others:
        return f"{why}, nor for any other shape of this kernel"
    return f"{why}, and no result is like enough to lend; among the tuned are " + "; ".join(
        f"{describe(other.workload)} on {other.device.id}" for other in others
    )
