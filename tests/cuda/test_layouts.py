"""The simulator's tensor cores against the layouts and opcodes in the headers of NVIDIA's CuTe.

Generated kernels are checked against the simulator, so a misreading that both shared would show only here.
"""

import ast
import re
from functools import cache
from importlib.metadata import distribution

import numpy as np
import pytest

from polyevo.polyhedral.cuda.instructions import MATRIX_PRODUCTS
from tests.cuda.test_simulator import one_block, simulate

pycute = pytest.importorskip("pycute")

WORDS = "def f(uint32(N) X) -> (Y) { Y(i) = X(i) }"


@cache
def header(name):
    return distribution("nvidia-cutlass").locate_file(f"cutlass_library/source/include/cute/{name}.hpp").read_text()


def layout(text, traits, member):
    """For each lane and each of its values, CuTe's position. A name may be a base's member, or stand for another."""
    base, body = re.search(rf"struct {traits}\s*(?:: (\w+<\w+>))?\s*{{(.*?)}};", text, re.DOTALL).groups()
    if not (found := re.search(rf"using {member}\s*= (.*?);", body, re.DOTALL)):
        return layout(text, base, member)
    written = re.search(rf"using {found[1]}\s*= (.*?);", text, re.DOTALL)[1] if found[1].isidentifier() else found[1]
    mapping = pycute.Layout(*ast.literal_eval(re.sub(r"[A-Za-z_\s]", "", written).translate(str.maketrans("<>", "()"))))
    return np.array([[mapping((lane, at)) for at in range(pycute.size(mapping) // 32)] for lane in range(32)])


def opcode(text, name):
    return re.search(rf'struct {name}\s*{{.*?"([\w.]+) ', text, re.DOTALL)[1]


@pytest.mark.parametrize("product", MATRIX_PRODUCTS, ids=lambda product: product.name)
def test_a_product(product):
    sums, depth = "F32" if product.sums.is_float else "S32", product.depth
    name = f"SM80_16x8x{depth}_{sums}{product.types.replace('.', '').upper()}{sums}_TN"
    assert product.opcode == opcode(header("arch/mma_sm80"), name)
    places = [layout(header("atom/mma_traits_sm80"), f"MMA_Traits<{name}>", f"{each}Layout") for each in "ABC"]
    rng, types = np.random.default_rng(0), (product.left, product.right, product.sums)
    a, b, c = (
        rng.integers(-128, 128, shape).astype(dtype.numpy)
        for shape, dtype in zip([(16, depth), (8, depth), (16, 8)], types, strict=True)
    )
    words = np.hstack([each.ravel("F")[at].view(np.uint32) for each, at in zip((a, b, c), places, strict=True)])
    body = f"""for (int i = 0; i < 10; i++) Y[10 * t + i] = X[10 * t + i];
    u32 *w = Y + 10 * t;
    auto *c = ({"f32" if product.sums.is_float else "i32"} *)w + 6;
    pv_{product.name}(c[0], c[1], c[2], c[3], w, w[4], w[5]);"""
    (found,) = simulate(WORDS, one_block("const u32 *X, u32 *Y", body), words.ravel())
    wanted = a.astype(np.float64) @ b.astype(np.float64).T + c
    np.testing.assert_array_equal(found.reshape(32, 10)[:, 6:].view(c.dtype), wanted.ravel("F")[places[2]])


@pytest.mark.parametrize(("own", "name"), [("matrices", "SM75_U32x4_LDSM_N"), ("transposed", "SM75_U16x8_LDSM_T")])
def test_a_load(own, name):
    body = f"""u32 *s = (u32 *)pv_shared, w[4];
    for (int i = 0; i < 4; i++) s[(7 * t + 3) % 32 * 4 + i] = X[4 * t + i];
    __syncthreads();
    pv_load_{own}(w, s + (7 * t + 3) % 32 * 4);
    for (int i = 0; i < 4; i++) Y[4 * t + i] = w[i];"""
    text = one_block("const u32 *X, u32 *Y", body, shared_bytes=512)
    assert f'"{opcode(header("arch/copy_sm75"), name)} ' in text.source
    source, target = (
        layout(header("atom/copy_traits_sm75"), f"Copy_Traits<{name}>", f"{e}Layout") for e in ("Src", "Dst")
    )
    bits = np.random.default_rng(0).integers(0, 2, 32 * 128, np.uint8)
    given, wanted = (np.packbits(bits[each], bitorder="little").view(np.uint32) for each in (source, target))
    np.testing.assert_array_equal(simulate(WORDS, text, given)[0], wanted)
