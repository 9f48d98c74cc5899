"""Keeps track of the buffer that holds each tensor's present value, while stages are made from statements.

Each statement that replaces a whole tensor writes a buffer of its own, so that most buffers have one writer and the
later passes are free to move reads. Where that happens in a block, the step ends by swapping the new buffer with the
one that it began with, so nothing is copied.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from itertools import groupby

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr, Read, Step, rewrite, walk
from polyevo.dsl.sized import Block, SizedProgram, Statement, Tensor
from polyevo.dsl.sizes.extents import Size, formula, product, typical
from polyevo.dsl.sizes.linear import expression, index, integer, linear
from polyevo.polyhedral.ir.guards import sizes_of
from polyevo.polyhedral.ir.nodes import Buffer, Load, Role, both, cast, compared, load
from polyevo.polyhedral.ir.regions import EARLIER, Joint, Region, Repeat, Retry, TileLoop
from polyevo.polyhedral.ir.stages import Stage, Stages, assignment, with_buffers

_THIN = 8  # a border is at most this fraction of its dimension


def argument_name(position: int) -> str:
    """The buffer of the kernel's argument at this position: inputs come first, then outputs."""
    return f"t{position}"


def stored_sizes(tensor: Tensor) -> tuple[Size, ...]:
    """Outermost first."""
    return tuple(sizes_of(tensor)[d] for d in tensor.layout)


def with_whole_target(statement: Statement, tensor: Tensor) -> Statement:
    """Has a step that assigns all but a thin border assign the border too. Its buffers can then be swapped.

    U(i) = V(i - 1) where i in 1:N - 1      =>      U(i) = i >= 1 && i < N - 1 ? V(i - 1) : U(i)
    """
    is_step = bool(statement.blocks) and all(type(block) is Block for block in statement.blocks)
    is_plain = not (statement.reduction or statement.is_recurrence or tensor.carried)
    if not (is_step and is_plain) or statement.subscripts != tuple(index(each.index) for each in statement.ranges):
        return statement
    old = Read(tensor.dtype, tensor.name, statement.subscripts, statement.position)
    own_reads = (node for node in walk(statement.value) if isinstance(node, Read) and node.tensor == tensor.name)
    if any(read.subscripts != old.subscripts for read in own_reads):
        return statement
    tests, whole = [], []
    for each, size in zip(statement.ranges, sizes_of(tensor), strict=True):
        before, after = linear(each.low), linear(formula(size)) - linear(each.high)
        if before.terms or after.terms or _THIN * (before.constant + after.constant) > typical(size):
            return statement
        tests += [compared("ge", index(each.index), each.low)] * (before.constant > 0)
        tests += [compared("lt", index(each.index), each.high)] * (after.constant > 0)
        whole.append(replace(each, low=integer(0), high=formula(size)))
    if not tests:
        return statement
    dtype = statement.value.dtype
    value = Apply(dtype, "select", (reduce(both, tests), statement.value, cast(dtype, old)))
    return replace(statement, value=value, ranges=tuple(whole))


def _always_runs(block: Block) -> bool:
    return isinstance(block, Joint) or (isinstance(block, Retry) and block.low is integer(0))


