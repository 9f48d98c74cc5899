"""Programs with open sizes, against the same programs at each size."""

import pickle
import random
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from polyevo._core.errors import ArgumentError, BoundsError, ProgramError
from polyevo.dsl.expr import Apply, Const, OpenSize, rewrite, walk
from polyevo.dsl.reference import evaluate
from polyevo.dsl.sized import Range
from polyevo.dsl.sizes.extents import value_at
from polyevo.dsl.sizes.linear import integer, is_size
from polyevo.dsl.sizes.shapes import bind_sizes
from polyevo.dsl.specialize import (
    CannotOpen,
    Unserved,
    open_size_values,
    shapes_from_sizes,
    specialize,
    specialize_open,
)
from tests.dsl.sizing import program
from tests.dsl.test_inference import EXTENTS, source
from tests.fuzz.programs import random_case
from tests.language.cases import CASES
from tests.language.more_cases import MORE_CASES
from tests.language.recurrences import RECURRENCES


def at_sizes(opened, values):
    """With numbers for its formulas, and with no inference."""

    def number(node):
        return integer(value_at(node, lambda size: values[size.number])) if is_size(node) else node

    def fixed(*roots):
        return tuple(rewrite(root, number) for root in roots)

    statements = tuple(
        replace(
            each,
            subscripts=fixed(*each.subscripts),
            value=fixed(each.value)[0],
            ranges=tuple(Range(r.index, *fixed(r.low, r.high)) for r in each.ranges),
        )
        for each in opened.statements
    )
    tensors = {
        name: replace(each, shape=tuple(size.value for size in fixed(*each.formulas)), formulas=None)
        for name, each in opened.tensors.items()
    }
    return replace(opened, tensors=tensors, statements=statements, open_sizes=(), premises=())


def outcome(sized, seed):
    rng = np.random.default_rng(seed)
    tensors = [sized.tensors[name] for name in sized.inputs]
    try:
        return evaluate(sized, [np.asarray(rng.random(each.shape) * 2).astype(each.dtype.numpy) for each in tensors])
    except BoundsError:
        return None


def agreeing_calls(opened, rng, count):
    """How many calls, at the ends of the ranges and within them, were accepted. Each must equal the fixed program."""
    accepted = 0
    for turn in range(count):
        shift = rng.random()
        sizes = {
            name: (
                s.least,
                s.greatest,
                s.least + int(shift * (s.greatest - s.least)),
                rng.randint(s.least, s.greatest),
            )[min(turn, 3 - turn % 2)]
            for name, s in opened.open_sizes
        }
        call = shapes_from_sizes(opened.checked, {**opened.fixed_sizes, **sizes}, {})
        try:
            fixed = specialize(opened.checked, *call)
        except ProgramError:
            with pytest.raises(ProgramError):
                open_size_values(opened, *call)
            continue
        try:
            values = open_size_values(opened, *call)
        except Unserved:
            continue
        assert values == tuple(sizes.values())
        substituted = at_sizes(opened, values)
        assert substituted.tensors == fixed.tensors
        for name, tensor in fixed.tensors.items():
            assert all(1 <= own <= most for own, most in zip(tensor.shape, opened.tensors[name].shape, strict=True))
        if turn in (0, 2):
            for own, other in zip(outcome(substituted, turn) or (), outcome(fixed, turn) or (), strict=True):
                np.testing.assert_allclose(own.astype(float), other.astype(float), rtol=1e-6)
        accepted += 1
    return accepted


def opened_around(checked, shapes, constants):
    """With each size that can be open from its value to a little more."""
    sizes, opened = bind_sizes(checked, shapes, constants)[0], None
    for name, value in list(sizes.items()):
        try:
            opened = specialize_open(checked, sizes | {name: (value, value + 5)})
        except ProgramError:
            continue
        sizes[name] = (value, value + 5)
    return opened


