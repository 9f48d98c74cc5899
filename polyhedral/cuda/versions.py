"""Makes two kernels of a plan whose vectors need some open sizes to be multiples of their length."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from polyevo.dsl.expr import Expr
from polyevo.dsl.sizes.extents import Size
from polyevo.dsl.sizes.formula import ONE, ZERO, formula, minimum
from polyevo.dsl.sizes.linear import Linear, linear
from polyevo.polyhedral.cuda.machine import VECTOR_BYTES
from polyevo.polyhedral.cuda.plan.alignment import Multiples, divisor_of, multiples_for
from polyevo.polyhedral.cuda.plan.mapping import StageMapping, ThreadMapping
from polyevo.polyhedral.cuda.plan.traits import traits_of
from polyevo.polyhedral.cuda.schedule import KernelLayout
from polyevo.polyhedral.ir.nodes import indices_of


@dataclass(frozen=True)
class KernelVersion:
    layout: KernelLayout
    multiples: Multiples
    is_taken: Size = 1  # or 0, at a call's sizes


def versions_of(layout: KernelLayout) -> tuple[KernelVersion, ...]:
    """They have the same tiles, and so share the schedule's loops."""
    multiples = multiples_for(need for mapping in layout.plan.mappings for need in _needs(mapping))
    if not multiples:
        return (KernelVersion(layout, {}),)
    if layout.plan.is_one_block:  # only the host could choose between two
        return (KernelVersion(_for_odd(layout), {}),)
    is_odd = minimum([sum((formula(size) % lanes for size, lanes in multiples.items()), ZERO), ONE])
    return KernelVersion(layout, multiples, (ONE - is_odd).expr), KernelVersion(_for_odd(layout), {}, is_odd.expr)


def _needs(mapping: StageMapping) -> Iterator[tuple[Linear[Expr], int]]:
    """The ends of ranges and the terms of addresses that some vector's length must divide, each with that length."""
    for access in traits_of(mapping.stage).accesses:
        if (name := access.contiguous) is None:
            continue
        is_copied = access.load in mapping.copied
        lanes = min(access.widest, VECTOR_BYTES if is_copied else mapping.spreads[name].lanes)
        yield from ((linear(end), lanes) for end in mapping.stage.indices[name].range)
        yield from ((Linear((term,)), lanes) for term in access.load.offset.terms if indices_of(term[0]) != {name})


def _for_odd(layout: KernelLayout) -> KernelLayout:
    """Where each lane is loaded by itself, adjacent elements should go to adjacent threads instead."""
    plan = layout.plan
    passes_registers = any(home.array.space == "register" for home in layout.homes.values())
    if layout.plan.looped or (passes_registers and any(mapping.promoted for mapping in plan.mappings)):
        return layout  # its stages must go on agreeing on which thread has an element
    return replace(layout, plan=replace(plan, mappings=tuple(map(_without_odd_lanes, plan.mappings))))


def _without_odd_lanes(mapping: StageMapping) -> StageMapping:
    if mapping.promoted or mapping.warp_digits or mapping.scan:  # its lanes are not just for vectors
        return mapping
    spreads = {
        name: ThreadMapping(spread.threads, spread.points)
        if divisor_of(linear(mapping.stage.indices[name].range[1]), lambda _: 1) % spread.lanes
        else spread
        for name, spread in mapping.spreads.items()
    }
    return replace(mapping, spreads=spreads)
