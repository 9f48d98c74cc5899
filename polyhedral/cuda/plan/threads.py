"""Spreads a stage over threads and registers: as its genes say, and elsewhere by descending the estimate of cycles."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import permutations

from polyevo._core.records import GeneValue
from polyevo.polyhedral.cuda.machine import MOST_THREADS, WARP, Gpu, power_of_two_above, power_of_two_in, registers_for
from polyevo.polyhedral.cuda.plan.cost import SPARE_REGISTERS, accumulator_registers, estimate
from polyevo.polyhedral.cuda.plan.mapping import Setting, Spread, StageMapping
from polyevo.polyhedral.cuda.plan.traits import traits_of, widest_lanes
from polyevo.polyhedral.genes import Choices, nearest
from polyevo.polyhedral.ir.stages import Stage
from polyevo.polyhedral.rewrites.split import PART

LANES = (1, 2, 4, 8, 16)
BUFFERS = (1, 2, 3, 4)
_POINTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_MOST_ACCUMULATORS = 128
_LONGEST_BODY = 2500  # instructions, once unrolled; more overflow the instruction cache, and compile slowly
_WORTH_A_MOVE = 0.995

_Settings = Mapping[str, GeneValue]  # by the gene's name within its stage: "x", "threads.i0", "registers.i0", "shared0"


def thread_counts(extent: int) -> tuple[int, ...]:
    """Powers of two, and what covers a short axis with little waste."""
    counts = {1 << shift for shift in range(min(power_of_two_above(extent), MOST_THREADS).bit_length())}
    return tuple(sorted(counts | {count for share in (1, 2, 4, 8) if (count := -(-extent // share)) <= 2 * WARP}))


def point_counts(extent: int) -> tuple[int, ...]:
    counts = {count for count in _POINTS if count <= power_of_two_above(extent)}
    return tuple(sorted(counts | {count for count in (extent, -(-extent // 2)) if count <= 16}))


@dataclass(frozen=True)
class _Problem:
    stage: Stage
    setting: Setting
    gpu: Gpu
    allowed: tuple[tuple[str, tuple[GeneValue, ...]], ...]
    fixed: tuple[tuple[str, GeneValue], ...]
    lanes: int
    is_padded: bool
    is_atomic: bool


def map_threads(
    stage: Stage, setting: Setting, gpu: Gpu, choices: Choices, *, is_atomic: bool, like: StageMapping | None = None
) -> StageMapping:
    """`like` is a mapping under this stage's names to follow where no gene says otherwise."""
    allowed = {kind: _offered(f"{stage.name}.{kind}", values, choices) for kind, values in _allowed(stage, setting)}
    wanted = {kind: choices.wanted(f"{stage.name}.{kind}", values) for kind, values in allowed.items()}
    fixed = {kind: value for kind, value in wanted.items() if value is not None}
    if like:
        followed = {kind: value for kind, value in _settings_of(like).items() if value in allowed.get(kind, ())}
        fixed = followed | fixed
    lanes = choices.wanted(f"{stage.name}.lanes", LANES) or LANES[-1]
    is_padded = choices.wanted(f"{stage.name}.pad", (False, True)) is not False
    problem = _Problem(stage, setting, gpu, tuple(allowed.items()), tuple(fixed.items()), lanes, is_padded, is_atomic)
    mapping = _solve(problem)

    for kind, value in _settings_of(mapping).items():
        choices.record(f"{stage.name}.{kind}", allowed[kind], value)
    if max(widest_lanes(stage, mapping.promoted, is_atomic).values(), default=1) > 1:
        choices.record(f"{stage.name}.lanes", LANES, lanes)
    if mapping.promoted:
        choices.record(f"{stage.name}.pad", (False, True), is_padded)
    return mapping


def _offered(gene: str, values: tuple[GeneValue, ...], choices: Choices) -> tuple[GeneValue, ...]:
    """Only what a gene can say, so that the options that took effect give the same code again."""
    return tuple(value for value in values if gene not in choices.genes or choices.genes[gene].offers(value))


def _allowed(stage: Stage, setting: Setting) -> Iterator[tuple[str, tuple[GeneValue, ...]]]:
    traits = traits_of(stage)
    if names := tuple(name for name in stage.extents if name != PART or stage.is_loop(name)):
        yield "x", names
    for name in stage.extents:
        reach = setting.reach(stage, name)
        is_serial = name not in names or (stage.is_scatter and stage.is_loop(name))
        counts = (1,) if is_serial else thread_counts(reach)
        if stage.is_loop(name) or (setting.is_fused and setting.threads is None):
            counts = tuple(count for count in counts if count.bit_count() == 1)
        yield f"threads.{name}", counts
        yield f"registers.{name}", (1,) if is_serial or name in traits.bounding else point_counts(reach)
    for number in range(len(traits.operands)):
        yield f"shared{number}", (False, True)
    if traits.operands:
        yield "buffers", BUFFERS


def _settings_of(mapping: StageMapping) -> dict[str, GeneValue]:
    settings: dict[str, GeneValue] = dict(zip(["x"], mapping.spreads, strict=False))
    for name, spread in mapping.spreads.items():
        settings |= {f"threads.{name}": spread.threads, f"registers.{name}": spread.points}
    if mapping.promoted:
        settings["buffers"] = mapping.buffers
    operands = traits_of(mapping.stage).operands
    return settings | {f"shared{number}": each in mapping.promoted for number, each in enumerate(operands)}


