"""Each fault is shown at its place, with its cure. In these programs `§` marks where the caret belongs."""

import pytest

from polyevo._core.errors import ArgumentError, Error, ProgramError
from polyevo.dsl.load import load_programs
from polyevo.dsl.specialize import open_size_values, shapes_from_sizes, specialize, specialize_open
from tests.dsl.sizing import program, refusal, sized

HEAD = "def f(float(N) A, float(N, Width) B, int(N) I, uint64(N) U, float scale) -> (O) {\n"

NEAR_MISSES = [
    ("O(i) = A§[i]", "round brackets"),
    ("O(i) = A(i) §** 2", "pow"),
    ("O(i) = A(i) §^ 2", "pow"),
    ("O(i) = I(i) §// 2", "`/`"),
    ("O(i) = A(i) §// a comment, isn't it?", "`#`"),
    ("O(i) = A(i) O(i) §-= 1", "+= -"),
    ("O(i) = A(i) > 0 §and A(i) < 1", "&&"),
    ("O(i) = (A(i) > 0 §or (A(i) < 1))", "||"),
    ("O(i) = A(i) > 0 §and (A(i) < 1)", "&&"),
    ("O(i) = §not A(i) > 0", "`!`"),
    ("O(i) = A(i) §if A(i) > 0 else 0", "? a : b"),
    ("O(i) = A(i) where i in 0§..4", "0:4"),
    ("O(i) = A(i) where i in §range(4)", "0:4"),
    ("O(i) = A(i) §were i in 0:4", "`where`"),
    ("O(i) = A(i) §− 1", "`-`"),
    ("O(i) = A(i)§×2", "`*`"),
    ("O(i) = scale§×A(i)", "`*`"),
    ("O(i) = A§（i）", "`(`"),
    ("O(i) = A(i) * §010", "Write 10"),
    ("O(i) = A(§2i)", "`*`"),
    ("O(i) = A(i) * §1e999", "inf"),
    ("O(i) +=! B(i, §:)", "slices"),
    ("O(i) = (A(i) + 1 §}", "bracket"),
    ("O(i) = A(i) + §}", "missing value"),
    ("O(i) §== A(i)", "assigns with `=`"),
    ("O(i) §max =! B(i, j)", "`max=`"),
    ("O(i) += !§B(i, j)", "no space"),
    ("O(§in) = A(in)", "reserved"),
    ("§float T(i) = A(i)", "no declaration"),
    ("O(i) = A(i) §return O", "after `->`"),
]
MEANINGS = [
    ("O(i) = §exq(A(i))", "`exp`"),
    ("O(i) = §sum(B(i, j))", "+=!"),
    ("O(i) = A(i) / §Widht", "`Width`"),
    ("O(i) = A(i) * §Scale", "`scale`"),
    ("O(i) = A(i) where i in 0:§Widht", "`Width`"),
    ("O(i) = §B(i)", "B(i, j)"),
    ("O(i) = §A", "A(i)"),
    ("O(i) = §N(i)", "not a tensor"),
    ("O(i) = A(i) / §A.1", "no dimension 1"),
    ("O(i) = §max(B(i, j))", "max=!"),
    ("O(i) = §T(i) T(i) = A(i)", "before"),
    ("O = §O + 1", "before"),
    ("§N = 1", "size"),
    ("O(§N) = 1", "another name"),
    ("O(i, §i) = A(i)", "repeated"),
    ("O(§I(i)) +=! A(i)", "Declare"),
    ("O(i) = A(i) O(i §+ 1) = A(i)", "reduction"),
    ("O(i) = A(i) O(i) +=! §O(i)", "resets"),
    ("O(i) = A(i) O(i) += §O(i) * B(i, j)", "reduces"),
    ("O(i) = A(i) O(I(i)) += §O(I(i))", "own target"),
    ("O(i) = I(i) §+ U(i)", "Cast"),
    ("O(i) = I(i) + §3000000000", "does not fit int32"),
    ("O(i) = U(i) + §-1", "does not fit uint64"),
    ("O(i) = A(i) * §1e39", "does not fit float32"),
    ("O(i) = §A(i) ? 1 : 0", "!= 0"),
    ("O(i) = A(i) > 0 O(i) = §1", "bool("),
    ("O(i) = A(i) > 0 §O(i) += A(i) > 1", "max="),
    ("O(i) = A(i) where §N in 0:3", "already"),
    ("O(i) = A(i) where i in 0:3, §i in 0:4", "already"),
    ("O(i) = s where s = §t, t = A(i)", "earlier"),
    ("O(i) +=! A(j) where j in 0:int(§A(i))", "integer tensors"),
    ("O(i) +=! A(j) where j in 0:i §* i", "affine"),
    ("O(i, §j) = B(i, j) where j in 0:i", "on the left"),
    ("O +=! A(§j) where j in 0:j", "itself"),
    ("O(i) = A(i) <=> g(§Missing(i))", "no tensor"),
]
ADDITIONS = [
    ("O(i) = A(i) > 0 §& A(i) < 1", "parentheses"),
    ("O(i) = §~A(i)", "integers"),
    ("O(i) = I(i) O(i) §>>= 1", ">> x"),
    ("O(i) §argmax= B(i, j)", "`argmax=!`"),
    ("§O argmax=! B(i, j)", "exactly one"),
    ("§O(i) argmin=! A(i)", "exactly one"),
    ("O(i) = A(i) §O(i) argmax=! B(i, j)", "signed integer"),
    ("O(i) = I(i) §O(I(i)) argmax=! B(i, j)", "scatter"),
    ("O(i) = §argmax(B(i, j))", "argmax=!"),
    ("O(§i) = A(i) where i in 0:I(0)", "reduction"),
    ("O(i) = I(i) O(i) += I(j) where j in 0:§O(i)", "in a bound"),
    ("for t in 0:3 { §O(i) = A(i) }", "before the block"),
    ("O = 0 for t in §range(3) { O += 1 }", "0:4"),
    ("O = 0 for t in 0:3§: O += 1", "for t in 0:N {"),
    ("O = 0 for t in 0:§I(0) { O += 1 }", "bound of a block"),
    ("O = 0 for t in 0:§Widht { O += 1 }", "`Width`"),
    ("O = 0 for s in 0:3 { for t in 0:s §* s { O += 1 } }", "affine"),
    ("O = 0 §for N in 0:3 { O += 1 }", "already"),
    ("O = 0 for t in 0:3 { §for t in 0:3 { O += 1 } }", "already"),
    ("O = 0 for t in 0:3 { §t = 1 }", "step"),
    ("O = 0 for t in 0:3 { O += I(t) where §t in 0:3 }", "already"),
    ("O = 0 for t in 0:3 { V(§t) = 1 }", "new at each step"),
    ("O(i) = A(i) for t in 0:3 { O(§t) +=! B(t, j) }", "temporary"),
    ("O(i) = A(i) for t in 0:3 { O(i) +=! §O(i + 1) * B(i, j) }", "resets"),
    ("for t in 0:3 { S +=! A(i) } O = §S", "block on line 2"),
    ("for t in 0:3 { S +=! A(i) } §S += 1 O = S", "block on line 2"),
    ("O(i) = B(i, §...)", "first"),
    ("O(§...) = 1", "no parameter"),
    ("§O, P = exp(scale)", "only a call"),
    ("O = §f(A, B, I, U, scale)", "itself"),
]
DEFS = """def twice(int x) -> (y) { y = 2 * x }
def dot<T>(T(..., K) X, T(..., K) Y) -> (S) { S(...) +=! X(..., k) * Y(..., k) }
def shifted(float(N) X, int by) -> (Y) { Y(i) = X(i + by) }
"""
CALLS = [
    ("O(i) = twice(§A(i))", "int32(...)"),
    ("O(i) = §twice(I(i), 2)", "twice(x)"),
    ("O(i) = §twcie(I(i))", "`twice`"),
    ("O(i) = §dot(A(i), A(i))", "statement of its own"),
    ("O = dot(A, §I)", "`X` fixes `T`"),
    ("O = dot(A, §B)", "`X` fixes `...`"),
    ("O = shifted(§B, 1)", "rank 1"),
    ("O = shifted(A, §I(0))", "constant"),
    ("O = shifted(A, §i)", "whole tensors"),
    ("O = dot(A, §Later) Later(i) = A(i)", "before"),
    ("O = 0.0 §O = dot(A, A)", "must be new"),
    ("§O, P = dot(A, A)", "1 output"),
    ("§A = shifted(A, 1)", "read-only"),
]
SIGNATURES = [
    ("def §f<T, U>(T(N) A) -> (U(N) O) { O(i) = A(i) }", "nothing binds"),
    ("def f<T>(T(§T) A) -> (O) { O = 1 }", "type parameter"),
    ("def f<T>(T(..., N) Data) -> (O) { O(..., i) = §Dta(..., i) }", "Read a tensor"),
    ("def f<T>(T(N) Data) -> (O) { O(i) = §Dta(i) }", "`Data`"),
    ("def g(int x) -> (y) { y +=! x } def f() -> (float O) { §O = g(1) }", "declared as float32"),
    ("def f(§A) -> (O) { O = 1 }", "needs a type"),
    ("def f(§flaot(N) A) -> (O) { O = 1 }", "`float`"),
    ("def f(float(N) A) §{ O = 1 }", "`->`"),
    ("def f(float(N) A) -> (O)§: O = 1", "`{`"),
    ("def f(float(N) A) -> (O) { O = 1§\n\n", "`}`"),
    ("def §f(float(N) A) -> () { }", "no output"),
    ("def f(float(N) A) -> (§A) { A(i) = 1 }", "twice"),
    ("def f(float(2 * §N) A) -> (O) { O = 1 }", "int N"),
    ("def f(float(N) A) -> (float(§M) O) { O(i) = 1 }", "int M"),
    ("def f(float n, float(§n) A) -> (O) { O = 1 }", "integer"),
    ("def f() -> O { O = 1 } def §f() -> O { O = 1 }", "twice"),
    ("§\x1b[32mdef f() -> O { O = 1 }", "colour code"),
    ("§```\ndef f() -> O { O = 1 }", "Markdown"),
]


