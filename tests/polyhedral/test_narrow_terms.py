"""Made-up terms on narrow integers, summed two and four at a time, match the reference and stay in bounds."""

import random
from itertools import count, islice

import pytest

from polyevo.dsl.expectation import expect
from tests.dsl.sizing import sized
from tests.polyhedral.targets import NATIVE, Target
from tests.polyhedral.test_dots import extremes, instructions_in

READS = ["A(m, k)", "A(m, K - 1 - k)", "U(n, k)", "U(n, k / 2)", "U(n, k / 4)", "V(k, n)", "H(m, k)", "U(n, 0)"]
FORMS = [
    *("({0} + {1})", "({0} - {1})", "({0} ^ {1})", "({0} & {1})", "({0} | {1})", "(~{0})", "(-{0})"),
    *("min({0}, {1})", "max({0}, {1})", "abs({0})", "abs({0} - {1})", "int8({0})", "uint8({0})", "int16({0})"),
    *("({0} / 16)", "({0} % 8)", "({0} >> 3)", "({0} >> m)", "({0} >> 4 * (k % 2) & 15)", "({0} - 8)", "({0} / 3)"),
    *("({0} < {1} ? 2 : -3)", "int32({0} == {1})", "(m > 1 ? {0} : {1})", "(k % 2 == 0 ? {0} % 16 : {0} / 16)"),
]
SANITIZED = ("gcc", NATIVE, "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-Wno-tautological-compare")


def value(rng, depth):
    return rng.choice(FORMS).format(value(rng, depth - 1), value(rng, depth - 1)) if depth else rng.choice(READS)


def check_terms(seed):
    rng = random.Random(seed)
    products = (" * ".join(value(rng, rng.randint(0, 2)) for _ in range(rng.randint(1, 2))) for _ in count())
    terms = list(islice((each for each in products if "k" in each), 5))
    sums = "\n".join(f"Y{at}(m, n) +=! {term} where m in 0:M, n in 0:N, k in 0:K" for at, term in enumerate(terms))
    source = (
        f"""def f(int8(M, K) A, uint8(N, K) U, uint8(K, N) V, int16(M, K) H) -> (Y0, Y1, Y2, Y3, Y4) {{ {sums} }}"""
    )
    program = sized(source, M=rng.randint(2, 5), N=rng.randint(2, 11), K=rng.randint(4, 45))
    genes = {"dot": rng.choice([1, 2, 4, 4]), "vector": rng.choice(["i1", "i2"]), "vectors": 1, "unroll": 1}
    genes |= {"merge": False, "pack0": rng.random() < 0.5, "pack1": rng.random() < 0.5, "rows": rng.choice([2, 4])}
    target, inputs = Target(rng.choice(["avx2", "avx2", "neon"]), SANITIZED).require(), list(extremes(program).values())
    outputs = target.run(source, *inputs, genes=genes)
    for term, wanted, output in zip(terms, expect(program, inputs, work=None), outputs, strict=True):
        assert wanted.mismatch(output) is None, (term, genes)
    return instructions_in(target.source(program, genes))


@pytest.mark.slow
def test_made_up_terms():
    assert len(set().union(*map(check_terms, (1, 4)))) > 1
