"""Kernels in PyTorch's graphs at dynamic sizes, and in saved programs."""

import sys

import pytest

import polyevo
from tests.api.programs import run

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow

SOURCE = """
def layer(float(M, K) X, float(N, K) W, float slope, bool negate) -> (Y) {
    Z(m, n) +=! X(m, k) * W(n, k)
    Y(m, n) = (negate ? -slope : slope) * Z(m, n)
}
def window(float(M, N) X, int length) -> (Y) { Y(m, n) +=! X(m + t, n) where t in 0:length }
def head(float(M, N) X, int length) -> (Y) { Y(m, n) = X(m, n) where m in 0:length }
def running(float(M, N) X) -> (Y) { Y(m, n) = X(m, n) + (m > 0 ? Y(m - 1, n) : 0) }
"""
ops = polyevo.define(SOURCE)
WEIGHT = torch.arange(12.0).view(3, 4)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(WEIGHT.clone())

    def forward(self, x):
        y = ops.window(ops.layer(x, self.weight, 0.5, negate=True), 2)
        return ops.head(y, x.shape[0] - 2)


def expected(x):
    y = -0.5 * x @ WEIGHT.T
    return (y[:-1] + y[1:])[:-1]


def rows(count):
    return torch.arange(4.0 * count).view(count, 4) % 7


def exported(strict):
    dynamic = {"x": {0: torch.export.Dim("rows", min=4, max=500)}}
    return torch.export.export(Model(), (rows(6),), dynamic_shapes=dynamic, strict=strict)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_takes_other_sizes(strict):
    module = exported(strict).module()
    for count in (6, 4, 33):
        assert torch.equal(module(rows(count)), expected(rows(count)))


@pytest.mark.parametrize("imports", ["polyevo, torch", "torch, torch.export.pt2_archive._package, polyevo"])
def test_a_saved_program_runs_and_trains_in_another_process(tmp_path, imports):
    torch.export.save(exported(False), path := tmp_path / "model.pt2")
    script = f"""import {imports}
module = torch.export.load({str(path)!r}).module()
y = module(torch.arange(36.0).view(9, 4) % 7)
y.sum().backward()
print([y.tolist(), module.weight.grad.tolist()])
"""
    model = Model()
    model(rows(9)).sum().backward()
    assert run([sys.executable, "-c", script]).stdout.strip() == str(
        [expected(rows(9)).tolist(), model.weight.grad.tolist()]
    )


def test_one_dynamic_graph_serves_all_sizes_and_constants_with_few_builds(compiler_runs):
    own, graphs = polyevo.define(SOURCE), []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    compiled = torch.compile(lambda x, n: own.running(own.head(x, n)), backend=backend, dynamic=True, fullgraph=True)
    for count in range(5, 25):
        assert torch.equal(compiled(rows(count), count // 2), rows(count)[: count // 2].cumsum(0))
    assert len(graphs) == 1
    assert compiler_runs() <= 8
