"""Small programs, and a way to run a script in a new process."""

import os
import subprocess
import sys
import textwrap

import numpy as np

ADD = "def add(float(M, N) A, float(M, N) B) -> (C) { C(m, n) = A(m, n) + 2 * B(m, n) }"
MATMUL = "def matmul(float(M, K) A, float(K, N) B) -> (C) { C(m, n) +=! A(m, k) * B(k, n) }"
RENAMED_MATMUL = """
# The same program.
def product(float(R,S) Left, float(S,T) Right) -> Out {
    Out(r,t) +=! Left(r,s) * Right(s,t)
}"""
GATHER = "def gather(float(V) Table, int64(N) Ids) -> (Y) { Y(i) = Table(Ids(i)) }"
# It has the variant "residues", which leaves out the three terms in four that are zeros.
SPREAD = """def spread(float(C, W) Signal, float(C, F, 8) Taps) -> (Wide) {
    Wide(f, w) +=! (y % 4 == 0 && y >= 0 && y < 4 * W ? Signal(c, y / 4) : 0) * Taps(c, f, p)
        where w in 0:4 * W, y = w + 2 - p
}"""
SPREAD_SIZES = {"C": 16, "W": 64, "F": 16}


def floats(*shape, seed=0):
    """Small whole numbers, so that sums are exact in any order."""
    return np.random.default_rng(seed).integers(-9, 10, shape).astype(np.float32)


def script_command(script):
    preamble = f"import sys, numpy as np, polyevo\nmatmul = polyevo.define({MATMUL!r}).matmul\n"
    return [sys.executable, "-c", preamble + textwrap.dedent(script)]


def run(command, status=0, cwd=None, timeout=240, **environment):
    done = subprocess.run(
        command, capture_output=True, text=True, cwd=cwd, timeout=timeout, env={**os.environ, **environment}
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def run_script(script, **environment):
    """What the script prints. It starts with sys, np, polyevo and the kernel `matmul`."""
    return run(script_command(script), **environment).stdout.strip()
