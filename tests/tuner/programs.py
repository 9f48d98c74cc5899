"""Small workloads for the tuner's tests."""

from polyevo._core.records import Workload
from polyevo.dsl.load import load_programs
from polyevo.dsl.specialize import specialize

TMM = "def tmm(float(M, K) A, float(N, K) B) -> (C) { C(m, n) +=! A(m, k) * B(n, k) }"


def sized(source, *shapes, layouts=()):
    (program,) = load_programs(source).values()
    return specialize(program, shapes, layouts=layouts)


def workload(source, *shapes):
    (program,) = load_programs(source).values()
    return Workload(program.canonical, shapes)
