import io
import json
import re
import sys
from pathlib import Path

import islpy as isl
import pytest
from typer.main import get_command

import polyevo
from polyevo._cli.main import app
from polyevo.polyhedral.analysis import sets
from polyevo.polyhedral.describe import outline
from polyevo.service import local
from polyevo.tuner.advisor.report import Report
from polyevo.tuner.trials import Trial, Tuning
from tests.api.programs import MATMUL, SPREAD, SPREAD_SIZES, run
from tests.service.samples import GENERIC

SIZES = "--entry matmul --size M=8 --size K=4 --size N=16"
FLAWED = "flawed.tc --size N=4 --size M=8"
MATMUL_SIZES = {"M": 8, "K": 4, "N": 16}


def test_check(polyevo_command, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert polyevo_command("check ops.tc") == (0, "matmul: ok\nevery: ok\n", "")
    status, output, errors = polyevo_command("check ops.tc --entry every --size N=9 --constant step=2 --hard-check")
    assert (status, output.splitlines()[-1], errors) == (0, "every: ok -> float32(5) Y", "")
    assert "[work]" in output
    assert "\nerror: polyevo needs a C compiler" in polyevo_command(f"compile ops.tc {SIZES}")[2]


def test_check_shows_warnings_and_fails_only_a_hard_check(polyevo_command):
    status, output, errors = polyevo_command(f"check {FLAWED}")
    assert (status, errors) == (0, "")
    assert re.findall(r"^flawed.tc:(\d+:\d+): warning", output, re.MULTILINE) == ["2:3", "2:18"]
    assert output.endswith("f: 2 warnings -> float32(4) Y\n")
    assert polyevo_command(f"check {FLAWED} --hard-check")[:2] == (1, output)


def test_check_without_sizes_does_what_it_can_and_says_so(polyevo_command):
    status, output, errors = polyevo_command("check flawed.tc --hard-check")
    assert status == 1 and "[missing-reset]" in output and "need --size" in errors
    Path("literal.tc").write_text("def f(float(4) X) -> (Y) { Y(i) = X(i + 1) where i in 0:4 }")
    assert polyevo_command("check literal.tc")[0] == 1


def test_check_as_json(polyevo_command):
    status, output, _ = polyevo_command(f"check ops.tc {SIZES} --target cuda:sm_90 --json")
    document = json.loads(output)
    (checked,) = document["defs"]
    assert (status, checked["operations"], checked["warnings"]) == (0, 1024, 0)
    assert checked["outputs"] == [{"name": "C", "dtype": "float32", "shape": [8, 16]}]
    assert "tensor-core-type" in [finding["code"] for finding in document["findings"]]
    unsized = json.loads(polyevo_command("check ops.tc --json")[1])["defs"]
    assert [(each["name"], each["outputs"]) for each in unsized] == [("matmul", None), ("every", None)]


def test_check_prints_the_variant_and_pins_choose_another(polyevo_command):
    Path("spread.tc").write_text(SPREAD)
    request = "spread.tc " + " ".join(f"--size {name}={size}" for name, size in SPREAD_SIZES.items())
    text = polyevo.define(SPREAD).spread.compile(sizes=SPREAD_SIZES).variant
    output = polyevo_command(f"check {request}")[1]
    assert "default options, spread runs the variant residues" in output and text in output
    (checked,) = json.loads(polyevo_command(f"check {request} --pin variant=as_written --json")[1])["defs"]
    assert (checked["variant"]["text"], checked["variant"]["origin"]) == (SPREAD, "given")
    for command in "compile", "export":
        document = json.loads(polyevo_command(f"{command} {request} --pin variant=as_written --json")[1])
        assert (document["origin"], document["options"]["variant"]) == ("given", "as_written")
        status, _, errors = polyevo_command(f"{command} {request} --pin variant=residue")
        assert status == 1 and "'as_written', 'residues'" in errors


def test_check_takes_ranges_types_and_leading_sizes(polyevo_command):
    Path("generic.tc").write_text(GENERIC)
    for line, last in [
        ("ops.tc --entry matmul --size M=1..8 --size K=4 --size N=16", "matmul: ok -> float32(1..8, 16) C"),
        ("generic.tc", "total: ok"),
        ("generic.tc --entry total --type T=double --leading 3,1..9 --size N=5", "total: ok -> float64(3, 1..9) Y"),
        ("generic.tc --entry total --type T=float --leading '' --size N=5", "total: ok -> float32 Y"),
    ]:
        assert polyevo_command(f"check {line}")[1].splitlines()[-1] == last
    for line, status, words in [
        ("generic.tc --entry total --size N=5", 1, "give T a type"),
        ("generic.tc --entry total --leading 3,x", 2, "SIZE,SIZE"),
        ("generic.tc --entry doubled --type T=float", 1, "not generic"),
        ("generic.tc --entry doubled --size N=9..2", 1, "the least first"),
        ("generic.tc --entry doubled --size N=2..", 2, "LEAST..GREATEST"),
    ]:
        ended, _, errors = polyevo_command(f"check {line}")
        assert ended == status and words in errors


@pytest.mark.slow
def test_a_range_of_constants_is_tuned_compiled_and_exported(polyevo_command):
    Path("prefix.tc").write_text("def f(float(T, D) X, int pos) -> (Y) { Y(d) +=! X(t, d) where t in 0:pos }")
    request = "prefix.tc --size T=40 --size D=8 --constant pos=1..40 --json"
    tuned = json.loads(polyevo_command(f"tune {request} --trials 2 --weight pos=11:3 --weight pos=12")[1])
    assert tuned["kept"] and {11, 12} <= {size for (size,), _ in tuned["best"]["timings"]}
    for command in "compile", "export":
        document = json.loads(polyevo_command(f"{command} {request}")[1])
        assert (document["origin"], document["configurations"]) == ("tuned", tuned["configurations"])
    assert "size_pos" in Path("f.h").read_text()
    assert polyevo_command(f"tune {request} --weight pos=1:many")[0] == 2


def test_compile_prints_the_source(polyevo_command):
    kernel = polyevo.define(MATMUL, "ops.tc").matmul
    compiled = kernel.compile(sizes=MATMUL_SIZES)
    assert polyevo_command(f"compile ops.tc {SIZES}")[:2] == (0, compiled.source)
    document = json.loads(polyevo_command(f"compile ops.tc {SIZES} --json")[1])
    assert (document["source"], document["options"], document["origin"]) == (
        compiled.source,
        compiled.options,
        "default",
    )
    assert Report.from_json(document["report"]) == kernel.analyze(sizes=MATMUL_SIZES)


def test_compile_gives_each_warning_once(polyevo_command):
    status, output, errors = polyevo_command(f"compile {FLAWED}")
    assert (status, errors.count("warning:")) == (0, 2) and "polyevo_kernel" in output


@pytest.mark.parametrize(("target", "last"), [("cpu", "c"), ("cuda:sm_90", "cuda")])
def test_any_pass_can_be_dumped_with_no_compiler(polyevo_command, monkeypatch, target, last):
    monkeypatch.setenv("CC", "no-such-compiler")
    line = f"compile ops.tc {SIZES} --target {target}"
    passes = json.loads(polyevo_command(f"{line} --dump all --json")[1])["passes"]
    assert {"stages", "fuse", "plan", "schedule", "loops"} < passes.keys() and list(passes)[-1] == last
    status, output, _ = polyevo_command(f"{line} --dump schedule --dump stages")
    assert (status, re.findall(r"^# (\w+): [\d.]+ ms", output, re.MULTILINE)) == (0, ["stages", "schedule"])
    assert "s0: for i0 in 0:8, i1 in 0:16" in output
    assert ("\nmark      0: s0" if target == "cpu" else "\n└─ filter    s0_finish[") in output


def test_output_survives_a_locale_that_lacks_its_characters(polyevo_command, monkeypatch):
    narrow = io.TextIOWrapper(io.BytesIO(), encoding="ascii", write_through=True)
    with monkeypatch.context() as patch:
        patch.setattr("sys.stdout", narrow)
        assert polyevo_command(f"compile ops.tc {SIZES} --target cuda:sm_90 --dump schedule")[0] == 0
    assert rb"\u2514\u2500 filter" in narrow.buffer.getvalue()


def test_a_schedule_tree_has_a_line_for_each_node():
    tree = isl.Schedule.read_from_str(
        sets.context,
        '{ domain: "{ a[i] : 0 <= i <= 9; b[] }", child: { sequence: [ { filter: "{ a[i] }", child: { schedule: '
        '"[{ a[i] -> [(i)] }]", child: { mark: "tile", child: { leaf } } } }, { filter: "{ b[] }" } ] } }',
    )
    assert list(outline(tree.get_root()))[1:] == [
        "sequence",
        "├─ filter    a[i]",
        "│  band      a[i] -> [(i)]",
        "│  mark      tile",
        "└─ filter    b[]",
    ]


def test_tune_stores_what_it_prints_and_the_other_commands_use_it(polyevo_command):
    kernel = polyevo.define(MATMUL).matmul
    default = kernel.compile(sizes=MATMUL_SIZES, options={}).options  # the one pinned result that cannot lose
    pins = " ".join(f"--pin {gene}={value}" for gene, value in default.items())
    status, output, errors = polyevo_command(f"tune ops.tc {SIZES} --trials 1 --seed 1 {pins}")
    assert (status, errors.count("[pinned-gene]")) == (0, 1)
    compiled = kernel.compile(sizes=MATMUL_SIZES)
    assert (compiled.origin, compiled.options) == ("tuned", json.loads(output.splitlines()[-1]))
    stored = json.loads(polyevo_command(f"tune ops.tc {SIZES} --json")[1])
    assert stored["best"]["options"] == compiled.options and stored["best"]["seconds"] > 0
    status, output, errors = polyevo_command(f"export ops.tc {SIZES} --json")
    assert (status, json.loads(output)["origin"], errors) == (0, "tuned", "")


@pytest.mark.parametrize(
    ("tuning", "status"),
    [
        (Tuning(None, Trial(0, 0, {}, "crashed"), reason="All failed."), 1),
        (Tuning(Trial(0, 0, {}, "ok", 1e-3), None, stop="interrupted", keep=False), 130),
    ],
)
def test_a_search_that_fails_or_is_interrupted_says_so_in_its_status(polyevo_command, monkeypatch, tuning, status):
    monkeypatch.setattr(local, "tune", lambda *_, **__: tuning)
    ended, output, _ = polyevo_command(f"tune ops.tc {SIZES} --json")
    assert (ended, json.loads(output)["stop"], json.loads(output)["kept"]) == (status, tuning.stop, False)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("check absent.tc", 1, "cannot be read"),
        ("check wrong.tc --size N=4", 1, "wrong.tc:2:"),
        ("check ops.tc --entry matmol", 1, "Did you mean `matmul`"),
        ("check ops.tc --target tpu", 1, "target must be"),
        ("compile ops.tc --size N=4", 1, "choose one with --entry"),
        ("compile ops.tc --entry matmul --size M=4", 1, "K"),
        (f"compile {FLAWED} --hard-check", 1, "[narrowed-range]"),
        (f"compile ops.tc {SIZES} --dump everything", 2, "stages"),
        (f"tune {FLAWED} --hard-check", 1, "refuses"),
        (f"tune ops.tc {SIZES} --pin nothing=1", 1, "unknown gene"),
        (f"tune ops.tc {SIZES} --seconds 0", 1, "seconds must be"),
        (f"tune ops.tc {SIZES} --target cuda-sim", 1, "cannot be tuned"),
        ("check ops.tc --size N", 2, "NAME=INTEGER"),
        ("check ops.tc --size N=four", 2, "NAME=INTEGER"),
        ("check ops.tc --size N=1 --size N=2", 2, "twice"),
        (f"tune ops.tc {SIZES} --strategy psychic", 2, "psychic"),
    ],
)
def test_a_mistake_gives_a_message_and_a_status(polyevo_command, line, status, message):
    ended, output, errors = polyevo_command(line)
    assert (ended, output) == (status, "")
    assert message in errors


@pytest.mark.parametrize("line", ["check wrong.tc --size N=4", f"compile {FLAWED} --hard-check"])
def test_an_error_is_json_too(polyevo_command, line):
    status, output, _ = polyevo_command(f"{line} --json")
    error = json.loads(output)["error"]
    assert (status, error["line"]) == (1, 2) and error["message"] and error["cure"]


def test_every_command_and_option_has_help_and_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/commands.md").read_text()
    pending = list(get_command(app).commands.items())
    while pending:
        name, command = pending.pop()
        assert command.help and f"`polyevo {name}" in manual
        pending += [(f"{name} {inner}", each) for inner, each in getattr(command, "commands", {}).items()]
        for option in command.params:
            assert option.help and (option.opts[0][0] != "-" or option.opts[0] in manual), (name, option.name)


def test_python_dash_m():
    output = run([sys.executable, "-m", "polyevo", "--help"]).stdout
    assert all(
        command in output for command in ("check", "compile", "tune", "export", "serve", "worker", "db", "doctor")
    )
