"""Exported files, built and called as a user would, with nothing of polyevo's."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest

import polyevo
from tests.api.programs import MATMUL, floats, run
from tests.cuda.exported import SimulatedLauncher, needs_nvcc

# Its names are keywords, macros and library functions in C or C++. It has a scalar, a constant, a check, a carried
# output, a scalar output and a stored temporary.
SELECT = """
def select(float(V, D) I, int64(B) new, half größe, int shift) -> (class, THREAD) {  # */ and a backslash \\
    Sum(v) +=! I(v, d)
    class(b) += größe * Sum(new(b) + shift)
    THREAD max=! I(v, d)
}"""
SELECT_SIZES = "select.tc --size V=5 --size D=3 --size B=2 --constant shift=1"
MATMUL_SIZES = "ops.tc --entry matmul --size M=40 --size K=30 --size N=50"

MAIN = r"""
#include <stdio.h>
#include "matmul.h"
#include "select.h"
static float a[40 * 30], b[30 * 50], c[40 * 50];
int main(void) {
  for (int i = 0; i < 40 * 30; i++) a[i] = i % 7;
  for (int i = 0; i < 30 * 50; i++) b[i] = i % 5 - 2;
  if (polyevo_matmul(a, b, c)) return 1;
  for (int i = 0; i < 40 * 50; i++) printf("%g ", c[i]);
  int64_t ids[] = {2, -1};
  float sums[] = {100, 200}, top;
  if (polyevo_select(a, ids, 0x4000, sums, &top)) return 2;  /* 2.0 as a float16 */
  ids[1] = 4;
  printf("\n%g %g %g\n", sums[0], sums[1], top);
  printf("%d\n", polyevo_select(a, ids, 0, sums, &top));
}
"""


@pytest.fixture
def export(polyevo_command):
    Path("select.tc").write_text(SELECT, encoding="utf-8")

    def command(arguments):
        status, output, errors = polyevo_command(f"export {arguments} --json")
        assert status == 0, errors
        return json.loads(output)

    return command


@pytest.mark.parametrize("build", ["as advised", "plainly", pytest.param("for C++", marks=pytest.mark.slow)])
def test_two_exports_link_into_one_program(export, build):
    exported = [export(f"{sizes} --output out") for sizes in (MATMUL_SIZES, SELECT_SIZES)]
    assert sorted(path.name for path in Path("out").iterdir()) == ["matmul.c", "matmul.h", "select.c", "select.h"]
    Path("out/main.c").write_text(MAIN)
    if build == "plainly":
        run(["cc", "-O2", "main.c", "matmul.c", "select.c", "-lm", "-o", "main"], cwd="out")
    else:
        for each in exported:
            assert each["command"] in Path(each["files"][0]).read_text(encoding="utf-8")
            run([*shlex.split(each["command"]), "-Wall", "-Wextra", "-Werror"], cwd="out")
        linker = "g++" if build == "for C++" else "cc"
        run([linker, "-Wall", "-Werror", "main.c", "matmul.o", "select.o", "-fopenmp", "-lm", "-o", "main"], cwd="out")
    product, selected, failure = run(["./main"], cwd="out", OMP_NUM_THREADS="3").stdout.splitlines()
    a, b = np.arange(40 * 30).reshape(40, 30) % 7, np.arange(30 * 50).reshape(30, 50) % 5 - 2
    assert list(map(float, product.split())) == (a @ b).ravel().tolist()
    assert selected.split() == [str(100 + 2 * (2 + 3 + 4)), str(200 + 2 * (0 + 1 + 2)), "6"]
    assert f"{failure}: a subscript of Sum was outside 0:5" in Path("out/select.h").read_text(encoding="utf-8")


def test_the_export_has_the_options_that_a_call_would_use(polyevo_command, monkeypatch):
    from polyevo._lookup.choice import Choice
    from polyevo._lookup.source import Source

    assert "not tuned" in polyevo_command(f"export {MATMUL_SIZES}")[2]
    default = Path("matmul.c").read_text()
    kernel, sizes = polyevo.define(MATMUL).matmul, {"M": 40, "K": 30, "N": 50}
    tuned = kernel.compile(sizes=sizes, options={"s0.vector": "none"})
    monkeypatch.setattr(Source, "look_up", lambda *_: Choice("tuned", tuned.options))
    status, output, errors = polyevo_command(f"export {MATMUL_SIZES}")
    assert (status, output) == (0, "matmul.h\nmatmul.c\n") and "not tuned" not in errors
    groups = tuned.source.partition("int polyevo_kernel")[0]
    assert groups in Path("matmul.c").read_text() and groups not in default


def test_a_name_is_taken_as_it_is_given(export):
    exported = export(f"{MATMUL_SIZES} --name gemm_40")
    assert (exported["function"], exported["files"]) == ("gemm_40", ["gemm_40.h", "gemm_40.c"])
    assert "int gemm_40(" in Path("gemm_40.h").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--name ../up", "cannot name a function"),
        ("--name class", "cannot name a function"),
        ("--name co_await", "cannot name a function"),
        ("--name write", "would replace a symbol of libc"),
        ("--name y1", "would replace a symbol of libm"),
        ("--name acc_init", "would replace a symbol of libgomp"),
        ("--name omp_not_yet_invented", "belong to OpenMP"),
        ("--name cudaFree", "belong to CUDA"),
        ("--name locale", "name of a standard one"),
        ("--name EOF", "declared in a standard header"),
        ("--name ssize_t", "declared in a standard header"),
        ("--name float4 --target cuda:sm_90", "one of CUDA's own"),
        ("--name group0", "uses the name"),
        ("--name mine", "mine.c exists, and is not an export"),
        ("--output mine.c", "cannot be written"),
    ],
)
def test_a_refused_export_writes_nothing(polyevo_command, arguments, message):
    Path("mine.c").write_text("int precious;")
    status, _, errors = polyevo_command(f"export {MATMUL_SIZES} {arguments}")
    assert status == 1 and message in errors
    assert [path.read_text() for path in Path().glob("*.[ch]")] == ["int precious;"]


@pytest.mark.parametrize("name", ["softmax", "matmul_t", "cuda_gemm", "status"])
def test_an_ordinary_name_is_free(export, name):
    export(f"{MATMUL_SIZES} --name {name}")
    run(["cc", "-fsyntax-only", f"{name}.c"])


def test_an_export_that_is_replaced_keeps_its_mode(export):
    export(MATMUL_SIZES)
    Path("matmul.c").chmod(0o640)
    export(MATMUL_SIZES)
    assert Path("matmul.c").stat().st_mode & 0o777 == 0o640


def test_fast_math_is_refused(export):
    export(MATMUL_SIZES)
    assert "would change" in run(["cc", "-ffast-math", "-fsyntax-only", "matmul.c"], status=1).stderr


@needs_nvcc
@pytest.mark.slow
def test_the_cuda_launcher_computes_the_kernel(export, tmp_path):
    pytest.importorskip("cuda.bindings")
    export(f"{SELECT_SIZES} --target cuda:sm_90")
    sizes = {"sizes": {"V": 5, "D": 3, "B": 2}, "constants": {"shift": 1}}
    generated = polyevo.define(SELECT).select.compile(target="cuda-sim", **sizes)._executable.generated
    launcher, table = SimulatedLauncher(tmp_path / "select.cu", "polyevo_select", [generated]), floats(5, 3)

    def call(ids, misalignment=0):
        outputs = np.float32([100, 200]), np.float32([0])
        status = launcher(table, np.int64(ids), 0x4000, *outputs, misalignment=misalignment)
        return status, *(each.tolist() for each in outputs)

    assert call([2, -1]) == (0, [100 + 2 * table[3].sum(), 200 + 2 * table[0].sum()], [table.max()])
    assert call([2, 4])[0] == 1
    assert call([2, -1], misalignment=8)[0] < 0


@needs_nvcc
@pytest.mark.slow
def test_two_cuda_exports_link_with_the_real_runtime(export):
    pytest.importorskip("cuda.bindings")
    Path("ops.tc").write_text(MATMUL.replace("float", "half"))
    for sizes in (MATMUL_SIZES, SELECT_SIZES):
        run(shlex.split(export(f"{sizes} --target cuda:sm_80")["command"]))
    Path("main.c").write_text(
        '#include "matmul.h"\n#include "select.h"\n'
        "int main(void) { return polyevo_matmul(0, 0, (uint16_t *)2, 0) < 0 && &polyevo_select ? 0 : 1; }\n"
    )
    run(["nvcc", "-arch=sm_80", "main.c", "matmul.o", "select.o", "-o", "main"])
    run(["./main"])