@pytest.mark.slow
def test_the_cases_of_the_language_agree_at_every_size():
    rng, counts = random.Random(0), []
    for case in CASES + MORE_CASES + RECURRENCES:
        checked = program(case.source)
        arguments = list(zip(checked.parameters, case.inputs, strict=True))
        shapes = [np.shape(value) for parameter, value in arguments if parameter.rank]
        if max(map(np.prod, shapes), default=0) < 100_000:
            opened = opened_around(checked, shapes, [value for parameter, value in arguments if parameter.is_constant])
            counts.append(agreeing_calls(opened, rng, 6) if opened else 0)
    assert np.mean(np.array(counts) > 0) > 0.8


@pytest.mark.parametrize("seeds", [range(25), pytest.param(range(25, 300), marks=pytest.mark.slow)])
def test_generated_programs_agree_at_every_size(seeds):
    accepted = 0
    for rng in map(random.Random, seeds):
        case = random_case(rng.randrange)
        if opened := opened_around(program(case.source), case.shapes, ()):
            accepted += bool(agreeing_calls(opened, rng, 5))
    assert accepted > len(seeds) / 2


@pytest.mark.parametrize(("body", "extent"), EXTENTS)
def test_the_formula_of_an_extent(body, extent):
    opened = specialize_open(program(source(body)), {"N": (6, 40), "M": (4, 30), "W": (1, 3)})
    for sizes in [(6, 4, 1), (40, 30, 3), (6, 30, 3), (40, 4, 1), (13, 13, 2), (14, 17, 3)]:
        assert at_sizes(opened, sizes).tensors["O"].shape == (extent(*sizes),)


@pytest.mark.parametrize(
    ("one", "other", "n", "m"),
    [
        ("A(i) + B(i)", "B(i) + A(i)", (1, 9), (1, 9)),
        ("A(i) + B(i)", "A(i)", (1, 9), (9, 99)),
        ("A(i + 1) + B(i + 1)", "0 where i in 0:min(N, M) - 1", (2, 9), (2, 9)),
        ("A(i / 2) + B(i / 2)", "0 where i in 0:2 * min(M, N)", (1, 9), (1, 9)),
        ("A(i) + A(2 * i) + A(i + 1)", "0 where i in 0:(N - 1) / 2 + 1", (3, 9), (1, 9)),
        ("A(4 * i + 3)", "0 where i in 0:N / 2 / 2", (4, 99), (1, 9)),
        ("i < N ? A(i) : B(i - N)", "0 where i in 0:M + N", (1, 9), (1, 9)),
        ("A(i)", "0 where i in 0:(N > M ? M : abs(N))", (1, 5), (5, 9)),
        ("A(i) + B(i)", "0 where i in 0:min(min(N, M), min(N + 1, max(N, M)))", (1, 9), (1, 9)),
    ],
)
def test_equal_sizes_are_one_node(one, other, n, m):
    text = f"def f(float(N) A, float(M) B) -> (O, P) {{ O(i) = {one}  P(i) = {other} }}"
    tensors = specialize_open(program(text), {"N": n, "M": m}).tensors
    assert tensors["O"].formulas[0] is tensors["P"].formulas[0]
    assert all(isinstance(node, Apply | Const | OpenSize) and is_size(node) for node in walk(*tensors["O"].formulas))


@pytest.mark.parametrize(
    ("body", "sizes", "names", "is_too_wide"),
    [
        ("O(i) = A(W * i) + B(i)", {"M": (1, 9), "W": (1, 9)}, ("W",), False),
        ("O(i) = A(i)  for t in 0:2 { O(i) += A(W * t) }", {"N": (1, 9), "W": (1, 9)}, ("W",), False),
        ("O(i) = A(i) where i in 0:(M > 3 ? 1 : 2)", {"N": (1, 9), "M": (1, 9)}, ("M",), False),
        ("O(i) = A(i) where i in 0:M >> 1", {"N": (1, 9), "M": (1, 9)}, ("M",), False),
        ("O(i) = i < M ? A(i) : K(i - M)", {"N": (1, 20)}, ("N",), False),
        ("O(i) = A(i) * i", {"N": (1, 2**32), "M": (1, 9)}, ("N",), True),
        ("O(i, j) = A(i) * B(j)", {"N": (1, 2**30), "M": (1, 2**30), "W": (1, 9)}, ("N", "M"), True),
    ],
)
def test_a_refusal_names_the_sizes_that_stand_in_the_way(body, sizes, names, is_too_wide):
    with pytest.raises(CannotOpen) as caught:
        specialize_open(program(source(body)), {"N": 9, "M": 4, "W": 3} | sizes)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.names, error.is_too_wide) == (names, is_too_wide) and f"`{names[0]}`" in error.cure


