import json
import pickle
import traceback
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import polyevo
from polyevo.tuner.trials import Tuning
from tests.api.programs import ADD, MATMUL, floats

matmul = polyevo.define(MATMUL).matmul
A, B = floats(9, 5, seed=1), floats(5, 17, seed=2)


def test_definitions(tmp_path):
    (path := tmp_path / "ops.tc").write_text(f"{MATMUL}\n{ADD.replace('def add', 'def keys')}", encoding="utf-16")
    ops = polyevo.load(path)
    assert list(ops) == ["matmul", "keys"]
    assert ops.keys is ops["keys"]
    assert isinstance(ops.keys, polyevo.Kernel)
    assert ops.matmul.source.strip() == MATMUL
    assert repr(ops.matmul) == "<kernel matmul(A, B) -> (C)>"
    assert not hasattr(ops, "missing")
    with pytest.raises(KeyError, match=r"^There is no def named `matmol`\. Did you mean `matmul`\?"):
        ops["matmol"]


def test_a_file_that_is_missing_or_wrong_is_named(tmp_path):
    with pytest.raises(polyevo.ArgumentError, match=r"ops\.tc.*No such file"):
        polyevo.load(tmp_path / "ops.tc")
    (tmp_path / "ops.tc").write_text("\n" + MATMUL.replace("A(m, k)", "A[m, k]"))
    with pytest.raises(polyevo.ProgramError, match=r"ops\.tc:2"):
        polyevo.load(tmp_path / "ops.tc")
    with pytest.raises(polyevo.ArgumentError, match=r"use polyevo\.load"):
        polyevo.define(tmp_path / "ops.tc")


@pytest.mark.parametrize("path", [None, b"ops.tc", "ops\0.tc", "/"])
def test_what_is_no_files_path_is_an_argument_error(path):
    with pytest.raises(polyevo.ArgumentError, match=r"takes a file's path|cannot be read"):
        polyevo.load(path)


def test_a_huge_file_is_refused_without_being_read(tmp_path):
    with (path := tmp_path / "ops.tc").open("w") as file:
        file.write(MATMUL + " " * 2**23)
        file.truncate(2**40)  # a hole, which takes no room
    with pytest.raises(polyevo.ProgramError, match="longer than the limit"):
        polyevo.load(path)


def test_errors_go_by_their_public_names():
    with pytest.raises(polyevo.ProgramError) as caught:
        polyevo.define("def")
    assert traceback.format_exception_only(caught.value)[0].startswith("polyevo.ProgramError: ")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_every_choice_can_be_pinned_and_autotune_is_none_of_them(home):
    matmul = polyevo.define(MATMUL.replace("* B(", "- B(")).matmul  # tuning reaches every copy of a program
    genes = matmul.space(A, B).genes
    assert not any(polyevo.AUTOTUNE in choices for choices in genes.values())
    free, *fixed = genes
    pin = {gene: genes[gene][-1] for gene in fixed}
    tuning = matmul.tune(A, B, trials=2, pin={**pin, free: polyevo.AUTOTUNE})
    assert all(trial.status == "ok" and pin.items() <= trial.options.items() for trial in tuning.trials)
    assert len({trial.options[free] for trial in tuning.trials}) == 2
    assert matmul.compile(A, B, options=tuning.best.options).options == tuning.best.options


def test_a_search_with_no_result_warns(home, monkeypatch):
    monkeypatch.setattr("polyevo.service.local.tune", lambda *_, **__: Tuning(None, None, reason="All failed."))
    with pytest.warns(UserWarning, match="Tuning matmul gave no result. All failed"):
        assert matmul.tune(A, B).best is None


