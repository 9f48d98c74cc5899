"""docs/language.md says what the code does: its examples run, and its tables hold."""

import doctest
import re
from pathlib import Path

import pytest

from polyevo import ProgramError
from polyevo.dsl import limits
from polyevo.dsl.builtins import BUILTINS
from tests.dsl.sizing import program, refusal, sized

MANUAL = Path(__file__).parents[2] / "docs" / "language.md"


def section(title):
    return MANUAL.read_text(encoding="utf-8").split(f"\n## {title}\n")[1].split("\n## ")[0]


def table(title):
    rows = [line[2:-2].split(" | ") for line in section(title).splitlines() if line.startswith("| ")]
    assert len(rows) > 1
    return rows[1:]


def test_the_examples_at_the_prompt():
    failed, attempted = doctest.testfile(str(MANUAL), module_relative=False, encoding="utf-8")
    assert attempted and not failed


@pytest.mark.parametrize(("example", "dtype"), [row[1:3] for row in table("Types")])
def test_types(example, dtype):
    assert program(f"def f() -> (O) {{ O = {example.strip('`')} }}").outputs[0].dtype == dtype


@pytest.mark.parametrize(("statement", "extent"), table("Range inference"))
def test_extents(statement, extent):
    source = f"def f(float(N) A, float(M) B, float(W) K) -> (O) {{ {statement.strip('`')} }}"
    for sizes in ({"N": 17, "M": 9, "W": 4}, {"N": 8, "M": 11, "W": 3}):
        if extent.startswith("error: "):
            assert extent.removeprefix("error: ") in refusal(source, **sizes).message
        else:
            expected = eval(extent.strip("`").replace("/", "//"), dict(sizes))
            assert sized(source, **sizes).tensors["O"].shape == (expected,)


@pytest.mark.parametrize(("trap", "cure"), [row[1:] for row in table("Refused traps")])
def test_traps_and_cures(trap, cure):
    refused, cured = (f"def f(double(N) X, double(M) Y) -> (O) {{ {cell.split('`')[1]} }}" for cell in (trap, cure))
    with pytest.raises(ProgramError):
        sized(refused, N=5, M=3)
    assert sized(cured, N=5, M=3).statements


def test_builtins():
    listed = {name: int(arity) for arity, names in table("Builtins") for name in re.findall(r"\w+", names)}
    assert listed == {name: builtin.arity for name, builtin in BUILTINS.items()}


@pytest.mark.parametrize("limit", [value for name, value in vars(limits).items() if name.startswith("MAX_")])
def test_limits(limit):
    assert (f" {limit:,}" if limit < 2**32 else f"2^{limit.bit_length() - 1}") in section("Limits")
