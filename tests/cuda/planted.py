"""Stands in for the code generator: a matrix product in plain CUDA, in two launches, with a fault planted in it."""

from polyevo._core.records import Workload
from polyevo.dsl.load import load_programs
from polyevo.polyhedral.generated import Generated, Launch, Parameter

SOURCE = "def product(float(M, K) A, float(N, K) B) -> (C) { C(m, n) +=! A(m, k) * B(n, k) }"
M, N, K = 20, 24, 40
WORKLOAD = Workload(load_programs(SOURCE)["product"].canonical, ((M, K), (N, K)))

_TEXT = f"""extern __shared__ __align__(128) unsigned char pv_shared[];
constexpr int M = {M}, N = {N}, K = {K};

extern "C" __global__ void __launch_bounds__(64) products(const float *A, const float *B, float *sums) {{
  float(*tile)[8][8] = (float(*)[8][8])pv_shared;
  int x = threadIdx.x, y = threadIdx.y, m = blockIdx.y * 8 + y, n = blockIdx.x * 8 + x;
  float sum = 0;
  for (int start = 0; start < K; start += 8) {{
    tile[0][y][x] = m < M ? A[m * K + start + x] : 0;
    tile[1][y][x] = __ldg(B + n * K + start + y);
    __syncthreads(); /* filled */
    for (int k = 0; k < 8; k++) sum += tile[0][y][k] * tile[1][k][x];
    __syncthreads(); /* used */
  }}
  if (m < M) sums[m * N + n] = sum;
}}

extern "C" __global__ void __launch_bounds__(N) finish(const float *sums, float *C) {{
  int at = blockIdx.x * N + threadIdx.x;
  C[at] = sums[at];
}}
"""
_STORE = "C[at] = sums[at];"


def product(old="", new="", shared_bytes=512, block=(8, 8, 1)):
    assert old in _TEXT
    tensors, sums = [Parameter("tensor", at) for at in range(3)], Parameter("workspace", 16)
    launches = (
        Launch("products", (3, 3, 1), block, shared_bytes, (*tensors[:2], sums)),
        Launch("finish", (M, 1, 1), (N, 1, 1), 0, (sums, tensors[2])),
    )
    return Generated(_TEXT.replace(old, new, 1), (), 16 + 4 * M * N, launches)


_SPILL = """float all[300];
#pragma unroll
  for (int i = 0; i < 300; i++) all[i] = ((volatile const float *)sums)[i];
#pragma unroll
  for (int i = 0; i < 300; i++) ((volatile float *)C)[i] = all[299 - i];"""

# For the tuner. Each fault: the arguments of `product`, the status that it must get, and words from the message.
FAULTS = {
    "skipped step": (("k < 8", "k < 7"), "wrong", "should be"),
    "unwritten element": ((_STORE, f"if (at != 77) {_STORE}"), "wrong", "(3, 5)"),
    "unwritten workspace": (("if (m < M) sums", "if (m < M - 1) sums"), "wrong", "is nan"),
    "write past the end": ((_STORE, f"{_STORE} if (!at) C[M * N] = 0;"), "wrong", "outside Y0"),
    "write past the workspace": (("if (m < M) sums", "sums"), "wrong", "outside its workspace"),
    "illegal address": ((_STORE, "C[at + (1ll << 42)] = 0;"), "crashed", "failed"),
    "hang": ((_STORE, "while (*(volatile const float *)sums != 1e30f) {}"), "timeout", "stopped"),
    "too much shared memory": (("", "", 228 << 10), "rejected", "shared memory"),
    "too many threads": (("", "", 512, (8, 8, 2)), "rejected", "128 threads"),
    "spills": ((_STORE, _SPILL), "rejected", "spills"),
    "bad text": ((_STORE, "not CUDA"), "failed", "NVRTC"),
}


def generate(sized, device, values):
    """A `label` makes a right text distinct. Right ones need more shared memory than a launch gets unasked."""
    if values["variant"] == "right":
        return product("float sum = 0;", f"float sum = 0; /* {values.get('label')} */", shared_bytes=60 << 10)
    return product(*FAULTS[values["variant"]][0])