def verdict(check, *arguments):
    try:
        check(*arguments)
    except (ProgramError, Unserved) as error:
        return type(error), str(error)


@pytest.mark.parametrize(
    ("body", "is_served"),
    [
        ("O(i) = A(i)", lambda n, m: True),
        ("O(i) +=! A(2 * i + k) * K(k)", lambda n, m: n >= 3),
        ("O(i) = A(i + M)", lambda n, m: n > m),
        ("O +=! A(k) where k in 0:M", lambda n, m: m <= n),
        ("O +=! k < 5 ? A(k) : 0 where k in 0:M", lambda n, m: min(m, 5) <= n),
        ("O +=! A(k) * B(k)", lambda n, m: n == m),
        ("O = 0.0  for t in 0:M { O += t > 0 ? A(t - 1) : B(0) }", lambda n, m: m <= n + 1),
        ("O(i) = A(i) / (N * M * 100000000)", lambda n, m: n * m <= 21),
    ],
)
def test_each_size_is_served_or_left_to_the_fixed_program(body, is_served):
    checked = program(source(body))
    opened = specialize_open(checked, {"N": (0, 7), "M": (0, 7), "W": 3})
    for n, m in product(range(8), repeat=2):
        shapes = [(n,), (m,), (3,)]
        found, refusal = verdict(open_size_values, opened, shapes), verdict(specialize, checked, shapes)
        if n and m and is_served(n, m):
            assert found is refusal is None and opened.tensors_at((n, m)) == specialize(checked, shapes).tensors
        else:
            assert found == refusal if refusal else found[0] is Unserved


def test_a_served_call_needs_no_inference(monkeypatch):
    opened = specialize_open(program(source("O(i) +=! A(i + k) * B(k)")), {"N": (1, 99), "M": (1, 99), "W": 3})
    monkeypatch.setattr("polyevo.dsl.specialize.bind_sizes", None)
    assert opened.shapes_at(open_size_values(opened, [(50,), (7,), (3,)]))["O"] == (44,)


PREFIX = "def f(float(B,T) X, int pos) -> (Y) { Y(b) +=! X(b,t) where t in 0:pos }"


def test_a_guard_that_the_ranges_decide():
    for n, extent in [((1, 3), 3), ((4, 20), 7)]:
        opened = specialize_open(program(source("O(i) = i < M ? A(i) : K(i - M)")), {"N": n, "M": 4, "W": 3})
        assert opened.tensors["O"].shape == (extent,)


def test_a_call_gives_the_values_or_is_refused():
    opened = specialize_open(program(PREFIX), {"B": (2, 8), "T": (64, 64)}, {"pos": (1, 64)})
    assert [name for name, _ in opened.open_sizes] == ["B", "pos"] and opened.tensors["X"].shape == (8, 64)
    assert open_size_values(opened, [(3, 64)], [17]) == (3, 17)
    with pytest.raises(ArgumentError, match="B from 2 to 8, but the call has B = 9"):
        open_size_values(opened, [(9, 64)], [17])
    with pytest.raises(ArgumentError, match="T = 64, but the call has T = 65"):
        open_size_values(opened, [(3, 65)], [17])


@pytest.mark.parametrize("bad", [(5, 2), (1, 2, 3), (1.0, 4), (-1, 4), "8"])
def test_a_bad_range(bad):
    with pytest.raises(ArgumentError, match="B must be"):
        specialize_open(program(PREFIX), {"B": bad, "T": 4, "pos": 2})


def test_a_wrong_formula_is_caught_at_the_call():
    opened = specialize_open(program(source("O(i) = i >= 2 ? A(i - 2) : 0")), {"N": (2, 8), "M": 4, "W": 3})
    (statement,) = opened.statements
    wrong = replace(statement, ranges=(replace(statement.ranges[0], high=integer(2)),))
    with pytest.raises(Unserved):
        open_size_values(replace(opened, statements=(wrong,)), [(3,), (4,), (3,)])