def test_arguments_by_name():
    assert_array_equal(matmul(B=B, A=A), A @ B)
    assert_array_equal(matmul.reference(A, B=B), (A @ B).astype(np.float64), strict=True)
    odd = polyevo.define("def f(float(N) self, float(N) out) -> (Y) { Y(i) = self(i) - out(i) }").f
    assert_array_equal(odd(A[0], A[1]), A[0] - A[1])
    with pytest.raises(polyevo.ArgumentError, match="give that parameter by position"):
        odd(self=A[0], out=A[1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: matmul(A), "takes 2 arguments, but got no `B`"),
        (lambda: matmul(A, B, A @ B), "takes 2 arguments, but got 3"),
        (lambda: matmul(A, out=B), "got no `B`"),
        (lambda: matmul(A, b=B), "no parameter `b`. Did you mean `B`"),
        (lambda: matmul(A, B, A=A), "`A` twice"),
        (lambda: matmul.compile(A, B, target="tpu"), "target must be 'cpu', 'cuda'"),
        (lambda: matmul.compile(A, B, sizes={"M": 9}), "not both"),
        (lambda: matmul.compile(sizes={"M": 9, "K": 5}), r"\bN\b"),
        (lambda: matmul.compile(sizes=[9, 5, 17]), "sizes must be a dict"),
        (lambda: matmul.compile(A, B, options="fast"), "options must be a dict"),
        (lambda: matmul.compile(A, B, options={"gene": [1]}), "options must map names"),
        (
            lambda: matmul.compile(A, B)(A[:8], B),
            r"`A` of matmul was compiled for the shape \(9, 5\), but has \(8, 5\)",
        ),
        (lambda: matmul.space(A, B).sample("1"), "seed must be an integer"),
        (lambda: matmul.tune(A, B, pin={"no_such_gene": 1}), "unknown gene 'no_such_gene'"),
        (lambda: matmul.tune(A, B, seconds=-1), "seconds must be"),
        (lambda: matmul.tune(A, B, strategy="psychic"), "strategy must be"),
    ],
)
def test_misuse_is_an_argument_error(call, message):
    matmul(A, B, out=A @ B)
    with pytest.raises(polyevo.ArgumentError, match=message):
        call()


def test_compiled():
    compiled = matmul.compile(A, B, target="cpu")
    assert compiled is matmul.compile(sizes={"M": np.int64(9), "K": 5, "N": 17})
    assert compiled.origin == "default"
    assert "polyevo_kernel" in compiled.source
    assert compiled.options.keys() == matmul.space(A, B).genes.keys()
    assert repr(compiled) == "<compiled matmul(A: 9x5, B: 5x17), default options>"
    assert matmul.compile(A, B, options={}).source == compiled.source
    for _ in range(2):
        assert_array_equal(compiled(A, B), A @ B)
        assert_array_equal(compiled(np.asfortranarray(A), B), A @ B)  # not the layout that it was compiled for


def test_saved_options_give_the_same_kernel_without_a_warning():
    space = matmul.space(A, B)
    assert space.sample(3) == space.sample(3)
    for options in (matmul.compile(A, B).options, space.sample(3)):
        assert all(options[gene] in choices for gene, choices in space.genes.items())
        with warnings.catch_warnings(action="error"):
            compiled = matmul.compile(A, B, options=json.loads(json.dumps(options)))
        assert (compiled.origin, compiled.options) == ("given", options)
        assert_array_equal(compiled(A, B), A @ B)


def test_options_of_another_release_are_repaired_with_a_warning():
    old = dict.fromkeys(matmul.space(A, B).genes, 10**9) | {"retired.gene": "x"}
    for _ in range(2):  # the second time from the disk cache
        with pytest.warns(UserWarning, match="given options .* were repaired") as caught:
            compiled = matmul.compile(A, B, options=old)
        assert caught[0].filename == __file__
        assert "retired.gene" not in compiled.options
        assert_array_equal(compiled(A, B), A @ B)


def test_a_skipped_range_is_refused():
    kernel = polyevo.define("def f(float(N) X, float(M) Y) -> (S) { S +=! X(i) * Y(i) }").f
    with pytest.raises(polyevo.ProgramError, match="skips part of `Y`"):
        kernel(A[0], B[0])


def test_an_access_out_of_bounds_is_refused_everywhere():
    kernel = polyevo.define("def f(float(N) X) -> (Y) {\n Y(i) = X(i + 1) where i in 0:N }").f
    for use in (kernel, kernel.reference, kernel.compile, kernel.space, kernel.tune):
        with pytest.raises(polyevo.ProgramError, match="X") as caught:
            use(A[0])
        assert caught.value.line == 2
