"""An open program says at which sizes the fixed one is refused for skipping part of a tensor."""

from itertools import product

import pytest

from polyevo._core.errors import ProgramError
from polyevo.dsl.sizes.formula import formula
from polyevo.dsl.specialize import specialize_open
from tests.dsl.sizing import program, sized


@pytest.mark.parametrize(
    ("outputs", "body", "is_ever_refused"),
    [
        ("Y", "Y +=! X(i) * Z(i)", True),
        ("Y", "Y +=! X(2 * i) * Z(i)", True),
        ("Y", "Y +=! X(N - 1 - i) * Z(i)", True),
        ("Y", "T(i) = X(i) + Z(i)  Y +=! T(i)", True),
        ("float(N) Y", "Y(i) = X(i) + Z(i)", True),
        ("Y", "Y(i) = X(i) + Z(i)", False),
        ("Y", "Y(i) +=! X(i + k) * Z(k) where k in 0:2", False),
    ],
)
def test_the_condition_agrees_with_the_numbers(outputs, body, is_ever_refused):
    source = f"def f(float(N) X, float(M) Z) -> ({outputs}) {{ {body} }}"
    opened, outcomes = specialize_open(program(source), {"N": (2, 7), "M": (2, 5)}), set()
    for n, m in product(range(2, 8), range(2, 6)):
        numbers = {size: formula(value) for (_, size), value in zip(opened.open_sizes, (n, m), strict=True)}
        outcomes.add(is_refused := opened.refused.substituted(numbers).number >= 0)
        if is_refused:
            with pytest.raises(ProgramError, match="skips part"):
                sized(source, N=n, M=m)
        else:
            sized(source, N=n, M=m)
    assert outcomes == {False, is_ever_refused}
