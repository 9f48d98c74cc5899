"""Spreads a stage over threads and registers: as its genes say, and elsewhere by descending the estimate of cycles."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import permutations

from polyevo._core.records import GeneValue
from polyevo.dsl.sizes.extents import greatest
from polyevo.polyhedral.cuda.machine import MOST_THREADS, WARP, Gpu, power_of_two_above, power_of_two_in, registers_for
from polyevo.polyhedral.cuda.plan.banks import with_best_pitches
from polyevo.polyhedral.cuda.plan.cost import SPARE_REGISTERS, accumulator_registers, estimate
from polyevo.polyhedral.cuda.plan.mapping import Setting, StageMapping, ThreadMapping
from polyevo.polyhedral.cuda.plan.traits import range_divisor, traits_of, unrollable_axis, widest_lanes
from polyevo.polyhedral.genes import FLAG, Choices, Detail, GeneKind, Locus, nearest
from polyevo.polyhedral.ir.stages import PART, Axis, Stage

DETERMINISTIC = GeneKind("deterministic")  # without it a scatter takes its atomic form, which has other axes
ONE_BLOCK = GeneKind("one_block", follows_sizes=True, follows_structure=True)
FIRST_AXIS = GeneKind("x", follows_structure=True, follows=(DETERMINISTIC,))
LANES = GeneKind("lanes", is_ordered=True)
SHARED = GeneKind("shared")  # one for each operand
BUFFERS = GeneKind("buffers", is_ordered=True)
PAD = GeneKind("pad")


def block_shape_kind(name: str, *, is_ordered: bool = True) -> GeneKind:
    """A kind of gene that fits a block to the stage's extents, and so follows whatever changes them."""
    follows = DETERMINISTIC, ONE_BLOCK
    return GeneKind(name, is_ordered=is_ordered, follows_sizes=True, follows_structure=True, follows=follows)


THREADS = block_shape_kind("threads")  # one for each axis
REGISTERS = block_shape_kind("registers")  # likewise

LANE_COUNTS = (1, 2, 4, 8, 16)
BUFFER_COUNTS = (1, 2, 3, 4)
_POINTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_RAGGED_POINTS = (1, 2, 3, 4, 6, 8)
_MOST_ACCUMULATORS = 128
_LONGEST_BODY = 2500  # instructions, once unrolled; more overflow the instruction cache, and compile slowly
_WORTH_A_MOVE = 0.995
_FEW_THREADS = 2  # along the rows of a temporary in shared memory

_Knob = tuple[GeneKind, Detail]  # a gene's locus within its stage
_Settings = Mapping[_Knob, GeneValue]
_X: _Knob = (FIRST_AXIS, None)
_BUFFERS: _Knob = (BUFFERS, None)


