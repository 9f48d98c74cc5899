"""Each way of mapping to a GPU happens when it should or is asked for, and keeps the values."""

import random
import re

import pytest

from polyevo.polyhedral.cuda import machine
from polyevo.polyhedral.ir.operands import footprint, operands
from polyevo.polyhedral.pipeline import generate, prepare
from polyevo.polyhedral.space import Space
from polyevo.runtime.cuda.parameters import Parameters
from tests.dsl.sizing import sized
from tests.polyhedral.gpu_harness import GPU, PROGRAMS, kernels_of, program_named, verify

TILED = {"s0.x": "i1", "s0.threads.i0": 4, "s0.threads.i1": 8, "s0.threads.i2": 1}
TILED |= {"s0.registers.i0": 2, "s0.registers.i1": 4, "s0.registers.i2": 8, "s0.shared0": True, "s0.shared1": True}


def mappings_of(program, genes):
    return [mapping for kernel in kernels_of(program, genes)[0] for mapping in kernel.plan.mappings]


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (0, *range(2, 14)))])
def test_random_options_keep_the_values(name, seed):
    program = program_named(name, ragged=seed % 2 == 1)
    space = Space(program, GPU)
    options = space.sample(seed)
    assert space.resolve(options) == options
    verify(program, options)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["product", "softmax", "half_product", "scatter", "two_layers"])
def test_the_options_that_took_effect_give_the_same_text(name):
    program = program_named(name, ragged=True)
    space = Space(program, GPU)
    assert generate(program, GPU, space.default()).source == generate(program, GPU, {}).source
    child = space.mutate(space.default(), random.Random(0))
    assert child != space.default() and len(space.features(child)) == len(space.features({}))
    assert len(space.seeds()) > 3


@pytest.mark.parametrize(
    ("body", "x"),
    [("Y(i, j) = X(i, j) + 1", "i1"), ("Y(j) +=! X(i, j)", "i0"), ("Y(i) +=! X(i, j)", "i1")],
)
def test_adjacent_threads_touch_adjacent_elements(body, x):
    program = sized(f"def f(float(N, M) X) -> (Y) {{ {body} }}", N=3000, M=5000)
    assert next(iter(mappings_of(program, {})[0].spreads)) == x


def test_vectors_are_used_only_where_they_are_aligned():
    source = "def f(float(N, M) X) -> (Y) { Y(i) +=! X(i, j) }"
    widths = {
        columns: set(re.findall(r"pv_vector<(\d)>\(t0", generate(sized(source, N=4096, M=columns), GPU, {}).source))
        for columns in (1024, 1022, 1023)
    }
    assert widths == {1024: {"4"}, 1022: {"2"}, 1023: set()}


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("buffers", [1, 2, 3, 4])
def test_operands_go_through_shared_memory(buffers, ragged):
    source = verify(program_named("product", ragged=ragged), {**TILED, "s0.buffers": buffers}).source
    assert "cp.async" in source
    assert source.count("__syncthreads") == (2 if buffers == 1 else 1)


def test_a_gather_is_not_copied_as_if_its_elements_were_adjacent():
    verify(program_named("codebook"), TILED)


def test_what_threads_pass_through_global_memory_is_not_declared_private():
    program = sized("def f(float(T, D) X) -> (S, Y) { S(t) +=! X(t, d); Y(t, d) = X(t, d) / S(t) }", T=1024, D=768)
    assert "(const f32 *__restrict__ t0, f32 *t1, f32 *t2)" in generate(program, GPU, {"s1.fuse": True}).source


def test_padding_puts_neighbouring_rows_in_different_banks():
    shapes = {
        pad: [tile.shape for tile in mappings_of(program_named("product"), {**TILED, "s0.pad": pad})[0].shared_tiles]
        for pad in (False, True)
    }
    assert shapes == {False: [(8, 8), (8, 32)], True: [(8, 12), (8, 36)]}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("padded_convolution", [{"i5": 1}, {"i1": 1, "i3": 1}, {"i2": 1, "i4": 1}]),
        ("flipped_convolution", [{"i2": 1}, {"i3": 1, "i1": -2}]),
    ],
)
def test_a_window_s_footprint_holds_each_element_once(name, expected):
    (stage,) = prepare(program_named(name), GPU).stages
    assert [dict(each.terms) for each in footprint(stage, operands(stage)[0])] == expected
    verify(program_named(name, ragged=True), {"s0.shared0": True, "s0.shared1": True})