class TensorBuffers:
    def __init__(self, program: SizedProgram) -> None:
        self.program = program
        self.positions = {name: position for position, name in enumerate(program.tensors)}
        self.number = 0  # of the statement at hand
        self._stages: list[Stage] = []
        self._current: dict[str, Buffer] = {}
        self._buffers = 0
        self._open: dict[Block, dict[str, Buffer]] = {}  # the blocks around here, and the buffers that each began with
        self._swaps: dict[Step, tuple[tuple[str, str], ...]] = {}
        for name, tensor in program.tensors.items():
            argument = argument_name(self.positions[name])
            if name in program.inputs:
                sizes = (product(sizes_of(tensor)),)
                self._current[name] = Buffer(argument, tensor.dtype, sizes, Role.INPUT, tensor.is_frozen)
            elif tensor.carried:
                self._current[name] = Buffer(argument, tensor.dtype, sizes_of(tensor), Role.OUTPUT)

    def temporary(self, tensor: Tensor, dtype: DType) -> Buffer:
        self._buffers += 1
        return Buffer(f"t{self.positions[tensor.name]}_{self._buffers}", dtype, stored_sizes(tensor), Role.TEMPORARY)

    def renew(self, tensor: Tensor) -> Buffer:
        """A buffer for a value that replaces the whole tensor. A second try overwrites the first in place."""
        is_retried = any(isinstance(block, Retry) and tensor.name in before for block, before in self._open.items())
        if not tensor.carried and not is_retried:
            self._current[tensor.name] = self.temporary(tensor, tensor.dtype)
        return self._current[tensor.name]

    def outlives_step(self, tensor: Tensor) -> bool:
        """Whether its present buffer is the one that the innermost block began with."""
        before = next(reversed(self._open.values()), {})
        return tensor.name in before and before[tensor.name] == self._current[tensor.name]

    def present(self, tensor: Tensor) -> Buffer:
        if tensor.name not in self._current:
            self.assign(self.renew(tensor), 0)
        return self._current[tensor.name]

    def add(self, stage: Stage, inner: Iterable[Repeat] = ()) -> None:
        self._stages.append(replace(stage, region=Region("", (*self._repeats, *inner))))

    def assign(self, buffer: Buffer, source: Buffer | float) -> None:
        if 0 not in buffer.shape:
            self.add(assignment(f"s{self.number}f{len(self._stages)}", {buffer: source}))

    def drop_fill(self, buffer: Buffer) -> None:
        """For a buffer that the next stage writes whole. A fill before a block stays, since no step may run."""
        self._stages = [s for s in self._stages if buffer not in s.writes or s.region.repeats != self._repeats]

    @property
    def _repeats(self) -> tuple[Repeat, ...]:
        return tuple(
            Repeat(
                block.step,
                block.low,
                block.high,
                flag=before[block.flag].name if isinstance(block, Retry) else None,
                is_joint=isinstance(block, Joint),
                reach=block.reach if isinstance(block, TileLoop) else None,
            )
            for block, before in self._open.items()
        )

    def leave_all_but(self, blocks: tuple[Block, ...]) -> None:
        while self._open and next(reversed(self._open)) not in blocks:
            block, before = self._open.popitem()
            ends = ((buffer, self._current[name]) for name, buffer in before.items())
            self._swaps[block.step] = tuple((first.name, last.name) for first, last in ends if first != last)
            self._current = {**self._current, **before} if _always_runs(block) else before

    def enter(self, block: Block, outer_tensors: Iterable[str]) -> None:
        """Of the tensors that the block uses, `outer_tensors` are those that outlive a step."""
        for name in () if _always_runs(block) else outer_tensors:
            self.present(self.program.tensors[name])
        self._open[block] = dict(self._current)

    def is_inside(self, block: Block) -> bool:
        return block in self._open

    def finish(self) -> Stages:
        """Makes the last buffer of each output the caller's."""
        self.leave_all_but(())
        swapped = {name for pairs in self._swaps.values() for pair in pairs for name in pair}
        outputs = {}
        for tensor in map(self.program.tensors.__getitem__, self.program.outputs):
            if (last := self.present(tensor)).name in swapped:
                self.assign(self.renew(tensor), last)
            last = self.present(tensor)
            outputs[last] = replace(last, name=argument_name(self.positions[tensor.name]), role=Role.OUTPUT)
        stages = self._in_regions([with_buffers(stage, outputs) for stage in self._stages])
        regions: dict[Buffer, set[Region]] = defaultdict(set)
        for stage in stages:
            for buffer in stage.reads | stage.writes:
                regions[buffer].add(stage.region)
        kept = swapped | {repeat.flag for stage in stages for repeat in stage.region.repeats}
        states = {
            buffer: replace(buffer, role=Role.STATE)
            for buffer, users in regions.items()
            if buffer.role is Role.TEMPORARY and (len(users) > 1 or buffer.name in kept)
        }
        return tuple(with_buffers(stage, states) for stage in stages)

    def _in_regions(self, stages: list[Stage]) -> Stages:
        """A stage that reads its target under another name stays alone, since no pass sees that dependence."""
        placed = []
        runs = groupby(stages, lambda stage: (stage.region, _reads_earlier_elements(stage) and stage.name))
        for number, ((region, is_alone), run) in enumerate(runs):
            repeats = tuple(replace(each, swaps=self._swaps.get(each.step, ())) for each in region.repeats)
            region = Region(str(number) if number else "", repeats)
            placed += [replace(_with_earlier_as_input(stage) if is_alone else stage, region=region) for stage in run]
        return tuple(placed)


def _reads_earlier_elements(stage: Stage) -> bool:
    """Those of its own target that the step does not write, as `analysis/bounds.py` has proved."""
    is_in_block = bool(stage.region.repeats) and not stage.is_recurrence
    return is_in_block and any(_is_elsewhere(each, stage.targets[0]) for each in stage.loads)


def _is_elsewhere(read: Load, target: Load) -> bool:
    return read.buffer == target.buffer and read.subscripts != target.subscripts


def _with_earlier_as_input(stage: Stage) -> Stage:
    def renamed(node: Expr) -> Expr:
        if not isinstance(node, Load) or not _is_elsewhere(node, stage.targets[0]):
            return node
        flat = Buffer(node.buffer.name + EARLIER, node.dtype, (product(node.buffer.sizes),), Role.INPUT)
        return load(flat, (expression(node.offset),), node.guard)

    return stage.map(lambda root: rewrite(root, renamed), lambda target: target)
