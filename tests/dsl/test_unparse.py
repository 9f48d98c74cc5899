"""A typed tree prints to source that checks to the same tree."""

from dataclasses import replace

import numpy as np
import pytest

import polyevo
from polyevo._core.errors import Position
from polyevo.dsl.expr import Read, rewrite
from polyevo.dsl.load import load_programs
from polyevo.dsl.unparse import program_text
from tests.dsl.sizing import program
from tests.language.additions import ADDITIONS
from tests.language.calls import CALLS
from tests.language.cases import CASES
from tests.language.more_cases import MORE_CASES


def meaning(checked):
    def unplaced(node):
        return Read(node.dtype, node.tensor, node.subscripts, Position(1, 1)) if isinstance(node, Read) else node

    variables = [replace(v, position=None) for v in (*checked.parameters, *checked.outputs, *checked.temporaries)]
    roots = [[rewrite(root, unplaced) for root in (*s.subscripts, s.value, *s.exists)] for s in checked.statements]
    loops = [[replace(loop, position=None) for loop in s.blocks] for s in checked.statements]
    ranges = [
        {(r.index, rewrite(r.low, unplaced), rewrite(r.high, unplaced)) for r in s.ranges} for s in checked.statements
    ]
    return (
        variables,
        roots,
        loops,
        ranges,
        checked.is_relaxed,
        [(s.target, s.reduction, s.reset) for s in checked.statements],
    )


@pytest.mark.parametrize("case", CASES + MORE_CASES + ADDITIONS + CALLS, ids=lambda case: case.name)
def test_round_trip(case):
    checked = program(case.source)
    again = program(program_text(checked))
    if [each.name for each in again.parameters] != [each.name for each in checked.parameters]:  # they hid builtins
        np.testing.assert_allclose(
            polyevo.define(again.source).f.reference(*case.inputs), case.expected(*case.inputs), rtol=1e-5
        )
    else:
        assert meaning(again) == meaning(checked)


@pytest.mark.parametrize("case", ADDITIONS + CALLS, ids=lambda case: case.name)
def test_what_is_stored_is_one_def_with_the_same_id_and_types(case):
    checked = program(case.source)
    for text in (checked.source, checked.canonical):
        (again,) = load_programs(text).values()
        assert again.kernel_id == checked.kernel_id
        for group in ("parameters", "outputs", "temporaries"):
            kinds = [[(v.dtype, v.rank, v.is_constant) for v in getattr(each, group)] for each in (again, checked)]
            assert kinds[0] == kinds[1]


def test_only_the_casts_that_matter_are_printed():
    checked = program(
        "def f(half(N) H, int8(N) I) -> (O) { O +=! float(int(I(i)) * int(I(i))) * float(H(i)) / t where t = N }"
    )
    assert "O +=! float32(I(i) * int32(I(i)) * H(i) / N)" in program_text(checked)
