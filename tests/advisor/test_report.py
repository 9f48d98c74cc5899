"""The advisor as a whole: what it leaves alone, where it runs, and its manual."""

import doctest
import json
import random
import re
import sys
import warnings
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

import polyevo
from polyevo.dsl.load import load_programs
from polyevo.dsl.specialize import specialize
from polyevo.runtime.device import host_device
from polyevo.service import local
from polyevo.service.api.guard import Tokens
from polyevo.service.app import create_app
from polyevo.service.store.database import Database
from polyevo.tuner import advisor
from polyevo.tuner.advisor.report import Report
from polyevo.tuner.advisor.rules import MOST_FINDINGS
from polyevo.tuner.trials import Tuning
from tests.advisor.advising import CPU, GPU, program, report
from tests.api.programs import MATMUL, run
from tests.fuzz.programs import random_case

ROOT = Path(__file__).parents[2]
FILES = [ROOT / "benchmarks/suite.tc", ROOT / "benchmarks/unseen.tc", *ROOT.glob("examples/*.tc")]
WELL_WRITTEN = {
    f"{file.stem}.{name}": each for file in FILES for name, each in load_programs(file.read_bytes()).items()
}
FLAWED = program("(float(N) A, float(M) B, float(N) Spare) -> (Y)", "T(k) += A(k) * B(k)", "Y(k) = T(k)")
SIZES = {"N": 4, "M": 8}


@pytest.mark.parametrize("name", sorted(WELL_WRITTEN))
def test_a_well_written_program_gets_no_warning(name):
    checked = WELL_WRITTEN[name]
    sizes = {size: 3 if size in ("KH", "KW") else 33 for size in checked.size_names}
    constants = {parameter.name: 2 for parameter in checked.parameters if parameter.is_constant}
    assert not report(checked.source, GPU, **sizes, **constants).warnings
    assert not report(checked.source, CPU, **sizes, **constants).warnings


@pytest.mark.slow
def test_the_suite_gets_no_warning_at_its_own_sizes():
    pytest.importorskip("torch")
    from benchmarks.workloads import SUITE

    for workload in SUITE:
        inputs = workload.inputs()
        for target in ("cpu", "cuda:sm_90"):
            workload.kernel().analyze(*inputs, target=target, hard_check=True)


@pytest.mark.parametrize("size", [0, 1, 2, 7, 100, 4097])
@pytest.mark.parametrize("target", ["cpu", "cuda:sm_80"])
def test_a_clean_matrix_product_gets_no_warning(size, target):
    assert not polyevo.define(MATMUL).matmul.analyze(sizes=dict.fromkeys("MKN", size), target=target).warnings


@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 600), marks=pytest.mark.slow)])
def test_any_program_gets_a_report_that_holds_the_languages_warnings(seeds):
    for seed in seeds:
        case = random_case(random.Random(seed).randrange)
        (checked,) = load_programs(case.source).values()
        sized = specialize(checked, case.shapes, (), case.layouts)
        findings = advisor.analyze(checked, sized, GPU if seed % 2 else CPU, {}).findings
        assert all(each.value and each.message and each.advice for each in findings), case.source
        if any(0 in tensor.shape for tensor in sized.tensors.values()):
            continue  # the language also warns of what an empty statement would have skipped
        lines = {int(message.split(":")[1]) for message in sized.warnings}
        assert lines <= {each.line for each in findings if each.severity == "warning"}, case.source


def test_a_long_program_gets_a_short_report():
    source = program(
        "(float(N) A) -> (Y)", *(f"T{n}(i) = A(i)" for n in range(50)), f"Y(i) = {' + '.join(['A(i)'] * 1500)}"
    )
    assert len(report(source).warnings) == MOST_FINDINGS