@pytest.mark.parametrize(
    ("marked", "word"),
    [(f"{HEAD}{body}\n}}", word) for body, word in NEAR_MISSES + MEANINGS + ADDITIONS]
    + [(f"{DEFS}{HEAD}{body}\n}}", word) for body, word in CALLS]
    + SIGNATURES,
)
def test_refused_when_loaded(marked, word):
    error = refusal(marked.replace("§", ""))
    before = marked[: marked.index("§")].split("\n")
    assert word in f"{error.message} {error.cure}"
    assert (error.line, error.column) == (len(before), len(before[-1]) + 1)
    assert error.cure


def test_an_error_shows_file_line_caret_and_cure():
    with pytest.raises(ProgramError) as caught:
        load_programs("def f(float(N) Data) -> (O) {\n\tO(i) = Dta(i)\n}", "ops.tc")
    assert str(caught.value).splitlines() == [
        "ops.tc:2:9: there is no tensor or builtin `Dta`",
        "     O(i) = Dta(i)",
        "            ^",
        "Did you mean `Data`?",
    ]


def test_an_error_in_a_callee_shows_each_caller():
    source = """def low<T>(T x) -> (y) { y = x & 15 }
def both<T>(T(N) X) -> (Y) { Y(i) = low(X(i)) }
def f(float(N) A) -> (O) { O = both(A) }"""
    places = [line.split(": ")[0] for line in str(refusal(source)).splitlines() if line.startswith("<source>")]
    assert places == ["<source>:1:32", "<source>:2:37", "<source>:3:32"]
    late = refusal(DEFS + HEAD + "O = shifted(A, 5) }", N=3, Width=1)
    assert (late.line, [call.line for call in late.position.callers]) == (3, [5])


