"""Panels in tiles: one kernel for each pass, with its sums in registers, and no matrix in memory."""

import numpy as np
import pytest

from polyevo.dsl.expectation import expect
from polyevo.dsl.load import load_programs
from polyevo.dsl.specialize import specialize, specialize_open
from polyevo.polyhedral.analysis import sets
from polyevo.polyhedral.cuda.proof.races import prove_no_races
from polyevo.polyhedral.emit.loops import Effect, Loop, all_instructions
from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.space import Space
from polyevo.polyhedral.variants.catalog import variants_of
from polyevo.polyhedral.variants.text import variant_text
from tests.dsl.sizing import program, sized
from tests.polyhedral.gpu_harness import GPU, kernels_of
from tests.polyhedral.harness import DEVICE, arrays_for
from tests.polyhedral.test_chunks import CROSS_ENTROPY, FORCES, attention, gradient_of
from tests.polyhedral.test_gpu_races import is_effect, refuses
from tests.polyhedral.test_gpu_variants import SMALL_GPU, assert_as_written
from tests.polyhedral.variants import names_of

slow, long = pytest.mark.slow, pytest.mark.long
TILES = {"variant": "tiles"}
LARGE = {"H": 64, "S": 4096, "T": 4096, "D": 64}
WINDOW = "t <= s && s - t < 40 ? Dot(h, s, t) / 4 : -inf"


def narrow(dtype="half", scores="t <= s ? Dot(h, s, t) * rsqrt(D) : -inf", weight="float(half(E(h, s, t)))"):
    return f"""def f({dtype}(H, S, D) Q, {dtype}(H, T, D) K, {dtype}(H, T, D) V) -> ({dtype}(H, S, D) Y) {{
        Dot(h, s, t) +=! float(Q(h, s, d)) * K(h, t, d)
        A(h, s, t) = {scores}
        Top(h, s) max=! A(h, s, t)
        E(h, s, t) = exp(A(h, s, t) - Top(h, s))
        Z(h, s) +=! E(h, s, t)
        Y(h, s, d) +=! {weight} * V(h, t, d) / Z(h, s)
    }}"""


@pytest.mark.parametrize(
    ("make", "products", "megabytes"),
    [(sized, [2], 4), pytest.param(gradient_of, [2, 3, 4], 40, marks=slow)],
    ids=["forward", "backward"],
)
def test_long_attention_is_tensor_core_code_with_a_small_workspace(make, products, megabytes):
    generated = generate(make(narrow(), **LARGE), GPU, {})
    assert generated.workspace_bytes < megabytes * 10**6
    kernels = [text for text in generated.source.split("__global__")[1:] if "pv_mma_" in text and "flag" not in text]
    for text, count in zip(kernels, products, strict=True):
        assert text.count("  pv_mma_") == count
        # Shared memory holds only copies of the inputs: what one product gives the next stays in registers.
        shared = [line for line in text.splitlines() if "(pv_shared + " in line]
        assert shared and all("_tile" in line for line in shared)
        assert not any(line.lstrip().startswith(("pv_swizzled", "pv_vector<8>")) for line in text.splitlines())


CASES = {
    "causal": lambda: sized(narrow(), H=1, S=128, T=192, D=16),
    "window": lambda: sized(narrow("bfloat16", WINDOW, "E(h, s, t)"), H=1, S=200, T=203, D=24),
    "float32": lambda: sized(attention(), H=2, S=70, T=131, D=5),
    "forces": lambda: sized(FORCES, N=420),
    "backward": lambda: gradient_of(narrow(), H=1, S=130, T=136, D=16),
}


