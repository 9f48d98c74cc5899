"""A typed tree prints to source that checks to the same tree."""

from dataclasses import replace

import pytest

from polyevo._core.errors import Position
from polyevo.dsl.expr import Read, rewrite
from polyevo.dsl.unparse import program_text
from tests.dsl.sizing import program
from tests.language.cases import CASES
from tests.language.more_cases import MORE_CASES


def meaning(checked):
    def unplaced(node):
        return Read(node.dtype, node.tensor, node.subscripts, Position(1, 1)) if isinstance(node, Read) else node

    variables = [replace(v, position=None) for v in (*checked.parameters, *checked.outputs, *checked.temporaries)]
    roots = [[rewrite(root, unplaced) for root in (*s.subscripts, s.value, *s.exists)] for s in checked.statements]
    return variables, roots, [(s.target, s.reduction, s.reset, set(s.ranges)) for s in checked.statements]


@pytest.mark.parametrize("case", CASES + MORE_CASES, ids=lambda case: case.name)
def test_round_trip(case):
    checked = program(case.source)
    assert meaning(program(program_text(checked))) == meaning(checked)


def test_only_the_casts_that_matter_are_printed():
    checked = program(
        "def f(half(N) H, int8(N) I) -> (O) { O +=! float(int(I(i)) * int(I(i))) * float(H(i)) / t where t = N }"
    )
    assert "O +=! float32(I(i) * int32(I(i)) * H(i) / N)" in program_text(checked)