@pytest.mark.parametrize(
    ("callee", "caller"),
    [
        ("(float(K) X, float(K) Z) -> (Y) { Y +=! X(k) * Z(k) }", "(O) { O = g(A, B) }"),
        ("(float(K) X, float(K) Z) -> (Y) { Y +=! X(k) * Z(k) }", "(O) { T(i) = B(i)  O = g(A, T) }"),
        ("(float(K) X) -> (Y) { Y(k) = X(k) }", "(float(M) O) { O = g(A) }"),
        ("(float(K) X) -> (float(K) Y) { Y(k) = X(k) }", "(float(M) O) { O = g(A) }"),
        ("(float(n) X, int n) -> (Y) { Y +=! X(k) }", "(O) { O = g(A, M) }"),
    ],
)
def test_the_sizes_of_a_call_must_match(callee, caller):
    source = f"def g{callee}\ndef f(float(N) A, float(M) B) -> {caller}"
    assert sized(source, N=4, M=4).statements
    error = refusal(source, N=4, M=5)
    assert error.line == 2 and all(word in error.message for word in ("dimension 0", "4", "5", "`g`"))
    opened = specialize_open(program(source), {"N": (1, 9), "M": (1, 9)})
    assert open_size_values(opened, [(4,), (4,)]) == (4, 4)
    with pytest.raises(Error):
        open_size_values(opened, [(4,), (5,)])


