"""Lines of Python and of shell that use a stored workload, and run as they stand."""

import json
import shlex
from collections.abc import Mapping

from polyevo._core.dtypes import DType
from polyevo._core.records import Workload
from polyevo.dsl.program import Program
from polyevo.dsl.sized import Tensor
from polyevo.dsl.specialize import SizeRange
from polyevo.dsl.workloads import sized_for, sizes_of
from polyevo.service.dashboard.questions import AboutWorkload
from polyevo.service.results import as_query


def python(subject: AboutWorkload, program: Program, call: Workload) -> str:
    sized, constants = sized_for(program, call), sizes_of(program, call)
    on_gpu = subject.device.kind == "cuda"
    arguments = [
        (parameter.name, constants[parameter.name])
        if parameter.is_constant
        else (parameter.name, _stand_in(sized.tensors[parameter.name], on_gpu))
        for parameter in program.parameters
    ]
    has_bfloat16 = any(parameter.rank and parameter.dtype is DType.BFLOAT16 for parameter in program.parameters)
    lines = [
        "import os",
        *(["import torch"] if on_gpu else ["import ml_dtypes"] * has_bfloat16 + ["import numpy as np"]),
        "import polyevo",
        "",
        f'os.environ["POLYEVO_SERVER"] = {json.dumps(subject.server)}',
        f"kernel = polyevo.define({_literal(subject.source)})[{json.dumps(program.name, ensure_ascii=False)}]",
        "result = kernel(",
        *(f"    {value},  # {name}" for name, value in arguments),
        ")",
    ]
    return "\n".join(lines)


def lookup(subject: AboutWorkload) -> str:
    query = as_query(subject.workload) | {"device": subject.device.id}
    url = f"{subject.server}/kernels/{subject.workload.kernel_id}/best?" + "&".join(map("=".join, query.items()))
    return f"{_curl(subject, '${POLYEVO_READ_TOKEN:-$POLYEVO_TOKEN}')} {shlex.quote(url)}"


def retune(subject: AboutWorkload, sizes: Mapping[str, SizeRange], constants: Mapping[str, SizeRange]) -> str:
    request = {
        "source": subject.source,
        "sizes": sizes,
        "constants": constants,
        "layouts": subject.workload.layouts,
        "device": subject.device.id,
        "budget": {"seconds": 60},
        "retune": True,
    }
    fields = (f'  "{name}": {json.dumps(value, ensure_ascii=False)}' for name, value in request.items() if value)
    body = "{\n" + ",\n".join(fields) + "\n}"
    command = f"{_curl(subject, '$POLYEVO_TOKEN')} {shlex.quote(subject.server + '/kernels')}"
    return f"{command} \\\n  -H 'Content-Type: application/json' -d {shlex.quote(body)}"


def _curl(subject: AboutWorkload, token: str) -> str:
    return f'curl -s -H "Authorization: Bearer {token}"' if subject.needs_token else "curl -s"


def _stand_in(tensor: Tensor, on_gpu: bool) -> str:
    """An array of the workload's type, shape and layout. Integers are zeros, since they may be subscripts."""
    if not tensor.shape:
        return "1.0" if tensor.dtype.is_float else "1" if tensor.dtype.is_integer else "True"
    fill = "ones" if tensor.dtype.is_float else "zeros"
    in_memory = tuple(tensor.shape[axis] for axis in tensor.layout)
    if on_gpu:
        array, permute = f'torch.{fill}({in_memory}, dtype=torch.{tensor.dtype}, device="cuda")', "permute"
    else:
        module = "ml_dtypes" if tensor.dtype is DType.BFLOAT16 else "np"
        array, permute = f"np.{fill}({in_memory}, {module}.{tensor.dtype})", "transpose"
    axes = tuple(tensor.layout.index(axis) for axis in range(len(tensor.shape)))
    return array if axes == tuple(sorted(axes)) else f"{array}.{permute}{axes}"


def _literal(source: str) -> str:
    is_plain = '"""' not in source and "\\" not in source and source.replace("\n", "").replace("\t", "").isprintable()
    return f'"""\n{source}\n"""' if is_plain else repr(source)