@pytest.mark.parametrize(("threads", "barriers"), [(32, 0), (128, 1)])
def test_threads_combine_by_shuffles_and_then_across_warps(threads, barriers):
    program = sized("def f(float(N, M) X) -> (Y) { Y(i) max=! X(i, j) }", N=5, M=700)
    source = verify(program, {"s0.x": "i1", "s0.threads.i1": threads, "s0.split": 1}).source
    assert source.count("= pv_shuffle(") == 5
    assert source.count("__syncthreads") == barriers


def test_a_shuffle_of_truth_values_is_not_short_circuited():
    program = sized("def f(float(N, M) X) -> (Y) { Y(i) max=! X(i, j) > 0.9 }", N=5, M=40)
    verify(program, {"s0.x": "i1", "s0.threads.i1": 32})


def test_few_results_are_split_over_blocks():
    source = "def f(float(N, M) X) -> (Y) { Y(i) +=! X(i, j) }"
    few, many = (generate(sized(source, N=rows, M=(1 << 24) // rows), GPU, {}).launches for rows in (2, 4096))
    assert len(few) == 2 and few[0].grid[0] >= GPU.threads
    assert len(many) == 1


@pytest.mark.parametrize(("home", "space"), [("registers", "register"), ("shared", "shared"), ("global", "global")])
def test_a_temporary_stays_as_near_as_its_gene_allows(home, space):
    program = program_named("softmax", ragged=True)
    genes = {"s1.inline": False, "s0.home": home, "s2.home": home, "s2.threads.i1": 64, "s2.registers.i1": 4}
    kernels, homes = kernels_of(program, genes)
    assert len(kernels) == 1
    assert [each.array.space for buffer, each in homes.items() if buffer.role == "temporary"] == [space] * 2
    verify(program, genes)


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_scatter_uses_atomics_unless_it_must_be_deterministic(deterministic):
    genes = {"s0.deterministic": deterministic, "s1.deterministic": deterministic}
    assert ("pv_atomic_" in verify(program_named("scatter"), genes).source) != deterministic


@pytest.mark.parametrize(("name", "sign"), [("half_product", "mma.sync"), ("product", "_tile1")])
def test_a_ragged_split_keeps_the_tiles(name, sign):
    assert (
        sign in verify(program_named(name, ragged=True), {"s0.split": 4, "s0.shared0": True, "s0.shared1": True}).source
    )


def test_the_parts_of_a_ragged_split_store_apart():
    program = sized("def f(float(N) X) -> (E, S) { E(i) = exp(X(i)); S +=! E(i) }", N=1001)
    verify(program, {"s1.split": 16, "s1.threads.i0": 128})


def test_a_scatter_folds_in_registers_what_goes_to_one_element():
    *_, scatter = mappings_of(program_named("transposed_convolution"), {})
    assert scatter.is_atomic and [loop.extent for loop in scatter.stage.loops] == [32]


def test_offsets_beyond_32_bits_are_computed_in_64():
    source = "def f(int8(N, M) X) -> (Y) { Y(j, i) = X(i, j) }"
    assert "LL * " in generate(sized(source, N=1 << 16, M=1 << 16), GPU, {}).source
    assert "LL * " not in generate(sized(source, N=1 << 10, M=1 << 10), GPU, {}).source


def test_the_grid_stays_within_its_limit():
    program = sized("def f(int8(N) X) -> (Y) { Y(i) = X(i) }", N=1 << 33)
    generated = generate(program, GPU, {"s0.threads.i0": 1, "s0.registers.i0": 1})
    parameters = Parameters(generated, 2)
    assert [grid[0] for _, grid in parameters.launches([0] * parameters.count)] == [2**31 - 1] * 4 + [4]


def test_blocks_beyond_a_grid_run_in_further_launches(monkeypatch):
    monkeypatch.setattr(machine, "MOST_BLOCKS", 5)
    (launch,) = verify(program_named("softmax", ragged=True), {"s0.threads.i0": 1, "s0.registers.i0": 1}).launches
    assert launch.grid[0] == 5
