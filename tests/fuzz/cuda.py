"""The fuzzer's builds of CUDA text: on the simulator, there after NVRTC has accepted it, or on a GPU."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from polyevo._core.errors import BoundsError, InternalError
from polyevo.runtime.arrays.families import NUMPY
from polyevo.runtime.building.cache import DiskCache
from polyevo.runtime.loading import load_executable
from polyevo.runtime.targets import Target, find_target
from tests.fuzz.compare import Finding, device_of

CUDA_BUILDS = ("simulated", "compiled and simulated", "gpu")
# In place of the CPU's threads. With few multiprocessors, small tensors are mapped as large ones are on a real GPU.
_DEVICES = {1: ("sm_90", 1), 2: ("sm_80", 4), 3: ("sm_86", 20), 4: ("sm_90", 132)}


@dataclass(frozen=True)
class CudaBuild:
    name: str
    folder: Path

    def adapted(self, case):
        isa, multiprocessors = _DEVICES[case.threads]
        return replace(case, isa=find_target("cuda").device.isa if self.name == "gpu" else isa, threads=multiprocessors)

    def results(self, case, generated, sized, inputs, carried):
        """The outputs, or None where a bounds check failed."""
        device, disk = device_of(case), DiskCache(self.folder)
        tensors = [sized.tensors[name] for name in sized.outputs]
        outputs = {t.name: carried[t.name].copy() if t.carried else np.empty(t.shape, t.dtype.numpy) for t in tensors}
        target = find_target("cuda") if self.name == "gpu" else Target("cuda-sim", device)
        try:
            if self.name == "compiled and simulated":
                load_executable(sized, generated, Target(f"cuda:{device.isa}", device), disk)
            load_executable(sized, generated, target, disk).run(inputs, outputs, NUMPY)
        except BoundsError:
            return None
        except InternalError as error:
            kind = re.sub(r"`.*?`|[\d,]+", "", str(error).splitlines()[0]).replace("failed:", "")
            raise Finding(" ".join(kind.split()[:5]), error) from None
        return list(outputs.values())
