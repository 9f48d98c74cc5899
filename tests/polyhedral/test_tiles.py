"""Register tiles, cache tiles, blocks and packs, at sizes that none of them divides."""

import pytest

from tests.dsl.sizing import sized
from tests.polyhedral.harness import forced, plans_of, verify


def product(term="A(i, k) * B(j, k)", dtype="float"):
    return sized(f"def f({dtype}(N, K) A, {dtype}(M, K) B) -> (C) {{ C(i, j) +=! {term} }}", N=11, M=21, K=13)


def tile(vector, row_axis, rows=1, vectors=1, **more):
    genes = {"vector": vector, "row_axis": row_axis, "rows": rows, "vectors": vectors, "split": 1, **more}
    return {f"s0.{name.replace('_i', '.i') if name.startswith('tile') else name}": v for name, v in genes.items()}


def nest_of(program, genes):
    (plan,) = plans_of(program, genes)
    return plan.nests[0]


@pytest.mark.parametrize(("vector", "row_axis"), [("i1", "i0"), ("i0", "i1"), ("i2", "i0"), ("none", "i1")])
@pytest.mark.parametrize("packs", [False, True])
def test_ragged_register_tiles(vector, row_axis, packs):
    program, genes = product(), tile(vector, row_axis, 3, 2, pack0=packs, pack1=packs, tile_i0=6, tile_i1=16)
    nest = nest_of(program, genes)
    assert (nest.registers.vector_axis or "none", nest.registers.row_axis, nest.registers.rows) == (vector, row_axis, 3)
    assert bool(nest.packs) == (packs and vector != "i2")
    verify(program, genes)


@pytest.mark.parametrize("dtype", ["float", "double", "half", "int8"])
def test_a_pack_is_transposed_in_registers(dtype):
    program, genes = product(dtype=dtype), tile("i1", "i0", 2, pack0=False, pack1=True, tile_i2="all")
    assert len(nest_of(program, genes).packs) == 1
    assert "= SHUFFLE(" in verify(program, genes).source


@pytest.mark.parametrize("threading", ["serial", "static", "dynamic"])
def test_a_pack_is_copied_again_whenever_its_tile_moves(threading):
    genes = tile("i1", "i0", 2, pack0=True, pack1=True, tile_i0=2, tile_i1=8, tile_i2=4, threading=threading)
    assert len(nest_of(product(), genes).packs) == 2
    verify(product(), genes)


def test_a_pack_holds_padding_and_computed_values():
    program = product("A(i, k) * (k > 0 ? exp(B(j, k - 1)) : 2)")
    genes = tile("i1", "i0", 2, pack0=False, pack1=True)
    assert len(nest_of(program, genes).packs) == 1
    verify(program, genes)


def test_a_pack_of_a_fused_temporary_is_never_stale():
    source = "def f(float(N, K) A, float(M, K) B) -> (C) { T(i, k) = A(i, k) + k; C(i, j) +=! T(i, k) * B(j, k) }"
    program = sized(source, N=11, M=21, K=13)
    genes = forced(program, inline=False, fuse=True, split=1, pack0=True, pack1=True, rows=2, tile=4)
    genes |= {"s1.vector": "i1", "s1.row_axis": "i0"}
    (plan,) = plans_of(program, genes)
    assert plan.tasks.count > 1 and len(plan.nests[1].packs) == 2
    verify(program, genes)


@pytest.mark.parametrize("statement", ["C(i) +=! A(i, k)", "C(i) += A(i, k)", "C(i) max=! A(i, k) > 0.9"])
@pytest.mark.parametrize("vector", ["i0", "none"])
def test_a_blocked_reduction_starts_and_ends_once(statement, vector):
    program = sized(f"def f(float(N, K) A) -> (C) {{ {statement} }}", N=11, K=13)
    genes = {"s0.vector": vector, "s0.split": 1, "s0.tile.i1": 4, "s0.unroll": 2}
    assert nest_of(program, genes).is_blocked
    verify(program, genes)


@pytest.mark.parametrize("rows", [4, 5, 7])
@pytest.mark.parametrize("vector", ["i0", "i1"])
def test_overlapping_transposes_update_each_element_once(rows, vector):
    program = sized("def f(float(M, N) A) -> (float(N, M) C) { C(i, j) += A(j, i) }", N=15, M=13)
    genes = {"s0.vector": vector, "s0.row_axis": "i1" if vector == "i0" else "i0", "s0.rows": rows}
    assert nest_of(program, genes).registers.rows == rows
    verify(program, genes)


@pytest.mark.parametrize("subscript", ["N - 1 - i", "2 * i", "2 * i + 1", "3 * i", "i / 2"])
def test_strides_along_the_lanes(subscript):
    verify(sized(f"def f(float(N) A) -> (C) {{ C(i) = A({subscript}) }}", N=37), {"s0.vector": "i0"})


@pytest.mark.parametrize("vector", ["i1", "i2", "none"])
def test_a_triangle_whose_first_row_is_empty(vector):
    source = "def f(float(N, M) A) -> (C) { C(i, j) +=! A(k, j) * A(i - 1, j) where i in 0:N, k in 0:i }"
    verify(sized(source, N=11, M=9), {"s0.vector": vector})


def test_constant_indices_are_multiplied_in_64_bits():
    source = "def f(float(M) X) -> (Y) { Y(i) = X((i + 70000) * (i + 80000) % M) where i in 0:3 }"
    verify(sized(source, M=11), {"s0.vector": "i0"})


def test_a_scalar_stage_packs_a_strided_operand():
    source = "def f(float(K, M) A, float(K, N) B) -> (C) { C(i, j) +=! A(k, 2 * i) * B(k, j) }"
    program = sized(source, K=5, M=29, N=3)
    genes = {"s0.vector": "none", "s0.row_axis": "i0", "s0.rows": 7, "s0.pack0": True}
    assert nest_of(program, genes).packs
    verify(program, genes)