@pytest.mark.parametrize(
    ("name", "seed"),
    [
        ("causal", None),
        *(pytest.param(name, None, marks=slow) for name in ("window", "float32", "forces")),
        pytest.param("causal", 1, marks=slow),
        pytest.param("backward", None, marks=[slow, long]),
    ],
)
def test_values_with_the_premises_met_and_broken(name, seed):
    fixed = CASES[name]()
    assert "tiles" in names_of(fixed, SMALL_GPU)
    generated = generate(fixed, SMALL_GPU, TILES if seed is None else Space(fixed, SMALL_GPU).sample(seed, TILES))
    arrays = arrays_for(fixed)
    assert_as_written(fixed, generated, arrays)
    arrays[fixed.inputs[-1]].flat[-7] = np.inf
    assert_as_written(fixed, generated, arrays)


@slow
@long
def test_open_sizes():
    built = specialize_open(program(narrow()), {"H": (1, 3), "S": (20, 1000), "T": (30, 2000), "D": 16})
    generated = generate(built, SMALL_GPU, TILES)
    for sizes in {"H": 1, "S": 150, "T": 140}, {"H": 2, "S": 21, "T": 30}:
        fixed = sized(narrow(), **sizes, D=16)
        assert_as_written(fixed, generated.at(list(sizes.values())), arrays_for(fixed))


def test_a_block_takes_only_the_tiles_that_its_rows_need():
    fixed = sized(narrow(scores=WINDOW), **LARGE)
    tiles = next(each for each in variants_of(fixed, GPU) if each.name == "tiles")
    loop = next(each.blocks[1] for each in tiles.program.statements if len(each.blocks) == 2)
    assert (loop.reach.usual, loop.step.greatest + 1) == (2, 64)


def test_the_reference_allows_a_rounding_of_each_weight_and_little_more():
    fixed = sized(narrow().replace("-> (half(H, S, D) Y)", "-> (Y)"), H=1, S=9, T=9, D=4)
    (wanted,) = expect(fixed, [np.abs(each) for each in map(arrays_for(fixed).get, fixed.inputs)])
    near, far = ((wanted.value * (1 + share)).astype(np.float32).reshape(wanted.shape) for share in (2**-11, 2**-6))
    assert wanted.mismatch(near) is None and wanted.mismatch(far)


def test_its_text_computes_the_same():
    fixed = sized(attention(), H=1, S=40, T=131, D=3)
    tiles = next(each for each in variants_of(fixed, SMALL_GPU) if each.name == "tiles")
    (printed,) = load_programs(variant_text(tiles)).values()
    inputs = list(map(arrays_for(fixed).get, fixed.inputs))
    (theirs,), (wanted,) = (expect(p, inputs) for p in (specialize(printed, [x.shape for x in inputs]), fixed))
    assert wanted.mismatch(theirs.value.reshape(wanted.shape)) is None


@slow
def test_the_proof_needs_the_wait_and_the_barrier_of_each_turn():
    fixed = sized(narrow(), H=64, S=256, T=256, D=16)
    kernel = kernels_of(next(each.program for each in variants_of(fixed, GPU) if each.name == "tiles"), {})[0][0]
    with sets.compiling():
        prove_no_races(kernel)
    (turns,) = (each for each in kernel.body if isinstance(each, Loop) and each.variable.name.startswith("turn"))
    (barrier,) = (each for each in all_instructions(turns.body) if is_effect(each, "barrier"))
    refuses(kernel, lambda each: [] if each is barrier else None, "no barrier")
    refuses(kernel, lambda each: [Effect("wait", (1,))] if is_effect(each, "wait") else None, "copy")


@pytest.mark.parametrize(
    ("source", "sizes", "device"),
    [
        (narrow(), LARGE, DEVICE),
        (narrow(), LARGE | {"D": 256}, GPU),
        (narrow(), LARGE | {"H": 1, "S": 8}, GPU),
        (CROSS_ENTROPY, {"T": 8192, "D": 64, "V": 4096}, GPU),
    ],
    ids=["on_a_cpu", "wide_rows", "few_rows", "a_gathered_column"],
)
def test_where_there_are_none(source, sizes, device):
    assert not any("tiles" in name for name in names_of(sized(source, **sizes), device))
