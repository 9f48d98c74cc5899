"""NVIDIA's compilers on generated text. None of this needs a GPU."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import polyevo
from benchmarks.gpu.counts import large_product
from benchmarks.gpu.sass import disassembled, main_loop, multiplications
from benchmarks.gpu.workloads import GPU_SUITE, full_inputs
from polyevo._core.errors import InternalError, ToolchainError
from polyevo._core.settings import settings
from polyevo.polyhedral.pipeline import generate
from polyevo.runtime.building.cache import DiskCache
from polyevo.runtime.cuda.limits import spill_objection
from polyevo.runtime.cuda.nvrtc import compile_cubin, load_cubin
from polyevo.runtime.cuda.toolkits import chosen_toolkit
from polyevo.runtime.targets import find_target
from tests.cuda import planted
from tests.language.cases import CASES
from tests.language.more_cases import MORE_CASES

pytestmark = pytest.mark.filterwarnings("ignore:.*missing `!`")
slow = pytest.mark.slow


def tool(name):
    return shutil.which(name, path=chosen_toolkit().root / "bin") or shutil.which(name) or pytest.skip(f"no {name}")


def default_cubin(kernel, inputs, isa):
    return load_cubin(kernel.compile(*inputs, target=f"cuda:{isa}").source, isa, DiskCache(settings().cache_dir))


def test_the_report_is_by_kernel_and_shows_spills():
    resources = compile_cubin(planted.generate(None, None, {"variant": "spills"}).source, "sm_90").resources
    assert resources["products"].spilled_bytes == 0 < resources["finish"].spilled_bytes
    assert 8 < resources["products"].registers < resources["finish"].registers == 255
    with pytest.raises(InternalError, match="int64_t"):
        compile_cubin("int64_t x;", "sm_90")
    with pytest.raises(ToolchainError, match="sm_20"):
        compile_cubin("", "sm_20")


@slow
@pytest.mark.parametrize("isa", ["sm_90", "sm_80"])
@pytest.mark.parametrize("case", CASES + MORE_CASES, ids=lambda case: case.name)
def test_no_case_spills_by_default(case, isa):
    assert spill_objection(default_cubin(polyevo.define(case.source).f, case.inputs, isa).resources) is None


@slow
@pytest.mark.parametrize("isa", ["sm_90", "sm_80"])
@pytest.mark.parametrize("workload", GPU_SUITE, ids=lambda workload: workload.name)
def test_no_workload_spills_by_default(workload, isa):
    resources = default_cubin(workload.kernel(), full_inputs(workload), isa).resources
    assert resources and spill_objection(resources) is None


@pytest.mark.parametrize("isa", ["sm_80", pytest.param("sm_90", marks=slow)])
@pytest.mark.parametrize(
    ("dtype", "instruction"),
    [
        ("float16", "HMMA.16816.F32 "),
        pytest.param("bfloat16", "HMMA.16816.F32.BF16", marks=slow),
        pytest.param("int8", "IMMA.16832.S8.S8", marks=slow),
        pytest.param("float32", "HMMA.1688.F32.TF32", marks=slow),
    ],
)
def test_a_large_product_has_a_clean_loop_on_tensor_cores(dtype, instruction, isa):
    tool("nvdisasm")
    cubin = compile_cubin(generate(large_product(dtype, False), find_target(f"cuda:{isa}").device, {}).source, isa)
    (sass,) = disassembled(cubin.image).values()
    loop = main_loop(sass)
    assert instruction in sass and spill_objection(cubin.resources) is None
    assert loop["LDSM"] and loop["LDGSTS"] and not loop["STS"] and loop.total() <= 2.5 * multiplications(loop)


@slow
def test_nvcc_takes_the_text_as_it_stands(tmp_path):
    sources = [each.kernel().compile(*full_inputs(each), target="cuda:sm_90").source for each in GPU_SUITE]
    sources += [
        polyevo.define(case.source).f.compile(*case.inputs, target="cuda:sm_90").source for case in MORE_CASES[::6]
    ]

    def complaints(number):
        (path := tmp_path / f"{number}.cu").write_text(sources[number])
        command = [tool("nvcc"), "-arch=sm_90", "-ptx", path, "-o", path.with_suffix(".ptx")]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.stderr if done.returncode else ""

    tool("nvcc")
    with ThreadPoolExecutor(2) as pool:
        assert "".join(pool.map(complaints, range(len(sources)))) == ""
