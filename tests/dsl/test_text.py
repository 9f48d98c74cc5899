"""Files as people save them, and the canonical form."""

import codecs

import pytest

from polyevo.dsl.load import load_programs
from polyevo.service.dashboard.highlighting import highlight
from tests.dsl.sizing import program, refusal

PLAIN = "# Größe\ndef f(float(N) A) -> (O) {\n    O(i) = A(i) * 2  # twice\n}\n"


@pytest.mark.parametrize(
    "saved",
    [
        *(PLAIN.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252")),
        codecs.BOM_UTF16_BE + PLAIN.encode("utf-16-be"),
        PLAIN.replace("Größe", "表示").encode("shift_jis"),
        PLAIN.replace("Größe", "a\u2028b\x85c\fd"),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(" ", "\t"),
        PLAIN.replace(" ", "\xa0"),
        PLAIN.replace("A(", "A\u200b("),
        "\ufeff" + PLAIN + "\x1a",
    ],
)
def test_every_way_of_saving_gives_the_same_kernel_and_lines(saved):
    loaded = program(saved)
    assert loaded.kernel_id == program(PLAIN).kernel_id
    assert (loaded.statements[0].position.line, loaded.statements[0].position.column) == (3, 5)
    assert program(loaded.source.encode()).kernel_id == loaded.kernel_id


UNREADABLE = {
    "zeros in a comment, which may hide statements": (PLAIN.replace("twice", "tw\0\0"), 3, "zero bytes"),
    "Latin-1 spaces": (PLAIN.replace(" ", "\xa0").encode("latin-1"), 2, "not UTF-8"),
    "a misread mark": (PLAIN.encode("utf-8-sig").decode("latin-1"), 1, "byte-order mark"),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_what_cannot_be_read_is_named_but_opens_where_it_was_stored(name):
    saved, line, cause = UNREADABLE[name]
    error = refusal(saved)
    assert error.line == line and cause in error.message and "utf-8" in error.cure.lower()
    assert load_programs(saved, stored=True)["f"].kernel_id == program(PLAIN).kernel_id


def test_a_legacy_encoding_outside_comments_names_the_cure():
    assert "UTF-8" in refusal(PLAIN.replace("A", "Ä").encode("cp1252")).cure


def test_names_compare_as_in_python():
    assert program("def f(float \u00e9) -> (O) { O = e\u0301 }").parameters[0].name == "\u00e9"


def test_a_file_holds_any_number_of_defs_each_with_its_own_text():
    first, second = "def b(float x) -> Y { Y = x; }", "def a(\n) -> (Y,) { Y() = 1 }"
    programs = load_programs(f"# two\n{first}\n{second}")
    assert [(name, each.source) for name, each in programs.items()] == [("b", first), ("a", second)]
    assert load_programs("# none") == {}


def test_the_canonical_form_is_fixed():
    # Stored results are found by this id. To change the form, change the id's version too.
    loaded = program("""def f(float(N) X, half(2 * W - 1) K, float(W) Bias, int s, float a) -> (Y, double(X.0) Z) {
        Sum(i) +=! (i + k >= 1 ? X(s * i + k - 1) : 0.) * t where t = -(K(k) + a()), i in 0:N / s
        Y(j) = max(Sum(j), -inf) where exists Bias(j)
        Z(j) min= int(X(j)) - (1 - 0x10) <=> g(j)
    }""")
    assert loaded.canonical == (
        "def f(float32(N0) X0, float16(2 * N1 - 1) X1, float32(N1) X2, int32 X3, float32 X4)"
        " -> (Y0, float64(X0.0) Y1) {\n"
        "    T0(i0) +=! (i0 + i1 >= 1 ? X0(X3 * i0 + i1 - 1) : 0.0) * i2 where i2 = -(X1(i1) + X4), i0 in 0:N0 / X3\n"
        "    Y0(i0) = max(T0(i0), -inf) where exists X2(i0)\n"
        "    Y1(i0) min= int32(X0(i0)) - (1 - 16)\n"
        "}\n"
    )
    assert loaded.kernel_id == "k1-2041a3f30ef86c481a648dd6"


def test_the_canonical_form_of_the_additions_is_fixed():
    loaded = program("""def low<T>(T x) -> (y) { y = ~x & 15 }
    relaxed def f(int(R) Start, int(N) X) -> (int(R) Y) {
        for t in 0:R - 1 { Best argmax=! low(X(j) >> 1) where j in Start(t):min(Start(t + 1), N)  Y(t) = Best }
    }""")
    assert loaded.canonical == (
        "relaxed def f(int32(N0) X0, int32(N1) X1) -> (int32(N0) Y0) {\n"
        "    for s0 in 0:N0 - 1 {\n"
        "        T0 argmax=! i0 where i1 = X1(i2) >> 1, i0 = ~i1 & 15, i2 in X0(s0):min(X0(s0 + 1), N1)\n"
        "        Y0(s0) = T0\n"
        "    }\n"
        "}\n"
    )


def test_a_soft_keyword_is_highlighted_only_as_one():
    (line,) = highlight("relaxed def f(int relaxed) -> for { for t in 0:2 { argmax argmax=! for } }", "polyevo")
    assert [text for kind, text in line if kind == "keyword"] == ["relaxed", "def", "for", "in", "argmax=!"]


BASE = "def f(float(N) A, float b) -> (O) { O(i) = A(i) * 0.5 + b - 16 }"


@pytest.mark.parametrize(
    "spelling",
    [
        "def other(float32(Size,) α, float() for,) -> main { main(x,) = ((α(x)) * .5f + for()) - 0x10; }",
        "def f(float(X0) N0, float i0) -> (T0) { T0(Y0) = N0(Y0) * 5E-1 + i0 - 16 }",
        "def f(float(exp) min, float inf) -> (max) { max(nan) = min(nan) * 0x1p-1 + inf - 16 }",
    ],
)
def test_spelling_does_not_matter(spelling):
    (loaded,) = load_programs(spelling).values()
    assert loaded.kernel_id == program(BASE).kernel_id


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("b - 16", "(b - 16)"),
        ("0.5", "0.25"),
        ("float(N)", "double(N)"),
        ("(N)", "(8)"),
        ("=", "+=!"),
        ("(O)", "(float(N) O)"),
    ],
)
def test_meaning_does(old, new):
    assert program(BASE.replace(old, new)).kernel_id != program(BASE).kernel_id
