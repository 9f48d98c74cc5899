"""The proof accepts generated kernels, and refuses each of them once a fault is planted in its loop IR."""

from dataclasses import replace
from itertools import count

import pytest

from polyevo.dsl.sizes.linear import Linear
from polyevo.polyhedral.analysis import sets
from polyevo.polyhedral.cuda.proof.races import RaceError, prove_no_races
from polyevo.polyhedral.emit.loops import Branch, Define, Effect, Loop, all_instructions
from tests.dsl.sizing import sized
from tests.polyhedral.gpu_harness import kernels_of, program_named
from tests.polyhedral.test_gpu_mapping import TILED


def proved(program, genes, number=0):
    kernel = kernels_of(program, genes)[0][number]
    with sets.compiling():
        prove_no_races(kernel)
    return kernel


def refuses(kernel, change, reason):
    """`change` gives the instructions to put in the place of one, or None to keep it."""

    def changed(body):
        result = []
        for each in body:
            if isinstance(each, Loop):
                each = replace(each, body=changed(each.body))
            elif isinstance(each, Branch):
                each = replace(each, then=changed(each.then), otherwise=changed(each.otherwise))
            result += [each] if (others := change(each)) is None else others
        return result

    with sets.compiling(), pytest.raises(RaceError, match=reason):
        prove_no_races(replace(kernel, body=changed(kernel.body)))


def is_effect(instruction, op):
    return isinstance(instruction, Effect) and instruction.op == op


@pytest.mark.parametrize(
    ("name", "genes"),
    [
        ("product", {**TILED, "s0.buffers": 1}),
        ("product", {**TILED, "s0.buffers": 2}),
        ("product", {**TILED, "s0.buffers": 3}),
        ("half_product", {"s0.warps.rows": 2, "s0.warps.columns": 2, "s0.fragments.depth": 1}),
        ("softmax", {"s1.inline": True, "s2.x": "i1", "s2.threads.i1": 128, "s2.threads.i0": 1}),
        ("two_layers", {"s0.shared0": False, "s0.shared1": False, "s1.shared0": False, "s1.shared1": False}),
    ],
)
def test_every_barrier_is_needed(name, genes):
    kernel = proved(program_named(name), genes)
    barriers = sum(is_effect(each, "barrier") for each in all_instructions(kernel.body))
    assert barriers
    for lost in range(barriers):
        seen = count()
        refuses(kernel, lambda each: [] if is_effect(each, "barrier") and next(seen) == lost else None, "no barrier")  # noqa: B023


@pytest.mark.parametrize("buffers", [1, 2, 3])
def test_a_copy_must_be_awaited(buffers):
    kernel = proved(program_named("product"), {**TILED, "s0.buffers": buffers})
    refuses(kernel, lambda each: [Effect("wait", (each.operands[0] + 1,))] if is_effect(each, "wait") else None, "copy")


def test_a_copy_must_not_take_the_buffer_in_use():
    kernel = proved(program_named("product"), {**TILED, "s0.buffers": 2})

    def in_one_buffer(each):
        is_slot = isinstance(each, Define) and each.op == "mod"
        return [replace(each, operands=(each.operands[0], 1))] if is_slot else None

    refuses(kernel, in_one_buffer, "no barrier")


def test_a_scatter_needs_its_atomics():
    kernel = proved(program_named("scatter"), {"s0.deterministic": False}, number=1)
    refuses(kernel, lambda each: [replace(each, op="store")] if is_effect(each, "atomic_add") else None, "one element")


def test_only_one_of_a_reduction_s_threads_may_store():
    program = sized("def f(float(N, M) X) -> (Y) { Y(i) +=! X(i, j) }", N=4, M=64)
    kernel = proved(program, {"s0.x": "i1", "s0.threads.i1": 32})
    refuses(kernel, lambda each: each.then if isinstance(each, Branch) else None, "two threads")


def test_blocks_must_not_overlap():
    program = sized("def f(float(N) X) -> (Y) { Y(i) = X(i) }", N=256)
    kernel = proved(program, {"s0.threads.i0": 32, "s0.registers.i0": 1})

    def closer(each):
        if not is_effect(each, "store"):
            return None
        element, value = each.operands
        terms = tuple((variable, 31 if factor == 32 else factor) for variable, factor in element.subscripts[0].terms)
        return [Effect("store", (replace(element, subscripts=(Linear(terms),)), value))]

    refuses(kernel, closer, "two blocks")


def test_every_thread_must_reach_a_barrier():
    kernel = proved(program_named("product", ragged=True), TILED)
    condition = next(each.condition for each in all_instructions(kernel.body) if isinstance(each, Branch))
    refuses(
        kernel, lambda each: [Branch(condition, [each])] if is_effect(each, "barrier") else None, "not every thread"
    )
