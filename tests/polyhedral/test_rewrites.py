"""Each rewrite fires when its gene asks for it, keeps the values, and refuses where it would not."""

import numpy as np
import pytest

from polyevo.dsl.expr import Apply, walk
from polyevo.polyhedral.ir.nodes import Role
from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.rewrites.merge import joined_stage
from tests.dsl.sizing import sized
from tests.polyhedral.harness import DEVICE, arrays_for, forced, outline, run, stages_of, verify


def only(program, **kinds):
    """Genes that switch off every rewrite but those named."""
    return forced(program, **{"inline": False, "merge": False, "in_place": False, "fuse": False, "split": 1, **kinds})


def program_of(body, outputs="Y"):
    return sized(f"def f(float(N, M) X, float(N, N) Q, int(N) I) -> ({outputs}) {{ {body} }}", N=7, M=11)


def calls(stages, op):
    return sum(isinstance(node, Apply) and node.op == op for stage in stages for node in walk(*stage.values))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("T(i, j) = X(i, j) + 1; Y(j, i) = T(i, j) * T(i, j)", "s1"),
        ("T(i, j) = X(i, j) + 1; U(i, j) = T(i, j + 1) - T(i, j); Y(i) +=! U(i, j)", "s2"),
        ("T(i, j) = X(i, j) + j; Y(i, j) = j > 0 ? T(i, j - 1) : 5 where j in 0:M", "s1"),
        ("T(i, j) = X(i, j) + i; Y(i, j) = T(I(i) % 3, j)", "s1"),
        ("T(i, j) = half(X(i, j)); Y(i, j) = float(T(i, j))", "s1"),
        # Refused: a reduction; a producer with a check; a checked read; a producer that is updated later.
        ("T(i) +=! X(i, j); Y(i) = T(i) + 1", "s0 | s1"),
        ("T(i) = X(I(i), 0); Y(i) = T(i + 1)", "s0 | s1"),
        ("T(i) = X(i, 0) + 1; Y(i) = T(I(i))", "s0 | s1"),
        ("T(i) = X(i, 0); T(0) = 4; Y(i) = T(i)", "s0 | s1 | s2"),
    ],
)
def test_inline(body, expected):
    program = program_of(body)
    genes = only(program, inline=True)
    assert outline(program, genes) == expected
    verify(program, genes)


def test_an_inlined_value_equals_its_own_maximum():
    program = program_of("T(i, j) = exp(X(i, j)); Top(i) max=! T(i, j); Y(i) +=! T(i, j) == Top(i) ? 1 : 0")
    genes = {**only(program, inline=True), "s1.vector": "none"}  # scalars there, and vectors beside it
    assert outline(program, genes) == "s1 | s2"
    assert (run(program, generate(program, DEVICE, genes), arrays_for(program))[1][0] == 1).all()


def test_inline_leaves_a_value_whose_source_is_overwritten():
    program = program_of("T(i) = X(i, 0); U(i) = T(i) * 2; T(0) = 4; Y(i) = U(i) + T(i)")
    genes = only(program, inline=True)
    assert outline(program, genes) == "s0 | s1 | s2 | s3"
    verify(program, genes)


def test_inline_stops_before_a_chain_of_stencils_explodes():
    steps = "; ".join(f"T{k + 1}(i) = T{k}(2 * i / 2) * T{k}((i + 1) % N) where i in 0:N" for k in range(24))
    program = program_of(f"T0(i) = X(i, 0); {steps}; Y(i) = T24(i)")
    assert 1 < len(stages_of(program, only(program, inline=True))) < 24


