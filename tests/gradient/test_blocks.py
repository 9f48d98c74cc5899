"""Gradients through blocks: what they keep, what they cost, and generated blocks against finite differences."""

import random

import numpy as np
import pytest

import polyevo
from polyevo.dsl.gradient import derive
from polyevo.dsl.load import load_programs
from tests.gradient.differences import compare, run
from tests.gradient.samples import arguments_for
from tests.gradient.twins import TWINS


def histories(name, **chosen):
    """The rank of each tensor that holds a value for every step."""
    backward = polyevo.define(TWINS[name].source).f.gradient(**chosen)._program
    return {each.name.split("_")[0]: each.rank for each in backward.temporaries if "_history" in each.name}


def test_only_the_history_that_is_needed_is_kept():
    assert histories("heat", inputs=["X"]) == {}  # which is linear
    assert histories("heat") == {"U": 2}
    assert histories("recurrent layer") == histories("Cholesky") == histories("elimination in place") == {}
    assert histories("gates and two states") == {"H": 3, "C": 3}
    assert histories("no force on itself") == {"X": 2}  # not the distances
    assert histories("largest few") == {"At": 2}  # not the rows


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("recurrent layer", "T"),
        ("chunks", "N"),
        ("nested sweeps", "N"),
        ("many read one", "T"),
    ],
)
def test_ten_times_the_steps_are_ten_times_the_work(name, size):
    gradient = polyevo.define(TWINS[name].source).f.gradient()
    program = gradient._program
    constants = {each.name: 4 for each in program.parameters if each.is_constant}
    short, long = (
        gradient.analyze(sizes=dict.fromkeys(program.size_names, 4) | {size: length}, constants=constants).operations
        for length in (100, 1000)
    )
    assert 9 * short < long < 11 * short


@pytest.mark.parametrize(
    "step",
    [
        "T(i) = sin(A(i)) * S(i)  S(t) = T(0)",
        "S(i) += (k + 1 < N ? A(k + 1) : 0.5) * A(i) where i in t:N, k in Ids(t):N",
    ],
    ids=["a temporary of another rank", "a guarded ragged read in a range of steps"],
)
def test_awkward_steps(step):
    source = f"def f(double(N) A, int(N) Ids) -> (S) {{ S(i) = A(i)  for t in 0:N {{ {step} }} }}"
    program = load_programs(source)["f"]
    assert compare(program, arguments_for(program, {"N": 3}), np.random.default_rng(0))


def test_a_state_of_halves_is_rounded_at_each_step():
    source = "def f(float(T) X) -> (half S, Y) { S = 0  for t in 0:T { S += X(t) }  Y = float(S) * S }"
    (found,), _, _ = run(derive(load_programs(source)["f"]).backward, [np.float32([2048, 0.75, 0.75]), 0, 1])
    assert found.tolist() == [4096] * 3


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        ("", "Y(i, j) = X(i, j) + (i - lag >= 0 && i - lag < N ? sin(Y(i - lag, 0)) : 0)", "one order of the indices"),
        ("Y(i) = X(i, 0)  for t in 0:N {", "Y(i) = trigamma(Y(i)) }", "`trigamma` cannot be differentiated"),
    ],
)
def test_what_is_not_supported_is_refused_at_its_line(first, second, reason):
    callee = f"def g(double(N, M) X, int lag) -> (Y) {{ {first}\n{second} }}"
    definitions = polyevo.define(callee + "\ndef f(double(N, M) X, int lag) -> (Y) { Y = g(X, lag) }")
    for kernel in definitions.g, definitions.f:
        with pytest.raises(polyevo.ProgramError, match=reason) as caught:
            kernel.gradient()
        assert caught.value.line == 2


def random_block(rng):
    """Statements that read and write a vector, a matrix and a scalar, at places that move with the steps."""

    def place(steps, indices):
        names = [*steps, *steps, *indices, *indices]
        return rng.choice(
            [*names, "1", f"N - 1 - {rng.choice(names)}", f"Ids({rng.choice(names)})", f"{rng.choice(names)} / 2"]
        )

    def read(steps, indices, tensors):
        name = rng.choice(tensors)
        if name in ("V", "A") and rng.random() < 0.3:
            shifted = f"{rng.choice([*steps, *indices])} {rng.choice('+-')} {rng.choice(['1', *steps])}"
            return f"({shifted} >= 0 && {shifted} < N ? {name}({shifted}) : 0.5)"
        return f"{name}({', '.join(place(steps, indices) for _ in range({'S': 0, 'M': 2, 'X': 2}.get(name, 1)))})"

    def statement(steps, local):
        t = rng.choice(steps)
        fresh = f"T{next(numbers)}"
        left = rng.choice(
            [
                "S",
                f"V({t})",
                "V(i)",
                "V(i)",
                f"M({t}, i)",
                f"M(i, {t})",
                f"M({t}, {steps[0]})",
                "V(Ids(i))",
                f"{fresh}(i)",
                *(f"{each}(i)" for each in local),
            ]
        )
        operator = rng.choice(["+=", "max=", "*="] if "Ids" in left else ["=", "=", "+=", "+=", "max=", "*="])
        target, indices = left.split("(")[0], ["i"] * ("i" in left.partition("(")[2].replace("Ids", ""))
        operator = rng.choice(["=", "+=!"]) if target == fresh else operator
        spans = ["0:N", "0:N", "1:N", f"0:{t}", f"{t}:N", f"max({t} - 1, 0):{t} + 1"]
        clauses = [f"i in {rng.choice(spans[: 1 if target == fresh else None])}" for _ in indices]
        tensors = [each for each in ("A", "X", "S", "V", "V", "M", "M", *local) if each != target]
        if operator != "=" and rng.random() < 0.5:
            clauses.append(f"k in {rng.choice([*spans, f'Ids({t}):N'])}")
            term = f"sin({read(steps, [*indices, 'k'], tensors)} + A(k)) * {read(steps, [*indices, 'k'], tensors)}"
        else:
            own = (
                left if rng.random() < 0.5 and "Ids" not in left and target != fresh else read(steps, indices, tensors)
            )
            term = rng.choice([f"sin({own}) * {{}}", f"{own} - {{}}", "{}"]).format(read(steps, indices, tensors))
        local += [fresh] if target == fresh else []
        return f"{left} {operator} {term}{' where ' * bool(clauses)}{', '.join(clauses)}"

    def block(steps, outer):
        step, local = "tu"[len(steps)], list(outer)
        bounds = rng.choice(["0:N", "1:N", "0:2", *(f"0:{each}" for each in steps)])
        body = [
            block([step], local) if not steps and rng.random() < 0.25 else statement([*steps, step], local)
            for _ in range(rng.randrange(1, 5))
        ]
        return f"for {step} in {bounds} {{\n{chr(10).join(body)}\n}}"

    numbers = iter(range(100))
    blocks = "\n".join(block([], []) for _ in range(rng.choice([1, 1, 2])))
    return f"""def f(double(N) A, double(N, N) X, int(N) Ids) -> (V, M, Last) {{
        V(i) = cos(A(i))  M(i, j) = X(j, i)  S = A(0)
        {blocks}
        Last = S * V(0) }}"""


@pytest.mark.parametrize("seeds", [range(3), pytest.param(range(3, 16), marks=pytest.mark.slow)], ids=["few", "more"])
def test_generated_blocks(seeds):
    checked = 0
    for seed in seeds:
        program = load_programs(random_block(random.Random(seed)))["f"]
        checked += compare(program, arguments_for(program, {"N": 3}), np.random.default_rng(seed))
    assert checked > 1.5 * len(seeds)
