"""What the host does with the kernels: how many blocks each gets, and the loops around their launches."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from polyevo.dsl.expr import Step, walk
from polyevo.dsl.sizes.extents import Size, formula
from polyevo.dsl.sizes.linear import integer
from polyevo.polyhedral.cuda.emit.kernel import KernelCode
from polyevo.polyhedral.emit.formulas import postfix
from polyevo.polyhedral.generated import HostLoop, Launch, Order, formula_key
from polyevo.polyhedral.ir.regions import Region, Repeat, Repeated, nest


def order_of(kernels: Sequence[KernelCode], starts: Mapping[str, int]) -> Order:
    """`starts` are those of the workspace's buffers, by name. Without loops there is no order to give."""

    def converted(items: Iterable[int | Repeated[int]]) -> Order:
        return tuple(each if isinstance(each, int) else loop(each.repeat, converted(each.body)) for each in items)

    def loop(repeat: Repeat, body: Order) -> HostLoop:
        swaps = tuple((starts[one], starts[other]) for one, other in repeat.swaps if {one, other} <= starts.keys())
        return HostLoop(repeat.step.number, postfix(repeat.low), postfix(repeat.high), swaps, body)

    order = converted(nest(range(len(kernels)), lambda number: _region_of(kernels[number])))
    return order if any(isinstance(each, HostLoop) for each in order) else ()


def _region_of(kernel: KernelCode) -> Region:
    region = kernel.plan.mappings[0].stage.region
    if kernel.wave is None:
        return region
    return replace(region, repeats=(*region.repeats, Repeat(kernel.wave, integer(0), formula(kernel.waves))))


def with_blocks(
    launches: Iterable[Launch], kernels: Sequence[KernelCode]
) -> tuple[tuple[Launch, ...], dict[str, Size]]:
    """The launches with the formulas that change from step to step, and those that a call's sizes settle."""
    completed, settled = [], {}
    for number, (launch, kernel) in enumerate(zip(launches, kernels, strict=True)):
        if any(isinstance(node, Step) for node in walk(formula(kernel.blocks))):
            completed.append(replace(launch, blocks=postfix(formula(kernel.blocks))))
        else:
            completed.append(launch)
            settled[formula_key("blocks", number)] = kernel.blocks
    return tuple(completed), settled