@pytest.mark.parametrize(
    ("body", "outputs", "expected"),
    [
        ("T(i, k) +=! Q(i, l) * X(l, k); Y(i, k) = fmax(T(i, k) + X(i, k), 0)", "Y", "s0"),
        ("T(i, k) +=! Q(i, l) * X(l, k); Y(k, i) = T(i, k) + 1", "T, Y", "s0"),
        ("T(i) +=! X(i, j); Y(i) +=! X(i, j) * X(i, j)", "T, Y", "s0"),
        ("T(i) max=! X(i, j); U(i) min=! X(i, j); Y(i) = T(i) - X(i, 0)", "Y, U", "s0"),
        ("T(i, j) = exp(X(i, j)); Y(j) +=! T(i, j)", "T, Y", "s1"),
        ("T(i) += X(i, 0); Y(i) = T(i) * 2", "float(N) T, Y", "s0"),
        # Refused: other elements; both an element and its mirror; more points; a sibling that needs the first.
        ("T(i) +=! X(i, j); Y(i) = T(N - 1 - i)", "Y", "s0 | s1"),
        ("T(i, k) +=! X(i, j) * Q(k, 0); Y(i, k) = T(i, k) - T(k, i)", "Y", "s0 | s1"),
        ("T(i) +=! X(i, j); Y(i, j) = X(i, j) - T(i)", "Y", "s0 | s1"),
        ("T(i) max=! X(i, j); Y(i) +=! X(i, j) - T(i)", "Y", "s0 | s1"),
    ],
)
def test_merge(body, outputs, expected):
    program = program_of(body, outputs)
    genes = only(program, merge=True)
    assert outline(program, genes) == expected
    verify(program, genes)


@pytest.mark.parametrize(
    "epilogue",
    ["Y(i) = X(0, T(i))", "Y(i) = T(i) > 1 ? X(0, I(i)) : 0", "Y(i) = T(i) > 1 && i > 0 ? X(i - 1, 1) : 0"],
)
def test_a_result_may_decide_an_address(epilogue):
    program = program_of(f"T(i) max=! I(i) * I(k) % 3; {epilogue}")
    verify(program, {**only(program, merge=True), "s0.vector": "i0"})


def test_a_result_may_decide_a_target():
    program = program_of("T(i) max=! I(i) * I(k) % 3; Y(i, T(i)) += 1", "int(N, 3) Y")
    verify(program, {**only(program, merge=True), "s0.vector": "i0"})


SOFTMAX = "S(i) +=! exp(X(i, j)); Y(i, j) = exp(X(i, j)) / S(i)"


def test_share_computes_a_costly_value_once_unless_it_is_inlined():
    program = program_of(SOFTMAX)
    assert calls(stages_of(program, only(program)), "exp") == 1
    assert calls(stages_of(program, only(program, inline=True)), "exp") == 2
    verify(program, only(program))


def test_share_refuses_a_value_whose_source_changes_in_between():
    program = program_of("T(i) = X(i, 0); U(i) = exp(T(i)); T(0) = 0; Y(i) = exp(T(i)) + U(i)")
    assert calls(stages_of(program, only(program)), "exp") == 2
    verify(program, only(program))


def test_share_stores_no_value_of_every_pair():
    source = "def f(float(N) X) -> (A, B) { A(i) +=! exp(X(i) * X(j)) * X(j); B(i) +=! exp(X(i) * X(j)) }"
    program = sized(source, N=100_000)
    assert generate(program, DEVICE, only(program, pack0=False, pack1=False, tile="all")).workspace_bytes == 0


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("Y(i, j) = X(i, j) + 1", [[77]]),
        ("Y() +=! X(i, j)", [[77]]),
        ("T(i, j) = X(i, j) + 1; Y() +=! T(i, j)", [[77], [77]]),
        # Refused: a transpose; an index as a value; part of each row; a reader that tells the two apart.
        ("Y(j, i) = X(i, j)", [[11, 7]]),
        ("Y(i, j) = X(i, j) + j", [[7, 11]]),
        ("Y(i, j) = X(i, j + 1)", [[7, 10]]),
        ("T(i, j) = X(i, j) + 1; Y(i) +=! T(i, j)", [[7, 11], [7, 11]]),
    ],
)
def test_collapse(body, expected):
    program = program_of(body)
    assert [list(stage.extents.values()) for stage in stages_of(program, only(program))] == expected
    verify(program, only(program))


