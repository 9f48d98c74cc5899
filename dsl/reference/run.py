"""Running statements, in order, on all of their targets or on chosen parts.

A large temporary is never held whole. Each statement that reads it runs in slabs, and computes for each what it needs.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Const, Index, Read, walk
from polyevo.dsl.reference.execution import Execution, unsplit_indices
from polyevo.dsl.reference.feedback.blocks import outermost_block, unrolled, written_part
from polyevo.dsl.reference.feedback.noise import Noise
from polyevo.dsl.reference.grid import Box, Grid
from polyevo.dsl.reference.piecewise import Piecewise
from polyevo.dsl.reference.plans import Plan, elements_of, plan_before, reads_of, whole_plan, work_of
from polyevo.dsl.reference.reductions import RELAXED_LOSS
from polyevo.dsl.reference.stored import Stored
from polyevo.dsl.reference.values import Array, held
from polyevo.dsl.sized import Range, Reduction, SizedProgram, Statement, Tensor, bounds_of, data_indices, identity
from polyevo.dsl.sizes.formula import affine_forms

Given = Array | Piecewise

# In elements of one tensor.
HELD_WHOLE = 1 << 20
SLAB = 1 << 17
_LARGEST_SLAB = 1 << 22  # below this, a slab is not halved at the price of computing much of it twice
_REPEATED_WORK = 1.25

Chain = Callable[[Statement], float]  # the most additions that a term of the statement's float sum passes through


def unlimited_chain(statement: Statement) -> float:
    return math.inf


def evaluate(
    sized: SizedProgram, inputs: Sequence[Array], carried: Mapping[str, Array] | None = None
) -> tuple[Array, ...]:
    """The outputs, floats as float64. `carried` holds the caller's `out=` for the outputs that start from it."""
    tensors = run(sized, inputs, carried or {}, whole_plan(sized), with_errors=False)
    return tuple(tensors[name].value for name in sized.outputs)


def given_tensors(sized: SizedProgram, inputs: Sequence[Given], carried: Mapping[str, Given]) -> dict[str, Given]:
    starts = {name: array for name, array in carried.items() if sized.tensors[name].carried}
    return dict(zip(sized.inputs, inputs, strict=True)) | starts


def run(
    sized: SizedProgram,
    inputs: Sequence[Given],
    carried: Mapping[str, Given],
    plan: Plan,
    with_errors: bool,
    chain: Chain = unlimited_chain,
    noise: Noise | None = None,
) -> dict[str, Stored]:
    """The tensors as they end, less the large temporaries."""
    given = {name: _stored(sized.tensors[name], each) for name, each in given_tensors(sized, inputs, carried).items()}
    for tensor in sized.tensors.values():
        if tensor.carried:  # a block reads it before it writes it, or never runs
            start = given.get(tensor.name) or _stored(tensor, _identities(tensor, tensor.carried))
            is_written = any(each.target == tensor.name for each in sized.statements)
            given[tensor.name] = start if is_written else _owned(start, tensor, (None,) * len(tensor.shape))
    with np.errstate(all="ignore"):
        return _Run(sized, given, chain if with_errors else None, noise).follow(plan)


def _identities(tensor: Tensor, reduction: Reduction) -> Array:
    return np.broadcast_to(np.asarray(identity(reduction, tensor.dtype), tensor.dtype.numpy), tensor.shape)


def _owned(stored: Stored, tensor: Tensor, box: Box) -> Stored:
    part = stored.part(box)
    return replace(part, value=part.value.astype(held(tensor.dtype), copy=False))


def _stored(tensor: Tensor, given: Given) -> Stored:
    if isinstance(given, Piecewise):
        return Stored(tensor.shape, given.ends, given.values)
    array = np.asarray(given) if tensor.shape else np.asarray(given, tensor.dtype.numpy)
    return Stored(tensor.shape, (None,) * array.ndim, array)


