"""Any def gives the same through a call as it does alone, whatever kind of target takes its results."""

import pytest

import polyevo
from polyevo.dsl.unparse import Speller
from tests.dsl.sizing import program
from tests.language.additions import ADDITIONS
from tests.language.calls import CALLS
from tests.language.cases import CASES
from tests.language.corrections import CORRECTED
from tests.language.more_cases import MORE_CASES
from tests.language.recurrences import RECURRENCES
from tests.language.test_cases import as_tuple, assert_right

pytestmark = pytest.mark.filterwarnings("ignore:.*missing `!`", "ignore:overflow encountered")


def called(case, way):
    """The case's def as `callee`, and a def `f` that only calls it."""
    checked, expected = program(case.source), as_tuple(case.expected(*case.inputs))
    parameters = ", ".join(map(Speller(checked.parameters).declaration, checked.parameters))
    call = f"callee({', '.join(parameter.name for parameter in checked.parameters)})"
    outputs = [f"Out{at}" for at in range(len(expected))]
    body = f"{', '.join(outputs)} = {call}"
    if way == "temporaries":
        indices = [f"({', '.join(f'at{axis}' for axis in range(output.rank))})" for output in checked.outputs]
        copies = [f"{name}{each} = {name}_{each}" for name, each in zip(outputs, indices, strict=True)]
        body = f"{'_, '.join(outputs)}_ = {call}  {' '.join(copies)}"
    elif way == "declared":
        shapes = [", ".join(map(str, each.shape)) for each in expected]
        outputs = [
            f"{v.dtype}({shape}) {name}" for v, shape, name in zip(checked.outputs, shapes, outputs, strict=True)
        ]
    callee = case.source.replace("def f(", "def callee(")
    return f"{callee}\ndef f({parameters}) -> ({', '.join(outputs)}) {{ {body} }}"


@pytest.mark.slow
@pytest.mark.parametrize("way", ["outputs", "temporaries", "declared"])
@pytest.mark.parametrize(
    "case", CASES + MORE_CASES + CORRECTED + RECURRENCES + ADDITIONS + CALLS, ids=lambda case: case.name
)
def test_a_call_changes_nothing(case, way):
    source = called(case, way)
    caller, callee = program(source), program(case.source)
    assert [output.dtype for output in caller.outputs] == [output.dtype for output in callee.outputs]
    assert program(caller.source).kernel_id == caller.kernel_id
    assert_right(case, polyevo.define(source).f.reference(*case.inputs), has_own_types=False)