@lru_cache(maxsize=4096)
def _solve(problem: _Problem) -> StageMapping:
    return _Descent(problem).best()


class _Descent:
    def __init__(self, problem: _Problem) -> None:
        self.problem, self.stage, self.traits = problem, problem.stage, traits_of(problem.stage)
        self.allowed, self.fixed = dict(problem.allowed), dict(problem.fixed)
        self.most_threads = problem.setting.threads or MOST_THREADS
        self.known: dict[tuple[GeneValue, ...], float] = {}

    def best(self) -> StageMapping:
        starts = [self.fitted({**start, **self.fixed}) for start in self.starts()]
        return self.mapping(min(map(self.descended, starts), key=self.cycles))

    def starts(self) -> Iterator[_Settings]:
        """Threads along whatever is contiguous; along the axes alone; and, where operands are reused, a square tile."""
        order = [name for name in self.traits.order if name in self.allowed.get("x", ())]
        axes = [name for name in order if not self.stage.is_loop(name)]
        yield self.start(order, dict.fromkeys(order, 256), dict.fromkeys(order[:1], 4))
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
        settings = {kind: is_promoted if "shared" in kind else values[0] for kind, values in self.allowed.items()}
        if "buffers" in settings:
            settings["buffers"] = 2
        for name, count in points.items():
            settings[f"registers.{name}"] = nearest(count, self.allowed[f"registers.{name}"])
        left = min(256, self.most_threads)
        for name in order:
            needed = -(-self.problem.setting.reach(self.stage, name) // int(settings[f"registers.{name}"]))
            taken = nearest(min(threads[name], left, power_of_two_above(needed)), self.allowed[f"threads.{name}"])
            settings[f"threads.{name}"] = taken
            left = max(left // int(taken), 1)
        return settings | dict(zip(["x"], order, strict=False))

    def mapping(self, settings: _Settings) -> StageMapping:
        problem = self.problem
        promoted = tuple(each for number, each in enumerate(self.traits.operands) if settings[f"shared{number}"])
        widest = widest_lanes(self.stage, promoted, problem.is_atomic)
        spreads, steps = {}, 1
        # The axes' threads come first where they are the ones that reuse operands.
        is_late = self.stage.is_loop if promoted else lambda _: False
        for name in sorted(self.traits.order, key=lambda name: (name != settings.get("x"), is_late(name))):
            points = int(settings[f"registers.{name}"])
            lanes = power_of_two_in(points, min(widest[name], problem.lanes))
            spreads[name] = Spread(int(settings[f"threads.{name}"]), points // lanes, lanes)
            steps *= -(-self.stage.extents[name] // spreads[name].tile) if self.stage.is_loop(name) else 1
        buffers = min(int(settings.get("buffers", 1)), steps)
        return StageMapping(self.stage, spreads, promoted, buffers, problem.is_padded, problem.is_atomic)

    def excess(self, mapping: StageMapping) -> list[str]:
        """The settings, any of which could give way to make the mapping fit; none if it does."""
        spreads = mapping.spreads
        threads = [f"threads.{name}" for name in spreads if spreads[name].threads > 1]
        points = [f"registers.{name}" for name in spreads if spreads[name].points > 1]
        odd = [f"threads.{name}" for name in spreads if spreads[name].threads.bit_count() > 1]
        if mapping.sharers > 1 and odd:  # shuffles pair threads by the bits of their numbers
            return odd
        if mapping.threads > self.most_threads:
            return threads
        room = registers_for(self.problem.setting.threads or mapping.threads) - SPARE_REGISTERS
        if accumulator_registers(mapping) > min(_MOST_ACCUMULATORS, 0.7 * room):
            return [f"registers.{axis.name}" for axis in self.stage.axes if spreads[axis.name].points > 1]
        sizes = [(names, cost) for (names, _), cost in self.traits.work.items()]
        sizes += [(frozenset(each.strides), 1) for each in self.traits.accesses]
        if sum(cost * math.prod([spreads[name].points for name in names]) for names, cost in sizes) > _LONGEST_BODY:
            return points
        if mapping.scratch_bytes > self.problem.gpu.shared_bytes:
            return points + threads + ["buffers"] * (mapping.buffers > 1)
        return []

    def fitted(self, start: _Settings) -> _Settings:
        settings = dict(start)
        while excess := self.excess(self.mapping(settings)):
            kind = max(excess, key=lambda kind: (kind not in self.fixed, settings[kind]))
            settings[kind] = max(value for value in self.allowed[kind] if int(value) < int(settings[kind]))
        return settings

    def cycles(self, settings: _Settings) -> float:
        key = tuple(settings[kind] for kind in self.allowed)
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
        free = [kind for kind in self.allowed if kind not in self.fixed]
        doubled, halved = {}, {}
        for kind in free:
            values, value = self.allowed[kind], settings[kind]
            if "." not in kind:
                yield from ({**settings, kind: other} for other in values if other != value)
                continue
            at = values.index(value)
            doubled[kind], halved[kind] = nearest(2 * int(value), values), nearest(max(int(value) // 2, 1), values)
            for other in dict.fromkeys([*values[max(at - 1, 0) : at + 2], doubled[kind], halved[kind]]):
                yield {**settings, kind: other}
        for more, fewer in permutations(doubled, 2):
            is_related = any(a == b for a, b in zip(more.split("."), fewer.split("."), strict=True))
            if is_related and doubled[more] != settings[more] and halved[fewer] != settings[fewer]:
                yield {**settings, more: doubled[more], fewer: halved[fewer]}
