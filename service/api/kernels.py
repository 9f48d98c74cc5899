"""Submitting kernels, and listing them."""

from anyio import to_thread
from fastapi import APIRouter, HTTPException, Response
from sqlalchemy import Connection

from polyevo._core.records import Device
from polyevo.service.api import problems
from polyevo.service.api.context import (
    MAX_PAGE_SIZE,
    PAGE_SIZE,
    After,
    Limit,
    Service,
    TheService,
    architecture,
    page,
    unknown_device,
)
from polyevo.service.documents import (
    BestDocument,
    KernelDetail,
    KernelDocument,
    Page,
    Problem,
    Receipt,
    ReportDocument,
    Speedup,
    Tuned,
)
from polyevo.service.intake.inspector import Inspected
from polyevo.service.intake.submission import Submission
from polyevo.service.jobs.driver import versions_for
from polyevo.service.store import bests, catalog, jobs, lookup
from polyevo.tuner.trials import Task

router = APIRouter(prefix="/kernels", tags=["kernels"])

_SUBMIT_PROBLEMS = problems.OF_A_BODY | {
    422: "A field does not fit, or the program has a fault at `line` and `column`."
}


@router.post(
    "",
    status_code=202,
    response_model=Receipt,
    response_model_exclude_unset=True,
    response_description="A job is queued or running.",
    responses={
        200: {"model": Receipt, "description": "The workload is tuned already, or the mode stores nothing."},
        **problems.documented(_SUBMIT_PROBLEMS),
    },
)
async def submit_kernel(submission: Submission, service: TheService, response: Response) -> Receipt | Response:
    """Check a program at given sizes, and queue a job that tunes it. An equal job that has not ended is joined."""
    device = await to_thread.run_sync(_device, service, submission)
    lane = service.compilations if submission.mode == "compile_only" else service.checks
    inspected = await lane.inspect(submission, device)
    if isinstance(inspected, Problem):
        return problems.respond(inspected)
    receipt = Receipt(
        kernel_id=inspected.workload.kernel_id,
        job_id=None,
        outputs=inspected.outputs,
        warnings=inspected.warnings,
        report=ReportDocument.model_validate(inspected.report),
    )
    response.status_code = 200
    if submission.mode == "validate_only":
        return receipt.model_copy(update={"variant": inspected.variant})
    if submission.mode == "compile_only":
        built = {"variant": inspected.variant, "options": inspected.options, "source": inspected.source}
        return receipt.model_copy(update=built)
    outcome, alias = await to_thread.run_sync(_queue, service, submission, inspected, device, limiter=service.writers)
    if alias:
        receipt = receipt.model_copy(update={"alias": alias})
    if isinstance(outcome, lookup.StoredResult):
        return receipt.model_copy(update={"job_id": outcome.job_id, "best": BestDocument.of(outcome.as_best())})
    response.status_code = 202
    response.headers["Location"] = f"/jobs/{outcome.job_id}"
    return receipt.model_copy(update={"job_id": outcome.job_id, "joined": outcome.joined})


@router.get("")
def list_kernels(service: TheService, after: After = None, limit: Limit = PAGE_SIZE) -> Page[KernelDocument]:
    """Newest first."""
    with service.database.read() as connection:
        found = catalog.list_kernels(connection, after, limit + 1)
    return page([(kernel.number, KernelDocument.model_validate(kernel)) for kernel in found], limit)


@router.get("/{kernel_id}", responses=problems.documented({404: "There is no such kernel."}))
def get_kernel(kernel_id: str, service: TheService, alias: str | None = None) -> KernelDetail:
    """One kernel, with the shapes and devices that it is tuned for. With `alias`, it has that one's name and source."""
    with service.database.read() as connection:
        kernel = known_kernel(connection, kernel_id, alias)
        results = lookup.of_kernel(bests.query_of(connection), kernel.id, kernel.program, MAX_PAGE_SIZE)
        pinned = jobs.pinned(connection, [result.job_id for result in results])
        aliases = catalog.list_aliases(connection, kernel.id)
    tuned = [_tuned(result, result.job_id in pinned) for result in results]
    return KernelDetail(**dict(KernelDocument.model_validate(kernel)), aliases=aliases, tuned=tuned)


def known_kernel(connection: Connection, kernel_id: str, alias: str | None = None) -> catalog.StoredKernel:
    kernel = catalog.find_kernel(connection, kernel_id, alias)
    if kernel is None:
        raise unknown_kernel(kernel_id)
    return kernel


def unknown_kernel(kernel_id: str) -> HTTPException:
    return HTTPException(404, f"there is no kernel {kernel_id!r}; submit its source to POST /kernels")


def _device(service: Service, submission: Submission) -> Device:
    name = submission.device
    if submission.mode != "tune" and (typical := architecture(name)):
        return typical
    with service.database.read() as connection:
        if device := service.find_device(connection, name):
            return device
        cure = "Tune on one of those, start `polyevo worker` on that device, or tune with no server."
        if submission.mode != "tune":
            cure = 'Name one of those, or a GPU\'s architecture, such as "cuda:sm_90".'
        raise HTTPException(422, f"{unknown_device(connection, name)}. {cure}")


def _queue(
    service: Service, submission: Submission, inspected: Inspected, device: Device
) -> tuple[jobs.Queued | lookup.StoredResult, str | None]:
    """What became of it, and its alias."""
    budget = submission.budget.as_budget()
    task = Task(
        inspected.workload, device, budget, submission.seed, submission.strategy, inspected.pin, inspected.weights
    )
    with service.database.read() as connection:  # apart, since it may have to ask a compiler
        versions = versions_for(connection, device)
    with service.database.write() as connection:
        try:
            outcome = jobs.submit(
                connection, task, inspected.name, inspected.text, versions, submission.retune, waits=True
            )
        except jobs.QueueFull as error:
            raise problems.too_many(str(error)) from None
        is_first_text = known_kernel(connection, task.workload.kernel_id).source == inspected.text
    return outcome, None if is_first_text else catalog.alias_of(inspected.text)


def _tuned(result: lookup.StoredResult, is_pinned: bool) -> Tuned:
    origin = {
        "job_id": result.job_id,
        "speedup": Speedup.of(result.seconds, result.default_seconds, is_pinned, had_finals=True),
        "compiler_version": result.versions.compiler,
        "toolchain_version": result.versions.toolchain,
    }
    return Tuned.model_validate(dict(BestDocument.of(result.as_best())) | result.workload.to_json() | origin)