def test_a_misspelt_size_in_a_reduction_waits_for_the_sizes():
    assert "`Width`" in refusal(HEAD + "O +=! A(i) / Widht }", N=3, Width=2).cure


def test_arithmetic_on_sizes_never_wraps():
    mean = "def f(float(H, W) X) -> (S) {{ S +=! X(h, w) / {} }}"
    for value in ("(H * W)", "(h * W + w)"):
        assert "leaves int32" in refusal(mean.format(value), H=2**16, W=2**16).message
    for value in ("(float(H) * W)", "(int64(H) * W)", "float(H * W)", "(h * W + w > 5)"):
        assert sized(mean.format(value), H=2**16, W=2**16).statements
    assert "leaves int64" in refusal(mean.format("float(h * W * W * W * W)"), H=2**16, W=2**16).message


def test_a_missing_reset_is_warned_of():
    checked = sized("def f(float(N) A) -> (O) { T += A(i)  O max= T }", N=3)
    assert [statement.reset for statement in checked.statements] == [True, False]
    assert (checked.tensors["T"].carried, checked.tensors["O"].carried) == (None, "max")
    (warning,) = checked.warnings
    assert "`T`" in warning and "`+=!`" in warning


SHAPED = "def f(float(N) A, float(2 * N - 1, M) B, int8 s) -> (O) { O(i) = A(s * i) }"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([(3,)], [1]), r"a shape for each of \(A, B\)"),
        (([(3,), (5, 1)], []), r"a constant for each of \(s\)"),
        (([(3, 1), (5, 1)], [1]), "A must have rank 1"),
        (([(3,), (6, 1)], [1]), r"dimension 0 of B must be 2 \* N - 1 = 5, but is 6"),
        (([(3,), (5, -1)], [1]), "extent of B"),
        (([(3,), (5, 1)], [128]), "fits int8"),
        (([(3,), (5, 1)], [1], [(0,), (1, 1)]), "layout of B"),
    ],
)
def test_shapes_that_disagree(arguments, message):
    with pytest.raises(ArgumentError, match=message):
        specialize(program(SHAPED), *arguments)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"N": 3}, "the size M, the constant s"),
        ({"n": 3}, "Did you mean `N`"),
        ({"N": 0, "M": 1, "s": 1}, "but is -1"),
        ({"N": 1.5, "M": 1, "s": 1}, "integer"),
    ],
)
def test_sizes_that_do_not_fit(sizes, message):
    with pytest.raises(ArgumentError, match=message):
        shapes_from_sizes(program(SHAPED), sizes, {})


@pytest.mark.parametrize(
    ("word", "meant"),
    [("arctan", "atan"), ("expf", "exp"), ("sqtr", "sqrt"), ("Tanh", "tanh"), ("fp16", "float16"), ("long", "int64")]
    + [(word, None) for word in ("attach", "int4", "float8", "Row", "gelu", "softmax", "rand", "sinc", "log3")],
)
def test_a_suggestion_helps_or_is_absent(word, meant):
    for source in (f"def f(float(N) X) -> (O) {{ O(i) = {word}(X(i)) }}", f"def f({word}(N) X) -> (O) {{ O = 1 }}"):
        cure = refusal(source).cure
        assert "Did you mean" not in cure or f"Did you mean `{meant}`" in cure
    assert not meant or f"`{meant}`" in refusal(f"def f(float(N) X) -> (O) {{ O(i) = {word}(X(i)) }}").cure
