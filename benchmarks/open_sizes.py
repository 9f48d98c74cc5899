"""One binary for a product of any size, beside the default for each exact size: python -m benchmarks.open_sizes"""

import argparse
import itertools
import random
import statistics
import time

import torch

import polyevo
from benchmarks.harness import fresh_home, interleaved

LEAST, GREATEST = 64, 1000
PRODUCTS = {
    "A B": ("def f(float(M, K) A, float(K, N) B) -> (C) { C(m, n) +=! A(m, k) * B(k, n) }", False),
    "A Bᵀ": ("def f(float(M, K) A, float(N, K) B) -> (C) { C(m, n) +=! A(m, k) * B(n, k) }", True),
}


def shapes(count: int, seed: int) -> list[tuple[int, ...]]:
    """The corners of the ranges, and sizes drawn evenly by ratio."""
    rng = random.Random(seed)
    drawn = [tuple(round(LEAST * (GREATEST / LEAST) ** rng.random()) for _ in "MNK") for _ in range(count)]
    return [*itertools.product((LEAST, GREATEST), repeat=3), *drawn]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, default=16, help="how many to draw, beside the corners")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=4)
    arguments = parser.parse_args()
    for name, (source, is_transposed) in PRODUCTS.items():
        with fresh_home():
            kernel = polyevo.define(source).f
            kernel.compile(sizes=dict.fromkeys("MNK", 8))  # so that neither side pays for the imports
            ratios, compiles = [], []
            start = time.perf_counter()
            opened = kernel.compile(sizes=dict.fromkeys("MNK", (LEAST, GREATEST)))
            open_compile = time.perf_counter() - start
            for m, n, k in shapes(arguments.shapes, arguments.seed):
                a, b = torch.randn(m, k), torch.randn((n, k) if is_transposed else (k, n))
                start = time.perf_counter()
                rivals = {"open": opened, "fixed": kernel.compile(a, b)}
                compiles.append(time.perf_counter() - start)
                seconds = interleaved(rivals, [a, b], a @ (b.T if is_transposed else b), arguments.rounds)
                ratios.append(seconds["fixed"] / seconds["open"])
                print(
                    f"{name}  M={m:<5} N={n:<5} K={k:<5} {seconds['open'] * 1e6:9.1f} us  {ratios[-1]:.2f}", flush=True
                )
        print(
            f"{name}: {statistics.geometric_mean(ratios):.2f} of the fixed kernels' speed, at least {min(ratios):.2f}. "
            f"It compiles in {open_compile:.2f} s, and a fixed one in {statistics.median(compiles):.2f} s."
        )


if __name__ == "__main__":
    main()