def test_a_report_survives_json_and_later_fields_without_isl():
    original = report(FLAWED, **SIZES)
    document = json.loads(json.dumps(original.to_json()))
    document["findings"][0]["later"] = document["later"] = 1
    assert Report.from_json(document) == original
    run([sys.executable, "-c", "import sys, polyevo.tuner.advisor.report; assert 'islpy' not in sys.modules"])


def test_a_hard_check_refuses_at_the_first_warning_and_lists_the_rest():
    kernel = polyevo.define(FLAWED, "flawed.tc").f
    with warnings.catch_warnings(action="error"), pytest.raises(polyevo.ProgramError) as raised:
        kernel.analyze(sizes=SIZES, hard_check=True)
    assert (raised.value.line, raised.value.column) == (1, FLAWED.index("Spare") + 1)
    assert str(raised.value).startswith("flawed.tc:1:")
    assert re.findall(r"\[(.*)\]", str(raised.value)) == ["unused-input", "missing-reset", "narrowed-range"]


def test_tuning_gives_each_warning_once_and_a_hard_check_stops_it(monkeypatch):
    searches = []
    monkeypatch.setattr(local, "tune", lambda *_, **__: searches.append(1) or Tuning(None, None, stop="interrupted"))
    kernel = polyevo.define(FLAWED).f
    with pytest.warns(UserWarning) as caught:
        kernel.tune(sizes=SIZES)
    assert sorted(str(each.message).split(": ")[0] for each in caught) == [
        f"<source>:{at}" for at in ("1:40", "2:1", "2:16")
    ]
    assert {each.filename for each in caught} == {__file__}
    with warnings.catch_warnings(action="ignore"), pytest.raises(polyevo.ProgramError, match="Spare"):
        kernel.tune(sizes=SIZES, hard_check=True)
    assert len(searches) == 1


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with (
        Database.open(f"sqlite:///{tmp_path_factory.mktemp('api')}/polyevo.db") as database,
        TestClient(create_app(database, host_device(), Tokens()), base_url="http://localhost") as client,
    ):
        yield client


@pytest.mark.parametrize(("mode", "status"), [("validate_only", 200), ("compile_only", 200), ("tune", 202)])
def test_every_submission_is_advised(api, mode, status):
    body = {"source": FLAWED, "sizes": SIZES, "mode": mode}
    refused = api.post("/kernels", json=body | {"hard_check": True})
    assert (refused.status_code, refused.json()["line"]) == (422, 1)
    assert "narrowed-range" in refused.json()["cure"]
    assert api.get("/jobs").json()["items"] == []
    accepted = api.post("/kernels", json=body)
    assert accepted.status_code == status
    assert Report.from_json(accepted.json()["report"]) == polyevo.define(FLAWED).f.analyze(sizes=SIZES)


def test_a_submission_is_advised_for_its_device(api):
    body = {"source": MATMUL.replace("float", "double"), "sizes": dict.fromkeys("MKN", 64), "mode": "validate_only"}
    assert api.post("/kernels", json=body | {"hard_check": True}).status_code == 200
    refused = api.post("/kernels", json=body | {"hard_check": True, "device": "cuda:sm_90"})
    assert refused.status_code == 422 and "tensor-core-type" in refused.json()["detail"]


def test_a_submission_compiles_for_a_gpu(api):
    pytest.importorskip("cuda.bindings")
    body = {"source": MATMUL, "sizes": dict.fromkeys("MKN", 16), "mode": "compile_only", "device": "cuda:sm_90"}
    assert "__global__" in api.post("/kernels", json=body).json()["source"]


def test_the_manual_lists_every_code():
    rules = "".join(path.read_text() for path in Path(advisor.__file__).parent.glob("*.py"))
    listed = re.findall(r"^\| `([\w-]+)` \| (?:warning|info)", (ROOT / "docs/advisor.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(set(re.findall(r'\bfinding\(\s*"([\w-]+)"', rules)))


def test_the_manuals_example():
    assert doctest.testfile(str(ROOT / "docs/advisor.md"), module_relative=False) == (0, 5)
