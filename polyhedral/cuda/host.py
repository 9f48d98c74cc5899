"""What the host does with the kernels: which share a launch, and the loops around the launches."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from polyevo.dsl.expr import Step, walk
from polyevo.dsl.sizes.extents import Size, formula
from polyevo.dsl.sizes.linear import integer
from polyevo.polyhedral.cuda.emit.kernel import KernelCode
from polyevo.polyhedral.emit.formulas import postfix
from polyevo.polyhedral.generated import HostLoop, Order
from polyevo.polyhedral.ir.regions import Region, Repeat, Repeated, nest

Work = KernelCode | Repeated[KernelCode]


@dataclass(frozen=True, eq=False)
class Launched:
    """One kernel; or a whole loop of them, which one block runs with a barrier after each."""

    work: Work
    repeats: tuple[Repeat, ...]  # the host's loops around it

    @property
    def kernels(self) -> list[KernelCode]:
        return [each for each in parts_of(self.work) if isinstance(each, KernelCode)]

    @property
    def blocks(self) -> Size:
        return self.work.blocks if isinstance(self.work, KernelCode) else 1

    @property
    def varies_by_step(self) -> bool:
        return any(isinstance(node, Step) for node in walk(formula(self.blocks)))


def parts_of(work: Work) -> Iterator[Work]:
    yield work
    for each in work.body if isinstance(work, Repeated) else ():
        yield from parts_of(each)


def in_launches(kernels: Sequence[KernelCode]) -> list[Launched]:
    def launched(items: Iterable[Work], around: tuple[Repeat, ...]) -> Iterator[Launched]:
        for work in items:
            if isinstance(work, KernelCode):
                waves = [Repeat(work.wave, integer(0), formula(work.waves))] if work.wave else []
                yield Launched(work, (*around, *waves))
            elif _fits_one_launch(work):
                yield Launched(work, around)
            else:
                yield from launched(work.body, (*around, work.repeat))

    return list(launched(nest(kernels, lambda kernel: kernel.plan.mappings[0].stage.region), ()))


def _fits_one_launch(loop: Repeated[KernelCode]) -> bool:
    """The host must know afterwards which buffers are swapped, so only the outermost loop may swap any."""
    return all(
        each.plan.is_one_block
        if isinstance(each, KernelCode)
        else not each.repeat.flag and (each is loop or not each.repeat.swaps)
        for each in parts_of(loop)
    )


def host_order(launches: Sequence[Launched], starts: Mapping[str, int]) -> Order:
    """`starts` are those of the workspace's buffers, by name. Without loops there is no order to give."""

    def swaps(repeat: Repeat) -> tuple[tuple[int, int], ...]:
        return tuple((starts[one], starts[other]) for one, other in repeat.swaps if {one, other} <= starts.keys())

    def converted(items: Iterable[int | Repeated[int]]) -> Iterator[int | HostLoop]:
        for each in items:
            if isinstance(each, Repeated):
                ends = postfix(each.repeat.low), postfix(each.repeat.high)
                yield HostLoop(each.repeat.step.number, *ends, swaps(each.repeat), tuple(converted(each.body)))
                continue
            yield each
            if isinstance(work := launches[each].work, Repeated) and swaps(own := work.repeat):
                is_odd = f"{postfix(own.high)} {postfix(own.low)} -1 mul add 0 max 2 mod"
                yield HostLoop(own.step.number, "0", is_odd, swaps(own), ())

    order = tuple(converted(nest(range(len(launches)), lambda number: Region("", launches[number].repeats))))
    return order if any(isinstance(each, HostLoop) for each in order) else ()