class _Run:
    def __init__(
        self, sized: SizedProgram, given: Mapping[str, Stored], chain: Chain | None, noise: Noise | None
    ) -> None:
        self._sized, self._noise = sized, noise
        # A block comes back to its tensors at every step, so they are never put off.
        self._kept = {*sized.outputs}.union(*({s.target, *_names(s)} for s in sized.statements if s.blocks))
        self._loss = RELAXED_LOSS if sized.is_relaxed else 0.0
        self._chain_of: Callable[[Statement], float | None] = chain or (lambda _: None)
        self._tensors = dict(given)
        self._ready: set[int] = set()  # the statements that have run
        self._put_off: set[str] = set()  # the tensors whose latest statements have not
        self._seen_by: dict[int, dict[str, Stored]] = {}  # for each statement that was put off: what it reads

    def follow(self, plan: Plan) -> dict[str, Stored]:
        for number, box in plan.items():
            statement = self._sized.statements[number]
            target = self._sized.tensors[statement.target]
            if statement.blocks:
                if number not in self._ready:
                    self._repeat({at: plan[at] for at in outermost_block(self._sized, number)})
                continue
            if target.name in self._kept or elements_of(self._sized, number, box) <= HELD_WHOLE:
                self._tensors[target.name] = self._execute(number, statement, target, box)
                self._ready.add(number)
                self._put_off.discard(target.name)
                continue
            self._seen_by[number] = {name: self._tensors[name] for name in _names(statement) & self._tensors.keys()}
            self._tensors.pop(target.name, None)
            self._put_off.add(target.name)
            if all(each is None for each in box) and _has_checked_subscripts(statement):
                # A subscript outside its tensor is an error even where nothing reads the result.
                self._execute(number + 1, _reader_of(statement, target), replace(target, name="", shape=()), ())
        return self._tensors

    def _repeat(self, plan: Plan) -> None:
        """Run an outermost block. A statement that writes one slice of its target costs no more than that slice."""
        statements = {number: self._sized.statements[number] for number in plan}
        for name, box in {each.target: plan[number] for number, each in statements.items()}.items():
            if name in self._tensors:
                self._tensors[name] = _owned(self._tensors[name], self._sized.tensors[name], box)
        for number, statement in unrolled(statements, {}):
            target = self._sized.tensors[statement.target]
            whole, box = self._tensors.get(target.name), written_part(statement, plan[number], target.shape)
            part = self._execute(number, statement, target, box)
            self._tensors[target.name] = whole.updated(part) if whole else part
        self._ready.update(plan)

    def _execute(self, number: int, statement: Statement, target: Tensor, box: Box) -> Stored:
        earlier = self._tensors.get(target.name)
        if target.name in self._put_off and not statement.reset:
            earlier = self._computed(plan_before(self._sized, number, {target.name: box}, self._ready))[target.name]
        execution = Execution(statement, target, box, earlier, self._chain_of(statement), self._noise, self._loss)
        if self._put_off.isdisjoint(_names(statement)):
            execution.cover(execution.grid, self._tensors)
        else:
            for slab in execution.grid.pieces(self._slab_steps(number, statement, execution.grid)):
                execution.cover(slab, self._tensors | self._computed(self._plan(number, statement, slab)))
        return execution.result()

    def _plan(self, number: int, statement: Statement, slab: Grid) -> Plan:
        return plan_before(self._sized, number, reads_of(self._sized, statement, slab), self._ready)

    def _computed(self, plan: Plan) -> dict[str, Stored]:
        """Run statements that were put off. Gives those of their targets that nothing has written since."""
        computed: dict[str, Stored] = {}
        for number, box in plan.items():
            statement = self._sized.statements[number]
            tensors, target = computed | self._seen_by[number], self._sized.tensors[statement.target]
            earlier = tensors.get(target.name)
            execution = Execution(statement, target, box, earlier, self._chain_of(statement), self._noise, self._loss)
            execution.cover(execution.grid, tensors)
            computed[target.name] = execution.result()
        return {name: stored for name, stored in computed.items() if name in self._put_off}

    def _slab_steps(self, number: int, statement: Statement, grid: Grid) -> dict[str, int]:
        """Halve the slab until what it needs is small, each time along the index that repeats the least work."""

        def cost(steps: Mapping[str, int]) -> tuple[int, int]:
            """The work of a slab, and its largest temporary. The last slab shows a triangle at its widest."""
            axes = {index: values[-steps[index] :] for index, values in grid.axes.items()}
            plan = self._plan(number, statement, Grid(grid.ranges, axes))
            largest = max((elements_of(self._sized, *each) for each in plan.items()), default=0)
            return work_of(self._sized, plan), largest

        steps = {index: max(len(values), 1) for index, values in grid.axes.items()}
        divisible = [index for index in steps if index not in unsplit_indices(statement)]
        work, largest = cost(steps)
        while largest > SLAB:
            halves = [steps | {index: math.ceil(steps[index] / 2)} for index in divisible if steps[index] > 1]
            smaller = [(each, half) for half in halves if (each := cost(half))[1] < largest]
            if not smaller:
                break
            (less_work, less), half = min(smaller, key=lambda each: (each[0], max(each[1].values())))
            if 2 * less_work > _REPEATED_WORK * work and largest <= _LARGEST_SLAB:
                break
            steps, work, largest = half, less_work, less
        return steps


def _names(statement: Statement) -> set[str]:
    return {*(read.tensor for read in _reads(statement)), *([] if statement.reset else [statement.target])}


def _reads(statement: Statement) -> list[Read]:
    nodes = walk(*statement.subscripts, statement.value, *bounds_of(statement.ranges))
    return [node for node in nodes if isinstance(node, Read)]


def _has_checked_subscripts(statement: Statement) -> bool:
    subscripts = {*statement.subscripts, *(subscript for read in _reads(statement) for subscript in read.subscripts)}
    return not subscripts <= affine_forms(subscripts, data_indices(statement.ranges)).keys()


def _reader_of(statement: Statement, target: Tensor) -> Statement:
    """A statement that reads all of another's target."""
    ranges = tuple(
        Range(f"i{axis}", Const(DType.INT64, 0), Const(DType.INT64, extent)) for axis, extent in enumerate(target.shape)
    )
    element = Read(
        target.dtype, target.name, tuple(Index(DType.INT64, each.index) for each in ranges), statement.position
    )
    return Statement("", (), "max", True, element, ranges, statement.position)
