"""Past a limit comes a refusal that names it, and below one everything works without recursion."""

import subprocess
import sys

import numpy as np
import pytest

from polyevo.dsl.reference import evaluate
from tests.dsl.sizing import program, sized

REFUSE = """
import resource, sys, time
from polyevo._core.errors import ProgramError
from polyevo.dsl.load import load_programs
from polyevo.dsl.specialize import specialize
texts = sys.stdin.read().split("\\0")
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
for text in texts:
    started = time.process_time()
    try:
        specialize(load_programs(text)["f"], [(1000,)])
    except ProgramError as error:
        print(time.process_time() - started, error.message)
"""


def source(body):
    return f"def f(float(N) A) -> (O) {{ {body} }}"


def doubling(first, step, count):
    return ", ".join([f"t0 = {first}", *(f"t{at + 1} = " + step.format(t=f"t{at}") for at in range(count))])


def names(count):
    return [f"i{at}" for at in range(count)]


def chain(signature, first, step, count, last):
    """Each def is `step`, in which `g` is the one before."""
    defs = [f"def g{at + 1}{signature} {{ {step.replace('g(', f'g{at}(')} }}" for at in range(count)]
    return "\n".join([f"def g0{signature} {{ {first} }}", *defs, source(last.replace("g(", f"g{count}("))])


OF_VALUES, OF_TENSORS = "<T>(T x) -> (y)", "<T>(T(N) X) -> (Y)"
PAST_A_LIMIT = [
    ("tokens", chain(OF_VALUES, "y = x + 1", "y = g(g(x))", 50, "O(i) = g(A(i))")),
    ("operations", chain(OF_VALUES, "y = x * x", "y = g(g(x))", 6, "O(i) = g(A(i))")),
    ("statements", chain(OF_TENSORS, "Y(i) = X(i)", "Z = g(X)  Y = g(Z)", 50, "O = g(A)")),
    ("calls inside", chain(OF_VALUES, "y = x", "y = g(x)", 1000, "O(i) = g(A(i))")),
    (
        "this size",
        "def g(int x) -> (y) { y = x * x }" + source("O = 0 for t in 0:" + "g(" * 50 + "N" + ")" * 50 + "{ O += 1 }"),
    ),
    ("blocks", source("O = 0 " + "for t in 0:2 { " * 5_000 + "O += 1" + "}" * 5_000)),
    ("characters", source("O = 1") + "#" * 5_000_000),
    ("tokens", source("O(i) = " + "+".join(["A(i)"] * 100_000))),
    ("nesting", source("O(i) = " + "(" * 20_000 + "A(i)" + ")" * 20_000)),
    ("nesting", source("O(i) = " + "-" * 20_000 + "A(i)")),
    ("nesting", source("O(i) = " + "i > 0 ? 1 : " * 2_000 + "A(i)")),
    ("statements", source("O(i) = A(i) " * 5_000)),
    ("rank 17", source(f"O({', '.join(names(17))}) = 1")),
    ("indices", source(f"O +=! {' * '.join(f'A({name})' for name in names(33))}")),
    ("operations", source("O(i) = t50 where " + doubling("A(i)", "{t} + {t}", 50))),
    ("operations", source("O(i) = A(i) where " + doubling("N", "{t} + {t}", 50) + ", i in 0:t50")),
    ("does not fit", source("O = t50 where " + doubling("3", "{t} * {t}", 50))),
    ("divisions", source("O(i) = A(i" + " / 2" * 5_000 + ")")),
    ("elements", source(f"O({', '.join(names(5))}) = {' * '.join(f'A({name})' for name in names(5))}")),
    ("iterations", source(f"O +=! {' * '.join(f'A({name})' for name in names(7))}")),
]


def test_refusals_come_soon_and_in_little_memory():
    texts = "\0".join(text for _, text in PAST_A_LIMIT)
    done = subprocess.run([sys.executable, "-c", REFUSE], input=texts, capture_output=True, text=True, check=True)
    for (word, _), line in zip(PAST_A_LIMIT, done.stdout.splitlines(), strict=True):
        seconds, message = line.split(" ", 1)
        assert word in message
        assert float(seconds) < 10


@pytest.mark.parametrize(
    ("body", "factor"),
    [
        ("O(i) = " + " + ".join(["A(i)"] * 3_000), 3_000),
        ("O(i) = " + "-(" * 198 + "A(i)" + ")" * 198, 1),
        ("O(i) = " + "A(i) + (" * 199 + "A(i)" + ")" * 199, 200),
        ("O(i) = " + "".join(f"i == {-at - 1} ? 0 : " for at in range(190)) + "A(i) where i in 0:N", 1),
        ("O(i) = A(i" + " + 0" * 3_000 + ")", 1),
        ("O(i) = " + " && ".join(["i >= 0"] * 1_000) + " ? A(i) : 0", 1),
        ("O(i) = t10 where " + doubling("A(i)", "{t} + {t}", 10), 1024),
        ("O(i) = t1500 where " + doubling("A(i)", "-{t}", 1500), 1),
        ("O(i) = A(i) " + "O(i) += A(i) " * 499, 500),
    ],
    ids=lambda value: str(value)[:24],
)
def test_long_programs_below_the_limits_work(body, factor):
    values = np.arange(4, dtype=np.float32)
    (result,) = evaluate(sized(program(source(body)).canonical, N0=4), [values])
    np.testing.assert_array_equal(result, factor * values)


@pytest.mark.parametrize(
    "text",
    [
        chain(OF_VALUES, "y = x", "y = g(x) + 1", 63, "O(i) = float(g(double(A(i))))"),
        chain(OF_TENSORS, "Y(i) = X(i) + 63", "Y = g(X)", 63, "D(i) = double(A(i))  O = g(D)"),
    ],
    ids=["values", "tensors"],
)
def test_the_deepest_calls_work(text):
    (result,) = evaluate(sized(text, N=2), [np.float32([0, 1])])
    assert result.tolist() == [63, 64]