@pytest.mark.parametrize(
    ("body", "in_place"),
    [
        (SOFTMAX, True),
        ("T(j, i) = X(i, j) + 1; Y(j, i) = T(j, i) * X(i, j)", True),
        ("T(i, k) = Q(i, k) + 1; Y(i, k) = T(i, k) - T(k, i)", False),
        ("T(i, j) = X(i, j) + 1; Y(i, j) = double(T(i, j))", False),
        ("T(i, j) = X(i, j) + 1; Y(i, j) = T(i, j) * 2; Y(0, j) += T(1, j)", False),
    ],
)
def test_reuse(body, in_place):
    program = program_of(body)
    genes = only(program, in_place=True)
    assert (stages_of(program, genes)[0].targets[0].buffer.role is Role.OUTPUT) == in_place
    verify(program, genes)


@pytest.mark.parametrize("body", ["Y() +=! X(k)", "Y() max=! X(k)", "Y() += X(k) * k", "Y() max=! X(k) > 0.99"])
@pytest.mark.parametrize("length", [64, 1031])
def test_split(body, length):
    program = sized(f"def f(float(K) X) -> (Y) {{ {body} }}", K=length)
    assert outline(program, {"s0.split": 4}) == "s0 | s0c"
    verify(program, {"s0.split": 4})


@pytest.mark.parametrize("length", [101, 300_007])
def test_split_keeps_an_epilogue_and_the_values_stored_on_the_way(length):
    source = "def f(float(K) X) -> (E, Y) { E(k) = exp(X(k)); S() +=! E(k); Y() = S() + 1 }"
    program = sized(source, K=length)
    genes = {**only(program, merge=True, split=8), "s1.threading": "static"}
    assert outline(program, genes) == "s1 | s1c"
    verify(program, genes)


def test_the_bits_of_a_split_sum_do_not_depend_on_the_threads():
    program = sized("def f(float(K) X) -> (Y) { Y() +=! X(k) }", K=10_007)
    generated, arrays = generate(program, DEVICE, {"s0.split": 16, "s0.threading": "dynamic"}), arrays_for(program)
    assert len({run(program, generated, arrays, threads)[1][0].tobytes() for threads in (1, 3)}) == 1


def test_a_triangular_reduction_is_not_split():
    program = program_of("Y(i) +=! Q(i, k) where k in 0:i + 1")
    assert outline(program, forced(program, split=4)) == "s0"


def test_simplify_keeps_a_quotient_exact():
    program = sized("def f(float(N) X) -> (Y) { Y(i) = X(i) / 41 }", N=3)
    _, (result,) = run(program, generate(program, DEVICE, {}), arrays_for(program, X=[41, 82, 123]))
    np.testing.assert_array_equal(result, [1, 2, 3])


def test_simplify_compares_an_index_with_all_64_bits_of_a_value():
    program = sized("def f(int64(N) L) -> (Y) { Y(i) = i < L(i) }", N=4)
    verify(program, {"s0.vector": "i0"}, L=[2**32, 1 - 2**32 + 4, 2**31, 3])


def test_a_dead_statement_is_dropped():
    assert outline(program_of("T(i) +=! X(i, j); Y(i) = X(i, 0)"), {}) == "s1"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("Y(i, j) = X(i, j) - 1; Z(i, j) = X(i, j) * 2", "s0"),
        # Refused: nothing in common; other points; the second reads a neighbour of what the first wrote.
        ("Y(i, j) = X(i, j) - 1; Z(i, j) = Q(i, 0) * j where j in 0:M", "s0 | s1"),
        ("Y(i, j) = X(i, j) - 1; Z(i, j) = X(i, j) * 2 where j in 0:5", "s0 | s1"),
        ("Y(i, j) = X(i, j) - 1; Z(i, j) = X(i, j) * Y(N - 1 - i, j)", "s0 | s1"),
    ],
)
def test_pointwise_siblings_read_their_common_input_once(body, expected):
    program = program_of(body, "Y, Z")
    genes = only(program, merge=True)
    assert outline(program, genes) == expected
    verify(program, genes)


def test_a_reduction_that_stores_its_terms_keeps_doing_so_as_a_sibling():
    source = """def f(float(N) X) -> (A, B, E) {
        A max=! X(i)
        E(i) = exp(X(i))
        B +=! E(i) }"""
    program = sized(source, N=40)
    maximum, total = stages_of(program, forced(program, merge=True, split=1))
    assert total.updates
    assert joined_stage(maximum, total).writes == maximum.writes | total.writes
