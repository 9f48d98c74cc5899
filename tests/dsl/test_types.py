import pytest

from tests.dsl.sizing import program

SCALARS = (
    "bool b, int8 i8, int16 i16, int i32, int64 i64, byte u8, uint32 u32, uint64 u64, half h, bfloat16 bf, float s"
)
EXPRESSIONS = {
    "bool": ["b", "b && !b", "u8 > 300", "b ? b : b", "min(b, b)", "isnan(i32)", "1 < 2"],
    "int8": ["i8 * i8", "-i8", "abs(i8)", "max(i8, i8)"],
    "uint8": ["u8 / u8", "b ? u8 : b"],
    "int16": ["u8 + i8", "b ? u8 : i8"],
    "int32": [
        "1",
        "u8 + 1",
        "b + b",
        "b * u8",
        "-b",
        "+b",
        "N * N",
        "i16 + N",
        "b ? 1 : 0",
        "min(u8, 3)",
        "-2147483648",
    ],
    "uint32": ["u32 + 4000000000", "u32 * u8"],
    "int64": ["u32 + i8", "i64 + N", "u32 * N", "int64(3000000000)"],
    "uint64": ["u64 - 1", "u64 + u32"],
    "float16": ["h * 0.1", "h + i64", "h * b", "exp(h)", "h / N", "pow(h, 2)", "h * sqrt(2)", "b ? h : -inf"],
    "bfloat16": ["bf + u64"],
    "float32": ["1.0", "h + bf", "h * s", "i64 * 0.5", "sqrt(i64)", "fmax(i8, 0)", "pow(u64, i8)", "s * 1e-60"],
    "float64": ["double(1) * s", "fma(h, double(s), 1)"],
}


@pytest.mark.parametrize(("dtype", "text"), [(dtype, text) for dtype, texts in EXPRESSIONS.items() for text in texts])
def test_the_type_of_an_expression(dtype, text):
    assert program(f"def f(float(N) A, {SCALARS}) -> (O) {{ O = {text} }}").outputs[0].dtype == dtype


@pytest.mark.parametrize(
    ("body", "is_constant"),
    [
        ("O(i) = A(i) * n", False),
        ("O(i) = i < n ? A(i) : 0", False),
        ("O(i) = max(A(i), n)", False),
        ("O(i) = A(i + n)", True),
        ("O(i) = A(i + n())", True),
        ("O(i) = A(i) where i in 0:n", True),
        ("O(i) = A(u) where t = 2 * n, u = i + t", True),
    ],
)
def test_an_integer_scalar_is_a_constant_where_addresses_need_it(body, is_constant):
    assert program(f"def f(float(N) A, int n) -> (O) {{ {body} }}").parameters[1].is_constant == is_constant
