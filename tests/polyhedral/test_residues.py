"""A guard on residues splits its indices, so that no term which it makes zero is formed."""

import numpy as np
import pytest

from polyevo.polyhedral.space import Space
from tests.dsl.sizing import sized
from tests.polyhedral import test_open_sizes
from tests.polyhedral.harness import DEVICE, arrays_for
from tests.polyhedral.variants import names_of, verify_text, verify_variant


def spreading(guard="y % 2 == 0", read="X(c, y / 2)", y="w + 1 - p", dtype="float", otherwise="0"):
    return sized(
        f"""def f({dtype}(C, W) X, {dtype}(C, F, P) K) -> (Y) {{
            Y(f, w) +=! ({guard} && y >= 0 && y < 2 * W ? {read} : {otherwise}) * K(c, f, p)
                where w in 0:2 * W + 1, y = {y} }}""",
        C=9, W=20, F=9, P=5,
    )  # fmt: skip


@pytest.mark.parametrize(
    "program",
    [spreading(), spreading("y % 3 == 1", "X(c, y / 3)", "w + 2 * p - 4", "int"), spreading(dtype="half")],
    ids=["by_2", "by_3", "half"],
)
def test_strides(program):
    verify_variant(program, "residues")


def test_it_is_the_default_and_prints():
    assert Space(spreading(), DEVICE).default()["variant"].startswith("residues")
    verify_text(spreading(), "residues")


def test_at_open_sizes():
    source = """def f(float(16, W) X, float(16, 9, 8) K) -> (Y) {
        Y(f, w) +=! (y % 4 == 0 && y >= 0 && y < 4 * W ? X(c, y / 4) : 0) * K(c, f, p)
            where w in 0:4 * W, y = w + 2 - p }"""

    def genes(opened):
        assert "residues" in names_of(opened)
        return {"variant": "residues"}

    test_open_sizes.verify(source, {"W": (1, 300)}, DEVICE, genes, {"W": 1}, {"W": 21})


def test_an_infinite_weight_meets_the_zeros():
    weights = arrays_for(spreading())["K"]
    weights[3, 2, 1] = np.inf
    verify_variant(spreading(), "residues", K=weights)


@pytest.mark.parametrize(
    "change", [{"otherwise": "1"}, {"guard": "y % 2 != 0"}, {"y": "w - 2 * p"}, {"read": "X(c, int(K(c, 0, p)))"}]
)
def test_near_misses(change):
    assert "residues" not in names_of(spreading(**change))