def thread_counts(axis: Axis, reach: int) -> tuple[int, ...]:
    """Powers of two, and what covers a short axis with little waste. A ragged range may be far longer than usual."""
    extent = greatest(axis.size) if axis.is_ragged else reach
    counts = {1 << shift for shift in range(min(power_of_two_above(extent), MOST_THREADS).bit_length())}
    return tuple(sorted(counts | {count for share in (1, 2, 4, 8) if (count := -(-extent // share)) <= 2 * WARP}))


def point_counts(axis: Axis, extent: int) -> tuple[int, ...]:
    if axis.is_ragged:  # a long tile would mostly be wasted on the shorter ranges
        return _RAGGED_POINTS
    counts = {count for count in _POINTS if count <= power_of_two_above(extent)}
    return tuple(sorted(counts | {count for count in (extent, -(-extent // 2)) if count <= 16}))


@dataclass(frozen=True)
class _Problem:
    stage: Stage
    setting: Setting
    gpu: Gpu
    allowed: tuple[tuple[_Knob, tuple[GeneValue, ...]], ...]
    fixed: tuple[tuple[_Knob, GeneValue], ...]
    lanes: int
    is_padded: bool
    is_atomic: bool


def map_threads(
    stage: Stage, setting: Setting, gpu: Gpu, choices: Choices, *, is_atomic: bool, like: StageMapping | None = None
) -> StageMapping:
    """`like` is a mapping under this stage's names to follow where no gene says otherwise."""
    locus = partial(Locus, stage.name)
    allowed = {knob: choices.offered(locus(*knob), values) for knob, values in _allowed(stage, setting, is_atomic)}
    wanted = {knob: choices.wanted(locus(*knob), values) for knob, values in allowed.items()}
    fixed = {knob: value for knob, value in wanted.items() if value is not None}
    if like:
        followed = {knob: value for knob, value in _settings_of(like).items() if value in allowed.get(knob, ())}
        fixed = followed | fixed
    lanes = choices.wanted(LANES.of(stage), LANE_COUNTS) or LANE_COUNTS[-1]
    is_padded = choices.wanted(PAD.of(stage), FLAG) is not False
    problem = _Problem(stage, setting, gpu, tuple(allowed.items()), tuple(fixed.items()), lanes, is_padded, is_atomic)
    mapping = _solve(problem)
    if like and like.warp_digits and _settings_of(like) == _settings_of(mapping):
        mapping = like

    for knob, value in _settings_of(mapping).items():
        choices.record(locus(*knob), allowed.get(knob, ()), value)
    if max(widest_lanes(stage, mapping.promoted, is_atomic).values(), default=1) > 1:
        choices.record(LANES.of(stage), LANE_COUNTS, lanes)
    if mapping.promoted:
        choices.record(PAD.of(stage), FLAG, is_padded)
    return with_best_pitches(mapping, gpu)


def _allowed(stage: Stage, setting: Setting, is_atomic: bool) -> Iterator[tuple[_Knob, tuple[GeneValue, ...]]]:
    traits = traits_of(stage)
    spreadable = (name for name, axis in stage.indices.items() if not axis.is_sequential)
    if names := tuple(name for name in spreadable if name != PART or stage.is_loop(name)):
        yield _X, names
    for name in stage.extents:
        reach = setting.reach(stage, name)
        is_serial = name not in names or (stage.is_scatter and stage.is_loop(name) and not is_atomic)
        counts = (1,) if is_serial else thread_counts(stage.indices[name], reach)
        if stage.is_loop(name) or (setting.is_fused and setting.threads is None):
            counts = tuple(count for count in counts if count.bit_count() == 1)
        yield (THREADS, name), counts
        is_single = (is_serial and name != unrollable_axis(stage)) or name in traits.bounding
        yield (REGISTERS, name), (1,) if is_single else point_counts(stage.indices[name], reach)
    for number in range(len(traits.operands)):
        yield (SHARED, number), FLAG
    if traits.operands:
        yield _BUFFERS, BUFFER_COUNTS


def _settings_of(mapping: StageMapping) -> dict[_Knob, GeneValue]:
    settings: dict[_Knob, GeneValue] = dict(zip([_X], mapping.spreads, strict=False))
    for name, spread in mapping.spreads.items():
        settings |= {(THREADS, name): spread.threads, (REGISTERS, name): spread.points}
    if mapping.promoted:
        settings[_BUFFERS] = mapping.buffers
    operands = traits_of(mapping.stage).operands
    return settings | {(SHARED, number): each in mapping.promoted for number, each in enumerate(operands)}


@lru_cache(maxsize=4096)
def _solve(problem: _Problem) -> StageMapping:
    return _Descent(problem).best()


class _Descent:
    def __init__(self, problem: _Problem) -> None:
        self.problem, self.stage, self.traits = problem, problem.stage, traits_of(problem.stage)
        self.allowed, self.fixed = dict(problem.allowed), dict(problem.fixed)
        self.most_threads = problem.setting.threads or MOST_THREADS
        self.stored_lanes = {
            each.contiguous: power_of_two_in(range_divisor(self.stage, each.contiguous), each.widest)
            for each in self.traits.accesses
            if each.contiguous and each.load in self.stage.targets and each.load.buffer in problem.setting.nearby
        }
        self.known: dict[tuple[GeneValue, ...], float] = {}

    def best(self) -> StageMapping:
        starts = [self.fitted({**start, **self.fixed}) for start in self.starts()]
        return self.mapping(min(map(self.descended, starts), key=self.cycles))

    def starts(self) -> Iterator[_Settings]:
        """Threads along whatever is contiguous; along the axes alone; and, where operands are reused, a square tile."""
        order = [name for name in self.traits.order if name in self.allowed.get(_X, ())]
        axes = [name for name in order if not self.stage.is_loop(name)]
        yield self.start(order, dict.fromkeys(order, 256), dict.fromkeys(order[:1], 4))
        if time := unrollable_axis(self.stage):
            yield self.start(order, dict.fromkeys(order, 64), {time: 8})
        contiguous = [name for name in axes if any(each.contiguous == name for each in self.traits.accesses)][:2]
        if len(contiguous) == 2 and not self.stage.loops:  # a transposition: each warp takes a square
            yield self.start(contiguous, dict(zip(contiguous, (8, 32), strict=True)), dict.fromkeys(contiguous, 4))
        if axes and self.stage.loops:
            yield self.start(axes, dict.fromkeys(axes, 256), dict.fromkeys(order[:1], 4))
        if axes and self.traits.operands:
            moving = [each.strides for each in self.traits.accesses if each.operand and axes[0] in each.strides]
            sides = [axes[0], *[name for name in axes if not any(name in strides for strides in moving)][:1]]
            depths = {loop.name: 16 for loop in self.stage.loops}
            yield self.start(sides, dict.fromkeys(sides, 16), dict.fromkeys(sides, 4) | depths, is_promoted=True)

    def start(
        self, order: list[str], threads: Mapping[str, int], points: Mapping[str, int], *, is_promoted: bool = False
    ) -> _Settings:
        settings = {knob: is_promoted if knob[0] is SHARED else values[0] for knob, values in self.allowed.items()}
        if _BUFFERS in settings:
            settings[_BUFFERS] = 2
        for name, count in points.items():
            settings[REGISTERS, name] = nearest(count, self.allowed[REGISTERS, name])
        left = min(256, self.most_threads)
        for name in order:
            needed = -(-self.problem.setting.reach(self.stage, name) // int(settings[REGISTERS, name]))
            taken = nearest(min(threads[name], left, power_of_two_above(needed)), self.allowed[THREADS, name])
            settings[THREADS, name] = taken
            left = max(left // int(taken), 1)
        return settings | dict(zip([_X], order, strict=False))

    def mapping(self, settings: _Settings) -> StageMapping:
        problem = self.problem
        promoted = tuple(each for number, each in enumerate(self.traits.operands) if settings[SHARED, number])
        widest = widest_lanes(self.stage, promoted, problem.is_atomic)
        spreads, steps = {}, 1
        # The axes' threads come first where they are the ones that reuse operands.
        is_late = self.stage.is_loop if promoted else lambda _: False
        for name in sorted(self.traits.order, key=lambda name: (name != settings.get(_X), is_late(name))):
            points = int(settings[REGISTERS, name])
            # Single elements from so few threads would miss most banks, since rows start on a vector.
            stored = self.stored_lanes.get(name, 1) if int(settings[THREADS, name]) <= _FEW_THREADS else 1
            lanes = power_of_two_in(points, min(max(widest[name], stored), problem.lanes))
            spreads[name] = ThreadMapping(int(settings[THREADS, name]), points // lanes, lanes)
            steps *= -(-self.stage.extents[name] // spreads[name].tile) if self.stage.is_loop(name) else 1
        buffers = min(int(settings.get(_BUFFERS, 1)), steps)
        return StageMapping(self.stage, spreads, promoted, buffers, problem.is_padded, problem.is_atomic)

    def excess(self, mapping: StageMapping) -> list[_Knob]:
        """The settings, any of which could give way to make the mapping fit; none if it does."""
        spreads = mapping.spreads
        threads: list[_Knob] = [(THREADS, name) for name in spreads if spreads[name].threads > 1]
        points: list[_Knob] = [(REGISTERS, name) for name in spreads if spreads[name].points > 1]
        odd: list[_Knob] = [(THREADS, name) for name in spreads if spreads[name].threads.bit_count() > 1]
        if mapping.sharers > 1 and odd:  # shuffles pair threads by the bits of their numbers
            return odd
        if mapping.threads > self.most_threads:
            return threads
        room = registers_for(self.problem.setting.threads or mapping.threads) - SPARE_REGISTERS
        if accumulator_registers(mapping) > min(_MOST_ACCUMULATORS, 0.7 * room):
            return [(REGISTERS, axis.name) for axis in self.stage.axes if spreads[axis.name].points > 1]
        sizes = [(names, cost) for (names, _), cost in self.traits.work.items()]
        sizes += [(frozenset(each.strides), 1) for each in self.traits.accesses]
        if sum(cost * math.prod([spreads[name].points for name in names]) for names, cost in sizes) > _LONGEST_BODY:
            return points
        if mapping.scratch_bytes > self.problem.gpu.shared_bytes:
            return points + threads + [_BUFFERS] * (mapping.buffers > 1)
        return []

    def fitted(self, start: _Settings) -> _Settings:
        settings = dict(start)
        while excess := self.excess(self.mapping(settings)):
            knob = max(excess, key=lambda knob: (knob not in self.fixed, settings[knob]))
            settings[knob] = max(value for value in self.allowed[knob] if int(value) < int(settings[knob]))
        return settings

    def cycles(self, settings: _Settings) -> float:
        key = tuple(settings[knob] for knob in self.allowed)
        if key not in self.known:
            mapping = self.mapping(settings)
            fits = not self.excess(mapping)
            self.known[key] = estimate(mapping, self.problem.setting, self.problem.gpu) if fits else math.inf
        return self.known[key]

    def descended(self, settings: _Settings) -> _Settings:
        while True:
            moved = min(self.neighbours(settings), key=self.cycles, default=settings)
            if self.cycles(moved) >= _WORTH_A_MOVE * self.cycles(settings):
                return settings
            settings = moved

    def neighbours(self, settings: _Settings) -> Iterator[_Settings]:
        free = [knob for knob in self.allowed if knob not in self.fixed]
        doubled, halved = {}, {}
        for knob in free:
            values, value = self.allowed[knob], settings[knob]
            if knob[0] not in (THREADS, REGISTERS):
                yield from ({**settings, knob: other} for other in values if other != value)
                continue
            at = values.index(value)
            doubled[knob], halved[knob] = nearest(2 * int(value), values), nearest(max(int(value) // 2, 1), values)
            for other in dict.fromkeys([*values[max(at - 1, 0) : at + 2], doubled[knob], halved[knob]]):
                yield {**settings, knob: other}
        for more, fewer in permutations(doubled, 2):
            is_related = more[0] is fewer[0] or more[1] == fewer[1]  # of one kind, or along one axis
            if is_related and doubled[more] != settings[more] and halved[fewer] != settings[fewer]:
                yield {**settings, more: doubled[more], fewer: halved[fewer]}
