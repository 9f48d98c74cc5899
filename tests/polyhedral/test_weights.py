"""A weight meets its scale before it meets the rows, and groups of integer terms are summed as integers."""

import numpy as np
import pytest

from polyevo.dsl.specialize import specialize_open
from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.space import Space
from tests.dsl.sizing import program as checked
from tests.dsl.sizing import sized
from tests.polyhedral.harness import DEVICE, plans_of, verify, verify_generated
from tests.polyhedral.test_dots import extremes, instructions_in
from tests.polyhedral.variants import names_of, verify_text, verify_variant

NIBBLE = "((W(n, k / 2) >> 4 * (k % 2) & 15) - 8)"


def scaled(term, rows="float", weights="uint8(N, K / 2)", group=32, **sizes):
    source = f"""def f({rows}(T, K) X, {weights} W, float(N, K / {group}) S) -> (Y) {{
        Y(t, n) +=! {term} * S(n, k / {group}) }}"""
    return sized(source, **{"T": 5, "N": 21, "K": 96, **sizes})


PROGRAMS = {
    "factors": scaled(f"X(t, k) * float{NIBBLE}"),
    "groups": scaled(f"float(X(t, k) * {NIBBLE})", "int8"),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_is_the_default_and_right(name):
    assert Space(PROGRAMS[name], DEVICE).default()["variant"] == name
    verify_variant(PROGRAMS[name], name, **extremes(PROGRAMS[name]))


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_an_infinite_scale_gives_what_the_written_program_does(name):
    scales = np.ones((21, 3))
    scales[2, 1], scales[7, 0] = np.inf, np.nan
    verify_variant(PROGRAMS[name], name, seed=1, **extremes(PROGRAMS[name]), S=scales)
    verify_text(PROGRAMS[name], name)


@pytest.mark.slow
def test_groups_at_an_open_size():
    source = """def f(int8(2, K) X, int8(3, K) W, float(3, K / 32) S) -> (Y) {
        Y(t, n) +=! float(X(t, k) * W(n, k)) * S(n, k / 32) }"""
    generated = generate(specialize_open(checked(source), {"K": (32, 999)}), DEVICE, {})
    assert instructions_in(generated.source)
    for size in 32, 96:
        fixed = sized(source, K=size)
        verify_generated(fixed, generated.at([size]), **extremes(fixed))


def test_groups_use_dot_products():
    assert instructions_in(generate(PROGRAMS["groups"], DEVICE, {}).source)


@pytest.mark.parametrize(
    "program",
    [
        scaled(f"X(t, k) * float{NIBBLE}", T=1),  # no rows share the weights
        scaled("float(X(t, k) * W(n, k))", "int16", "int16(N, K)"),  # a group's sum may need more bits than a float has
        scaled("float(X(t, k) * W(n, k))", "int8", "int8(N, K)", group=4),
    ],
)
def test_near_misses(program):
    assert names_of(program) == ["as_written"]


@pytest.mark.parametrize("vectors", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_pack_unpacks_along_memory(vectors):
    program = sized(
        f"def f(int32(T, K) X, uint8(N, K / 2) W) -> (Y) {{ Y(t, n) +=! X(t, k) * {NIBBLE} }}", T=3, N=21, K=38
    )
    genes = {"s0.vector": "i1", "s0.vectors": vectors, "s0.pack1": True}
    assert plans_of(program, genes)[0].nests[0].packs
    verify(program, genes, **extremes(program))
