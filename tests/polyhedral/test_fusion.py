"""Stages share the loops that no dependence crosses, and what stays inside a task shrinks to it."""

import re

import pytest

from polyevo.polyhedral.pipeline import generate
from tests.dsl.sizing import sized
from tests.polyhedral.gpu_harness import GPU
from tests.polyhedral.harness import DEVICE, forced, groups_of, outline, verify


def fused(program, **kinds):
    off = {"inline": False, "merge": False, "in_place": False, "split": 1}
    return forced(program, **{**off, "fuse": True, "vector": "none", "row_axis": "none", **kinds})


def program_of(body, outputs="Y", rows=37):
    return sized(f"def f(float(N, M) X, int(N) I) -> ({outputs}) {{ {body} }}", N=rows, M=16)


@pytest.mark.parametrize(
    ("body", "shared"),
    [
        ("T(i, j) = X(i, j) + j; Y(i) +=! T(i, j)", {("i0", "i0")}),
        ("T(i, j) = X(i, j) + j; Y(j) +=! T(i, j)", {("i1", "i0")}),
        ("T(i, j) = X(i, j) + j; Y(j, i) = T(i, j)", {("i0", "i1"), ("i1", "i0")}),
        ("T(i, j) = X(i, j) + j; Y(i, j) = T(i, j) + T(i, j + 1)", {("i0", "i0")}),
        ("T(i, j) = X(i, j) + j; Y(i, j) = T(I(i), j)", {("i1", "i1")}),
        ("T(i, j) = X(i, j) + j; Y(i, j) = i > 0 ? T(i - 1, j) : 0 where i in 0:N", {("i1", "i1")}),
    ],
)
def test_shared_loops(body, shared):
    program = program_of(body)
    genes = fused(program, tile=4, threading="static")
    (group,) = groups_of(program, genes)
    assert set(group.shared) == shared
    verify(program, genes)


@pytest.mark.parametrize(
    "body",
    [
        "T(i) +=! X(i, j); Y(i) = T(N - 1 - i)",
        "T(i) +=! X(i, j); Y(i) = T(i) + T(0)",
        "T(i) +=! X(i, j); Y(i) = T(I(i))",
        "T(i) +=! X(i, j); Y(i) +=! T(k) where i in 0:N, k in 0:i + 1",
    ],
)
def test_no_loop_is_shared_across_a_dependence(body):
    program = program_of(body)
    genes = fused(program, tile=4, threading="static")
    assert outline(program, genes) == "s0 | s1"
    verify(program, genes)


@pytest.mark.parametrize("rows", [37, 100_000])
def test_a_temporary_shrinks_to_one_tile_for_each_thread(rows):
    program = program_of("T(i, j) = X(i, j) + j; Y(i) +=! T(i, j)", rows=rows)
    genes = {**fused(program, tile="all", threading="static"), "s0.tile.i0": 4, "s1.tile.i0": 4}
    assert verify(program, genes).workspace_bytes == DEVICE.threads * 4 * 16 * 4
    assert generate(program, DEVICE, {**genes, "s1.fuse": False}).workspace_bytes == rows * 16 * 4


def test_a_temporary_that_a_later_group_reads_stays_whole():
    program = program_of("T(i, j) = X(i, j) + j; S(i) +=! T(i, j); Y(i) = S(N - 1 - i) + T(0, 0)")
    genes = fused(program, tile=4)
    assert outline(program, genes) == "s0 s1 | s2"
    assert verify(program, genes).workspace_bytes >= 37 * 16 * 4


def test_dead_temporaries_give_their_memory_to_later_ones():
    steps = "; ".join(f"T{k + 1}(i, j) = T{k}(N - 1 - i, j) + 1" for k in range(6))
    program = program_of(f"T0(i, j) = X(i, j); {steps}; Y(i, j) = T6(i, j)")
    assert verify(program, fused(program, fuse=False)).workspace_bytes == 2 * 37 * 16 * 4


def test_a_scatter_shares_the_loop_that_its_subscripts_keep_apart():
    program = program_of("Y(I(i), j) +=! X(i, j)", "float(3, M) Y")
    genes = fused(program, tile=4, threading="dynamic")
    assert [group.shared for group in groups_of(program, genes)] == [(("i1", "i1"),)]
    verify(program, genes)


def test_a_strided_scatter_does_not_stall_the_scheduler():
    source = """
    def f(int(3) I, float(64, 2, 3) X) -> (half(128, 64, 2, 5) Y) {
        Y(2 * i + 1, j / 3, k, I(l)) *=! 1 + X(j, k, l) / 8 where i in 0:64
    }
    """
    program = sized(source)
    genes = fused(program)
    assert [len(group.shared) for group in groups_of(program, genes)] == [1]
    verify(program, genes)


INDEPENDENT = "Z(i, j) +=! X(i, k) * X(j, k)", "V(k) max=! X(i, k)", "Y(i, j) = fmax(Z(i, j), 0)"


def without_names(source):
    """Stages and temporaries are named by their position in the text."""
    names = {}
    return re.sub(r"\b(s\d+|t\d+_\d+)", lambda match: f"name{names.setdefault(match[0], len(names))}", source)


@pytest.mark.parametrize("device", [DEVICE, GPU])
def test_the_order_of_independent_statements_changes_no_code(device):
    orders = (0, 1, 2), (0, 2, 1), (1, 0, 2)
    programs = [program_of("; ".join(INDEPENDENT[at] for at in order), "Y, V") for order in orders]
    assert len({without_names(generate(program, device, {}).source) for program in programs}) == 1
    assert outline(programs[0], {}) == "s0 | s1"


def test_a_stage_shares_its_loops_with_each_of_its_producers():
    program = program_of("T(i) max=! X(i, j); U(i) +=! X(i, j); Y(i, j) = X(i, j) - T(i) + U(i)")
    genes = fused(program, tile=4)
    assert outline(program, genes) == "s0 s1 s2"
    verify(program, genes)
